// Every attribute and input of a node is honoured, is known to have no effect, or is refused.
#include "tests/support/operator_rows.h"
#include "tests/support/rig.h"

#define X "float[2] x = {-1, 2}"
#define IMAGE "float[1,1,1,2] x = {-1, 2}"
#define WITH_LEAK(nodes)                                                                                               \
    "g () => (y) <" X "> { " nodes " } <domain: \"f\"> Leak <slope, unused> (x) => (y) "                               \
    "{ h = LeakyRelu<alpha = @slope, beta = @absent>(x) y = LeakyRelu<alpha = @undeclared>(h) }"

TestSuite(attributes, .timeout = 120);

Test(attributes, what_nothing_read_is_refused) {
    static const OperatorRow rows[] = {
        {X, "y = Relu<threshold = 0.5>(x)",
         .refusal = "\"make_y\" (Relu): tutti does not know what its attribute \"threshold\""},
        {X, "y = Elu<alpha = 0.5, alpha = 2.0>(x)", .refusal = "\"alpha\""},
        {X, "y = Add<broadcast = 1, axis = 0>(x, x)", .refusal = "\"broadcast\""},
        {X, "y = Constant<value_floats = [1.0], value_ints = [2]>()", .refusal = "\"value_ints\""},
        {"float[1,1,1] x", "y = RNN<input_forget = 1>(x, x, x)", .refusal = "\"input_forget\""},
        {X, "y = Softmax(x, x)", .refusal = "it has 2 inputs, and takes 1"},
        {"float[2,2] x", "y = MatMul(x, x, x)", .refusal = "it has 3 inputs, and takes 2"},
        {X ", float low = {0}", "y = Clip<min = 1.0>(x, low, low)", .refusal = "what its input 1 does"},
        {X, "y = Relu<threshold = 0.5>(x)", .refusal = "has opset 99, so export it with opset", .opset = 99},
        {X, "a, y = Split<num_outputs = 3>(x)", .refusal = "num_outputs is 3, and it has 2 outputs"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(attributes, those_without_effect_are_accepted) {
    static const OperatorRow rows[] = {
        {X, "y = Relu<consumed_inputs = [0], __note = \"mine\">(x, )", "[2]", "0 2", .opset = 1},
        {X, "y = Cast<to = 1, saturate = 0, round_mode = \"up\">(x)", "[2]", "-1 2"},
        {X, "y = Dropout<seed = 3>(x)", "[2]", "-1 2"},
        {X, "y = Dropout<ratio = 0.9>(x)", "[2]", "-1 2", .opset = 10},
        {X ", int64[1] s = {2}", "y = Reshape<allowzero = 1>(x, s)", "[2]", "-1 2"},
        {X ", int64[1] a = {0}", "y = ReduceSum<noop_with_empty_axes = 1>(x, a)", "[1]", "1"},
        {X ", int64[1] k = {1}", "y, i = TopK<sorted = 0>(x, k)", "[1]", "2"},
        {X ", float[2] s = {1, 1}", "y = LayerNormalization<stash_type = 1, epsilon = 0.0>(x, s)", "[2]", "-1 1"},
        {"float[2] x = {2, -2}, float s = {3}", "y = RMSNormalization<stash_type = 1>(x, s)", "[2]", "3 -3"},
        {IMAGE ", float[1] s = {1}", "y = GroupNormalization<num_groups = 1, stash_type = 1>(x, s, s)", "[1,1,1,2]",
         "0 2"},
        {IMAGE ", float[1] s = {1}", "y = BatchNormalization<training_mode = 1, momentum = 0.5>(x, s, s, s, s)",
         "[1,1,1,2]", "-0.99999 1.999995"},
        {"int64 a = {0}, int64 b = {2}, int64 c = {1}", "y = Range<stash_type = 1>(a, b, c)", "[2]", "0 1"},
        {"float[1,1] x = {3}", "y = Gemm<beta = 2.0>(x, x)", "[1,1]", "9"},
        {IMAGE, "y = MaxPool<kernel_shape = [1, 2], storage_order = 1>(x)", "[1,1,1,1]", "2"},
        {IMAGE,
         "y = Attention<q_num_heads = 1, kv_num_heads = 1, softmax_precision = 1, qk_matmul_output_mode = 2>(x, x, x)",
         "[1,1,1,2]", "-1 2"},
        {X ", float[2] roi = {0, 1}, float[1] s = {2}",
         "y = Resize<keep_aspect_ratio_policy = \"not_larger\">(x, roi, s)", "[4]", "-1 -1 2 2"},
        {"float[1,1,1] x = {0}", "y = RNN<activation_alpha = [2.0], activation_beta = [2.0]>(x, x, x)", "[1,1,1,1]",
         "0"},
        {X ", int64 n = {1}", "s = SplitToSequence<keepdims = 0>(x, n) y = SequenceAt(s, n)", "[1]", "2"},
        {X ", float s = {5}",
         "y = Scan<num_scan_inputs = 1, scan_output_axes = [0], scan_output_directions = [0], body = step (a, e) => "
         "(n) { n = Add(a, e) }>(s, x)",
         "[]", "6"},
    };
    check_operator_rows(27, rows, COUNT_OF(rows));
}

Test(attributes, a_call_may_give_only_what_its_function_knows) {
    expect_output(WITH_LEAK("y = f.Leak<slope = 0.5, unused = 1>(x)"), "[2]", "-0.005 2");
    expect_output(
        WITH_LEAK("a = f.Leak<slope = 1.0, undeclared = 0.5>(x) y = f.Leak<slope = 1.0, undeclared = 0.25>(a)"), "[2]",
        "-0.125 2");
    expect_model_refusal(WITH_LEAK("a = f.Leak(x) y = f.Leak<slop = 0.5>(a)"),
                         "attribute \"slop\" does here; the function");
    expect_model_refusal(WITH_LEAK("y = f.Leak<absent = 0.5>(x)"), "attribute \"beta\"");
}

Test(attributes, old_opsets) {
    static const OperatorRow rows[] = {
        {"float[2,2] x = {1, 2, 3, 4}, float[2] b = {10, 20}", "y = Add<broadcast = 1>(x, b)", "[2,2]", "11 22 13 24"},
        {"float[2,2] x = {1, 2, 3, 4}, float[2] b = {10, 20}", "y = Sub<broadcast = 1, axis = 0>(x, b)", "[2,2]",
         "-9 -8 -17 -16"},
        {"float[2,2] x = {1, 2, 3, 4}, float[2] b = {1, 4}", "y = Greater<broadcast = 1, axis = 0>(x, b)", "[2,2]",
         "0 1 0 0"},
        {"float[2,2] x = {1, 2, 3, 4}, float[2] b = {2, 1}", "y = Pow<broadcast = 1, axis = 0>(x, b)", "[2,2]",
         "1 4 3 4"},
        {"float[2,3,2] x, float[3] b", "y = Mul<broadcast = 1, axis = 1>(x, b)"},
        {"float[2,2] x", "y = Add<broadcast = 1, axis = 1>(x, x)", .refusal = "does not fit from axis 1"},
        {"float[1,1] x = {3}, float[1] c = {1}", "y = Gemm<broadcast = 1>(x, x, c)", "[1,1]", "10"},
        {"float[1,2,2] x = {-1, -1, -1, -1}, float[2] s = {2, 3}", "y = PRelu(x, s)", "[1,2,2]", "-2 -2 -3 -3"},
        {X, "y = Dropout<is_test = 1, ratio = 0.5>(x)", "[2]", "-1 2"},
        {IMAGE, "y = Upsample<height_scale = 2.0, width_scale = 1.0, mode = \"bilinear\">(x)", "[1,1,2,2]",
         "-1 2 -1 2"},
        {"float[1,1,1] x = {1}", "y = RNN<output_sequence = 1>(x, x, x)", "[1,1,1,1]", "0.7615942"},
        {IMAGE ", float[1] s = {4}", "y = BatchNormalization<is_test = 1, spatial = 1, epsilon = 0.0>(x, s, s, s, s)",
         "[1,1,1,2]", "-6 0"},
        {IMAGE ", float[1] s = {4}", "y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, s, s, s, s)", "[1,1,1,2]",
         "-6 0", .opset = 7},
        {IMAGE ", float[1,1,2] s = {4, 1}", "y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, s, s, s, s)",
         "[1,1,1,2]", "-6 2", .opset = 8},
        {"float[3,2,2] x, float[2,2] s, float[2,2] b, float[2,2] const_m, float[2,2] const_v",
         "y, m, v = BatchNormalization<spatial = 0>(x, s, b, const_m, const_v)", .opset = 8},
    };
    check_operator_rows(6, rows, COUNT_OF(rows));
}

Test(attributes, an_old_dropout_trains_unless_it_says_is_test) {
    static const char *const rows[][2] = {{"is_test = 0", "0 0 0"}, {"is_test = 1", "4 2 2"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text =
            arena_format(test_arena(),
                         "<opset: 6> g () => (y) <" X
                         "> { d, kept = Dropout<%s, ratio = 1.0>(x) s = Sum(d, kept, d) y = ReduceSum(s) }",
                         rows[i][0]);
        Rig rig;
        rig_run(&rig, text, (RigSetup){.mode = MODE_TRAIN});
        cr_expect_str_eq(rig_training_values(&rig), rows[i][1]);
        rig_close(&rig);
    }
}

Test(attributes, new_opsets) {
    static const OperatorRow rows[] = {
        {"float[1,2,2,2] x = {1, 2, 3, 4, 5, 6, 7, 8}", "y = SpaceToDepth<blocksize = 2, mode = \"CRD\">(x)",
         "[1,8,1,1]", "1 2 3 4 5 6 7 8"},
        {"float[2] x = {-1, 1}", "y = MeanVarianceNormalization<axes = [0], epsilon = 3.0>(x)", "[2]", "-0.25 0.25"},
        {"float[2,2,1] x = {1, 2, 3, 4}, float[2,1] w = {1, 10}, float c = {1}", "y = Gemm<transA = 1>(x, w, c)",
         "[2,1,1]", "22 44"},
        {"float[2] x = {1, 2}, float[2,1] w = {1, 10}", "y = Gemm<transA = 1>(x, w)", "[1]", "21"},
        {"float[2,3,2] x, float[4,3] w, float[4] c", "y = Gemm<transA = 1, transB = 1>(x, w, c)"},
        {X ", int64[2] i = {0, 0}, float[2] u = {3, 4}", "y = ScatterElements<reduction = \"mean\">(x, i, u)", "[2]",
         "2 2"},
        {"int64[2] x = {-1, 2}, int64[1,1] i = {0}, int64[1] u = {-2}", "y = ScatterND<reduction = \"mean\">(x, i, u)",
         "[2]", "-2 2"},
        {"float[3,2] x, int64[3,1] i = {0, 2, 0}, float[3,2] u", "y = ScatterND<reduction = \"mean\">(x, i, u)"},
        {"int8[4] x = {-7, -7, 7, -7}, int8[4] n = {1, 9, 1, -1}", "y = BitShift<direction = \"RIGHT\">(x, n)", "[4]",
         "-4 -1 3 -1"},
        {"int32[3] x = {-3, 1, 1}, int32[3] n = {1, 31, 32}", "y = BitShift<direction = \"LEFT\">(x, n)", "[3]",
         "-6 -2147483648 0"},
        {"float[2] x = {0, 1}, float[2] v = {5, 2}", "y = SwiGLU<alpha = 2.0>(x, v)", "[2]", "0 1.761594"},
        {"float[2] x = {0, 1}, float[2] v = {5, 2}", "y = GeGLU(x, v)", "[2]", "0 1.682689"},
        {"float[3] x, float[3] v", "h = SwiGLU(x, v) y = GeGLU<approximate = \"tanh\">(h, v)"},
    };
    check_operator_rows(29, rows, COUNT_OF(rows));
}

// In float32, 0.3 / 0.1 is above 3, and 2^24 + 1 is 2^24.
Test(attributes, a_float64_range_is_counted_in_float64) {
    static const OperatorRow rows[] = {
        {"double a = {0}, double b = {0.3}, double c = {0.1}", "y = Range(a, b, c)", "[3]", "0 0.1 0.2"},
        {"double a = {16777216}, double b = {16777217}, double c = {1}", "y = Range(a, b, c)", "[1]", "16777216"},
        {"double a = {0}, int64 n = {3}",
         "c = Constant<value = double {0.1}>() one = Constant<value = double {1}>() ten = Div(one, c) f = Cast<to = "
         "11>(n) b = Div(f, ten) y = Range(a, b, c)",
         "[3]", "0 0.1 0.2"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
