// base/npy.h: numpy's .npy files.
#pragma once

#include "base/file.h"
#include "base/tensor_ref.h"

typedef struct NpyHeader {
    DType dtype;
    Shape shape;
    bool fortran_order, big_endian;
    int64_t data_offset; // from the magic bytes
} NpyHeader;

// Reads the header of an array that takes `size` bytes from `offset` of the file, and checks that the data fits.
Error *npy_read_header(const InputFile *file, int64_t offset, int64_t size, NpyHeader *header);
// Reads rows [first, first + count) of the first axis, row-major and little-endian. `offset` is npy_read_header's.
// Fortran order costs a system call for each element of a row.
Error *npy_read_rows(const InputFile *file, int64_t offset, const NpyHeader *header, int64_t first, int64_t count,
                     void *rows);
// Reads a whole array into the arena, row-major and little-endian.
Error *npy_load(Arena *arena, const char *path, TensorRef *tensor);
Error *npy_save(const char *path, DType dtype, Shape shape, const void *data);

// An array that grows along its first axis. After each append the file on disk is a valid array of the rows so far.
typedef struct NpyWriter NpyWriter;

// `row` has the dimensions after the first. They are given as a list, because a row may itself have MAX_RANK.
Error *npy_writer_open(const char *path, DType dtype, const int64_t *row, int row_rank, NpyWriter **writer);
// Goes on after the first rows of a file that such a writer left.
Error *npy_writer_continue(const char *path, DType dtype, const int64_t *row, int row_rank, int64_t kept_rows,
                           NpyWriter **writer);
Error *npy_writer_sync(const NpyWriter *writer);
Error *npy_writer_append(NpyWriter *writer, const void *data, int64_t rows);
// Syncs and frees; accepts NULL.
Error *npy_writer_close(NpyWriter *writer);
