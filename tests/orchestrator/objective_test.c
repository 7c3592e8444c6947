// What is scored, and the warnings about jobs that would minimise something else than was meant.
#include <string.h>

#include "base/npy.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(objective, .timeout = 600);

// The kinds of warning that planning gives, each followed by a space.
static const char *warnings_of(const TestJob *job, const char *flags, const char **said) {
    if (job) test_job_files(job);
    Outcome outcome = test_run(1, "tutti plan job.cfg %s", flags);
    assert_status(outcome, 0);
    if (said) *said = outcome.err;
    static const char prefix[] = "tutti: warning: ";
    const char *kinds = "";
    for (const char *at = strstr(outcome.err, prefix); at; at = strstr(at, prefix)) {
        at += strlen(prefix);
        kinds = arena_format(test_arena(), "%s%.*s ", kinds, (int)strcspn(at, ":"), at);
    }
    return kinds;
}

// h is [N,4]. The stream `label` is below 4, and `mask` below 2.
static TestJob own_loss(const char *nodes) {
    const char *model =
        arena_format(test_arena(),
                     "g (float[N,6] x, int64[N] label, int64[N,4] mask) => (y) <float[6,4] w, int64[1] first = {0}, "
                     "int64[1] second = {1}, int64[1] end = {9999}, int64[1] back = {-1}, int64[2] column = {-1, 1}> {"
                     "  h = MatMul(x, w)  s = Mul(h, h)  %s }",
                     nodes);
    return (TestJob){model, {{"x", {1, {6}}}, {"label", .classes = 4}, {"mask", {1, {4}}, 2}}, "kind = \"output\";"};
}

#define MEAN_OF(tensor) " y = ReduceMean<keepdims = 0>(" tensor ")"

Test(objective, a_loss_of_the_model_is_a_mean_a_sum_or_mixed) {
    static const struct {
        const char *nodes, *kinds, *flags;
    } rows[] = {
        {MEAN_OF("s"), ""},
        {"r = ReduceSum(s, second)" MEAN_OF("r"), ""},
        {"t = Transpose(s)  r = Reshape(t, column)" MEAN_OF("r"), ""},
        {"m = ReduceMean<keepdims = 0>(s)  p = Mul(w, w)  q = ReduceSum<keepdims = 0>(p)  y = Add(m, q)", ""},
        {"d = Shape(x)  n = Gather(d, first)  f = Cast<to = 1>(n)  t = ReduceSum<keepdims = 0>(s)  y = Div(t, f)", ""},
        {"d = Shape(x)  n = Gather(d, first)  f = Cast<to = 1>(n)  t = Div(s, f)  y = ReduceSum<keepdims = 0>(t)", ""},
        {"y = SoftmaxCrossEntropyLoss<ignore_index = -100>(h, label)", ""},
        {"l = LogSoftmax(h)  y = NegativeLogLikelihoodLoss<ignore_index = -100>(l, label)", ""},
        {"both = Concat<axis = 0>(h, s)  a, b = Split(both)  p = Mul(a, b)" MEAN_OF("p"), ""},
        {"g = GatherElements<axis = 1>(s, mask)" MEAN_OF("g"), ""},
        {"a = Gather(s, first)  b = Gather(s, second)  c = Concat<axis = 0>(a, b)  r = Tanh(c)" MEAN_OF("r"), ""},
        {"a = Gather(h, first)  b = Gather(s, first)  c = Add(a, b)  r = Tanh(c)" MEAN_OF("r"), ""},
        {"a = Gather(h, first)  b = Gather(s, second)  c = Add(a, b)  r = Tanh(c)" MEAN_OF("r"), "mixed_samples "},
        {"a = Gather(h, first)  b = Gather(h, back)  r = Mul(a, b)" MEAN_OF("r"), "mixed_samples "},
        {"y = ReduceSum<keepdims = 0>(s)", "summed_loss "},
        {"y = ReduceSum<keepdims = 0>(s)", "summed_loss ", SET("batch.micro=1")},
        {"y = ReduceSum<keepdims = 0>(s)", "", SET("batch.micro=16")},
        {"y = SoftmaxCrossEntropyLoss<reduction = \"sum\">(h, label)", "summed_loss "},
        {"m = ReduceMean<keepdims = 0>(s)  t = ReduceSum<keepdims = 0>(h)  y = Add(m, t)", "summed_loss "},
        {"y = SoftmaxCrossEntropyLoss<ignore_index = 2>(h, label)", "mixed_samples "},
        {"m = Cast<to = 1>(mask)  p = Mul(s, m)  a = ReduceSum(p)  b = ReduceSum(m)  y = Div(a, b)", "mixed_samples "},
        {"m = ReduceMean<keepdims = 0>(s)  y = Sqrt(m)", "mixed_samples "},
        {"y = ReduceMax<keepdims = 0>(s)", "mixed_samples "},
        {"t = Transpose(h)  p = MatMul(h, t)  l = LogSoftmax(p)" MEAN_OF("l"), "mixed_samples "},
        {"t = Transpose(h)  p = MatMul(h, t)  l = LogSoftmax(p)" MEAN_OF("l"), "mixed_samples ", SET("batch.micro=1")},
        {"t = Transpose(h)  c = MatMul(t, h)  q = Mul(c, c)" MEAN_OF("q"), "mixed_samples "},
        {"a = Unsqueeze(h, first)  b = Unsqueeze(h, second)  d = Sub(a, b)" MEAN_OF("d"), "mixed_samples "},
        {"m = ReduceMean<axes = [0]>(h)  d = Sub(h, m)  q = Abs(d)" MEAN_OF("q"), "mixed_samples "},
        {"a = Slice(h, second, end)  b = Slice(h, first, back)  d = Mul(a, b)" MEAN_OF("d"), "mixed_samples "},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        TestJob job = own_loss(rows[i].nodes);
        const char *said, *kinds = warnings_of(&job, rows[i].flags ? rows[i].flags : "", &said);
        cr_expect_str_eq(kinds, rows[i].kinds, "row %d: %s", i, said);
    }
}

