#include "orchestrator/data/axes.h"

#include <string.h>

AxisOrder axes_of_stream(const StreamSpec *spec) {
    AxisOrder order = order_row_major();
    for (int i = 0; i < spec->transpose.count; i++) order.axes[i] = (int)spec->transpose.items[i];
    return order;
}

bool axes_move(AxisOrder order) {
    for (int i = 0; i < MAX_RANK; i++)
        if (order.axes[i] != i) return true;
    return false;
}

Shape axes_reorder_shape(Shape shape, AxisOrder order) {
    Shape result = {.rank = shape.rank};
    for (int i = 0; i < shape.rank; i++) result.dims[i] = shape.dims[order.axes[i]];
    return result;
}

ShapeText axes_text(AxisOrder order, int64_t rank) {
    Shape numbers = {.rank = rank};
    for (int i = 0; i < rank; i++) numbers.dims[i] = order.axes[i];
    return shape_text(numbers);
}

static inline void gather_sized(char *to, const char *from, int64_t count, int64_t stride, int64_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride * size, (size_t)size);
}

// Writes the view's elements, from that axis inward, one after another. Returns the end of what it wrote.
static char *gather(char *to, const char *from, const View *view, int axis, int64_t size) {
    int64_t count = view->shape.dims[axis], stride = view->strides[axis];
    if (axis < view->shape.rank - 1) {
        for (int64_t i = 0; i < count; i++) to = gather(to, from + i * stride * size, view, axis + 1, size);
        return to;
    }
    switch (size) { // a constant size turns memcpy into one instruction
    case 1: gather_sized(to, from, count, stride, 1); break;
    case 2: gather_sized(to, from, count, stride, 2); break;
    case 4: gather_sized(to, from, count, stride, 4); break;
    default: gather_sized(to, from, count, stride, 8);
    }
    return to + count * size;
}

void axes_reorder(void *to, const void *from, DType dtype, Shape shape, AxisOrder order, int64_t samples) {
    View stored = view_row_major(dtype, shape), reordered = {.dtype = dtype, .shape = axes_reorder_shape(shape, order)};
    for (int i = 0; i < shape.rank; i++) reordered.strides[i] = stored.strides[order.axes[i]];
    for (int64_t i = 0; i < samples; i++)
        to = gather(to, (const char *)from + i * view_bytes(&stored), &reordered, 0, dtype_size(dtype));
}

// Whether each axis of `coarse` is some neighbouring axes of `fine`, joined.
static bool joins_axes(Shape fine, Shape coarse) {
    int next = 0;
    for (int i = 0; i < coarse.rank; i++) {
        int64_t joined = 1;
        while (joined < coarse.dims[i] && next < fine.rank) joined *= fine.dims[next++];
        if (joined != coarse.dims[i]) return false;
    }
    return shape_span(fine, next, fine.rank) == 1;
}

bool axes_line_up(Shape stored, Shape wanted) {
    if (shape_is_valid(wanted)) return joins_axes(stored, wanted) || joins_axes(wanted, stored);
    for (int i = 0; i < wanted.rank; i++)
        if (wanted.dims[i] >= 0 && wanted.dims[i] != stored.dims[i]) return false;
    return stored.rank == wanted.rank;
}

// Tries each way to order the axes from `first` on.
static bool search_orders(Shape stored, Shape wanted, int first, AxisOrder *order) {
    if (first == stored.rank) return axes_line_up(axes_reorder_shape(stored, *order), wanted);
    AxisOrder trial = *order;
    for (int i = first; i < stored.rank; i++) {
        // These swaps leave the later axes in rising order, so orders that move fewer axes tend to come first.
        int displaced = trial.axes[first];
        trial.axes[first] = trial.axes[i];
        trial.axes[i] = displaced;
        *order = trial;
        if (search_orders(stored, wanted, first + 1, order)) return true;
    }
    return false;
}

static AxisOrder rotation(int rank, int by) {
    AxisOrder order = order_row_major();
    for (int i = 0; i < rank; i++) order.axes[i] = (i + by) % rank;
    return order;
}

bool axes_find_order(Shape stored, Shape wanted, AxisOrder *order) {
    int rank = (int)stored.rank;
    // Where sizes repeat, several orders fit. Channels that move from one end to the other are the usual case.
    const AxisOrder likely[] = {order_row_major(), rotation(rank, rank - 1), rotation(rank, 1)};
    for (int i = 0; i < COUNT_OF(likely); i++) {
        *order = likely[i];
        if (axes_line_up(axes_reorder_shape(stored, *order), wanted)) return true;
    }
    *order = order_row_major();
    return search_orders(stored, wanted, 0, order);
}
