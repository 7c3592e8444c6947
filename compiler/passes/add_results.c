// Ends the graph with what the host is to get: the loss of each sample, or the model's outputs.
#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

const char LOSS_NODE[] = "(loss)";

static int target_index(const GraphRequest *request, const LossSpec *loss) {
    int index = 0;
    while (strcmp(request->streams[index].name, loss->target) != 0) index++;
    return index;
}

static Tensor *find_stream(Builder *b, int index) {
    for (int i = 0; i < b->graph->tensors.count; i++) {
        Tensor *tensor = b->graph->tensors.items[i];
        if (tensor->kind == TENSOR_STREAM && tensor->index == index) return tensor;
    }
    return NULL;
}

// The target's stream, which may also be an input of the model.
static Tensor *target_as(Builder *b, Compiled *compiled, const LossSpec *loss, DType dtype, Shape shape,
                         int64_t classes) {
    const GraphRequest *request = &compiled->request;
    int index = target_index(request, loss);
    const char *suspicion = table_get(&compiled->suspicions, scored_name(compiled->model, loss));
    REQUIRE(b, shape_count(shape) && shape_count(shape) % request->samples == 0,
            "the loss needs targets of shape %s, which %" PRId64 " samples cannot share; %s", shape_text(shape).chars,
            request->samples, suspicion ? suspicion : "see loss.output and loss.axis");
    compiled->streams[index].limit = classes;
    compiled->streams[index].counted = "classes";
    if (model_input(compiled->model, loss->target) >= 0)
        return emit_cast(b, emit_reshape(b, import_lookup(b, loss->target), shape), dtype);
    Shape fed = shape.rank && shape.dims[0] == request->samples
                    ? shape
                    : SHAPE(request->samples, shape_count(shape) / request->samples);
    Tensor *earlier = find_stream(b, index); // another term may have the same target
    if (earlier) {
        REQUIRE(b, earlier->dtype == dtype && tensor_count(earlier) == shape_count(shape),
                "two terms of the loss need the target \"%s\" in different forms; give each a stream of its own",
                loss->target);
        return emit_reshape(b, earlier, shape);
    }
    Tensor *stream = graph_add_tensor(b->graph, TENSOR_STREAM, dtype, fed);
    stream->index = index;
    if (!graph_find(b->graph, loss->target)) builder_check(b, graph_name_tensor(stream, loss->target));
    return emit_reshape(b, stream, shape);
}

static Tensor *by_sample(Builder *b, Tensor *losses, int64_t samples) {
    Tensor *rows = emit_reshape(b, losses, SHAPE(samples, tensor_count(losses) / samples));
    return emit_reshape(b, emit_reduce(b, REDUCE_SUM, rows, 1U << 1), SHAPE(samples));
}

// Moves each sequence's labels toward its start, and ignores the positions that are left over at its end. Cutting the
// logits instead would copy the largest tensor of a language model.
static Tensor *shift_labels(Builder *b, Compiled *compiled, const LossSpec *loss, Tensor *labels) {
    const GraphRequest *request = &compiled->request;
    int64_t shift = loss->shift;
    int64_t positions = labels->shape.rank > 1 ? tensor_dim(labels, -1) : tensor_count(labels) / request->samples;
    REQUIRE(b, shift < positions,
            "loss.shift is %" PRId64 ", but a sample has %" PRId64 " label%s in a row, so none would be scored; see "
            "loss.output and loss.axis",
            shift, positions, positions == 1 ? "" : "s");
    compiled->streams[target_index(request, loss)].positions = positions;
    int64_t sequences = tensor_count(labels) / positions;
    Tensor *rows = emit_reshape(b, labels, SHAPE(sequences, positions));
    Tensor *pieces[] = {emit_slice(b, rows, 1, shift, positions - shift, 1),
                        emit_expand(b, emit_integer(b, loss->ignore_index), SHAPE(sequences, shift))};
    return emit_reshape(b, emit_concat(b, pieces, COUNT_OF(pieces), 1), labels->shape);
}

