// Each way in which ONNX stores a tensor's values.
#include <unistd.h>

#include "compiler/onnx/onnx_file.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(onnx_tensor, .timeout = 30);

static Error *load(Onnx__TensorProto proto, TensorRef *tensor) {
    proto.base.descriptor = &onnx__tensor_proto__descriptor;
    proto.has_data_type = true;
    return onnx_tensor_load(test_arena(), test_message_file("t.pb", &proto.base), tensor);
}

#define FIELD(name, type, ...) .n_##name = COUNT_OF(((type[]){__VA_ARGS__})), .name = ((type[]){__VA_ARGS__})
#define DIMS(...) FIELD(dims, int64_t, __VA_ARGS__)
#define RAW(text) .has_raw_data = true, .raw_data = {sizeof(text) - 1, (uint8_t *)(text)}

Test(onnx_tensor, every_form_of_storage_reads) {
    const struct {
        Onnx__TensorProto proto;
        DType dtype;
        double expected[2];
    } cases[] = {
        {{DIMS(2), .data_type = 1, FIELD(float_data, float, 1.5F, -2)}, DTYPE_F32, {1.5, -2}},
        {{DIMS(2), .data_type = 2, FIELD(int32_data, int32_t, 0, 255)}, DTYPE_U8, {0, 255}},
        {{DIMS(2), .data_type = 3, FIELD(int32_data, int32_t, -128, 5)}, DTYPE_I8, {-128, 5}},
        {{DIMS(2), .data_type = 4, FIELD(int32_data, int32_t, 65535, 5)}, DTYPE_U16, {65535, 5}},
        {{DIMS(2), .data_type = 5, RAW("\xFE\xFF\0\1")}, DTYPE_I16, {-2, 256}},
        {{DIMS(2), .data_type = 6, FIELD(int32_data, int32_t, -70000, 5)}, DTYPE_I32, {-70000, 5}},
        {{DIMS(2), .data_type = 7, FIELD(int64_data, int64_t, INT64_MIN, 5)}, DTYPE_I64, {-0x1p63, 5}},
        {{DIMS(2), .data_type = 9, FIELD(int32_data, int32_t, 1, 0)}, DTYPE_BOOL, {1, 0}},
        {{DIMS(2), .data_type = 10, FIELD(int32_data, int32_t, 0x3E00, 0xC000)}, DTYPE_F16, {1.5, -2}},
        {{DIMS(2), .data_type = 11, FIELD(double_data, double, 0.1, 1e300)}, DTYPE_F64, {0.1, 1e300}},
        {{DIMS(2), .data_type = 12, FIELD(uint64_data, uint64_t, 4000000000, 5)}, DTYPE_U32, {4e9, 5}},
        {{DIMS(2), .data_type = 13, FIELD(uint64_data, uint64_t, 1ULL << 63, 5)}, DTYPE_U64, {0x1p63, 5}},
        {{DIMS(2), .data_type = 16, FIELD(int32_data, int32_t, 0x3FC0, 0xC000)}, DTYPE_BF16, {1.5, -2}},
        {{.data_type = 1, FIELD(float_data, float, 7)}, DTYPE_F32, {7}},
        {{DIMS(0, 3), .data_type = 1}, DTYPE_F32},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        TensorRef tensor;
        double values[2] = {0};
        assert_ok(load(cases[i].proto, &tensor));
        assert_ok(tensor_ref_read(&tensor, 0, shape_count(tensor.shape), DTYPE_F64, values));
        cr_expect_eq(tensor.dtype, cases[i].dtype, "row %d", i);
        cr_expect(values[0] == cases[i].expected[0] && values[1] == cases[i].expected[1], "row %d", i);
    }
}

Test(onnx_tensor, impossible_tensors_are_refused) {
    const struct {
        Onnx__TensorProto proto;
        const char *words;
    } cases[] = {
        {{DIMS(2), .data_type = 8}, "string"},
        {{DIMS(2), .data_type = -5}, "-5"},
        {{DIMS(-2), .data_type = 1}, "[-2]"},
        {{DIMS(INT64_MAX, 2), .data_type = 1}, "impossible"},
        {{DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1), .data_type = 1}, "9 dimensions"},
        {{DIMS(2), .data_type = 1, RAW("abcd")}, "needs 8 bytes, but 4"},
        {{DIMS(1000000000000), .data_type = 3, FIELD(int32_data, int32_t, 1)}, "values, but 1"},
    };
    TensorRef tensor;
    for (int i = 0; i < COUNT_OF(cases); i++) expect_refusal(load(cases[i].proto, &tensor), "t.pb", cases[i].words);
}

