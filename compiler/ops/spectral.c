// Fourier transforms, and the windows that go with them. A signal's last axis holds its parts: the real one, and
// perhaps the imaginary one.
#include <inttypes.h>
#include <math.h>

#include "base/elementary.h"
#include "compiler/ops/families.h"
#include "compiler/ops/fourier.h"
#include "compiler/ops/indexing.h"

// Up to here, one product with a constant matrix is about as fast.
enum { LONGEST_BY_MATRIX = 256 };

// Of a real signal's spectrum, one side is enough: the other mirrors it. So a one-sided transform gives that side, and
// its inverse takes that side and gives a real signal.
typedef struct Transform {
    int64_t length;
    bool inverse, one_sided;
} Transform;

static int64_t one_side(int64_t length) { return length / 2 + 1; }

// What entry `from` of the input counts for in every entry of the output.
static double share_of(Transform transform, int64_t from) {
    if (!transform.inverse) return 1;
    bool has_mirror_image = transform.one_sided && from > 0 && 2 * from < transform.length;
    return (has_mirror_image ? 2 : 1) / (double)transform.length;
}

// `shape` is [entries in, parts in, entries out, parts out]; the matrix has the first two as its rows.
static Tensor *transform_matrix(Builder *b, Transform transform, Shape shape) {
    float *matrix = BUILDER_NEW(b, float, shape_count(shape)), *next = matrix;
    double step = (transform.inverse ? 2 : -2) * M_PI / (double)transform.length;
    for (int64_t row = 0; row < shape.dims[0] * shape.dims[1]; row++) {
        int64_t from = row / shape.dims[1];
        double share = share_of(transform, from), quarter_turn = row % shape.dims[1] == IMAGINARY ? M_PI_2 : 0;
        for (int64_t to = 0; to < shape.dims[2]; to++) {
            double angle = step * (double)(from * to % transform.length) + quarter_turn;
            *next++ = (float)(share * elementary_cos(angle));
            if (shape.dims[3] == BOTH_PARTS) *next++ = (float)(share * elementary_sin(angle));
        }
    }
    return emit_constant(b, DTYPE_F32, SHAPE(shape_span(shape, 0, 2), shape_span(shape, 2, 4)), matrix);
}

// Takes [rows, entries, parts], and gives [rows, length, 2].
static Tensor *transform_fast(Builder *b, Tensor *x, Transform transform) {
    int64_t taken = tensor_dim(x, 1);
    x = emit_flip(b, x);
    if (transform.inverse) {
        float *shares = SCRATCH_NEW(b, float, taken);
        for (int64_t i = 0; i < taken; i++) shares[i] = (float)share_of(transform, i);
        x = MAP(b, MUL, x, emit_constant(b, DTYPE_F32, SHAPE(taken), shares));
    }
    if (taken < transform.length) x = emit_place(b, x, 2, transform.length, 0, 1);
    return emit_flip(b, emit_fast_transform(b, x, transform.inverse));
}

// Along the last axis but one. The input is cut to the transform's length, or counts as padded with zeros.
static Tensor *emit_transform(Builder *b, Tensor *x, Transform transform) {
    REQUIRE(b, transform.length >= 1 && transform.length <= LONGEST_TABLE,
            "the transform's length is %" PRId64 "; tutti allows 1 to %d", transform.length, LONGEST_TABLE);
    int64_t axis = x->shape.rank - 2, parts_in = tensor_dim(x, -1);
    bool gives_real = transform.one_sided && transform.inverse, gives_side = transform.one_sided && !transform.inverse;
    int64_t taken = min64(tensor_dim(x, axis), gives_real ? one_side(transform.length) : transform.length);
    int64_t given = gives_side ? one_side(transform.length) : transform.length, parts = gives_real ? 1 : BOTH_PARTS;
    Shape shape = x->shape;
    shape.dims[axis] = given;
    shape.dims[axis + 1] = parts;
    x = emit_slice(b, x, axis, 0, taken, 1);
    if (transform.length <= LONGEST_BY_MATRIX) {
        Tensor *matrix = transform_matrix(b, transform, SHAPE(taken, parts_in, given, parts));
        return emit_reshape(b, emit_matmul(b, emit_flatten(b, x, axis), matrix), shape);
    }
    Tensor *y = transform_fast(b, emit_reshape(b, x, SHAPE(shape_span(shape, 0, axis), taken, parts_in)), transform);
    return emit_reshape(b, emit_slice(b, emit_slice(b, y, 1, 0, given, 1), 2, 0, parts, 1), shape);
}

static Tensor *input_signal(Builder *b, const OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->shape.rank >= 2 && (tensor_dim(x, -1) == 1 || tensor_dim(x, -1) == BOTH_PARTS),
            "its input is %s, but must end in an axis of 1 for real numbers or 2 for complex ones",
            shape_text(x->shape).chars);
    return x;
}

