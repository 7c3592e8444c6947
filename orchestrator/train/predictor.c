// Predicting in a run that trains. That is the work of a second trainer, which gets a copy of the weights each time. So
// training keeps its programs, placement and memory, and a run that never predicts pays nothing.
#include "orchestrator/train/collect.h"
#include "orchestrator/train/parts.h"

// Collective: the weights that an evaluation would use now.
static const WeightStore *ready_weights(Trainer *trainer) {
    WeightStore *store = evaluated_weights(trainer);
    weight_store_broadcast_first_copies(store);
    return store;
}

// Within each replica, from the weight's home to each stage that wants it. `wanted` is by stage, or NULL for all.
static void hand_to_stages(const WeightStore *store, int parameter, const bool *wanted, float *values) {
    Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    int own = rank->facts.stage;
    int64_t bytes = float_bytes(weight->count);
    bool wants = !wanted || wanted[own];
    if (weight->home < 0) {
        if (wants) rank_defer_error(rank, tensor_ref_read(&weight->start, 0, weight->count, DTYPE_F32, values));
        return;
    }
    float *spare = own == weight->home && !wants ? allocate((size_t)weight->count, sizeof *spare) : NULL;
    float *own_values = wants ? values : spare;
    if (own == weight->home)
        device_read(rank->device, own_values, weight_store_for_evaluation(store, parameter), bytes);
    for (int stage = 0; stage < rank->layout.stages; stage++)
        if (stage != weight->home && (!wanted || wanted[stage]))
            move_bytes(rank, rank_on_stage(rank, weight->home), rank_on_stage(rank, stage), own_values, own_values,
                       bytes);
    free(spare);
}

// For a weight that is divided on either side. Every rank sees all of it go by, and keeps the span `held` of its
// stripes.
static void hand_to_all(const WeightStore *store, int parameter, Stripes stripes, Span held, float *values) {
    Rank *rank = store->rank;
    const int64_t count = rank->blueprint->weights[parameter].count;
    float *chunk = allocate(PIECES_CHUNK, sizeof *chunk);
    for (Span span = {0}; span.first < count; span.first += span.count) {
        span.count = min64(PIECES_CHUNK, count - span.first);
        rank_defer_error(rank, collect_weight(store, parameter, 0, span, chunk));
        group_broadcast(rank->world, 0, chunk, float_bytes(span.count));
        int64_t first = stripes_before(stripes, span.first);
        Span kept = span_overlap(held, (Span){first, stripes_before(stripes, span.first + span.count) - first});
        if (kept.count) stripes_pick(stripes, kept, values + (kept.first - held.first), chunk, span.first);
    }
    free(chunk);
}

Error *trainer_copy_evaluated_weights(Trainer *trainer, float *const *values) {
    const WeightStore *store = ready_weights(trainer);
    for (int i = 0; i < trainer->blueprint.weight_count; i++) {
        const Weight *weight = &trainer->blueprint.weights[i];
        if (weight_is_divided(weight))
            hand_to_all(store, i, cut_elements((Cut){0}, weight->shape, 0), (Span){.count = weight->count}, values[i]);
        else
            hand_to_stages(store, i, NULL, values[i]);
    }
    return rank_agree(&trainer->rank);
}

static Error *open_predictor(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    Job *job = arena_copy(&rank->arena, rank->job, sizeof *job);
    job->skips_saved_weights = true;
    Trainer *predictor = NULL;
    Error *error = trainer_open(job, PURPOSE_PREDICT, rank->world, rank->warnings, &predictor);
    if (!error) error = group_agree(rank->world, blueprint_check_weights(rank->blueprint, &predictor->blueprint.model));
    if (error)
        trainer_close(predictor);
    else
        trainer->predictor = predictor;
    return error;
}

Error *trainer_for_predicting(Trainer *trainer, Trainer **predictor) {
    *predictor = trainer;
    if (trainer->blueprint.purpose != PURPOSE_TRAIN) return NULL;
    if (!trainer->predictor) TRY(open_predictor(trainer));
    *predictor = trainer->predictor;
    const WeightStore *store = ready_weights(trainer), *copies = &trainer->predictor->weights;
    for (int i = 0; i < trainer->blueprint.weight_count; i++) {
        const Weight *weight = &copies->rank->blueprint->weights[i];
        Mirror copy = weight_store_held(copies, i);
        Span held = weight_store_holds(copies, i) ? held_slice(copies->rank, i) : (Span){0};
        if (weight_is_divided(weight) || weight_is_divided(&trainer->blueprint.weights[i]))
            hand_to_all(store, i, weight_stripes(copies->rank, i), held, copy.host);
        else
            hand_to_stages(store, i, weight->use.on_stage, copy.host);
        mirror_upload(copies->rank->device, copy, float_bytes(held.count));
    }
    device_finish(copies->rank->device);
    return rank_agree(&trainer->rank);
}
