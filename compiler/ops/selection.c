// Operators whose shapes depend on values, which must therefore be known when compiling.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

static Tensor *emit_list(Builder *b, Integers list) {
    return emit_constant(b, DTYPE_I64, SHAPE(list.count), list.items);
}

// Where the tensor is not zero, counting through all of it.
static Integers nonzero_places(Builder *b, Tensor *x, const char *what) {
    Integers places = builder_integers(b, emit_cast(b, x, DTYPE_BOOL), what);
    int found = 0;
    for (int i = 0; i < places.count; i++)
        if (places.items[i]) places.items[found++] = i;
    return (Integers){places.items, found};
}

static void import_nonzero(Builder *b, OnnxNode *node) {
    Shape shape = onnx_input(node, 0)->shape;
    Integers places = nonzero_places(b, onnx_input(node, 0), "its input, which decides the result's shape,");
    int64_t *indices = BUILDER_NEW(b, int64_t, shape.rank * places.count);
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        int64_t stride = shape_span(shape, axis + 1, shape.rank);
        for (int i = 0; i < places.count; i++)
            indices[axis * places.count + i] = places.items[i] / stride % shape.dims[axis];
    }
    node->outputs[0] = emit_constant(b, DTYPE_I64, SHAPE(shape.rank, places.count), indices);
    onnx_declare(node, 0, DTYPE_I64);
}

// The first input and the axis to select along. Without an axis, the input counts as one vector.
static Tensor *input_with_axis(Builder *b, const OnnxNode *node, int64_t *axis) {
    Tensor *x = onnx_input(node, 0);
    if (!onnx_attribute(node, "axis")) x = emit_reshape(b, x, SHAPE(tensor_count(x)));
    *axis = onnx_axis(node, onnx_int(node, "axis", 0), x->shape.rank);
    return x;
}

static void import_compress(Builder *b, OnnxNode *node) {
    int64_t axis;
    Tensor *x = input_with_axis(b, node, &axis);
    Integers places = nonzero_places(b, onnx_input(node, 1), "its condition, which decides the result's shape,");
    REQUIRE(b, !places.count || places.items[places.count - 1] < tensor_dim(x, axis),
            "its condition selects entry %" PRId64 " of an axis of %" PRId64, places.items[places.count - 1],
            tensor_dim(x, axis));
    node->outputs[0] = emit_gather(b, x, emit_list(b, places), axis);
}

// One of the slices that Unique compares.
typedef struct Slice {
    const int64_t *keys; // in the order of its values
    int64_t length, place;
    int64_t first_place, count; // of the slices that equal it
} Slice;

// The tensor's values, as integers that compare as they do. NaN comes last.
static const int64_t *sort_keys(Builder *b, Tensor *x) {
    static const char what[] = "its input, which decides the result's shape,";
    int64_t *keys = builder_integers(b, x->dtype == DTYPE_F32 ? emit_cast(b, x, DTYPE_BOOL) : x, what).items;
    if (x->dtype != DTYPE_F32) return keys;
    const float *values = builder_value(b, x, what);
    for (int64_t i = 0; i < tensor_count(x); i++) {
        float size = fabsf(values[i]);
        int32_t bits; // a positive float's bits grow with it
        memcpy(&bits, &size, sizeof bits);
        keys[i] = values[i] < 0 ? -(int64_t)bits : bits;
    }
    return keys;
}

static int compare(int64_t x, int64_t y) { return (x > y) - (x < y); }

static int compare_values(const Slice *x, const Slice *y) {
    for (int64_t i = 0; i < x->length; i++)
        if (x->keys[i] != y->keys[i]) return compare(x->keys[i], y->keys[i]);
    return 0;
}

static int by_values(const void *x, const void *y) {
    int order = compare_values(x, y);
    return order ? order : compare(((const Slice *)x)->place, ((const Slice *)y)->place);
}

static int by_place(const void *x, const void *y) {
    return compare(((const Slice *)x)->place, ((const Slice *)y)->place);
}

// The slices along the axis, sorted by their values. The first of those that are equal has their count.
static Slice *sorted_slices(Builder *b, Tensor *x, int64_t axis) {
    int64_t count = tensor_dim(x, axis), length = shape_count(shape_remove(x->shape, axis));
    REQUIRE(b, length, "its input %s has empty slices", shape_text(x->shape).chars);
    const int64_t *keys = sort_keys(b, emit_move_axis(b, x, axis, 0));
    Slice *slices = BUILDER_NEW(b, Slice, count), *first = slices;
    for (int64_t i = 0; i < count; i++) slices[i] = (Slice){.keys = keys + i * length, .length = length, .place = i};
    qsort(slices, (size_t)count, sizeof *slices, by_values);
    for (int64_t i = 0; i < count; i++) {
        if (compare_values(first, &slices[i])) first = &slices[i];
        slices[i].first_place = first->place;
        first->count++;
    }
    return slices;
}

static void import_unique(Builder *b, OnnxNode *node) {
    int64_t axis;
    Tensor *x = input_with_axis(b, node, &axis);
    Slice *slices = sorted_slices(b, x, axis);
    int count = (int)tensor_dim(x, axis);
    if (!onnx_int(node, "sorted", 1)) qsort(slices, (size_t)count, sizeof *slices, by_place);
    Integers firsts = {BUILDER_NEW(b, int64_t, count)}, counts = {BUILDER_NEW(b, int64_t, count)};
    Integers inverse = {BUILDER_NEW(b, int64_t, count), count};
    for (const Slice *slice = slices; slice < slices + count; slice++) {
        if (slice->place != slice->first_place) { // in either order, the first of its kind has been seen
            inverse.items[slice->place] = inverse.items[slice->first_place];
            continue;
        }
        inverse.items[slice->place] = firsts.count;
        firsts.items[firsts.count++] = slice->place;
        counts.items[counts.count++] = slice->count;
    }
    node->outputs[0] = emit_gather(b, x, emit_list(b, firsts), axis);
    Integers lists[] = {firsts, inverse, counts};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        node->outputs[1 + i] = emit_list(b, lists[i]);
        onnx_declare(node, 1 + i, DTYPE_I64);
    }
}

const OnnxOp selection_operators[] = {
    {"Compress", import_compress},
    {"NonZero", import_nonzero, .reads = {READ_AS_SETTING}},
    {"Unique", import_unique, .reads = {READ_AS_SETTING}},
    {0},
};
