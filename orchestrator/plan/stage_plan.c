#include "orchestrator/plan/stage_plan.h"

#include "compiler/update.h"

#include <stdlib.h>

#include "orchestrator/plan/weights.h"

MicroBatches replica_share(const Blueprint *blueprint, int replica) {
    const LaneTree tree = blueprint->tree;
    const int replicas = blueprint->layout.replicas;
    if (blueprint->slices_weights)
        return (MicroBatches){replica, divide_up(max64(tree.micro_batches - replica, 0), replicas), replicas};
    int64_t first = first_micro_batch(tree, replica, replicas);
    return (MicroBatches){first, first_micro_batch(tree, replica + 1, replicas) - first, 1};
}

Summing plan_summing(const Blueprint *blueprint, int replica, Arena *arena) {
    const LaneTree tree = blueprint->tree;
    const MicroBatches all =
        blueprint->slices_weights ? (MicroBatches){.count = tree.micro_batches} : replica_share(blueprint, replica);
    Summing summing = {all.first, all.first + all.count, ARENA_NEW(arena, Accumulation, all.count)};
    LaneStack stack = {.lanes = tree.lanes};
    for (int64_t i = 0; i < all.count; i++)
        summing.accumulations[i] = lane_stack_accumulate(&stack, tree, all.first + i);
    return summing;
}

// Slices are whole blocks. Each weight starts with another replica, so that the small ones are spread over all.
Span plan_slice(const StagePlan *plan, int parameter, int replica) {
    const int replicas = plan->blueprint->layout.replicas, turn = (replica + parameter) % replicas;
    const int64_t count = plan->places[parameter].count, blocks = divide_up(count, NORM_BLOCK);
    int64_t first = blocks * turn / replicas * NORM_BLOCK, end = blocks * (turn + 1) / replicas * NORM_BLOCK;
    return span_overlap((Span){first, end - first}, (Span){.count = count});
}

int64_t plan_held_elements(const StagePlan *plan, int parameter, int replica) {
    bool is_sliced = plan->blueprint->weights[parameter].is_sliced;
    return is_sliced ? plan_slice(plan, parameter, replica).count : plan->places[parameter].count;
}

int plan_gradient_buffers(const Blueprint *blueprint, int replica) {
    if (blueprint->slices_weights) return lane_buffers(blueprint->tree, 0, 1);
    return lane_buffers(blueprint->tree, replica, blueprint->layout.replicas);
}

int prefetch_depth(const StagePlan *plan) {
    enum { BUDGET = 4 << 20, FEWEST = 3, MOST = 32 };
    return (int)min64(max64(BUDGET / max64(plan->stream_bytes, 1), FEWEST), MOST);
}

UpdateParams update_params(const Weight *weight) {
    const UpdateRule *rule = weight->rule;
    return (UpdateParams){.kind = rule->kind,
                          .nesterov = rule->nesterov,
                          .weight_decay = weight->decays ? rule->weight_decay : 0,
                          .momentum = rule->momentum,
                          .beta1 = rule->kind == OPTIMIZER_MUON ? rule->momentum : rule->beta1,
                          .beta2 = rule->kind == OPTIMIZER_RMSPROP ? rule->alpha : rule->beta2,
                          .eps = rule->eps,
                          // The loss is a mean over the whole batch, of which a copy's team sees only its share. This
                          // makes it a mean over that.
                          .gradient_scale = weight->copies};
}

int optimizer_states_of(const Weight *weight) {
    UpdateParams params = update_params(weight);
    return optimizer_state_count(&params);
}

int64_t rows_read_of(const Blueprint *blueprint, int parameter) {
    int64_t most = 0;
    for (int v = 0; v < blueprint->variants.count; v++) {
        const Compiled *compiled = &blueprint->variants.items[v]->compiled;
        int64_t rows = 0;
        for (int i = 0; i < compiled->results.count; i++) {
            const Result *result = &compiled->results.items[i];
            if (result->kind == RESULT_ROW_NUMBERS && result->index == parameter) rows += shape_count(result->shape);
        }
        most = max64(most, rows);
    }
    return most;
}

int64_t muon_scratch_of(const Weight *weight) {
    if (weight->rule->kind != OPTIMIZER_MUON) return 0;
    return muon_scratch_floats(weight->shape.dims[0], weight->count / weight->shape.dims[0]);
}

