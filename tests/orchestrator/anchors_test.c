// Anchors: what each kind keeps, of each kind of tensor, on any layout.
#include <math.h>

#include "base/npy.h"
#include "base/tensor_files.h"
#include "tests/support/runs.h"

TestSuite(anchors, .timeout = 600);

#define ANCHORS(list) SET("anchors=(" list ")")
#define ANCHOR(name, kind) "{ name = \"" name "\"; kind = \"" kind "\"; }"
#define ALL(name) ANCHOR(name, "all") ","

static Floats anchor(const char *folder, const char *name) {
    return test_array(*paths_for_tensors(test_arena(), path_join(test_arena(), folder, "anchors"), &name, 1));
}

// y = Relu(x) w, from w = 1, on x = 1 to 8 and a target of 0: four steps of two micro-batches of one sample.
#define COUNTING IN_ORDER SET("batch.global=2") SET("batch.micro=1") SET("optimizer.kind=sgd")
enum { STEPS = 4, SAMPLES = 8 };

static void write_counting_job(void) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (y) <float[1,1] w = {1}> { r = Relu(x)  y = MatMul(r, w) }",
                              {{"x", SHAPE(1)}, {"t", SHAPE(1)}},
                              "kind = \"mse\"; target = \"t\";"});
    assert_ok(npy_save(test_path("x.npy"), DTYPE_F32, SHAPE(SAMPLES, 1), (float[]){1, 2, 3, 4, 5, 6, 7, 8}));
    assert_ok(npy_save(test_path("t.npy"), DTYPE_F32, SHAPE(SAMPLES, 1), (float[SAMPLES]){0}));
}

typedef struct History {
    const char *name;
    int per_step;
    float values[SAMPLES];
} History;

enum { X, Y, Y_GRADIENT, R_GRADIENT, W, W_GRADIENT, TENSORS };

static void work_out(History *histories) {
    float w = 1;
    for (int step = 0; step < STEPS; step++) {
        for (int i = 2 * step; i < 2 * step + 2; i++) {
            float x = histories[X].values[i] = (float)i + 1;
            histories[Y].values[i] = histories[Y_GRADIENT].values[i] = x * w;
            histories[R_GRADIENT].values[i] = x * w * w;
            histories[W_GRADIENT].values[step] += x * x * w;
        }
        histories[W].values[step] = w -= 0.01F * histories[W_GRADIENT].values[step];
    }
}

// `steps` has a digit for each one that is kept, and is empty for a sum.
static void expect_kept(const History *history, const char *steps, int row) {
    float expected[SAMPLES] = {0};
    int count = 0;
    for (const char *step = steps; *step; step++)
        for (int i = 0; i < history->per_step; i++)
            expected[count++] = history->values[(*step - '1') * history->per_step + i];
    for (int i = 0; i < SAMPLES && !*steps; i++) expected[0] += history->values[i];
    Shape shape = !*steps ? SHAPE(1, 1) : history->per_step == 1 ? SHAPE(count, 1, 1) : SHAPE(count / 2, 2, 1, 1);
    Floats found = anchor("run", history->name);
    cr_assert(shape_equal(found.shape, shape), "row %d: %s is %s", row, history->name, shape_text(found.shape).chars);
    cr_expect_lt(test_difference(found.values, expected, found.count), 1e-5, "row %d: %s", row, history->name);
}

Test(anchors, each_kind_keeps_its_steps_of_inputs_activations_weights_and_gradients) {
    static const struct {
        const char *keys, *steps;
    } kinds[] = {{"kind = \"all\";", "1234"},
                 {"kind = \"final\";", "4"},
                 {"kind = \"every\"; every = 2;", "24"},
                 {"kind = \"every\"; every = 3;", "3"},
                 {"kind = \"sum\";", ""}};
    History histories[TENSORS] = {{"x", 2}, {"y", 2}, {"grad:y", 2}, {"grad:r", 2}, {"w", 1}, {"grad:w", 1}};
    work_out(histories);
    write_counting_job();
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const char *list = "";
        for (int j = 0; j < TENSORS; j++)
            list = arena_format(test_arena(), "%s%s{ name = \"%s\"; %s }", list, j ? "," : "", histories[j].name,
                                kinds[i].keys);
        EXPECT_SAME_ON(arena_format(test_arena(), COUNTING ANCHORS("%s"), list), {2});
        for (int j = 0; j < TENSORS; j++) expect_kept(&histories[j], kinds[i].steps, i);
    }
}

