#include "orchestrator/train/culprit.h"

#include <math.h>
#include <string.h>

#include "runtime/kernels/accumulate.h"

// Every kernel's outputs are dense, except a copy's, which makes no new numbers.
void culprit_watch(void *context, const Kernel *kernel, const char *label, void *const *operands) {
    Culprit *culprit = context;
    if (culprit->node || !strcmp(kernel->name, "Accumulate") || !strcmp(kernel->name, "Copy")) return;
    for (int i = kernel->input_count; i < kernel->input_count + kernel->output_count; i++) {
        const float *values =
            kernel->completes ? fold_target(operands[i], operands[kernel->input_count - 1]) : operands[i];
        int64_t count = kernel->views[i].dtype == DTYPE_F32 ? shape_count(kernel->views[i].shape) : 0;
        for (int64_t j = 0; j < count && !culprit->node; j++)
            if (!(values[j] < INFINITY)) *culprit = (Culprit){culprit->moment, culprit->moment, label, kernel->name};
    }
}

Error *culprit_name(const Culprit *culprit, const Rank *rank) {
    int64_t *moments = allocate((size_t)rank->facts.ranks, sizeof *moments),
            own = culprit->node ? culprit->found_at : INT64_MAX;
    moments[rank->facts.rank] = own;
    group_merge(rank->world, moments, rank->facts.ranks * (int64_t)sizeof *moments);
    bool first = culprit->node != NULL;
    for (int i = 0; i < rank->facts.ranks; i++) first &= own <= moments[i];
    free(moments);
    return group_agree(rank->world, first ? error_failure("node \"%s\" (%s)", culprit->node, culprit->kernel) : NULL);
}
