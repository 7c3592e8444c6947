// Writing the trained model: its weights, its external data, and the switch to inference.
#include <string.h>
#include <unistd.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_save.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(onnx_save, .timeout = 30);

enum { LARGE = 300000 }; // more floats than the buffer that they stream through holds

static const NamedTensors no_weights;
static const char weighty_model[] = "m () => (y) <float[300000] w, float16[2] half, float[301] frozen, int64 n = {3}> {"
                                    "  y = If<g = inner () => (half) <float[1] half = {9}> {}, t = float[400]>(n) }";

static OnnxFile *open_model(const char *path) {
    OnnxFile *file;
    assert_ok(onnx_file_open(path, &file));
    return file;
}

static void expect_values(OnnxFile *file, const Onnx__TensorProto *proto, const void *expected) {
    TensorRef tensor;
    assert_ok(onnx_file_tensor(file, proto, &tensor));
    int64_t count = shape_count(tensor.shape);
    size_t bytes = (size_t)(count * dtype_size(tensor.dtype));
    void *values = arena_allocate(test_arena(), bytes);
    assert_ok(tensor_ref_read(&tensor, 0, count, tensor.dtype, values));
    cr_expect(!memcmp(values, expected, bytes), "\"%s\" in %s", proto->name, file->path);
}

static void expect_weighty(const char *path, const Onnx__GraphProto *source, const float *w) {
    OnnxFile *file = open_model(path);
    const Onnx__GraphProto *graph = file->model->graph;
    expect_values(file, graph->initializer[0], w);
    expect_values(file, graph->initializer[1], (uint16_t[]){0x2E66, 0xC000});
    expect_values(file, graph->initializer[2], source->initializer[2]->raw_data.data);
    expect_values(file, graph->initializer[3], &(int64_t){3});
    expect_values(file, graph->node[0]->attribute[0]->g->initializer[0], &(float){9});
    expect_values(file, graph->node[0]->attribute[1]->t, source->node[0]->attribute[1]->t->raw_data.data);
    onnx_file_close(file);
}

static bool same_file(const char *a, const char *b) {
    size_t a_size, b_size;
    const char *a_bytes = test_read(a, &a_size), *b_bytes = test_read(b, &b_size);
    return a_size == b_size && !memcmp(a_bytes, b_bytes, a_size);
}

Test(onnx_save, weights_are_replaced_inside_or_beside_the_model) {
    const Onnx__ModelProto *source = test_model_parse(weighty_model);
    const float *w = test_floats(LARGE);
    NamedTensor items[] = {
        {"half", {DTYPE_F32, SHAPE(2), (float[]){0.1F, -2}}},
        {"w", {DTYPE_F32, SHAPE(LARGE), .path = test_file("w", w, LARGE * sizeof *w)}},
    };
    NamedTensors weights = {items, COUNT_OF(items)};
    OnnxFile *file = open_model(test_message_file("source.onnx", &source->base));
    assert_ok(onnx_file_save(file, &weights, test_path("whole.onnx")));
    assert_ok(onnx_save_within(file, &weights, test_path("split.onnx"), 10000));
    assert_ok(onnx_file_save(file, &weights, test_path("again.onnx")));
    expect_values(file, file->model->graph->initializer[0], source->graph->initializer[0]->raw_data.data);
    onnx_file_close(file);

    size_t split_size;
    test_read(test_path("split.onnx"), &split_size);
    cr_expect_lt(split_size, 1000);
    cr_expect_not(file_exists(test_path("whole.onnx.data")));
    cr_expect(same_file(test_path("whole.onnx"), test_path("again.onnx")));
    expect_weighty(test_path("whole.onnx"), source->graph, w);
    expect_weighty(test_path("split.onnx"), source->graph, w);

    // What was external comes inside again, even where the model replaces its own source.
    file = open_model(test_path("split.onnx"));
    assert_ok(onnx_file_save(file, &no_weights, test_path("split.onnx")));
    onnx_file_close(file);
    cr_assert(!unlink(test_path("split.onnx.data")));
    expect_weighty(test_path("split.onnx"), source->graph, w);
}

Test(onnx_save, a_refusal_leaves_no_file) {
    OnnxFile *file = open_model(test_model("source.onnx", weighty_model));
    NamedTensor misshapen = {"half", {DTYPE_F32, SHAPE(3), test_floats(3)}};
    NamedTensor lost = {"half", {DTYPE_F32, SHAPE(2), .path = test_path("lost")}};
    expect_refusal(onnx_file_save(file, &(NamedTensors){&misshapen, 1}, test_path("out")), "\"half\"", "[2]", "[3]");
    expect_refusal(onnx_save_within(file, &(NamedTensors){&lost, 1}, test_path("out"), 0), "lost");
    cr_expect(!file_exists(test_path("out")) && !file_exists(test_path("out.data")));
    onnx_file_close(file);
}

