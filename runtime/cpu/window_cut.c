#include "runtime/cpu/window_cut.h"

#include <math.h>

#include "base/memory.h"

WindowCut window_cut(const Window *window, CutSide side, double wanted) {
    enum { MOST_PIECES = 64, MOST_BANDS = 16 };
    enum { EXTENTS_PER_BAND = 4 }; // at least, since outputs that touch two bands of the input are computed twice
    const WindowAxis *axis = &window->axes[WINDOW_AXES - window->rank];
    int64_t pieces = (int64_t)fmax(1, fmin(wanted, MOST_PIECES));
    int64_t most_bands = side == CUT_OUTPUT ? axis->output : axis->input / (EXTENTS_PER_BAND * window_extent(axis));
    int64_t images = divide_up(window->batch, pieces);
    int64_t bands = max64(1, min64(min64(pieces, MOST_BANDS) / window->batch, most_bands));
    return (WindowCut){.whole = window,
                       .side = side,
                       .images = images,
                       .bands = bands,
                       .count = divide_up(window->batch, images) * bands};
}

typedef struct Range {
    int64_t first, end;
} Range;

static Range clip(int64_t first, int64_t end, int64_t length) {
    first = min64(max64(first, 0), length);
    return (Range){first, max64(first, min64(end, length))};
}

static Range inputs_under(const WindowAxis *axis, Range outputs) {
    int64_t last = (outputs.end - 1) * axis->stride - axis->padding;
    return clip(outputs.first * axis->stride - axis->padding, last + window_extent(axis), axis->input);
}

static Range outputs_over(const WindowAxis *axis, Range inputs) {
    return clip(divide_up(inputs.first + axis->padding - window_extent(axis) + 1, axis->stride),
                divide_up(inputs.end + axis->padding, axis->stride), axis->output);
}

// Narrows a piece of one image to one of its bands.
static void take_band(const WindowCut *cut, int64_t band, WindowPiece *piece) {
    WindowAxis *axis = &piece->window.axes[WINDOW_AXES - piece->window.rank];
    int64_t length = cut->side == CUT_INPUT ? axis->input : axis->output;
    Range own = {length * band / cut->bands, length * (band + 1) / cut->bands};
    Range inputs = cut->side == CUT_INPUT ? own : inputs_under(axis, own);
    Range outputs = cut->side == CUT_INPUT ? outputs_over(axis, own) : own;
    axis->padding += inputs.first - outputs.first * axis->stride;
    Window earlier = piece->window; // the part of the image before this band
    earlier.axes[WINDOW_AXES - earlier.rank].input = inputs.first;
    earlier.axes[WINDOW_AXES - earlier.rank].output = outputs.first;
    piece->first_input += window_inputs(&earlier);
    piece->first_output += window_outputs(&earlier);
    axis->input = inputs.end - inputs.first;
    axis->output = outputs.end - outputs.first;
}

WindowPiece window_piece(const WindowCut *cut, int64_t index) {
    Window earlier = *cut->whole; // the images before this piece
    earlier.batch = index / cut->bands * cut->images;
    WindowPiece piece = {
        .window = *cut->whole, .first_input = window_inputs(&earlier), .first_output = window_outputs(&earlier)};
    piece.window.batch = min64(cut->images, cut->whole->batch - earlier.batch);
    if (cut->bands > 1) take_band(cut, index % cut->bands, &piece);
    return piece;
}
