// runtime/cpu/window_cut.h: cuts a sliding window's work into pieces, by shape alone.
//
// A piece is a few whole images or, where the batch is small, a band of one image's outermost axis.
#pragma once

#include <stdbool.h>

#include "runtime/kernels/window.h"

// Pieces share no pixel on the side that is cut. On the other side, bands overlap.
typedef enum CutSide { CUT_OUTPUT, CUT_INPUT } CutSide;

enum { MOST_PIECES = 64, MOST_BANDS = 16 };

typedef struct WindowCut {
    const Window *whole;
    CutSide side;
    int64_t images; // in a piece
    int64_t bands;  // of an image
    int64_t count;
} WindowCut;

// A smaller problem of the same kind.
typedef struct WindowPiece {
    Window window;
    int64_t first_input, first_output; // pixels of the whole
    int kind;                          // below MOST_BANDS; pieces of one kind have the same window
} WindowPiece;

// Into at most `wanted` pieces, and at least one. The batch must not be empty.
WindowCut window_cut(const Window *window, CutSide side, double wanted);
WindowPiece window_piece(const WindowCut *cut, int64_t index);
