#include "orchestrator/plan/stage_plan.h"

#include <stdlib.h>

Span replica_share(const Blueprint *blueprint, int replica) {
    int64_t first = first_micro_batch(blueprint->tree, replica, blueprint->replicas);
    return (Span){first, first_micro_batch(blueprint->tree, replica + 1, blueprint->replicas) - first};
}

int prefetch_depth(const StagePlan *plan) {
    enum { BUDGET = 4 << 20, FEWEST = 3, MOST = 32 };
    return (int)min64(max64(BUDGET / max64(plan->stream_bytes, 1), FEWEST), MOST);
}

UpdateParams update_params(const Job *job, bool decays) {
    OptimizerKind kind = job->optimizer.kind;
    return (UpdateParams){.kind = kind,
                          .nesterov = job->optimizer.nesterov,
                          .weight_decay = decays ? job->optimizer.weight_decay : 0,
                          .momentum = job->optimizer.momentum,
                          .beta1 = job->optimizer.beta1,
                          .beta2 = kind == OPTIMIZER_RMSPROP ? job->optimizer.alpha : job->optimizer.beta2,
                          .eps = job->optimizer.eps,
                          .gradient_scale = 1};
}

static Error *compile_variant(const StagePlan *plan, Variant variant, Stage *stage) {
    const Blueprint *blueprint = plan->blueprint;
    const Job *job = blueprint->job;
    enum { WORTH_REMATERIALISING = 1 << 15 }; // smaller tensors stay in the cache
    int frames = variant < EVAL_FULL ? plan->frames : 1;
    StageOptions options = {.stage = plan->stage,
                            .several_in_flight = frames > 1,
                            .defer_weight_gradients = schedule_defers(job->parallel.schedule, blueprint->stages),
                            .recompute = job->parallel.recompute && variant < EVAL_FULL,
                            .in_place = job->compiler.inplace,
                            .shortcuts = job->compiler.inplace,
                            .rematerialise_from = job->compiler.inplace ? WORTH_REMATERIALISING : 0,
                            .outline = job->compiler.outline,
                            .verify = verification_is_on()};
    return compile_stage(&blueprint->compiled[variant], &options, stage);
}

static Error *compile_programs(StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    const Job *job = blueprint->job;
    int64_t longest_share = 1;
    for (int r = 0; r < blueprint->replicas && blueprint->has[TRAIN_FULL]; r++)
        longest_share = max64(longest_share, replica_share(blueprint, r).count);
    plan->frames =
        timetable_make(&plan->arena, job->parallel.schedule, plan->stage, blueprint->stages, (int)longest_share).frames;
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
        if (!blueprint->has[variant]) continue;
        Stage *stage = &plan->programs[variant];
        TRY(compile_variant(plan, variant, stage));
        stage_free_graph(stage);
        plan->stream_bytes = max64(plan->stream_bytes, stage->stream_bytes);
        plan->result_bytes = max64(plan->result_bytes, stage->result_bytes);
        for (Direction d = 0; d < DIRECTION_COUNT; d++) {
            plan->inbox_bytes[d] = max64(plan->inbox_bytes[d], stage->inbox_bytes[d]);
            plan->outbox_bytes[d] = max64(plan->outbox_bytes[d], stage->outbox_bytes[d]);
        }
    }
    // The two training variants can be under way together, so they agree on where frames lie.
    const Stage *full = &plan->programs[TRAIN_FULL], *last = &plan->programs[TRAIN_SHORT];
    plan->frame_bytes = max64(full->frame_bytes, last->frame_bytes);
    plan->arena_bytes = max64(plan->frames * plan->frame_bytes + max64(full->scratch_bytes, last->scratch_bytes),
                              max64(plan->programs[EVAL_FULL].frame_bytes, plan->programs[EVAL_SHORT].frame_bytes));
    return NULL;
}

static bool is_tied(const Blueprint *blueprint, const Weight *weight) {
    int holders = 0;
    for (int stage = 0; stage < blueprint->stages; stage++) holders += weight->use.on_stage[stage];
    return holders > 1 || weight->use.gradient_stage[TREE_LOOKUP] >= 0;
}