Test(objective, of_a_mean_and_a_sum_the_sum_is_named) {
    static const char *const additions[] = {"Add(mean, small)", "Add(small, mean)"};
    for (int i = 0; i < COUNT_OF(additions); i++) {
        TestJob job = own_loss(arena_format(test_arena(),
                                            "mean = ReduceMean<keepdims = 0>(s)  total = ReduceSum<keepdims = 0>(h)"
                                            "  k = Constant<value_float = 0.001>()  small = Mul(total, k)  y = %s",
                                            additions[i]));
        const char *said;
        warnings_of(&job, "", &said);
        cr_expect_not_null(strstr(said, "summed_loss: node \"make_total\""), "%s", said);
    }
}

// ONNX's recurrent layers, like PyTorch's, take time first unless told otherwise.
Test(objective, a_recurrent_layer_that_steps_along_the_batch_mixes_samples) {
    static const struct {
        const char *name;
        int gates;
    } cells[] = {{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}};
    for (int i = 0; i < COUNT_OF(cells); i++) {
        for (int layout = 0; layout <= 1; layout++) {
            int width = 2 * cells[i].gates;
            const char *model = arena_format(test_arena(),
                                             "g (float[N,5,3] x) => (y) <float[1,%d,3] w, float[1,%d,2] r>"
                                             "{ y = %s<layout = %d>(x, w, r) }",
                                             width, width, cells[i].name, layout);
            TestJob job = {model, {{"x", {2, {5, 3}}}, {"t", {1, {10}}}}, "kind = \"mse\"; target = \"t\";"};
            cr_expect_str_eq(warnings_of(&job, "", NULL), layout ? "" : "mixed_samples ", "%s", model);
        }
    }
}

Test(objective, a_straight_through_estimator_that_lost_its_detach_is_named) {
    static const struct {
        const char *nodes, *flags, *advice;
    } rows[] = {
        {"d = Sub(r, h)  y = Add(h, d)", "", "add \"d\" to model.stop_gradient"},
        {"d = Sub(r, h)  y = Add(d, h)", "", "add \"d\" to model.stop_gradient"},
        {"d = Sub(h, h)  y = Add(r, d)", "", "export it as x + (y - x)"},
        {"d = Sub(r, h)  y = Add(h, d)", SET("model.stop_gradient=[\"d\"]"), NULL},
        {"d = Sub(h, r)  y = Add(h, d)", "", NULL},
        {"q = Round(x)  d = Sub(q, x)  e = Add(x, d)  y = Add(e, h)", "", NULL},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *said;
        const char *model =
            arena_format(test_arena(), "g (float[N,3] x) => (y) <float[3,3] w> { h = MatMul(x, w)  r = Round(h)  %s }",
                         rows[i].nodes);
        TestJob job = {model, {{"x", {1, {3}}}, {"t", {1, {3}}}}, "kind = \"mse\"; target = \"t\";"};
        cr_expect_str_eq(warnings_of(&job, rows[i].flags, &said), rows[i].advice ? "lost_detach " : "", "row %d", i);
        if (rows[i].advice) cr_expect_not_null(strstr(said, rows[i].advice), "row %d: %s", i, said);
    }
}

