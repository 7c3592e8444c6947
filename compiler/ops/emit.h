// compiler/ops/emit.h: the primitives, as functions. Axes here are never negative unless a comment says so.
#pragma once

#include "compiler/graph/op.h"
#include "runtime/kernels/map.h"
#include "runtime/kernels/product.h"
#include "runtime/kernels/reduce.h"
#include "runtime/kernels/rows.h"

// constant.c. Any shape from one number, converted as dtype_convert does. A number that the type cannot hold fails.
Tensor *emit_filled(Builder *b, DType dtype, Shape shape, double value);
static inline Tensor *emit_float(Builder *b, double value) { return emit_filled(b, DTYPE_F32, (Shape){0}, value); }
// A scalar of x's type.
static inline Tensor *emit_like(Builder *b, const Tensor *x, double value) {
    return emit_filled(b, x->dtype, (Shape){0}, value);
}
// 0, 1, ... count - 1 as int64, shaped to broadcast along `axis` of a tensor of that rank.
Tensor *emit_iota(Builder *b, int64_t count, int64_t axis, int64_t rank);

// elementwise.c. Operands broadcast, and must agree in type. Comparisons give bool. On int64, NOT, AND, OR and XOR
// are bitwise. Chains of these fuse into one pass over memory, so composing them costs little.
Tensor *emit_map(Builder *b, MapCode code, Tensor *const *operands, int count);
#define MAP(b, code, ...) emit_map(b, MAP_##code, TENSORS(__VA_ARGS__))
Tensor *emit_cast(Builder *b, Tensor *x, DType dtype);     // to F32, I64 or BOOL
Tensor *emit_scaled(Builder *b, Tensor *x, double factor); // x itself for a factor of 1
Tensor *emit_shifted(Builder *b, Tensor *x, double addend);
// For an Op's `arrange`: gives the node a copy of that input, unless it is already dense in that order.
void arrange_input(Builder *b, Node *node, int slot, AxisOrder order);
// Short cuts for constant exponents, such as 2 and 0.5.
Tensor *emit_power(Builder *b, Tensor *x, Tensor *exponent);

// views.c. These move no data, except a reshape that strides cannot express.
Tensor *emit_identity(Builder *b, Tensor *x); // always a new tensor
Tensor *emit_stop_gradient(Builder *b, Tensor *x);
Tensor *emit_reshape(Builder *b, Tensor *x, Shape shape);
Tensor *emit_flatten(Builder *b, Tensor *x, int64_t axis); // to a matrix, whose columns start at that axis
Tensor *emit_unsqueeze(Builder *b, Tensor *x, int64_t axis);
Tensor *emit_transpose(Builder *b, Tensor *x, AxisOrder from);             // the result's axis i is x's from.axes[i]
Tensor *emit_swap_axes(Builder *b, Tensor *x, int64_t one, int64_t other); // either may be negative
Tensor *emit_move_axis(Builder *b, Tensor *x, int64_t from, int64_t to);   // likewise
static inline Tensor *emit_flip(Builder *b, Tensor *x) { return emit_swap_axes(b, x, -1, -2); } // each matrix
Tensor *emit_expand(Builder *b, Tensor *x, Shape shape); // x must broadcast to exactly that
Tensor *emit_slice(Builder *b, Tensor *x, int64_t axis, int64_t start, int64_t count, int64_t step);
Tensor *emit_pick(Builder *b, Tensor *x, int64_t axis, int64_t index); // one entry; the axis goes

// assemble.c
Tensor *emit_concat(Builder *b, Tensor *const *pieces, int count, int64_t axis);
Tensor *emit_stack(Builder *b, Tensor *const *pieces, int count, int64_t axis); // along a new axis
// Zeros, `size` long on the axis, with x at start, start + step, ...: the reverse of a slice.
Tensor *emit_place(Builder *b, Tensor *x, int64_t axis, int64_t size, int64_t start, int64_t step);

// reduce.c. `axes` has a bit for each reduced axis; the result keeps them, with size 1. Types are F32 or I64.
Tensor *emit_reduce(Builder *b, ReduceKind kind, Tensor *x, uint32_t axes); // sum, product, max or min
Tensor *emit_mean(Builder *b, Tensor *x, uint32_t axes);
Tensor *emit_drop_axes(Builder *b, Tensor *x, uint32_t axes);
Tensor *emit_sum_to(Builder *b, Tensor *x, Shape shape); // undoes a broadcast from that shape
typedef struct Moments {
    Tensor *mean, *variance;
} Moments;
Moments emit_moments(Builder *b, Tensor *x, uint32_t axes);
// The sums, down to the center's shape, of a and of a * (x - center).
void emit_centered_sums(Builder *b, Tensor *a, Tensor *x, Tensor *center, Tensor *sums[2]);
// The bits of that axis and all after it.
static inline uint32_t axes_from(int64_t first, int64_t rank) { return (1U << rank) - (1U << first); }
// Of [batch, channels, ...].
static inline uint32_t axes_but_channels(int64_t rank) { return axes_from(0, rank) & ~(1U << 1); }

// ordering.c, along the last axis.
Tensor *emit_place_of_largest(Builder *b, Tensor *x);          // the axis stays, with size 1
Tensor *emit_sorting_order(Builder *b, Tensor *x, bool falls); // equal elements keep their order
Tensor *emit_cum_sum(Builder *b, Tensor *x);

// matmul.c: numpy's matmul.
Tensor *emit_matmul(Builder *b, Tensor *x, Tensor *y);

// attention.c: see runtime/kernels/product.h. Leading axes broadcast. The two masks may be NULL.
typedef struct AttentionInputs {
    Tensor *q, *k, *v, *mask, *dropout_mask;
} AttentionInputs;
Tensor *emit_attention(Builder *b, AttentionInputs given, AttentionParams params);

// softmax.c
Tensor *emit_softmax(Builder *b, Tensor *x, int64_t axis, bool logarithm);
// Classes are the logits' last axis, and the labels have the shape of the others. The outputs are the kernel's.
Node *emit_cross_entropy(Builder *b, Tensor *logits, Tensor *labels, CrossEntropyParams params);

// normalize.c. One number for each channel of x: [1, channels, 1, ...]. Fails where x has no channels.
Shape channel_shape(Builder *b, const Tensor *x);
// (x - mean) / sqrt(variance + epsilon) * scale + bias, where the four broadcast to x and are all of
// one shape after broadcasting among themselves.
Tensor *emit_normalize(Builder *b, Tensor *x, Moments moments, Tensor *scale, Tensor *bias, float epsilon);

// lookup.c: ONNX's Gather, and its gradient for a table whose axis is `size` long.
Tensor *emit_gather(Builder *b, Tensor *table, Tensor *indices, int64_t axis);
Tensor *emit_scatter_add(Builder *b, Tensor *updates, Tensor *indices, int64_t axis, int64_t size);
