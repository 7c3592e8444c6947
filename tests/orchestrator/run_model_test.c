// `tutti run`: what it reads, what it writes, and what it refuses.
#include "orchestrator/cli/run_model.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/npy.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

enum { ROWS = 3, COLUMNS = 8, COUNT = ROWS * COLUMNS }; // too many to be read when compiling

static void save(const char *name, DType dtype, Shape shape, const double *values) {
    void *data = arena_allocate(test_arena(), (size_t)(shape_count(shape) * dtype_size(dtype)));
    dtype_convert(data, dtype, values, DTYPE_F64, shape_count(shape));
    assert_ok(npy_save(name, dtype, shape, data));
}

static void write_inputs(void) {
    double ramp[COUNT];
    for (int i = 0; i < COUNT; i++) ramp[i] = i;
    cr_assert_eq(chdir(test_path(".")), 0);
    save("ramp.npy", DTYPE_F32, SHAPE(ROWS, COLUMNS), ramp);
    save("half.npy", DTYPE_F16, SHAPE(ROWS, COLUMNS), ramp);
    save("flat.npy", DTYPE_F32, SHAPE(COUNT), ramp);
    save("tall.npy", DTYPE_F32, SHAPE(COLUMNS, ROWS), ramp);
    save("a=b.NPY", DTYPE_F32, SHAPE(1), (double[]){1.00390625 + 0x1p-12});
    save("int32.npy", DTYPE_I32, SHAPE(1), (double[]){-2});
    save("far.npy", DTYPE_I64, SHAPE(1), (double[]){9});
    save("true.npy", DTYPE_BOOL, (Shape){0}, (double[]){1});
    test_text_file("text.npy", "1, 2, 3");
    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    proto.has_data_type = true;
    proto.data_type = 7; // int64
    proto.n_dims = 1;
    proto.dims = (int64_t[]){2};
    proto.n_int64_data = 2;
    proto.int64_data = (int64_t[]){4, -1};
    test_message_file("shape.pb", &proto.base);
}

TestSuite(run_model, .init = write_inputs, .timeout = 60);

enum { MOST_INPUTS = 2 };

static Error *run(const char *text, const char *const inputs[MOST_INPUTS], const char *folder) {
    int count = 0;
    while (count < MOST_INPUTS && inputs[count]) count++;
    return run_model(test_model("model.onnx", text), inputs, count, folder);
}

Test(run_model, writes_outputs_in_their_declared_types) {
    static const struct {
        const char *model, *inputs[MOST_INPUTS], *file;
        DType dtype;
        const char *shape;
        double last;
    } cases[] = {
        {"g (float[N,8] x) => (y) { y = Add(x, x) }", {"x=ramp.npy"}, "y.npy", DTYPE_F32, "[3,8]", 46},
        {"g (float16[3,8] x) => (y) { y = Neg(x) }", {"x=half.npy"}, "y.npy", DTYPE_F16, "[3,8]", -23},
        {"g (float[3,8] x) => (double[3,8] x) {}", {"x=ramp.npy"}, "x.npy", DTYPE_F64, "[3,8]", 23},
        {"g (int32[1] i) => (a, \"b/c:0\") { a = Neg(i) \"b/c:0\" = Abs(i) }",
         {"i=int32.npy"},
         "b_c_0.npy",
         DTYPE_I32,
         "[1]",
         2},
        {"g (bfloat16[1] \"x=y\") => (y, y) { y = Abs(\"x=y\") }",
         {"x=y=a=b.NPY"},
         "y.npy",
         DTYPE_F32,
         "[1]",
         1.0078125},
        {"g (int32[1] i) => (y) <int32[1] i = {5}> { y = Neg(i) }", {0}, "y.npy", DTYPE_I32, "[1]", -5},
        {"g (int32[1] i) => (y) <int32[1] i = {5}> { y = Neg(i) }", {"i=int32.npy"}, "y.npy", DTYPE_I32, "[1]", 2},
        {"g (float[24] w) => (y) <float[24] w> { y = Neg(w) }", {"w=flat.npy"}, "y.npy", DTYPE_F32, "[24]", -23},
        {"g (float[24] x, int64[2] s) => (y) { y = Reshape(x, s) }",
         {"s=shape.pb", "x=flat.npy"},
         "y.npy",
         DTYPE_F32,
         "[4,6]",
         23},
        {"g (float[24] unused, bool on) => (y) <float x = {3}, float all = {1}> { y = Dropout(x, all, on) }",
         {"unused=flat.npy", "on=true.npy"},
         "y.npy",
         DTYPE_F32,
         "[]",
         0},
        {"g () => (y) <float[17] w = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5}> { y = Mul(w, w) }",
         {0},
         "y.npy",
         DTYPE_F32,
         "[17]",
         25},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *folder = arena_format(test_arena(), "out/%d", i);
        assert_ok(run(cases[i].model, cases[i].inputs, folder));
        TensorRef y;
        double last;
        assert_ok(npy_load(test_arena(), path_join(test_arena(), folder, cases[i].file), &y));
        assert_ok(tensor_ref_read(&y, shape_count(y.shape) - 1, 1, DTYPE_F64, &last));
        cr_expect(y.dtype == cases[i].dtype && !strcmp(shape_text(y.shape).chars, cases[i].shape) &&
                      last == cases[i].last,
                  "row %d: %s%s ends with %g", i, dtype_name(y.dtype), shape_text(y.shape).chars, last);
    }
}

Test(run_model, refuses_and_writes_nothing) {
    static const char negate[] = "g (float[N,8] image) => (y) { y = Neg(image) }";
    static const struct {
        const char *model, *inputs[MOST_INPUTS], *words[2];
    } cases[] = {
        {negate, {0}, {"\"image\" is missing", "--input image=FILE"}},
        {negate, {"ramp.npy"}, {"ramp.npy", "NAME=FILE"}},
        {negate, {"imgae=ramp.npy"}, {"\"imgae\"", "\"image\""}},
        {negate, {"image=ramp.npy", "image=ramp.npy"}, {"twice"}},
        {negate, {"image=half.npy"}, {"float16", "float32"}},
        {negate, {"image=flat.npy"}, {"[24]", "[-1,8]"}},
        {negate, {"image=tall.npy"}, {"[8,3]", "[-1,8]"}},
        {negate, {"image=absent.npy"}, {"absent.npy"}},
        {negate, {"image=text.npy"}, {"text.npy"}},
        {negate, {"image=ramp.csv"}, {".npy", ".pb"}},
        {"g () => (w) <float w> {}", {"w=ramp.npy"}, {"takes no input"}},
        {"g (float[24] x) => (x, y) { y = Unheard(x) }", {"x=flat.npy"}, {"model.onnx", "Unheard"}},
        {"g (float[3,8] x, int64[1] i) => (y) { y = Gather(x, i) }",
         {"x=ramp.npy", "i=far.npy"},
         {"make_y", "index 9"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(run(cases[i].model, cases[i].inputs, "out"), cases[i].words[0], cases[i].words[1]);
    cr_expect(!file_exists("out"));
}

Test(run_model, takes_the_instruction_set_from_the_environment) {
    cr_assert_not(setenv("TUTTI_INSTRUCTION_SET", "mmx", 1));
    expect_refusal(run("g (float[N,8] x) => (y) { y = Neg(x) }", (const char *[MOST_INPUTS]){"x=ramp.npy"}, "out"),
                   "\"mmx\"");
}
