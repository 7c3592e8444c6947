#include "orchestrator/plan/memory_use.h"

#include <inttypes.h>

#include "comm/channel.h"
#include "compiler/update.h"
#include "orchestrator/plan/weights.h"

const char *const memory_kind_names[] = {"weights", "gradients", "optimizer", "activations", "buffers", "program"};

enum { FLOAT = sizeof(float) };

// Measured.
enum {
    LIBRARY_BYTES = 26 << 20, // the resident set of a job with a tiny model
    OPERAND_BYTES = 256,      // that the device prepares for each operand of a kernel
    UPDATE_BYTES = 2 << 10,   // of the optimizer's programs, for each weight
};
// A trained weight is padded to whole blocks, and so are its gradients and its state. Not all of that is touched.
static const double PADDING_COPIES = 2.5;

// Every rank gathers a step's rows. One that holds the table also sums them, and has all of its state.
static void count_sparse_table(const StagePlan *plan, int parameter, MemoryUse *use) {
    enum { BOOKKEEPING_BYTES = 64 }; // for each row
    const Weight *weight = &plan->blueprint->weights[parameter];
    int64_t rows = plan->blueprint->tree.micro_batches * rows_read_of(plan->blueprint, parameter);
    use->host.bytes[MEMORY_GRADIENTS] += rows * (2 * weight->count / weight->shape.dims[0] * FLOAT + BOOKKEEPING_BYTES);
    if (plan->places[parameter].offset >= 0)
        use->host.bytes[MEMORY_OPTIMIZER] += optimizer_states_of(weight) * weight->count * FLOAT;
}

static void count_weights(const StagePlan *plan, int replica, int local_replicas, MemoryUse *use) {
    const Blueprint *blueprint = plan->blueprint;
    bool sharded = blueprint->job->parallel.shard_optimizer;
    int64_t summed = 0, muon_floats = 0;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        const Place *place = &plan->places[i];
        int64_t bytes = place->offset < 0 ? 0 : plan_held_elements(plan, i, replica) * FLOAT;
        use->host.bytes[MEMORY_WEIGHTS] += bytes;
        if (weight->use.is_sparse) count_sparse_table(plan, i, use);
        if (!weight_is_in_set(weight)) continue;
        int arrays = blueprint->job->optimizer.ema > 0 ? 2 : 1; // the averages are kept as the weights are
        use->host.bytes[MEMORY_OPTIMIZER] += (arrays - 1) * bytes;
        if (sharded && !weight_is_grouped(weight)) use->shared += arrays * (bytes - bytes / local_replicas);
        for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
            summed += place->gradient_offsets[kind] < 0 ? 0 : bytes;
        int sharers = sharded && !weight->is_sliced ? plan->sets[weight->set].grouping.size : 1;
        if (weight->home != plan->stage) continue;
        use->host.bytes[MEMORY_OPTIMIZER] += optimizer_states_of(weight) * bytes / sharers;
        muon_floats = max64(muon_floats, muon_scratch_of(weight));
        if (muon_scratch_of(weight) && weight_is_divided(weight)) // its share of the whole matrices
            use->host.bytes[MEMORY_OPTIMIZER] += weight->count * FLOAT / ranks_of_stage(blueprint->layout);
    }
    use->host.bytes[MEMORY_OPTIMIZER] += muon_floats * FLOAT;
    if (!summed) return;
    // A replica touches its slice of the local replicas' subtrees, and receives about as much again from other hosts.
    int64_t borrowed = summed - summed / local_replicas;
    bool exchanges = blueprint->layout.replicas > 1 && !blueprint->slices_weights;
    int64_t received = exchanges && blueprint->layout.replicas > local_replicas ? summed / local_replicas : 0;
    int64_t stack = plan_gradient_buffers(blueprint, replica) * summed;
    if (blueprint->job->parallel.device != DEVICE_CPU) { // the host has only the finished subtrees, to exchange them
        use->gpu.bytes[MEMORY_GRADIENTS] = use->host.bytes[MEMORY_GRADIENTS] + stack;
        stack = exchanges ? finished_subtrees(blueprint->tree, replica, blueprint->layout.replicas) * summed : 0;
    }
    use->host.bytes[MEMORY_GRADIENTS] += stack + borrowed + received;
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

// What a rank holds from the time that it has compiled.
static int64_t compiled_bytes(const StagePlan *plan) {
    const Blueprint *blueprint = plan->blueprint;
    int64_t bytes = LIBRARY_BYTES + blueprint->model.file->arena.bytes + blueprint->arena.bytes + plan->arena.bytes;
    for (int variant = 0; variant < plan->blueprint->variants.count; variant++)
        bytes +=
            blueprint->variants.items[variant]->compiled.arena.bytes + plan->programs[variant].executable.arena.bytes;
    return bytes;
}

// What the device prepares for the kernels, and what each trained weight costs beside its elements.
static int64_t prepared_bytes(const StagePlan *plan) {
    int64_t bytes = 0;
    for (int variant = 0; variant < plan->blueprint->variants.count; variant++) {
        const Executable *executable = &plan->programs[variant].executable;
        for (int i = 0; i < executable->kernels.count; i++)
            bytes +=
                OPERAND_BYTES * (executable->kernels.items[i].input_count + executable->kernels.items[i].output_count);
    }
    for (int i = 0; i < plan->blueprint->weight_count; i++) {
        const Weight *weight = &plan->blueprint->weights[i];
        if (plan->places[i].offset < 0 || !weight_is_in_set(weight)) continue;
        int64_t padding = (round_up(plan->places[i].count, NORM_BLOCK) - plan->places[i].count) * FLOAT;
        bytes += UPDATE_BYTES + (int64_t)(PADDING_COPIES * (double)padding);
    }
    return bytes;
}

