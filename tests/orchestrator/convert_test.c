// What happens to one stream's values: casts, scales and checks.
#include <math.h>

#include "base/npy.h"
#include "tests/support/data_files.h"

TestSuite(convert, .timeout = 60);

static Error *read_as(StreamSpec spec, SampleFormat format, Samples *samples) {
    return test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, &format, samples);
}

Test(convert, every_stored_type_becomes_every_computed_type) {
    enum { ROW = 67, COUNT = 2 * ROW };
    for (DType stored = 0; stored < DTYPE_COUNT; stored++) {
        for (DType wanted = DTYPE_F32; wanted <= DTYPE_BOOL && stored != DTYPE_BF16; wanted++) {
            int first = stored != DTYPE_BOOL && dtype_holds(stored, -1) ? -60 : 0;
            Samples samples = {0};
            StreamSpec spec = {.files = {test_counting_file("x.npy", stored, SHAPE(2, ROW), first)}};
            assert_ok(read_as(spec, (SampleFormat){wanted, SHAPE(ROW, 1)}, &samples));
            double got[COUNT];
            dtype_convert(got, DTYPE_F64, samples.values, wanted, COUNT);
            int wrong = 0, is_bool = stored == DTYPE_BOOL || wanted == DTYPE_BOOL;
            for (int i = 0; i < COUNT; i++) wrong += got[i] != (is_bool ? first + i != 0 : first + i);
            cr_expect_eq(wrong, 0, "%s to %s", dtype_name(stored), dtype_name(wanted));
        }
    }
}

Test(convert, every_finite_half) {
    enum { FINITE = 0x7C00 };
    static uint16_t halves[2 * FINITE];
    static float expected[2 * FINITE];
    for (int i = 0; i < 2 * FINITE; i++) {
        int exponent = i / 2 >> 10, fraction = i / 2 & 0x3FF;
        halves[i] = (uint16_t)(i / 2 | i % 2 << 15);
        expected[i] = ldexpf(fraction + (exponent ? 1024 : 0), max_int(exponent, 1) - 25) * (i % 2 ? -1 : 1);
    }
    assert_ok(npy_save(test_path("x.npy"), DTYPE_F16, SHAPE(2, FINITE), halves));
    expect_stream((StreamSpec){.files = {test_path("x.npy")}}, expected, 2 * FINITE);
}

Test(convert, scale_and_shift_go_along_the_first_axis) {
    static const struct {
        int channels, plane, scales, shifts;
    } cases[] = {{3, 70, 1, 1}, {3, 70, 3, 1}, {3, 5, 0, 3}, {70, 1, 70, 70}, {2, 40000, 2, 0}};
    double scale[70], shift[70];
    for (int i = 0; i < 70; i++) scale[i] = 0.1 * (i + 1), shift[i] = -0.3 - i;
    for (int row = 0; row < COUNT_OF(cases); row++) {
        int channels = cases[row].channels, plane = cases[row].plane, wrong = 0;
        StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_I32, SHAPE(3, channels * plane), 0)},
                           .scale = {scale, cases[row].scales},
                           .shift = {shift, cases[row].shifts}};
        Samples samples = {0};
        assert_ok(read_as(spec, (SampleFormat){DTYPE_F32, SHAPE(channels, plane)}, &samples));
        for (int i = 0; i < 3 * channels * plane; i++) {
            double a = spec.scale.count ? scale[i / plane % spec.scale.count] : 1;
            double b = spec.shift.count ? shift[i / plane % spec.shift.count] : 0;
            wrong += samples.floats[i] != (float)(i * a + b);
        }
        cr_expect_eq(wrong, 0, "row %d", row);
    }
}

