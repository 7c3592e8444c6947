#include "orchestrator/train/anchors.h"

#include <string.h>

#include "orchestrator/train/collect.h"

static const Result *result_of(const Anchors *anchors, const Anchor *anchor, const Compiled *compiled) {
    return compiled_result(compiled, RESULT_ANCHOR, (int)(anchor - anchors->all));
}

static Error *drain(void *context) {
    Anchors *anchors = context;
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        if (anchor->filled) TRY(anchor_file_add(&anchor->file, anchor->values.data));
        anchor->filled = false;
    }
    return NULL;
}

static Error *open_anchor(Anchors *anchors, Anchor *anchor, const char *path) {
    const Rank *rank = anchors->rank;
    const Blueprint *blueprint = rank->blueprint;
    anchor->parameter = model_parameter(&blueprint->model, anchor_subject(anchor->spec->name, &anchor->of_gradient));
    AnchorFile *file = &anchor->file;
    int64_t held = 0;
    if (anchor->parameter >= 0) {
        const Weight *weight = &blueprint->weights[anchor->parameter];
        *file = (AnchorFile){.dtype = DTYPE_F32, .shape = weight_whole_shape(weight)};
    } else {
        const Result *result = result_of(anchors, anchor, blueprint_main(blueprint));
        *file = (AnchorFile){
            .dtype = result->dtype, .shape = result->shape, .micro_batches = blueprint->tree.micro_batches};
        if (result->stage == rank->facts.stage) held = replica_share(blueprint, rank->facts.replica).count;
    }
    file->kind = anchor->spec->kind;
    anchor->entry_bytes = shape_count(file->shape) * dtype_size(file->dtype);
    file->path = path;
    if (rank_leads(rank)) held = max64(file->micro_batches, 1);
    if (rank_leads(rank) && file->kind == ANCHOR_SUM)
        TRY(pages_reserve(&file->sums, (size_t)shape_count(file->shape) * sizeof(double)));
    return pages_reserve(&anchor->values, (size_t)(held * anchor->entry_bytes));
}

Error *anchors_open(Anchors *anchors, const WeightStore *weights, const GradientStack *gradients) {
    Rank *rank = weights->rank;
    *anchors = (Anchors){.rank = rank,
                         .weights = weights,
                         .gradients = gradients,
                         .count = rank->job->anchors.count,
                         .drain = {.run = drain, .context = anchors}};
    anchors->all = ARENA_NEW(&rank->arena, Anchor, anchors->count);
    const char **files = anchor_file_names(&rank->arena, rank->job);
    for (int i = 0; i < anchors->count; i++) {
        anchors->all[i].spec = &rank->job->anchors.items[i];
        TRY(open_anchor(anchors, &anchors->all[i], path_join(&rank->arena, rank->job->output.dir, files[i])));
    }
    return NULL;
}

Error *anchors_open_files(Anchors *anchors) {
    Rank *rank = anchors->rank;
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        int64_t kept = rank->facts.step / (anchor->spec->kind == ANCHOR_EVERY ? anchor->spec->every : 1);
        if (anchor->spec->kind == ANCHOR_FINAL) kept = rank->facts.step == rank->blueprint->steps ? 1 : 0;
        TRY(folder_create(path_folder(&rank->arena, anchor->file.path)));
        TRY(anchor_file_open(&anchor->file, kept));
    }
    return NULL;
}

Error *anchors_sync_files(Anchors *anchors) {
    for (int i = 0; i < anchors->count; i++) TRY(anchor_file_sync(&anchors->all[i].file));
    return NULL;
}

void anchors_settle(Anchors *anchors) {
    if (!anchors->count) return;
    Activity before = rank_switch_activity(anchors->rank, TIME_DATA);
    rank_defer_error(anchors->rank, background_wait(anchors->rank->io, &anchors->drain));
    rank_switch_activity(anchors->rank, before);
}

void anchors_close(Anchors *anchors) {
    anchors_settle(anchors);
    for (int i = 0; i < anchors->count; i++) {
        anchor_file_close(&anchors->all[i].file);
        pages_release(&anchors->all[i].values);
    }
}

