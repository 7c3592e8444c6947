// Models that hold something that tutti lacks, or that an exporter has fixed: what still works, and what is said.
#include <string.h>

#include "compiler/onnx/onnx_file.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

// A linear model of x [N,6], with more outputs, initializers and nodes. The weights are the same every time.
#define LINEAR(outputs, initializers, nodes)                                                                           \
    "g (float[N,6] x) => (" outputs                                                                                    \
    ") <float[6,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 8, 7, 6, 5, 4, 3, 2, 1}" initializers "> { " nodes " }"

TestSuite(coverage, .timeout = 600);

static void write_job(const char *model) {
    test_job_files(
        &(TestJob){.model = model, .streams = {{"x", SHAPE(6)}, {"label", .classes = 3}}, .loss = PERCEPTRON.loss});
}

static void expect_said(const char *text, const char *words) {
    cr_expect(strstr(text, words), "no \"%s\" in: %s", words, text);
}

// As scikit-learn's classifiers are exported: the names of the classes are strings, and are looked up after the scores.
static void write_classifier(void) {
    enum { ONNX_STRING = 8 };
    Onnx__ModelProto *model = test_model_parse(LINEAR(
        "y, name, table, twice", ", uint8[1] names = {0}",
        "y = MatMul(x, w) best = ArgMax<axis = 1>(y) found = ai.onnx.ml.ArrayFeatureExtractor(names, best) "
        "name = Identity(found) table = f.Zip(y) at = NonZero(y) twice = Add(y, y)") "<domain: \"f\"> Zip (x) => (y) { "
                                                                                     "y = ai.onnx.ml.ZipMap(x) }");
    model->graph->initializer[1]->data_type = ONNX_STRING;
    test_message_file("model.onnx", &model->base);
}

Test(coverage, what_the_loss_never_reaches_blocks_nothing) {
    write_job(LINEAR("y", "", "y = MatMul(x, w)"));
    test_train(1, "plain", "");
    write_classifier();
    test_train(2, "run", "");
    cr_expect(test_same_training("plain", "run"));
    assert_status(test_run(1, "tutti eval job.cfg"), 0);

    Outcome result = test_run(2, "tutti predict job.cfg");
    assert_status(result, 0);
    cr_expect(file_exists(test_path("run/predictions/y.npy")) && file_exists(test_path("run/predictions/twice.npy")));
    cr_expect(!file_exists(test_path("run/predictions/name.npy")));
    expect_said(result.err, "unwritten_output: the output \"name\" is not written");
    expect_said(result.err, "\"table\" is not written: node \"make_table\" (Zip): node \"make_y\" (ZipMap)");

    OnnxFile *saved;
    assert_ok(onnx_file_open(test_path("run/model.onnx"), &saved));
    cr_expect(saved->model->graph->n_node == 7 && saved->model->graph->n_output == 4);
    onnx_file_close(saved);

    result = test_run(1, "tutti inspect model.onnx");
    expect_said(result.out, "can be computed only in part");
    expect_said(result.out, "the output table needs a missing operator");
    cr_expect(!strstr(result.out, "the output twice"));
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("loss.output=table")), 2, "ZipMap",
                     "ArrayFeatureExtractor (node \"make_found\")", "such as \"y\"");
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("loss.output=name")), 2,
                     "operator ai.onnx.ml.ArrayFeatureExtractor");
    expect_one_error(test_run(1, "tutti plan job.cfg" SET("anchors=({ name = \"at\"; kind = \"all\"; })")), 2,
                     "NonZero");
}

Test(coverage, refusals_name_their_cause) {
    static const struct {
        const char *model, *words[3];
    } rows[] = {
        {LINEAR("y", "", "h = Unheard(x) y = MatMul(h, w)"), {"node \"make_h\"", "Unheard", "docs/operators.md"}},
        {LINEAR("y", "", "y = com.microsoft.FusedGemm(x, w)"), {"make_y", "optimised by ONNX Runtime"}},
        {LINEAR("y", ", int64[2] s = {1, 6}", "f = Reshape(x, s) y = MatMul(f, w)"),
         {"Reshape \"make_f\"", "batch size of 1,", "x.shape[0]"}},
        {LINEAR("y", ", int64[2] s = {8, 6}", "f = Reshape(x, s) y = MatMul(f, w)"), {"batch size of 8,"}},
        {LINEAR("y", ", int64[2] s = {1, -1}", "f = Reshape(x, s) r = Relu(f) y = MatMul(r, w)"),
         {"inner dimensions", "Reshape \"make_f\"", "batch size of 1,"}},
        {LINEAR("y", ", int64[2] s = {1, -1}", "h = MatMul(x, w) y = Reshape(h, s)"),
         {"cannot share", "Reshape \"make_y\"", "batch size of 1,"}},
    };
    write_job(rows[0].model);
    expect_said(test_run(1, "tutti inspect model.onnx").out, "cannot be trained: node \"make_h\"");
    for (int i = 0; i < COUNT_OF(rows); i++) {
        test_model("model.onnx", rows[i].model);
        expect_one_error(test_run(1, "tutti plan job.cfg"), 2, rows[i].words[0], rows[i].words[1], rows[i].words[2]);
    }
    test_model("model.onnx", LINEAR("y", ", int64[2] s = {-1, 4}", "f = Reshape(x, s) y = MatMul(f, w)"));
    Outcome result = test_run(1, "tutti plan job.cfg");
    expect_one_error(result, 2, "inner dimensions");
    cr_expect(!strstr(result.err, "batch size"), "%s", result.err);
    test_file("model.ort", "\x14\0\0\0ORTM\0\0\0\0", 12);
    expect_one_error(test_run(1, "tutti inspect model.ort"), 2, "ONNX Runtime optimised", ".onnx");
}

Test(coverage, a_newer_opset_is_named) {
    write_job("<opset: 99> " LINEAR("y", "", "y = MatMul(x, w)"));
    expect_said(test_train(1, "run", "").err, "newer_opset: ");
    expect_said(test_run(1, "tutti eval job.cfg").err, "has opset 99");
    expect_said(test_run(1, "tutti run model.onnx --input x=x.npy --output out").err, "has opset 99");
    test_model("model.onnx", "<opset: 29> " LINEAR("y", "", "y = MatMul(x, w)"));
    cr_expect(!strstr(test_run(1, "tutti plan job.cfg").err, "newer_opset"));
}

Test(coverage, a_stream_replaces_the_default_of_an_input) {
    write_job(LINEAR("y", "", "y = MatMul(x, w)"));
    test_train(1, "plain", "");
    test_model("model.onnx", LINEAR("y", ", float[1,6] x", "y = MatMul(x, w)"));
    test_train(1, "run", "");
    cr_expect(test_same_training("plain", "run"));
}
