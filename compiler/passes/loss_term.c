#include "compiler/passes/loss_term.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/transfer.h"

static int64_t samples_of(const Term *term) { return term->compiled->request.samples; }

static int stream_index(const Term *term, const char *name) {
    int index = 0;
    while (strcmp(term->compiled->request.streams[index].name, name) != 0) index++;
    return index;
}

// The tensor of a stream that the model or an earlier term reads, or NULL.
static Tensor *find_stream(Builder *b, const Term *term, const char *name) {
    if (model_input(term->compiled->model, name) >= 0) return import_lookup(b, name);
    int index = stream_index(term, name);
    for (int i = 0; i < b->graph->tensors.count; i++) {
        Tensor *tensor = b->graph->tensors.items[i];
        if (tensor->kind == TENSOR_STREAM && tensor->index == index) return tensor;
    }
    return NULL;
}

static Tensor *add_stream(Builder *b, const Term *term, const char *name, DType dtype, Shape shape) {
    Tensor *stream = graph_add_tensor(b->graph, TENSOR_STREAM, dtype, shape);
    stream->index = stream_index(term, name);
    if (!graph_find(b->graph, name)) builder_check(b, graph_name_tensor(stream, name));
    return stream;
}

// A model may have joined the axis of samples with the next.
static Shape with_axis_of_samples(const Term *term, Shape shape) {
    int64_t samples = samples_of(term);
    return shape.rank && shape.dims[0] == samples ? shape : SHAPE(samples, shape_count(shape) / samples);
}

static Tensor *target_as(Builder *b, const Term *term, DType dtype, Shape shape) {
    const char *name = term->spec->target;
    const char *suspicion = table_get(&term->compiled->suspicions, scored_name(term->compiled->model, term->spec));
    REQUIRE(b, shape_count(shape) && shape_count(shape) % samples_of(term) == 0,
            "the loss needs targets of shape %s, which %" PRId64 " samples cannot share; %s", shape_text(shape).chars,
            samples_of(term), suspicion ? suspicion : "see loss.output and loss.axis");
    Tensor *stream = find_stream(b, term, name);
    if (!stream) stream = add_stream(b, term, name, dtype, with_axis_of_samples(term, shape));
    bool is_input = model_input(term->compiled->model, name) >= 0;
    REQUIRE(b, is_input || (stream->dtype == dtype && tensor_count(stream) == shape_count(shape)),
            "two terms of the loss need the target \"%s\" in different forms; give each a stream of its own", name);
    return emit_cast(b, emit_reshape(b, stream, shape), dtype);
}

Tensor *emit_sums_by_sample(Builder *b, const Term *term, Tensor *x) {
    int64_t samples = samples_of(term);
    Tensor *rows = emit_reshape(b, x, SHAPE(samples, tensor_count(x) / samples));
    return emit_reshape(b, emit_reduce(b, REDUCE_SUM, rows, 1U << 1), SHAPE(samples));
}

// Of that shape, whose samples each start with their rows: false for padding. NULL for a target of one size.
static Tensor *real_rows(Builder *b, const Term *term, Shape shape) {
    const char *name = term->spec->padding_mask;
    if (!name) return NULL;
    Shape stored = term->compiled->request.streams[stream_index(term, name)].shape;
    Tensor *mask = find_stream(b, term, name);
    if (!mask) mask = add_stream(b, term, name, DTYPE_BOOL, stored);
    int64_t rows = shape_count(stored);
    REQUIRE(b, shape_count(shape) % rows == 0,
            "the target \"%s\" is padded to %" PRId64
            " rows, which do not fit the output's %s; it must have the lengths of its output",
            term->spec->target, stored.dims[1], shape_text(shape).chars);
    return emit_reshape(
        b, emit_expand(b, emit_reshape(b, mask, SHAPE(rows, 1)), SHAPE(rows, shape_count(shape) / rows)), shape);
}

// 0 takes the place of what is missing or padding, so that no NaN reaches a gradient.
static Tensor *known_part(Builder *b, const Term *term, Tensor *x) {
    return term->is_known ? MAP(b, WHERE, term->is_known, x, emit_float(b, 0)) : x;
}

