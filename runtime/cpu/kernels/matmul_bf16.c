// Products of two matrices whose elements are first rounded to bfloat16; the sums stay in float32.
//
// The operands are converted once, into dense panels: groups of rows of a, and groups of columns of b. oneDNN then
// multiplies each pair of panels on one thread. Without it, or without instructions for bfloat16, the rounded values
// are kept as float32 and `gemm` multiplies them.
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
    bool is_native;
    int64_t depth, element_bytes;
    int64_t onednn_bytes; // of a thread's scratch
    Side rows, columns;
    OnednnProduct *products[PANEL_KINDS][PANEL_KINDS]; // by the kinds of a's panel and of b's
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

// A panel of float32, with a row for each of its rows of a or columns of b.
static Matrix panel_matrix(const CpuLaunch *launch, const Side *side, int64_t panel) {
    const float *data = (void *)panel_at(launch, side, panel);
    const int64_t depth = ((const Plan *)launch->state)->depth;
    return side->depth_is_inner ? (Matrix){data, depth, 1} : (Matrix){data, 1, width_of(side, panel)};
}

// Multiplies one pair of panels. oneDNN writes a dense result, which goes in the thread's scratch after its own share.
static void multiply_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const Plan *plan = launch->state;
    const Side *rows = &plan->rows, *columns = &plan->columns;
    int64_t i = task % rows->panels, j = task / rows->panels, width = width_of(columns, j);
    int64_t stride = launch->views[MATMUL_C].strides[0];
    float *c = (float *)launch->data[MATMUL_C] + i * rows->width * stride + j * columns->width;
    float *scratch = cpu_thread_scratch(launch->cpu, thread);
    if (!plan->is_native) {
        Product product = {.rows = width_of(rows, i),
                           .columns = width,
                           .depth = plan->depth,
                           .a = panel_matrix(launch, rows, i),
                           .c = c,
                           .c_stride = stride};
        gemm(&product, matrix_transposed(panel_matrix(launch, columns, j)), scratch);
        return;
    }
    float *tile = scratch + plan->onednn_bytes / sizeof(float);
    onednn_multiply(plan->products[kind_of(rows, i)][kind_of(columns, j)], panel_at(launch, rows, i),
                    panel_at(launch, columns, j), tile, thread);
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

// The plan is native only if oneDNN takes every size of panel.
static Error *prepare_native(Cpu *cpu, Plan *plan) {
    const Side *rows = &plan->rows, *columns = &plan->columns;
    const int64_t m[] = {[FULL_PANEL] = width_of(rows, 0), [LAST_PANEL] = width_of(rows, rows->panels - 1)};
    const int64_t n[] = {[FULL_PANEL] = width_of(columns, 0), [LAST_PANEL] = width_of(columns, columns->panels - 1)};
    for (int i = 0; i < PANEL_KINDS; i++) {
        for (int j = 0; j < PANEL_KINDS; j++) {
            OnednnShape shape = {m[i], n[j], plan->depth, .a_is_row_major = rows->depth_is_inner,
                                 .b_is_row_major = !columns->depth_is_inner};
            TRY(onednn_prepare(cpu, shape, &plan->products[i][j]));
            if (!plan->products[i][j]) return NULL;
            plan->onednn_bytes =
                max64(plan->onednn_bytes, round_up(onednn_scratch_bytes(plan->products[i][j]), CACHE_LINE));
        }
    }
    plan->is_native = true;
    return NULL;
}

static Error *prepare(CpuLaunch *launch) {
    Plan *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Plan, 1);
    Side *rows = &plan->rows, *columns = &plan->columns;
    plan->depth = last_dim(&launch->views[MATMUL_A]);
    *rows = make_side(launch, MATMUL_A, 0);
    *columns = make_side(launch, MATMUL_B, round_up(rows->size * plan->depth * (int64_t)sizeof(float), CACHE_LINE));
    if (launch->cpu->device.multiplies_bf16) TRY(prepare_native(launch->cpu, plan));
    plan->element_bytes = plan->is_native ? sizeof(uint16_t) : sizeof(float);
    int64_t tile_bytes = rows->width * columns->width * (int64_t)sizeof(float);
    return cpu_reserve_scratch(launch->cpu, plan->is_native ? plan->onednn_bytes + tile_bytes : gemm_scratch_bytes(),
                               columns->offset + columns->size * plan->depth * plan->element_bytes);
}

static void run(const CpuLaunch *launch) {
    const Plan *plan = launch->state;
    pool_run(launch->cpu->pool, plan->rows.panels + plan->columns.panels, convert_task, launch);
    pool_run(launch->cpu->pool, plan->rows.panels * plan->columns.panels, multiply_task, launch);
}

static void release(void *state) {
    const Plan *plan = state;
    for (int i = 0; i < PANEL_KINDS; i++)
        for (int j = 0; j < PANEL_KINDS; j++) onednn_release(plan->products[i][j]);
}

const CpuKernel KERNEL_FAMILY(matmul_bf16)[] = {
    {.name = "MatMulBf16", .prepare = prepare, .run = run, .release = release},
    {0},
};