Test(anchors, a_weights_gradient_is_taken_before_clipping) {
    write_counting_job();
    test_train(2, "run", COUNTING SET("optimizer.clip_norm=0.01") ANCHORS(ANCHOR("grad:w", "all")));
    cr_expect_eq(anchor("run", "grad:w").values[0], 1 * 1 + 2 * 2);
}

Test(anchors, what_a_short_step_lacks_is_zero) {
    write_counting_job();
    EXPECT_SAME_ON(COUNTING SET("batch.global=9") SET("batch.micro=3") SET("train.steps=1") SET("data.drop_last=false")
                       ANCHORS(ANCHOR("r", "all")),
                   {3});
    Floats found = anchor("run", "r");
    cr_assert(shape_equal(found.shape, SHAPE(1, 3, 3, 1)));
    cr_expect_eq(test_difference(found.values, (float[]){1, 2, 3, 4, 5, 6, 7, 8, 0}, found.count), 0);
}

static void expect_softmax(Floats scores, Floats shares) {
    int64_t width = scores.shape.dims[scores.shape.rank - 1];
    float *expected = ARENA_NEW(test_arena(), float, scores.count);
    for (int64_t i = 0; i < scores.count; i++) {
        double total = 0;
        for (int64_t j = i - i % width; j < i - i % width + width; j++) total += exp((double)scores.values[j]);
        expected[i] = (float)(exp((double)scores.values[i]) / total);
    }
    cr_assert(shape_equal(scores.shape, shares.shape));
    cr_expect_lt(test_difference(shares.values, expected, scores.count), 1e-5);
}

// gelu = u (erf(u / sqrt 2) + 1) / 2
static void expect_inside_of_gelu(Floats u, Floats found, Floats gelu_gradient, Floats erf_gradient) {
    float *values = ARENA_NEW(test_arena(), float, u.count), *gradient = ARENA_NEW(test_arena(), float, u.count);
    for (int64_t i = 0; i < u.count; i++) {
        values[i] = (float)erf(u.values[i] / M_SQRT2);
        gradient[i] = gelu_gradient.values[i] * u.values[i] / 2;
    }
    cr_expect_lt(test_difference(found.values, values, u.count), 1e-5);
    cr_expect_lt(test_difference(erf_gradient.values, gradient, u.count), 1e-5);
}

#define INSIDE_TRANSFORMER                                                                                             \
    ANCHORS(ALL("tokens") ALL("scaled") ALL("shares") ALL("grad:shares") ALL("u") ALL("erf") ALL("grad:erf")           \
                ALL("grad:gelu") ALL("k") ALL("grad:embedding") ALL("embedding") ANCHOR("y", "sum"))

Test(anchors, inside_attention_and_gelu_they_change_no_bit) {
    test_job_files(&TRANSFORMER);
    EXPECT_SAME_ON(INSIDE_TRANSFORMER, {3}, {4, SHARDS(2) SLICED}, {4, STAGES(2) RECOMPUTE UNSHARDED},
                   {4, STAGES(4) SCHEDULE("zero_bubble")});
    test_train(1, "plain", "");
    cr_expect(test_same_training("plain", "alone"));
    expect_softmax(anchor("alone", "scaled"), anchor("alone", "shares"));
    expect_inside_of_gelu(anchor("alone", "u"), anchor("alone", "erf"), anchor("alone", "grad:gelu"),
                          anchor("alone", "grad:erf"));
}

