#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "tests/support/support.h"

TestSuite(dtype, .timeout = 20);

static uint16_t short_bits(double value, DType dtype) {
    uint16_t bits;
    dtype_convert(&bits, dtype, &value, DTYPE_F64, 1);
    return bits;
}

static double as_double(const void *value, DType dtype) {
    double result;
    dtype_convert(&result, DTYPE_F64, value, dtype, 1);
    return result;
}

Test(dtype, short_floats_have_the_known_bits) {
    static const struct {
        double value;
        uint16_t f16, bf16;
    } cases[] = {
        {0.1, 0x2E66, 0x3DCD},      {1, 0x3C00, 0x3F80},         {-2, 0xC000, 0xC000},       {-0.0, 0x8000, 0x8000},
        {65504, 0x7BFF, 0x4780},    {65519, 0x7BFF, 0x4780},     {65520, 0x7C00, 0x4780},    {1e300, 0x7C00, 0x7F80},
        {0x1p-24, 0x0001, 0x3380},  {0x1p-25, 0x0000, 0x3300},   {0x1p-133, 0x0000, 0x0001}, {1e-300, 0x0000, 0x0000},
        {INFINITY, 0x7C00, 0x7F80}, {-INFINITY, 0xFC00, 0xFF80}, {NAN, 0x7E00, 0x7FC0},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cr_expect_eq(short_bits(cases[i].value, DTYPE_F16), cases[i].f16, "float16 of %g", cases[i].value);
        cr_expect_eq(short_bits(cases[i].value, DTYPE_BF16), cases[i].bf16, "bfloat16 of %g", cases[i].value);
    }
}

Test(dtype, every_short_float_returns_and_ties_go_to_even) {
    static const DType dtypes[] = {DTYPE_F16, DTYPE_BF16};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        int last = short_bits(INFINITY, dtypes[i]) - 1, wrong = 0;
        for (int bits = 0; bits < last; bits++) {
            double low = as_double(&(uint16_t){bits}, dtypes[i]), high = as_double(&(uint16_t){bits + 1}, dtypes[i]);
            double middle = (low + high) / 2;
            wrong += low >= high || short_bits(low, dtypes[i]) != bits || short_bits(-low, dtypes[i]) != bits + 0x8000;
            wrong += short_bits(middle, dtypes[i]) != bits + bits % 2;
            wrong += short_bits(nextafter(middle, low), dtypes[i]) != bits;
            wrong += short_bits(nextafter(middle, high), dtypes[i]) != bits + 1;
        }
        cr_expect_eq(wrong, 0, "%s", dtype_name(dtypes[i]));
    }
}

Test(dtype, bfloat16_is_the_top_half_of_a_float) {
    int wrong = 0;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        double value = as_double(&(uint16_t){bits}, DTYPE_BF16), whole = as_double(&(uint32_t){bits << 16}, DTYPE_F32);
        wrong += isnan(whole) ? !isnan(value) : value != whole;
    }
    cr_expect_eq(wrong, 0);
}

Test(dtype, floats_truncate_and_wrap_into_integers) {
    static const struct {
        double value;
        DType dtype;
        double expected;
        bool holds;
    } cases[] = {
        {2.9, DTYPE_I32, 2, true},        {-2.9, DTYPE_I8, -2, true},          {-0.5, DTYPE_U8, 0, true},
        {255.9, DTYPE_U8, 255, true},     {256, DTYPE_U8, 0, false},           {-1, DTYPE_U16, 65535, false},
        {-128, DTYPE_I8, -128, true},     {128, DTYPE_I8, -128, false},        {0x1p63, DTYPE_U64, 0x1p63, true},
        {NAN, DTYPE_I64, -0x1p63, false}, {1e30, DTYPE_I64, -0x1p63, false},   {0.25, DTYPE_BOOL, 1, true},
        {-0.0, DTYPE_BOOL, 0, true},      {0x1p63, DTYPE_I64, -0x1p63, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int64_t converted;
        dtype_convert(&converted, cases[i].dtype, &cases[i].value, DTYPE_F64, 1);
        cr_expect_eq(as_double(&converted, cases[i].dtype), cases[i].expected, "row %d", i);
        cr_expect_eq(dtype_holds(cases[i].dtype, cases[i].value), cases[i].holds, "row %d", i);
    }
}

Test(dtype, large_integers_keep_their_low_bits) {
    int64_t large[] = {((int64_t)1 << 60) + 5, -((int64_t)1 << 60) - 5, (int64_t)1 << 32};
    uint64_t same[3];
    int32_t low[3];
    uint8_t truth[3];
    dtype_convert(same, DTYPE_U64, large, DTYPE_I64, 3);
    dtype_convert(low, DTYPE_I32, large, DTYPE_I64, 3);
    dtype_convert(truth, DTYPE_BOOL, large, DTYPE_I64, 3);
    cr_expect_arr_eq(same, large, sizeof large);
    cr_expect(low[0] == 5 && low[1] == -5 && low[2] == 0);
    cr_expect(truth[0] == 1 && truth[1] == 1 && truth[2] == 1);
}

Test(dtype, every_pair_converts_long_unaligned_arrays) {
    enum { COUNT = 700 };
    double values[COUNT], back[COUNT];
    char source[8 * COUNT + 1], target[8 * COUNT + 1];
    for (int i = 0; i < COUNT; i++) values[i] = (double)test_below(100);
    for (DType from = 0; from < DTYPE_COUNT; from++) {
        for (DType to = 0; to < DTYPE_COUNT; to++) {
            dtype_convert(source + 1, from, values, DTYPE_F64, COUNT);
            dtype_convert(target + 1, to, source + 1, from, COUNT);
            dtype_convert(back, DTYPE_F64, target + 1, to, COUNT);
            int wrong = 0;
            for (int i = 0; i < COUNT; i++)
                wrong += back[i] != (from == DTYPE_BOOL || to == DTYPE_BOOL ? values[i] != 0 : values[i]);
            cr_expect_eq(wrong, 0, "%s to %s", dtype_name(from), dtype_name(to));
        }
    }
}
