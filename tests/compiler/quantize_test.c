// QuantizeLinear and DequantizeLinear, and the gradient through both.
#include "tests/support/operator_rows.h"
#include "tests/support/rig.h"

TestSuite(quantize, .timeout = 60);

Test(quantize, values_and_refusals) {
    static const OperatorRow rows[] = {
        {"float[5] x = {1, 3, -1, 999, inf}, float s = {2}", "y = QuantizeLinear(x, s)", "[5]", "0 2 0 255 255"},
        {"float[2] x = {-999, 4}, float s = {2}, int8 z = {-3}", "y = QuantizeLinear(x, s, z)", "[2]", "-128 -1"},
        {"float[1] x = {-999}, float s = {2}", "y = QuantizeLinear<output_dtype = 5>(x, s)", "[1]", "-500"},
        {"float[2,2] x = {8, 8, 8, 8}, float[2] s = {2, 4}, uint8[2] z = {0, 10}",
         "y = QuantizeLinear<axis = 0>(x, s, z)", "[2,2]", "4 4 12 12"},
        {"uint8[1,3] q = {1, 2, 3}, float[1,2] s = {2, 10}", "y = DequantizeLinear<block_size = 2>(q, s)", "[1,3]",
         "2 4 30"},
        {"int8[1,2] q = {1, -2}, float[2] s = {2, 4}, int8[2] z = {3, 0}", "y = DequantizeLinear(q, s, z)", "[1,2]",
         "-4 -8"},
        {"float[2,2] x, float[3] s", "y = QuantizeLinear(x, s)", .refusal = "each index of axis 1 of [2,2], not [3]"},
        {"float[1,4] x, float[1,3] s", "y = QuantizeLinear<block_size = 2>(x, s)",
         .refusal = "must be [1,2], not [1,3]"},
        {"float x, float s", "y = QuantizeLinear<output_dtype = 17>(x, s)", .refusal = "float8e4m3fn"},
        {"float x, float s", "y = DequantizeLinear(x, s)", .refusal = "it takes integers"},
    };
    check_operator_rows(23, rows, COUNT_OF(rows));
}

// The loss is the sum of what comes out, so the gradient is 1, or 0 where the rounded value was clamped.
Test(quantize, the_gradient_passes_straight_through_and_scales_stay) {
    static const struct {
        const char *initializers, *nodes, *loss_and_gradient;
    } rows[] = {
        {"float s = {2}, int8 z = {0}", "q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z)", "254 1 1 0 0"},
        {"float[2] s = {2, 4}, int8[2] z = {0, 0}",
         "q = QuantizeLinear<axis = 0>(w, s, z) d = DequantizeLinear<axis = 0>(q, s, z)", "212 1 1 1 1"},
        {"float s = {2}, int8 z = {0}, int8 top = {100}",
         "q = QuantizeLinear(w, s, z) c = Clip(q, , top) t = Transpose(c) same = Cast<to = 3>(t) d = "
         "DequantizeLinear(same, s, z)",
         "146 1 0 0 0"},
        {"float s = {2}, int64[2] at = {0, 0}", "q = QuantizeLinear(w, s) r = Gather(q, at) d = DequantizeLinear(r, s)",
         "512 2 2 0 0"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text = arena_format(
            test_arena(), "g () => (y) <float[2,2] w = {1.5, 254.5, 256, -300}, %s> { %s y = ReduceSum(d) }",
            rows[i].initializers, rows[i].nodes);
        Rig rig;
        rig_run(&rig, text, (RigSetup){.mode = MODE_TRAIN});
        cr_expect_str_eq(rig_training_values(&rig), rows[i].loss_and_gradient);
        cr_expect_eq(model_parameter(&rig.model, "s"), -1);
        rig_close(&rig);
    }
}