static Tensor *cross_entropy_losses(Builder *b, Compiled *compiled, int term, Tensor *y) {
    const GraphRequest *request = &compiled->request;
    const LossSpec *loss = &request->losses[term];
    int64_t rank = y->shape.rank;
    REQUIRE(b, loss->axis >= -rank && loss->axis < rank, "loss.axis is %" PRId64 ", and the output is %s", loss->axis,
            shape_text(y->shape).chars);
    Tensor *logits = emit_move_axis(b, y, loss->axis, -1);
    REQUIRE(b, tensor_dim(logits, -1) > 1,
            "the output %s has one class, so its cross-entropy is always 0; use loss.kind \"binary_cross_entropy\", or "
            "see loss.axis",
            shape_text(y->shape).chars);
    Tensor *labels =
        target_as(b, compiled, loss, DTYPE_I64, shape_remove(logits->shape, rank - 1), tensor_dim(logits, -1));
    if (loss->shift) labels = shift_labels(b, compiled, loss, labels);
    CrossEntropyParams params = {loss->ignore_index, (float)loss->label_smoothing, request->mode == MODE_EVALUATE};
    Node *node = emit_cross_entropy(b, logits, labels, params);
    if (params.finds_hits) emit_host_store(b, by_sample(b, node->outputs[2], request->samples), RESULT_HITS, term);
    return node->outputs[0];
}

static Tensor *elementwise_losses(Builder *b, LossKind kind, Tensor *y, Tensor *target) {
    if (kind == LOSS_BINARY_CROSS_ENTROPY)
        return MAP(b, ADD, MAP(b, MUL, y, MAP(b, SUB, emit_float(b, 1), target)), MAP(b, SOFTPLUS, MAP(b, NEG, y)));
    Tensor *miss = MAP(b, SUB, y, target);
    return kind == LOSS_L1 ? MAP(b, ABS, miss) : MAP(b, MUL, miss, miss);
}

static Tensor *emit_loss(Builder *b, Compiled *compiled, int term) {
    const LossSpec *loss = &compiled->request.losses[term];
    const char *name = scored_name(compiled->model, loss);
    Tensor *y = import_scored(b, compiled->model, name);
    REQUIRE(b, !y->is_sequence, "\"%s\" is a sequence, and a loss needs a tensor; see loss.output", name);
    REQUIRE(b, y->dtype == DTYPE_F32, "the output \"%s\" is %s, and a loss needs floats; see loss.output", name,
            dtype_name(y->declared));
    if (loss->kind == LOSS_OUTPUT) {
        REQUIRE(b, tensor_count(y) == 1, "loss.kind is \"output\", but the output \"%s\" is %s, not one number", name,
                shape_text(y->shape).chars);
        return emit_reshape(b, y, SHAPE(1));
    }
    Tensor *losses = loss->kind == LOSS_CROSS_ENTROPY
                         ? cross_entropy_losses(b, compiled, term, y)
                         : elementwise_losses(b, loss->kind, y, target_as(b, compiled, loss, DTYPE_F32, y->shape, 0));
    return by_sample(b, losses, compiled->request.samples);
}

// Prediction leaves out the outputs that tutti cannot compute, unless that leaves none.
static void store_outputs(Builder *b, Compiled *compiled) {
    const Model *model = compiled->model;
    bool any_computed = false;
    for (int i = 0; i < model->outputs.count; i++) any_computed |= !import_refusal(b->graph, model->outputs.items[i]);
    for (int i = 0; i < model->outputs.count; i++) {
        const char *name = model->outputs.items[i], *reason = import_refusal(b->graph, name);
        if (reason && any_computed && compiled->request.mode == MODE_PREDICT)
            table_put(&compiled->arena, &compiled->refused_outputs, name, arena_format(&compiled->arena, "%s", reason));
        else
            emit_host_store(b, import_lookup(b, name), RESULT_OUTPUT, i);
    }
}

void add_results(Builder *b, void *model_work) {
    ModelWork *work = model_work;
    Mode mode = work->compiled->request.mode;
    b->origin.name = LOSS_NODE;
    if (mode != MODE_TRAIN && mode != MODE_EVALUATE) {
        store_outputs(b, work->compiled);
        return;
    }
    int terms = work->compiled->request.loss_count;
    work->losses = BUILDER_NEW(b, Tensor *, terms);
    for (int term = 0; term < terms; term++) {
        work->losses[term] = emit_loss(b, work->compiled, term);
        emit_host_store(b, work->losses[term], RESULT_LOSS, term);
    }
}
