#include "orchestrator/train/anchors.h"

#include <string.h>

#include "orchestrator/train/collect.h"

static const Result *result_of(const Anchors *anchors, const Anchor *anchor, Variant variant) {
    return compiled_result(&anchors->rank->blueprint->compiled[variant], RESULT_ANCHOR, (int)(anchor - anchors->all));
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
        *file = (AnchorFile){.dtype = DTYPE_F32,
                             .shape =
                                 weight->grouping < 0 ? weight->shape : shape_insert(weight->shape, 0, weight->copies)};
    } else {
        const Result *result = result_of(anchors, anchor, TRAIN_FULL);
        *file = (AnchorFile){
            .dtype = result->dtype, .shape = result->shape, .micro_batches = blueprint->tree.micro_batches};
        if (result->stage == rank->facts.stage) held = replica_share(blueprint, rank->facts.replica).count;
    }
    file->kind = anchor->spec->kind;
    anchor->entry_bytes = shape_count(file->shape) * dtype_size(file->dtype);
    file->path = path;
    if (!rank->facts.rank) held = max64(file->micro_batches, 1);
    if (!rank->facts.rank && file->kind == ANCHOR_SUM)
        TRY(pages_reserve(&file->sums, (size_t)shape_count(file->shape) * sizeof(double)));
    return pages_reserve(&anchor->values, (size_t)(held * anchor->entry_bytes));
}

Error *anchors_open(Anchors *anchors, Rank *rank) {
    *anchors = (Anchors){rank, rank->job->anchors.count, .drain = {drain, anchors}};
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
        if (anchor->spec->kind == ANCHOR_FINAL) kept = rank->facts.step == rank->blueprint->steps;
        TRY(folder_create(path_folder(&rank->arena, anchor->file.path)));
        TRY(anchor_file_open(&anchor->file, kept));
    }
    return NULL;
}

void anchors_settle(Anchors *anchors) {
    if (!anchors->count) return;
    Activity before = rank_turn_to(anchors->rank, TIME_DATA);
    rank_note(anchors->rank, background_wait(anchors->rank->io, &anchors->drain));
    rank_turn_to(anchors->rank, before);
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

// What a short step lacks is zero.
static void pack_own(const Anchors *anchors, const Anchor *anchor, const Batch *batch, const char *results) {
    const Rank *rank = anchors->rank;
    Span share = replica_share(rank->blueprint, rank->facts.replica);
    char *entry = memset(anchor->values.data, 0, (size_t)(share.count * anchor->entry_bytes));
    for (int64_t m = share.first; m < min64(share.first + share.count, batch->micro_batches); m++) {
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, batch, m);
        const Result *result = result_of(anchors, anchor, micro.variant);
        Shape shape = result->shape;
        if (shape.rank && shape.dims[0] == rank->job->batch.micro && micro.variant == TRAIN_FULL)
            shape.dims[0] = micro.samples;
        copy_into_corner(entry, anchor->file.shape, results + result->offset, shape, dtype_size(result->dtype));
        entry += anchor->entry_bytes;
        results += rank->plan->result_bytes;
    }
}

static void gather_activation(const Anchors *anchors, const Anchor *anchor, const Batch *batch, const char *results) {
    const Rank *rank = anchors->rank;
    int stage = result_of(anchors, anchor, TRAIN_FULL)->stage;
    if (stage == rank->facts.stage) pack_own(anchors, anchor, batch, results);
    for (int replica = 0; replica < rank->blueprint->replicas; replica++) {
        Span share = replica_share(rank->blueprint, replica);
        int from = rank_of(rank->blueprint, replica, stage);
        char *target = rank->facts.rank ? NULL : (char *)anchor->values.data + share.first * anchor->entry_bytes;
        if (from) move_bytes(rank, from, 0, anchor->values.data, target, share.count * anchor->entry_bytes);
    }
}

void anchors_before_update(Anchors *anchors, const Store *store, int64_t step, const Batch *batch,
                           const char *results) {
    anchors_settle(anchors);
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        if (!(anchor->filled = is_kept(anchors, anchor, step))) continue;
        if (anchor->parameter < 0)
            gather_activation(anchors, anchor, batch, results);
        else if (anchor->of_gradient)
            collect_gradient(store, anchor->parameter, anchor->values.data);
    }
}

void anchors_after_update(Anchors *anchors, const Store *store, int64_t step) {
    Rank *rank = anchors->rank;
    for (Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        if (!is_kept(anchors, anchor, step)) continue;
        anchor->has_values = true;
        if (anchor->parameter >= 0 && !anchor->of_gradient)
            rank_note(rank, collect_copies(store, anchor->parameter, anchor->values.data));
    }
    if (anchors->count && !rank->facts.rank) background_post(rank->io, &anchors->drain, true);
}