static bool is_kept(const Anchors *anchors, const Anchor *anchor, int64_t step) {
    if (anchor->spec->kind == ANCHOR_FINAL) return step == anchors->rank->blueprint->steps;
    return anchor->spec->kind != ANCHOR_EVERY || step % anchor->spec->every == 0;
}

// A short micro-batch's tensor goes into the first corner of a full one's.
static void copy_into_corner(char *to, Shape full, const char *from, Shape part, int64_t element_bytes) {
    if (shape_equal(full, part) || full.rank != part.rank) {
        memcpy(to, from, (size_t)(min64(shape_count(full), shape_count(part)) * element_bytes));
        return;
    }
    Shape full_row = shape_remove(full, 0), part_row = shape_remove(part, 0);
    for (int64_t i = 0; i < min64(full.dims[0], part.dims[0]); i++)
        copy_into_corner(to + i * shape_count(full_row) * element_bytes, full_row,
                         from + i * shape_count(part_row) * element_bytes, part_row, element_bytes);
}

// What a short step lacks is zero. Rank 0 has room for all the micro-batches, and the others for their own.
static void pack_own(const Anchors *anchors, const Anchor *anchor, const Batch *batch, const Share *share) {
    for (int own = 0; own < share->micro_batches.count; own++) {
        int64_t place = rank_leads(anchors->rank) ? share_index(share, own) : own;
        char *entry = memset((char *)anchor->values.data + place * anchor->entry_bytes, 0, (size_t)anchor->entry_bytes);
        if (own >= share_count(share, batch)) continue;
        MicroBatch micro = share_micro_batch(share, batch, own);
        const Result *result = result_of(anchors, anchor, &micro.variant->compiled);
        Shape shape = result->shape;
        // Leaves out the samples that only pad a model of fixed batch size.
        if (shape.rank && shape.dims[0] == micro.variant->samples) shape.dims[0] = micro.samples;
        copy_into_corner(entry, anchor->file.shape, share_results(share, own) + result->offset, shape,
                         dtype_size(result->dtype));
    }
}

static void gather_activation(const Anchors *anchors, const Anchor *anchor, const Batch *batch, const Share *own) {
    const Rank *rank = anchors->rank;
    int stage = result_of(anchors, anchor, blueprint_main(rank->blueprint))->stage;
    if (stage == rank->facts.stage) pack_own(anchors, anchor, batch, own);
    for (int replica = 0; replica < rank->layout.replicas; replica++) {
        MicroBatches share = replica_share(rank->blueprint, replica);
        int from = rank_of(rank->layout, replica, stage);
        char *entries = anchor->values.data;
        for (int64_t i = 0; i < share.count && from != 0; i++)
            move_bytes(rank, from, 0, rank->facts.rank == from ? entries + i * anchor->entry_bytes : NULL,
                       rank_leads(rank) ? entries + nth_micro_batch(share, i) * anchor->entry_bytes : NULL,
                       anchor->entry_bytes);
    }
}

void anchors_before_update(Anchors *anchors, int64_t step, const Batch *batch, const Share *share) {
    anchors_settle(anchors);
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        anchor->filled = is_kept(anchors, anchor, step);
        if (!anchor->filled) continue;
        if (anchor->parameter < 0)
            gather_activation(anchors, anchor, batch, share);
        else if (anchor->of_gradient)
            collect_gradient(anchors->gradients, anchors->weights->pieces, anchor->parameter, anchor->values.data);
    }
}

void anchors_after_update(Anchors *anchors, int64_t step) {
    Rank *rank = anchors->rank;
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        if (!is_kept(anchors, anchor, step)) continue;
        anchor->has_values = true;
        if (anchor->parameter < 0 || anchor->of_gradient) continue;
        weight_store_finish_gathering(anchors->weights);
        rank_defer_error(rank, collect_copies(anchors->weights, anchor->parameter, anchor->values.data));
    }
    if (anchors->count && rank_leads(rank)) background_post(rank->io, &anchors->drain, true);
}
