// orchestrator/data/convert.h: stored samples to what a consumer wants: cast, scaled, shifted and checked.
#pragma once

#include "orchestrator/data/dataset.h"

typedef struct Conversion {
    SampleFormat format;
    int64_t elements;        // in a sample
    int64_t channels, plane; // runs of `plane` elements go round the channels, each with its own scale and shift
    bool is_scaled;
    double *scale, *shift;
    bool replaces_nan;
    double stand_in;        // for NaN, after scaling; itself NaN in a float target that skips it
    bool scales_in_float32; // only for dataset_read_to_hash
} Conversion;

// The spec's lists must hold one number, or one for each entry of the format's first axis.
Conversion conversion_new(Arena *arena, const StreamSpec *spec, const SampleFormat *format);
static inline int64_t conversion_sample_bytes(const Conversion *conversion) {
    return conversion->elements * dtype_size(conversion->format.dtype);
}
// Bad input unless the format can hold what stands in for missing values.
Error *conversion_check_stand_in(const Conversion *conversion);
// Whether stored values need only checking, so that `values` and `stored` may be the same memory.
bool conversion_keeps_bytes(const Conversion *conversion, DType dtype);
// False where any value is bad. Both sides must be aligned for their types.
bool conversion_run(const Conversion *conversion, void *values, const void *stored, DType dtype, int64_t samples);
// After a failed run: the index of the first bad value.
int64_t conversion_first_fault(const Conversion *conversion, const void *stored, DType dtype, int64_t samples);
// After a failed run: what is wrong with the first bad value, worded to follow "sample N", and that sample's place.
Error *conversion_explain(const Conversion *conversion, const void *stored, DType dtype, int64_t samples,
                          int64_t *sample);
