#include "orchestrator/train/nan_search.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool holds_nan_or_infinity(Device *device, DevicePointer tensor, int64_t count) {
    enum { CHUNK = 1 << 14 };
    float values[CHUNK] = {0};
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = min64(CHUNK, count - first);
        device_read(device, values, device_at(tensor, float_bytes(first)), float_bytes(length));
        for (int64_t i = 0; i < length; i++)
            if (isnan(values[i]) || values[i] == INFINITY) return true;
    }
    return false;
}

// By micro-batch, then by phase, then by how far the phase has come along the pipeline.
static int64_t moment_of(const Rank *rank, const Turn *turn) {
    int stages = rank->layout.stages;
    int stages_passed = turn->phase == PHASE_FORWARD ? rank->facts.stage : stages - 1 - rank->facts.stage;
    return (turn->position * PHASE_COUNT + turn->phase) * stages + stages_passed;
}

// Every kernel's outputs are dense, except a copy's, which makes no new numbers.
void nan_search_check(NanSearch *search, const Turn *turn, const Launch *launch) {
    const Rank *rank = search->rank;
    const Kernel *kernel = launch->kernel;
    if (search->node || !strcmp(kernel->name, "Accumulate") || !strcmp(kernel->name, "Copy")) return;
    if (!launch_wait(rank->device, launch)) return;
    // This one is given its place in buffer 0 of the gradient stack, but writes the turn's target.
    bool writes_stack = !strcmp(kernel->name, "MatMulAccumulate");
    int64_t offset = writes_stack ? float_bytes(turn->accumulation.target * rank->plan->trained_elements) : 0;
    for (int i = kernel->input_count; i < kernel->input_count + kernel->output_count; i++) {
        if (kernel->views[i].dtype != DTYPE_F32) continue;
        if (!holds_nan_or_infinity(rank->device, device_at(launch->operands[i], offset),
                                   shape_count(kernel->views[i].shape)))
            continue;
        search->node = launch->label;
        search->kernel = kernel->name;
        search->moment = moment_of(rank, turn);
        return;
    }
}

// Collective.
static bool found_first(const NanSearch *search) {
    const Rank *rank = search->rank;
    int64_t *moments = allocate((size_t)rank->facts.ranks, sizeof *moments);
    moments[rank->facts.rank] = search->node ? search->moment : INT64_MAX;
    group_merge(rank->world, moments, rank->facts.ranks * (int64_t)sizeof *moments);
    bool is_first = search->node != NULL;
    for (int i = 0; i < rank->facts.ranks; i++) is_first &= search->moment <= moments[i];
    free(moments);
    return is_first;
}

Error *nan_search_report(const NanSearch *search, const StepReport *report) {
    Error *own = found_first(search) ? error_failure("node \"%s\" (%s)", search->node, search->kernel) : NULL;
    Error *first = group_agree(search->rank->world, own);
    Error *error = error_failure(
        "step %" PRId64 ": the loss is %g and the gradient's norm is %g; the first to overflow or give NaN was "
        "%s. The weights are those of the step before; lower optimizer.lr, or set optimizer.clip_norm",
        report->step, report->loss, report->gradient_norm,
        first ? first->message : "the sum of the gradients' squares");
    error_free(first);
    return error;
}