// Moves each sequence's values toward its start, and fills the positions that are left over at its end. Cutting the
// logits instead would copy the largest tensor of a language model.
static Tensor *shifted(Builder *b, const Term *term, Tensor *x, Tensor *filler) {
    int64_t shift = term->spec->shift, positions = term->use->positions;
    if (!shift) return x;
    int64_t sequences = tensor_count(x) / positions;
    Tensor *rows = emit_reshape(b, x, SHAPE(sequences, positions));
    Tensor *pieces[] = {emit_slice(b, rows, 1, shift, positions - shift, 1),
                        emit_expand(b, filler, SHAPE(sequences, shift))};
    return emit_reshape(b, emit_concat(b, pieces, COUNT_OF(pieces), 1), x->shape);
}

static Tensor *read_labels(Builder *b, const Term *term) {
    const LossSpec *spec = term->spec;
    Tensor *labels = target_as(b, term, DTYPE_I64, shape_remove(term->output->shape, term->output->shape.rank - 1));
    StreamUse *use = &term->compiled->streams[stream_index(term, spec->target)];
    use->limit = use->limit ? min64(use->limit, term->use->classes) : term->use->classes;
    use->counted = "classes";
    Tensor *is_real = real_rows(b, term, labels->shape);
    if (is_real) labels = MAP(b, WHERE, is_real, labels, emit_integer(b, spec->ignore_index));
    if (!spec->shift) return labels;
    int64_t positions = labels->shape.rank > 1 ? tensor_dim(labels, -1) : tensor_count(labels) / samples_of(term);
    REQUIRE(b, spec->shift < positions,
            "loss.shift is %" PRId64 ", but a sample has %" PRId64 " label%s in a row, so none would be scored; see "
            "loss.output and loss.axis",
            spec->shift, positions, positions == 1 ? "" : "s");
    term->use->positions = positions;
    return shifted(b, term, labels, emit_integer(b, spec->ignore_index));
}

static Tensor *emit_class_weights(Builder *b, const Term *term) {
    const Numbers *weights = &term->spec->class_weights;
    REQUIRE(b, weights->count == term->use->classes,
            "loss.class_weights has %d numbers, but the output has %" PRId64 " classes", weights->count,
            term->use->classes);
    float *values = ARENA_NEW(b->graph->arena, float, weights->count);
    for (int i = 0; i < weights->count; i++) values[i] = (float)weights->items[i];
    return emit_constant(b, DTYPE_F32, SHAPE(weights->count), values);
}

// -(sum over the classes of share * log softmax), for each row.
static Tensor *entropy_against(Builder *b, const Term *term, Tensor *shares) {
    int64_t last = term->output->shape.rank - 1;
    Tensor *logs = emit_softmax(b, term->output, last, /* logarithm = */ true);
    // A class that a mask of -infinity rules out, and that has no share, adds nothing.
    Tensor *products =
        MAP(b, WHERE, MAP(b, EQUAL, shares, emit_float(b, 0)), emit_float(b, 0), MAP(b, MUL, shares, logs));
    return MAP(b, NEG, emit_drop_axes(b, emit_reduce(b, REDUCE_SUM, products, 1U << last), 1U << last));
}

// As in PyTorch, the label's own part has the label's weight, and the smoothed part has each class's.
static Tensor *losses_of_labels(Builder *b, Term *term) {
    const LossSpec *spec = term->spec;
    bool is_weighted = spec->class_weights.count > 0;
    term->labels = read_labels(b, term);
    CrossEntropyParams params = {spec->ignore_index, is_weighted ? 0 : (float)spec->label_smoothing,
                                 .finds_hits = term->compiled->request.mode == MODE_EVALUATE};
    Node *entropy = emit_cross_entropy(b, term->output, term->labels, params);
    term->hits = entropy->outputs[2];
    if (!is_weighted) return entropy->outputs[0];

    Tensor *class_weights = emit_class_weights(b, term);
    Tensor *ignored = MAP(b, EQUAL, term->labels, emit_integer(b, spec->ignore_index));
    Tensor *own_weights = emit_gather(b, class_weights, MAP(b, WHERE, ignored, emit_integer(b, 0), term->labels), 0);
    Tensor *own = MAP(b, MUL, entropy->outputs[0], own_weights);
    if (spec->label_smoothing == 0) return own;
    Tensor *smoothed =
        entropy_against(b, term, emit_scaled(b, class_weights, spec->label_smoothing / (double)term->use->classes));
    return MAP(b, ADD, emit_scaled(b, own, 1 - spec->label_smoothing),
               MAP(b, WHERE, ignored, emit_float(b, 0), smoothed));
}