Test(objective, ordinary_networks_keep_their_samples_apart) {
    const TestJob *jobs[] = {&PERCEPTRON, &NORMALIZED_NETWORK, &TRANSFORMER};
    for (int i = 0; i < COUNT_OF(jobs); i++) {
        const char *said;
        warnings_of(jobs[i], "", &said);
        cr_expect(!strstr(said, "batch.micro"), "job %d: %s", i, said);
    }
}

Test(objective, a_refusal_does_not_advise_a_micro_batch_that_changes_the_loss) {
    TestJob mean = own_loss(MEAN_OF("s")), sum = own_loss("y = ReduceSum<keepdims = 0>(s)");
    test_job_files(&mean);
    expect_one_error(test_run(1, "tutti plan job.cfg --ranks 16"), 2, "set batch.micro = 1");
    test_job_files(&sum);
    expect_one_error(test_run(1, "tutti plan job.cfg --ranks 16"), 2, "set batch.global = 32 with batch.micro = 2");
}

static TestJob classifier(const char *nodes) {
    const char *model = arena_format(test_arena(),
                                     "g (float[N,6] x) => (y) <float[6,3] w, float[3] s, float[3] b, float[3] m, "
                                     "float[3] v = {1, 1, 1}> { h = MatMul(x, w)  %s }",
                                     nodes);
    return (TestJob){
        model, {{"x", {1, {6}}}, {"label", .classes = 3}}, "kind = \"cross_entropy\"; target = \"label\";"};
}

Test(objective, a_final_activation_or_a_starved_batch_norm_is_named) {
    static const char norm[] = "y, m1, v1 = BatchNormalization<training_mode = 1>(h, s, b, m, v)";
    static const struct {
        const char *nodes, *flags, *words;
        bool is_said;
    } rows[] = {
        {"y = Softmax(h)", "", "final_softmax: \"y\" is the result of a Softmax", true},
        {"p = Softmax(h)  y = Identity(p)", "", "set loss.output = \"h\"", true},
        {"y = Sigmoid(h)", "", "final_sigmoid", true},
        {"p = Sigmoid(h)  low = ReduceMin<keepdims = 0>(b)  high = ReduceMax<keepdims = 0>(v)  y = Clip(p, low, high)",
         "", "final_sigmoid", true},
        {"k = Constant<value_ints = [1]>()  e = Exp(h)  t = ReduceSum(e, k)  y = Div(e, t)", "",
         "set loss.output = \"h\"", true},
        {"k = Constant<value_ints = [1]>()  e = Exp(h)  t = ReduceSum(h, k)  y = Div(e, t)", "", "final_", false},
        {"y = LogSoftmax(h)", "", "final_", false},
        {"y = Softmax(h)", SET("loss.output=h"), "final_", false},
        {"y = Softmax(h)", SET("output.ignore_warnings=[\"final_softmax\"]"), "final_", false},
        {"y = Softmax<axis = 0>(h)", SET("loss.output=y"), "mixed_samples", true},
        {norm, SET("batch.micro=1"), "small_batchnorm", true},
        {norm, SET("batch.micro=2"), "over 2 values", true},
        {norm, SET("batch.micro=8"), "small_batchnorm", false},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        TestJob job = classifier(rows[i].nodes);
        const char *said;
        warnings_of(&job, rows[i].flags, &said);
        cr_expect_eq(strstr(said, rows[i].words) != NULL, rows[i].is_said, "row %d: %s", i, said);
    }
}

Test(objective, an_ignored_warning_is_still_logged) {
    TestJob job = classifier("y = Softmax(h)");
    test_job_files(&job);
    cr_expect_null(strstr(test_train(1, "run", SET("output.ignore_warnings=final_softmax")).err, "Softmax"));
    cr_expect_not_null(strstr(test_read(test_path("run/logs/rank-0.log"), NULL), "warning: final_softmax: "));
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("output.ignore_warnings=softmax")), 2, "\"softmax\"");
}

