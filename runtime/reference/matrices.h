// runtime/reference/matrices.h: an operand [..., rows, columns] as a list of matrices.
#pragma once

#include "runtime/reference/reference.h"

typedef struct StridedMatrix {
    float *data;
    int64_t rows, columns;
    int64_t down, across; // the strides to the next row and to the next column
} StridedMatrix;

static inline int64_t count_matrices(const View *view) { return shape_span(view->shape, 0, view->shape.rank - 2); }

// Matrix number `index`, in row-major order of the leading axes.
static inline StridedMatrix operand_matrix(const CpuLaunch *launch, int operand, int64_t index) {
    const View *view = &launch->views[operand];
    View leading = *view;
    int64_t axis = leading.shape.rank -= 2;
    return (StridedMatrix){(float *)launch->data[operand] + element_offset(&leading, index), view->shape.dims[axis],
                           view->shape.dims[axis + 1], view->strides[axis], view->strides[axis + 1]};
}

static inline float *entry(StridedMatrix m, int64_t row, int64_t column) {
    return m.data + row * m.down + column * m.across;
}

// Element [row, column] of the product a b.
static inline float product_entry(StridedMatrix a, StridedMatrix b, int64_t row, int64_t column) {
    return chain_of_products(entry(a, row, 0), a.across, entry(b, 0, column), b.down, a.columns);
}
