#include "tests/support/runs.h"

#include <dirent.h>
#include <math.h>
#include <string.h>

#include "base/npy.h"
#include "compiler/onnx/model.h"

static const char *in_folder(const char *folder, const char *name) { return path_join(test_arena(), folder, name); }

Outcome test_train(int ranks, const char *folder, const char *flags) {
    Outcome outcome = test_run(ranks, "tutti train job.cfg --set output.dir=%s %s", folder, flags);
    assert_status(outcome, 0);
    return outcome;
}

void expect_same_on_layouts(const char *common_flags, const TestLayout *layouts, int count) {
    test_train(1, "alone", arena_format(test_arena(), "--overwrite %s", common_flags));
    for (const TestLayout *layout = layouts; layout < layouts + count; layout++) {
        Outcome outcome = test_run(
            layout->ranks, "TUTTI_NARROWEST_CUT=1 %s tutti train job.cfg --overwrite %s %s",
            layout->sharing_ranks ? arena_format(test_arena(), "TUTTI_SHARING_RANKS=%d", layout->sharing_ranks) : "",
            common_flags, layout->flags ? layout->flags : "");
        cr_expect(!outcome.status && test_same_runs("alone", "run"), "%s: status %d, or other bits\n%.800s",
                  outcome.command, outcome.status, outcome.err);
    }
}

bool test_same_files(const char *a, const char *b) {
    size_t a_bytes, b_bytes;
    const char *first = test_read(test_path(a), &a_bytes), *second = test_read(test_path(b), &b_bytes);
    return a_bytes == b_bytes && !memcmp(first, second, a_bytes);
}

Series test_metric(const char *folder, const char *key) {
    Series series = {0};
    char *rest = test_read(test_path(in_folder(folder, "metrics.jsonl")), NULL);
    for (const char *line; (line = strtok_r(rest, "\n", &rest));) {
        json_t *row = json_loads(line, 0, NULL), *value = json_object_get(row, key);
        if (!row) cr_assert_fail("not JSON: %s", line);
        if (value) LIST_PUSH(test_arena(), series, json_number_value(value));
        json_decref(row);
    }
    return series;
}

static bool same_metric(const char *a, const char *b, const char *key, bool is_expected) {
    Series first = test_metric(a, key), second = test_metric(b, key);
    cr_expect(first.count || second.count || !is_expected, "neither %s nor %s has the metric \"%s\"", a, b, key);
    bool same = first.count == second.count;
    for (int i = 0; i < first.count && same; i++) same = first.items[i] == second.items[i];
    return same;
}

bool test_same_training(const char *a, const char *b) {
    static const char *const of_every_step[] = {"step", "epoch", "loss", "lr", "grad_norm"};
    const char *job = test_read(test_path(in_folder(a, "job.cfg")), NULL);
    bool evaluates = strstr(job, " eval = ") != NULL, classifies = strstr(job, "\"cross_entropy\"") != NULL;
    bool same = test_same_files(in_folder(a, "weights.safetensors"), in_folder(b, "weights.safetensors"));
    for (int i = 0; i < COUNT_OF(of_every_step); i++) same &= same_metric(a, b, of_every_step[i], true);
    same &= same_metric(a, b, "eval_loss", evaluates);
    same &= same_metric(a, b, "eval_accuracy", evaluates && classifies);
    return same;
}

bool test_same_runs(const char *a, const char *b) {
    bool same = test_same_training(a, b);
    DIR *anchors = opendir(test_path(in_folder(a, "anchors")));
    for (const struct dirent *entry; anchors && (entry = readdir(anchors));) {
        const char *name = in_folder("anchors", entry->d_name);
        if (entry->d_name[0] != '.') same &= test_same_files(in_folder(a, name), in_folder(b, name));
    }
    if (anchors) closedir(anchors);
    return same;
}

double test_json_number(const char *name, const char *key) {
    json_t *object = json_load_file(test_path(name), 0, NULL), *value = json_object_get(object, key);
    cr_assert(json_is_number(value), "%s has no number \"%s\"", name, key);
    double number = json_number_value(value);
    json_decref(object);
    return number;
}

static Floats read_floats(const TensorRef *tensor) {
    int64_t count = shape_count(tensor->shape);
    float *values = ARENA_NEW(test_arena(), float, count);
    assert_ok(tensor_ref_read(tensor, 0, count, DTYPE_F32, values));
    return (Floats){tensor->shape, count, values};
}

Floats test_array(const char *name) {
    TensorRef tensor;
    assert_ok(npy_load(test_arena(), test_path(name), &tensor));
    return read_floats(&tensor);
}

Floats test_weight(const char *name, const char *weight) {
    NamedTensors tensors = {0};
    assert_ok(safetensors_list(test_arena(), test_path(name), &tensors));
    int index = 0;
    while (index < tensors.count && strcmp(tensors.items[index].name, weight) != 0) index++;
    cr_assert_lt(index, tensors.count, "%s has no \"%s\"", name, weight);
    return read_floats(&tensors.items[index].tensor);
}

Floats test_initializer(const char *weight) {
    Model model = {0};
    assert_ok(model_open(test_path("model.onnx"), &model));
    int index = model_parameter(&model, weight);
    cr_assert_geq(index, 0, "the model has no \"%s\"", weight);
    Floats floats = read_floats(&model.parameters.items[index].value);
    model_close(&model);
    return floats;
}

void test_save_weight(const char *name, const char *weight, Shape shape, const float *values) {
    OutputFile file = {0};
    assert_ok(output_open(&file, test_path(name)));
    assert_ok(safetensors_write_header(&file, &(NamedTensor){weight, {DTYPE_F32, shape}}, 1));
    assert_ok(output_close(&file, output_write(&file, values, shape_count(shape) * (int64_t)sizeof *values)));
}

double test_difference(const float *a, const float *b, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double difference = fabs((double)a[i] - b[i]) / fmax(fabs((double)b[i]), 1);
        largest = isnan(difference) ? INFINITY : fmax(largest, difference);
    }
    return largest;
}
