// Which samples a step has, and how they are cut into micro-batches.
#include "orchestrator/data/shuffle.h"
#include "orchestrator/plan/blueprint.h"

Batch blueprint_batch(const Blueprint *blueprint, Split split, int64_t step) {
    Batch batch = {.split = split, .samples = blueprint->samples[split]};
    if (split == SPLIT_TRAIN) {
        batch.step = step;
        batch.epoch = (step - 1) / blueprint->steps_per_epoch;
        batch.first = (step - 1) % blueprint->steps_per_epoch * blueprint->job->batch.global;
        batch.samples = min64(blueprint->job->batch.global, batch.samples - batch.first);
    }
    batch.micro_batches = divide_up(batch.samples, blueprint->job->batch.micro);
    return batch;
}

bool blueprint_evaluates_after(const Blueprint *blueprint, int64_t step) {
    int64_t every = blueprint->job->train.eval_every ? blueprint->job->train.eval_every : blueprint->steps_per_epoch;
    return blueprint->data[SPLIT_EVAL] && step > 0 && step % every == 0;
}

const Variant *blueprint_variant(const Blueprint *blueprint, Split split, int64_t samples) {
    const Variant *smallest = NULL;
    for (int i = 0; i < blueprint->variants.count; i++) {
        const Variant *variant = blueprint->variants.items[i];
        if (variant->split != split || variant->samples < samples) continue;
        if (!smallest || variant->samples < smallest->samples) smallest = variant;
    }
    return smallest;
}

int64_t blueprint_sample_at(const Blueprint *blueprint, const Batch *batch, int64_t position) {
    if (batch->order) return batch->order->samples[position - batch->first].sample;
    if (batch->split == SPLIT_EVAL || !blueprint->job->data.shuffle) return position;
    return shuffled_sample(blueprint->job->train.seed, batch->epoch, blueprint->samples[SPLIT_TRAIN], position);
}

int blueprint_buckets_for(const Blueprint *blueprint, const Batch *batch, int64_t first, int64_t samples) {
    const Buckets *buckets = &blueprint->buckets[batch->split];
    int combination = 0;
    if (!buckets->axis_count) return combination;
    for (int64_t i = 0; i < samples; i++)
        combination = buckets_widen(buckets, combination, blueprint_sample_at(blueprint, batch, first + i));
    return combination;
}

BatchOrder batch_order_make(const Blueprint *blueprint, Arena *arena) {
    bool sorts = blueprint->buckets[SPLIT_TRAIN].axis_count > 0;
    return (BatchOrder){.first = -1,
                        .samples = sorts ? ARENA_NEW(arena, SizedSample, 2 * blueprint->job->batch.global) : NULL};
}

void blueprint_sort_batch(const Blueprint *blueprint, Batch *batch, BatchOrder *order) {
    if (batch->split != SPLIT_TRAIN || !order->samples || batch->order) return;
    if (order->epoch != batch->epoch || order->first != batch->first) {
        for (int64_t i = 0; i < batch->samples; i++)
            order->samples[i] =
                (SizedSample){.sample = blueprint_sample_at(blueprint, batch, batch->first + i), .position = i};
        buckets_sort(&blueprint->buckets[SPLIT_TRAIN], order->samples, batch->samples);
        buckets_interleave(order->samples, order->samples + batch->samples, batch->samples,
                           blueprint->job->batch.micro);
        order->epoch = batch->epoch;
        order->first = batch->first;
    }
    batch->order = order;
}

MicroBatch blueprint_micro_batch(const Blueprint *blueprint, const Batch *batch, int64_t index) {
    int64_t micro = blueprint->job->batch.micro;
    MicroBatch result = {.first = batch->first + index * micro,
                         .samples = min64(micro, batch->samples - index * micro)};
    result.variant = blueprint_variant(blueprint, batch->split, result.samples);
    if (result.variant->samples == micro)
        result.variant =
            blueprint->by_buckets[batch->split][blueprint_buckets_for(blueprint, batch, result.first, result.samples)];
    return result;
}

double blueprint_padding(const Blueprint *blueprint, const Batch *batch) {
    const Buckets *buckets = &blueprint->buckets[batch->split];
    int64_t real = 0, all = 0;
    for (int64_t m = 0; m < batch->micro_batches; m++) {
        MicroBatch micro = blueprint_micro_batch(blueprint, batch, m);
        for (const LengthAxis *axis = buckets->axes; axis < buckets->axes + buckets->axis_count; axis++) {
            all += micro.samples * micro.variant->rows[axis->stream];
            for (int64_t i = 0; i < micro.samples; i++)
                real += dataset_length(buckets->dataset, axis->stream,
                                       blueprint_sample_at(blueprint, batch, micro.first + i));
        }
    }
    return mean_of((double)(all - real), (double)all);
}
