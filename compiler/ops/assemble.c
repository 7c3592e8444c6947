// Pieces laid side by side along an axis: concatenation, padding with zeros, and the gradient of slices.
#include "compiler/ops/assemble.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

static void infer_assemble(Builder *b, Node *node) {
    const AssembleParams *params = node->params;
    const Tensor *first = node->inputs[0];
    Shape whole = first->shape;
    whole.dims[params->axis] = params->size;
    for (int i = 1; i < node->input_count; i++) {
        Shape shape = node->inputs[i]->shape;
        shape.dims[params->axis] = params->size;
        REQUIRE(b, shape_equal(shape, whole) && node->inputs[i]->dtype == first->dtype,
                "cannot join %s%s and %s%s along axis %" PRId64, dtype_name(first->declared),
                shape_text(first->shape).chars, dtype_name(node->inputs[i]->declared),
                shape_text(node->inputs[i]->shape).chars, params->axis);
    }
    set_output(node, 0, first->dtype, whole);
}

static void assemble_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const AssembleParams *params = node->params;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->needs_gradient)
            dx[i] = emit_slice(b, dy[0], params->axis, params->starts[i], tensor_dim(node->inputs[i], params->axis),
                               params->stride);
}

// Constant pieces are mostly padding, whose layout says nothing.
static const Tensor *leading_piece(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i]->known) return node->inputs[i];
    return node->inputs[0];
}

// A gradient lies as its tensor does, so the views that led to that tensor can be undone without a copy.
static void arrange_assemble(Builder *b, Node *node) {
    (void)b;
    Tensor *model = node->outputs[0]->laid_like;
    arrange_output(node, 0, view_order(model ? &tensor_current(model)->view : &leading_piece(node)->view));
}

static const Op op_assemble = {"Assemble", .infer = infer_assemble, .gradient = assemble_gradient,
                               .arrange = arrange_assemble};

static Tensor *emit_assemble(Builder *b, Tensor *const *pieces, const int64_t *starts, int count,
                             const AssembleParams *whole) {
    size_t size = sizeof *whole + (size_t)count * sizeof *starts;
    AssembleParams *params = arena_allocate(b->scratch, size);
    *params = *whole;
    memcpy(params->starts, starts, (size_t)count * sizeof *starts);
    return emit_node(b, &op_assemble, pieces, count, 1, params, size)->outputs[0];
}

Tensor *emit_concat(Builder *b, Tensor *const *pieces, int count, int64_t axis) {
    if (count == 1) return pieces[0];
    int64_t *starts = BUILDER_NEW(b, int64_t, count + 1);
    for (int i = 0; i < count; i++) starts[i + 1] = starts[i] + tensor_dim(pieces[i], axis);
    return emit_assemble(b, pieces, starts, count, &(AssembleParams){axis, starts[count], 1});
}

Tensor *emit_stack(Builder *b, Tensor *const *pieces, int count, int64_t axis) {
    Tensor **layers = BUILDER_NEW(b, Tensor *, count);
    for (int i = 0; i < count; i++) layers[i] = emit_unsqueeze(b, pieces[i], axis);
    return emit_concat(b, layers, count, axis);
}

Tensor *emit_place(Builder *b, Tensor *x, int64_t axis, int64_t size, int64_t start, int64_t step) {
    return emit_assemble(b, &x, &start, 1, &(AssembleParams){.axis = axis, .size = size, .stride = step});
}

// The entries [first, end) of an axis.
typedef struct Stretch {
    int64_t first, end;
} Stretch;

static bool stretches_overlap(Stretch a, Stretch b) { return a.first < b.end && b.first < a.end; }

static Stretch stretch_of_piece(const Node *assemble, int piece) {
    const AssembleParams *params = assemble->params;
    return (Stretch){.first = params->starts[piece],
                     .end = params->starts[piece] + tensor_dim(assemble->inputs[piece], params->axis)};
}

// The Assemble node behind a running sum. Its params are its own, so that they can grow.
typedef struct Assembly {
    Node *node;
    AssembleParams *params;
    int capacity;   // of the params, in pieces
    Stretch bounds; // of all its pieces
} Assembly;

// The node that makes the tensor by placing unbroken pieces, or NULL.
static const Node *placing_node(const Tensor *tensor) {
    const Node *node = tensor->producer;
    return node && node->op == &op_assemble && ((const AssembleParams *)node->params)->stride == 1 ? node : NULL;
}

