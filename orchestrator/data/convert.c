#include "orchestrator/data/convert.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/data/cast.h"

static double entry_or(const Numbers *numbers, int64_t channel, double otherwise) {
    return numbers->count ? numbers->items[numbers->count > 1 ? channel : 0] : otherwise;
}

Conversion conversion_new(Arena *arena, const StreamSpec *spec, const SampleFormat *format) {
    int64_t elements = shape_count(format->shape), channels = max_int(max_int(spec->scale.count, spec->shift.count), 1);
    Conversion conversion = {*format, elements, channels, elements / channels};
    conversion.scale = ARENA_NEW(arena, double, channels);
    conversion.shift = ARENA_NEW(arena, double, channels);
    for (int64_t i = 0; i < channels; i++) {
        conversion.scale[i] = entry_or(&spec->scale, i, 1);
        conversion.shift[i] = entry_or(&spec->shift, i, 0);
        conversion.is_scaled |= conversion.scale[i] != 1 || conversion.shift[i] != 0;
    }
    conversion.replaces_nan = spec->missing != MISSING_REFUSED;
    conversion.stand_in = spec->missing_number;
    if (spec->missing == MISSING_SKIP) conversion.stand_in = format->has_exception ? (double)format->exception : NAN;
    return conversion;
}

VECTOR_LOOPS void scale_alike(float *restrict y, const double *restrict x, int64_t count, double scale, double shift) {
    FOR_EACH(count, y[i] = (float)(x[i] * scale + shift));
}

VECTOR_LOOPS void scale_each(float *restrict y, const double *restrict x, int64_t count, const double *scale,
                             const double *shift) {
    FOR_EACH(count, y[i] = (float)(x[i] * scale[i] + shift[i]));
}

// Scales the values [first, first + count) of a run of samples, which `x` and `y` start with.
static void scale_part(const Conversion *conversion, float *y, const double *x, int64_t first, int64_t count) {
    int64_t channels = conversion->channels, plane = conversion->plane;
    if (channels == 1) {
        scale_alike(y, x, count, *conversion->scale, *conversion->shift);
        return;
    }
    int64_t channel = first / plane % channels, done = 0;
    while (done < count) {
        const double *scale = conversion->scale + channel, *shift = conversion->shift + channel;
        int64_t length;
        if (plane == 1) {
            length = min64(channels - channel, count - done);
            scale_each(y + done, x + done, length, scale, shift);
            channel = 0;
        } else {
            length = min64(plane - (first + done) % plane, count - done);
            scale_alike(y + done, x + done, length, *scale, *shift);
            channel = (channel + 1) % channels;
        }
        done += length;
    }
}

// Rounds once, at the end: a shift may cancel the leading digits, and leave only those that float32 would have lost.
static void scale_to_floats(const Conversion *conversion, float *values, const char *stored, DType dtype,
                            int64_t count) {
    enum { CHUNK = 1024 };
    double chunk[CHUNK];
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = min64(CHUNK, count - first);
        cast_to_doubles(chunk, stored + first * dtype_size(dtype), dtype, length);
        scale_part(conversion, values + first, chunk, first, length);
    }
}

VECTOR_LOOPS bool all_finite(const float *x, int64_t count) {
    enum { EXPONENT_ONE = 1 << 23 };
    uint32_t carries = 0; // only an exponent of all ones carries into the top bit
    FOR_EACH(count, carries |= ((FloatBits){.value = x[i]}.bits & FLOAT_EXPONENT) + EXPONENT_ONE);
    return !(carries >> 31);
}

// False where a value is infinite.
static bool replace_nan(float *values, int64_t count, float stand_in) {
    bool has_infinity = false;
    for (int64_t i = 0; i < count; i++) {
        has_infinity |= isinf(values[i]) != 0;
        if (isnan(values[i])) values[i] = stand_in;
    }
    return !has_infinity;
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
    double scale = conversion->scale[channel], shift = conversion->shift[channel], exact = stored * scale + shift;
    if (conversion->format.dtype != DTYPE_F32) return exact;
    return conversion->scales_in_float32 ? (float)stored * (float)scale + (float)shift : (float)exact;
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
            if (conversion->replaces_nan && isnan(chunk[i])) {
                chunk[i] = conversion->stand_in;
                continue;
            }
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
        if (conversion->is_scaled && conversion->scales_in_float32)
            return convert_through_doubles(conversion, values, stored, dtype, count) == count;
        if (conversion->is_scaled)
            scale_to_floats(conversion, values, stored, dtype, count);
        else if (values != stored)
            cast_to_floats(values, stored, dtype, count);
        if (all_finite(values, count)) return true;
        return conversion->replaces_nan && replace_nan(values, count, (float)conversion->stand_in);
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

Error *conversion_check_stand_in(const Conversion *conversion) {
    const SampleFormat *format = &conversion->format;
    double stand_in = conversion->stand_in;
    if (!conversion->replaces_nan) return NULL;
    if (isnan(stand_in))
        return format->dtype == DTYPE_F32 ? NULL : error_input("this loss cannot skip labels; give a number");
    Fault fault = fault_of(format, stand_in, stand_in);
    if (!fault) return NULL;
    Text text = {0};
    describe_fault(&text, format, fault);
    Error *error = error_input("is %.15g%s", stand_in, text.chars);
    text_free(&text);
    return error;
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

int64_t conversion_first_fault(const Conversion *conversion, const void *stored, DType dtype, int64_t samples) {
    int64_t count = samples * conversion->elements;
    return min64(convert_through_doubles(conversion, NULL, stored, dtype, count), count - 1);
}

Error *conversion_explain(const Conversion *conversion, const void *stored, DType dtype, int64_t samples,
                          int64_t *sample) {
    int64_t index = conversion_first_fault(conversion, stored, dtype, samples);
    const char *bad_value = (const char *)stored + index * dtype_size(dtype);
    double original;
    dtype_convert(&original, DTYPE_F64, bad_value, dtype, 1);
    double value = scaled(conversion, original, index);
    Text text = {0};
    quote_value(&text, bad_value, dtype, original);
    if (conversion->elements > 1) text_add(&text, " at element %" PRId64, index % conversion->elements);
    if (conversion->is_scaled && isfinite(original)) text_add(&text, " (%.15g after `scale` and `shift`)", value);
    describe_fault(&text, &conversion->format, fault_of(&conversion->format, original, value));
    if (isnan(original)) text_add(&text, ", or give the stream `missing`");
    if (conversion->format.limit && value == (double)conversion->format.limit && !conversion->is_scaled)
        text_add(&text, "; if they count from 1, give the stream `shift = -1;`");
    Error *error = error_input("holds %s", text.chars);
    text_free(&text);
    *sample = index / conversion->elements;
    return error;
}
