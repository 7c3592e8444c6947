// tutti_model.h, beside `tutti predict` and beside values that are worked out by hand. MPI never starts here.
#include <fenv.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/npy.h"
#include "orchestrator/tutti_model.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(inference, .timeout = 300);

#define OK(model, call) cr_assert_eq(call, TUTTI_OK, "%s", tutti_model_message(model))
#define REFUSED(model, call, words)                                                                                    \
    cr_expect((call) == TUTTI_BAD_INPUT && strstr(tutti_model_message(model), words), "\"%s\" lacks \"%s\"",           \
              tutti_model_message(model), words)

static tutti_model *load(const char *onnx, const char *weights, int threads) {
    tutti_model *model;
    OK(model, tutti_model_load(test_path(onnx), weights ? test_path(weights) : NULL, threads, &model));
    return model;
}

static tutti_model *load_text(const char *text) {
    test_model("text.onnx", text);
    return load("text.onnx", NULL, 1);
}

static tutti_status run_floats(tutti_model *model, const float *x, int64_t rows, int64_t width, float *y) {
    tutti_buffer output = {y, TUTTI_FLOAT32, rows * tutti_model_output(model, 0)->row_elements};
    return tutti_model_run(model, &(tutti_array){x, TUTTI_FLOAT32, 2, {rows, width}}, 1, &output, 1);
}

static void train_and_predict(const TestJob *job, const char *flags) {
    test_job_files(job);
    test_train(1, "run", arena_format(test_arena(), " --overwrite %s", flags));
    assert_status(test_run(1, "tutti predict job.cfg %s", flags), 0);
}

// Runs that many eval samples, drawn at random.
static void expect_predictions(tutti_model *model, const char *stream, int64_t rows) {
    TensorRef stored;
    assert_ok(npy_load(test_arena(), test_path(arena_format(test_arena(), "%s-eval.npy", stream)), &stored));
    Floats predicted = test_array("run/predictions/y.npy");
    int64_t in_elements = shape_count(stored.shape) / TEST_EVAL_SAMPLES, elements = predicted.count / TEST_EVAL_SAMPLES;
    int64_t in_bytes = in_elements * dtype_size(stored.dtype);
    char *x = ARENA_NEW(test_arena(), char, in_bytes *rows);
    float *y = ARENA_NEW(test_arena(), float, elements *rows + 1);
    float *expected = ARENA_NEW(test_arena(), float, elements *rows + 1);
    for (int64_t row = 0; row < rows; row++) {
        int64_t sample = test_below(TEST_EVAL_SAMPLES);
        assert_ok(tensor_ref_read(&stored, sample * in_elements, in_elements, stored.dtype, x + row * in_bytes));
        memcpy(expected + row * elements, predicted.values + sample * elements, (size_t)elements * sizeof *y);
    }
    y[elements * rows] = expected[elements * rows] = 77; // which must not be written over
    tutti_array input = {x, stored.dtype == DTYPE_F32 ? TUTTI_FLOAT32 : TUTTI_INT64, (int)stored.shape.rank, {rows}};
    for (int axis = 1; axis < input.axes; axis++) input.shape[axis] = stored.shape.dims[axis];
    OK(model, tutti_model_run(model, &input, 1, &(tutti_buffer){y, TUTTI_FLOAT32, rows * elements}, 1));
    cr_expect(!memcmp(y, expected, (size_t)(rows * elements + 1) * sizeof *y), "%s, %d rows", stream, (int)rows);
}

#define CLASSIFIES "kind = \"cross_entropy\"; target = \"label\";"
// Its products have several blocks of depth and of columns, and weights in both orders.
static const TestJob WIDE = {"g (float[N,5] x) => (y) <float[5,401] w1, float[403,401] w2, float[403,3] w3> {"
                             "  h = MatMul(x, w1)  a = Gemm<transB = 1>(h, w2)  y = MatMul(a, w3) }",
                             {{"x", {1, {5}}}, {"label", .classes = 3}},
                             CLASSIFIES};
static const TestJob FIXED = {"g (float[2,6] x) => (float[2,3] y) <float[6,3] w> { y = MatMul(x, w) }",
                              {{"x", {1, {6}}}, {"label", .classes = 3}},
                              CLASSIFIES};