static Error *compile_variant(const StagePlan *plan, const Variant *variant, Stage *stage) {
    const Blueprint *blueprint = plan->blueprint;
    const Job *job = blueprint->job;
    enum { WORTH_REMATERIALISING = 1 << 15 }; // smaller tensors stay in the cache
    enum { BLOCK_LOGITS = 1 << 21, FEWEST_BLOCK_ROWS = 256 };
    bool trains = variant->mode == MODE_TRAIN;
    StageOptions options = {.stage = plan->stage,
                            .shard = plan->shard,
                            .several_in_flight = trains && plan->frames > 1,
                            .defer_weight_gradients = schedule_defers(job->parallel.schedule, blueprint->layout.stages),
                            .recompute = job->parallel.recompute && trains,
                            .in_place = job->compiler.inplace,
                            .shortcuts = job->compiler.inplace && !blueprint->slices_weights,
                            .rematerialise_from = job->compiler.inplace ? WORTH_REMATERIALISING : 0,
                            .block_logits = BLOCK_LOGITS,
                            .fewest_block_rows = job->compiler.inplace ? FEWEST_BLOCK_ROWS : 0,
                            .sliced = blueprint->sliced,
                            .replicas = blueprint->layout.replicas,
                            .scatter_order = variant->index ? plan_main_programs(plan)->scatters : NULL,
                            .outline = job->compiler.outline,
                            .verify = verification_is_on()};
    return compile_stage(&variant->compiled, &options, stage);
}

// Enough for the replica that has the most micro-batches.
static int count_frames(StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    if (blueprint->purpose != PURPOSE_TRAIN) return 1;
    int64_t longest_share = 1;
    for (int r = 0; r < blueprint->layout.replicas; r++)
        longest_share = max64(longest_share, replica_share(blueprint, r).count);
    return timetable_make(&plan->arena, blueprint->job->parallel.schedule, plan->stage, blueprint->layout.stages,
                          (int)longest_share)
        .frames;
}

static Error *compile_programs(StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    int64_t scratch_bytes = 0, forward_only_bytes = 0;
    for (int i = 0; i < blueprint->variants.count; i++) {
        const Variant *variant = blueprint->variants.items[i];
        Stage *stage = &plan->programs[i];
        TRY(compile_variant(plan, variant, stage));
        stage_free_graph(stage);
        plan->stream_bytes = max64(plan->stream_bytes, stage->stream_bytes);
        plan->result_bytes = max64(plan->result_bytes, stage->result_bytes);
        for (Direction d = 0; d < DIRECTION_COUNT; d++) {
            plan->inbox_bytes[d] = max64(plan->inbox_bytes[d], stage->inbox_bytes[d]);
            plan->outbox_bytes[d] = max64(plan->outbox_bytes[d], stage->outbox_bytes[d]);
        }
        if (variant->mode == MODE_TRAIN) { // these can be under way together, so they agree on where frames lie
            plan->frame_bytes = max64(plan->frame_bytes, stage->frame_bytes);
            scratch_bytes = max64(scratch_bytes, stage->scratch_bytes);
        } else {
            forward_only_bytes = max64(forward_only_bytes, stage->frame_bytes);
        }
    }
    plan->arena_bytes = max64(plan->frames * plan->frame_bytes + scratch_bytes, forward_only_bytes);
    return NULL;
}

bool weight_is_tied(const Blueprint *blueprint, const Weight *weight) {
    int holders = 0;
    for (int stage = 0; stage < blueprint->layout.stages; stage++)
        if (weight->use.on_stage[stage]) holders++;
    return holders > 1 || weight->use.gradient_stage[GRADIENT_LOOKUP] >= 0;
}

static void start_parcel(StagePlan *plan, SetPlan *set) {
    LIST_PUSH(&plan->arena, set->parcels, (Parcel){.span.first = set->elements});
}

static int64_t room_of(const StagePlan *plan, const Weight *weight) {
    int64_t count = plan->places[weight - plan->blueprint->weights].count;
    return weight->is_sliced ? longest_slice(count, plan->blueprint->layout.replicas) : count;
}

// Makes room for a weight or a gradient at the end of the set's last parcel, and returns its offset.
static int64_t append_blocks(SetPlan *set, int64_t room, bool reduces) {
    Parcel *parcel = &set->parcels.items[set->parcels.count - 1];
    int64_t offset = set->elements, elements = round_up(room, NORM_BLOCK);
    parcel->span.count += elements;
    parcel->reduces |= reduces;
    set->elements += elements;
    return offset;
}

