#include "compiler/onnx/diagnosis.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/advice.h"
#include "compiler/onnx/coverage.h"
#include "compiler/onnx/examination.h"
#include "compiler/onnx/message.h"
#include "compiler/onnx/training_marks.h"

// A number that cannot be read here counts as not zero; importing the model reports what is wrong with it.
static bool is_zero(const Examination *e, const char *name) {
    const Initializer *initializer = examined_initializer(e, name);
    const Onnx__TensorProto *proto = initializer ? initializer->proto : table_get(&e->constants, name);
    if (!proto) return false;
    TensorRef value;
    float number = 1;
    Error *error = onnx_file_tensor(e->model->file, proto, &value);
    if (!error && shape_count(value.shape) == 1) error = tensor_ref_read(&value, 0, 1, DTYPE_F32, &number);
    error_free(error);
    return number == 0;
}

static void examine_dropout(Examination *e, const Onnx__NodeProto *dropout) {
    bool has_switch = dropout->n_input > 2 && dropout->input[2][0];
    bool is_on = has_switch && !is_zero(e, dropout->input[2]);
    const Onnx__ModelProto *model = e->model->file->model;
    const Onnx__AttributeProto *is_test = ATTRIBUTE(dropout, "is_test");
    if (default_opset(model->opset_import, model->n_opset_import, 1) <= LAST_OPSET_WITH_IS_TEST)
        is_on = !is_test || !is_test->i;
    bool drops_nothing = dropout->n_input > 1 && is_zero(e, dropout->input[1]);
    if (node_is_attention_dropout(dropout))
        e->has_attention_dropout = true; // which is on even in a model that was saved for inference
    else if (is_on)
        e->has_dropout = true;
    else if (!drops_nothing)
        tally(&e->idle_dropouts, dropout->name);
}

static bool is_anonymous_weight(const Examination *e, const char *name) {
    return model_parameter(e->model, name) >= 0 && clues_is_anonymous(e->clues, name);
}

// Folding gives a convolution a new bias. TorchScript renames the weight too, and dynamo names the bias after it.
static bool holds_batchnorm(const Examination *e, const Onnx__NodeProto *node) {
    if (e->clues->exporter == EXPORTER_TF2ONNX || !node_is(node, "Conv") || node->n_input < 3) return false;
    return (is_anonymous_weight(e, node->input[1]) && is_anonymous_weight(e, node->input[2])) ||
           NAME_IS(node->input[2], "*.weight_bias");
}

// Of a BatchNorm, TensorFlow leaves a product with a stored factor, or only that product's name on the layer before.
// tf2onnx folds it too, and marks the new weights.
static bool holds_keras_batchnorm(const Examination *e, const Onnx__NodeProto *node) {
    if (e->clues->exporter != EXPORTER_TF2ONNX || node->n_input < 2 || !examined_initializer(e, node->input[1]))
        return false;
    return NAME_IS(node->name, "*/batchnorm/mul_1") || NAME_IS(node->input[1], "*_fused_bn");
}

// Detaching a constant changes nothing.
static bool reads_constant(const Examination *e, const Onnx__NodeProto *node) {
    for (size_t i = 0; i < node->n_input; i++) {
        const Initializer *initializer = examined_initializer(e, node->input[i]);
        if (initializer && shape_count(initializer->value.shape) > 1 && dtype_is_float(initializer->value.dtype) &&
            model_parameter(e->model, node->input[i]) < 0)
            return true;
    }
    return false;
}

static Error *examine_node(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Examination *e = context;
    const Onnx__AttributeProto *value = ATTRIBUTE(node, "value"), *mode = ATTRIBUTE(node, "training_mode");
    if (node_is(node, "Constant") && node->n_output && value)
        table_put(e->arena, &e->constants, node->output[0], value->t);
    if (holds_batchnorm(e, node) || holds_keras_batchnorm(e, node)) tally(&e->folded, node->input[1]);
    if (node_is(node, "Dropout")) examine_dropout(e, node);
    if (node_is_aten_detach(node))
        e->has_detach = true;
    else if (node_read_detached(node) && !reads_constant(e, node))
        tally(&e->detached_readers, node->name);
    if (node_is(node, "BatchNormalization") && (mode ? !mode->i : node->n_output < 2))
        tally(&e->frozen_batchnorms, node->name);
    else if (node_is(node, "BatchNormalization"))
        e->has_training_batchnorm = true;
    return NULL;
}

static Tally lost_statistics(const Examination *e) {
    Tally lost = {0};
    for (int i = 0; i < e->clues->members.count; i++) {
        const char *name = e->clues->members.items[i].name;
        if (NAME_IS(name, "*running_var") && !table_get(&e->clues->initializers, name)) tally(&lost, name);
    }
    return lost;
}