static Tensor *losses_of_distributions(Builder *b, Term *term, Shape as_output) {
    const LossSpec *spec = term->spec;
    REQUIRE(b, !spec->shift, "loss.shift moves labels, but loss.target \"%s\" has a share for each class",
            spec->target);
    Tensor *shares = term->target = emit_move_axis(b, target_as(b, term, DTYPE_F32, as_output), spec->axis, -1);
    REQUIRE(
        b, !spec->skips_missing,
        "the target \"%s\" has a share for each class, so missing = \"skip\" cannot leave one out; use loss.weights",
        spec->target);
    term->is_known = real_rows(b, term, shape_remove(shares->shape, shares->shape.rank - 1));
    if (spec->label_smoothing != 0)
        shares = emit_shifted(b, emit_scaled(b, shares, 1 - spec->label_smoothing),
                              spec->label_smoothing / (double)term->use->classes);
    if (spec->class_weights.count) shares = MAP(b, MUL, shares, emit_class_weights(b, term));
    return entropy_against(b, term, shares);
}

// Whether the target has a float for each logit.
static bool has_distributions(Builder *b, const Term *term) {
    const char *name = term->spec->target;
    const StreamInput *stored = &term->compiled->request.streams[stream_index(term, name)];
    bool is_input = model_input(term->compiled->model, name) >= 0;
    bool holds_floats = is_input ? import_lookup(b, name)->dtype == DTYPE_F32 : stored->holds_floats;
    return holds_floats && shape_count(stored->shape) == tensor_count(term->output);
}

static Tensor *cross_entropies(Builder *b, Term *term) {
    Shape shape = term->output->shape;
    int64_t axis = term->spec->axis;
    REQUIRE(b, axis >= -shape.rank && axis < shape.rank, "loss.axis is %" PRId64 ", and the output is %s", axis,
            shape_text(shape).chars);
    term->output = emit_move_axis(b, term->output, axis, -1);
    term->use->classes = tensor_dim(term->output, -1);
    REQUIRE(b, term->use->classes > 1,
            "the output %s has one class, so its cross-entropy is always 0; use loss.kind \"binary_cross_entropy\", or "
            "see loss.axis",
            shape_text(shape).chars);
    term->use->has_labels = !has_distributions(b, term);
    return term->use->has_labels ? losses_of_labels(b, term) : losses_of_distributions(b, term, shape);
}

// Each sample's. The gradient of a norm of 0 is taken to be 0, as in PyTorch.
static Tensor *norms(Builder *b, const Term *term, Tensor *x) {
    Tensor *squares = emit_sums_by_sample(b, term, MAP(b, MUL, x, x));
    Tensor *is_zero = MAP(b, EQUAL, squares, emit_float(b, 0));
    return MAP(b, WHERE, is_zero, emit_float(b, 0), MAP(b, SQRT, MAP(b, WHERE, is_zero, emit_float(b, 1), squares)));
}

static Tensor *distances(Builder *b, Term *term) {
    Tensor *given = target_as(b, term, DTYPE_F32, term->output->shape);
    term->is_known = real_rows(b, term, given->shape);
    if (term->spec->skips_missing) {
        Tensor *is_there = MAP(b, NOT, MAP(b, IS_NAN, given));
        term->is_known = term->is_known ? MAP(b, AND, term->is_known, is_there) : is_there;
    }
    Tensor *y = term->output = known_part(b, term, term->output), *target = term->target = known_part(b, term, given);
    LossKind kind = term->spec->kind;
    if (kind == LOSS_BINARY_CROSS_ENTROPY)
        return MAP(b, ADD, MAP(b, MUL, y, MAP(b, SUB, emit_float(b, 1), target)), MAP(b, SOFTPLUS, MAP(b, NEG, y)));
    Tensor *miss = MAP(b, SUB, y, target);
    if (kind == LOSS_MSE) return MAP(b, MUL, miss, miss);
    if (kind == LOSS_RELATIVE_L2) return MAP(b, DIV, norms(b, term, miss), norms(b, term, target));
    Tensor *size = MAP(b, ABS, miss);
    if (kind == LOSS_L1) return size;
    Tensor *capped = MAP(b, MIN, size, emit_float(b, term->spec->delta));
    return MAP(b, MUL, capped, MAP(b, SUB, size, emit_scaled(b, capped, 0.5)));
}

