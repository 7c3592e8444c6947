#include "orchestrator/data/convert.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

// Runs the statement for each i in [0, count). At -O2 gcc vectorizes only loops of a fixed length, hence the blocks.
enum { BLOCK = 64 };
#define FOR_EACH(count, ...)                                                                                           \
    do {                                                                                                               \
        int64_t whole = (count) / BLOCK * BLOCK;                                                                       \
        for (int64_t block = 0; block < whole; block += BLOCK)                                                         \
            for (int64_t lane = 0, i = block; lane < BLOCK; lane++, i++) __VA_ARGS__;                                  \
        for (int64_t i = whole; i < (count); i++) __VA_ARGS__;                                                         \
    } while (0)

// Inlining these loops would lose what `restrict` says, and with it the vectors.
#define VECTOR_LOOPS static __attribute__((noinline))

static double entry_or(const Numbers *numbers, int64_t channel, double otherwise) {
    return numbers->count ? numbers->items[numbers->count > 1 ? channel : 0] : otherwise;
}

Conversion conversion_new(Arena *arena, const StreamSpec *spec, const SampleFormat *format) {
    int64_t elements = shape_count(format->shape), channels = max_int(max_int(spec->scale.count, spec->shift.count), 1);
    Conversion conversion = {*format, elements, channels, elements / channels};
    conversion.scale = ARENA_NEW(arena, double, channels);
    conversion.shift = ARENA_NEW(arena, double, channels);
    conversion.float_scale = ARENA_NEW(arena, float, channels);
    conversion.float_shift = ARENA_NEW(arena, float, channels);
    for (int64_t i = 0; i < channels; i++) {
        conversion.scale[i] = entry_or(&spec->scale, i, 1);
        conversion.shift[i] = entry_or(&spec->shift, i, 0);
        conversion.float_scale[i] = (float)conversion.scale[i];
        conversion.float_shift[i] = (float)conversion.shift[i];
        conversion.is_scaled |= conversion.scale[i] != 1 || conversion.shift[i] != 0;
    }
    return conversion;
}

typedef union FloatBits {
    float value;
    uint32_t bits;
} FloatBits;

enum { FLOAT_EXPONENT = 0x7F800000 };

// Without branches, and without subnormal floats, which a thread may have been told to flush.
static inline float half_to_float(uint16_t half) {
    enum { HALF_EXPONENT = 0x7C00, REBIAS = (127 - 15) << 23 };
    uint32_t is_special = -(uint32_t)((half & HALF_EXPONENT) == HALF_EXPONENT);
    uint32_t is_subnormal = -(uint32_t)((half & HALF_EXPONENT) == 0);
    uint32_t normal = (((uint32_t)(half & 0x7FFF) << 13) + REBIAS) | (is_special & FLOAT_EXPONENT);
    FloatBits subnormal = {.value = (float)(half & 0x3FF) * 0x1p-24F};
    uint32_t size = (normal & ~is_subnormal) | (subnormal.bits & is_subnormal);
    return (FloatBits){.bits = size | (uint32_t)(half & 0x8000) << 16}.value;
}

#define STORED(type) ((const type *)from)[i]

VECTOR_LOOPS void cast_to_floats(float *restrict to, const void *restrict from, DType dtype, int64_t count) {
    switch (dtype) {
    case DTYPE_U8: FOR_EACH(count, to[i] = STORED(uint8_t)); break;
    case DTYPE_I8: FOR_EACH(count, to[i] = STORED(int8_t)); break;
    case DTYPE_U16: FOR_EACH(count, to[i] = STORED(uint16_t)); break;
    case DTYPE_I16: FOR_EACH(count, to[i] = STORED(int16_t)); break;
    case DTYPE_I32: FOR_EACH(count, to[i] = (float)STORED(int32_t)); break;
    case DTYPE_F16: FOR_EACH(count, to[i] = half_to_float(STORED(uint16_t))); break;
    case DTYPE_F64: FOR_EACH(count, to[i] = (float)STORED(double)); break;
    default: dtype_convert(to, DTYPE_F32, from, dtype, count);
    }
}