// Reads the values of a model's first initializer, which must have stayed on disk.
static Error *read_first(const char *path, float *values) {
    OnnxFile *file;
    TensorRef tensor;
    assert_ok(onnx_file_open(path, &file));
    Error *error = onnx_file_tensor(file, file->model->graph->initializer[0], &tensor);
    if (!error) {
        cr_expect_null(tensor.data);
        error = tensor_ref_read(&tensor, 0, shape_count(tensor.shape), DTYPE_F32, values);
    }
    onnx_file_close(file);
    return error;
}

Test(onnx_tensor, large_values_are_references) {
    Onnx__ModelProto *model = test_model_parse("m () => (w) <float[500] w> {}");
    Onnx__TensorProto *proto = model->graph->initializer[0];
    for (int as_floats = 0; as_floats < 2; as_floats++) {
        float values[500] = {0};
        proto->has_raw_data = !as_floats;
        proto->n_float_data = as_floats ? 500 : 0;
        proto->float_data = (float *)proto->raw_data.data;
        assert_ok(read_first(test_message_file("m.onnx", &model->base), values));
        cr_expect_arr_eq(values, proto->raw_data.data, sizeof values);
    }
}

// A model of one float[2] whose values are external. An entry that is NULL is left out.
static const char *external_model(const char *name, const char *location, const char *offset, const char *length) {
    const char *given[][2] = {{"location", location}, {"offset", offset}, {"length", length}};
    Onnx__StringStringEntryProto entries[3], *list[3];
    Onnx__ModelProto *model = test_model_parse("m () => (w) <float[2] w> {}");
    Onnx__TensorProto *proto = model->graph->initializer[0];
    for (int i = 0; i < COUNT_OF(given); i++) {
        onnx__string_string_entry_proto__init(&entries[i]);
        entries[i].key = (char *)given[i][0];
        entries[i].value = (char *)given[i][1];
        if (given[i][1]) list[proto->n_external_data++] = &entries[i];
    }
    proto->external_data = list;
    proto->has_raw_data = false;
    proto->has_data_location = proto->data_location = 1;
    const char *path = test_message_file(name, &model->base);
    proto->external_data = NULL;
    return path;
}

static void lay_out_folders(void) {
    static const float values[] = {1, 2, 3};
    assert_ok(folder_create(test_path("model/sub")));
    assert_ok(folder_create(test_path("model-blobs")));
    test_file("model/w.data", values, sizeof values);
    test_file("model-blobs/w.data", values, sizeof values);
    cr_assert(!symlink("../model-blobs/w.data", test_path("model/link.data")));
    cr_assert(!symlink("../w.data", test_path("model/sub/near.data")));
}

Test(onnx_tensor, external_data_reads, .init = lay_out_folders) {
    static const struct {
        const char *location, *offset, *length;
        float first;
    } cases[] = {{"w.data", NULL, NULL, 1},
                 {"./w.data", "4", "8", 2},
                 {"sub/../w.data", "4", NULL, 2},
                 {"sub/near.data", "0", "8", 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        float values[2] = {0};
        assert_ok(read_first(external_model("model/m", cases[i].location, cases[i].offset, cases[i].length), values));
        cr_expect(values[0] == cases[i].first && values[1] == cases[i].first + 1, "row %d", i);
    }
}

Test(onnx_tensor, a_model_and_its_data_may_link_into_one_cache, .init = lay_out_folders) {
    float values[2] = {0};
    cr_assert(!symlink(external_model("model-blobs/m", "link.data", NULL, NULL), test_path("model/m")));
    assert_ok(read_first(test_path("model/m"), values));
    cr_expect_eq(values[1], 2);
}

Test(onnx_tensor, bad_external_data_is_refused, .init = lay_out_folders) {
    const char *cases[][4] = {
        {"../model-blobs/w.data", NULL, NULL, "\"../model-blobs/w.data\" is not a relative path inside"},
        {"sub/.././../absent", NULL, NULL, "inside the model's folder"},
        {test_path("model/w.data"), NULL, NULL, "not a relative path"},
        {"link.data", NULL, NULL, "\"link.data\" is a link to outside"},
        {"absent.data", NULL, NULL, "model/absent.data"},
        {"sub", NULL, NULL, "a folder"},
        {NULL, NULL, NULL, "no location"},
        {"w.data", "8", NULL, "cut short"},
        {"w.data", "9223372036854775807", "9223372036854775807", "cut short"},
        {"w.data", "-4", NULL, "\"-4\""},
        {"w.data", "0", "8 bytes", "\"8 bytes\""},
        {"w.data", "0", "12", "needs 8 bytes, but 12"},
    };
    float values[2];
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(read_first(external_model("model/m", cases[i][0], cases[i][1], cases[i][2]), values),
                       "tensor \"w\"", cases[i][3]);
}