Test(inference, any_number_of_rows_has_the_bits_of_predict) {
    static const TestJob *const jobs[] = {&PERCEPTRON, &NORMALIZED_NETWORK, &TRANSFORMER, &WIDE, &FIXED};
    static const int64_t counts[] = {0, 1, 2, 3, 7, 11, 40, 200, 1001};
    for (int j = 0; j < COUNT_OF(jobs); j++) {
        train_and_predict(jobs[j], "");
        tutti_model *models[] = {load("run/model.onnx", NULL, 1), load("model.onnx", "run/weights.safetensors", 3)};
        for (int m = 0; m < COUNT_OF(models); m++) {
            for (int i = 0; i < COUNT_OF(counts); i++)
                expect_predictions(models[m], jobs[j]->streams[0].name, counts[i]);
            cr_expect_null(tutti_model_next_warning(models[m]));
            tutti_model_free(models[m]);
        }
    }
}

Test(inference, every_instruction_set_and_device_gives_those_bits) {
    static const char *const sets[] = {"baseline", "avx2", "avx512", "neon"};
    train_and_predict(&WIDE, "");
    setenv("TUTTI_DEVICE", "deferring", true);
    tutti_model *model = load("run/model.onnx", NULL, 1);
    expect_predictions(model, "x", 16);
    tutti_model_free(model);
    unsetenv("TUTTI_DEVICE");
    int tried = 0;
    for (int i = 0; i < COUNT_OF(sets); i++) {
        setenv("TUTTI_INSTRUCTION_SET", sets[i], true);
        if (tutti_model_load(test_path("run/model.onnx"), NULL, 1, &model) == TUTTI_OK) {
            expect_predictions(model, "x", 16); // as 12, 3 and 1
            tried++;
        }
        tutti_model_free(model);
    }
    cr_expect_gt(tried, 0);
}

Test(inference, weights_may_be_trained_constants_or_a_part) {
    const TestJob job = {"g (float[N,3] x) => (y) <float[3,3] w> {"
                         "  gain = Constant<value = float {2}>()  h = MatMul(x, w)  y = Mul(h, gain) }",
                         {{"x", {1, {3}}}, {"label", .classes = 3}},
                         CLASSIFIES};
    train_and_predict(&job, SET("model.trainable=[\"w\", \"gain\"]"));
    cr_assert_neq(test_weight("run/weights.safetensors", "gain").values[0], 2);
    tutti_model *model = load("model.onnx", "run/weights.safetensors", 1);
    expect_predictions(model, "x", 5);
    tutti_model_free(model);

    test_job_files(&PERCEPTRON);
    test_save_weight("part.safetensors", "b3", SHAPE(3), test_floats(3));
    model = load("model.onnx", "part.safetensors", 1);
    cr_expect(strstr(tutti_model_next_warning(model), "replaces 1 of 6 weights"));
    cr_expect_null(tutti_model_next_warning(model));
    tutti_model_free(model);
    test_save_weight("part.safetensors", "b3", SHAPE(4), test_floats(4));
    REFUSED(model, tutti_model_load(test_path("model.onnx"), test_path("part.safetensors"), 1, &model), "float32[4]");
    tutti_model_free(model);
}

static const char LOOKUP[] = "g (int64[N,T] ids, float[N,1] scale) => (picked, total, doubled)"
                             "<float[4] table = {10, 20, 30, 40}> {"
                             "  found = Gather(table, ids)  picked = Mul(found, scale)"
                             "  total = ReduceSum<keepdims = 0>(picked)  doubled = Add(ids, ids) }";

