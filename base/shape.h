// base/shape.h: shapes, and views that place a shape's elements in memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/dtype.h"

enum { MAX_RANK = 8 };
#define MAX_ELEMENTS ((int64_t)1 << 48) // keeps every byte count far from overflow

// Free of padding, with unused dimensions zero, so that equal shapes are equal bytes.
typedef struct Shape {
    int64_t rank;
    int64_t dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

// False for a negative dimension, or more than MAX_ELEMENTS. Check shapes from files with this before counting.
bool shape_is_valid(Shape shape);
int64_t shape_count(Shape shape);
// The product of dims[first, end).
int64_t shape_span(Shape shape, int64_t first, int64_t end);
bool shape_equal(Shape a, Shape b);
// Numpy's rule. False where the shapes do not go together.
bool shape_broadcast(Shape a, Shape b, Shape *result);
Shape shape_insert(Shape shape, int64_t axis, int64_t size); // the rank must be below MAX_RANK
Shape shape_remove(Shape shape, int64_t axis);

// For messages: printf("%s", shape_text(shape).chars) gives "[2,3]".
typedef struct ShapeText {
    char chars[21 * MAX_RANK + 3];
} ShapeText;
ShapeText shape_text(Shape shape);

// Strides count elements. They may be zero (a broadcast) or negative; an axis of size 1 has no meaningful stride.
typedef struct View {
    DType dtype;
    Shape shape;
    int64_t strides[MAX_RANK];
} View;

// Axes from the outermost in memory to the innermost.
typedef struct AxisOrder {
    int axes[MAX_RANK];
} AxisOrder;

AxisOrder order_row_major(void);
// Axis 1 innermost, as convolutions want it.
AxisOrder order_channels_last(int64_t rank);
// By falling stride. Axes of size 1 or stride 0 keep their places.
AxisOrder view_order(const View *view);

View view_dense(DType dtype, Shape shape, AxisOrder order);
View view_row_major(DType dtype, Shape shape);
int64_t view_bytes(const View *view); // of its elements, were they dense
// Whether the elements fill one block of memory, in that order.
bool view_has_order(const View *view, AxisOrder order);
bool view_equal(const View *a, const View *b);
// The view repeated to a shape that it broadcasts to.
View view_broadcast(const View *view, Shape shape);
// The same elements in the same logical order under another shape; false where strides cannot express that.
bool view_reshape(const View *view, Shape shape, View *result);
