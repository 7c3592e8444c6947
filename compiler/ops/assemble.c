// Pieces laid side by side along an axis: concatenation, padding with zeros, and the gradient of slices.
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
                               params->step);
}

// A gradient lies as its tensor does, so the views that led to that tensor can be undone without a copy.
static void arrange_assemble(Builder *b, Node *node) {
    (void)b;
    Tensor *model = node->outputs[0]->laid_like;
    arrange_output(node, 0, view_order(model ? &tensor_current(model)->view : &node->inputs[0]->view));
}

static const Op op_assemble = {"Assemble", .infer = infer_assemble, .gradient = assemble_gradient,
                               .arrange = arrange_assemble};

static Tensor *emit_assemble(Builder *b, Tensor *const *pieces, const int64_t *starts, int count,
                             const AssembleParams *whole) {
    size_t size = sizeof *whole + (size_t)count * sizeof *starts;
    AssembleParams *params = arena_allocate(b->graph->arena, size);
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
    return emit_assemble(b, &x, &start, 1, &(AssembleParams){axis, size, step});
}

static bool lie_apart(const Node *x, const Node *y) {
    if (!x || !y || x->op != &op_assemble || y->op != &op_assemble) return false;
    const AssembleParams *p = x->params, *q = y->params;
    if (p->axis != q->axis || p->step != 1 || q->step != 1) return false;
    for (int i = 0; i < x->input_count; i++)
        for (int j = 0; j < y->input_count; j++)
            if (p->starts[i] < q->starts[j] + tensor_dim(y->inputs[j], p->axis) &&
                q->starts[j] < p->starts[i] + tensor_dim(x->inputs[i], p->axis))
                return false;
    return true;
}

Tensor *emit_sum_of_parts(Builder *b, Tensor *x, Tensor *y) {
    const Node *parts[2] = {x->producer, y->producer};
    if (!lie_apart(parts[0], parts[1])) return MAP(b, ADD, x, y);
    int count = 0, most = parts[0]->input_count + parts[1]->input_count;
    Tensor **pieces = BUILDER_NEW(b, Tensor *, most);
    int64_t *starts = BUILDER_NEW(b, int64_t, most);
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < parts[i]->input_count; j++) {
            pieces[count] = parts[i]->inputs[j];
            starts[count++] = ((const AssembleParams *)parts[i]->params)->starts[j];
        }
    }
    return emit_assemble(b, pieces, starts, count, parts[0]->params);
}

static void import_concat(Builder *b, OnnxNode *node) {
    // PyTorch lets an empty vector join tensors of any rank, and its exporters keep it.
    Tensors pieces = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!shape_equal(onnx_input(node, i)->shape, SHAPE(0))) LIST_PUSH(b->graph->arena, pieces, node->inputs[i]);
    if (!pieces.count) LIST_PUSH(b->graph->arena, pieces, onnx_input(node, 0));
    int64_t axis = onnx_axis(node, onnx_required_int(node, "axis"), pieces.items[0]->shape.rank);
    node->outputs[0] = emit_concat(b, pieces.items, pieces.count, axis);
}

const OnnxOp assemble_operators[] = {{"Concat", import_concat, .since = 4}, {0}};
