#include "base/tensor_ref.h"

#include <stdlib.h>

#include "base/file.h"

enum { CHUNK = 4096 };

static Error *read_converted(const InputFile *file, int64_t offset, DType stored, int64_t count, DType dtype,
                             char *values) {
    int64_t size = dtype_size(stored), buffer[CHUNK];
    if (stored == dtype) return input_read(file, offset, count * size, values);
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t chunk = min64(CHUNK, count - done);
        TRY(input_read(file, offset + done * size, chunk * size, buffer));
        dtype_convert(values + done * dtype_size(dtype), dtype, buffer, stored, chunk);
    }
    return NULL;
}

static void read_drawn(const Drawing *drawing, int64_t first, int64_t count, DType dtype, char *values) {
    float buffer[CHUNK];
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t chunk = min64(CHUNK, count - done);
        drawing_read(drawing, first + done, chunk, buffer);
        dtype_convert(values + done * dtype_size(dtype), dtype, buffer, DTYPE_F32, chunk);
    }
}

Error *tensor_ref_read(const TensorRef *tensor, int64_t first, int64_t count, DType dtype, void *values) {
    int64_t skipped = first * dtype_size(tensor->dtype);
    if (!count) return NULL;
    if (tensor->drawing) {
        read_drawn(tensor->drawing, first, count, dtype, values);
        return NULL;
    }
    if (tensor->data) {
        dtype_convert(values, dtype, (const char *)tensor->data + skipped, tensor->dtype, count);
        return NULL;
    }
    InputFile file;
    TRY(input_open(&file, tensor->path));
    Error *error = read_converted(&file, tensor->offset + skipped, tensor->dtype, count, dtype, values);
    input_close(&file);
    return error;
}

// Narrow stripes are read together with what lies between them, since each read has a cost of its own.
Error *tensor_ref_read_part(const TensorRef *tensor, Stripes part, Span span, float *values) {
    enum { COVERED_FLOATS = 1 << 18 };
    if (part.count == part.period) return tensor_ref_read(tensor, span.first, span.count, DTYPE_F32, values);
    float *covered = allocate(COVERED_FLOATS, sizeof *covered);
    Error *error = NULL;
    for (Span piece = {.first = span.first}; piece.first < span.first + span.count && !error;
         piece.first += piece.count) {
        int64_t start = stripes_place(part, piece.first);
        piece.count = min64(stripes_before(part, start + COVERED_FLOATS), span.first + span.count) - piece.first;
        error = tensor_ref_read(tensor, start, stripes_place(part, piece.first + piece.count - 1) + 1 - start,
                                DTYPE_F32, covered);
        stripes_pick(part, piece, values + (piece.first - span.first), covered, start);
    }
    free(covered);
    return error;
}
