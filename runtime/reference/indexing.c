// Kernels that move elements, or pick them by index.
#include <string.h>

#include "runtime/kernels/faults.h"
#include "runtime/kernels/functions.h"
#include "runtime/kernels/lookup.h"
#include "runtime/kernels/map.h"
#include "runtime/kernels/scatter.h"
#include "runtime/reference/reference.h"

// Copies the operand `from` to the places that `view` gives, starting at `to`.
static void copy_operand(char *to, const View *view, const CpuLaunch *launch, int from) {
    View source = view_broadcast(&launch->views[from], view->shape);
    int64_t size = dtype_size(view->dtype);
    for (int64_t i = 0; i < shape_count(view->shape); i++)
        memmove(to + element_offset(view, i) * size, (char *)launch->data[from] + element_offset(&source, i) * size,
                (size_t)size);
}

static void run_copy(const CpuLaunch *launch) {
    int target = launch->input_count;
    copy_operand(launch->data[target], &launch->views[target], launch, target - 1);
}

static void run_assemble(const CpuLaunch *launch) {
    const AssembleParams *params = launch->params;
    const View *whole = &launch->views[launch->input_count];
    char *y = launch->data[launch->input_count];
    int64_t size = dtype_size(whole->dtype);
    memset(y, 0, (size_t)(shape_count(whole->shape) * size));
    for (int piece = 0; piece < launch->input_count; piece++) {
        View place = *whole;
        place.shape = launch->views[piece].shape;
        place.strides[params->axis] *= params->stride;
        copy_operand(y + params->starts[piece] * whole->strides[params->axis] * size, &place, launch, piece);
    }
}

// The table's element behind element `i` of what is gathered from it, or -1 after reporting that there is none.
static int64_t element_in_table(const CpuLaunch *launch, int table_operand, int indices_operand, int64_t i) {
    const LookupParams *params = launch->params;
    Shape table = launch->views[table_operand].shape;
    int64_t inner = shape_span(table, params->axis + 1, table.rank);
    int64_t count = shape_count(launch->views[indices_operand].shape), outer = i / inner / count;
    int64_t index = ((const int64_t *)launch->data[indices_operand])[i / inner % count];
    if (index < -params->size || index >= params->size) {
        cpu_report_fault(launch->cpu, fault_of_index(index, params->size));
        return -1;
    }
    return (outer * params->size + (index < 0 ? index + params->size : index)) * inner + i % inner;
}

static void run_gather(const CpuLaunch *launch) {
    const char *table = launch->data[GATHER_TABLE];
    char *y = launch->data[GATHER_RESULT];
    int64_t size = dtype_size(launch->views[GATHER_TABLE].dtype),
            count = shape_count(launch->views[GATHER_RESULT].shape);
    memset(y, 0, (size_t)(count * size));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = element_in_table(launch, GATHER_TABLE, GATHER_INDICES, i);
        if (at >= 0) memcpy(y + i * size, table + at * size, (size_t)size);
    }
}

static void run_scatter_add(const CpuLaunch *launch) {
    const float *updates = launch->data[SCATTER_ADD_UPDATES];
    float *table = launch->data[SCATTER_ADD_TABLE];
    for (int64_t i = 0; i < shape_count(launch->views[SCATTER_ADD_TABLE].shape); i++) table[i] = 0;
    for (int64_t i = 0; i < shape_count(launch->views[SCATTER_ADD_UPDATES].shape); i++) {
        int64_t at = element_in_table(launch, SCATTER_ADD_TABLE, SCATTER_ADD_INDICES, i);
        if (at >= 0) table[at] += updates[i];
    }
}

static float updated_float(ScatterKind kind, float old, float update) {
    switch (kind) {
    case SCATTER_ADD: return old + update;
    case SCATTER_MULTIPLY: return old * update;
    case SCATTER_MAX: return scalar_max(old, update);
    case SCATTER_MIN: return scalar_min(old, update);
    default: return update;
    }
}

static int64_t updated_integer(ScatterKind kind, int64_t old, int64_t update) {
    switch (kind) {
    case SCATTER_ADD: return (int64_t)((uint64_t)old + (uint64_t)update);
    case SCATTER_MULTIPLY: return (int64_t)((uint64_t)old * (uint64_t)update);
    case SCATTER_MAX: return old > update ? old : update;
    case SCATTER_MIN: return old < update ? old : update;
    default: return update;
    }
}

static void run_scatter(const CpuLaunch *launch) {
    ScatterKind kind = ((const ScatterParams *)launch->params)->kind;
    const View *view = &launch->views[SCATTER_RESULT];
    const int64_t *rows = launch->data[SCATTER_ROWS];
    void *y = launch->data[SCATTER_RESULT], *updates = launch->data[SCATTER_UPDATES];
    int64_t inner = view->shape.dims[1];
    copy_operand(y, view, launch, SCATTER_TABLE);
    for (int64_t i = 0; i < shape_count(launch->views[SCATTER_UPDATES].shape); i++) {
        int64_t at = rows[i / inner] * inner + i % inner;
        if (view->dtype == DTYPE_F32)
            ((float *)y)[at] = updated_float(kind, ((float *)y)[at], ((float *)updates)[i]);
        else
            ((int64_t *)y)[at] = updated_integer(kind, ((int64_t *)y)[at], ((int64_t *)updates)[i]);
    }
}

const CpuKernel reference_indexing_kernels[] = {
    {.name = "Assemble", .run = run_assemble},      {.name = "Copy", .run = run_copy},
    {.name = "Gather", .run = run_gather},          {.name = "Scatter", .run = run_scatter},
    {.name = "ScatterAdd", .run = run_scatter_add}, {0},
};