static int64_t optional_integer(Builder *b, const OnnxNode *node, int index, const char *what, int64_t fallback) {
    Tensor *input = onnx_optional(node, index);
    if (!input) return fallback;
    double value = builder_number(b, input, what);
    REQUIRE(b, fabs(value) <= (double)MAX_ELEMENTS, "%s is %g, which is too large", what, value);
    return (int64_t)value;
}

static void import_dft(Builder *b, OnnxNode *node) {
    Tensor *x = input_signal(b, node);
    int64_t axis = node->opset < 20 ? onnx_int(node, "axis", 1) : optional_integer(b, node, 2, "the axis", -2);
    axis = onnx_axis(node, axis, x->shape.rank);
    REQUIRE(b, axis < x->shape.rank - 1, "its axis is the last, which holds the real and imaginary parts");
    Transform transform = {.inverse = onnx_int(node, "inverse", 0), .one_sided = onnx_int(node, "onesided", 0)};
    int64_t size = tensor_dim(x, axis), whole = transform.inverse && transform.one_sided ? 2 * (size - 1) : size;
    transform.length = optional_integer(b, node, 1, "dft_length", whole);
    node->outputs[0] = emit_move_axis(b, emit_transform(b, emit_move_axis(b, x, axis, -2), transform), -2, axis);
}

static void import_stft(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *window = onnx_optional(node, 2);
    x = x->shape.rank == 2 ? emit_unsqueeze(b, x, 2) : input_signal(b, node); // PyTorch leaves the last axis out
    REQUIRE(b, x->shape.rank == 3, "its signal is %s, not [batch, length, parts]", shape_text(x->shape).chars);
    int64_t size = tensor_dim(x, 1), step = optional_integer(b, node, 1, "frame_step", 0);
    int64_t length = optional_integer(b, node, 3, "frame_length", window ? tensor_count(window) : size);
    REQUIRE(b, step >= 1 && length >= 1 && length <= size,
            "frames of %" PRId64 " at steps of %" PRId64 " do not fit a signal of %" PRId64, length, step, size);
    Tensor *starts = emit_scaled(b, emit_iota(b, (size - length) / step + 1, 0, 2), (double)step);
    Tensor *frames = emit_gather(b, x, MAP(b, ADD, starts, emit_iota(b, length, 1, 2)), 1);
    if (window) frames = MAP(b, MUL, frames, emit_reshape(b, window, SHAPE(length, 1)));
    node->outputs[0] =
        emit_transform(b, frames, (Transform){.length = length, .one_sided = onnx_int(node, "onesided", 1)});
}

enum { HANN, HAMMING, BLACKMAN };

// constant - first * cos(angle) + second * cos(2 * angle), where the angle makes one turn over the window.
typedef struct CosineSum {
    double constant, first, second;
} CosineSum;

static CosineSum window_terms(const OnnxNode *node) {
    if (node->op->variant == HANN) return (CosineSum){.constant = 0.5, .first = 0.5};
    if (node->op->variant == BLACKMAN) return (CosineSum){.constant = 0.42, .first = 0.5, .second = 0.08};
    if (node->opset < 29) return (CosineSum){.constant = 25.0 / 46, .first = 21.0 / 46};
    return (CosineSum){.constant = onnx_float(node, "alpha", 0.54F), .first = onnx_float(node, "beta", 0.46F)};
}

static void import_window(Builder *b, OnnxNode *node) {
    int64_t size = optional_integer(b, node, 0, "the size", 0);
    REQUIRE(b, size >= 1 && size <= LONGEST_TABLE, "its size is %" PRId64 "; tutti allows 1 to %d", size,
            LONGEST_TABLE);
    CosineSum terms = window_terms(node);
    double period = (double)(onnx_int(node, "periodic", 1) ? size : size - 1);
    float *values = BUILDER_NEW(b, float, size);
    for (int64_t i = 0; i < size; i++) {
        double angle = period > 0 ? 2 * M_PI * (double)i / period : M_PI; // a lone entry is the peak, as in PyTorch
        values[i] =
            (float)(terms.constant - terms.first * elementary_cos(angle) + terms.second * elementary_cos(2 * angle));
    }
    DType dtype = onnx_type_attribute(node, "output_datatype", DTYPE_F32);
    node->outputs[0] = emit_cast(b, emit_constant(b, DTYPE_F32, SHAPE(size), values), dtype_computed(dtype));
    onnx_declare(node, 0, dtype);
}

const OnnxOp spectral_operators[] = {
    {"BlackmanWindow", import_window, BLACKMAN}, {"DFT", import_dft},   {"HammingWindow", import_window, HAMMING},
    {"HannWindow", import_window, HANN},         {"STFT", import_stft}, {0},
};
