// Indexing on several axes at once. The data is seen as one table of rows, and the indices become row numbers.
#include "compiler/ops/indexing.h"

#include <inttypes.h>

#include "compiler/ops/families.h"

// The indices counted from the front. Looking them up in 0, 1, 2, ... is what refuses one outside the axis.
static Tensor *checked(Builder *b, Tensor *indices, int64_t size) {
    REQUIRE(b, indices->dtype == DTYPE_I64, "its indices are %s, not integers", dtype_name(indices->declared));
    return emit_gather(b, emit_iota(b, size, 0, 1), indices, 0);
}

static Tensor *as_vector(Builder *b, Tensor *x) { return emit_reshape(b, x, SHAPE(tensor_count(x))); }

// Each index picks along `axis`, and stays in its own place on the other axes.
static Tensor *element_rows(Builder *b, Shape data, Tensor *indices, int64_t axis) {
    bool fits = indices->shape.rank == data.rank;
    for (int i = 0; i < data.rank && fits; i++) fits = i == axis || indices->shape.dims[i] <= data.dims[i];
    REQUIRE(b, fits, "its indices %s do not fit the data %s on the axes other than %" PRId64,
            shape_text(indices->shape).chars, shape_text(data).chars, axis);
    Tensor *starts = emit_integer(b, 0);
    for (int i = 0; i < data.rank; i++) {
        if (i == axis) continue;
        Tensor *places = emit_iota(b, indices->shape.dims[i], i, data.rank);
        starts = MAP(b, ADD, starts, emit_scaled(b, places, (double)shape_span(data, i + 1, data.rank)));
    }
    double stride = (double)shape_span(data, axis + 1, data.rank);
    return MAP(b, ADD, emit_scaled(b, checked(b, indices, data.dims[axis]), stride), starts);
}

Tensor *emit_gather_elements(Builder *b, Tensor *x, Tensor *indices, int64_t axis) {
    Tensor *rows = element_rows(b, x->shape, indices, axis);
    return emit_gather(b, as_vector(b, x), rows, 0);
}

// What the indices of GatherND and ScatterND select.
typedef struct Selection {
    int64_t indexed; // the data's first axes, the batch's included
    Tensor *rows;    // a vector
    Shape shape;     // of the selected slices together
} Selection;

// The last axis of `indices` holds coordinates on the axes after the `batch` that it shares with the data.
static Selection select_slices(Builder *b, Shape data, Tensor *indices, int64_t batch) {
    int64_t last = indices->shape.rank - 1;
    bool fits = batch >= 0 && batch <= last && batch + indices->shape.dims[last] <= data.rank;
    for (int i = 0; i < batch && fits; i++) fits = indices->shape.dims[i] == data.dims[i];
    REQUIRE(b, fits, "its indices %s do not fit the data %s with %" PRId64 " batch dimensions",
            shape_text(indices->shape).chars, shape_text(data).chars, batch);
    int64_t depth = indices->shape.dims[last], indexed = batch + depth;
    REQUIRE(b, last + data.rank - indexed <= MAX_RANK, "the slices would have more than %d dimensions", MAX_RANK);
    Shape shape = shape_remove(indices->shape, last), grid = SHAPE(shape_span(data, 0, batch), 0);
    grid.dims[1] = shape_span(shape, batch, last);
    for (int64_t i = indexed; i < data.rank; i++) shape = shape_insert(shape, shape.rank, data.dims[i]);

    Tensor *coordinates = emit_reshape(b, indices, shape_insert(grid, 2, depth));
    Tensor *rows = emit_iota(b, grid.dims[0], 0, 2);
    for (int64_t i = 0; i < depth; i++) {
        int64_t size = data.dims[batch + i];
        rows = MAP(b, ADD, emit_scaled(b, rows, (double)size), checked(b, emit_pick(b, coordinates, 2, i), size));
    }
    return (Selection){indexed, as_vector(b, emit_expand(b, rows, grid)), shape};
}

static void import_gather_elements(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", 0), x->shape.rank);
    node->outputs[0] = emit_gather_elements(b, x, onnx_input(node, 1), axis);
}

static void import_gather_nd(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Selection slices = select_slices(b, x->shape, onnx_input(node, 1), onnx_int(node, "batch_dims", 0));
    node->outputs[0] =
        emit_reshape(b, emit_gather(b, emit_flatten(b, x, slices.indexed), slices.rows, 0), slices.shape);
}

