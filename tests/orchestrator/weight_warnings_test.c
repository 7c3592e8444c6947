// What tutti says where weights are loaded, picked, trained or saved otherwise than the user may think.
#include <string.h>

#include "base/npy.h"
#include "compiler/onnx/message.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(weight_warnings, .timeout = 600);

static void write_job(const char *model) {
    test_job_files(&(TestJob){model, {{"x", SHAPE(3)}, {"t", SHAPE(3)}}, "kind = \"mse\"; target = \"t\";"});
}

// Expects a warning of that kind whose line holds the words, or with NULL, none of that kind.
static void expect_warning_of(const char *kind, Outcome outcome, const char *words) {
    assert_status(outcome, 0);
    const char *start = strstr(outcome.err, arena_format(test_arena(), "warning: %s: ", kind));
    const char *line = start ? arena_format(test_arena(), "%.*s", (int)strcspn(start, "\n"), start) : "";
    cr_expect(words ? strstr(line, words) != NULL : !start, "%s: %s", outcome.command, outcome.err);
}

static Outcome plan(const char *flags) { return test_run(1, "tutti plan job.cfg %s", flags); }

// Names the model's first nodes, up to a NULL, as TorchScript does; or with `as_dynamo`, gives them those scopes.
static void write_exported_job(const char *text, bool as_dynamo, char *const *names) {
    write_job(text);
    Onnx__ModelProto *model = test_model_parse(text);
    for (int i = 0; names[i]; i++) {
        Onnx__NodeProto *node = model->graph->node[i];
        if (!as_dynamo) {
            node->name = names[i];
            continue;
        }
        Onnx__StringStringEntryProto *entry = message_new(test_arena(), &onnx__string_string_entry_proto__descriptor);
        entry->key = "pkg.torch.onnx.name_scopes";
        entry->value = names[i];
        node->metadata_props = arena_copy(test_arena(), &entry, sizeof(void *));
        node->n_metadata_props = 1;
    }
    test_message_file("model.onnx", &model->base);
}

// Only the second layer's bias shows its module.
static const char RENAMED[] = "g (float[N,3] x) => (y) <float[3,3] val_1, float[3,3] val_2, float[3,3] val_3,"
                              "  float[3] body.fc.bias, float[3] head.bias> {"
                              "  a = MatMul(x, val_1)  b = MatMul(a, val_2)  c = Add(body.fc.bias, b)"
                              "  d = MatMul(c, val_3)  y = Add(d, head.bias) }";
#define DECAY SET("optimizer.weight_decay=0.1")

