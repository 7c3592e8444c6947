// Products of two matrices whose elements are first rounded to bfloat16; the sums stay in float32.
//
// The operands are converted once, into dense panels: groups of rows of a, and groups of columns of b. oneDNN then
// multiplies each pair of panels on one thread. Where the CPU has no instructions for bfloat16, the rounded values are
// kept as float32 and all else is the same.
#include <dnnl_debug.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/gemm.h"
#include "runtime/cpu/onednn.h"
#include "runtime/kernels/product.h"

enum { WIDEST_PANEL = 256 };

// The rows of a, or the columns of b, cut into panels. The cut depends on their number alone, and not on the threads.
typedef struct Side {
    int operand;
    int64_t size, width, panels;         // rows or columns in all and in a panel, and the number of panels
    int64_t across_stride, depth_stride; // in the operand: to the next row or column, and along one
    bool depth_is_inner;                 // whether a panel is laid out as [width, depth], and not [depth, width]
    int64_t offset;                      // in bytes, of the first panel in shared scratch
} Side;

// A side's last panel may be narrower than the others, and oneDNN needs a call for each size.
typedef enum PanelKind { FULL_PANEL, LAST_PANEL, PANEL_KINDS } PanelKind;

typedef struct Plan {
    Onednn onednn;
    int64_t depth, element_bytes;
    Side rows, columns;
    OnednnCall calls[PANEL_KINDS][PANEL_KINDS]; // by the kinds of a's panel and of b's
} Plan;

static PanelKind kind_of(const Side *side, int64_t panel) {
    return panel + 1 == side->panels ? LAST_PANEL : FULL_PANEL;
}

static int64_t width_of(const Side *side, int64_t panel) {
    return min64(side->width, side->size - panel * side->width);
}

static char *panel_at(const CpuLaunch *launch, const Side *side, int64_t panel) {
    const Plan *plan = launch->state;
    return (char *)launch->cpu->shared_scratch.data + side->offset +
           panel * side->width * plan->depth * plan->element_bytes;
}

// The bits of the nearest bfloat16, which are a float's upper half. Ties go to even, and every NaN stays a NaN.
ALWAYS_INLINE uint32_t rounded(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
    return is_nan ? 0x7FC00000U : (bits + 0x7FFFU + (bits >> 16 & 1)) & 0xFFFF0000U;
}

ALWAYS_INLINE void convert_line(char *to, int64_t element_bytes, const float *restrict from, int64_t stride,
                                int64_t count) {
    if (element_bytes == sizeof(uint16_t))
        for (int64_t i = 0; i < count; i++) ((uint16_t *)(void *)to)[i] = (uint16_t)(rounded(from[i * stride]) >> 16);
    else
        for (int64_t i = 0; i < count; i++) ((uint32_t *)(void *)to)[i] = rounded(from[i * stride]);
}

// Converts one panel. The tasks for a come before those for b.
static void convert_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const Plan *plan = launch->state;
    bool is_of_a = task < plan->rows.panels;
    const Side *side = is_of_a ? &plan->rows : &plan->columns;
    int64_t panel = is_of_a ? task : task - plan->rows.panels, width = width_of(side, panel);
    Matrix from = {floats_at(launch, side->operand, panel * side->width * side->across_stride), side->across_stride,
                   side->depth_stride};
    int64_t lines = side->depth_is_inner ? width : plan->depth, length = side->depth_is_inner ? plan->depth : width;
    if (!side->depth_is_inner) from = matrix_transposed(from);
    for (int64_t line = 0; line < lines; line++) {
        char *to = panel_at(launch, side, panel) + line * length * plan->element_bytes;
        if (from.column_stride == 1) // with a constant stride, the loop vectorises
            convert_line(to, plan->element_bytes, matrix_from(from, line, 0).data, 1, length);
        else
            convert_line(to, plan->element_bytes, matrix_from(from, line, 0).data, from.column_stride, length);
    }
}

// Multiplies one pair of panels into the thread's scratch, after oneDNN's share of that, and copies the result to c.
static void multiply_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const Plan *plan = launch->state;
    const Side *rows = &plan->rows, *columns = &plan->columns;
    int64_t i = task % rows->panels, j = task / rows->panels, width = width_of(columns, j);
    int64_t stride = launch->views[MATMUL_C].strides[0];
    float *tile = (float *)cpu_thread_scratch(launch->cpu, thread) +
                  round_up(plan->onednn.scratch_bytes, CACHE_LINE) / sizeof(float);
    float *operands[] = {(void *)panel_at(launch, rows, i), (void *)panel_at(launch, columns, j), tile};
    onednn_run(&plan->onednn, &plan->calls[kind_of(rows, i)][kind_of(columns, j)], thread, operands);
    float *c = (float *)launch->data[MATMUL_C] + i * rows->width * stride + j * columns->width;
    for (int64_t row = 0; row < width_of(rows, i); row++)
        memcpy(c + row * stride, tile + row * width, (size_t)width * sizeof *c);
}

