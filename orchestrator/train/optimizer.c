#include "orchestrator/train/optimizer.h"

#include <math.h>

#include "base/elementary.h"
#include "comm/liveness.h"

enum {
    SLOT_SQUARES = SLOT_FIRST_NAMED,
    SLOT_DIRECTION_SQUARES,
    SLOT_SCALES,
    SLOT_AVERAGE_SHARE,
    SLOT_GRADIENTS,
    SLOT_STATE,
    SLOT_GATHERED_ROWS,
    SLOT_ROW_PLAN,
    SLOT_ROW_SUMS,
    SLOT_WHOLE_MATRICES,
    SLOT_FIRST_WEIGHT, // then each weight's average, and the next weight
};

static int weight_slot(int parameter) { return SLOT_FIRST_WEIGHT + 2 * parameter; }
static int average_slot(int parameter) { return weight_slot(parameter) + 1; }

typedef struct DirectionScale {
    float rate; // at which the weight moves along its direction
    float norm; // by which Muon divides the direction first
} DirectionScale;

static Address float_at(int slot, int64_t index) { return (Address){.slot = slot, .offset = float_bytes(index)}; }
static Address double_at(int slot, int64_t index) {
    return (Address){.slot = slot, .offset = index * (int64_t)sizeof(double)};
}
static Address scale_at(int parameter, size_t member) {
    return (Address){.slot = SLOT_SCALES, .offset = (int64_t)((size_t)parameter * sizeof(DirectionScale) + member)};
}

static int rule_count(const Job *job) { return 1 + job->optimizer.groups.count; }
static const UpdateRule *rule_at(const Job *job, int index) {
    return index ? &job->optimizer.groups.items[index - 1] : &job->optimizer.base;
}
static int index_of_rule(const Job *job, const UpdateRule *rule) {
    return rule == &job->optimizer.base ? 0 : 1 + (int)(rule - job->optimizer.groups.items);
}

static Address settings_of(const Job *job, const Weight *weight) {
    return (Address){.slot = SLOT_SETTINGS,
                     .offset = index_of_rule(job, weight->rule) * (int64_t)sizeof(UpdateSettings)};
}

static int64_t settings_bytes(const Job *job) { return rule_count(job) * (int64_t)sizeof(UpdateSettings); }
static int64_t squares_bytes(const Rank *rank) { return rank->blueprint->norm_blocks * (int64_t)sizeof(double); }
static int64_t scales_bytes(const Rank *rank) {
    return rank->blueprint->weight_count * (int64_t)sizeof(DirectionScale);
}

static bool updates(const Rank *rank, int parameter) {
    const Weight *weight = &rank->blueprint->weights[parameter];
    return weight_is_in_set(weight) && weight->home == rank->facts.stage;
}

static int64_t first_block_of(const Optimizer *optimizer, int parameter) {
    const Weight *weight = &optimizer->rank->blueprint->weights[parameter];
    return weight->first_block + optimizer->teams[weight->set].copy * weight_blocks(weight);
}

static Address gradient_at(const Rank *rank, int parameter, int64_t element) {
    int64_t set_start = rank->plan->sets[rank->blueprint->weights[parameter].set].first;
    int64_t start = set_start + rank->plan->places[parameter].gradient_offsets[GRADIENT_DENSE];
    return float_at(SLOT_GRADIENTS, start + element - held_slice(rank, parameter).first);
}

// The room for one value of a weight's state.
static int64_t state_floats(const Optimizer *optimizer, int parameter) {
    const Rank *rank = optimizer->rank;
    bool holds_sparse = rank->blueprint->weights[parameter].use.is_sparse && rank->plan->places[parameter].offset >= 0;
    if (!updates(rank, parameter) && !holds_sparse) return 0;
    return round_up(updated_slice(optimizer->rank, optimizer->teams, parameter).count, CACHE_LINE / sizeof(float));
}

// Its state lies from `state_start` on.
static void add_piece(Optimizer *optimizer, int parameter, Mirror state, int64_t state_start) {
    const Rank *rank = optimizer->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Span updated = updated_slice(rank, optimizer->teams, parameter),
         owned = owned_slice(rank, optimizer->teams, parameter);
    if (weight_is_cut(weight)) owned = (Span){.first = updated.first}; // measure_cut_weights sums its squares
    int64_t block = first_block_of(optimizer, parameter) + owned.first / NORM_BLOCK;
    UpdatePiece piece = {.name = weight->name,
                         .count = updated.count,
                         .weight = float_at(weight_slot(parameter), updated.first),
                         .gradient = gradient_at(rank, parameter, updated.first),
                         .settings = settings_of(rank->job, weight),
                         .params = update_params(weight),
                         .measured_first = owned.first - updated.first,
                         .measured_count = owned.count,
                         .gradient_squares = double_at(SLOT_SQUARES, block),
                         .weight_squares = double_at(SLOT_DIRECTION_SQUARES, block),
                         .direction_squares = double_at(SLOT_DIRECTION_SQUARES, rank->blueprint->norm_blocks + block),
                         .rate = scale_at(parameter, offsetof(DirectionScale, rate))};
    for (int i = 0; i < MOST_STATES; i++) piece.states[i] = float_at(SLOT_STATE, 0);
    for (int i = 0; i < optimizer_states_of(weight); i++) {
        piece.states[i] = float_at(SLOT_STATE, state_start + i * state_floats(optimizer, parameter));
        optimizer->states[parameter].parts[i] = mirror_at(state, piece.states[i].offset);
    }
    update_add_piece(&optimizer->programs, &piece);
}

