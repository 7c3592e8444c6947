// Reading ONNX files: sound, damaged, huge, and of other formats.
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/wire_bytes.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(onnx_file, .timeout = 30);

static const char small_model[] = "m (float[N,20] x) => (y) <float[20,20] w, int64[2] s = {2, 3}> { y = MatMul(x, w) }";

static Error *try_open(const char *path) {
    OnnxFile *file;
    TRY(onnx_file_open(path, &file));
    onnx_file_close(file);
    return NULL;
}

Test(onnx_file, a_model_reads_as_it_was_written) {
    OnnxFile *file;
    assert_ok(
        onnx_file_open(test_model("m.onnx", "<opset: 13> m (float[N,6,?] x) => (y) {"
                                            "  y, , z = local.F<n = -1, f = -inf, s = \"a b\", ns = [1, 2, 3],"
                                            "      fs = [1, 2.5], t = bool {1}, g = inner () => (x) {}>(x, , x) }"
                                            "<domain: \"local\"> F <a = 0.5, b> (x) => (y) { y = Elu<alpha = @a>(x) }"),
                       &file));
    const Onnx__GraphProto *graph = file->model->graph;
    const Onnx__NodeProto *node = graph->node[0];
    const Onnx__FunctionProto *function = file->model->functions[0];
    Onnx__TensorShapeProto__Dimension **dims = graph->input[0]->type->tensor_type->shape->dim;
    Onnx__AttributeProto **attributes = node->attribute;
    const char *strings[][2] = {
        {dims[0]->dim_param, "N"},
        {dims[2]->dim_param, ""},
        {node->name, "make_y"},
        {node->domain, "local"},
        {node->op_type, "F"},
        {node->overload, ""},
        {node->input[1], ""},
        {node->output[2], "z"},
        {attributes[0]->ref_attr_name, ""},
        {attributes[6]->g->name, "inner"},
        {function->attribute[0], "b"},
        {function->node[0]->domain, ""},
        {function->node[0]->attribute[0]->ref_attr_name, "a"},
    };
    for (int i = 0; i < COUNT_OF(strings); i++) cr_expect_str_eq(strings[i][0], strings[i][1], "row %d", i);
    cr_expect(file->model->opset_import[0]->version == 13 && dims[1]->dim_value == 6 && !dims[2]->has_dim_value);
    cr_expect(attributes[0]->i == -1 && attributes[1]->f == -INFINITY && attributes[2]->s.len == 3);
    cr_expect(attributes[3]->ints[2] == 3 && attributes[4]->floats[1] == 2.5F && attributes[5]->t->raw_data.data[0]);
    cr_expect_eq(function->attribute_proto[0]->f, 0.5F);
    onnx_file_close(file);
}

Test(onnx_file, other_files_are_named_for_what_they_are) {
    static const char *const cases[][2] = {
        {"", "empty"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n", "git lfs pull"},
        {"PK\3\4archive/data.pkl", "PyTorch checkpoint"},
        {"\x93NUMPY\1", "numpy"},
        {"<!DOCTYPE html>", "not an ONNX model"},
        {"\x08\x09", "no graph"},
        {"\x3A\x02\x12\x7F\x08\x09", "damaged"},                     // a name that is longer than its graph
        {"\x3A\x02\x50\x01\x3A\x02\x50\x01", "damaged"},             // two graphs
        {"\x3A\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01", "damaged"}, // a length of 2^64 - 1
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(try_open(test_text_file("bad.onnx", cases[i][0])), "bad.onnx", cases[i][1]);
}

Test(onnx_file, every_cut_is_refused) {
    size_t size;
    const char *bytes = test_read(test_model("m.onnx", small_model), &size);
    for (size_t kept = 1; kept < size; kept += kept < 100 || kept > size - 100 ? 1 : 50)
        expect_refusal(try_open(test_file("cut.onnx", bytes, kept)), "cut.onnx", "cut short");
}

Test(onnx_file, a_changed_byte_is_refused_or_reads_safely) {
    size_t size;
    char *bytes = test_read(test_model("m.onnx", "m (float[N] x) => (y) <int8[2] w = {1, 2}> {"
                                                 "  y = If<g = a () => (x) <float[1] v> {}, t = float {1}>(x) }"),
                            &size);
    int refused = 0;
    for (size_t at = 0; at < 4 * size; at++) {
        char original = bytes[at % size];
        bytes[at % size] = (char)test_random();
        Error *error = try_open(test_file("changed.onnx", bytes, size));
        bytes[at % size] = original;
        refused += error != NULL;
        if (error) expect_refusal(error, "changed.onnx");
    }
    cr_expect_gt(refused, 0);
}

enum { HEAD_BYTES = 6 };

// The tag and the length of a field that holds `bytes`.
static uint8_t *put_head(uint8_t *at, uint32_t number, int64_t bytes) {
    *at = (uint8_t)wire_tag(number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    varint_store(at + 1, HEAD_BYTES - 1, (uint64_t)bytes);
    return at + HEAD_BYTES;
}

Test(onnx_file, deep_nesting_is_refused) {
    enum { LEVELS = 60000 };
    static const uint32_t node_attribute_graph[] = {1, 5, 6};
    static uint8_t bytes[LEVELS * HEAD_BYTES];
    uint8_t *at = bytes;
    for (int i = 0; i < LEVELS; i++)
        at = put_head(at, i ? node_attribute_graph[(i - 1) % 3] : 7, (LEVELS - 1 - i) * HEAD_BYTES);
    expect_refusal(try_open(test_file("deep.onnx", bytes, sizeof bytes)), "deep.onnx", "nested too deeply");
}

// A model whose one initializer has a field of 3 GB, in a file that is nearly all hole.
static const char *huge_model(uint32_t tensor_field) {
    const int64_t value_bytes = 3000000000;
    uint8_t start[4 + 3 * HEAD_BYTES] = {0x42, 2, 0x10, 17}; // opset 17
    uint8_t *graph = put_head(start + 4, 7, value_bytes + 2 * HEAD_BYTES);
    put_head(put_head(graph, 5, value_bytes + HEAD_BYTES), tensor_field, value_bytes);
    const char *path = test_file("huge.onnx", start, sizeof start);
    cr_assert(!truncate(path, (int64_t)sizeof start + value_bytes));
    return path;
}

Test(onnx_file, huge_values_stay_on_disk_or_are_refused) {
    enum { INT64_DATA = 7 };
    assert_ok(try_open(huge_model(TENSOR_RAW_DATA)));
    expect_refusal(try_open(huge_model(INT64_DATA)), "huge.onnx", "MB of memory", "raw_data");
}

Test(onnx_file, sparse_tensors_and_hollow_attributes_are_refused) {
    Onnx__ModelProto *model = test_model_parse("m () => (y) <float[1] w> { y = Constant<value = float {1}>() }");
    Onnx__AttributeProto *attribute = model->graph->node[0]->attribute[0];
    attribute->t = NULL;
    expect_refusal(try_open(test_message_file("m.onnx", &model->base)), "m.onnx", "make_y", "\"value\" has no value");
    attribute->type = ONNX_ATTRIBUTE_SPARSE_TENSOR;
    expect_refusal(try_open(test_message_file("m.onnx", &model->base)), "make_y", "sparse");

    Onnx__SparseTensorProto sparse = ONNX__SPARSE_TENSOR_PROTO__INIT, *list = &sparse;
    sparse.values = model->graph->initializer[0];
    model->graph->sparse_initializer = &list;
    model->graph->n_sparse_initializer = 1;
    expect_refusal(try_open(test_message_file("m.onnx", &model->base)), "\"w\" is sparse");
}
