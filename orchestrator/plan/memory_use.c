#include "orchestrator/plan/memory_use.h"

#include <inttypes.h>

#include "comm/channel.h"
#include "compiler/update.h"
#include "orchestrator/plan/weights.h"

const char *const memory_kind_names[] = {"weights", "gradients", "optimizer", "activations", "buffers", "program"};

// Measured: the resident set of a job with a tiny model.
enum { LIBRARY_BYTES = 26 << 20, FLOAT = sizeof(float) };

static void count_weights(const StagePlan *plan, int replica, int neighbours, MemoryUse *use) {
    const Blueprint *blueprint = plan->blueprint;
    bool sharded = blueprint->job->parallel.shard_optimizer;
    UpdateParams params = update_params(blueprint->job, true);
    int64_t summed = 0;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        const Place *place = &plan->places[i];
        int64_t bytes = place->offset < 0 ? 0 : weight->count * FLOAT;
        use->bytes[MEMORY_WEIGHTS] += bytes;
        if (!weight_is_trained(weight)) continue;
        if (sharded && weight->grouping < 0) use->shared += bytes - bytes / neighbours;
        for (GradientTree tree = 0; tree < TREE_COUNT; tree++) summed += place->gradient_offsets[tree] < 0 ? 0 : bytes;
        int sharers = sharded ? blueprint_grouping(blueprint, weight->grouping).size : 1;
        if (weight->home == plan->stage)
            use->bytes[MEMORY_OPTIMIZER] += optimizer_state_count(&params) * bytes / sharers;
    }
    if (!summed) return;
    // A replica touches its slice of its neighbours' subtrees, and receives about as much again from other hosts.
    int64_t borrowed = summed - summed / neighbours;
    int64_t received = blueprint->replicas > neighbours ? summed / neighbours : 0;
    use->bytes[MEMORY_GRADIENTS] =
        lane_buffers(blueprint->tree, replica, blueprint->replicas) * summed + borrowed + received;
    use->shared += borrowed;
}

static int64_t anchor_bytes(const Blueprint *blueprint) {
    int64_t bytes = 0;
    for (int i = 0; i < blueprint->job->anchors.count; i++) {
        bool gradient;
        const Result *result = compiled_result(blueprint_main(blueprint), RESULT_ANCHOR, i);
        int index =
            model_parameter(&blueprint->model, anchor_subject(blueprint->job->anchors.items[i].name, &gradient));
        if (result) bytes += blueprint->tree.micro_batches * shape_count(result->shape) * dtype_size(result->dtype);
        if (index >= 0) bytes += blueprint->weights[index].copies * blueprint->weights[index].count * FLOAT;
    }
    return bytes;
}

MemoryUse memory_use(const StagePlan *plan, int replica, int neighbours) {
    const Blueprint *blueprint = plan->blueprint;
    bool trains = blueprint->purpose == PURPOSE_TRAIN;
    MemoryUse use = {.bytes = {[MEMORY_ACTIVATIONS] = plan->arena_bytes, [MEMORY_PROGRAM] = LIBRARY_BYTES}};
    count_weights(plan, replica, neighbours, &use);
    int64_t *buffers = &use.bytes[MEMORY_BUFFERS];
    *buffers = prefetch_depth(plan) * plan->stream_bytes +
               (trains ? replica_share(blueprint, replica).count : 1) * plan->result_bytes;
    for (Direction d = 0; d < DIRECTION_COUNT; d++)
        *buffers += CHANNEL_DEPTH * (plan->inbox_bytes[d] + plan->outbox_bytes[d]);
    if (trains && !rank_of(blueprint, replica, plan->stage)) *buffers += anchor_bytes(blueprint);
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++)
        use.bytes[MEMORY_PROGRAM] += 2 * plan->programs[variant].constant_bytes;
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++) use.total += use.bytes[kind];
    return use;
}

Error *memory_check(const StagePlan *plan, MemoryUse use, int64_t needed, int64_t available, const char *host,
                    int ranks) {
    static const char *const advice[MEMORY_KIND_COUNT] = {
        [MEMORY_WEIGHTS] = "raise parallel.stages and spread the stages over more hosts",
        [MEMORY_GRADIENTS] =
            "lower batch.lanes, put fewer ranks on a host, or raise parallel.stages and use more hosts",
        [MEMORY_OPTIMIZER] = "use more hosts, as replicas with parallel.shard_optimizer or as parallel.stages",
        [MEMORY_ACTIVATIONS] = "lower batch.micro, set parallel.recompute = true, or put fewer ranks on a host",
        [MEMORY_BUFFERS] = "lower batch.micro or batch.global, or anchor smaller tensors",
        [MEMORY_PROGRAM] = "put fewer ranks on a host"};
    if (needed <= available) return NULL;
    MemoryKind largest = 0;
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        if (use.bytes[kind] > use.bytes[largest]) largest = kind;
    bool changes_result = plan->blueprint->micro_shapes_result && strstr(advice[largest], "batch.micro");
    const char *caveat =
        changes_result ? " (this model mixes its samples, so batch.micro changes what is trained)" : "";
    return error_input("%s: the %d rank%s on %s would need %" PRId64 " MB, and it has %" PRId64
                       " MB; the largest part is %s, %" PRId64 " MB a rank, so %s%s; `tutti plan` shows the rest",
                       plan->blueprint->job->path, ranks, ranks == 1 ? "" : "s", host, needed >> 20, available >> 20,
                       memory_kind_names[largest], use.bytes[largest] >> 20, advice[largest], caveat);
}
