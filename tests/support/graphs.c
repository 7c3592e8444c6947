#include "tests/support/graphs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/rig.h"

// No option may change a bit, so every model runs with each of these.
static const StageOptions variants[] = {
    {.in_place = true, .outline = true},
    {.several_in_flight = true, .defer_weight_gradients = true, .recompute = true},
};

static RigSetup training_with(StageOptions options) {
    return (RigSetup){MODE_TRAIN, .options = options, .fits_target = true};
}

static size_t bytes_of(const TensorRef *tensor) {
    return (size_t)(shape_count(tensor->shape) * dtype_size(tensor->dtype));
}

static Error *predict(const char *text, StageOptions options, TensorRef **outputs) {
    Rig rig;
    Error *error = rig_open(&rig, text, (RigSetup){MODE_PREDICT, .options = options});
    if (!error) error = rig_run_phase(&rig, PHASE_FORWARD);
    *outputs = ARENA_NEW(test_arena(), TensorRef, rig.model.outputs.count);
    for (int i = 0; i < rig.model.outputs.count && !error; i++) {
        TensorRef *output = &(*outputs)[i];
        *output = rig_tensor(&rig, compiled_result(&rig.compiled, RESULT_OUTPUT, i));
        output->data = arena_copy(test_arena(), output->data, bytes_of(output));
    }
    rig_close(&rig);
    return error;
}

Error *test_outputs(const char *text, TensorRef **outputs) {
    TensorRef *others;
    TRY(predict(text, variants[0], outputs));
    TRY(predict(text, variants[1], &others));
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
    Rig rig;
    Text listing = {0};
    if (succeeded(rig_compile(&rig, text, training_with(variants[0])), text)) stage_print(rig.stages, &listing);
    rig_close(&rig);
    return kept_text(&listing);
}

static TensorRef first_output(Rig *rig) {
    assert_ok(rig_run_phase(rig, PHASE_FORWARD));
    return rig_tensor(rig, compiled_result(&rig->compiled, RESULT_ANCHOR, 0));
}

static double weighted_sum(Rig *rig, const float *weights) {
    TensorRef y = first_output(rig);
    double sum = 0;
    for (int64_t i = 0; i < shape_count(y.shape); i++) sum += (double)weights[i] * ((const float *)y.data)[i];
    return sum;
}

// Sets the target so that the loss's gradient at the output is `weights`.
static void find_gradients(Rig *rig, const float *weights) {
    TensorRef y = first_output(rig);
    float *target = rig->slots[0][SLOT_STREAMS];
    for (int64_t i = 0; i < shape_count(y.shape); i++) target[i] = ((const float *)y.data)[i] - weights[i] / 2;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(rig_run_phase(rig, phase));
}

static float gradient_at(const Rig *rig, int parameter, int64_t element) {
    float sum = 0;
    for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
        sum += ((const float *)rig->slots[0][gradient_slot(parameter, kind)])[element];
    return sum;
}

static double central_difference(Rig *rig, float *value, const float *weights) {
    const float step = 0x1p-9F, middle = *value;
    *value = middle + step;
    double above = weighted_sum(rig, weights);
    *value = middle - step;
    double below = weighted_sum(rig, weights);
    *value = middle;
    return (above - below) / (2 * step);
}

static void check_parameter(Rig rigs[2], int index, const float *weights, const char *text) {
    const Parameter *parameter = &rigs->model.parameters.items[index];
    float *values = rigs->slots[0][variable_slot(index)];
    for (int64_t i = 0; i < shape_count(parameter->value.shape); i++) {
        double got = gradient_at(rigs, index, i), other = gradient_at(&rigs[1], index, i);
        double expected = central_difference(rigs, &values[i], weights);
        if (got == other && fabs(got - expected) <= 2e-3 * (1 + fabs(expected))) continue;
        cr_expect_fail("the gradient of %s[%ld] is %.9g (%.9g with other options), and differences give %g\nin %s",
                       parameter->name, (long)i, got, other, expected, text);
        return;
    }
}

static void check_parameters(Rig rigs[2], const float *weights, const char *text) {
    const Model *model = &rigs->model;
    int64_t checked = 0;
    for (int i = 0; i < model->parameters.count; i++) {
        if (!rigs->compiled.request.trainable[i]) continue;
        check_parameter(rigs, i, weights, text);
        checked += shape_count(model->parameters.items[i].value.shape);
    }
    cr_expect(checked, "no value has its gradient checked in %s", text);
    for (int i = 0; i < model->constants.count; i++) {
        const Parameter *constant = &model->constants.items[i];
        cr_expect(constant->role == ROLE_SETTING || NAME_IS(constant->name, "const*"),
                  "%s passes for a constant, so its gradient is not checked in %s", constant->name, text);
    }
}

void expect_gradients(const char *text) {
    Rig rigs[COUNT_OF(variants)] = {0};
    bool opened = true;
    for (int i = 0; i < COUNT_OF(variants); i++)
        opened = opened && succeeded(rig_open(&rigs[i], text, training_with(variants[i])), text);
    if (opened) {
        const float *weights = test_floats(shape_count(compiled_result(&rigs->compiled, RESULT_ANCHOR, 0)->shape));
        for (int i = 0; i < COUNT_OF(variants); i++) find_gradients(&rigs[i], weights);
        check_parameters(rigs, weights, text);
    }
    for (int i = 0; i < COUNT_OF(variants); i++) rig_close(&rigs[i]);
}
