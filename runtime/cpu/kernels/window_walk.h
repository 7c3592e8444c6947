// runtime/cpu/kernels/window_walk.h: visits a window's outputs in order, and the taps of each that lie on the input.
//
// A window's three axes are called planes, rows and columns. A kernel visits the current output's taps like this:
//
//     for (TapRow row = first_tap_row(&walk); row.count > 0; row = next_tap_row(&walk, row))
//         for (int64_t i = 0; i < row.count; i++) use(row.tap + i, row.pixel + i * dilation);
#pragma once

#include <stdbool.h>

#include "base/memory.h"
#include "runtime/cpu/kernels/vector.h"
#include "runtime/kernels/window.h"

// Where the walk is along one axis.
typedef struct WalkAxis {
    int64_t output;
    int64_t origin;     // the input under tap 0; negative in the padding
    int64_t first, end; // the taps that lie on the input
} WalkAxis;

typedef struct Walk {
    const Window *window;
    int64_t image;
    WalkAxis axes[WINDOW_AXES];
} Walk;

ALWAYS_INLINE WalkAxis walk_axis(const WindowAxis *axis, int64_t output) {
    WalkAxis at = {.output = output, .origin = output * axis->stride - axis->padding, .end = axis->size};
    if (at.origin < 0) at.first = divide_up(-at.origin, axis->dilation);
    if (at.origin + window_extent(axis) > axis->input) at.end = divide_up(axis->input - at.origin, axis->dilation);
    return at;
}

ALWAYS_INLINE Walk walk_start(const Window *window) {
    const WindowAxis *axes = window->axes;
    return (Walk){.window = window, .axes = {walk_axis(&axes[0], 0), walk_axis(&axes[1], 0), walk_axis(&axes[2], 0)}};
}

// To the next output pixel. An axis that reaches its end starts again, and carries into the axis before it.
ALWAYS_INLINE void walk_advance(Walk *walk) {
    UNROLL_FULLY
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        const WindowAxis *axis = &walk->window->axes[i];
        int64_t next = walk->axes[i].output + 1;
        walk->axes[i] = walk_axis(axis, next < axis->output ? next : 0);
        if (next < axis->output) return;
    }
    walk->image++;
}

// Taps that follow each other along the last axis, whose pixels are that axis's dilation apart.
typedef struct TapRow {
    int64_t tap, pixel; // of the first
    int64_t count;      // 0 past the last row
    int64_t plane, row; // its taps along the first two axes
} TapRow;

ALWAYS_INLINE TapRow tap_row(const Walk *walk, int64_t plane, int64_t row) {
    const WindowAxis *axes = walk->window->axes;
    const WalkAxis *at = walk->axes;
    if (plane >= at[0].end || row >= at[1].end) return (TapRow){0};
    int64_t pixel = walk->image * axes[0].input + at[0].origin + plane * axes[0].dilation;
    pixel = pixel * axes[1].input + at[1].origin + row * axes[1].dilation;
    pixel = pixel * axes[2].input + at[2].origin + at[2].first * axes[2].dilation;
    return (TapRow){.tap = (plane * axes[1].size + row) * axes[2].size + at[2].first,
                    .pixel = pixel,
                    .count = at[2].end - at[2].first,
                    .plane = plane,
                    .row = row};
}

ALWAYS_INLINE TapRow first_tap_row(const Walk *walk) { return tap_row(walk, walk->axes[0].first, walk->axes[1].first); }

ALWAYS_INLINE TapRow next_tap_row(const Walk *walk, TapRow taps) {
    if (taps.row + 1 < walk->axes[1].end) return tap_row(walk, taps.plane, taps.row + 1);
    return tap_row(walk, taps.plane + 1, walk->axes[1].first);
}
