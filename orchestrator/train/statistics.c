#include "orchestrator/train/statistics.h"

#include <math.h>
#include <string.h>

// The number of floats in a result that is a statistic, and 0 for any other.
static int64_t statistic_floats(const Result *result) {
    return result->kind == RESULT_STATISTIC ? shape_count(result->shape) : 0;
}

static float *row_of(const Statistics *statistics, int64_t micro_batch) {
    return (float *)statistics->table.data + micro_batch * statistics->row_floats;
}

Error *statistics_open(Statistics *statistics, const WeightStore *weights) {
    const Blueprint *blueprint = weights->rank->blueprint;
    *statistics = (Statistics){.weights = weights};
    for (int v = 0; v < blueprint->variants.count; v++) {
        const Compiled *compiled = &blueprint->variants.items[v]->compiled;
        int64_t floats = 0;
        for (int i = 0; i < compiled->results.count; i++) floats += statistic_floats(&compiled->results.items[i]);
        statistics->row_floats = max64(statistics->row_floats, round_up(floats, 2)); // a merge takes 8 bytes at a time
    }
    return pages_reserve(&statistics->table,
                         (size_t)float_bytes(statistics->row_floats * blueprint->tree.micro_batches));
}

void statistics_close(Statistics *statistics) { pages_release(&statistics->table); }

// An absent statistic starts with a NaN.
void statistics_mark_absent(const Statistics *statistics, const Turn *turn) {
    const Rank *rank = statistics->weights->rank;
    const Compiled *compiled = &turn->variant->compiled;
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        if (statistic_floats(result) && result->stage == rank->facts.stage)
            device_fill(rank->device, device_at(turn->results, result->offset), NAN, 1);
    }
}

static void fill_row(const Rank *rank, const Compiled *compiled, const char *results, float *row) {
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        if (result->stage == rank->facts.stage)
            memcpy(row, results + result->offset, (size_t)float_bytes(statistic_floats(result)));
        row += statistic_floats(result);
    }
}

// No kernel writes a running statistic, so its host side is never stale.
static void apply_row(const WeightStore *weights, const Compiled *compiled, const float *row) {
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        int64_t count = statistic_floats(result);
        if (count && weight_store_holds(weights, result->index) && !isnan(row[0])) {
            float *running = weight_store_values(weights, result->index).host;
            for (int64_t k = 0; k < count; k++)
                running[k] = running[k] * result->momentum + row[k] * (1 - result->momentum);
        }
        row += count;
    }
}

static void upload_running(const WeightStore *weights) {
    const Compiled *compiled = blueprint_main(weights->rank->blueprint);
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        if (statistic_floats(result) && weight_store_holds(weights, result->index))
            mirror_upload(weights->rank->device, weight_store_values(weights, result->index),
                          float_bytes(statistic_floats(result)));
    }
}

void statistics_apply(Statistics *statistics, const Share *share, const Batch *batch) {
    const Rank *rank = share->rank;
    int64_t bytes = float_bytes(batch->micro_batches * statistics->row_floats);
    if (!bytes) return;
    memset(statistics->table.data, 0, (size_t)bytes);
    for (int own = 0; own < share_count(share, batch); own++)
        fill_row(rank, &share_micro_batch(share, batch, own).variant->compiled, share_results(share, own),
                 row_of(statistics, share_index(share, own)));
    group_merge(rank->world, statistics->table.data, bytes);
    for (int64_t m = 0; m < batch->micro_batches; m++)
        apply_row(statistics->weights, &blueprint_micro_batch(rank->blueprint, batch, m).variant->compiled,
                  row_of(statistics, m));
    upload_running(statistics->weights);
}
