#include "tests/support/graphs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/compiler.h"
#include "runtime/executor.h"
#include "tests/support/onnx_text.h"

// No option may change a bit, so every model runs with each of these.
static const StageOptions variants[] = {
    {.in_place = true, .outline = true, .verify = true},
    {.several_in_flight = true, .defer_weight_gradients = true, .recompute = true, .verify = true},
};

// A model, ready to run. For training, its loss is the squared distance of the first output from a target.
typedef struct Bench {
    Model model;
    Compiled compiled;
    Stage stage;
    Device *device;
    Executor executor;
} Bench;

static GraphRequest training_request(const Model *model) {
    static const Feed target = {"(target)"};
    static const LossSpec loss = {LOSS_MSE, .target = "(target)"};
    bool *trainable = ARENA_NEW(test_arena(), bool, model->parameters.count);
    for (int i = 0; i < model->parameters.count; i++)
        trainable[i] = strncmp(model->parameters.items[i].name, "const", strlen("const")) != 0;
    return (GraphRequest){MODE_TRAIN, 1, &target, 1, &loss, trainable, model->outputs.items, 1, .verify = true};
}

// Exactly that size, for the sanitizer, and full of NaN.
static void *poisoned(int64_t bytes) { return memset(allocate((size_t)bytes, 1), 0xFF, (size_t)bytes); }

static Error *bind_slots(Bench *bench) {
    void **slots = bench->executor.slots;
    slots[SLOT_FRAME] = poisoned(bench->stage.frame_bytes);
    slots[SLOT_SCRATCH] = poisoned(bench->stage.scratch_bytes);
    slots[SLOT_RESULTS] = poisoned(bench->stage.result_bytes);
    slots[SLOT_STREAMS] = allocate((size_t)bench->stage.stream_bytes, 1);
    StepSettings *settings = slots[SLOT_SETTINGS] = allocate(1, sizeof *settings + sizeof(float));
    settings->loss_weights[0] = 1;
    for (int i = 0; i < bench->model.parameters.count; i++) {
        const TensorRef *value = &bench->model.parameters.items[i].value;
        int64_t count = shape_count(value->shape);
        for (int slot = variable_slot(i); slot < variable_slot(i + 1); slot++)
            slots[slot] = allocate((size_t)count, sizeof(float));
        TRY(tensor_ref_read(value, 0, count, DTYPE_F32, slots[variable_slot(i)]));
    }
    return NULL;
}

// Close the bench even after an error.
static Error *bench_open(Bench *bench, const char *path, Mode mode, const StageOptions *options) {
    *bench = (Bench){0};
    TRY(model_open(path, &bench->model));
    GraphRequest request =
        mode == MODE_TRAIN ? training_request(&bench->model) : (GraphRequest){mode, 1, .verify = true};
    TRY(compile_model(&bench->model, &request, &bench->compiled));
    TRY(compile_place(&bench->compiled, &(Placement){.stages = 1}));
    TRY(compile_stage(&bench->compiled, options, &bench->stage));
    TRY(cpu_device_create(1, NULL, &bench->device));
    TRY(executor_open(&bench->executor, bench->device, &bench->stage.executable));
    return bind_slots(bench);
}

static void bench_close(Bench *bench) {
    for (int slot = SLOT_FRAME; bench->executor.slots && slot < bench->stage.executable.slot_count; slot++)
        free(bench->executor.slots[slot]);
    executor_close(&bench->executor);
    device_destroy(bench->device);
    stage_free(&bench->stage);
    compiled_free(&bench->compiled);
    model_close(&bench->model);
}

// The value lies in the bench, until its next run.
static TensorRef bench_result(const Bench *bench, ResultKind kind, int index) {
    const Result *result = compiled_result(&bench->compiled, kind, index);
    cr_assert_not_null(result);
    return (TensorRef){result->dtype, result->shape, (char *)bench->executor.slots[SLOT_RESULTS] + result->offset};
}

static size_t bytes_of(const TensorRef *tensor) {
    return (size_t)(shape_count(tensor->shape) * dtype_size(tensor->dtype));
}

static Error *predict(const char *path, const StageOptions *options, TensorRef **outputs) {
    Bench bench;
    Error *error = bench_open(&bench, path, MODE_PREDICT, options);
    if (!error) error = executor_run(&bench.executor, PHASE_FORWARD);
    *outputs = ARENA_NEW(test_arena(), TensorRef, bench.model.outputs.count);
    for (int i = 0; i < bench.model.outputs.count && !error; i++) {
        TensorRef *output = &(*outputs)[i];
        *output = bench_result(&bench, RESULT_OUTPUT, i);
        output->data = arena_copy(test_arena(), output->data, bytes_of(output));
    }
    bench_close(&bench);
    return error;
}

Error *test_outputs(const char *text, TensorRef **outputs) {
    const char *path = test_model("graph.onnx", text);
    TensorRef *others;
    TRY(predict(path, &variants[0], outputs));
    TRY(predict(path, &variants[1], &others));
    cr_expect(!memcmp(others->data, (*outputs)->data, bytes_of(others)), "options change the output of %s", text);
    return NULL;
}

// Reports the error without ending the test, so that a table goes on to its next row.
static bool succeeded(Error *error, const char *text) {
    if (!error) return true;
    cr_expect_fail("%s\nin %s", error->message, text);
    error_free(error);
    return false;
}

