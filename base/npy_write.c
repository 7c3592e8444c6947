// Writes .npy files of version 1, whole or a few rows at a time.
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/npy.h"
#include "base/npy_format.h"

enum { HEADER_ALIGNMENT = 64 };

// Room for MAX_RANK + 1 sizes of any length, so that a growing array's data never has to move.
typedef struct HeaderBytes {
    char bytes[4 * HEADER_ALIGNMENT];
} HeaderBytes;

static HeaderBytes format_header(DType dtype, const int64_t *dims, int rank) {
    enum { PREAMBLE = 10, LENGTH = sizeof(HeaderBytes) - PREAMBLE };
    Text text = {0};
    text_add(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", dtype_size(dtype) == 1 ? '|' : '<',
             npy_type_code(dtype));
    for (int i = 0; i < rank; i++) text_add(&text, "%s%" PRId64, i ? ", " : "", dims[i]);
    text_add(&text, "%s), }", rank == 1 ? "," : "");
    text_add(&text, "%*s\n", LENGTH - 1 - (int)text.length, "");
    HeaderBytes header = {NPY_MAGIC "\x01"};
    header.bytes[8] = (char)LENGTH;
    memcpy(header.bytes + PREAMBLE, text.chars, LENGTH);
    text_free(&text);
    return header;
}

static Error *check_savable(const char *path, DType dtype) {
    return npy_type_code(dtype) ? NULL : error_input("cannot write %s: numpy has no %s", path, dtype_name(dtype));
}

Error *npy_save(const char *path, DType dtype, Shape shape, const void *data) {
    OutputFile file;
    TRY(check_savable(path, dtype));
    TRY(output_open(&file, path));
    HeaderBytes header = format_header(dtype, shape.dims, (int)shape.rank);
    Error *error = output_write(&file, &header, sizeof header);
    if (!error) error = output_write(&file, data, shape_count(shape) * dtype_size(dtype));
    return output_close(&file, error);
}

struct NpyWriter {
    Text path;
    int descriptor, rank;
    DType dtype;
    int64_t dims[MAX_RANK + 1], row_bytes;
};

static Error *write_at(const NpyWriter *writer, int64_t offset, const void *data, int64_t bytes) {
    if (lseek(writer->descriptor, offset, SEEK_SET) < 0) return file_write_error(writer->path.chars);
    return descriptor_write(writer->descriptor, writer->path.chars, data, bytes);
}

static Error *keep_rows(NpyWriter *writer, int64_t rows) {
    int64_t end = (int64_t)sizeof(HeaderBytes) + rows * writer->row_bytes;
    int64_t size = lseek(writer->descriptor, 0, SEEK_END);
    if (size < 0) return file_write_error(writer->path.chars);
    if (rows && size < end)
        return error_input("%s should hold %" PRId64 " rows, and is shorter", writer->path.chars, rows);
    writer->dims[0] = rows;
    TRY(npy_writer_append(writer, NULL, 0));
    return ftruncate(writer->descriptor, end) ? file_write_error(writer->path.chars) : NULL;
}

Error *npy_writer_open(const char *path, DType dtype, const int64_t *row, int row_rank, NpyWriter **writer) {
    return npy_writer_continue(path, dtype, row, row_rank, 0, writer);
}

Error *npy_writer_continue(const char *path, DType dtype, const int64_t *row, int row_rank, int64_t kept_rows,
                           NpyWriter **writer) {
    *writer = NULL;
    TRY(check_savable(path, dtype));
    NpyWriter *opened = allocate(1, sizeof *opened);
    *opened = (NpyWriter){.rank = row_rank + 1, .dtype = dtype, .row_bytes = dtype_size(dtype)};
    for (int i = 0; i < row_rank; i++) {
        opened->dims[i + 1] = row[i];
        opened->row_bytes *= row[i];
    }
    text_add(&opened->path, "%s", path);
    opened->descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    Error *error = opened->descriptor < 0 ? file_write_error(path) : keep_rows(opened, kept_rows);
    if (error) return error_first(error, npy_writer_close(opened));
    *writer = opened;
    return NULL;
}

// The rows go first, so that the header never promises more than the file holds.
Error *npy_writer_append(NpyWriter *writer, const void *data, int64_t rows) {
    int64_t end = (int64_t)sizeof(HeaderBytes) + writer->dims[0] * writer->row_bytes;
    TRY(write_at(writer, end, data, rows * writer->row_bytes));
    writer->dims[0] += rows;
    HeaderBytes header = format_header(writer->dtype, writer->dims, writer->rank);
    return write_at(writer, 0, &header, sizeof header);
}

Error *npy_writer_sync(const NpyWriter *writer) {
    return fsync(writer->descriptor) ? file_write_error(writer->path.chars) : NULL;
}

Error *npy_writer_close(NpyWriter *writer) {
    if (!writer) return NULL;
    Error *error = NULL;
    if (writer->descriptor >= 0) {
        error = npy_writer_sync(writer);
        if (close(writer->descriptor) && !error) error = file_write_error(writer->path.chars);
    }
    text_free(&writer->path);
    free(writer);
    return error;
}
