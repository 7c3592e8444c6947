// Times the convolution kernels beside plain oneDNN, on one thread. Usage: conv [part of a layer's name]
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/timing.h"
#include "runtime/cpu/onednn.h"
#include "runtime/kernels/conv.h"

enum { X, W, Y, OPERANDS, ROUNDS = 7 };

typedef struct Layer {
    const char *name;
    int64_t batch, side, groups, channels, filters, size, stride;
} Layer;

static const Layer layers[] = {
    {"cifar first", 64, 32, 1, 3, 32, 3, 1},
    {"cifar 3x3 32", 64, 32, 1, 32, 32, 3, 1},
    {"cifar 3x3 64", 64, 16, 1, 64, 64, 3, 1},
    {"cifar 3x3 128", 64, 8, 1, 128, 128, 3, 1},
    {"cifar 3x3/2 32", 64, 32, 1, 32, 64, 3, 2},
    {"cifar 3x3/2 64", 64, 16, 1, 64, 128, 3, 2},
    {"cifar 1x1/2 32", 64, 32, 1, 32, 64, 1, 2},
    {"cifar 1x1/2 64", 64, 16, 1, 64, 128, 1, 2},
    {"mnist first", 64, 28, 1, 1, 16, 5, 1},
    {"mnist 3x3 16", 64, 14, 1, 16, 32, 3, 1},
    {"imagenet first", 4, 224, 1, 3, 64, 7, 2},
    {"imagenet 3x3 64", 4, 56, 1, 64, 64, 3, 1},
    {"imagenet 3x3 256", 8, 14, 1, 256, 256, 3, 1},
    {"imagenet 3x3 512", 8, 7, 1, 512, 512, 3, 1},
    {"imagenet 3x3/2", 8, 14, 1, 512, 512, 3, 2},
    {"imagenet 1x1", 8, 28, 1, 512, 128, 1, 1},
    {"grouped 32x4", 4, 56, 32, 4, 4, 3, 1},
    {"grouped 26x8", 8, 14, 26, 8, 8, 3, 1},
    {"grouped 6x8/2", 8, 64, 6, 8, 8, 3, 2},
    {"grouped 8x32", 8, 14, 8, 32, 32, 3, 1},
    {"depthwise 3x3", 8, 56, 144, 1, 1, 3, 1},
    {"depthwise 3x3/2", 8, 56, 144, 1, 1, 3, 2},
    {"imagenet 1x1 wide", 4, 7, 1, 1024, 2048, 1, 1},
    {"imagenet 1x1/2", 4, 28, 1, 512, 1024, 1, 2},
    {"mobile 1x1 up", 8, 56, 1, 16, 96, 1, 1},
    {"mobile 1x1 down", 8, 56, 1, 144, 24, 1, 1},
    {"head 1x1", 8, 64, 1, 32, 3, 1, 1},
    {"depthwise 5x5", 16, 14, 240, 1, 1, 5, 1},
    {"depthwise 7x7", 8, 28, 192, 1, 1, 7, 1},
};

typedef struct Direction {
    const char *kernel;
    int order[OPERANDS]; // of the kernel's operands
    dnnl_prop_kind_t kind;
    int arguments[OPERANDS];
} Direction;

static const Direction directions[] = {
    {"Conv", {X, W, Y}, dnnl_forward_training, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}},
    {"ConvInputGradient", {Y, W, X}, dnnl_backward_data, {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}},
    {"ConvWeightGradient", {X, Y, W}, dnnl_backward_weights, {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}},
};

static ConvParams params_of(const Layer *l) {
    WindowAxis axis = {l->side, divide_up(l->side, l->stride), l->size, l->stride, 1, l->size / 2};
    return (ConvParams){{l->batch, 2, {UNIT_AXIS, axis, axis}}, l->groups, l->channels, l->filters};
}

