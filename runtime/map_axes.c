#include "runtime/map_axes.h"

// Whether, in every operand, the outer axis carries on exactly where the inner one ends.
static bool continues(const MapAxis *inner, const MapAxis *outer, int operands) {
    for (int i = 0; i < operands; i++)
        if (outer->strides[i] != inner->strides[i] * inner->length) return false;
    return true;
}

int map_find_axes(const View *views, int count, int output, MapAxis *axes) {
    const Shape shape = views[output].shape;
    const AxisOrder order = view_order(&views[output]);
    int found = 0;
    for (int64_t place = shape.rank - 1; place >= 0; place--) {
        MapAxis axis = {.length = shape.dims[order.axes[place]]};
        if (axis.length == 1) continue;
        for (int i = 0; i < count; i++) axis.strides[i] = view_broadcast(&views[i], shape).strides[order.axes[place]];
        if (found && continues(&axes[found - 1], &axis, count))
            axes[found - 1].length *= axis.length;
        else
            axes[found++] = axis;
    }
    return found;
}

PiecePlace assemble_place(const AssembleParams *params, const View *views, int pieces, int piece) {
    const View *whole = &views[pieces];
    PiecePlace place = {*whole, params->starts[piece] * whole->strides[params->axis] * dtype_size(whole->dtype)};
    place.view.shape = views[piece].shape;
    place.view.strides[params->axis] *= params->stride;
    return place;
}

bool assemble_leaves_gaps(const AssembleParams *params, const View *views, int pieces) {
    int64_t covered = 0;
    for (int i = 0; i < pieces; i++) covered += views[i].shape.dims[params->axis];
    return covered < params->size;
}
