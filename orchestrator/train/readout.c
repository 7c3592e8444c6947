// Weights and anchors, as copies that every rank gets.
#include <inttypes.h>
#include <string.h>

#include "orchestrator/train/collect.h"
#include "orchestrator/train/parts.h"

Error *readout_reserve(Readout *readout, DType dtype, int64_t rows, Shape row) {
    pages_release(&readout->values);
    *readout = (Readout){dtype, rows, row};
    readout->bytes = (rows < 0 ? 1 : rows) * shape_count(row) * dtype_size(dtype);
    return pages_reserve(&readout->values, (size_t)readout->bytes);
}

static Error *spread(Rank *rank, Readout *readout) {
    TRY(rank_agree(rank));
    group_broadcast(rank->world, 0, readout->values.data, readout->bytes);
    return NULL;
}

Error *find_weight_named(const Blueprint *blueprint, const char *name, int *parameter) {
    *parameter = model_parameter(&blueprint->model, name);
    if (*parameter >= 0) return NULL;
    Nearest nearest = {name};
    for (int i = 0; i < blueprint->weight_count; i++) nearest_offer(&nearest, blueprint->weights[i].name);
    return error_input("the model has no weight \"%s\"%s", name, nearest_hint(&nearest).chars);
}

static Error *find_weight(const Blueprint *blueprint, const char *name, Readout *readout, int *parameter) {
    TRY(find_weight_named(blueprint, name, parameter));
    const Weight *weight = &blueprint->weights[*parameter];
    return readout_reserve(readout, DTYPE_F32, weight_is_grouped(weight) ? weight->copies : -1, weight->shape);
}

Error *trainer_read_weight(Trainer *trainer, const char *name, Readout *readout) {
    Rank *rank = &trainer->rank;
    int parameter;
    TRY(group_agree(rank->world, find_weight(rank->blueprint, name, readout, &parameter)));
    rank_defer_error(rank, collect_copies(&trainer->weights, parameter, readout->values.data));
    return spread(rank, readout);
}

static Error *find_anchor(const Anchors *anchors, const char *name, Readout *readout, const Anchor **found) {
    for (*found = anchors->all; *found < anchors->all + anchors->count; ++*found) {
        const AnchorFile *file = &(*found)->file;
        if (strcmp((*found)->spec->name, name) != 0) continue;
        if (file->kind == ANCHOR_SUM) return readout_reserve(readout, anchor_sum_type(file), -1, file->shape);
        if (!(*found)->has_values)
            return error_input("the anchor \"%s\" has kept no step since the run was opened; it is at step %" PRId64,
                               name, anchors->rank->facts.step);
        return readout_reserve(readout, file->dtype, file->micro_batches ? file->micro_batches : -1, file->shape);
    }
    return error_input("the job has no anchor \"%s\"; add it to `anchors`", name);
}

Error *trainer_read_anchor(Trainer *trainer, const char *name, Readout *readout) {
    Rank *rank = &trainer->rank;
    const Anchor *anchor;
    TRY(group_agree(rank->world, find_anchor(&trainer->anchors, name, readout, &anchor)));
    anchors_settle(&trainer->anchors);
    if (rank_leads(rank) && anchor->file.kind == ANCHOR_SUM)
        dtype_convert(readout->values.data, readout->dtype, anchor->file.sums.data, DTYPE_F64,
                      shape_count(readout->row));
    else if (rank_leads(rank))
        memcpy(readout->values.data, anchor->values.data, (size_t)readout->bytes);
    return spread(rank, readout);
}