// Its sums lie where its values do, but in a buffer of their own.
static void add_table(Optimizer *optimizer, const SparseTable *table, Mirror state, int64_t state_start) {
    const Weight *weight = &optimizer->rank->blueprint->weights[table->parameter];
    if (optimizer_states_of(weight))
        optimizer->states[table->parameter].parts[0] = mirror_at(state, float_bytes(state_start));
    update_add_table(&optimizer->programs,
                     &(SparsePiece){.name = weight->name,
                                    .table_rows = weight->shape.dims[0],
                                    .width = table->width,
                                    .most_rows = table->entries,
                                    .values = {.slot = SLOT_GATHERED_ROWS, .offset = table->values},
                                    .sums = {.slot = SLOT_ROW_SUMS, .offset = table->values},
                                    .terms = {.slot = SLOT_ROW_PLAN, .offset = table->terms},
                                    .starts = {.slot = SLOT_ROW_PLAN, .offset = table->starts},
                                    .rows = {.slot = SLOT_ROW_PLAN, .offset = table->rows},
                                    .squares = double_at(SLOT_SQUARES, weight->first_block),
                                    .weight = float_at(weight_slot(table->parameter), 0),
                                    .state = float_at(SLOT_STATE, state_start),
                                    .settings = settings_of(optimizer->rank->job, weight),
                                    .params = update_params(weight)});
}

static Error *add_pieces(Optimizer *optimizer, Mirror *state) {
    const Blueprint *blueprint = optimizer->rank->blueprint;
    int64_t floats = 0;
    for (int i = 0; i < blueprint->weight_count; i++)
        floats += optimizer_states_of(&blueprint->weights[i]) * state_floats(optimizer, i);
    TRY(mirror_reserve(optimizer->rank->device, float_bytes(floats), state));
    int64_t start = 0;
    const SparseTable *next_table = optimizer->tables.all.items;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        const SparseTable *table = weight->use.is_sparse ? next_table++ : NULL;
        optimizer->has_directions |= updates(optimizer->rank, i) && optimizer_finds_direction(weight->rule->kind);
        if (!state_floats(optimizer, i)) continue;
        if (table)
            add_table(optimizer, table, *state, start);
        else
            add_piece(optimizer, i, *state, start);
        start += optimizer_states_of(&blueprint->weights[i]) * state_floats(optimizer, i);
    }
    return NULL;
}

// Returns the floats of scratch that they need.
static int64_t add_matrices(Optimizer *optimizer) {
    int64_t scratch = 0;
    for (int i = 0; i < optimizer->muon.matrices.count; i++) {
        const DealtMatrix *dealt = &optimizer->muon.matrices.items[i];
        if (!muon_is_own(&optimizer->muon, dealt)) continue;
        const Weight *weight = &optimizer->rank->blueprint->weights[dealt->parameter];
        update_add_matrix(&optimizer->programs,
                          &(MuonMatrix){.name = weight->name,
                                        .rows = weight->shape.dims[0],
                                        .columns = weight->count / weight->shape.dims[0],
                                        .values = weight_is_divided(weight)
                                                      ? float_at(SLOT_WHOLE_MATRICES, dealt->offset)
                                                      : gradient_at(optimizer->rank, dealt->parameter, 0),
                                        .norm = scale_at(dealt->parameter, offsetof(DirectionScale, norm)),
                                        .scratch = {.slot = SLOT_SCRATCH}});
        scratch = max64(scratch, muon_scratch_of(weight));
    }
    return scratch;
}

// Each stage that holds a tied weight keeps its own average of it, and they come out the same.
static void add_averages(Optimizer *optimizer, const WeightStore *averages) {
    const Rank *rank = optimizer->rank;
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        if (!weight_store_holds(averages, i) || !weight_is_trained(&rank->blueprint->weights[i])) continue;
        Span slice = updated_slice(rank, optimizer->teams, i);
        if (slice.count)
            update_add_average(&optimizer->programs, &(AveragedPiece){.name = rank->blueprint->weights[i].name,
                                                                      .count = slice.count,
                                                                      .weight = float_at(weight_slot(i), slice.first),
                                                                      .average = float_at(average_slot(i), slice.first),
                                                                      .share = {.slot = SLOT_AVERAGE_SHARE}});
    }
}