static bool is_near(double got, double expected) {
    if (!isfinite(expected)) return isnan(expected) ? isnan(got) : got == expected;
    return fabs(got - expected) <= 1e-5 * fmax(1, fabs(expected));
}

void expect_output(const char *text, const char *shape, const char *values) {
    TensorRef *output;
    if (!succeeded(test_outputs(text, &output), text)) return;
    int64_t count = shape_count(output->shape);
    double *got = ARENA_NEW(test_arena(), double, count);
    dtype_convert(got, DTYPE_F64, output->data, output->dtype, count);
    bool same = !strcmp(shape_text(output->shape).chars, shape);
    const char *next = values;
    Text shown = {0};
    for (int64_t i = 0; i < count; i++) {
        char *end;
        same &= is_near(got[i], strtod(next, &end)) && end != next;
        next = end;
        text_add(&shown, " %.7g", got[i]);
    }
    cr_expect(same && !*next, "got %s%s, not %s %s\nfrom %s", shape_text(output->shape).chars, text_chars(&shown),
              shape, values, text);
    text_free(&shown);
}

void expect_model_refusal(const char *text, const char *words) {
    TensorRef *outputs;
    expect_refusal(test_outputs(text, &outputs), words);
}

const char *test_training_listing(const char *text) {
    Bench bench;
    Text listing = {0};
    if (succeeded(bench_open(&bench, test_model("graph.onnx", text), MODE_TRAIN, &variants[0]), text))
        stage_print(&bench.stage, &listing);
    bench_close(&bench);
    const char *chars = arena_format(test_arena(), "%s", text_chars(&listing));
    text_free(&listing);
    return chars;
}

Error *test_training_placement(const char *text, int stages) {
    Model model;
    Compiled compiled;
    assert_ok(model_open(test_model("graph.onnx", text), &model));
    GraphRequest request = training_request(&model);
    Error *error = compile_model(&model, &request, &compiled);
    if (!error) error = compile_place(&compiled, &(Placement){.stages = stages});
    compiled_free(&compiled);
    model_close(&model);
    return error;
}

static double weighted_sum(Bench *bench, const float *weights) {
    assert_ok(executor_run(&bench->executor, PHASE_FORWARD));
    TensorRef y = bench_result(bench, RESULT_ANCHOR, 0);
    double sum = 0;
    for (int64_t i = 0; i < shape_count(y.shape); i++) sum += (double)weights[i] * ((const float *)y.data)[i];
    return sum;
}

// Sets the target so that the loss's gradient at the output is `weights`.
static void find_gradients(Bench *bench, const float *weights) {
    assert_ok(executor_run(&bench->executor, PHASE_FORWARD));
    TensorRef y = bench_result(bench, RESULT_ANCHOR, 0);
    float *target = bench->executor.slots[SLOT_STREAMS];
    for (int64_t i = 0; i < shape_count(y.shape); i++) target[i] = ((const float *)y.data)[i] - weights[i] / 2;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(executor_run(&bench->executor, phase));
}

static float gradient_at(const Bench *bench, int parameter, int64_t element) {
    float sum = 0;
    for (GradientTree tree = 0; tree < TREE_COUNT; tree++)
        sum += ((const float *)bench->executor.slots[gradient_slot(parameter, tree)])[element];
    return sum;
}

static double central_difference(Bench *bench, float *value, const float *weights) {
    const float step = 0x1p-9F, middle = *value;
    *value = middle + step;
    double above = weighted_sum(bench, weights);
    *value = middle - step;
    double below = weighted_sum(bench, weights);
    *value = middle;
    return (above - below) / (2 * step);
}

static void check_parameter(Bench benches[2], int index, const float *weights, const char *text) {
    const Parameter *parameter = &benches->model.parameters.items[index];
    float *values = benches->executor.slots[variable_slot(index)];
    for (int64_t i = 0; i < shape_count(parameter->value.shape); i++) {
        double got = gradient_at(benches, index, i), other = gradient_at(&benches[1], index, i);
        double expected = central_difference(benches, &values[i], weights);
        if (got == other && fabs(got - expected) <= 2e-3 * (1 + fabs(expected))) continue;
        cr_expect_fail("the gradient of %s[%ld] is %.9g (%.9g with other options), and differences give %g\nin %s",
                       parameter->name, (long)i, got, other, expected, text);
        return;
    }
}

void expect_gradients(const char *text) {
    const char *path = test_model("graph.onnx", text);
    Bench benches[COUNT_OF(variants)] = {0};
    bool opened = true;
    for (int i = 0; i < COUNT_OF(variants); i++)
        opened = opened && succeeded(bench_open(&benches[i], path, MODE_TRAIN, &variants[i]), text);
    if (opened) {
        const float *weights = test_floats(shape_count(bench_result(benches, RESULT_ANCHOR, 0).shape));
        for (int i = 0; i < COUNT_OF(variants); i++) find_gradients(&benches[i], weights);
        for (int i = 0; i < benches->model.parameters.count; i++)
            if (benches->compiled.request.trainable[i]) check_parameter(benches, i, weights, text);
    }
    for (int i = 0; i < COUNT_OF(variants); i++) bench_close(&benches[i]);
}
