#include "orchestrator/train/statistics.h"

#include <math.h>
#include <string.h>

// The statistic after `previous`, which starts as NULL; NULL again at the end.
static const Result *next_statistic(const Rank *rank, Variant variant, const Result *previous) {
    const Compiled *compiled = &rank->blueprint->compiled[variant];
    for (int i = previous ? (int)(previous - compiled->results.items) + 1 : 0; i < compiled->results.count; i++)
        if (compiled->results.items[i].kind == RESULT_STATISTIC && shape_count(compiled->results.items[i].shape))
            return &compiled->results.items[i];
    return NULL;
}

Error *statistics_open(Statistics *statistics, const Rank *rank) {
    *statistics = (Statistics){0};
    for (Variant variant = TRAIN_FULL; variant <= TRAIN_SHORT; variant++) {
        int64_t floats = 0;
        for (const Result *r = NULL; (r = next_statistic(rank, variant, r));) floats += shape_count(r->shape);
        statistics->per_micro_batch = max64(statistics->per_micro_batch, round_up(floats, 2));
    }
    return pages_reserve(&statistics->table,
                         (size_t)(statistics->per_micro_batch * rank->blueprint->tree.micro_batches) * sizeof(float));
}

void statistics_close(Statistics *statistics) { pages_release(&statistics->table); }

void statistics_expect(const Rank *rank, Variant variant, char *results) {
    for (const Result *r = NULL; (r = next_statistic(rank, variant, r));)
        if (r->stage == rank->facts.stage) memcpy(results + r->offset, &(float){NAN}, sizeof(float));
}

void statistics_take(Statistics *statistics, const Rank *rank, Variant variant, int64_t micro_batch,
                     const char *results) {
    float *entry = (float *)statistics->table.data + micro_batch * statistics->per_micro_batch;
    for (const Result *r = NULL; (r = next_statistic(rank, variant, r)); entry += shape_count(r->shape))
        if (r->stage == rank->facts.stage)
            memcpy(entry, results + r->offset, (size_t)shape_count(r->shape) * sizeof(float));
}

void statistics_apply(Statistics *statistics, const Store *store, const Batch *batch) {
    const Rank *rank = store->rank;
    int64_t bytes = batch->micro_batches * statistics->per_micro_batch * (int64_t)sizeof(float);
    if (!bytes) return;
    group_merge(rank->world, statistics->table.data, bytes);
    for (int64_t m = 0; m < batch->micro_batches; m++) {
        Variant variant = blueprint_micro_batch(rank->blueprint, batch, m).variant;
        const float *entry = (const float *)statistics->table.data + m * statistics->per_micro_batch;
        for (const Result *r = NULL; (r = next_statistic(rank, variant, r)); entry += shape_count(r->shape)) {
            float *running = store_weight(store, r->index);
            int64_t count = running && !isnan(entry[0]) ? shape_count(r->shape) : 0;
            for (int64_t i = 0; i < count; i++) running[i] = running[i] * r->momentum + entry[i] * (1 - r->momentum);
        }
    }
    memset(statistics->table.data, 0, (size_t)bytes);
}