// Saves the model, and compares the result with `expected` field by field.
static bool saves_as(const Onnx__ModelProto *source, const Onnx__ModelProto *expected) {
    OnnxFile *file = open_model(test_message_file("source.onnx", &source->base));
    assert_ok(onnx_file_save(file, &no_weights, test_path("saved.onnx")));
    onnx_file_close(file);
    size_t size;
    const uint8_t *bytes = (uint8_t *)test_read(test_path("saved.onnx"), &size);
    const ProtobufCMessage *saved = message_unpack(test_arena(), &onnx__model_proto__descriptor, bytes, size);
    return same_file(test_message_file("a", saved), test_message_file("b", &expected->base));
}

Test(onnx_save, unknown_fields_survive) {
    ProtobufCMessageUnknownField doc_string = {6, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 3, (uint8_t *)"\2hi"};
    Onnx__ModelProto *model = test_model_parse("m (x) => (y) { y = Relu(x) }");
    ProtobufCMessage *node = &model->graph->node[0]->base;
    model->base.n_unknown_fields = node->n_unknown_fields = 1;
    model->base.unknown_fields = node->unknown_fields = &doc_string;
    cr_expect(saves_as(model, model));
}

static Error *unname_identity(void *message, void *context) {
    Onnx__NodeProto *node = message;
    (void)context;
    if (!strcmp(node->op_type, "Identity")) node->name = NULL;
    return NULL;
}

Test(onnx_save, training_is_switched_off) {
    static const char *const cases[][2] = {
        {"m (x) => (y, rm) { y, rm, rv = BatchNormalization<training_mode = 1>(x, s, b, m, v) }",
         "m (x) => (y) { y = BatchNormalization<training_mode = 0>(x, s, b, m, v) }"},
        {"<opset: 12> m (x) => (y) { y, rm, rv, sm, sv = BatchNormalization(x, s, b, m, v) }",
         "<opset: 12> m (x) => (y) { y = BatchNormalization(x, s, b, m, v) }"},
        {"m (x) => (y, z) { y, , rv = BatchNormalization(x, s, b, m, v)  z = Sqrt(rv) }",
         "m (x) => (y, z) { y = BatchNormalization(x, s, b, m, v)  rv = Identity(v)  z = Sqrt(rv) }"},
        {"m (x) => (y, mask) { on = Constant<value = bool {1}>()  y, mask = Dropout(x, r, on) }",
         "m (x) => (y, mask) { y, mask = Dropout(x, r) }"},
        {"m (x) => (y) <bool on = {1}> { y = Loop<body = b () => (t) { t = Dropout(x, , on) }>() }",
         "m (x) => (y) { y = Loop<body = b () => (t) { t = Dropout(x) }>() }"},
        {"m (x) => (y, z) <bool on = {1}> { y = Dropout(x, r, on)  z = Not(on) }",
         "m (x) => (y, z) <bool on = {1}> { y = Dropout(x, r)  z = Not(on) }"},
        {"<opset: 6> m (x) => (y) { h = Dropout(x)  y = BatchNormalization<is_test = 0>(h, s, b, m, v) }",
         "<opset: 6> m (x) => (y) { h = Dropout<is_test = 1>(x)  y = BatchNormalization<is_test = 1>(h, s, b, m, v) }"},
        {"m (x) => (y) { y = own.Dropout(x, r, on) }", "m (x) => (y) { y = own.Dropout(x, r, on) }"},
        {"m () => () {} <domain: \"local\"> F <mode> (x) => (y, rm) {"
         "  y, rm, rv = BatchNormalization<training_mode = @mode>(x, s, b, m, v) }",
         "m () => () {} <domain: \"local\"> F <mode> (x) => (y, rm) {"
         "  y = BatchNormalization<training_mode = 0>(x, s, b, m, v)  rm = Identity(m) }"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Onnx__ModelProto *expected = test_model_parse(cases[i][1]);
        message_visit(&expected->base, &onnx__node_proto__descriptor, unname_identity, NULL);
        cr_expect(saves_as(test_model_parse(cases[i][0]), expected), "row %d", i);
    }
}

Test(onnx_save, dropped_statistics_lose_their_value_info) {
    Onnx__ModelProto *model = test_model_parse("m (x, rm) => (y) { y, rm, rv = BatchNormalization(x, s, b, m, v) }");
    Onnx__GraphProto *graph = model->graph;
    graph->value_info = (Onnx__ValueInfoProto *[]){graph->input[1], graph->input[0]};
    graph->n_value_info = 2;
    graph->n_input = 1;
    onnx_set_for_inference(test_arena(), model);
    cr_assert_eq(graph->n_value_info, 1);
    cr_expect_str_eq(graph->value_info[0]->name, "x");
}
