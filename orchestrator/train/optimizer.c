#include "orchestrator/train/optimizer.h"

#include <math.h>

#include "base/elementary.h"

enum { SLOT_SQUARES = SLOT_FIRST_NAMED, SLOT_LAMB_SQUARES, SLOT_RATES, SLOT_GRADIENTS, SLOT_STATE, SLOT_FIRST_WEIGHT };

static Address float_at(int slot, int64_t index) { return (Address){.slot = slot, .offset = float_bytes(index)}; }
static Address double_at(int slot, int64_t index) {
    return (Address){.slot = slot, .offset = index * (int64_t)sizeof(double)};
}

static bool updates(const Rank *rank, int parameter) {
    return weight_is_trained(&rank->blueprint->weights[parameter]) &&
           rank->blueprint->weights[parameter].home == rank->facts.stage;
}

static int64_t squares_bytes(const Rank *rank) { return rank->blueprint->norm_blocks * (int64_t)sizeof(double); }

static int64_t first_block_of(const Optimizer *optimizer, int parameter) {
    const Weight *weight = &optimizer->rank->blueprint->weights[parameter];
    return weight->first_block + optimizer->teams[weight->set].copy * weight_blocks(weight);
}

// Takes the room for its state from `state_end` on.
static UpdatePiece piece_of(const Optimizer *optimizer, int parameter, int64_t *state_end) {
    const Rank *rank = optimizer->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Span updated = updated_slice(rank, optimizer->teams, parameter),
         owned = owned_slice(rank, optimizer->teams, parameter);
    int64_t block = first_block_of(optimizer, parameter) + owned.first / NORM_BLOCK;
    int64_t gradient =
        rank->plan->sets[weight->set].first + rank->plan->places[parameter].gradient_offsets[GRADIENT_DENSE];
    UpdatePiece piece = {.name = weight->name,
                         .count = updated.count,
                         .weight = float_at(SLOT_FIRST_WEIGHT + parameter, updated.first),
                         .gradient = float_at(SLOT_GRADIENTS, gradient + updated.first),
                         .params = update_params(rank->job, weight->decays),
                         .measured_first = owned.first - updated.first,
                         .measured_count = owned.count,
                         .gradient_squares = double_at(SLOT_SQUARES, block),
                         .weight_squares = double_at(SLOT_LAMB_SQUARES, block),
                         .direction_squares = double_at(SLOT_LAMB_SQUARES, rank->blueprint->norm_blocks + block),
                         .rate = float_at(SLOT_RATES, parameter)};
    // The loss is a mean over the whole batch, of which a copy's team saw only its share. This makes it a mean over
    // that.
    piece.params.gradient_scale = weight->copies;
    for (int i = 0; i < MOST_STATES; i++) {
        piece.states[i] = float_at(SLOT_STATE, *state_end);
        if (i < optimizer->state_count) *state_end += round_up(updated.count, CACHE_LINE / sizeof(float));
    }
    return piece;
}

static Error *bind_slots(Optimizer *optimizer, const WeightStore *weights, const GradientStack *gradients,
                         Mirror state) {
    const Rank *rank = optimizer->rank;
    DevicePointer *slots = optimizer->executor.slots;
    slots[SLOT_GRADIENTS] = gradients->buffers.device;
    slots[SLOT_STATE] = state.device;
    for (int i = 0; i < rank->blueprint->weight_count; i++)
        slots[SLOT_FIRST_WEIGHT + i] = weight_store_values(weights, i).device;
    TRY(device_reserve(rank->device, sizeof optimizer->settings, &slots[SLOT_SETTINGS]));
    TRY(device_reserve(rank->device, squares_bytes(rank), &slots[SLOT_SQUARES]));
    TRY(device_reserve(rank->device, 2 * squares_bytes(rank), &slots[SLOT_LAMB_SQUARES]));
    return device_reserve(rank->device, float_bytes(rank->blueprint->weight_count), &slots[SLOT_RATES]);
}

static void after_launch(void *rank, const Launch *launch) { trace_launch(rank, launch); }