// Returns the bucket that the weight's blocks, at the end of the index space, have joined.
static int append_blocks(StagePlan *plan, const Weight *weight, bool joins_last, bool reduces) {
    Buckets *set = &plan->sets[weight->grouping + 1];
    if (!joins_last) LIST_PUSH(&plan->arena, *set, (Bucket){{plan->trained_elements, 0}, reduces});
    set->items[set->count - 1].span.count += weight_blocks(weight) * NORM_BLOCK;
    plan->trained_elements += weight_blocks(weight) * NORM_BLOCK;
    return set->count - 1;
}

static void place_trained(StagePlan *plan, const Weight *weight, bool joins_last) {
    Place *place = &plan->places[weight - plan->blueprint->weights];
    const int *stages = weight->use.gradient_stage;
    place->offset = plan->trained_elements;
    place->bucket = append_blocks(plan, weight, joins_last,
                                  stages[TREE_DENSE] == plan->stage || stages[TREE_LOOKUP] == plan->stage);
    for (GradientTree tree = 0; tree < TREE_COUNT; tree++) {
        bool second = tree == TREE_LOOKUP && stages[TREE_DENSE] == plan->stage;
        if (stages[tree] != plan->stage) continue;
        place->gradient_offsets[tree] = second ? plan->trained_elements : place->offset;
        place->gradient_buckets[tree] = second ? append_blocks(plan, weight, false, true) : place->bucket;
    }
}

static int by_set_and_finish(const void *left, const void *right) {
    const Weight *a = *(const Weight *const *)left, *b = *(const Weight *const *)right;
    if (a->grouping != b->grouping) return a->grouping - b->grouping;
    return a->use.finished != b->use.finished ? a->use.finished - b->use.finished : (int)(a - b);
}

static void place_weights(StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    // Enough that a bucket's slices are even and its messages long, yet small enough to leave during the backward pass.
    const int64_t full_bucket = max64(1 << 20, (int64_t)blueprint->replicas * 16 * NORM_BLOCK);
    LIST(const Weight *) trained = {0};
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        plan->places[i] = (Place){-1, {-1, -1}};
        if (!weight->use.on_stage[plan->stage]) continue;
        if (weight_is_trained(weight)) {
            LIST_PUSH(&plan->arena, trained, weight);
        } else {
            plan->places[i].offset = plan->fixed_elements;
            plan->fixed_elements += round_up(weight->count, CACHE_LINE / sizeof(float));
        }
    }
    if (trained.count) qsort(trained.items, (size_t)trained.count, sizeof *trained.items, by_set_and_finish);
    for (int i = 0; i < trained.count; i++) {
        const Weight *weight = trained.items[i], *previous = i ? trained.items[i - 1] : NULL;
        const Buckets *set = &plan->sets[weight->grouping + 1];
        bool has_room = set->count && set->items[set->count - 1].span.count < full_bucket;
        place_trained(plan, weight,
                      has_room && previous && !is_tied(blueprint, previous) && !is_tied(blueprint, weight));
    }
}

Error *stage_plan_open(StagePlan *plan, const Blueprint *blueprint, int stage) {
    *plan = (StagePlan){.blueprint = blueprint, .stage = stage, .set_count = 1};
    if (blueprint->purpose == PURPOSE_TRAIN) plan->set_count += blueprint->job->model.grouped.count;
    plan->places = ARENA_NEW(&plan->arena, Place, blueprint->weight_count);
    plan->sets = ARENA_NEW(&plan->arena, Buckets, plan->set_count);
    place_weights(plan);
    return compile_programs(plan);
}

Error *stage_plan_print(const StagePlan *plan, Text *text) {
    Stage stage; // compiled once more, since the plan keeps no graph
    Error *error = compile_variant(plan, TRAIN_FULL, &stage);
    if (!error) stage_print(&stage, text);
    stage_free(&stage);
    return error;
}

void stage_plan_close(StagePlan *plan) {
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) stage_free(&plan->programs[variant]);
    arena_free(&plan->arena);
}
