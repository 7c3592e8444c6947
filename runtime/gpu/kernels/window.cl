// Which pixels the taps of a window join. Pixels are numbered through the whole batch.
#define NO_PIXEL (-1L)

// The input pixel under that tap of an output pixel, if any.
FUNCTION long input_under(const GpuWindow *w, long output, long tap) {
    long input = 0, pixels = 1;
    bool is_inside = true;
    UNROLL for (int axis = 2; axis >= 0; axis--) {
        long at = take_digit(&output, w->output[axis]) * w->stride[axis].value - w->padding[axis] +
                  take_digit(&tap, w->size[axis]) * w->dilation[axis];
        is_inside &= (uint64_t)at < (uint64_t)w->input[axis].value;
        input += at * pixels;
        pixels *= w->input[axis].value;
    }
    return is_inside ? output * pixels + input : NO_PIXEL;
}

// The output pixel that lays that tap on an input pixel, if any.
FUNCTION long output_over(const GpuWindow *w, long input, long tap) {
    long output = 0, pixels = 1;
    bool is_inside = true;
    UNROLL for (int axis = 2; axis >= 0; axis--) {
        long at =
            take_digit(&input, w->input[axis]) + w->padding[axis] - take_digit(&tap, w->size[axis]) * w->dilation[axis];
        is_inside &= at >= 0;
        at = is_inside ? at : 0;
        is_inside &= take_digit(&at, w->stride[axis]) == 0;
        is_inside &= at < w->output[axis].value;
        output += at * pixels;
        pixels *= w->output[axis].value;
    }
    return is_inside ? input * pixels + output : NO_PIXEL;
}
