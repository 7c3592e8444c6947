// Times the convolution kernels on one thread. Usage: conv [part of a layer's name]
#include <math.h>
#include <string.h>

#include "bench/timing.h"
#include "runtime/device.h"
#include "runtime/kernels/winograd.h"

enum { X, W, Y, OPERANDS, ROUNDS = 7 };

typedef struct Layer {
    const char *name;
    int64_t batch, side, groups, channels, filters, size, stride;
    int64_t rank, dilation; // 2 and 1, if not given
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
    {"depthwise 5x5 small", 16, 7, 576, 1, 1, 5, 1},
    {"depthwise 3x3/2 thin", 16, 112, 16, 1, 1, 3, 2},
    {"mobile first", 16, 224, 1, 3, 16, 3, 2},
    {"mobile 1x1 thin", 16, 56, 1, 16, 72, 1, 1},
    {"mobile 1x1 late", 16, 14, 1, 40, 240, 1, 1},
    {"5x5 32", 16, 28, 1, 32, 64, 5, 1},
    {"patches 16x16", 8, 224, 1, 3, 384, 16, 16},
    {"dilated 3x3", 4, 33, 1, 128, 128, 3, 1, .dilation = 6},
    {"audio 5", 8, 2000, 1, 64, 64, 5, 1, .rank = 1},
    {"to rgb", 8, 64, 1, 64, 3, 3, 1},
    {"volume 3x3x3", 2, 32, 1, 16, 16, 3, 1, .rank = 3},
};

typedef struct Direction {
    const char *kernel;
    int order[OPERANDS]; // of the kernel's operands
} Direction;

static const Direction directions[] = {
    {"Conv", {X, W, Y}}, {"ConvInputGradient", {Y, W, X}}, {"ConvWeightGradient", {X, Y, W}}};

static ConvParams params_of(const Layer *l) {
    const int64_t rank = l->rank ? l->rank : 2, dilation = l->dilation ? l->dilation : 1;
    const int64_t padding = l->size % 2 ? l->size / 2 * dilation : 0;
    ConvParams params = {{l->batch, rank, {UNIT_AXIS, UNIT_AXIS, UNIT_AXIS}}, l->groups, l->channels, l->filters};
    for (int64_t i = WINDOW_AXES - rank; i < WINDOW_AXES; i++)
        params.window.axes[i] =
            (WindowAxis){l->side, divide_up(l->side, l->stride), l->size, l->stride, dilation, padding};
    if (winograd_applies(&params)) params.algorithm = CONV_WINOGRAD; // as the compiler does for images this large
    return params;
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
                              SHAPE(layer->groups * layer->filters, layer->channels, window_taps(&params.window)),
                              SHAPE(window_outputs(&params.window), layer->groups * layer->filters)};
    Pages pages[OPERANDS];
    float *data[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) data[i] = filled(&pages[i], (size_t)shape_count(shapes[i]) * sizeof(float));
    View views[OPERANDS];
    DevicePointer operands[OPERANDS];
    void *prepared = NULL;
    for (int i = 0; i < OPERANDS; i++) {
        views[i] = view_row_major(DTYPE_F32, shapes[direction->order[i]]);
        operands[i] = device->ops->borrow(device, data[direction->order[i]]);
    }
    check(device->ops->prepare(device, &(Kernel){direction->kernel, &params, 2, 1, views}, &prepared));
    double seconds = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        device->ops->launch(device, prepared, operands, layer->name);
        seconds = fmin(seconds, thread_seconds() - start);
    }
    printf(" %8.2f %7.0f", 1e3 * seconds, 1e-9 * conv_flops(&params) / seconds);
    for (int i = 0; i < OPERANDS; i++) pages_release(&pages[i]);
}

int main(int argc, char **argv) {
    Device *device = NULL;
    check(cpu_device_create(1, NULL, &device));
    printf("%s; best of %d; rates count the plain sum's operations\n", device->description, ROUNDS);
    printf("%-21s %8s %7s %8s %7s %8s %7s\n", "", "y: ms", "GFLOP/s", "dx: ms", "GFLOP/s", "dw: ms", "GFLOP/s");
    for (int i = 0; i < COUNT_OF(layers); i++) {
        if (argc > 1 && !strstr(layers[i].name, argv[1])) continue;
        printf("%-21s", layers[i].name);
        for (int j = 0; j < COUNT_OF(directions); j++) measure(device, &layers[i], &directions[j]);
        putchar('\n');
    }
    device_destroy(device);
    return 0;
}