Test(convert, a_shift_keeps_the_digits_that_float32_would_lose) {
    assert_ok(npy_save(test_path("x.npy"), DTYPE_F64, SHAPE(2), (double[]){406757 + 0x1p-10, 406757 - 0x1p-20}));
    StreamSpec spec = {.files = {test_path("x.npy")}, .shift = {(double[]){-406757}, 1}};
    expect_stream(spec, (float[]){0x1p-10F, -0x1p-20F}, 2);
    assert_ok(npy_save(test_path("x.npy"), DTYPE_I64, SHAPE(2), (int64_t[]){1700000001, 1700000002}));
    spec.shift.items[0] = -1.7e9;
    expect_stream(spec, (float[]){1, 2}, 2);
}

Test(convert, labels_can_be_shifted) {
    Samples samples = {0};
    StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_U8, SHAPE(3), 1)}, .shift = {(double[]){-1}, 1}};
    assert_ok(read_as(spec, (SampleFormat){DTYPE_I64, .limit = 3}, &samples));
    cr_expect_arr_eq(samples.integers, ((int64_t[]){0, 1, 2}), 3 * sizeof(int64_t));
}

Test(convert, shapes_and_lists_must_fit) {
    Samples samples;
    StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(2, 7), 0)}};
    expect_refusal(read_as(spec, (SampleFormat){DTYPE_F32, SHAPE(2, 3)}, &samples), "x.npy", "[7]", "[2,3]");
    spec.shift = (Numbers){(double[]){1, 2}, 2};
    expect_refusal(stream_error(spec), "data.streams.x.shift", "2 numbers", "[7]");
}

Test(convert, a_bad_value_is_located_within_its_file) {
    enum { ROW = 70, ROWS = 50, BAD_ROW = 43 };
    static const struct {
        DType stored, wanted;
        double value;
        const char *words; // NULL where the value is allowed
    } cases[] = {
        {DTYPE_F32, DTYPE_F32, NAN, "holds NaN"},
        {DTYPE_F16, DTYPE_F32, -INFINITY, "holds -inf"},
        {DTYPE_F64, DTYPE_F32, 1e300, "too large to become float32"},
        {DTYPE_F32, DTYPE_BOOL, NAN, "holds NaN"},
        {DTYPE_F32, DTYPE_I64, 1.5, "a whole number"},
        {DTYPE_F64, DTYPE_I64, 1e30, "holds 1e+30"},
        {DTYPE_I64, DTYPE_I64, 3, "there are 3 classes"},
        {DTYPE_F64, DTYPE_I64, 3, "count from 1, give the stream `shift = -1;`"},
        {DTYPE_I64, DTYPE_I64, -0x1p63, "holds -9223372036854775808"},
        {DTYPE_I8, DTYPE_I64, -1, "holds -1"},
        {DTYPE_U64, DTYPE_I64, 0x1p63, "holds 9223372036854775808"},
        {DTYPE_I32, DTYPE_I64, 2},
        {DTYPE_I32, DTYPE_I64, -100},
        {DTYPE_F32, DTYPE_I64, -100},
    };
    test_counting_file("part-0.npy", DTYPE_BOOL, SHAPE(9, ROW), 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *stored = arena_allocate(test_arena(), sizeof(double) * ROWS * ROW);
        int64_t place = (BAD_ROW * ROW + 5) * dtype_size(cases[i].stored);
        dtype_convert(stored + place, cases[i].stored, &cases[i].value, DTYPE_F64, 1);
        assert_ok(npy_save(test_path("part-1.npy"), cases[i].stored, SHAPE(ROWS, ROW), stored));
        SampleFormat format = {cases[i].wanted, SHAPE(ROW), cases[i].wanted == DTYPE_I64 ? 3 : 0,
                               "classes",       true,       -100};
        Samples samples;
        Error *error = read_as((StreamSpec){.files = {test_path("part-*")}, .offset = 1}, format, &samples);
        if (cases[i].words)
            expect_refusal(error, "part-1.npy: sample 43 ", "element 5", cases[i].words);
        else
            assert_ok(error);
    }
}
