#include "runtime/cpu/kernels/padded_block.h"

#include "runtime/cpu/kernels/conv.h"

static int64_t positions_under(const PaddedAxis *axis, int64_t outputs) {
    return (outputs - 1) * axis->pitch + axis->reach;
}

static PaddedAxis axis_in_slabs(const WindowAxis *axis) {
    return (PaddedAxis){.slabs = axis->size, .input_step = axis->stride, .pitch = 1, .reach = 1};
}

// Whichever copies less for that many outputs.
static PaddedAxis plan_axis(const WindowAxis *axis, int64_t outputs) {
    PaddedAxis shared = {.slabs = 1, .input_step = 1, .pitch = axis->stride, .reach = window_extent(axis)};
    return positions_under(&shared, outputs) <= axis->size * outputs ? shared : axis_in_slabs(axis);
}

// A block is copied in segments, one below the other. A segment is the block's lines within one plane of one image, or
// just one line where lines are as long as blocks.
static int64_t most_segment_lines(const Window *window) {
    return window->axes[2].output < CONV_BLOCK_PIXELS ? window->axes[1].output : 1;
}

PaddedBlock padded_block_plan(const Window *window, int64_t channels) {
    const int64_t width = window->axes[2].output, columns = min64(width, CONV_BLOCK_PIXELS);
    const int64_t lines = 1 + divide_up(CONV_BLOCK_PIXELS - 1, width), segment_lines = most_segment_lines(window);
    const int64_t segments = 1 + divide_up(lines - 1, segment_lines);
    PaddedBlock block = {.window = window,
                         .axes = {axis_in_slabs(&window->axes[0]),
                                  plan_axis(&window->axes[1], min64(lines, segment_lines)),
                                  plan_axis(&window->axes[2], columns)},
                         .pixel_floats = channels};
    block.row_floats = positions_under(&block.axes[2], columns) * channels;
    block.slab_floats =
        round_to_odd_lines((lines * block.axes[1].pitch + segments * block.axes[1].reach) * block.row_floats);
    // One more line, for vectors that pass the end.
    block.floats = block.axes[0].slabs * block.axes[1].slabs * block.axes[2].slabs * block.slab_floats + LINE_FLOATS;
    return block;
}

int64_t padded_block_tap(const PaddedBlock *block, int64_t tap) {
    const int64_t position_floats[WINDOW_AXES] = {0, block->row_floats, block->pixel_floats};
    int64_t distance = 0, slab_floats = block->slab_floats;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        const WindowAxis *axis = &block->window->axes[i];
        distance += tap % axis->size * (block->axes[i].slabs > 1 ? slab_floats : axis->dilation * position_floats[i]);
        slab_floats *= block->axes[i].slabs;
        tap /= axis->size;
    }
    return distance;
}

static void clear(float *floats, int64_t count) {
    if (count > 0) memset(floats, 0, (size_t)count * sizeof *floats);
}

// Copies `count` positions of one line of the input, from that column on.
static void copy_row(const PaddedBlock *block, ChannelStrip line, int64_t column, int64_t count, float *row) {
    const int64_t step = block->axes[2].input_step, pixel_floats = block->pixel_floats;
    const int64_t width = block->window->axes[2].input, stride = step * line.pixel_stride;
    int64_t first = max64(-column, 0), end = max64(width - column, 0);
    if (step > 1) first = divide_up(first, step), end = divide_up(end, step);
    end = min64(end, count);
    if (first >= end) {
        clear(row, count * pixel_floats);
        return;
    }
    clear(row, first * pixel_floats);
    clear(row + end * pixel_floats, (count - end) * pixel_floats);
    const float *from = line.data + (column + first * step) * line.pixel_stride;
    float *to = row + first * pixel_floats;
    if (stride == pixel_floats) {
        memcpy(to, from, (size_t)((end - first) * pixel_floats) * sizeof *to);
        return;
    }
    for (int64_t left = end - first; left > 0; left--, from += stride, to += pixel_floats) {
        int64_t i = 0;
        for (; i + VECTOR_FLOATS <= line.channels; i += VECTOR_FLOATS) vec_store(to + i, vec_load(from + i));
        if (i < line.channels) store_part(to + i, load_part(from + i, line.channels - i), line.channels - i);
    }
}

typedef struct Segment {
    int64_t image, first[WINDOW_AXES]; // its first output
    int64_t lines, columns;
} Segment;

// The input at the first position of one of a segment's slabs.
static int64_t slab_origin(const PaddedBlock *block, const Segment *segment, int index, int64_t slab) {
    const WindowAxis *axis = &block->window->axes[index];
    return segment->first[index] * axis->stride + slab * axis->dilation - axis->padding;
}

static void copy_segment(const PaddedBlock *block, ChannelStrip x, const Segment *segment, float *copy) {
    const WindowAxis *axes = block->window->axes;
    const int64_t rows = positions_under(&block->axes[1], segment->lines);
    const int64_t positions = positions_under(&block->axes[2], segment->columns);
    for (int64_t i = 0; i < block->axes[0].slabs; i++) {
        const int64_t plane = slab_origin(block, segment, 0, i);
        for (int64_t j = 0; j < block->axes[1].slabs; j++) {
            for (int64_t k = 0; k < block->axes[2].slabs; k++, copy += block->slab_floats) {
                int64_t line = slab_origin(block, segment, 1, j), column = slab_origin(block, segment, 2, k);
                for (int64_t row = 0; row < rows; row++, line += block->axes[1].input_step) {
                    if (plane < 0 || plane >= axes[0].input || line < 0 || line >= axes[1].input) {
                        clear(copy + row * block->row_floats, positions * block->pixel_floats);
                        continue;
                    }
                    ChannelStrip own = x;
                    own.data += ((segment->image * axes[0].input + plane) * axes[1].input + line) * axes[2].input *
                                x.pixel_stride;
                    copy_row(block, own, column, positions, copy + row * block->row_floats);
                }
            }
        }
    }
}

// The segment that starts at that pixel, of the `left` that remain. Several lines are copied whole.
static Segment segment_from(const Window *window, int64_t pixel, int64_t left) {
    Segment segment;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        segment.first[i] = pixel % window->axes[i].output;
        pixel /= window->axes[i].output;
    }
    segment.image = pixel;
    const int64_t width = window->axes[2].output;
    segment.lines = min64(divide_up(segment.first[2] + left, width), window->axes[1].output - segment.first[1]);
    segment.lines = min64(segment.lines, most_segment_lines(window));
    segment.columns = segment.lines > 1 ? width : min64(width - segment.first[2], left);
    if (segment.lines > 1) segment.first[2] = 0;
    return segment;
}

int64_t padded_block_fill(const PaddedBlock *block, ChannelStrip x, int64_t first, int64_t count, float *copy,
                          Run *runs, int64_t b_step) {
    const int64_t width = block->window->axes[2].output;
    int64_t run_count = 0, top = 0, done = 0;
    while (done < count) {
        const Segment segment = segment_from(block->window, first + done, count - done);
        copy_segment(block, x, &segment, copy + top * block->row_floats);
        int64_t skipped = (first + done) % width - segment.first[2];
        for (int64_t line = 0; line < segment.lines; line++, skipped = 0) {
            int64_t row = top + line * block->axes[1].pitch, pixels = min64(segment.columns - skipped, count - done);
            runs[run_count++] = (Run){row * block->row_floats + skipped * block->axes[2].pitch * block->pixel_floats,
                                      done * b_step, pixels};
            done += pixels;
        }
        top += positions_under(&block->axes[1], segment.lines);
    }
    return run_count;
}
