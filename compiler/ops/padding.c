// Pad: each axis is cropped by its negative pads, and then extended by its positive ones.
#include <inttypes.h>

#include "compiler/ops/families.h"
#include "compiler/ops/indexing.h"

typedef enum PadMode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_WRAP } PadMode;

typedef struct Margins {
    int64_t before, after;
} Margins;

static void read_margins(Builder *b, const OnnxNode *node, int64_t rank, Margins margins[MAX_RANK]) {
    Integers pads = onnx_ints_or_input(node, "pads", 1), axes = onnx_ints_or_input(node, "axes", 3);
    int count = onnx_axes(node, axes, rank) ? axes.count : (int)rank;
    REQUIRE(b, pads.count == 2 * count, "%d pads are given for %d axes, which need two each", pads.count, count);
    for (int i = 0; i < pads.count; i++)
        REQUIRE(b, pads.items[i] >= -MAX_ELEMENTS && pads.items[i] <= MAX_ELEMENTS, "a pad of %" PRId64 " is too large",
                pads.items[i]);
    for (int i = 0; i < count; i++)
        margins[axes.count ? onnx_axis(node, axes.items[i], rank) : i] =
            (Margins){pads.items[i], pads.items[count + i]};
}

// Leaves the margins that are still to be added.
static Tensor *crop(Builder *b, Tensor *x, int64_t axis, Margins *margins) {
    int64_t front = max64(-margins->before, 0), back = max64(-margins->after, 0), size = tensor_dim(x, axis);
    int64_t padded = margins->before + size + margins->after;
    REQUIRE(b, padded >= 0, "the pads remove %" PRId64 " entries from an axis of %" PRId64, size - padded, size);
    if (front + back > size) { // the cut goes on into what the other side adds, so only padding is left
        *margins = (Margins){.after = padded};
        return emit_slice(b, x, axis, 0, 0, 1);
    }
    *margins = (Margins){margins->before + front, margins->after + back};
    return emit_slice(b, x, axis, front, size - front - back, 1);
}

static Tensor *pad_with_zeros(Builder *b, Tensor *x, const Margins *margins) {
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t added = margins[i].before + margins[i].after;
        if (added) x = emit_place(b, x, i, tensor_dim(x, i) + added, margins[i].before, 1);
    }
    return x;
}

static Tensor *pad_with_value(Builder *b, Tensor *x, const Margins *margins, Tensor *value) {
    REQUIRE(b, tensor_count(value) == 1 && value->dtype == x->dtype, "its constant_value is %s%s, not one %s",
            dtype_name(value->declared), shape_text(value->shape).chars, dtype_name(x->dtype));
    double number;
    Tensor *padded = pad_with_zeros(b, x, margins);
    if (builder_is_number(b, value, &number) && number == 0) return padded;
    Shape padded_axes = x->shape;
    for (int i = 0; i < x->shape.rank; i++)
        if (!margins[i].before && !margins[i].after) padded_axes.dims[i] = 1;
    Tensor *inside = pad_with_zeros(b, emit_filled(b, DTYPE_BOOL, padded_axes, 1), margins);
    return MAP(b, WHERE, inside, padded, emit_reshape(b, value, (Shape){0}));
}

static int64_t wrapped(int64_t place, int64_t period) { return (place % period + period) % period; }

// The entry that stands in for `place`, which may lie outside the axis.
static int64_t source_of(PadMode mode, int64_t place, int64_t size) {
    if (mode == PAD_WRAP) return wrapped(place, size);
    if (mode == PAD_EDGE || size == 1) return min64(max64(place, 0), size - 1);
    int64_t period = 2 * (size - 1), phase = wrapped(place, period);
    return min64(phase, period - phase);
}

static Tensor *pad_from_itself(Builder *b, Tensor *x, const Margins *margins, PadMode mode) {
    int64_t rank = x->shape.rank;
    Tensor *y = emit_as_pixels(b, x);
    for (int i = 0; i < rank; i++) {
        int64_t size = tensor_dim(x, i), padded = margins[i].before + size + margins[i].after;
        if (padded == size) continue;
        REQUIRE(b, size, "axis %d is empty, so only mode \"constant\" can pad it", i);
        REQUIRE(b, padded <= LONGEST_TABLE, "axis %d would have %" PRId64 " entries; tutti allows %d", i, padded,
                LONGEST_TABLE);
        int64_t *sources = BUILDER_NEW(b, int64_t, padded);
        for (int64_t j = 0; j < padded; j++) sources[j] = source_of(mode, j - margins[i].before, size);
        y = emit_gather(b, y, emit_constant(b, DTYPE_I64, SHAPE(padded), sources), pixel_axis(rank, i));
    }
    return emit_from_pixels(b, y);
}

static void import_pad(Builder *b, OnnxNode *node) {
    static const char *const modes[] = {"constant", "edge", "reflect", "wrap", NULL};
    PadMode mode = onnx_choice(node, "mode", modes);
    Tensor *x = onnx_input(node, 0), *value = onnx_optional(node, 2);
    if (!value || !tensor_count(value)) value = emit_like(b, x, onnx_float(node, "value", 0));
    Margins margins[MAX_RANK] = {0};
    read_margins(b, node, x->shape.rank, margins);
    for (int i = 0; i < x->shape.rank; i++) x = crop(b, x, i, &margins[i]);
    node->outputs[0] =
        mode == PAD_CONSTANT ? pad_with_value(b, x, margins, value) : pad_from_itself(b, x, margins, mode);
}

const OnnxOp padding_operators[] = {{"Pad", import_pad, .since = 2}, {0}};
