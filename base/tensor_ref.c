#include "base/tensor_ref.h"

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
