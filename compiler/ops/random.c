// The random operators. Each is a formula of uniform numbers, which depend on the seed, the step, the node's name and
// the element's place in the step. No gradient flows through a draw.
#include "compiler/ops/random.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "compiler/ops/families.h"
#include "compiler/ops/transfer.h"
#include "runtime/kernels/random.h"

static void infer_noise(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, DTYPE_F32, ((const NoiseParams *)node->params)->shape);
}

static void infer_uniform(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, DTYPE_F32, ((const UniformParams *)node->params)->shape);
}

const Op op_noise = {"Noise", .infer = infer_noise, .is_opaque = true};
static const Op op_uniform = {"Uniform", .infer = infer_uniform, .is_opaque = true};

// The samples are drawn along the first axis, so that each has one run of the step's numbers.
Tensor *emit_placed_noise(Builder *b, const Node *noise, int64_t sample_axis, int64_t samples) {
    const NoiseParams *wanted = noise->params;
    UniformParams params = {.shape = wanted->shape};
    if (sample_axis != NO_SAMPLE_AXIS) {
        params.shape = shape_insert(shape_remove(wanted->shape, sample_axis), 0, wanted->shape.dims[sample_axis]);
        params.per_sample = divide_up(shape_count(wanted->shape), samples);
    }
    const char *name = noise->origin.name;
    Tensor *key = emit_integer(b, XXH32(name, strlen(name), (uint32_t)wanted->draw));
    Tensor *drawn = EMIT(b, &op_uniform, &params, noise->inputs[0], key);
    return sample_axis > 0 ? emit_move_axis(b, drawn, 0, sample_axis) : drawn;
}

static Tensor *emit_noise(Builder *b, Shape shape, int64_t draw) {
    NoiseParams params = {shape, draw};
    return EMIT(b, &op_noise, &params,
                emit_setting(b, DTYPE_I64, RANDOM_SETTING_COUNT, offsetof(MicroBatchSettings, random)));
}

enum { OF_GIVEN_SHAPE, LIKE_INPUT };

// The shape of a result of floats, whose type this declares.
static Shape declare_floats(Builder *b, OnnxNode *node) {
    onnx_ignore(node, "seed"); // the job's seed decides
    const Tensor *like = node->op->variant == LIKE_INPUT ? onnx_input(node, 0) : NULL;
    DType dtype = onnx_type_attribute(node, "dtype", like ? like->declared : DTYPE_F32);
    REQUIRE(b, dtype_is_float(dtype), "it draws floats, not %s; give it a float `dtype`", dtype_name(dtype));
    onnx_declare(node, 0, dtype);
    REQUIRE(b, like || onnx_attribute(node, "shape"), "it lacks the attribute shape");
    return like ? like->shape : builder_shape(b, onnx_ints(node, "shape"));
}

static void import_uniform(Builder *b, OnnxNode *node) {
    double low = onnx_float(node, "low", 0), high = onnx_float(node, "high", 1);
    node->outputs[0] = emit_shifted(b, emit_scaled(b, emit_noise(b, declare_floats(b, node), 0), high - low), low);
}

// By Box and Muller's method.
static void import_normal(Builder *b, OnnxNode *node) {
    Shape shape = declare_floats(b, node);
    Tensor *radius = MAP(b, SQRT, emit_scaled(b, MAP(b, LOG, emit_noise(b, shape, 0)), -2));
    Tensor *angle = emit_scaled(b, emit_noise(b, shape, 1), 2 * M_PI);
    Tensor *standard = MAP(b, MUL, radius, MAP(b, COS, angle));
    node->outputs[0] =
        emit_shifted(b, emit_scaled(b, standard, onnx_float(node, "scale", 1)), onnx_float(node, "mean", 0));
}

static Tensor *input_chances(Builder *b, const OnnxNode *node) {
    onnx_ignore(node, "seed");
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype == DTYPE_F32, "its input is %s, not a float", dtype_name(x->declared));
    return x;
}

static void import_bernoulli(Builder *b, OnnxNode *node) {
    Tensor *chance = input_chances(b, node);
    DType dtype = onnx_type_attribute(node, "dtype", chance->declared);
    node->outputs[0] = emit_cast(b, MAP(b, LESS, emit_noise(b, chance->shape, 0), chance), dtype_computed(dtype));
    onnx_declare(node, 0, dtype);
}

// The classes' chances are laid end to end, and a draw counts those that end before a uniform point. The point lies
// short of the last end, so a class without chance is never drawn.
static void import_multinomial(Builder *b, OnnxNode *node) {
    Tensor *logits = input_chances(b, node);
    REQUIRE(b, logits->shape.rank == 2 && tensor_dim(logits, 1) > 0, "its input is %s, not [batch, classes]",
            shape_text(logits->shape).chars);
    int64_t rows = tensor_dim(logits, 0), classes = tensor_dim(logits, 1), draws = onnx_int(node, "sample_size", 1);
    REQUIRE(b, draws >= 1 && shape_is_valid(SHAPE(rows, draws, classes)), "its sample_size is %" PRId64, draws);
    DType dtype = onnx_type_attribute(node, "dtype", DTYPE_I32);
    REQUIRE(b, dtype == DTYPE_I32 || dtype == DTYPE_I64, "it draws int32 or int64, not %s", dtype_name(dtype));
    Tensor *ends = emit_unsqueeze(b, emit_cum_sum(b, emit_softmax(b, logits, 1, false)), 1);
    Tensor *points = MAP(b, MUL, emit_noise(b, SHAPE(rows, draws, 1), 0), emit_slice(b, ends, 2, classes - 1, 1, 1));
    Tensor *passed = emit_cast(b, MAP(b, LESS_EQUAL, ends, points), DTYPE_F32);
    Tensor *drawn = emit_drop_axes(b, emit_reduce(b, REDUCE_SUM, passed, 1U << 2), 1U << 2);
    node->outputs[0] = emit_cast(b, drawn, DTYPE_I64);
    onnx_declare(node, 0, dtype);
}

const OnnxOp random_operators[] = {
    {"Bernoulli", import_bernoulli, .stays_in_range = true},
    {"Multinomial", import_multinomial},
    {"RandomNormal", import_normal, OF_GIVEN_SHAPE},
    {"RandomNormalLike", import_normal, LIKE_INPUT},
    {"RandomUniform", import_uniform, OF_GIVEN_SHAPE},
    {"RandomUniformLike", import_uniform, LIKE_INPUT},
    {0},
};