// With one sample in a micro-batch, its one loss is also their mean, and it does not matter which is meant.
static Tensor *own_losses(Builder *b, const Term *term) {
    Tensor *y = term->output;
    bool has_rows = y->shape.rank && tensor_count(y) && y->shape.dims[0] % samples_of(term) == 0;
    term->use->is_one_number = tensor_count(y) == 1 && !(has_rows && term->spec->weights);
    REQUIRE(b, has_rows || term->use->is_one_number,
            "loss.kind is \"output\", but the output \"%s\" is %s: not one number, and with no row for each of %" PRId64
            " samples",
            scored_name(term->compiled->model, term->spec), shape_text(y->shape).chars, samples_of(term));
    REQUIRE(b, !term->use->is_one_number || !term->spec->weights,
            "loss.weights weighs the losses of samples, but loss.output \"%s\" is one number; name the tensor that it "
            "is the mean of",
            scored_name(term->compiled->model, term->spec));
    return y;
}

// By numpy's rule, axes are matched from the last. False if the weights do not broadcast to the losses.
static bool align_weights(Shape *weights, Shape losses) {
    while (weights->rank > losses.rank && weights->dims[0] == 1) *weights = shape_remove(*weights, 0);
    while (weights->rank < losses.rank) *weights = shape_insert(*weights, 0, 1);
    if (weights->rank != losses.rank) return false;
    for (int i = 0; i < losses.rank; i++)
        if (weights->dims[i] != 1 && weights->dims[i] != losses.dims[i]) return false;
    return true;
}

// They belong to the target's positions, so they shift with it.
static Tensor *read_weights(Builder *b, const Term *term, Shape losses) {
    const char *name = term->spec->weights;
    Shape stored = term->compiled->request.streams[stream_index(term, name)].shape;
    Tensor *stream = find_stream(b, term, name);
    if (!stream) stream = add_stream(b, term, name, DTYPE_F32, stored);
    term->use->weights = shape_remove(stream->shape, 0);
    bool goes_along_rows =
        term->compiled->request.streams[stream_index(term, name)].marks_rows && term->use->weights.rank == 1;
    while (goes_along_rows && term->use->weights.rank < term->use->losses.rank)
        term->use->weights = shape_insert(term->use->weights, term->use->weights.rank, 1);
    REQUIRE(b, align_weights(&term->use->weights, term->use->losses),
            "loss.weights \"%s\" has samples of %s, which do not broadcast against a sample's losses, %s", name,
            shape_text(shape_remove(stream->shape, 0)).chars, shape_text(term->use->losses).chars);
    Tensor *aligned =
        emit_reshape(b, emit_cast(b, stream, DTYPE_F32), shape_insert(term->use->weights, 0, samples_of(term)));
    Tensor *weights = emit_reshape(b, emit_expand(b, aligned, with_axis_of_samples(term, losses)), losses);
    return shifted(b, term, weights, emit_float(b, 0));
}

static void store_losses(Builder *b, const Term *term) {
    Tensor *counted[3];
    int count = 0;
    if (term->use->has_labels || term->spec->skips_missing) counted[count++] = find_stream(b, term, term->spec->target);
    if (term->spec->weights) counted[count++] = find_stream(b, term, term->spec->weights);
    if (term->spec->padding_mask) counted[count++] = find_stream(b, term, term->spec->padding_mask);
    emit_loss_store(b, term->sums, term->index, counted, count);
}

void emit_term_losses(Builder *b, Term *term) {
    const char *name = scored_name(term->compiled->model, term->spec);
    Tensor *y = term->output = import_scored(b, term->compiled->model, name);
    REQUIRE(b, !y->is_sequence, "\"%s\" is a sequence, and a loss needs a tensor; see loss.output", name);
    REQUIRE(b, y->dtype == DTYPE_F32, "the output \"%s\" is %s, and a loss needs floats; see loss.output", name,
            dtype_name(y->declared));
    Tensor *losses;
    switch (term->spec->kind) {
    case LOSS_OUTPUT: losses = own_losses(b, term); break;
    case LOSS_CROSS_ENTROPY: losses = cross_entropies(b, term); break;
    default: losses = distances(b, term);
    }
    if (term->use->is_one_number) {
        term->sums = emit_reshape(b, losses, SHAPE(1));
    } else {
        REQUIRE(b, tensor_count(losses) % samples_of(term) == 0,
                "the output %s has no classes for each sample; see loss.axis", shape_text(y->shape).chars);
        term->use->losses = shape_remove(with_axis_of_samples(term, losses->shape), 0);
        if (term->spec->weights) term->weights = read_weights(b, term, losses->shape);
        if (term->is_known && term->spec->kind != LOSS_RELATIVE_L2)
            term->weights = known_part(b, term, term->weights ? term->weights : emit_float(b, 1));
        term->sums = emit_sums_by_sample(b, term, term->weights ? MAP(b, MUL, losses, term->weights) : losses);
    }
    store_losses(b, term);
}