// More lengths than the model keeps programs for, and then the first again.
Test(inference, several_inputs_and_outputs_with_an_open_axis) {
    enum { ROWS = 5, LONGEST = 35 };
    tutti_model *model = load_text(LOOKUP);
    const tutti_port *ids_port = tutti_model_input(model, 0);
    cr_expect(!strcmp(ids_port->name, "ids") && ids_port->type == TUTTI_INT64 && ids_port->axes == 2);
    cr_expect(ids_port->shape[1] == -1 && ids_port->row_elements == -1);
    cr_expect_eq(tutti_model_input(model, 1)->row_elements, 1);
    cr_expect(!tutti_model_input(model, 2) && !tutti_model_input(model, -1) && !tutti_model_output(model, 0));
    for (int turn = 0; turn <= LONGEST; turn++) {
        int length = 1 + turn % LONGEST;
        int32_t ids[ROWS * LONGEST];
        int64_t doubled[ROWS * LONGEST];
        double scale[ROWS] = {1, 2, 3, 4, 5}, picked[ROWS * LONGEST];
        for (int i = 0; i < ROWS * length; i++) ids[i] = (int32_t)test_below(4);
        tutti_array inputs[] = {{ids, TUTTI_INT32, 2, {ROWS, length}}, {scale, TUTTI_FLOAT64, 2, {ROWS, 1}}};
        tutti_buffer outputs[] = {{picked, TUTTI_FLOAT64, COUNT_OF(picked)}, {doubled, TUTTI_INT64, COUNT_OF(doubled)}};
        if (turn % 2) OK(model, tutti_model_prepare(model, inputs, 2));
        if (turn % 2) cr_expect_eq(tutti_model_output(model, 0)->row_elements, length);
        OK(model, tutti_model_run(model, inputs, 2, outputs, 2));
        for (int i = 0; i < ROWS * length; i++)
            cr_assert(picked[i] == 10 * (ids[i] + 1) * scale[i / length] && doubled[i] == 2L * ids[i]);
    }
    cr_expect_str_eq(tutti_model_output(model, 1)->name, "doubled");
    cr_expect(strstr(tutti_model_next_warning(model), "\"total\" is left out"));

    test_model("other.onnx", LOOKUP);
    cr_assert(!rename(test_path("other.onnx"), test_path("text.onnx")));
    tutti_array longer[] = {{NULL, TUTTI_INT32, 2, {1, 99}}, {NULL, TUTTI_FLOAT32, 2, {1, 1}}};
    REFUSED(model, tutti_model_prepare(model, longer, 2), "has changed");
    tutti_model_free(model);
}

