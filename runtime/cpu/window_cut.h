// runtime/cpu/window_cut.h: cuts a sliding window's work into pieces, by shape alone.
//
// A piece is a few whole images. Where the batch is too small for that, it is a band of one image: a range along the
// outermost axis, such as some rows of a 2-D image.
#pragma once

#include <stdbool.h>

#include "runtime/kernels/window.h"

// Which pixels are divided among the pieces. On the other side, bands overlap.
typedef enum CutSide { CUT_OUTPUT, CUT_INPUT } CutSide;

typedef struct WindowCut {
    const Window *whole;
    CutSide side;
    int64_t images; // in a piece
    int64_t bands;  // of an image
    int64_t count;  // of pieces
} WindowCut;

// A smaller problem of the same kind.
typedef struct WindowPiece {
    Window window;
    int64_t first_input, first_output; // where it starts, in pixels of the whole batch
} WindowPiece;

// Into at most `wanted` pieces, and at least one. The batch must not be empty.
WindowCut window_cut(const Window *window, CutSide side, double wanted);
WindowPiece window_piece(const WindowCut *cut, int64_t index);
