// Fourier transforms and their windows.
#include <complex.h>
#include <math.h>

#include "tests/support/operator_rows.h"

#define RAMP "float[1,4,1] x = {1, 2, 3, 4}"

TestSuite(spectral, .timeout = 120);

Test(spectral, values_gradients_and_refusals) {
    static const OperatorRow rows[] = {
        {RAMP, "y = DFT(x)", "[1,4,2]", "10 0 -2 2 -2 0 -2 -2"},
        {RAMP, "y = DFT<axis = 1, onesided = 1>(x)", "[1,3,2]", "10 0 -2 2 -2 0", .opset = 17},
        {RAMP ", int64 n = {2}", "y = DFT(x, n)", "[1,2,2]", "3 0 -1 0"},
        {RAMP ", int64 n = {2}, int64 a = {0}", "y = DFT(x, n, a)", "[2,4,2]", "1 0 2 0 3 0 4 0 1 0 2 0 3 0 4 0"},
        {RAMP, "f = DFT(x) y = DFT<inverse = 1>(f)", "[1,4,2]", "1 0 2 0 3 0 4 0"},
        {RAMP, "f = DFT<onesided = 1>(x) y = DFT<inverse = 1, onesided = 1>(f)", "[1,4,1]", "1 2 3 4"},
        {RAMP ", int64 n = {5}", "f = DFT<onesided = 1>(x, n) y = DFT<inverse = 1, onesided = 1>(f, n)", "[1,5,1]",
         "1 2 3 4 0"},
        {"float[2,3,2,2] x, int64 a = {1}", "y = DFT(x, , a)"},
        {"float[1,4,3] x", "y = DFT(x)", .refusal = "must end in an axis of 1"},
        {RAMP ", int64 n = {100000000}", "y = DFT(x, n)", .refusal = "length is 100000000"},
        {RAMP ", int64 s = {2}, float[2] w = {1, 10}", "y = STFT(x, s, w)", "[1,2,2,2]", "21 0 -19 0 43 0 -37 0"},
        {"float[2,7] x, int64 s = {2}, float[3] w", "y = STFT(x, s, w)"},
        {RAMP ", int64 s = {5}", "y = STFT(x, s, , s)", .refusal = "do not fit a signal of 4"},
        {"int64 n = {4}", "y = HannWindow(n)", "[4]", "0 0.5 1 0.5"},
        {"int64 n = {5}", "y = BlackmanWindow<periodic = 0>(n)", "[5]", "0 0.34 1 0.34 0"},
        {"int64 n = {2}", "y = HammingWindow(n)", "[2]", "0.0869565 1"},
        {"int64 n = {2}", "y = HammingWindow<alpha = 0.6>(n)", "[2]", "0.14 1.06", .opset = 29},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

typedef struct LongCase {
    int entries, parts, length;
    bool inverse, one_sided;
} LongCase;

// One entry of the transform, by its definition.
static double complex defined_entry(LongCase c, const float *x, int64_t to) {
    bool is_mirrored = c.inverse && c.one_sided;
    double complex sum = 0;
    for (int64_t from = 0; from < c.length; from++) {
        bool is_image = is_mirrored && 2 * from > c.length;
        int64_t stored = is_image ? c.length - from : from;
        if (stored >= c.entries) continue;
        double complex value = c.parts == 1 ? x[stored] : x[2 * stored] + I * x[2 * stored + 1];
        double turns = (double)(from * to % c.length) / c.length;
        sum += (is_image ? conj(value) : value) * cexp((c.inverse ? 2 : -2) * M_PI * I * turns);
    }
    return c.inverse ? sum / c.length : sum;
}

Test(spectral, long_transforms_follow_the_definition) {
    enum { ROWS = 2, CHECKED = 24 };
    static const LongCase cases[] = {
        {512, 2, 512},
        {4096, 1, 4096, .one_sided = true},
        {3000, 2, 3000, true},
        {257, 1, 257},
        {10007, 2, 10007, true},
        {300, 1, 2 * 67 * 3},
        {900, 2, 31 * 17},
        {501, 2, 1000, true, true},
        {505, 2, 1009, true, true},
        {70000, 1, 70000},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        LongCase c = cases[i];
        const char *format = "<opset: 20> g () => (y, same) <float[%d,%d,%d] x, int64 n = {%d}> {"
                             "y = DFT<inverse = %d, onesided = %d>(x, n) same = Identity(x) }";
        TensorRef *outputs;
        assert_ok(test_outputs(
            arena_format(test_arena(), format, ROWS, c.entries, c.parts, c.length, c.inverse, c.one_sided), &outputs));
        int64_t given = c.one_sided && !c.inverse ? c.length / 2 + 1 : c.length,
                parts = c.one_sided && c.inverse ? 1 : 2;
        cr_assert(shape_equal(outputs[0].shape, SHAPE(ROWS, given, parts)), "case %d", i);
        double usual_size = sqrt(c.length) / (c.inverse ? c.length : 1);
        for (int k = 0; k < CHECKED; k++) {
            int64_t row = k % ROWS, to = k < 2 ? k * (given - 1) : test_below(given);
            const float *y = (const float *)outputs[0].data + (row * given + to) * parts;
            double complex want = defined_entry(c, (const float *)outputs[1].data + row * c.entries * c.parts, to);
            double error = parts == 1 ? fabs(y[0] - creal(want)) : cabs(y[0] + I * y[1] - want);
            cr_expect_lt(error, 2e-6 * usual_size, "case %d, entry %d", i, (int)to);
        }
    }
}

// Short inputs keep the differences few, and a slice keeps their rounding small.
Test(spectral, long_transforms_have_gradients) {
#define PICKED ", int64[1] from = {3}, int64[1] to = {200}, int64[1] axis = {1}, int64[1] step = {41}"
    static const OperatorRow rows[] = {
        {"float[2,5,2] x, int64 n = {360}" PICKED, "f = DFT(x, n) y = Slice(f, from, to, axis, step)"},
        {"float[2,5,1] x, int64 n = {263}" PICKED, "f = DFT(x, n) y = Slice(f, from, to, axis, step)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
