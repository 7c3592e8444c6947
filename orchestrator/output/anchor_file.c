#include "orchestrator/output/anchor_file.h"

#include <string.h>

#include "base/tensor_files.h"

const char **anchor_file_names(Arena *arena, const Job *job) {
    const char **names = ARENA_NEW(arena, const char *, job->anchors.count);
    for (int i = 0; i < job->anchors.count; i++) names[i] = job->anchors.items[i].name;
    return paths_for_tensors(arena, "anchors", names, job->anchors.count);
}

Error *anchor_file_open(AnchorFile *file, int64_t kept_steps) {
    // The file of a sum may be ahead of the checkpoint that the sum has just come from.
    if (file->kind == ANCHOR_SUM) return kept_steps ? anchor_file_sync(file) : NULL;
    int64_t row[MAX_RANK + 1] = {file->micro_batches};
    int leading = file->micro_batches > 0;
    memcpy(row + leading, file->shape.dims, sizeof file->shape.dims);
    int rank = leading + (int)file->shape.rank;
    Error *error = npy_writer_continue(file->path, file->dtype, row, rank, kept_steps, &file->writer);
    if (!error || error->status != STATUS_BAD_INPUT || file->kind != ANCHOR_FINAL) return error;
    error_free(error); // a run that was cut down to its checkpoint never met its last step
    return npy_writer_open(file->path, file->dtype, row, rank, &file->writer);
}

Error *anchor_file_add(AnchorFile *file, const void *entries) {
    enum { CHUNK = 512 };
    if (file->kind != ANCHOR_SUM) {
        if (!file->writer) return NULL;
        Error *error = npy_writer_append(file->writer, entries, 1);
        file->lacks_a_step |= error != NULL;
        return error;
    }
    int64_t count = shape_count(file->shape), size = dtype_size(file->dtype);
    double *sums = file->sums.data, values[CHUNK];
    for (int64_t entry = 0; entry < max64(file->micro_batches, 1); entry++) {
        for (int64_t first = 0; first < count; first += CHUNK) {
            int64_t chunk = min64(CHUNK, count - first);
            dtype_convert(values, DTYPE_F64, (const char *)entries + (entry * count + first) * size, file->dtype,
                          chunk);
            for (int64_t i = 0; i < chunk; i++) sums[first + i] += values[i];
        }
    }
    return NULL;
}

Error *anchor_file_sync(AnchorFile *file) {
    if (file->lacks_a_step) return error_failure("%s lacks a step that could not be written", file->path);
    if (file->writer) return npy_writer_sync(file->writer);
    DType dtype = anchor_sum_type(file);
    Pages rounded = {0};
    TRY(pages_reserve(&rounded, (size_t)(shape_count(file->shape) * dtype_size(dtype))));
    dtype_convert(rounded.data, dtype, file->sums.data, DTYPE_F64, shape_count(file->shape));
    Error *error = npy_save(file->path, dtype, file->shape, rounded.data);
    pages_release(&rounded);
    return error;
}

void anchor_file_close(AnchorFile *file) {
    error_free(npy_writer_close(file->writer));
    file->writer = NULL;
    pages_release(&file->sums);
}