Test(inference, each_mistake_in_a_call_is_explained) {
    static int64_t ids[6] = {0, 1, 2, 3, 0, 1}, stray[6] = {0, 1, 2, 3, 4, 1}, doubled[6];
    static float scale[3] = {1, 1, 1}, picked[6];
#define IDS                                                                                                            \
    {                                                                                                                  \
        ids, TUTTI_INT64, 2, { 3, 2 }                                                                                  \
    }
#define SCALE                                                                                                          \
    {                                                                                                                  \
        scale, TUTTI_FLOAT32, 2, { 3, 1 }                                                                              \
    }
    static const struct {
        const char *words;
        tutti_array inputs[2];
        tutti_buffer outputs[2];
    } cases[] = {
        {"input \"ids\": the array holds float32", {{ids, TUTTI_FLOAT32, 2, {3, 2}}, SCALE}},
        {"7 is not a tutti_type", {{ids, (tutti_type)7, 2, {3, 2}}, SCALE}},
        {"has 0 axes", {{ids, TUTTI_INT64}, SCALE}},
        {"no array has the shape [-3,2]", {{ids, TUTTI_INT64, 2, {-3, 2}}, SCALE}},
        {"is [3], and the model takes [-1,1]", {IDS, {scale, TUTTI_FLOAT32, 1, {3}}}},
        {"is [3,2], and the model takes [-1,1]", {IDS, {scale, TUTTI_FLOAT32, 2, {3, 2}}}},
        {"it has 2 rows, and \"ids\" has 3", {IDS, {scale, TUTTI_FLOAT32, 2, {2, 1}}}},
        {"\"scale\": its values are NULL", {IDS, {NULL, TUTTI_FLOAT32, 2, {3, 1}}}},
        {"one of rows 0 to 2: node \"make_found\"", {{stray, TUTTI_INT64, 2, {3, 2}}, SCALE}},
        {"room for 5 elements, and there are 3 rows of 2", {IDS, SCALE}, {{picked, TUTTI_FLOAT32, 5}}},
        {"output \"picked\": its buffer is NULL", {IDS, SCALE}, {{NULL, TUTTI_FLOAT32, 6}}},
        {"float32, which does not go into a buffer of int32", {IDS, SCALE}, {{picked, TUTTI_INT32, 6}}},
        {"int64, which does not go into a buffer of int32", {IDS, SCALE}, {{0}, {doubled, TUTTI_INT32, 6}}},
        {"overlaps the input \"ids\"", {IDS, SCALE}, {{ids + 1, TUTTI_FLOAT32, 6}}},
        {"overlaps that of \"picked\"", {IDS, SCALE}, {{doubled, TUTTI_FLOAT32, 6}, {doubled, TUTTI_INT64, 6}}},
    };
    tutti_model *model = load_text(LOOKUP);
    for (int i = 0; i < COUNT_OF(cases); i++)
        REFUSED(model, tutti_model_run(model, cases[i].inputs, 2, cases[i].outputs, 2), cases[i].words);
    const tutti_array inputs[] = {IDS, SCALE};
    const tutti_buffer in_place[] = {{0}, {ids, TUTTI_INT64, 6}};
    REFUSED(model, tutti_model_run(model, inputs, 1, in_place, 2), "1 input, and the model has 2: \"ids\", \"scale\"");
    REFUSED(model, tutti_model_run(model, inputs, 2, in_place, 3), "3 outputs");
    REFUSED(model, tutti_model_run(model, NULL, 2, in_place, 2), "inputs is NULL");
    REFUSED(model, tutti_model_run(model, inputs, 2, NULL, 2), "outputs is NULL");
    REFUSED(NULL, tutti_model_run(NULL, inputs, 2, in_place, 2), "the model is NULL");
    OK(model, tutti_model_run(model, inputs, 2, in_place, 2));
    cr_expect(ids[3] == 6 && !*tutti_model_message(model));
    tutti_model_free(model);

    model = load_text("g (uint8[N] x) => (y) { y = Identity(x) }");
    tutti_array wide = {(int32_t[]){255, 256}, TUTTI_INT32, 1, {2}};
    REFUSED(model, tutti_model_run(model, &wide, 1, &(tutti_buffer){0}, 1), "row 1 has 256, and the model takes uint8");
    tutti_model_free(model);
}

Test(inference, models_without_independent_rows_are_refused) {
    static const struct {
        const char *text, *words;
    } cases[] = {
        {"g (float[N,3] x) => (y) { y = Softmax<axis = 0>(x) }", "\"make_y\" lets the rows affect each other"},
        {"g (float[4,3] x) => (y) { m = ReduceMean<axes = [0]>(x)  y = Sub(x, m) }", "\"make_m\" lets the rows"},
        {"g (float[N,3] x) => (y) { m = ReduceMean<axes = [0]>(x)  s = Shape(x)  y = Expand(m, s) }", "lets the rows"},
        {"g (float[N,6] x) => (y) { y = Transpose(x) }", "no output has a first axis that counts the rows"},
        {"g (float[N,3] x, float t) => (y) { y = Mul(x, t) }", "the input \"t\" is []"},
        {"g (float[2,3] x, float[3] b) => (y) { y = Add(x, b) }", "the input \"b\" is [3]"},
        {"g () => (y) <float[3] w> { y = Relu(w) }", "has no input"},
        {"g (float[N,3] x) => (y) { y = Nonsense(x) }", "Nonsense"},
    };
    tutti_model *model;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        REFUSED(model, tutti_model_load(test_model("bad.onnx", cases[i].text), NULL, 1, &model), cases[i].words);
        cr_expect(!tutti_model_input(model, 0) && !tutti_model_output(model, 0));
        REFUSED(model, tutti_model_prepare(model, &(tutti_array){0}, 1), "not loaded");
        tutti_model_free(model);
    }
    REFUSED(model, tutti_model_load(NULL, NULL, 1, &model), "is NULL");
    tutti_model_free(model);
    REFUSED(model, tutti_model_load(test_path("bad.onnx"), NULL, -1, &model), "-1 threads");
    tutti_model_free(model);
}

