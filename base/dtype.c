#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

static const struct {
    const char *name;
    int size;
    DType computed;
    bool is_signed;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_F32] = {"float32", 4, DTYPE_F32, true},   [DTYPE_I64] = {"int64", 8, DTYPE_I64, true},
    [DTYPE_BOOL] = {"bool", 1, DTYPE_BOOL, false},   [DTYPE_F16] = {"float16", 2, DTYPE_F32, true},
    [DTYPE_BF16] = {"bfloat16", 2, DTYPE_F32, true}, [DTYPE_F64] = {"float64", 8, DTYPE_F32, true},
    [DTYPE_I8] = {"int8", 1, DTYPE_I64, true},       [DTYPE_I16] = {"int16", 2, DTYPE_I64, true},
    [DTYPE_I32] = {"int32", 4, DTYPE_I64, true},     [DTYPE_U8] = {"uint8", 1, DTYPE_I64, false},
    [DTYPE_U16] = {"uint16", 2, DTYPE_I64, false},   [DTYPE_U32] = {"uint32", 4, DTYPE_I64, false},
    [DTYPE_U64] = {"uint64", 8, DTYPE_I64, false},
};

const char *dtype_name(DType dtype) { return dtypes[dtype].name; }
int64_t dtype_size(DType dtype) { return dtypes[dtype].size; }
bool dtype_is_float(DType dtype) { return dtypes[dtype].computed == DTYPE_F32; }
DType dtype_computed(DType dtype) { return dtypes[dtype].computed; }

bool dtype_holds(DType dtype, double value) {
    if (dtype_computed(dtype) != DTYPE_I64) return true;
    double end = ldexp(1, 8 * dtypes[dtype].size - dtypes[dtype].is_signed);
    return trunc(value) >= (dtypes[dtype].is_signed ? -end : 0) && trunc(value) < end;
}

// The 16-bit floats differ only in how many of their bits are fraction.
enum { F16_FRACTION = 10, BF16_FRACTION = 7 };

static double from_short_float(uint16_t bits, int fraction_bits) {
    int top = (1 << (15 - fraction_bits)) - 1, exponent = (bits >> fraction_bits) & top;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double size = fraction ? NAN : INFINITY;
    if (exponent != top)
        size = ldexp(fraction + (exponent ? 1 << fraction_bits : 0), max_int(exponent, 1) - top / 2 - fraction_bits);
    return bits >> 15 ? -size : size;
}

static uint16_t to_short_float(double value, int fraction_bits) {
    int top = (1 << (15 - fraction_bits)) - 1, infinity = top << fraction_bits, sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return (uint16_t)(infinity | 1 << (fraction_bits - 1));
    if (isinf(value) || value == 0) return (uint16_t)(sign | (value == 0 ? 0 : infinity));
    int exponent = max_int(ilogb(value) + top / 2, 1);
    int significand = (int)nearbyint(ldexp(fabs(value), fraction_bits + top / 2 - exponent));
    return (uint16_t)(sign | min_int(((exponent - 1) << fraction_bits) + significand, infinity));
}

static int64_t to_integer(double value) {
    if (value >= 0x1p63 && value < 0x1p64) return (int64_t)(uint64_t)value;
    return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
}

#define READ(type, expression)                                                                                         \
    for (int i = 0; i < count; i++) {                                                                                  \
        type x;                                                                                                        \
        memcpy(&x, from + i * sizeof x, sizeof x);                                                                     \
        values[i] = (expression);                                                                                      \
    }                                                                                                                  \
    break

#define WRITE(type, expression)                                                                                        \
    for (int i = 0; i < count; i++) {                                                                                  \
        type x = (type)(expression);                                                                                   \
        memcpy(to + i * sizeof x, &x, sizeof x);                                                                       \
    }                                                                                                                  \
    break

static void read_doubles(double *values, const char *from, DType dtype, int count) {
    switch (dtype) {
    case DTYPE_F32: READ(float, x);
    case DTYPE_F16: READ(uint16_t, from_short_float(x, F16_FRACTION));
    case DTYPE_BF16: READ(uint16_t, from_short_float(x, BF16_FRACTION));
    case DTYPE_U64: READ(uint64_t, (double)x);
    case DTYPE_I64: READ(int64_t, (double)x);
    case DTYPE_I32: READ(int32_t, x);
    case DTYPE_U32: READ(uint32_t, x);
    case DTYPE_I16: READ(int16_t, x);
    case DTYPE_U16: READ(uint16_t, x);
    case DTYPE_I8: READ(int8_t, x);
    case DTYPE_U8: READ(uint8_t, x);
    case DTYPE_BOOL: READ(uint8_t, x != 0);
    default: READ(double, x);
    }
}

static void write_doubles(char *to, DType dtype, const double *values, int count) {
    switch (dtype) {
    case DTYPE_F32: WRITE(float, values[i]);
    case DTYPE_F16: WRITE(uint16_t, to_short_float(values[i], F16_FRACTION));
    case DTYPE_BF16: WRITE(uint16_t, to_short_float(values[i], BF16_FRACTION));
    case DTYPE_F64: WRITE(double, values[i]);
    case DTYPE_BOOL: WRITE(uint8_t, values[i] != 0);
    case DTYPE_I8:
    case DTYPE_U8: WRITE(uint8_t, to_integer(values[i]));
    case DTYPE_I16:
    case DTYPE_U16: WRITE(uint16_t, to_integer(values[i]));
    case DTYPE_I32:
    case DTYPE_U32: WRITE(uint32_t, to_integer(values[i]));
    default: WRITE(int64_t, to_integer(values[i]));
    }
}

// Being little-endian, an integer wraps into a narrower type by keeping its first bytes.
static void copy_low_bytes(char *to, int64_t to_size, const char *from, int64_t from_size, int64_t count) {
    if (to_size != from_size)
        for (int64_t i = 0; i < count; i++) memcpy(to + i * to_size, from + i * from_size, (size_t)to_size);
    else if (count)
        memcpy(to, from, (size_t)(count * to_size));
}

void dtype_convert(void *to, DType to_type, const void *from, DType from_type, int64_t count) {
    enum { CHUNK = 256 };
    int64_t to_size = dtype_size(to_type), from_size = dtype_size(from_type);
    bool exceeds_doubles = (from_type == DTYPE_I64 || from_type == DTYPE_U64) && dtype_computed(to_type) == DTYPE_I64;
    if (to_type == from_type || exceeds_doubles) {
        copy_low_bytes(to, to_size, from, from_size, count);
        return;
    }
    for (int64_t first = 0; first < count; first += CHUNK) {
        double values[CHUNK];
        int chunk = (int)min64(CHUNK, count - first);
        read_doubles(values, (const char *)from + first * from_size, from_type, chunk);
        write_doubles((char *)to + first * to_size, to_type, values, chunk);
    }
}
