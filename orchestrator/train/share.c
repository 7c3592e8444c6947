#include "orchestrator/train/share.h"

#include "runtime/kernels/accumulate.h"
#include "runtime/kernels/random.h"

static Timetable timetable_for(Rank *rank, int micro_batches) {
    return timetable_make(&rank->arena, rank->job->parallel.schedule, rank->facts.stage, rank->layout.stages,
                          micro_batches);
}

// With sliced weights, all replicas take as many turns as the first.
static int count_rounds(const Share *share, const Batch *batch) {
    const Blueprint *blueprint = share->rank->blueprint;
    return blueprint->slices_weights ? (int)divide_up(batch->micro_batches, blueprint->layout.replicas)
                                     : share_count(share, batch);
}

static void plan_training(Share *share) {
    Rank *rank = share->rank;
    const Blueprint *blueprint = rank->blueprint;
    share->micro_batches = replica_share(blueprint, rank->facts.replica);
    Batch last = blueprint_batch(blueprint, SPLIT_TRAIN, blueprint->steps_per_epoch);
    share->full = timetable_for(rank, count_rounds(share, &(Batch){.micro_batches = blueprint->tree.micro_batches}));
    share->short_step = timetable_for(rank, count_rounds(share, &last));
    rank->summing = plan_summing(blueprint, rank->facts.replica, &rank->arena);
}

Error *share_open(Share *share, Rank *rank) {
    int64_t loss_weights = rank->blueprint->terms.count * rank->job->batch.micro;
    *share = (Share){.rank = rank,
                     .micro_batches = {.count = 1, .stride = 1},
                     .settings_bytes =
                         round_up((int64_t)sizeof(MicroBatchSettings) + float_bytes(loss_weights), sizeof(int64_t))};
    if (rank->blueprint->purpose == PURPOSE_TRAIN) plan_training(share);
    TRY(mirror_reserve(rank->device, share->micro_batches.count * share->settings_bytes, &share->settings));
    return mirror_reserve(rank->device, share->micro_batches.count * rank->plan->result_bytes, &share->results);
}

int share_count(const Share *share, const Batch *batch) {
    return (int)micro_batches_within(share->micro_batches, batch->micro_batches);
}

MicroBatch share_micro_batch(const Share *share, const Batch *batch, int own) {
    return blueprint_micro_batch(share->rank->blueprint, batch, share_index(share, own));
}

const Timetable *share_timetable(const Share *share, const Batch *batch) {
    return batch->micro_batches == share->rank->blueprint->tree.micro_batches ? &share->full : &share->short_step;
}

// The backward pass starts from these: the derivative of the step's loss by each sample's sum. A sample that only pads
// the micro-batch gets 0.
static void set_loss_weights(const LossTerms *terms, const double *counts, MicroBatch micro, float *loss_weights) {
    int64_t room = micro.variant->samples;
    for (int term = 0; term < terms->count; term++) {
        float weight = (float)mean_of(terms->items[term].spec->weight, counts[term]);
        for (int64_t i = 0; i < room; i++) loss_weights[term * room + i] = i < micro.samples ? weight : 0;
    }
}

// With sliced weights a kernel adds nothing: its gradient is sent to those who do.
static Accumulation own_accumulation(const Share *share, int own) {
    const Rank *rank = share->rank;
    return rank->blueprint->slices_weights ? (Accumulation){0}
                                           : accumulation_of(&rank->summing, share_index(share, own));
}

void share_upload_settings(Share *share, const Batch *batch, int64_t step, const double *counts) {
    const Rank *rank = share->rank;
    int count = share_count(share, batch);
    for (int own = 0; own < count; own++) {
        MicroBatch micro = share_micro_batch(share, batch, own);
        MicroBatchSettings *settings = mirror_at(share->settings, own * share->settings_bytes).host;
        const Accumulation accumulation = own_accumulation(share, own);
        *settings = (MicroBatchSettings){.random = {[RANDOM_SEED] = rank->job->train.seed,
                                                    [RANDOM_STEP] = step,
                                                    [RANDOM_FIRST_SAMPLE] = micro.first - batch->first},
                                         .accumulation = {[ACCUMULATION_TARGET] = accumulation.target,
                                                          [ACCUMULATION_COUNT] = accumulation.count,
                                                          [ACCUMULATION_STRIDE] = rank->plan->trained_elements}};
        set_loss_weights(&rank->blueprint->terms, counts, micro, settings->loss_weights);
    }
    mirror_upload(rank->device, share->settings, count * share->settings_bytes);
}

Turn share_turn(const Share *share, const Batch *batch, TimetableEntry entry) {
    const StagePlan *plan = share->rank->plan;
    int own = entry.micro_batch;
    if (own >= share_count(share, batch))
        return (Turn){.variant = plan->blueprint->variants.items[0],
                      .phase = entry.phase,
                      .batch = batch,
                      .round = own,
                      .is_idle = true,
                      .frame = own % plan->frames};
    MicroBatch micro = share_micro_batch(share, batch, own);
    return (Turn){.variant = micro.variant,
                  .phase = entry.phase,
                  .batch = batch,
                  .round = own,
                  .position = micro.first - batch->first,
                  .frame = own % plan->frames,
                  .settings = device_at(share->settings.device, own * share->settings_bytes),
                  .results = device_at(share->results.device, own * plan->result_bytes),
                  .accumulation = own_accumulation(share, own),
                  .is_last = own == share->micro_batches.count - 1};
}

void share_upload_forward_settings(Share *share, MicroBatch micro) {
    const Rank *rank = share->rank;
    MicroBatchSettings *settings = share->settings.host;
    *settings =
        (MicroBatchSettings){.random = {[RANDOM_SEED] = rank->job->train.seed, [RANDOM_FIRST_SAMPLE] = micro.first}};
    mirror_upload(rank->device, share->settings, sizeof *settings);
}

Turn share_forward_turn(const Share *share, const Batch *batch, int64_t index) {
    MicroBatch micro = blueprint_micro_batch(share->rank->blueprint, batch, index);
    return (Turn){.variant = micro.variant,
                  .phase = PHASE_FORWARD,
                  .batch = batch,
                  .round = index / share->rank->layout.replicas,
                  .position = micro.first, // the eval split is one batch
                  .settings = share->settings.device,
                  .results = share->results.device};
}

void share_download_results(Share *share, int count) {
    mirror_download(share->rank->device, share->results, count * share->rank->plan->result_bytes);
    rank_wait_for_device(share->rank);
}

double result_total(const Result *result, const char *results, int64_t samples) {
    const float *values = (const float *)(const void *)(results + result->offset);
    double sum = 0;
    for (int64_t i = 0; i < min64(samples, shape_count(result->shape)); i++) sum += values[i];
    return sum;
}
