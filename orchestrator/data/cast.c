#include "orchestrator/data/cast.h"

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

void cast_to_floats(float *restrict to, const void *restrict from, DType dtype, int64_t count) {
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

void cast_to_integers(int64_t *restrict to, const void *restrict from, DType dtype, int64_t count) {
    switch (dtype) {
    case DTYPE_U8: FOR_EACH(count, to[i] = STORED(uint8_t)); break;
    case DTYPE_U16: FOR_EACH(count, to[i] = STORED(uint16_t)); break;
    case DTYPE_I16: FOR_EACH(count, to[i] = STORED(int16_t)); break;
    case DTYPE_U32: FOR_EACH(count, to[i] = STORED(uint32_t)); break;
    case DTYPE_I32: FOR_EACH(count, to[i] = STORED(int32_t)); break;
    default: dtype_convert(to, DTYPE_I64, from, dtype, count);
    }
}

void cast_to_doubles(double *restrict to, const void *restrict from, DType dtype, int64_t count) {
    switch (dtype) {
    case DTYPE_U8: FOR_EACH(count, to[i] = STORED(uint8_t)); break;
    case DTYPE_I8: FOR_EACH(count, to[i] = STORED(int8_t)); break;
    case DTYPE_U16: FOR_EACH(count, to[i] = STORED(uint16_t)); break;
    case DTYPE_I16: FOR_EACH(count, to[i] = STORED(int16_t)); break;
    case DTYPE_I32: FOR_EACH(count, to[i] = STORED(int32_t)); break;
    case DTYPE_F16: FOR_EACH(count, to[i] = half_to_float(STORED(uint16_t))); break;
    case DTYPE_F32: FOR_EACH(count, to[i] = STORED(float)); break;
    case DTYPE_F64: FOR_EACH(count, to[i] = STORED(double)); break;
    default: dtype_convert(to, DTYPE_F64, from, dtype, count);
    }
}