VECTOR_LOOPS void cast_to_integers(int64_t *restrict to, const void *restrict from, DType dtype, int64_t count) {
    switch (dtype) {
    case DTYPE_U8: FOR_EACH(count, to[i] = STORED(uint8_t)); break;
    case DTYPE_U16: FOR_EACH(count, to[i] = STORED(uint16_t)); break;
    case DTYPE_I16: FOR_EACH(count, to[i] = STORED(int16_t)); break;
    case DTYPE_U32: FOR_EACH(count, to[i] = STORED(uint32_t)); break;
    case DTYPE_I32: FOR_EACH(count, to[i] = STORED(int32_t)); break;
    default: dtype_convert(to, DTYPE_I64, from, dtype, count);
    }
}

VECTOR_LOOPS void scale_alike(float *x, int64_t count, float scale, float shift) {
    FOR_EACH(count, x[i] = x[i] * scale + shift);
}

VECTOR_LOOPS void scale_each(float *restrict x, int64_t count, const float *scale, const float *shift) {
    FOR_EACH(count, x[i] = x[i] * scale[i] + shift[i]);
}

static void scale_floats(const Conversion *conversion, float *x, int64_t samples) {
    const float *scale = conversion->float_scale, *shift = conversion->float_shift;
    int64_t channels = conversion->channels, plane = conversion->plane;
    if (channels == 1)
        scale_alike(x, samples * plane, *scale, *shift);
    else if (plane == 1)
        for (int64_t i = 0; i < samples; i++) scale_each(x + i * channels, channels, scale, shift);
    else
        for (int64_t i = 0; i < samples * channels; i++)
            scale_alike(x + i * plane, plane, scale[i % channels], shift[i % channels]);
}

VECTOR_LOOPS bool all_finite(const float *x, int64_t count) {
    enum { EXPONENT_ONE = 1 << 23 };
    uint32_t carries = 0; // only an exponent of all ones carries into the top bit
    FOR_EACH(count, carries |= ((FloatBits){.value = x[i]}.bits & FLOAT_EXPONENT) + EXPONENT_ONE);
    return !(carries >> 31);
}

// Works on top bits, since baseline x86 cannot compare 64-bit vectors.
VECTOR_LOOPS bool all_in_range(const uint64_t *x, int64_t count, const SampleFormat *format) {
    uint64_t last = (uint64_t)format->limit - 1, allowed = format->has_exception ? (uint64_t)format->exception : 0;
    uint64_t outside = 0;
    FOR_EACH(count, outside |= (x[i] | (last - x[i])) & ((x[i] - allowed) | (allowed - x[i])));
    return !(outside >> 63);
}

typedef enum Fault { FAULT_NONE, FAULT_NOT_FINITE, FAULT_TOO_LARGE, FAULT_FRACTION, FAULT_OUT_OF_RANGE } Fault;

static inline Fault fault_of(const SampleFormat *format, double stored, double value) {
    if (!isfinite(stored)) return FAULT_NOT_FINITE;
    if (format->dtype != DTYPE_I64 && !format->limit) return fabs(value) <= FLT_MAX ? FAULT_NONE : FAULT_TOO_LARGE;
    bool is_exception = format->has_exception && value == (double)format->exception;
    if (fabs(value) < 0x1p53 && value != (double)(int64_t)value) return FAULT_FRACTION;
    if (format->limit && !is_exception && !(value >= 0 && value < (double)format->limit)) return FAULT_OUT_OF_RANGE;
    return fabs(value) < 0x1p53 ? FAULT_NONE : FAULT_TOO_LARGE;
}

static inline double scaled(const Conversion *conversion, double stored, int64_t index) {
    int64_t channel = conversion->channels > 1 ? index / conversion->plane % conversion->channels : 0;
    if (conversion->format.dtype != DTYPE_F32) return stored * conversion->scale[channel] + conversion->shift[channel];
    return (float)stored * conversion->float_scale[channel] + conversion->float_shift[channel];
}