// One call on the whole batch, with channels last and weights that are already in the layout that it likes.
static dnnl_primitive_desc_t describe_plain(Onednn *onednn, const Layer *l, dnnl_prop_kind_t kind) {
    int64_t side = divide_up(l->side, l->stride), pad = l->size / 2, ungrouped = l->groups == 1;
    dnnl_dims_t x = {l->batch, l->groups * l->channels, l->side, l->side},
                y = {l->batch, l->groups * l->filters, side, side};
    dnnl_dims_t grouped = {l->groups, l->filters, l->channels, l->size, l->size};
    dnnl_dims_t plain = {l->filters, l->channels, l->size, l->size};
    OnednnConvolution c = {
        .x = onednn_layout(onednn, 4, x, dnnl_nhwc),
        .w = onednn_layout(onednn, ungrouped ? 4 : 5, ungrouped ? plain : grouped, dnnl_format_tag_any),
        .y = onednn_layout(onednn, 4, y, dnnl_nhwc),
        .strides = {l->stride, l->stride},
        .before = {pad, pad},
        .after = {pad, pad}};
    return onednn_describe_convolution(onednn, kind, &c);
}

static float *filled(Pages *pages, size_t bytes) {
    check(pages_reserve(pages, bytes));
    float *data = pages->data;
    for (size_t i = 0; i < bytes / sizeof *data; i++) data[i] = (float)(i % 17) / 8 - 1;
    return data;
}

static void measure(Device *device, const Layer *layer, const Direction *direction) {
    ConvParams params = params_of(layer);
    Shape shapes[OPERANDS] = {SHAPE(window_inputs(&params.window), layer->groups * layer->channels),
                              SHAPE(layer->groups * layer->filters, layer->channels, layer->size, layer->size),
                              SHAPE(window_outputs(&params.window), layer->groups * layer->filters)};
    Onednn onednn;
    onednn_open(&onednn, (Cpu *)device);
    dnnl_primitive_desc_t description = describe_plain(&onednn, layer, direction->kind);
    OnednnCall call = onednn_prepare(&onednn, description, direction->arguments, OPERANDS);
    check(onednn.status ? error_failure("oneDNN cannot do %s", layer->name) : NULL);
    check(cpu_reserve_scratch((Cpu *)device, onednn.scratch_bytes, 0));
    Pages pages[OPERANDS];
    float *data[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) // its weights may be padded
        data[i] =
            filled(&pages[i], dnnl_memory_desc_get_size(onednn_chosen_layout(description, direction->arguments[i])));
    View views[OPERANDS];
    DevicePointer operands[OPERANDS];
    void *prepared = NULL;
    for (int i = 0; i < OPERANDS; i++) {
        views[i] = view_row_major(DTYPE_F32, shapes[direction->order[i]]);
        operands[i] = device->ops->borrow(device, data[direction->order[i]]);
    }
    check(device->ops->prepare(device, &(Kernel){direction->kernel, &params, 2, 1, views}, &prepared));
    double ours = INFINITY, theirs = INFINITY, gflop = 1e-9 * conv_flops(&params);
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        onednn_run(&onednn, &call, 0, data);
        double middle = thread_seconds();
        device->ops->launch(device, prepared, operands, layer->name);
        ours = fmin(ours, thread_seconds() - middle);
        theirs = fmin(theirs, middle - start);
    }
    printf("%-17s %-19s %7.2f %8.0f %9.2f %8.0f %6.2f  %s\n", layer->name, direction->kernel, 1e3 * ours, gflop / ours,
           1e3 * theirs, gflop / theirs, theirs / ours, onednn_implementation(description));
    for (int i = 0; i < OPERANDS; i++) pages_release(&pages[i]);
    onednn_close(&onednn);
}

int main(int argc, char **argv) {
    Device *device = NULL;
    check(cpu_device_create(1, NULL, &device));
    omp_set_num_threads(1);
    printf("%s; best of %d; rates count the plain sum's operations\n", device->description, ROUNDS);
    printf("%-37s %7s %8s %9s %8s %6s\n", "", "ms", "GFLOP/s", "oneDNN ms", "GFLOP/s", "ratio");
    for (int i = 0; i < COUNT_OF(layers); i++) {
        if (argc > 1 && !strstr(layers[i].name, argv[1])) continue;
        for (int j = 0; j < COUNT_OF(directions); j++) measure(device, &layers[i], &directions[j]);
    }
    device_destroy(device);
    return 0;
}