static void check_batchnorm(Examination *e) {
    Tally lost = lost_statistics(e);
    if (!e->folded.count && (!lost.count || e->has_training_batchnorm)) return;
    const char *where = e->folded.count ? arena_format(e->arena, "into %s", tally_text(e, e->folded))
                                        : arena_format(e->arena, "away (%s)", tally_text(e, lost));
    add_finding(e, WARNING_FOLDED_BATCHNORM,
                arena_format(e->arena, "BatchNorm was folded %s, so the model would train without normalising", where),
                advise_keeping_batchnorm(e->clues->exporter));
}

// Dynamo's optimizer, which leaves no Constant node, removes biases that are zero and merges what it has folded. A
// missing "*.weight" is more likely the second name of a tied one.
static Tally lost_parameters(const Examination *e) {
    Tally lost = {0};
    for (int i = 0; i < e->clues->members.count && !e->constants.count; i++) {
        const Member *member = &e->clues->members.items[i];
        if (member->is_parameter && !member->is_folded && !NAME_IS(member->name, "*.weight") &&
            !table_get(&e->clues->initializers, member->name))
            tally(&lost, member->name);
    }
    return lost;
}

static void check_merging(Examination *e) {
    const WeightCopies *copies = &e->model->copies;
    Tally lost = e->findings.count ? (Tally){0} : lost_parameters(e); // folded BatchNorm explains its own losses
    const char *split = "", *gone = "";
    if (copies->count)
        split =
            arena_format(e->arena,
                         "weights with equal values were merged, such as \"%s\" into \"%s\", and tutti has split off "
                         "the %d that the file shows",
                         copies->items[0].name, copies->items[0].source, copies->count);
    if (lost.count)
        gone = arena_format(e->arena, "parameters were merged or removed beyond repair (%s)", tally_text(e, lost));
    if (copies->count || lost.count)
        add_finding(e, WARNING_MERGED_WEIGHTS,
                    arena_format(e->arena, "%s%s%s", split, split[0] && gone[0] ? "; other " : "", gone), NULL);
}

// Some evenly spread elements say enough.
static bool is_transposed_copy(const TensorRef *table, const TensorRef *matrix) {
    enum { SAMPLED = 32 };
    int64_t rows = table->shape.dims[0], columns = table->shape.dims[1];
    if (!rows || !columns || !shape_equal(matrix->shape, SHAPE(columns, rows))) return false;
    bool is_equal = true, is_varied = false;
    float first = 0;
    for (int64_t i = 0; i < SAMPLED && is_equal; i++) {
        int64_t place = (rows * columns - 1) * i / (SAMPLED - 1), row = place / columns, column = place % columns;
        float in_table = 0, in_matrix = 0;
        error_free(tensor_ref_read(table, place, 1, DTYPE_F32, &in_table));
        error_free(tensor_ref_read(matrix, column * rows + row, 1, DTYPE_F32, &in_matrix));
        if (!i) first = in_table;
        is_equal = in_table == in_matrix;
        is_varied |= in_table != first;
    }
    return is_equal && is_varied;
}

// The weight that the module used in this one's place, or NULL. Dynamo records it. Other exporters leave only the
// values, which for an output layer are those of an embedding's table.
static const char *untied_from(const Examination *e, Initializers tables, const Initializer *weight) {
    if (weight->origin) return model_parameter(e->model, weight->origin->name) >= 0 ? weight->origin->name : NULL;
    for (int i = 0; i < tables.count && weight->readings & READ_AS_MATRIX; i++)
        if (tables.items[i] != weight && is_transposed_copy(&tables.items[i]->value, &weight->value))
            return tables.items[i]->proto->name;
    return NULL;
}

static const char *untying_text(const Examination *e) {
    Initializers tables = {0};
    for (int i = 0; i < e->model->parameters.count; i++) {
        Initializer *weight = table_get(&e->clues->initializers, e->model->parameters.items[i].name);
        if (weight->readings & READ_AS_TABLE && weight->value.shape.rank == 2) LIST_PUSH(e->arena, tables, weight);
    }
    for (int i = 0; i < e->model->parameters.count; i++) {
        const char *name = e->model->parameters.items[i].name;
        if (e->clues->exporter != EXPORTER_TF2ONNX && !clues_is_anonymous(e->clues, name)) continue;
        const char *source = untied_from(e, tables, examined_initializer(e, name));
        if (source && (is_trained_weight(e, name) || is_trained_weight(e, source)))
            return arena_format(e->arena, "\"%s\" is no longer tied to \"%s\"", name, source);
    }
    return NULL;
}