// The path for rare pairs of types. Returns the index of the first bad value, or `count`. `values` may be NULL.
static int64_t convert_through_doubles(const Conversion *conversion, char *values, const char *stored, DType dtype,
                                       int64_t count) {
    enum { CHUNK = 256 };
    DType wanted = conversion->format.dtype;
    for (int64_t first = 0; first < count; first += CHUNK) {
        double chunk[CHUNK];
        int64_t length = min64(CHUNK, count - first);
        dtype_convert(chunk, DTYPE_F64, stored + first * dtype_size(dtype), dtype, length);
        for (int64_t i = 0; i < length; i++) {
            double value = scaled(conversion, chunk[i], first + i);
            if (fault_of(&conversion->format, chunk[i], value)) return first + i;
            chunk[i] = value;
        }
        if (values) dtype_convert(values + first * dtype_size(wanted), wanted, chunk, DTYPE_F64, length);
    }
    return count;
}

bool conversion_keeps_bytes(const Conversion *conversion, DType dtype) {
    return dtype == conversion->format.dtype && dtype != DTYPE_BOOL && !conversion->is_scaled;
}

bool conversion_run(const Conversion *conversion, void *values, const void *stored, DType dtype, int64_t samples) {
    const SampleFormat *format = &conversion->format;
    int64_t count = samples * conversion->elements;
    if (format->dtype == DTYPE_F32 && !format->limit) {
        if (values != stored) cast_to_floats(values, stored, dtype, count);
        if (conversion->is_scaled) scale_floats(conversion, values, samples);
        return all_finite(values, count);
    }
    if (format->dtype == DTYPE_I64 && !dtype_is_float(dtype) && dtype != DTYPE_U64 && !conversion->is_scaled) {
        if (values != stored) cast_to_integers(values, stored, dtype, count);
        return !format->limit || all_in_range(values, count, format);
    }
    return convert_through_doubles(conversion, values, stored, dtype, count) == count;
}

static void describe_fault(Text *text, const SampleFormat *format, Fault fault) {
    if (fault == FAULT_NOT_FINITE) text_add(text, "; replace the value or drop the sample");
    if (fault == FAULT_TOO_LARGE) text_add(text, ", which is too large to become %s", dtype_name(format->dtype));
    if (fault == FAULT_FRACTION) text_add(text, ", but a whole number is needed");
    if (fault != FAULT_OUT_OF_RANGE) return;
    text_add(text, ", but there are %" PRId64 " %s: values must be from 0 to %" PRId64, format->limit,
             format->counted ? format->counted : "choices", format->limit - 1);
    if (format->has_exception) text_add(text, ", or loss.ignore_index (%" PRId64 ")", format->exception);
}

static void quote_value(Text *text, const void *stored, DType dtype, double value) {
    if (isnan(value))
        text_add(text, "NaN");
    else if (dtype == DTYPE_I64)
        text_add(text, "%" PRId64, *(const int64_t *)stored);
    else if (dtype == DTYPE_U64)
        text_add(text, "%" PRIu64, *(const uint64_t *)stored);
    else
        text_add(text, "%.*g", dtype == DTYPE_F32 ? FLT_DIG + 2 : DBL_DIG, value);
}

Error *conversion_explain(const Conversion *conversion, const void *stored, DType dtype, int64_t samples,
                          int64_t *sample) {
    int64_t count = samples * conversion->elements;
    int64_t index = min64(convert_through_doubles(conversion, NULL, stored, dtype, count), count - 1);
    const char *culprit = (const char *)stored + index * dtype_size(dtype);
    double original;
    dtype_convert(&original, DTYPE_F64, culprit, dtype, 1);
    double value = scaled(conversion, original, index);
    Text text = {0};
    quote_value(&text, culprit, dtype, original);
    if (conversion->elements > 1) text_add(&text, " at element %" PRId64, index % conversion->elements);
    if (conversion->is_scaled && isfinite(original)) text_add(&text, " (%.15g after `scale` and `shift`)", value);
    describe_fault(&text, &conversion->format, fault_of(&conversion->format, original, value));
    if (conversion->format.limit && value == (double)conversion->format.limit && !conversion->is_scaled)
        text_add(&text, "; if they count from 1, give the stream `shift = -1;`");
    Error *error = error_input("holds %s", text.chars);
    text_free(&text);
    *sample = index / conversion->elements;
    return error;
}