static Error *reserve_slots(Optimizer *optimizer, int64_t scratch_floats) {
    const Rank *rank = optimizer->rank;
    DevicePointer *slots = optimizer->executor.slots;
    TRY(device_reserve(rank->device, settings_bytes(rank->job), &slots[SLOT_SETTINGS]));
    TRY(device_reserve(rank->device, float_bytes(scratch_floats), &slots[SLOT_SCRATCH]));
    TRY(device_reserve(rank->device, squares_bytes(rank), &slots[SLOT_SQUARES]));
    TRY(device_reserve(rank->device, 2 * squares_bytes(rank), &slots[SLOT_DIRECTION_SQUARES]));
    TRY(device_reserve(rank->device, optimizer->tables.gathered_bytes, &slots[SLOT_ROW_SUMS]));
    TRY(device_reserve(rank->device, scales_bytes(rank), &slots[SLOT_SCALES]));
    TRY(device_reserve(rank->device, sizeof(float), &slots[SLOT_AVERAGE_SHARE]));
    device_upload(rank->device, slots[SLOT_AVERAGE_SHARE], &optimizer->average_share, sizeof(float));
    return NULL;
}

static void after_launch(void *rank, const Launch *launch) {
    trace_launch(rank, launch);
    liveness_poll();
}

Error *optimizer_open(Optimizer *optimizer, const WeightStore *weights, const WeightStore *averages,
                      const GradientStack *gradients) {
    Rank *rank = weights->rank;
    int weight_count = rank->blueprint->weight_count;
    *optimizer = (Optimizer){.rank = rank,
                             .teams = weights->teams,
                             .weights = weights,
                             .gradients = gradients,
                             .states = ARENA_NEW(&rank->arena, WeightState, weight_count),
                             .settings = ARENA_NEW(&rank->arena, UpdateSettings, rule_count(rank->job)),
                             .average_share = (float)(1 - rank->job->optimizer.ema),
                             .direction_squares = ARENA_NEW(&rank->arena, double, 2 * rank->blueprint->norm_blocks),
                             .scales = ARENA_NEW(&rank->arena, DirectionScale, weight_count)};
    TRY(sparse_tables_open(&optimizer->tables, rank));
    TRY(muon_open(&optimizer->muon, gradients, weights->pieces));
    TRY(cut_squares_open(&optimizer->cut_squares, weights->pieces));
    update_begin(&optimizer->programs, weight_slot(weight_count));
    Mirror state;
    TRY(add_pieces(optimizer, &state));
    int64_t scratch_floats = add_matrices(optimizer);
    if (averages) add_averages(optimizer, averages);

    TRY(executor_open(&optimizer->executor, rank->device, &optimizer->programs.executable));
    optimizer->executor.listener = (Listener){.after_launch = after_launch, .context = rank};
    DevicePointer *slots = optimizer->executor.slots;
    slots[SLOT_GRADIENTS] = gradients->buffers.device;
    slots[SLOT_WHOLE_MATRICES] = optimizer->muon.whole.device;
    slots[SLOT_STATE] = state.device;
    slots[SLOT_GATHERED_ROWS] = optimizer->tables.gathered.device;
    slots[SLOT_ROW_PLAN] = optimizer->tables.plan.device;
    for (int i = 0; i < weight_count; i++) {
        slots[weight_slot(i)] = weight_store_values(weights, i).device;
        if (averages) slots[average_slot(i)] = weight_store_values(averages, i).device;
    }
    return reserve_slots(optimizer, scratch_floats);
}

void optimizer_close(Optimizer *optimizer) {
    executor_close(&optimizer->executor);
    arena_free(&optimizer->programs.executable.arena);
}

static void run(Optimizer *optimizer, const Program *program) {
    Activity before = rank_switch_activity(optimizer->rank, TIME_COMPUTE);
    executor_run(&optimizer->executor, program);
    rank_switch_activity(optimizer->rank, before);
}

typedef enum MeasuredKind { MEASURE_GRADIENTS, MEASURE_DIRECTIONS } MeasuredKind;

// Collective over the stage. The programs have measured all the other weights. A direction lies where its gradient did.
static void measure_cut_weights(Optimizer *optimizer, MeasuredKind what, double *squares) {
    const Blueprint *blueprint = optimizer->rank->blueprint;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        if (!weight_is_cut(weight) || !updates(optimizer->rank, i)) continue;
        DevicePointer gradient = gradient_stack_place(optimizer->gradients, i, GRADIENT_DENSE).device;
        double *own = squares + weight->first_block;
        if (what == MEASURE_GRADIENTS) {
            cut_squares_find(&optimizer->cut_squares, i, gradient, own);
            continue;
        }
        if (weight->rule->kind == OPTIMIZER_LAMB)
            cut_squares_find(&optimizer->cut_squares, i, weight_store_values(optimizer->weights, i).device, own);
        if (optimizer_finds_direction(weight->rule->kind))
            cut_squares_find(&optimizer->cut_squares, i, gradient, own + blueprint->norm_blocks);
    }
}

