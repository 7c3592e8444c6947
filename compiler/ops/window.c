#include "compiler/ops/window.h"

#include <inttypes.h>

enum { LONGEST = 1 << 30 }; // of any length along an axis, so that the product of two cannot overflow

typedef enum AutoPad { PAD_AS_GIVEN, PAD_NOTHING, PAD_SAME_UPPER, PAD_SAME_LOWER } AutoPad;

// A window whose outputs are not yet known.
typedef struct Draft {
    Window window;
    AutoPad auto_pad;
    int64_t after[WINDOW_AXES]; // padding, for the real axes
} Draft;

static void check_lengths(Builder *b, const char *what, Integers lengths, int count, int64_t least) {
    REQUIRE(b, lengths.count == count, "%s has length %d, but the input's axes call for %d", what, lengths.count,
            count);
    for (int i = 0; i < count; i++)
        REQUIRE(b, lengths.items[i] >= least && lengths.items[i] <= LONGEST,
                "%s holds %" PRId64 ", but must lie between %" PRId64 " and %d", what, lengths.items[i], least,
                LONGEST);
}

// An attribute whose default is also its least value.
static const int64_t *read_lengths(const OnnxNode *node, const char *name, int count, int64_t least) {
    Integers lengths = onnx_ints(node, name);
    if (!lengths.count) {
        lengths = (Integers){BUILDER_NEW(node->builder, int64_t, count), count};
        for (int i = 0; i < count; i++) lengths.items[i] = least;
    }
    check_lengths(node->builder, name, lengths, count, least);
    return lengths.items;
}

static WindowAxis *real_axes(Window *window) { return window->axes + WINDOW_AXES - window->rank; }

static Draft read_draft(const OnnxNode *node, Shape shape, Integers sizes) {
    static const char *const auto_pads[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    Builder *b = node->builder;
    int rank = (int)shape.rank - 2;
    REQUIRE(b, rank >= 1 && rank <= WINDOW_AXES, "the input is %s, but must be [batch, channels] and 1 to %d more axes",
            shape_text(shape).chars, WINDOW_AXES);
    check_lengths(b, "the input's shape", (Integers){shape.dims + 2, rank}, rank, 0);
    check_lengths(b, "the kernel's shape", sizes, rank, 1);
    const int64_t *strides = read_lengths(node, "strides", rank, 1), *pads = read_lengths(node, "pads", 2 * rank, 0);
    const int64_t *dilations = read_lengths(node, "dilations", rank, 1);
    Draft draft = {{shape.dims[0], rank, {UNIT_AXIS, UNIT_AXIS, UNIT_AXIS}}, onnx_choice(node, "auto_pad", auto_pads)};
    for (int i = 0; i < rank; i++) {
        WindowAxis *axis = real_axes(&draft.window) + i;
        *axis = (WindowAxis){.size = sizes.items[i], .stride = strides[i], .dilation = dilations[i]};
        if (draft.auto_pad != PAD_AS_GIVEN) continue;
        axis->padding = pads[i];
        draft.after[i] = pads[rank + i];
    }
    return draft;
}

static int64_t share_before(AutoPad auto_pad, int64_t padding) {
    return auto_pad == PAD_SAME_UPPER ? padding / 2 : padding - padding / 2;
}

static void count_outputs(Builder *b, WindowAxis *axis, int64_t after, bool rounds_up) {
    int64_t padded = axis->padding + axis->input + after;
    int64_t room = padded - window_extent(axis) + (rounds_up ? axis->stride - 1 : 0);
    REQUIRE(b, room >= 0, "the kernel spans %" PRId64 ", but the input with its padding only %" PRId64,
            window_extent(axis), padded);
    axis->output = room / axis->stride + 1;
    // Rounding up never gives a window that starts past the input.
    if (rounds_up && (axis->output - 1) * axis->stride >= axis->padding + axis->input) axis->output--;
}

Window onnx_window(const OnnxNode *node, Shape input, Integers sizes, Window *padded) {
    Draft draft = read_draft(node, input, sizes);
    bool rounds_up = onnx_int(node, "ceil_mode", 0) && draft.auto_pad == PAD_AS_GIVEN;
    Window with_padding = draft.window;
    for (int i = 0; i < draft.window.rank; i++) {
        WindowAxis *axis = real_axes(&draft.window) + i, *longer = real_axes(&with_padding) + i;
        axis->input = input.dims[2 + i];
        if (draft.auto_pad >= PAD_SAME_UPPER) {
            axis->output = divide_up(axis->input, axis->stride);
            int64_t padding = max64(window_overhang(axis), 0);
            axis->padding = share_before(draft.auto_pad, padding);
            draft.after[i] = padding - axis->padding;
        } else {
            count_outputs(node->builder, axis, draft.after[i], rounds_up);
        }
        *longer = *axis;
        longer->input += axis->padding + draft.after[i];
        longer->padding = 0;
    }
    if (padded) *padded = with_padding;
    return draft.window;
}

Window onnx_transposed_window(const OnnxNode *node, Shape output, Integers sizes) {
    Draft draft = read_draft(node, output, sizes);
    int rank = (int)draft.window.rank;
    const int64_t *extra = read_lengths(node, "output_padding", rank, 0);
    Integers wanted = onnx_ints(node, "output_shape");
    if (wanted.count == rank + 2) wanted = (Integers){wanted.items + 2, rank}; // some exporters give the whole shape
    if (wanted.count) check_lengths(node->builder, "output_shape", wanted, rank, 1);
    for (int i = 0; i < rank; i++) {
        WindowAxis *axis = real_axes(&draft.window) + i;
        axis->output = output.dims[2 + i];
        int64_t unpadded = (axis->output - 1) * axis->stride + window_extent(axis) + extra[i];
        if (wanted.count || draft.auto_pad >= PAD_SAME_UPPER) {
            axis->input = wanted.count ? wanted.items[i] : axis->output * axis->stride;
            axis->padding = share_before(draft.auto_pad, max64(unpadded - axis->input, 0));
        } else {
            axis->input = unpadded - axis->padding - draft.after[i];
            REQUIRE(node->builder, axis->input > 0,
                    "pads of %" PRId64 " and %" PRId64 " leave nothing of an output that is %" PRId64 " long",
                    axis->padding, draft.after[i], unpadded);
        }
    }
    return draft.window;
}

Shape window_input_shape(const Window *window, int64_t channels) {
    Shape shape = {2 + window->rank, {window->batch, channels}};
    for (int64_t i = 2; i < shape.rank; i++) shape.dims[i] = window_axis(window, i)->input;
    return shape;
}

Shape window_output_shape(const Window *window, int64_t channels) {
    Shape shape = {2 + window->rank, {window->batch, channels}};
    for (int64_t i = 2; i < shape.rank; i++) shape.dims[i] = window_axis(window, i)->output;
    return shape;
}

void window_describe(const Window *window, Text *text) {
    Shape size = {window->rank}, stride = size, dilation = size, padding = size;
    for (int64_t i = 0; i < window->rank; i++) {
        const WindowAxis *axis = window_axis(window, 2 + i);
        size.dims[i] = axis->size;
        stride.dims[i] = axis->stride;
        dilation.dims[i] = axis->dilation;
        padding.dims[i] = axis->padding;
    }
    text_add(text, "size=%s stride=%s dilation=%s padding=%s", shape_text(size).chars, shape_text(stride).chars,
             shape_text(dilation).chars, shape_text(padding).chars);
}
