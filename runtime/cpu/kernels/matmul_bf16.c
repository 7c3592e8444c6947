// Products of two matrices whose elements are first rounded to bfloat16; the sums stay in float32.
//
// The operands are converted once, into dense panels, and oneDNN multiplies each pair of panels on one thread. Where
// the CPU has no instructions for bfloat16, the rounded values are kept as float32 and all else is the same.
#include <dnnl_debug.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/gemm.h"
#include "runtime/cpu/onednn.h"

enum { PANEL = 256, ROWS = 0, COLUMNS = 1 };

// The rows of a, or the columns of b, cut into panels by their number alone.
typedef struct Side {
    int64_t size, width, panels;
    int64_t across_stride, depth_stride; // in the operand
    bool depth_is_inner;                 // in its panels
    int64_t offset;                      // of the first, in the shared scratch
} Side;

typedef struct Plan {
    Onednn onednn;
    int64_t depth, element_bytes;
    Side sides[2];
    OnednnCall calls[2][2]; // by whether each side's panel is its last
} Plan;

static int64_t width_of(const Side *side, int64_t panel) {
    return min64(side->width, side->size - panel * side->width);
}

static char *panel_at(const CpuLaunch *launch, const Side *side, int64_t panel) {
    const Plan *plan = launch->state;
    return (char *)launch->cpu->shared_scratch.data + side->offset +
           panel * side->width * plan->depth * plan->element_bytes;
}

// To nearest even. NaN stays NaN, whichever of its bits were set.
ALWAYS_INLINE uint32_t rounded(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : (bits + 0x7FFFU + (bits >> 16 & 1)) & 0xFFFF0000U;
}

ALWAYS_INLINE void convert_line(char *to, int64_t element_bytes, const float *restrict from, int64_t stride,
                                int64_t count) {
    if (element_bytes == sizeof(uint16_t))
        for (int64_t i = 0; i < count; i++) ((uint16_t *)(void *)to)[i] = (uint16_t)(rounded(from[i * stride]) >> 16);
    else
        for (int64_t i = 0; i < count; i++) ((uint32_t *)(void *)to)[i] = rounded(from[i * stride]);
}

static void convert_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const Plan *plan = launch->state;
    int which = task >= plan->sides[ROWS].panels;
    const Side *side = &plan->sides[which];
    int64_t panel = task - which * plan->sides[ROWS].panels, width = width_of(side, panel);
    Matrix from = {(const float *)launch->data[which] + panel * side->width * side->across_stride, side->across_stride,
                   side->depth_stride};
    int64_t lines = side->depth_is_inner ? width : plan->depth, length = side->depth_is_inner ? plan->depth : width;
    if (!side->depth_is_inner) from = matrix_transposed(from);
    for (int64_t line = 0; line < lines; line++) {
        char *to = panel_at(launch, side, panel) + line * length * plan->element_bytes;
        if (from.column_stride == 1)
            convert_line(to, plan->element_bytes, matrix_from(from, line, 0).data, 1, length);
        else
            convert_line(to, plan->element_bytes, matrix_from(from, line, 0).data, from.column_stride, length);
    }
}

static void multiply_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const Plan *plan = launch->state;
    const Side *rows = &plan->sides[ROWS], *columns = &plan->sides[COLUMNS];
    int64_t i = task % rows->panels, j = task / rows->panels, width = width_of(columns, j),
            stride = launch->views[2].strides[0];
    float *tile =
        (float *)cpu_thread_scratch(launch->cpu, thread) + round_up(plan->onednn.scratch_bytes, CACHE_LINE) / 4;
    float *operands[] = {(void *)panel_at(launch, rows, i), (void *)panel_at(launch, columns, j), tile};
    onednn_run(&plan->onednn, &plan->calls[i + 1 == rows->panels][j + 1 == columns->panels], thread, operands);
    float *c = (float *)launch->data[2] + i * rows->width * stride + j * columns->width;
    for (int64_t row = 0; row < width_of(rows, i); row++)
        memcpy(c + row * stride, tile + row * width, (size_t)width * sizeof *c);
}

static Side make_side(const View *view, int across, int64_t offset) {
    int64_t size = view->shape.dims[across], width = round_up(divide_up(size, divide_up(size, PANEL)), 32);
    return (Side){
        size,  width, divide_up(size, width), view->strides[across], view->strides[!across], view->strides[across] != 1,
        offset};
}

static void prepare_calls(Plan *plan, dnnl_data_type_t type) {
    static const int operands[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    const Side *rows = &plan->sides[ROWS], *columns = &plan->sides[COLUMNS];
    Onednn *onednn = &plan->onednn;
    plan->element_bytes = (int64_t)dnnl_data_type_size(type);
    for (int last = 0; last < 4; last++) {
        int64_t m = width_of(rows, last / 2 * (rows->panels - 1)),
                n = width_of(columns, last % 2 * (columns->panels - 1));
        OnednnLayout a = onednn_typed_layout(onednn, type, 2, (dnnl_dims_t){m, plan->depth},
                                             rows->depth_is_inner ? dnnl_ab : dnnl_ba);
        OnednnLayout b = onednn_typed_layout(onednn, type, 2, (dnnl_dims_t){plan->depth, n},
                                             columns->depth_is_inner ? dnnl_ba : dnnl_ab);
        dnnl_primitive_desc_t product =
            onednn_describe_product(onednn, a, b, onednn_layout(onednn, 2, (dnnl_dims_t){m, n}, dnnl_ab));
        if (type == dnnl_bf16 && !onednn->status && !strncmp(onednn_implementation(product), "ref", 3))
            onednn->status = dnnl_unimplemented;
        plan->calls[last / 2][last % 2] = onednn_prepare(onednn, product, operands, COUNT_OF(operands));
    }
}

static Error *prepare(CpuLaunch *launch) {
    Plan *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Plan, 1);
    Side *rows = &plan->sides[ROWS], *columns = &plan->sides[COLUMNS];
    onednn_open(&plan->onednn, launch->cpu);
    plan->depth = last_dim(&launch->views[0]);
    *rows = make_side(&launch->views[0], 0, 0);
    *columns = make_side(&launch->views[1], 1, round_up(rows->size * plan->depth * (int64_t)sizeof(float), CACHE_LINE));
    bool native = launch->cpu->device.multiplies_bf16;
    if (native) prepare_calls(plan, dnnl_bf16);
    if (native && plan->onednn.status == dnnl_unimplemented) plan->onednn.status = dnnl_success, native = false;
    if (!native) prepare_calls(plan, dnnl_f32);
    if (plan->onednn.status) return error_failure("oneDNN: %s", dnnl_status2str(plan->onednn.status));
    return cpu_reserve_scratch(launch->cpu,
                               round_up(plan->onednn.scratch_bytes, CACHE_LINE) +
                                   rows->width * columns->width * (int64_t)sizeof(float),
                               columns->offset + columns->size * plan->depth * plan->element_bytes);
}

static void run(const CpuLaunch *launch) {
    const Side *sides = ((const Plan *)launch->state)->sides;
    pool_run(launch->cpu->pool, sides[ROWS].panels + sides[COLUMNS].panels, convert_task, launch);
    pool_run(launch->cpu->pool, sides[ROWS].panels * sides[COLUMNS].panels, multiply_task, launch);
}

static void release(void *state) { onednn_close(&((Plan *)state)->onednn); }

const CpuKernel KERNEL_FAMILY(matmul_bf16)[] = {{"MatMulBf16", prepare, run, release}, {0}};