Error *optimizer_open(Optimizer *optimizer, const WeightStore *weights, const GradientStack *gradients) {
    Rank *rank = weights->rank;
    int weight_count = rank->blueprint->weight_count;
    *optimizer = (Optimizer){.rank = rank,
                             .teams = weights->teams,
                             .state_count = optimizer_states_of(rank->job),
                             .states = ARENA_NEW(&rank->arena, WeightState, weight_count),
                             .lamb_squares = ARENA_NEW(&rank->arena, double, 2 * rank->blueprint->norm_blocks),
                             .lamb_rates = ARENA_NEW(&rank->arena, float, weight_count)};
    LIST(UpdatePiece) pieces = {0};
    int64_t state_end = 0;
    for (int i = 0; i < weight_count; i++) {
        if (!updates(rank, i) || !updated_slice(rank, weights->teams, i).count) continue;
        UpdatePiece piece = piece_of(optimizer, i, &state_end);
        LIST_PUSH(&rank->arena, pieces, piece);
    }
    compile_update(pieces.items, pieces.count, SLOT_FIRST_WEIGHT + weight_count, &optimizer->programs);

    Mirror state;
    TRY(mirror_reserve(rank->device, float_bytes(state_end), &state));
    for (int p = 0; p < pieces.count; p++) {
        WeightState *own = &optimizer->states[pieces.items[p].weight.slot - SLOT_FIRST_WEIGHT];
        for (int i = 0; i < optimizer->state_count; i++)
            own->parts[i] = mirror_at(state, pieces.items[p].states[i].offset);
    }
    TRY(executor_open(&optimizer->executor, rank->device, &optimizer->programs.executable));
    optimizer->executor.listener = (Listener){.after_launch = after_launch, .context = rank};
    return bind_slots(optimizer, weights, gradients, state);
}

void optimizer_close(Optimizer *optimizer) {
    executor_close(&optimizer->executor);
    arena_free(&optimizer->programs.executable.arena);
}

static void run(Optimizer *optimizer, const Program *program) {
    rank_switch_activity(optimizer->rank, TIME_COMPUTE);
    executor_run(&optimizer->executor, program);
}

void optimizer_sum_squares(Optimizer *optimizer, double *squares) {
    run(optimizer, &optimizer->programs.sum_squares);
    device_download(optimizer->rank->device, squares, optimizer->executor.slots[SLOT_SQUARES],
                    squares_bytes(optimizer->rank));
}

static double total(const double *squares, int64_t first, int64_t count) {
    double sum = 0;
    for (int64_t i = first; i < first + count; i++) sum += squares[i];
    return sum;
}

// A grouped weight counts with the scale that piece_of gives its gradient.
double gradient_norm(const Blueprint *blueprint, const double *squares) {
    double sum = 0;
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++)
        if (weight_is_trained(w))
            sum += total(squares, w->first_block, w->copies * weight_blocks(w)) * w->copies * w->copies;
    return sqrt(sum);
}

// LAMB moves each weight by its own rate: the learning rate, times its trust ratio, which is the weight's norm over its
// direction's.
static void apply_trust_ratios(Optimizer *optimizer, double rate) {
    Rank *rank = optimizer->rank;
    const DevicePointer *slots = optimizer->executor.slots;
    const double *weight_squares = optimizer->lamb_squares,
                 *direction_squares = weight_squares + rank->blueprint->norm_blocks;
    device_read(rank->device, optimizer->lamb_squares, slots[SLOT_LAMB_SQUARES], 2 * squares_bytes(rank));
    rank_switch_activity(rank, TIME_COMMUNICATION);
    group_merge(rank->replicas, optimizer->lamb_squares, 2 * squares_bytes(rank));
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        if (!updates(rank, i)) continue;
        int64_t first = first_block_of(optimizer, i), blocks = weight_blocks(&rank->blueprint->weights[i]);
        double weight = total(weight_squares, first, blocks), direction = total(direction_squares, first, blocks);
        optimizer->lamb_rates[i] = (float)(weight > 0 && direction > 0 ? rate * sqrt(weight / direction) : rate);
    }
    device_upload(rank->device, slots[SLOT_RATES], optimizer->lamb_rates, float_bytes(rank->blueprint->weight_count));
    run(optimizer, &optimizer->programs.descend);
}

void optimizer_apply(Optimizer *optimizer, int64_t step, double rate, double norm) {
    const Job *job = optimizer->rank->job;
    double clip = job->optimizer.clip_norm > 0 ? fmin(1, job->optimizer.clip_norm / (norm + 1e-6)) : 1;
    optimizer->settings =
        (UpdateSettings){.rate = (float)rate,
                         .clip = (float)clip,
                         .first_correction = (float)(1 - elementary_power(job->optimizer.beta1, step)),
                         .second_correction = (float)(1 - elementary_power(job->optimizer.beta2, step))};
    device_upload(optimizer->rank->device, optimizer->executor.slots[SLOT_SETTINGS], &optimizer->settings,
                  sizeof optimizer->settings);
    run(optimizer, &optimizer->programs.apply);
    if (job->optimizer.kind == OPTIMIZER_LAMB) apply_trust_ratios(optimizer, rate);
}