static void expect_misses_are_named(void) {
    static const char *const rows[][2] = {
        {SET("model.frozen=[\"body.*\"]"), "are trained; add \"val_1\", \"val_2\" to it"},
        {SET("model.frozen=[\"body.*\", \"val_1\"]"), "add \"val_2\" to it"},
        {SET("model.frozen=[\"body.*\", \"val_1\", \"val_2\"]")},
        {SET("model.frozen=[\"*.bias\"]")},
        {SET("model.trainable=[\"head.*\"]"), "are not trained; add \"val_3\" to it"},
        {SET("model.trainable=[\"*.bias\"]")},
        {SET("model.trainable=[\"body.*\", \"head.bias\"]") SET("model.frozen=[\"body.*\"]")},
        {SET("optimizer.no_decay=[\"head.*\"]") DECAY, "decay; add \"val_3\" to it"},
        {SET("optimizer.no_decay=[\"head.*\"]")},
        {SET("model.grouped=({ name = \"head.*\"; size = 1; })"), "model.grouped misses"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) expect_warning_of("missed_weights", plan(rows[i][0]), rows[i][1]);
    expect_one_error(plan(SET("model.frozen=[\"body.layers.0.1.weight\"]")), 2, "renamed", "as \"val_1\"");
}

Test(weight_warnings, patterns_that_miss_what_torchscript_renamed) {
    write_exported_job(RENAMED, false, (char *[]){"/body/layers.0/layers.0.1/MatMul", NULL});
    expect_misses_are_named();
}

Test(weight_warnings, patterns_that_miss_what_dynamo_renamed) {
    write_exported_job(RENAMED, true, (char *[]){"['', 'body', 'body.layers.0.1', 'linear']", NULL});
    expect_misses_are_named();
}

Test(weight_warnings, weights_that_no_gradient_reaches) {
    write_job("g (float[N,3] x) => (y, side) <float[3,3] w, float[3] spare, float[3] aside, float[3] threshold> {"
              "  h = MatMul(x, w)  open = Greater(x, threshold)  y = Where(open, h, x)  side = Mul(h, aside) }");
    expect_warning_of("unused_weights", plan(""),
                      "2 of 4 weights will not be trained, since the loss never uses them: "
                      "\"aside\", \"spare\";");
    expect_warning_of("unused_weights", plan(SET("model.frozen=[\"aside\", \"spare\"]") STAGES(2) " --ranks 2"),
                      "no gradient flows back to them: \"threshold\";");
    expect_warning_of("unused_weights", plan(SET("model.trainable=[\"w\"]")), NULL);
    expect_warning_of("unused_weights", test_run(1, "tutti eval job.cfg"), NULL);
    write_job("g (float[N,3] x) => (y) <float[3,3] v, float[3,3] w> { h = MatMul(x, v)  y = MatMul(h, w) }");
    expect_warning_of("unused_weights", plan(SET("model.stop_gradient=[\"h\"]")), NULL);
}

Test(weight_warnings, a_float64_model) {
    static const char run[] = "tutti run model.onnx --input x=one.npy --output out";
    assert_ok(npy_save(test_path("one.npy"), DTYPE_F64, SHAPE(1, 3), (double[]){1, 2, 3}));
    write_job("g (double[N,3] x) => (y) <double[3,3] w> { y = MatMul(x, w) }");
    expect_warning_of("float64_model", plan(""), "\"w\"");
    expect_warning_of("float64_model", test_run(1, "tutti predict job.cfg"), "float32");
    test_model("model.onnx", "g (double[N,3] x) => (double[N,3] y) { y = Exp(x) }");
    expect_warning_of("float64_model", test_run(1, run), "\"x\"");
    test_model("model.onnx", "g (double[N,3] x) => (float[N,3] y) { y = Cast<to = 1>(x) }");
    expect_warning_of("float64_model", test_run(1, run), NULL);
}

#define ONE_SGD_STEP " --overwrite" SET("train.steps=1") SET("optimizer.kind=sgd")

// The loss is -w, so a step adds the learning rate to w. float16 ends at 65504, and bfloat16 just short of float32.
Test(weight_warnings, values_that_overflow_the_models_type_are_named_and_kept) {
    static const struct {
        const char *type, *rate, *words;
    } cases[] = {
        {"float16", "65500"},
        {"float16", "70000", "1 of the trained values, which overflow float16, the first in \"w\""},
        {"bfloat16", "70000"},
        {"bfloat16", "3.4e38", "overflow bfloat16"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *model = arena_format(test_arena(),
                                         "g (%s[N,1] x) => (loss) <%s[1] w = {1}> { sign = Sign(x)  one = Abs(sign)"
                                         "  y = Mul(one, w)  mean = ReduceMean<keepdims = 0>(y)  loss = Neg(mean) }",
                                         cases[i].type, cases[i].type);
        test_job_files(&(TestJob){model, {{"x", SHAPE(1)}}, "kind = \"output\";"});
        Outcome outcome = test_run(1, "tutti train job.cfg" ONE_SGD_STEP " --set optimizer.lr=%s", cases[i].rate);
        expect_warning_of("overflowed_weights", outcome, cases[i].words);
        cr_expect_eq(test_weight("run/weights.safetensors", "w").values[0], 1 + strtof(cases[i].rate, NULL));
    }
}

typedef struct Stored {
    const char *name;
    float value; // of all its elements
    DType dtype;
} Stored;

// Writes tensors of [3,3], up to one with no name.
static void write_weights(const char *file_name, const Stored *stored) {
    NamedTensors tensors = {0};
    for (int i = 0; stored[i].name; i++)
        LIST_PUSH(test_arena(), tensors, (NamedTensor){stored[i].name, {stored[i].dtype, SHAPE(3, 3)}});
    OutputFile file = {0};
    assert_ok(output_open(&file, test_path(file_name)));
    assert_ok(safetensors_write_header(&file, tensors.items, tensors.count));
    for (int i = 0; i < 9 * tensors.count; i++) {
        int64_t element;
        dtype_convert(&element, stored[i / 9].dtype, &stored[i / 9].value, DTYPE_F32, 1);
        assert_ok(output_write(&file, &element, dtype_size(stored[i / 9].dtype)));
    }
    assert_ok(output_close(&file, NULL));
}

// The modules `first` and `last` share a weight.
static void write_tied_job(void) {
    write_exported_job("g (float[N,3] x) => (y) <float[3,3] first.weight, float[3,3] middle.weight> {"
                       "  a = MatMul(x, first.weight)  b = MatMul(a, middle.weight)  y = MatMul(b, first.weight) }",
                       false, (char *[]){"/first/MatMul", "/middle/MatMul", "/last/MatMul", NULL});
}

Test(weight_warnings, a_file_that_does_not_match_the_model_one_for_one) {
    static const struct {
        Stored stored[5];
        const char *words;
    } cases[] = {
        {{{"first.weight", 1}, {"middle.weight", 2}, {"position_ids", 3, DTYPE_I64}}},
        {{{"first.weight", 1}, {"middle.weight", 2}, {"last.weight", 1}}},
        {{{"last.weight", 1}, {"middle.weight", 2}}},
        {{{"first.weight", 1}}, "replaces 1 of 2 weights; the others, such as \"middle.weight\""},
        {{{"first.weight", 1}, {"middle.weight", 2}, {"last.weight", 3}}, "1 of its tensors, such as \"last.weight\""},
    };
    write_tied_job();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_weights("start.safetensors", cases[i].stored);
        Outcome outcome =
            test_train(1, "run", "--overwrite" SET("optimizer.lr=0") SET("model.weights=start.safetensors"));
        expect_warning_of("partial_weights", outcome, cases[i].words);
        cr_expect_eq(test_weight("run/weights.safetensors", "first.weight").values[8], 1, "row %d", i);
    }
}

Test(weight_warnings, shards_load_whole_and_are_not_written_over) {
    write_tied_job();
    write_weights("part-a.safetensors", (Stored[]){{"first.weight", 1}, {0}});
    write_weights("part-b.safetensors", (Stored[]){{"middle.weight", 2, DTYPE_BF16}, {0}});
    expect_warning_of("partial_weights", test_train(2, "run", SET("optimizer.lr=0") SET("model.weights=part-*")), NULL);
    cr_expect_eq(test_weight("run/weights.safetensors", "first.weight").values[8], 1);
    cr_expect_eq(test_weight("run/weights.safetensors", "middle.weight").values[8], 2);
    assert_status(test_run(1, "tutti train run/job.cfg --resume"), 0);
    expect_one_error(test_run(1, "tutti train job.cfg --overwrite" SET("model.weights=run/w*.safetensors")), 2,
                     "write over", "weights.safetensors");
}
