#include "runtime/cpu/window_spans.h"

#include "base/memory.h"

// How many of 0, step, 2 * step and so on are below the limit.
static int64_t steps_below(int64_t limit, int64_t step) { return limit > 0 ? divide_up(limit, step) : 0; }

static WindowSpan span_of_output(const WindowAxis *axis, int64_t output) {
    int64_t origin = output * axis->stride - axis->padding, first_tap = steps_below(-origin, axis->dilation);
    int64_t taps = min64(axis->size, steps_below(axis->input - origin, axis->dilation)) - first_tap;
    if (taps <= 0) return (WindowSpan){.first = output, .count = 1};
    return (WindowSpan){output, 1, first_tap, taps, origin + first_tap * axis->dilation};
}

// Only every `tap_step`th tap can lie on a given input.
static WindowSpan span_of_input(const WindowAxis *axis, int64_t input, int64_t tap_step) {
    int64_t padded = input + axis->padding, last_origin = (axis->output - 1) * axis->stride;
    int64_t end = min64(axis->size, steps_below(padded + 1, axis->dilation));
    for (int64_t tap = steps_below(padded - last_origin, axis->dilation); tap < end; tap++) {
        int64_t origin = padded - tap * axis->dilation;
        if (origin % axis->stride == 0)
            return (WindowSpan){input, 1, tap, divide_up(end - tap, tap_step), origin / axis->stride};
    }
    return (WindowSpan){.first = input, .count = 1};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static AxisSpans steps_of(const WindowAxis *axis, CutSide result) {
    if (result == CUT_OUTPUT)
        return (AxisSpans){.result_length = axis->output,
                           .source_length = axis->input,
                           .result_step = 1,
                           .source_step = axis->stride,
                           .tap_step = 1,
                           .tap_source_step = axis->dilation};
    int64_t divisor = greatest_common_divisor(axis->stride, axis->dilation);
    return (AxisSpans){.result_length = axis->input,
                       .source_length = axis->output,
                       .result_step = axis->stride,
                       .source_step = 1,
                       .tap_step = axis->stride / divisor,
                       .tap_source_step = -axis->dilation / divisor};
}

AxisSpans window_spans(Arena *arena, const WindowAxis *axis, CutSide result) {
    AxisSpans all = steps_of(axis, result);
    for (int64_t start = 0; start < min64(all.result_step, all.result_length); start++) {
        for (int64_t at = start; at < all.result_length; at += all.result_step) {
            WindowSpan own = result == CUT_OUTPUT ? span_of_output(axis, at) : span_of_input(axis, at, all.tap_step);
            WindowSpan *last = at > start ? &all.spans.items[all.spans.count - 1] : NULL;
            if (last && last->first_tap == own.first_tap && last->taps == own.taps)
                last->count++;
            else
                LIST_PUSH(arena, all.spans, own);
        }
    }
    return all;
}

WindowSpan span_within(const AxisSpans *axis, WindowSpan span, int64_t first, int64_t end) {
    int64_t skipped = steps_below(first - span.first, axis->result_step);
    span.count = max64(min64(span.count, steps_below(end - span.first, axis->result_step)) - skipped, 0);
    span.first += skipped * axis->result_step;
    span.source += skipped * axis->source_step;
    return span;
}

static WindowSpan *span_of_each_position(Arena *arena, const AxisSpans *axis) {
    WindowSpan *each = ARENA_NEW(arena, WindowSpan, axis->result_length);
    for (const WindowSpan *span = axis->spans.items; span < axis->spans.items + axis->spans.count; span++) {
        for (int64_t i = 0; i < span->count; i++) {
            const int64_t position = span->first + i * axis->result_step;
            each[position] = span_within(axis, *span, position, position + 1);
        }
    }
    return each;
}

WindowLines window_lines(Arena *arena, const Window *window, CutSide result) {
    WindowLines lines = {.window = window};
    for (int i = 0; i < WINDOW_AXES; i++) lines.axes[i] = window_spans(arena, &window->axes[i], result);
    lines.planes = span_of_each_position(arena, &lines.axes[0]);
    lines.rows = span_of_each_position(arena, &lines.axes[1]);
    return lines;
}

int64_t list_rows_of_taps(const WindowLines *lines, int64_t line, RowOfTaps *rows) {
    const AxisSpans *axes = lines->axes;
    const WindowAxis *window = lines->window->axes;
    const int64_t plane = line / axes[1].result_length, image = plane / axes[0].result_length;
    const WindowSpan deep = lines->planes[plane % axes[0].result_length],
                     down = lines->rows[line % axes[1].result_length];
    for (int64_t i = 0; i < deep.taps; i++) {
        const int64_t source_plane = image * axes[0].source_length + deep.source + i * axes[0].tap_source_step;
        const int64_t tap_plane = deep.first_tap + i * axes[0].tap_step;
        for (int64_t j = 0; j < down.taps; j++)
            *rows++ = (RowOfTaps){
                .first_tap = (tap_plane * window[1].size + down.first_tap + j * axes[1].tap_step) * window[2].size,
                .source_line = source_plane * axes[1].source_length + down.source + j * axes[1].tap_source_step};
    }
    return deep.taps * down.taps;
}