Test(inference, models_that_allow_only_some_numbers_of_rows_take_any) {
    static const char *const texts[] = {
        "g (float[N,2] x) => (y) <int64[2] baked = {1, 2}> { r = Reshape(x, baked)  y = Neg(r) }",
        "g (float[N,2] x) => (y) { s = Squeeze(x)  t = Transpose<perm = [1, 0]>(s)  u = Transpose(t)  y = Neg(u) }",
    };
    for (int i = 0; i < COUNT_OF(texts); i++) {
        tutti_model *model = load_text(texts[i]);
        float *x = test_floats(8), y[8];
        OK(model, run_floats(model, x, 4, 2, y));
        for (int k = 0; k < COUNT_OF(y); k++) cr_expect_eq(y[k], -x[k], "model %d", i);
        tutti_model_free(model);
    }
}

Test(inference, the_callers_floating_point_state_neither_counts_nor_changes) {
    const double x[] = {1 + 0x1p-30, 0};
    float y[2];
    test_model("text.onnx", "g (float[N] x) => (y) { y = Reciprocal(x) }");
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_DIVBYZERO | FE_INVALID);
    int traps = fegetexcept();
    tutti_model *model = load("text.onnx", NULL, 2);
    tutti_status status =
        tutti_model_run(model, &(tutti_array){x, TUTTI_FLOAT64, 1, {2}}, 1, &(tutti_buffer){y, TUTTI_FLOAT32, 2}, 1);
    bool is_kept = fegetround() == FE_UPWARD && fegetexcept() == traps && !fetestexcept(FE_DIVBYZERO);
    fesetenv(FE_DFL_ENV);
    cr_expect(!status && is_kept && y[0] == 1 && isinf(y[1]));
    tutti_model_free(model);
}

Test(inference, running_takes_no_more_memory) {
    test_job_files(&PERCEPTRON);
    tutti_model *model = load("model.onnx", NULL, 1);
    float *x = test_floats(6L * 300), *y = test_floats(3L * 300);
    size_t before = mallinfo2().uordblks;
    int failures = 0;
    for (int rows = 1; rows <= 300; rows += 13) failures += run_floats(model, x, rows, 6, y) != TUTTI_OK;
    size_t after = mallinfo2().uordblks;
    cr_expect(!failures && after == before);
    tutti_model_free(model);
}

typedef struct Caller {
    pthread_t thread;
    const char *path;
    tutti_model *shared;
    const float *x, *expected;
    int mistakes;
} Caller;

static void *call_two_models(void *argument) {
    Caller *caller = argument;
    tutti_model *own;
    caller->mistakes = tutti_model_load(caller->path, NULL, 1, &own) != TUTTI_OK;
    for (int turn = 0; turn < 200 && !caller->mistakes; turn++) {
        int64_t first = turn % TEST_EVAL_SAMPLES, rows = TEST_EVAL_SAMPLES - first;
        float y[3 * TEST_EVAL_SAMPLES];
        caller->mistakes += run_floats(turn % 2 ? own : caller->shared, caller->x + 6 * first, rows, 6, y) != TUTTI_OK;
        caller->mistakes += memcmp(y, caller->expected + 3 * first, (size_t)(3 * rows) * sizeof *y) != 0;
    }
    tutti_model_free(own);
    return NULL;
}

Test(inference, threads_run_their_own_models_and_a_shared_one) {
    train_and_predict(&PERCEPTRON, "");
    Caller callers[4], like = {.path = test_path("run/model.onnx"),
                               .shared = load("run/model.onnx", NULL, 2),
                               .x = test_array("x-eval.npy").values,
                               .expected = test_array("run/predictions/y.npy").values};
    for (int i = 0; i < COUNT_OF(callers); i++) {
        callers[i] = like;
        cr_assert(!pthread_create(&callers[i].thread, NULL, call_two_models, &callers[i]));
    }
    for (int i = 0; i < COUNT_OF(callers); i++) {
        pthread_join(callers[i].thread, NULL);
        cr_expect_eq(callers[i].mistakes, 0);
    }
    tutti_model_free(like.shared);
}

Test(inference, fortran_gives_the_bits_of_predict) {
    train_and_predict(&PERCEPTRON, "");
    test_model("lookup.onnx", LOOKUP);
    assert_status(test_run(1, "fortran_inference_check"), 0);
}
