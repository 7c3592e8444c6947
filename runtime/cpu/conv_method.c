#include "runtime/cpu/conv_method.h"

#include <math.h>

WindowCut conv_cut(const Conv *conv) {
    enum { FLOPS_PER_PIECE = 1 << 19, PIXELS_PER_PIECE = 96, PIXELS_PER_PART = 512, MOST_PARTS = 16 };
    const Window *window = &conv->params->window;
    double pixels = (double)window_outputs(window);
    double wanted = conv->direction == CONV_WEIGHT_GRADIENT ? fmin(pixels / PIXELS_PER_PART, MOST_PARTS)
                                                            : pixels / PIXELS_PER_PIECE;
    return window_cut(window, conv->direction == CONV_INPUT_GRADIENT ? CUT_INPUT : CUT_OUTPUT,
                      fmin(wanted, conv_flops(conv->params) / FLOPS_PER_PIECE));
}

void conv_add_parts(Cpu *cpu, float *parts, int64_t count, int64_t floats) {
    for (int64_t part = 1; part < count; part++) cpu->kernels->add(cpu, parts, parts, parts + part * floats, floats);
}

// The number of weights that read one input channel.
static int64_t channel_floats(const Conv *conv) { return window_taps(&conv->params->window) * conv->params->filters; }

int64_t gradient_parts_floats(const Conv *conv, const GradientParts *parts) {
    return parts->count * conv->params->groups * conv->params->channels * channel_floats(conv);
}

float *gradient_parts_strip(const Conv *conv, const GradientParts *parts, int64_t part, int64_t group, int64_t strip) {
    int64_t channel = (part * conv->params->groups + group) * conv->params->channels + strip * parts->strip_channels;
    return (float *)conv->cpu->shared_scratch.data + channel * channel_floats(conv);
}

typedef struct Finish {
    const Conv *conv;
    const GradientParts *parts;
} Finish;

// Copies one strip of the summed parts to dw, which is [filters, channels, taps].
static void reorder_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = ((const Finish *)context)->conv;
    const GradientParts *parts = ((const Finish *)context)->parts;
    const int64_t filters = conv->params->filters, taps = window_taps(&conv->params->window);
    int64_t group = task / parts->strips, strip = task % parts->strips, first = strip * parts->strip_channels;
    int64_t channels = min64(parts->strip_channels, conv->params->channels - first);
    int64_t filter_stride = conv->params->channels * taps;
    const float *sum = gradient_parts_strip(conv, parts, 0, group, strip);
    float *dw = conv->w + group * filters * filter_stride + first * taps;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t filter = 0; filter < filters; filter++)
            for (int64_t tap = 0; tap < taps; tap++)
                dw[filter * filter_stride + channel * taps + tap] = sum[(tap * channels + channel) * filters + filter];
}

void gradient_parts_finish(const Conv *conv, const GradientParts *parts) {
    Cpu *cpu = conv->cpu;
    conv_add_parts(cpu, cpu->shared_scratch.data, parts->count, gradient_parts_floats(conv, parts) / parts->count);
    pool_run(cpu->pool, conv->params->groups * parts->strips, reorder_task, &(Finish){conv, parts});
}
