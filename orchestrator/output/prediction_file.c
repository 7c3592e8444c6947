#include "orchestrator/output/prediction_file.h"

#include <stdio.h>
#include <unistd.h>
#include <zip.h>

#include "base/folder.h"

Error *prediction_file_open(PredictionFile *file, Arena *arena, const char *path, DType dtype, Shape row,
                            bool has_lengths) {
    *file = (PredictionFile){.path = path, .values_path = arena_format(arena, "%s.part", path)};
    TRY(folder_create(path_folder(arena, path)));
    TRY(npy_writer_open(file->values_path, dtype, row.dims, (int)row.rank, &file->values));
    if (!has_lengths) return NULL;
    file->lengths_path = arena_format(arena, "%s.lens", path);
    return npy_writer_open(file->lengths_path, DTYPE_I64, row.dims, 0, &file->lengths);
}

Error *prediction_file_add(PredictionFile *file, const void *values, int64_t rows) {
    if (file->lengths) TRY(npy_writer_append(file->lengths, &rows, 1));
    return npy_writer_append(file->values, values, rows);
}

static bool add_member(zip_t *archive, const char *name, const char *path) {
    zip_source_t *source = zip_source_file(archive, path, 0, -1);
    zip_int64_t index = source ? zip_file_add(archive, name, source, 0) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && !zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0);
}

// libzip writes under another name, and renames.
static Error *write_archive(const PredictionFile *file) {
    zip_t *archive = zip_open(file->path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!archive) return file_write_error(file->path);
    if (add_member(archive, "values.npy", file->values_path) &&
        add_member(archive, "lengths.npy", file->lengths_path) && !zip_close(archive))
        return NULL;
    Error *error = error_failure("cannot write %s: %s", file->path, zip_strerror(archive));
    zip_discard(archive);
    return error;
}

Error *prediction_file_close(PredictionFile *file, Error *error) {
    if (!file->values) return error;
    error = error_first(error, npy_writer_close(file->values));
    error = error_first(error, npy_writer_close(file->lengths));
    if (!error && file->lengths_path) error = write_archive(file);
    if (!error && !file->lengths_path && rename(file->values_path, file->path)) error = file_write_error(file->path);
    if (error || file->lengths_path) unlink(file->values_path);
    if (file->lengths_path) unlink(file->lengths_path);
    return error;
}
