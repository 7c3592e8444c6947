// runtime/gpu/kernels/families.h: the kernels of a GPU, and the dispatches that several of them share.
//
// A family's .c file runs on the host, and chooses dispatches. The .cl files run on the GPU.
#pragma once

#include "runtime/device.h"
#include "runtime/gpu/dispatch.h"

typedef struct GpuKernel {
    const char *name;
    void (*add_dispatches)(const Kernel *kernel, Dispatches *dispatches); // not called where every output is empty
} GpuKernel;

// clang-format off
#define GPU_FAMILIES(X) \
    X(attention) \
    X(indexing) \
    X(map) \
    X(optimizer) \
    X(product) \
    X(random) \
    X(reduce) \
    X(rows) \
    X(window)
// clang-format on

// Each list ends with a nameless kernel.
#define DECLARE_GPU_FAMILY(name) extern const GpuKernel gpu_##name##_kernels[];
GPU_FAMILIES(DECLARE_GPU_FAMILY)
#undef DECLARE_GPU_FAMILY

// Elements in memory.
typedef struct Strided {
    DispatchOperand place;
    View view;
} Strided;

static inline Strided strided_operand(const Kernel *kernel, int index) {
    return (Strided){operand_of(index), kernel->views[index]};
}

// In map.c. The source broadcasts to the target's shape.
void add_copy(Dispatches *dispatches, Strided from, Strided to);
void add_clear(Dispatches *dispatches, DispatchOperand place, int64_t bytes);
// A function of flat.cl over `count` floats.
void add_flat(Dispatches *dispatches, const char *function, const Kernel *kernel, int64_t count);

// In product.c.
void add_product(Dispatches *dispatches, Strided a, Strided b, Strided c);
BatchShape batch_shape_of(const View *matrices);
MatrixStrides matrix_strides_of(const View *matrices);
// The side of the tiles for that many results of that size, and their grid.
int choose_tile(const Dispatches *dispatches, int64_t matrices, int64_t rows, int64_t columns);
TileGrid tile_grid(int64_t rows, int64_t columns, int64_t tile_rows, int64_t tile_columns);
static inline int64_t tiles_of(TileGrid grid) { return grid.down.value * grid.across.value; }

// In rows.c: the blocked sum of a * b along each row.
void add_row_dots(Dispatches *dispatches, Strided a, Strided b, DispatchOperand dots);

// In winograd.c, for the three convolution kernels.
void add_winograd_convolution(const Kernel *kernel, Dispatches *dispatches, bool is_input_gradient);
void add_winograd_weight_gradient(const Kernel *kernel, Dispatches *dispatches);
