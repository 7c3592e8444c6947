#include "orchestrator/train/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/elementary.h"

enum { SLOT_SQUARES = SLOT_FIRST_NAMED, SLOT_LAMB_SQUARES, SLOT_RATES, SLOT_GRADIENTS, SLOT_STATE, SLOT_FIRST_WEIGHT };

static Address float_at(int slot, int64_t index) { return (Address){slot, index * (int64_t)sizeof(float)}; }
static Address double_at(int slot, int64_t index) { return (Address){slot, index * (int64_t)sizeof(double)}; }

static bool updates(const Rank *rank, int parameter) {
    return weight_is_trained(&rank->blueprint->weights[parameter]) &&
           rank->blueprint->weights[parameter].home == rank->facts.stage;
}

static int64_t first_block_of(const Store *store, int parameter) {
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    return weight->first_block + store_copy(store, parameter) * weight_blocks(weight);
}

static UpdatePiece piece_of(const Optimizer *optimizer, const Store *store, int parameter, int64_t *state_end) {
    const Rank *rank = optimizer->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Span updated = store_updated(store, parameter), owned = store_owned(store, parameter);
    int64_t block = first_block_of(store, parameter) + owned.first / NORM_BLOCK;
    UpdatePiece piece = {.name = weight->name,
                         .count = updated.count,
                         .weight = float_at(SLOT_FIRST_WEIGHT + parameter, updated.first),
                         .gradient = float_at(SLOT_GRADIENTS, rank->plan->places[parameter].offset + updated.first),
                         .params = update_params(rank->job, weight->decays),
                         .measured_first = owned.first - updated.first,
                         .measured_count = owned.count,
                         .gradient_squares = double_at(SLOT_SQUARES, block),
                         .weight_squares = double_at(SLOT_LAMB_SQUARES, block),
                         .direction_squares = double_at(SLOT_LAMB_SQUARES, rank->blueprint->norm_blocks + block),
                         .rate = float_at(SLOT_RATES, parameter)};
    piece.params.gradient_scale = weight->copies;
    for (int i = 0; i < 2; i++) {
        piece.states[i] = float_at(SLOT_STATE, *state_end);
        if (i < optimizer->state_count) *state_end += round_up(updated.count, CACHE_LINE / sizeof(float));
    }
    return piece;
}

Error *optimizer_open(Optimizer *optimizer, Rank *rank, Store *store, double *squares) {
    int weights = rank->blueprint->weight_count, count = 0;
    UpdateParams params = update_params(rank->job, true);
    *optimizer = (Optimizer){rank, .state_count = optimizer_state_count(&params)};
    UpdatePiece *pieces = ARENA_NEW(&rank->arena, UpdatePiece, weights);
    int64_t state_end = 0;
    for (int i = 0; i < weights; i++)
        if (updates(rank, i) && store_updated(store, i).count)
            pieces[count++] = piece_of(optimizer, store, i, &state_end);
    compile_update(pieces, count, SLOT_FIRST_WEIGHT + weights, &optimizer->programs);
    TRY(pages_reserve(&optimizer->state, (size_t)state_end * sizeof(float)));
    TRY(executor_open(&optimizer->executor, rank->device, &optimizer->programs));
    optimizer->executor.observer = trace_kernel;
    optimizer->executor.observer_context = rank;
    optimizer->states = arena_allocate(&rank->arena, (size_t)weights * sizeof *optimizer->states);
    for (const UpdatePiece *piece = pieces; piece < pieces + count; piece++)
        for (int i = 0; i < optimizer->state_count; i++)
            optimizer->states[piece->weight.slot - SLOT_FIRST_WEIGHT][i] =
                (float *)optimizer->state.data + piece->states[i].offset / (int64_t)sizeof(float);

    void **slots = optimizer->executor.slots;
    slots[SLOT_SETTINGS] = &optimizer->settings;
    slots[SLOT_SQUARES] = squares;
    slots[SLOT_LAMB_SQUARES] = optimizer->lamb_squares =
        ARENA_NEW(&rank->arena, double, 2 * rank->blueprint->norm_blocks);
    slots[SLOT_RATES] = optimizer->lamb_rates = ARENA_NEW(&rank->arena, float, weights);
    slots[SLOT_GRADIENTS] = store->stack;
    slots[SLOT_STATE] = optimizer->state.data;
    for (int i = 0; i < weights; i++) slots[SLOT_FIRST_WEIGHT + i] = store_weight(store, i);
    return NULL;
}

void optimizer_close(Optimizer *optimizer) {
    executor_close(&optimizer->executor);
    arena_free(&optimizer->programs.arena);
    pages_release(&optimizer->state);
}

static void run(Optimizer *optimizer, UpdateProgram program) {
    rank_turn_to(optimizer->rank, TIME_COMPUTE);
    rank_note(optimizer->rank, executor_run(&optimizer->executor, (int)program));
}

void optimizer_measure(Optimizer *optimizer) { run(optimizer, UPDATE_MEASURE); }

static double total(const double *squares, int64_t first, int64_t count) {
    double sum = 0;
    for (int64_t i = first; i < first + count; i++) sum += squares[i];
    return sum;
}

double gradient_norm(const Blueprint *blueprint, const double *squares) {
    double sum = 0;
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++)
        if (weight_is_trained(w))
            sum += total(squares, w->first_block, w->copies * weight_blocks(w)) * w->copies * w->copies;
    return sqrt(sum);
}

static void descend(Optimizer *optimizer, const Store *store, double rate) {
    Rank *rank = optimizer->rank;
    int64_t all = rank->blueprint->norm_blocks, bytes = 2 * all * (int64_t)sizeof(double);
    rank_turn_to(rank, TIME_COMMUNICATION);
    group_merge(rank->replicas, optimizer->lamb_squares, bytes);
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        if (!updates(rank, i)) continue;
        int64_t first = first_block_of(store, i), blocks = weight_blocks(&rank->blueprint->weights[i]);
        double weight = total(optimizer->lamb_squares, first, blocks),
               direction = total(optimizer->lamb_squares, all + first, blocks);
        optimizer->lamb_rates[i] = (float)(weight > 0 && direction > 0 ? rate * sqrt(weight / direction) : rate);
    }
    memset(optimizer->lamb_squares, 0, (size_t)bytes);
    run(optimizer, UPDATE_DESCEND);
}

void optimizer_apply(Optimizer *optimizer, const Store *store, int64_t step, double rate, double norm) {
    const Job *job = optimizer->rank->job;
    double clip = job->optimizer.clip_norm > 0 ? fmin(1, job->optimizer.clip_norm / (norm + 1e-6)) : 1;
    optimizer->settings =
        (UpdateSettings){(float)rate, (float)clip, (float)(1 - elementary_power(job->optimizer.beta1, step)),
                         (float)(1 - elementary_power(job->optimizer.beta2, step))};
    run(optimizer, UPDATE_APPLY);
    if (job->optimizer.kind == OPTIMIZER_LAMB) descend(optimizer, store, rate);
}