void optimizer_sum_squares(Optimizer *optimizer, double *squares) {
    run(optimizer, &optimizer->programs.sum_squares);
    device_download(optimizer->rank->device, squares, optimizer->executor.slots[SLOT_SQUARES],
                    squares_bytes(optimizer->rank));
    measure_cut_weights(optimizer, MEASURE_GRADIENTS, squares);
}

static double total(const double *squares, int64_t first, int64_t count) {
    double sum = 0;
    for (int64_t i = first; i < first + count; i++) sum += squares[i];
    return sum;
}

// A grouped weight counts with the scale that update_params gives its gradient.
double gradient_norm(const Blueprint *blueprint, const double *squares) {
    double sum = 0;
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++)
        if (weight_is_trained(w))
            sum += total(squares, w->first_block, w->copies * weight_blocks(w)) * w->copies * w->copies;
    return sqrt(sum);
}

// LAMB scales the learning rate by its trust ratio, which is the weight's norm over its direction's. Muon scales it so
// that its steps are about as large as AdamW's.
static DirectionScale scale_of(const Optimizer *optimizer, int parameter, double rate) {
    const Blueprint *blueprint = optimizer->rank->blueprint;
    const Weight *weight = &blueprint->weights[parameter];
    int64_t first = first_block_of(optimizer, parameter), blocks = weight_blocks(weight);
    double own = total(optimizer->direction_squares, first, blocks);
    double direction = total(optimizer->direction_squares, blueprint->norm_blocks + first, blocks);
    if (weight->rule->kind == OPTIMIZER_LAMB)
        return (DirectionScale){.rate = (float)(own > 0 && direction > 0 ? rate * sqrt(own / direction) : rate)};
    int64_t longer_side = max64(weight->shape.dims[0], weight->count / weight->shape.dims[0]);
    return (DirectionScale){.rate = (float)(0.2 * rate * sqrt((double)longer_side)),
                            .norm = (float)fmax(sqrt(direction), 1e-7)};
}

static void follow_directions(Optimizer *optimizer, SchedulePoint point) {
    Rank *rank = optimizer->rank;
    const DevicePointer *slots = optimizer->executor.slots;
    device_read(rank->device, optimizer->direction_squares, slots[SLOT_DIRECTION_SQUARES], 2 * squares_bytes(rank));
    measure_cut_weights(optimizer, MEASURE_DIRECTIONS, optimizer->direction_squares);
    rank_switch_activity(rank, TIME_COMMUNICATION);
    group_merge(rank->stage, optimizer->direction_squares, 2 * squares_bytes(rank));
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        const UpdateRule *rule = rank->blueprint->weights[i].rule;
        if (updates(rank, i) && optimizer_finds_direction(rule->kind))
            optimizer->scales[i] = scale_of(optimizer, i, schedule_rate(rank->job, rule, point));
    }
    device_upload(rank->device, slots[SLOT_SCALES], optimizer->scales, scales_bytes(rank));
    muon_gather(&optimizer->muon);
    run(optimizer, &optimizer->programs.orthogonalize);
    muon_scatter(&optimizer->muon);
    run(optimizer, &optimizer->programs.descend);
}

void optimizer_apply(Optimizer *optimizer, SchedulePoint point, double norm) {
    const Job *job = optimizer->rank->job;
    double clip = job->optimizer.clip_norm > 0 ? fmin(1, job->optimizer.clip_norm / (norm + 1e-6)) : 1;
    for (int i = 0; i < rule_count(job); i++) {
        const UpdateRule *rule = rule_at(job, i);
        optimizer->settings[i] =
            (UpdateSettings){.rate = (float)schedule_rate(job, rule, point),
                             .clip = (float)clip,
                             .first_correction = (float)(1 - elementary_power(rule->beta1, point.step)),
                             .second_correction = (float)(1 - elementary_power(rule->beta2, point.step))};
    }
    device_upload(optimizer->rank->device, optimizer->executor.slots[SLOT_SETTINGS], optimizer->settings,
                  settings_bytes(job));
    run(optimizer, &optimizer->programs.apply);
    if (optimizer->has_directions) follow_directions(optimizer, point);
}

void optimizer_average(Optimizer *optimizer) {
    if (optimizer->programs.average.instructions.count) run(optimizer, &optimizer->programs.average);
}
