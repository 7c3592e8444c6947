// Convolution by oneDNN: one call for each piece, on weights that are reordered once into shared scratch.
#include <string.h>

#include "runtime/cpu/conv_method.h"
#include "runtime/cpu/onednn.h"

enum { X, W, Y, OPERANDS };

static const struct {
    dnnl_prop_kind_t kind;
    int operands[OPERANDS];
} directions[CONV_DIRECTIONS] = {
    [CONV_FORWARD] = {dnnl_forward_training, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}},
    [CONV_INPUT_GRADIENT] = {dnnl_backward_data, {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}},
    [CONV_WEIGHT_GRADIENT] = {dnnl_backward_weights, {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}},
};

typedef struct Plan {
    Onednn onednn;
    WindowCut cut;
    OnednnLayout weights; // the first piece chooses it for all
    int64_t weight_floats;
    OnednnCall reorder, calls[MOST_BANDS]; // by kind of piece
} Plan;

// oneDNN's best kernels are for two axes, so an image of one axis is passed as one of two.
static int axis_count(const Window *window) { return window->rank == WINDOW_AXES ? WINDOW_AXES : 2; }

// Row-major as tutti keeps them, or else whatever layout oneDNN finds best.
static OnednnLayout weight_layout(Onednn *onednn, const ConvParams *params, bool row_major) {
    static const dnnl_format_tag_t row_major_formats[] = {
        [4] = dnnl_abcd, [5] = dnnl_abcde, [6] = dnnl_abcdef}; // by rank
    dnnl_dims_t dims = {params->groups};
    int rank = params->groups > 1 ? 1 : 0; // a single group has no axis
    dims[rank++] = params->filters;
    dims[rank++] = params->channels;
    for (int i = WINDOW_AXES - axis_count(&params->window); i < WINDOW_AXES; i++)
        dims[rank++] = params->window.axes[i].size;
    return onednn_layout(onednn, rank, dims, row_major ? row_major_formats[rank] : dnnl_format_tag_any);
}

// oneDNN wants each window to touch the input, and the input to end before one more window would fit.
static bool is_ordinary(const Window *window) {
    for (const WindowAxis *axis = window->axes; axis < window->axes + WINDOW_AXES; axis++) {
        int64_t extent = window_extent(axis), overhang = window_overhang(axis);
        if (axis->padding < 0 || axis->padding >= extent || overhang >= extent || overhang <= -axis->stride)
            return false;
        if (!axis->output || axis->input < axis->dilation) return false;
    }
    return true;
}

static dnnl_primitive_desc_t describe_piece(const Conv *conv, Plan *plan, const Window *window) {
    const ConvParams *params = conv->params;
    int axes = axis_count(window);
    OnednnConvolution c = {.w = plan->weights ? plan->weights : weight_layout(&plan->onednn, params, false)};
    dnnl_dims_t x = {window->batch, params->groups * params->channels};
    dnnl_dims_t y = {window->batch, params->groups * params->filters};
    for (int i = 0; i < axes; i++) {
        const WindowAxis *axis = &window->axes[WINDOW_AXES - axes + i];
        x[2 + i] = axis->input;
        y[2 + i] = axis->output;
        c.strides[i] = axis->stride;
        c.gaps[i] = axis->dilation - 1;
        c.before[i] = axis->padding;
        c.after[i] = max64(window_overhang(axis), 0);
    }
    dnnl_format_tag_t channels_last = axes == 2 ? dnnl_nhwc : dnnl_ndhwc;
    c.x = onednn_layout(&plan->onednn, 2 + axes, x, channels_last);
    c.y = onednn_layout(&plan->onednn, 2 + axes, y, channels_last);
    return onednn_describe_convolution(&plan->onednn, directions[conv->direction].kind, &c);
}

// oneDNN's fallbacks, which are plain loops and im2col, are slower than tutti's own methods.
static bool is_tuned(const char *implementation) {
    return !strstr(implementation, "ref") && !strstr(implementation, "gemm:");
}

// Returns false where oneDNN has no fast code for some piece.
static bool prepare_calls(const Conv *conv, Plan *plan) {
    Onednn *onednn = &plan->onednn;
    const int *operands = directions[conv->direction].operands;
    for (int64_t i = 0; i < plan->cut.count; i++) {
        WindowPiece piece = window_piece(&plan->cut, i);
        if (plan->calls[piece.kind].primitive) continue;
        if (!is_ordinary(&piece.window)) return false;
        dnnl_primitive_desc_t description = describe_piece(conv, plan, &piece.window);
        if (onednn->status || !is_tuned(onednn_implementation(description))) return false;
        plan->weights = onednn_chosen_layout(description, operands[W]);
        plan->calls[piece.kind] = onednn_prepare(onednn, description, operands, OPERANDS);
    }
    OnednnLayout ours = weight_layout(onednn, conv->params, true);
    dnnl_primitive_desc_t reorder = conv->direction == CONV_WEIGHT_GRADIENT
                                        ? onednn_describe_reorder(onednn, plan->weights, ours)
                                        : onednn_describe_reorder(onednn, ours, plan->weights);
    plan->reorder = onednn_prepare(onednn, reorder, (int[]){DNNL_ARG_FROM, DNNL_ARG_TO}, 2);
    return !onednn->status;
}

static void release(void *plan) { onednn_close(&((Plan *)plan)->onednn); }

static Error *prepare(Conv *conv) {
    Plan *plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    onednn_open(&plan->onednn, conv->cpu);
    plan->cut = conv_cut(conv);
    if (!prepare_calls(conv, plan)) {
        release(plan);
        return plan->onednn.status == dnnl_out_of_memory ? error_failure("oneDNN ran out of memory") : NULL;
    }
    conv->plan = plan;
    int64_t bytes = round_up((int64_t)dnnl_memory_desc_get_size(plan->weights), CACHE_LINE);
    plan->weight_floats = bytes / (int64_t)sizeof(float);
    int64_t copies = conv->direction == CONV_WEIGHT_GRADIENT ? plan->cut.count : 1;
    return cpu_reserve_scratch(conv->cpu, plan->onednn.scratch_bytes, copies * bytes);
}

static void piece_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const ConvParams *params = conv->params;
    const Plan *plan = conv->plan;
    WindowPiece piece = window_piece(&plan->cut, task);
    float *operands[OPERANDS] = {[X] = conv->x + piece.first_input * params->groups * params->channels,
                                 [W] = conv->cpu->shared_scratch.data,
                                 [Y] = conv->y + piece.first_output * params->groups * params->filters};
    if (conv->direction == CONV_WEIGHT_GRADIENT) operands[W] += task * plan->weight_floats;
    onednn_run(&plan->onednn, &plan->calls[piece.kind], thread, operands);
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    float *reordered = conv->cpu->shared_scratch.data;
    if (conv->direction != CONV_WEIGHT_GRADIENT)
        onednn_run(&plan->onednn, &plan->reorder, 0, (float *[]){conv->w, reordered});
    pool_run(conv->cpu->pool, plan->cut.count, piece_task, conv);
    if (conv->direction != CONV_WEIGHT_GRADIENT) return;
    conv_add_parts(conv->cpu, reordered, plan->cut.count, plan->weight_floats);
    onednn_run(&plan->onednn, &plan->reorder, 0, (float *[]){reordered, conv->w});
}

const ConvMethod onednn_conv = {.name = "onednn", .prepare = prepare, .run = run, .release = release};