// Other exporters never keep the names of the model's own weights, and no way of calling them would.
static void check_names(Examination *e) {
    const char *untied = untying_text(e);
    if (!exporter_is_pytorch(e->clues->exporter) && e->clues->exporter != EXPORTER_OTHER) {
        if (untied)
            add_finding(e, WARNING_ANONYMOUS_WEIGHTS, untied,
                        "the two would train apart; to keep them equal, list both in model.frozen");
        return;
    }
    Tally anonymous = {0};
    for (int i = 0; i < e->model->parameters.count; i++) {
        const Parameter *parameter = &e->model->parameters.items[i];
        if (parameter->role == ROLE_WEIGHT && clues_is_anonymous(e->clues, parameter->name))
            tally(&anonymous, parameter->name);
    }
    if (!anonymous.count) return;
    add_finding(e, WARNING_ANONYMOUS_WEIGHTS,
                arena_format(e->arena,
                             "weights were renamed, and often transposed (%s), so they will not load back into the "
                             "module%s%s",
                             tally_text(e, anonymous), untied ? ", and " : "", untied ? untied : ""),
                NULL);
}

// An export for inference leaves no trace of Dropout, so only other signs of such an export make the loss likely.
static void check_dropout(Examination *e) {
    bool trains = e->has_dropout || e->has_attention_dropout || e->has_training_batchnorm,
         damaged = exporter_is_pytorch(e->clues->exporter) && e->findings.count > 0;
    const char *damage = "the model has no Dropout; if the module had some, the export removed it";
    if (e->idle_dropouts.count && !e->has_dropout)
        damage = arena_format(e->arena, "Dropout is switched off (%s)", tally_text(e, e->idle_dropouts));
    else if (trains)
        return;
    bool froze_batchnorm = e->frozen_batchnorms.count && !e->model->freezes_batchnorm; // against the job's wish
    if (froze_batchnorm)
        damage = arena_format(e->arena, "%s, and BatchNorm is set for inference (%s)", damage,
                              tally_text(e, e->frozen_batchnorms));
    add_finding(e, WARNING_NO_DROPOUT, damage, NULL)->is_doubtful =
        !damaged && !e->idle_dropouts.count && !froze_batchnorm;
}

// The optimizer removes every detach or none.
static void check_detach(Examination *e) {
    if (!e->detached_readers.count || e->has_detach || e->model->ignores_detach) return;
    add_finding(e, WARNING_LOST_DETACH,
                arena_format(e->arena,
                             "the export removed a detach before %s, so gradients would flow where the module stopped "
                             "them, unless model.stop_gradient names the tensor",
                             tally_text(e, e->detached_readers)),
                NULL);
}

static void check_batch(Examination *e) {
    if (!e->model->fixed_batch) return;
    add_finding(e, WARNING_FIXED_BATCH,
                arena_format(e->arena, "the batch size is fixed at %" PRId64 ", and batch.micro with it",
                             e->model->fixed_batch),
                advise_open_batch(e->arena, e->clues->exporter, e->model->inputs.items[0].name));
}

static void look_for_damage(Examination *e) {
    message_visit(&e->model->file->model->base, &onnx__node_proto__descriptor, examine_node, e);
    check_batchnorm(e);
    check_merging(e);
    check_keras_merging(e);
    check_names(e);
    check_dropout(e); // after the damage that points to an export for inference
    check_keras_biases(e);
    check_detach(e);
    check_buffers(e);
    check_loss_factors(e);
    check_constants(e);
}

Findings model_diagnose(const Model *model, const bool *trained) {
    Examination e = {.model = model, .clues = &model->clues, .trained = trained, .arena = &model->file->arena};
    if (model->clues.exporter != EXPORTER_TUTTI) look_for_damage(&e);
    check_batch(&e);
    const char *newer = coverage_opset_warning(model);
    if (newer) LIST_PUSH(e.arena, e.findings, (Finding){.kind = WARNING_NEWER_OPSET, .message = newer});
    return e.findings;
}

Error *model_check_no_cache(const Model *model) {
    for (int i = 0; i < model->inputs.count; i++)
        if (NAME_IS(model->inputs.items[i].name, "past_key*", "past_value_[0-9]*", "past_[0-9]*", "use_cache_branch"))
            return error_input("the input \"%s\" is part of a cache (past_key_values), which serves generation and "
                               "not training; set model.config.use_cache = False and export again "
                               "without past_key_values, or give Optimum --task text-generation rather than "
                               "text-generation-with-past",
                               model->inputs.items[i].name);
    return NULL;
}