static Side make_side(const CpuLaunch *launch, int operand, int64_t offset) {
    const View *view = &launch->views[operand];
    int across_axis = operand == MATMUL_A ? 0 : 1, depth_axis = 1 - across_axis;
    int64_t size = view->shape.dims[across_axis], width = round_up(divide_up(size, divide_up(size, WIDEST_PANEL)), 32);
    return (Side){.operand = operand,
                  .size = size,
                  .width = width,
                  .panels = divide_up(size, width),
                  .across_stride = view->strides[across_axis],
                  .depth_stride = view->strides[depth_axis],
                  .depth_is_inner = view->strides[across_axis] != 1,
                  .offset = offset};
}

// For a panel of m rows and one of n columns.
static OnednnCall prepare_call(Plan *plan, dnnl_data_type_t type, int64_t m, int64_t n) {
    static const int operands[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    Onednn *onednn = &plan->onednn;
    OnednnLayout a = onednn_typed_layout(onednn, type, 2, (dnnl_dims_t){m, plan->depth},
                                         plan->rows.depth_is_inner ? dnnl_ab : dnnl_ba);
    OnednnLayout b = onednn_typed_layout(onednn, type, 2, (dnnl_dims_t){plan->depth, n},
                                         plan->columns.depth_is_inner ? dnnl_ba : dnnl_ab);
    OnednnLayout c = onednn_layout(onednn, 2, (dnnl_dims_t){m, n}, dnnl_ab);
    dnnl_primitive_desc_t product = onednn_describe_product(onednn, a, b, c);
    // oneDNN's reference code for bfloat16 is far slower than float32, so it counts as having none.
    if (type == dnnl_bf16 && !onednn->status && !strncmp(onednn_implementation(product), "ref", 3))
        onednn->status = dnnl_unimplemented;
    return onednn_prepare(onednn, product, operands, COUNT_OF(operands));
}

static void prepare_calls(Plan *plan, dnnl_data_type_t type) {
    const Side *rows = &plan->rows, *columns = &plan->columns;
    const int64_t m[] = {[FULL_PANEL] = width_of(rows, 0), [LAST_PANEL] = width_of(rows, rows->panels - 1)};
    const int64_t n[] = {[FULL_PANEL] = width_of(columns, 0), [LAST_PANEL] = width_of(columns, columns->panels - 1)};
    plan->element_bytes = (int64_t)dnnl_data_type_size(type);
    for (int i = 0; i < PANEL_KINDS; i++)
        for (int j = 0; j < PANEL_KINDS; j++) plan->calls[i][j] = prepare_call(plan, type, m[i], n[j]);
}

static Error *prepare(CpuLaunch *launch) {
    Plan *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Plan, 1);
    Side *rows = &plan->rows, *columns = &plan->columns;
    onednn_open(&plan->onednn, launch->cpu);
    plan->depth = last_dim(&launch->views[MATMUL_A]);
    *rows = make_side(launch, MATMUL_A, 0);
    *columns = make_side(launch, MATMUL_B, round_up(rows->size * plan->depth * (int64_t)sizeof(float), CACHE_LINE));
    bool native = launch->cpu->device.multiplies_bf16;
    if (native) prepare_calls(plan, dnnl_bf16);
    if (native && plan->onednn.status == dnnl_unimplemented) {
        plan->onednn.status = dnnl_success;
        native = false;
    }
    if (!native) prepare_calls(plan, dnnl_f32);
    if (plan->onednn.status) return error_failure("oneDNN: %s", dnnl_status2str(plan->onednn.status));
    int64_t tile_bytes = rows->width * columns->width * (int64_t)sizeof(float);
    return cpu_reserve_scratch(launch->cpu, round_up(plan->onednn.scratch_bytes, CACHE_LINE) + tile_bytes,
                               columns->offset + columns->size * plan->depth * plan->element_bytes);
}

static void run(const CpuLaunch *launch) {
    const Plan *plan = launch->state;
    pool_run(launch->cpu->pool, plan->rows.panels + plan->columns.panels, convert_task, launch);
    pool_run(launch->cpu->pool, plan->rows.panels * plan->columns.panels, multiply_task, launch);
}

static void release(void *state) { onednn_close(&((Plan *)state)->onednn); }

const CpuKernel KERNEL_FAMILY(matmul_bf16)[] = {
    {.name = "MatMulBf16", .prepare = prepare, .run = run, .release = release},
    {0},
};
