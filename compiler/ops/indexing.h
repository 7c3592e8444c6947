// compiler/ops/indexing.h: reading and writing at indices, for the families that build on them.
#pragma once

#include "compiler/ops/emit.h"
#include "runtime/kernels/scatter.h"

// indexing.c: ONNX's GatherElements.
Tensor *emit_gather_elements(Builder *b, Tensor *x, Tensor *indices, int64_t axis);

// scatter.c: see runtime/kernels/scatter.h. Bools are allowed too.
Tensor *emit_scatter(Builder *b, ScatterKind kind, Tensor *table, Tensor *rows, Tensor *updates);

// The longest table of indices or weights that an operator may work out when compiling.
enum { LONGEST_TABLE = 1 << 25 };

// A gather reads row-major, and convolutions leave images channels-last. Between these two, such an image is read
// where it lies, a whole pixel at a time, and stays channels-last. Axis i is then at pixel_axis(rank, i).
static inline bool is_image(int64_t rank) { return rank >= 4; }
static inline Tensor *emit_as_pixels(Builder *b, Tensor *x) {
    return is_image(x->shape.rank) ? emit_move_axis(b, x, 1, -1) : x;
}
static inline Tensor *emit_from_pixels(Builder *b, Tensor *x) {
    return is_image(x->shape.rank) ? emit_move_axis(b, x, -1, 1) : x;
}
static inline int64_t pixel_axis(int64_t rank, int64_t axis) {
    return !is_image(rank) || axis == 0 ? axis : axis == 1 ? rank - 1 : axis - 1;
}