Test(objective, the_logits_under_a_softmax_train_as_if_they_were_the_output) {
    TestJob plain = classifier("y = Identity(h)"), topped = classifier("y = Softmax(h)");
    test_job_files(&plain);
    test_train(1, "plain", "");
    size_t bytes;
    const char *model = test_read(test_path("model.onnx"), &bytes);
    Onnx__ModelProto *proto = onnx__model_proto__unpack(NULL, bytes, (const uint8_t *)model);
    Onnx__ModelProto *changed = test_model_parse(topped.model);
    changed->graph->initializer = proto->graph->initializer; // the same starting weights
    test_message_file("model.onnx", &changed->base);
    onnx__model_proto__free_unpacked(proto, NULL);
    test_train(2, "topped", SET("loss.output=h"));
    cr_expect(test_same_training("plain", "topped"));
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("loss.output=logits")), 2, "loss.output", "\"logits\"");
}

// Only the first layer lies behind a1.
Test(objective, no_gradient_flows_through_a_stopped_tensor) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(SET("model.stop_gradient=[\"a1\"]"), {2, STAGES(2)});
    test_train(1, "frozen", SET("model.frozen=[\"w1\", \"b1\"]"));
    cr_expect(test_same_training("alone", "frozen"));
    test_train(1, "weights", SET("model.stop_gradient=[\"[wb]1\"]"));
    cr_expect(test_same_training("weights", "frozen"));
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("model.stop_gradient=detach*")), 2, "detach*");
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("model.stop_gradient=*")), 2, "model.stop_gradient",
                     "nothing to train");
    expect_one_error(test_run(1, "tutti train job.cfg --resume" SET("output.dir=frozen") SET("model.stop_gradient=a1")),
                     2, "model.stop_gradient");
}

enum { SEQUENCES = 48, LENGTH = 5, IGNORED = -100 };

// Saves the tokens, `ahead` positions further on, with every seventh ignored.
static void save_labels(const char *name, const char *tokens_file, int ahead) {
    Floats tokens = test_array(tokens_file);
    int64_t *labels = ARENA_NEW(test_arena(), int64_t, tokens.count);
    for (int64_t i = 0; i < tokens.count; i++) {
        bool is_scored = i % LENGTH + ahead < LENGTH && (i + ahead) % 7 != 0;
        labels[i] = is_scored ? (int64_t)tokens.values[i + ahead] : IGNORED;
    }
    assert_ok(npy_save(test_path(name), DTYPE_I64, tokens.shape, labels));
}

Test(objective, shifting_the_loss_equals_shifting_the_labels_by_hand) {
    test_job_files(&TRANSFORMER);
    save_labels("label.npy", "tokens.npy", 1);
    save_labels("label-eval.npy", "tokens-eval.npy", 1);
    test_train(1, "by-hand", "");
    const char *said;
    warnings_of(NULL, SET("loss.shift=1"), &said);
    cr_expect_not_null(strstr(said, "misaligned_labels"), "%s", said);

    save_labels("label.npy", "tokens.npy", 0);
    save_labels("label-eval.npy", "tokens-eval.npy", 0);
    EXPECT_SAME_ON(SET("loss.shift=1"), {4, STAGES(2)});
    cr_expect(test_same_training("alone", "by-hand"));
    warnings_of(NULL, SET("loss.shift=1"), &said);
    cr_expect_null(strstr(said, "_labels"), "%s", said);
    warnings_of(NULL, "", &said);
    cr_expect(strstr(said, "unshifted_labels") && strstr(said, "loss.shift = 1"), "%s", said);
    warnings_of(NULL, SET("data.streams.label.offset=1"), &said);
    cr_expect(strstr(said, "misaligned_labels") && strstr(said, "whole rows"), "%s", said);
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("loss.shift=5")), 2, "loss.shift", "5 labels");
}

Test(objective, a_step_with_no_label_is_named) {
    test_job_files(&PERCEPTRON);
    int64_t labels[SEQUENCES] = {0};
    for (int i = 16; i < 32; i++) labels[i] = IGNORED;
    assert_ok(npy_save(test_path("label.npy"), DTYPE_I64, SHAPE(SEQUENCES), labels));
    const char *said = test_train(2, "run", IN_ORDER STAGES(2)).err;
    cr_expect_not_null(strstr(said, "no_labels: every label of step 2 "), "%s", said);
}