// Slices are mostly taken in order, so a piece beyond the bounds spares the search.
static bool lie_apart(const Node *x, Stretch x_bounds, const Node *y) {
    if (((const AssembleParams *)x->params)->axis != ((const AssembleParams *)y->params)->axis) return false;
    for (int j = 0; j < y->input_count; j++) {
        Stretch piece = stretch_of_piece(y, j);
        if (!stretches_overlap(x_bounds, piece)) continue;
        for (int i = 0; i < x->input_count; i++)
            if (stretches_overlap(stretch_of_piece(x, i), piece)) return false;
    }
    return true;
}

static size_t params_bytes(int pieces) { return sizeof(AssembleParams) + (size_t)pieces * sizeof(int64_t); }

static void widen(Stretch *bounds, Stretch piece) {
    bounds->first = min64(bounds->first, piece.first);
    bounds->end = max64(bounds->end, piece.end);
}

static void add_pieces(Builder *b, Assembly *assembly, const Node *from) {
    Node *node = assembly->node;
    int count = node->input_count + from->input_count;
    if (count > assembly->capacity) {
        assembly->capacity = 2 * count;
        assembly->params = arena_allocate(b->graph->arena, params_bytes(assembly->capacity));
        memcpy(assembly->params, node->params, params_bytes(node->input_count));
    }
    for (int i = 0; i < from->input_count; i++) {
        Stretch piece = stretch_of_piece(from, i);
        assembly->params->starts[node->input_count] = piece.first;
        node_add_input(node, from->inputs[i]);
        node->outputs[0]->known &= from->inputs[i]->known;
        widen(&assembly->bounds, piece);
    }
    node->params = assembly->params;
    node->params_size = (unsigned)params_bytes(count);
    node->origin = b->origin;
    graph_move_node(b->graph, node, b->before);
}

// The first term may be another tensor's gradient too, so the node that grows is a copy of its node.
static Assembly *start_assembly(Builder *b, const Node *first) {
    Assembly *assembly = SCRATCH_NEW(b, Assembly, 1);
    assembly->node =
        emit_node(b, &op_assemble, first->inputs, first->input_count, 1, first->params, first->params_size);
    assembly->bounds = stretch_of_piece(first, 0);
    for (int i = 1; i < first->input_count; i++) widen(&assembly->bounds, stretch_of_piece(first, i));
    return assembly;
}

void running_sum_add(Builder *b, RunningSum *sum, Tensor *term) {
    static const Stretch whole_axis = {.first = 0, .end = INT64_MAX};
    if (!sum->total) {
        sum->total = term;
        return;
    }
    const Node *so_far = placing_node(sum->total), *added = placing_node(term);
    if (!so_far || !added || !lie_apart(so_far, sum->assembly ? sum->assembly->bounds : whole_axis, added)) {
        *sum = (RunningSum){.total = MAP(b, ADD, sum->total, term)};
        return;
    }
    if (!sum->assembly) sum->assembly = start_assembly(b, so_far);
    add_pieces(b, sum->assembly, added);
    sum->total = sum->assembly->node->outputs[0];
}

static void import_concat(Builder *b, OnnxNode *node) {
    // PyTorch lets an empty vector join tensors of any rank, and its exporters keep it.
    Tensors pieces = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!shape_equal(onnx_input(node, i)->shape, SHAPE(0))) LIST_PUSH(b->graph->arena, pieces, node->inputs[i]);
    if (!pieces.count) LIST_PUSH(b->graph->arena, pieces, onnx_input(node, 0));
    int64_t axis = onnx_axis(node, onnx_required_int(node, "axis"), pieces.items[0]->shape.rank);
    node->outputs[0] = emit_concat(b, pieces.items, pieces.count, axis);
    // Exporters write an assignment to a whole axis as one piece between two empty ones, which needs no copy.
    Tensor *longest = pieces.items[0];
    for (int i = 1; i < pieces.count; i++)
        if (tensor_count(pieces.items[i]) > tensor_count(longest)) longest = pieces.items[i];
    if (pieces.count > 1 && shape_equal(longest->shape, node->outputs[0]->shape))
        node->outputs[0] = emit_identity(b, longest);
}

const OnnxOp assemble_operators[] = {{"Concat", import_concat, .since = 4}, {0}};