// Each row's own value counts as one of its terms. Integers round down.
static Tensor *scattered_mean(Builder *b, Tensor *table, Tensor *rows, Tensor *updates) {
    Tensor *sums = emit_scatter(b, SCATTER_ADD, table, rows, updates);
    Tensor *one_per_update = emit_filled(b, table->dtype, SHAPE(tensor_count(rows), 1), 1);
    Tensor *one_per_row = emit_filled(b, table->dtype, SHAPE(tensor_dim(table, 0), 1), 1);
    Tensor *counts = emit_scatter(b, SCATTER_ADD, one_per_row, rows, one_per_update);
    if (table->dtype == DTYPE_I64) sums = MAP(b, SUB, sums, MAP(b, MOD, sums, counts));
    return MAP(b, DIV, sums, counts);
}

static void scatter_into(Builder *b, OnnxNode *node, Selection selection, Tensor *updates) {
    enum { MEAN = 5 };
    static const char *const reductions[] = {"none", "add",           "mul", "max",
                                             "min",  [MEAN] = "mean", NULL}; // as ScatterKind
    Tensor *x = onnx_input(node, 0), *table = emit_flatten(b, x, selection.indexed);
    REQUIRE(b, updates->dtype == x->dtype && shape_equal(updates->shape, selection.shape),
            "its updates are %s%s, and the indices select %s%s", dtype_name(onnx_input(node, 2)->declared),
            shape_text(updates->shape).chars, dtype_name(x->declared), shape_text(selection.shape).chars);
    updates = emit_reshape(b, updates, SHAPE(tensor_count(selection.rows), tensor_dim(table, 1)));
    int kind = onnx_choice(node, "reduction", reductions);
    Tensor *y = kind == MEAN ? scattered_mean(b, table, selection.rows, updates)
                             : emit_scatter(b, kind, table, selection.rows, updates);
    node->outputs[0] = emit_reshape(b, y, x->shape);
}

static void import_scatter_elements(Builder *b, OnnxNode *node) {
    Shape data = onnx_input(node, 0)->shape;
    Tensor *indices = onnx_input(node, 1);
    Tensor *rows = element_rows(b, data, indices, onnx_axis(node, onnx_int(node, "axis", 0), data.rank));
    scatter_into(b, node, (Selection){data.rank, as_vector(b, rows), indices->shape}, onnx_input(node, 2));
}

static void import_scatter_nd(Builder *b, OnnxNode *node) {
    scatter_into(b, node, select_slices(b, onnx_input(node, 0)->shape, onnx_input(node, 1), 0), onnx_input(node, 2));
}

static void check_known_lengths(Builder *b, Tensor *lengths, int64_t steps) {
    Integers known = builder_integers(b, lengths, "sequence_lens");
    for (int i = 0; i < known.count; i++)
        REQUIRE(b, known.items[i] >= 0 && known.items[i] <= steps,
                "sequence_lens holds %" PRId64 ", and there are %" PRId64 " steps", known.items[i], steps);
}

static void import_reverse_sequence(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *lengths = onnx_input(node, 1);
    int64_t time_axis = onnx_int(node, "time_axis", 0), batch_axis = onnx_int(node, "batch_axis", 1);
    REQUIRE(b, x->shape.rank >= 2 && (time_axis == 0 || time_axis == 1) && batch_axis == 1 - time_axis,
            "time_axis and batch_axis must be the first two axes of %s, not %" PRId64 " and %" PRId64,
            shape_text(x->shape).chars, time_axis, batch_axis);
    int64_t steps = tensor_dim(x, time_axis), batch = tensor_dim(x, batch_axis);
    REQUIRE(b, lengths->dtype == DTYPE_I64 && shape_equal(lengths->shape, SHAPE(batch)),
            "sequence_lens is %s%s, where %" PRId64 " integers are needed", dtype_name(lengths->declared),
            shape_text(lengths->shape).chars, batch);
    if (lengths->known) check_known_lengths(b, lengths, steps);
    // A negative length must not count from the end, so it is moved below the range.
    Tensor *negative = MAP(b, LESS, lengths, emit_integer(b, 0));
    lengths = checked(b, MAP(b, WHERE, negative, emit_shifted(b, lengths, (double)(-1 - steps)), lengths), steps + 1);
    lengths = emit_unsqueeze(b, lengths, time_axis);

    Tensor *step = emit_iota(b, steps, time_axis, 2), *mirrored = emit_shifted(b, MAP(b, SUB, lengths, step), -1);
    Tensor *source = MAP(b, WHERE, MAP(b, LESS, step, lengths), mirrored, step);
    Tensor *rows = element_rows(b, source->shape, source, time_axis);
    node->outputs[0] = emit_reshape(b, emit_gather(b, emit_flatten(b, x, 2), rows, 0), x->shape);
}

const OnnxOp indexing_operators[] = {
    {"GatherElements", import_gather_elements},
    {"GatherND", import_gather_nd},
    {"ReverseSequence", import_reverse_sequence},
    {"Scatter", import_scatter_elements},
    {"ScatterElements", import_scatter_elements},
    {"ScatterND", import_scatter_nd},
    {0},
};