// A weight's first gradient on this stage lies at the weight's own offset. A second one needs more room.
static void place_trained(StagePlan *plan, const Weight *weight) {
    Place *place = &plan->places[weight - plan->blueprint->weights];
    SetPlan *set = &plan->sets[weight->set];
    const int *stages = weight->use.gradient_stage;
    bool sums_dense = stages[GRADIENT_DENSE] == plan->stage, sums_lookups = stages[GRADIENT_LOOKUP] == plan->stage;
    place->offset = append_blocks(set, room_of(plan, weight), sums_dense || sums_lookups);
    place->parcel = set->parcels.count - 1;
    if (sums_dense) {
        place->gradient_offsets[GRADIENT_DENSE] = place->offset;
        place->gradient_parcels[GRADIENT_DENSE] = place->parcel;
    }
    if (!sums_lookups) return;
    if (sums_dense) start_parcel(plan, set);
    place->gradient_offsets[GRADIENT_LOOKUP] =
        sums_dense ? append_blocks(set, room_of(plan, weight), true) : place->offset;
    place->gradient_parcels[GRADIENT_LOOKUP] = set->parcels.count - 1;
}

static int by_set_and_finish(const void *left, const void *right) {
    const Weight *a = *(const Weight *const *)left, *b = *(const Weight *const *)right;
    if (a->set != b->set) return a->set - b->set;
    return a->use.finished != b->use.finished ? a->use.finished - b->use.finished : (int)(a - b);
}

static void place_weights(StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    // Enough that a parcel's slices are even and its messages long, yet small enough to leave during the backward pass.
    const int64_t full_parcel = max64(1 << 18, (int64_t)blueprint->layout.replicas * 16 * NORM_BLOCK);
    LIST(const Weight *) trained = {0};
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        plan->places[i] = (Place){.count = shape_count(cut_shape(weight->use.cut, weight->shape, plan->shard)),
                                  .offset = -1,
                                  .gradient_offsets = {-1, -1}};
        if (!weight->use.on_stage[plan->stage]) continue;
        if (weight_is_in_set(weight)) {
            LIST_PUSH(&plan->arena, trained, weight);
        } else {
            plan->places[i].offset = plan->fixed_elements;
            plan->fixed_elements += round_up(room_of(plan, weight), CACHE_LINE / sizeof(float));
        }
    }
    if (trained.count) qsort(trained.items, (size_t)trained.count, sizeof *trained.items, by_set_and_finish);
    for (int i = 0; i < trained.count; i++) {
        const Weight *weight = trained.items[i], *previous = i ? trained.items[i - 1] : NULL;
        SetPlan *set = &plan->sets[weight->set];
        bool has_room = set->parcels.count && set->parcels.items[set->parcels.count - 1].span.count < full_parcel;
        bool joins_previous =
            previous && has_room && !weight_is_tied(blueprint, previous) && !weight_is_tied(blueprint, weight);
        if (!joins_previous) start_parcel(plan, set);
        place_trained(plan, weight);
    }
}

static void place_sets(StagePlan *plan) {
    for (int i = 0; i < plan->set_count; i++) {
        plan->sets[i].grouping = grouping_of_set(plan->blueprint, i);
        plan->sets[i].first = plan->trained_elements;
        plan->trained_elements += plan->sets[i].elements;
    }
}

Error *stage_plan_open(StagePlan *plan, const Blueprint *blueprint, int stage, int shard) {
    *plan = (StagePlan){.blueprint = blueprint, .stage = stage, .shard = shard, .set_count = 1};
    if (blueprint->purpose == PURPOSE_TRAIN) plan->set_count += blueprint->job->model.grouped.count;
    plan->places = ARENA_NEW(&plan->arena, Place, blueprint->weight_count);
    plan->sets = ARENA_NEW(&plan->arena, SetPlan, plan->set_count);
    plan->programs = ARENA_NEW(&plan->arena, Stage, blueprint->variants.count);
    place_weights(plan);
    place_sets(plan);
    plan->frames = count_frames(plan);
    return compile_programs(plan);
}

Error *stage_plan_print(const StagePlan *plan, Text *text) {
    Stage stage; // compiled once more, since the plan keeps no graph
    Error *error = compile_variant(plan, plan->blueprint->variants.items[0], &stage);
    if (!error) stage_print(&stage, text);
    stage_free(&stage);
    return error;
}

void stage_plan_close(StagePlan *plan) {
    if (!plan->programs) return;
    for (int i = 0; i < plan->blueprint->variants.count; i++) stage_free(&plan->programs[i]);
    arena_free(&plan->arena);
}
