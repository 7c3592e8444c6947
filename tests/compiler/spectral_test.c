// Fourier transforms and their windows.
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
        {RAMP ", int64 n = {100000000}", "y = DFT(x, n)", .refusal = "needs a matrix of more than"},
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
