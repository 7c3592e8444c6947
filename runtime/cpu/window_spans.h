// runtime/cpu/window_spans.h: sorts the positions along one axis of an image by the taps that reach them.
//
// A kernel writes one image, the result, and reads the other, the source. With 3 taps and a padding of 1, the outputs
// form three spans: the first, which lacks tap 0; the middle; and the last. With a stride of 2, the even inputs and the
// odd ones have different taps too. Within a span a kernel needs no test for the image's edge, and wastes no term.
#pragma once

#include "base/arena.h"
#include "runtime/cpu/window_cut.h"

typedef struct WindowSpan {
    int64_t first, count; // positions of the result
    int64_t first_tap, taps;
    int64_t source; // the position that the first tap joins to the first result
} WindowSpan;

typedef struct AxisSpans {
    int64_t result_length, source_length;
    int64_t result_step, source_step;  // from one position of a span to the next
    int64_t tap_step, tap_source_step; // from one tap of a span to the next: its number, and the position that it reads
    LIST(WindowSpan) spans;            // which hold each position of the result once
} AxisSpans;

AxisSpans window_spans(Arena *arena, const WindowAxis *axis, CutSide result);

// The part of a span from that position up to the end. Its count may be 0.
WindowSpan span_within(const AxisSpans *axis, WindowSpan span, int64_t first, int64_t end);

// For kernels that go line by line. A line is the pixels along the last axis, and lines are numbered through the batch.
typedef struct WindowLines {
    const Window *window;
    AxisSpans axes[WINDOW_AXES];
    WindowSpan *planes, *rows; // for each position of the result along the first two axes, a span of it alone
} WindowLines;

WindowLines window_lines(Arena *arena, const Window *window, CutSide result);

// The taps that differ only along the last axis.
typedef struct RowOfTaps {
    int64_t first_tap, source_line;
} RowOfTaps;

// Lists those that join a line of the source to that line of the result, and returns how many there are.
int64_t list_rows_of_taps(const WindowLines *lines, int64_t line, RowOfTaps *rows);
