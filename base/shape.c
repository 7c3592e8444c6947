#include "base/shape.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"

bool shape_is_valid(Shape shape) {
    int64_t count = 1;
    if (shape.rank < 0 || shape.rank > MAX_RANK) return false;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < 0 || __builtin_mul_overflow(count, max64(shape.dims[i], 1), &count)) return false;
    }
    return count <= MAX_ELEMENTS;
}

int64_t shape_span(Shape shape, int64_t first, int64_t end) {
    int64_t count = 1;
    for (int64_t i = first; i < end; i++) count *= shape.dims[i];
    return count;
}

int64_t shape_count(Shape shape) { return shape_span(shape, 0, shape.rank); }

bool shape_equal(Shape a, Shape b) {
    if (a.rank != b.rank) return false;
    for (int i = 0; i < a.rank; i++)
        if (a.dims[i] != b.dims[i]) return false;
    return true;
}

bool shape_broadcast(Shape a, Shape b, Shape *result) {
    Shape both = {.rank = max64(a.rank, b.rank)};
    for (int i = 1; i <= both.rank; i++) {
        int64_t x = i <= a.rank ? a.dims[a.rank - i] : 1, y = i <= b.rank ? b.dims[b.rank - i] : 1;
        if (x != y && x != 1 && y != 1) return false;
        both.dims[both.rank - i] = x == 1 ? y : x;
    }
    *result = both;
    return true;
}

Shape shape_insert(Shape shape, int64_t axis, int64_t size) {
    assert(shape.rank < MAX_RANK);
    for (int64_t i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = size;
    return shape;
}

Shape shape_remove(Shape shape, int64_t axis) {
    for (int64_t i = axis + 1; i < shape.rank; i++) shape.dims[i - 1] = shape.dims[i];
    shape.dims[--shape.rank] = 0;
    return shape;
}

ShapeText shape_text(Shape shape) {
    ShapeText text = {"["};
    size_t at = 1;
    for (int i = 0; i < shape.rank; i++)
        at += (size_t)snprintf(text.chars + at, sizeof text.chars - at, "%s%" PRId64, i ? "," : "", shape.dims[i]);
    text.chars[at] = ']';
    return text;
}

AxisOrder order_row_major(void) {
    AxisOrder order;
    for (int i = 0; i < MAX_RANK; i++) order.axes[i] = i;
    return order;
}

AxisOrder order_channels_last(int64_t rank) {
    AxisOrder order = order_row_major();
    for (int i = 1; i < rank; i++) order.axes[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

AxisOrder view_order(const View *view) {
    AxisOrder order = order_row_major();
    int places[MAX_RANK], count = 0;
    for (int i = 0; i < view->shape.rank; i++)
        if (view->shape.dims[i] > 1 && view->strides[i]) places[count++] = i;
    for (int i = 1; i < count; i++) {
        int axis = order.axes[places[i]], j = i;
        for (; j && llabs(view->strides[order.axes[places[j - 1]]]) < llabs(view->strides[axis]); j--)
            order.axes[places[j]] = order.axes[places[j - 1]];
        order.axes[places[j]] = axis;
    }
    return order;
}

View view_dense(DType dtype, Shape shape, AxisOrder order) {
    View view = {.dtype = dtype, .shape = shape};
    int64_t stride = 1;
    for (int64_t i = shape.rank - 1; i >= 0; i--) {
        view.strides[order.axes[i]] = stride;
        stride *= max64(shape.dims[order.axes[i]], 1);
    }
    return view;
}

View view_row_major(DType dtype, Shape shape) { return view_dense(dtype, shape, order_row_major()); }

int64_t view_bytes(const View *view) { return shape_count(view->shape) * dtype_size(view->dtype); }

bool view_equal(const View *a, const View *b) {
    if (a->dtype != b->dtype || !shape_equal(a->shape, b->shape)) return false;
    if (!shape_count(a->shape)) return true;
    for (int i = 0; i < a->shape.rank; i++)
        if (a->shape.dims[i] > 1 && a->strides[i] != b->strides[i]) return false;
    return true;
}

bool view_has_order(const View *view, AxisOrder order) {
    View dense = view_dense(view->dtype, view->shape, order);
    return view_equal(view, &dense);
}

View view_broadcast(const View *view, Shape shape) {
    View result = {.dtype = view->dtype, .shape = shape};
    for (int64_t i = 0, added = shape.rank - view->shape.rank; i < view->shape.rank; i++)
        result.strides[added + i] = view->shape.dims[i] == 1 ? 0 : view->strides[i];
    return result;
}

// Walks both shapes from the innermost axis. A run of old axes that is one arithmetic sequence in memory can be cut
// into new axes anywhere, but a new axis cannot span two runs.
bool view_reshape(const View *view, Shape shape, View *result) {
    View reshaped = view_row_major(view->dtype, shape);
    int64_t old = view->shape.rank - 1, left = 1, stride = 1;
    for (int64_t i = shape.rank - 1; i >= 0 && shape_count(shape); i--) {
        for (; left % shape.dims[i]; old--) {
            if (view->shape.dims[old] == 1) continue;
            if (left == 1) stride = view->strides[old];
            if (view->strides[old] != stride * left) return false;
            left *= view->shape.dims[old];
        }
        reshaped.strides[i] = stride;
        stride *= shape.dims[i];
        left /= shape.dims[i];
    }
    *result = reshaped;
    return true;
}
