// orchestrator/data/axes.h: reordering a sample's axes, and telling when that is what a reshape should have been.
// An order is numpy.transpose's: axis i of the result is axis order.axes[i] of the original.
#pragma once

#include "base/shape.h"
#include "orchestrator/job/job.h"

// The order that a stream's `transpose` gives. With no such key, it moves nothing.
AxisOrder axes_of_stream(const StreamSpec *spec);
bool axes_move(AxisOrder order);
Shape axes_reorder_shape(Shape shape, AxisOrder order);
// Copies `samples` arrays of that shape and type, each with its axes in the new order.
void axes_reorder(void *to, const void *from, DType dtype, Shape shape, AxisOrder order, int64_t samples);

// Whether reshaping only joins neighbouring axes, or only splits axes. `wanted` may have -1 for any size, and the
// shapes must then agree axis by axis.
bool axes_line_up(Shape stored, Shape wanted);
// Finds the likeliest order after which they line up.
bool axes_find_order(Shape stored, Shape wanted, AxisOrder *order);
// "[2,0,1]"
ShapeText axes_text(AxisOrder order, int64_t rank);