// A rank holds every variant's whole graph, and one stage graph at a time. All are freed before any tensor is
// allocated, so they count only as far as they outweigh what comes after them.
static void count_compiling(const StagePlan *plan, MemoryUse *use) {
    int64_t graphs = 0, most_beside = 0;
    for (int variant = 0; variant < plan->blueprint->variants.count; variant++) {
        const Compiled *compiled = &plan->blueprint->variants.items[variant]->compiled;
        graphs += compiled->graph_bytes;
        most_beside = max64(most_beside, max64(compiled->scratch_bytes, plan->programs[variant].compiling_bytes));
    }
    int64_t peak = compiled_bytes(plan) + graphs + most_beside, excess = max64(peak - use->host.total, 0);
    use->host.bytes[MEMORY_PROGRAM] += excess;
    use->host.total += excess;
    use->shared = min64(use->shared, use->host.total - peak); // nothing is shared while compiling
}

static int64_t most_gpu_scratch(const StagePlan *plan) {
    int64_t most = 0;
    for (int variant = 0; variant < plan->blueprint->variants.count; variant++) {
        const Executable *executable = &plan->programs[variant].executable;
        for (int i = 0; i < executable->kernels.count; i++)
            most = max64(most, gpu_scratch_bytes(&executable->kernels.items[i]));
    }
    return most;
}

// The host keeps its side of the weights, the optimizer's state and the buffers, since they pass through it.
static void move_to_gpu(const StagePlan *plan, MemoryUse *use) {
    int64_t *host = use->host.bytes, *gpu = use->gpu.bytes;
    gpu[MEMORY_WEIGHTS] = host[MEMORY_WEIGHTS];
    gpu[MEMORY_OPTIMIZER] = host[MEMORY_OPTIMIZER];
    gpu[MEMORY_BUFFERS] = host[MEMORY_BUFFERS];
    gpu[MEMORY_ACTIVATIONS] = host[MEMORY_ACTIVATIONS] + most_gpu_scratch(plan);
    host[MEMORY_ACTIVATIONS] = 0;
}

MemoryUse memory_use(const StagePlan *plan, int replica, int local_replicas) {
    const Blueprint *blueprint = plan->blueprint;
    bool trains = blueprint->purpose == PURPOSE_TRAIN;
    MemoryUse use = {
        .host.bytes = {
            [MEMORY_ACTIVATIONS] = plan->arena_bytes, [MEMORY_PROGRAM] = compiled_bytes(plan) + prepared_bytes(plan)}};
    count_weights(plan, replica, blueprint->slices_weights ? 1 : local_replicas, &use);
    int64_t *buffers = &use.host.bytes[MEMORY_BUFFERS];
    *buffers = prefetch_depth(plan) * plan->stream_bytes +
               (trains ? replica_share(blueprint, replica).count : 1) * plan->result_bytes;
    *buffers += blueprint->norm_blocks * (int64_t)sizeof(double) * (trains ? 2 : 0); // see step_totals.h
    for (Direction d = 0; d < DIRECTION_COUNT; d++)
        *buffers += channel_bytes(plan->inbox_bytes[d]) + channel_bytes(plan->outbox_bytes[d]);
    if (trains && rank_of(blueprint->layout, replica, plan->stage) + plan->shard == 0)
        *buffers += anchor_bytes(blueprint);
    if (blueprint->job->parallel.device != DEVICE_CPU) move_to_gpu(plan, &use);
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        use.host.total += use.host.bytes[kind];
        use.gpu.total += use.gpu.bytes[kind];
    }
    count_compiling(plan, &use);
    return use;
}

Error *memory_check(const StagePlan *plan, const MemoryByKind *own, MemoryPool pool) {
    static const char *const advice[MEMORY_KIND_COUNT] = {
        [MEMORY_WEIGHTS] = "set parallel.shard_weights = true, or raise parallel.stages, and use more hosts",
        [MEMORY_GRADIENTS] = "lower batch.lanes, set parallel.shard_weights = true, or put fewer ranks on a host",
        [MEMORY_OPTIMIZER] = "use more hosts, as replicas with parallel.shard_optimizer or as parallel.stages",
        [MEMORY_ACTIVATIONS] = "lower batch.micro, set parallel.recompute = true, or put fewer ranks on a host",
        [MEMORY_BUFFERS] = "lower batch.micro or batch.global, or anchor smaller tensors",
        [MEMORY_PROGRAM] = "put fewer ranks on a host"};
    if (pool.needed <= pool.available) return NULL;
    MemoryKind largest = 0;
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        if (own->bytes[kind] > own->bytes[largest]) largest = kind;
    bool changes_result = plan->blueprint->micro_shapes_result && strstr(advice[largest], "batch.micro");
    const char *caveat =
        changes_result ? " (this model mixes its samples, so batch.micro changes what is trained)" : "";
    return error_input("%s: the %d rank%s on %s would need %" PRId64 " MB, and it has %" PRId64
                       " MB; the largest part is %s, %" PRId64 " MB a rank, so %s%s; `tutti plan` shows the rest",
                       plan->blueprint->job->path, pool.ranks, pool.ranks == 1 ? "" : "s", pool.name, pool.needed >> 20,
                       pool.available >> 20, memory_kind_names[largest], own->bytes[largest] >> 20, advice[largest],
                       caveat);
}