Test(anchors, around_convolutions_and_running_statistics_they_change_no_bit) {
    test_job_files(&NORMALIZED_NETWORK);
    EXPECT_SAME_ON(ANCHORS(ALL("c1") ALL("n1") ALL("grad:d1") ALL("grad:x") ALL("var2") ANCHOR("grad:w2", "sum")),
                   {6, STAGES(3) RECOMPUTE});
    test_train(1, "plain", "");
    cr_expect(test_same_training("plain", "alone"));
    Floats history = anchor("alone", "var2"), last = test_weight("alone/weights.safetensors", "var2");
    cr_expect_eq(test_difference(history.values + history.count - last.count, last.values, last.count), 0);
    cr_expect_gt(test_difference(history.values, last.values, last.count), 0);
}

Test(anchors, refusals) {
    static const struct {
        const char *flags, *words[4];
    } cases[] = {
        {ANCHORS(ANCHOR("shores", "all")), {"anchors", "shores"}},
        {ANCHORS(ANCHOR("grad:tokens", "all")), {"tokens", "gradient"}},
        {ANCHORS(ANCHOR("grad:up", "all")) SET("model.frozen=[\"up\"]"), {"\"up\"", "not trained"}},
    };
    test_job_files(&TRANSFORMER);
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error_with(test_run(1, "tutti train job.cfg %s", cases[i].flags), 2, cases[i].words);
}

Test(anchors, names_that_would_share_a_file_get_their_own_as_outputs_do) {
    static const char *const folders[] = {"run/anchors", "run/predictions", "out"};
    test_job_files(&(TestJob){"g (float[N,3] x) => (\"予測\", \"確率\", \"予測\") <float[3,3] w> {"
                              "  \"予測\" = MatMul(x, w)  \"確率\" = Neg(\"予測\") }",
                              {{"x", SHAPE(3)}, {"t", SHAPE(3)}},
                              "kind = \"mse\"; target = \"t\";"});
    test_train(2, "run", ANCHORS(ALL("予測") ANCHOR("確率", "all")));
    assert_status(test_run(2, "tutti predict job.cfg"), 0);
    assert_status(test_run(1, "tutti run model.onnx --input x=x.npy --output out"), 0);
    for (int i = 0; i < COUNT_OF(folders); i++) {
        Floats plain = test_array(path_join(test_arena(), folders[i], "予測.npy"));
        Floats negated = test_array(path_join(test_arena(), folders[i], "確率.npy"));
        cr_expect(plain.values[0] != 0 && negated.values[0] == -plain.values[0], "%s", folders[i]);
    }
    test_train(1, "run", "--overwrite");
    cr_expect(!file_exists(test_path("run/anchors")) && !file_exists(test_path("run/predictions")));
}

// y = (n * g + h) * k + z, under the sum of y. So n's gradient is g * k.
Test(anchors, a_gradient_inside_a_merged_norm_is_the_true_one) {
    test_job_files(&(TestJob){
        "g (float[N,2,3] x) => (loss) <float[2] one = {1, 1}, float[2] zero = {0, 0}, float[2,1] g = {2, 3}, "
        "float[2,1] h,"
        " float[2,1] k = {5, 7}, float[2,1] z> {"
        "  n = InstanceNormalization(x, one, zero)  a = Mul(n, g)  b = Add(a, h)  c = Mul(b, k)  y = Add(c, z)"
        "  loss = ReduceSum<keepdims = 0>(y) }",
        {{"x", SHAPE(2, 3)}},
        "kind = \"output\";"});
#define OF_FIRST_STEP                                                                                                  \
    SET("anchors=({name=\"grad:n\"; kind=\"final\";})") SET("train.steps=1") SET("batch.micro=16") " --overwrite"
    static const char *const flags[] = {OF_FIRST_STEP, OF_FIRST_STEP SET("model.trainable=z")};
    for (int i = 0; i < COUNT_OF(flags); i++) {
        test_train(1, "run", flags[i]);
        Floats gradient = anchor("run", "grad:n");
        cr_assert_eq(gradient.count, 16 * 2 * 3);
        for (int j = 0; j < gradient.count; j++)
            cr_assert_eq(gradient.values[j], j / 3 % 2 ? 21 : 10, "%d of %d", j, i);
    }
}
