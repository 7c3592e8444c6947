#include "compiler/onnx/diagnosis.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/coverage.h"
#include "compiler/onnx/message.h"

#define DYNAMO_CALL "torch.onnx.export(model.train(), ..., dynamo=True, optimize=False)"
#define TORCHSCRIPT_CALL                                                                                               \
    "torch.onnx.export(model.train(), ..., dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "                  \
    "do_constant_folding=False)"

// How many things are affected, and the first of them.
typedef struct Tally {
    int count;
    const char *first;
} Tally;

static void tally(Tally *things, const char *name) {
    if (!things->count++) things->first = name;
}

typedef struct Examination {
    const Model *model;
    const Clues *clues;
    Arena *arena;
    Table constants; // outputs of Constant nodes
    Tally folded, idle_dropouts, frozen_batchnorms;
    bool has_dropout, has_training_batchnorm;
    Findings findings;
} Examination;

static const char *tally_text(const Examination *e, Tally things) {
    return things.count == 1 ? arena_format(e->arena, "\"%s\"", things.first)
                             : arena_format(e->arena, "\"%s\" and %d more", things.first, things.count - 1);
}

static Finding *report(Examination *e, WarningKind kind, const char *damage, const char *way_out) {
    bool had_batchnorm = e->folded.count || e->frozen_batchnorms.count; // dynamo cannot export it for training
    if (!way_out)
        way_out = e->clues->exporter == EXPORTER_DYNAMO && !had_batchnorm ? "export with " DYNAMO_CALL
                                                                          : "export with " TORCHSCRIPT_CALL;
    LIST_PUSH(e->arena, e->findings, (Finding){kind, arena_format(e->arena, "%s; %s", damage, way_out)});
    return &e->findings.items[e->findings.count - 1];
}

// A switch that cannot be read here counts as on; importing the model reports what is wrong with it.
static bool is_switched_off(const Examination *e, const Onnx__NodeProto *dropout) {
    if (dropout->n_input < 3 || !dropout->input[2][0]) return true;
    const Initializer *initializer = table_get(&e->clues->initializers, dropout->input[2]);
    const Onnx__TensorProto *proto = initializer ? initializer->proto : table_get(&e->constants, dropout->input[2]);
    if (!proto) return false;
    TensorRef value;
    float on = 1;
    Error *error = onnx_file_tensor(e->model->file, proto, &value);
    if (!error && shape_count(value.shape) == 1) error = tensor_ref_read(&value, 0, 1, DTYPE_F32, &on);
    error_free(error);
    return on == 0;
}

static bool is_anonymous_weight(const Examination *e, const char *name) {
    return model_parameter(e->model, name) >= 0 && clues_is_anonymous(e->clues, name);
}

// Folding gives a convolution a new bias. TorchScript renames the weight too, and dynamo names the bias after it.
static bool holds_batchnorm(const Examination *e, const Onnx__NodeProto *node) {
    if (!node_is(node, "Conv") || node->n_input < 3) return false;
    return (is_anonymous_weight(e, node->input[1]) && is_anonymous_weight(e, node->input[2])) ||
           NAME_IS(node->input[2], "*.weight_bias");
}

static Error *examine_node(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Examination *e = context;
    const Onnx__AttributeProto *value = ATTRIBUTE(node, "value"), *mode = ATTRIBUTE(node, "training_mode");
    if (node_is(node, "Constant") && node->n_output && value)
        table_put(e->arena, &e->constants, node->output[0], value->t);
    if (holds_batchnorm(e, node)) tally(&e->folded, node->input[1]);
    if (node_is(node, "Dropout") && is_switched_off(e, node))
        tally(&e->idle_dropouts, node->name);
    else if (node_is(node, "Dropout"))
        e->has_dropout = true;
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
    report(e, WARNING_FOLDED_BATCHNORM,
           arena_format(e->arena, "BatchNorm was folded %s, so the model would train without normalising", where),
           "export with " TORCHSCRIPT_CALL);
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
        report(e, WARNING_MERGED_WEIGHTS,
               arena_format(e->arena, "%s%s%s", split, split[0] && gone[0] ? "; other " : "", gone), NULL);
}

static void check_names(Examination *e) {
    Tally anonymous = {0};
    const char *untied = "";
    for (int i = 0; i < e->model->parameters.count; i++) {
        const char *name = e->model->parameters.items[i].name;
        if (!clues_is_anonymous(e->clues, name)) continue;
        tally(&anonymous, name);
        const Member *origin = ((const Initializer *)table_get(&e->clues->initializers, name))->origin;
        if (origin && model_parameter(e->model, origin->name) >= 0)
            untied = arena_format(e->arena, ", and \"%s\" is no longer tied to \"%s\"", name, origin->name);
    }
    if (!anonymous.count) return;
    report(e, WARNING_ANONYMOUS_WEIGHTS,
           arena_format(e->arena,
                        "weights were renamed, and often transposed (%s), so they will not load back into the "
                        "module%s",
                        tally_text(e, anonymous), untied),
           NULL);
}

// An export for inference leaves no trace of Dropout, so only other signs of such an export make the loss likely.
static void check_dropout(Examination *e) {
    bool trains = e->has_dropout || e->has_training_batchnorm, damaged = e->findings.count > 0;
    const char *damage = "the model has no Dropout; if the module had some, the export removed it";
    if (e->idle_dropouts.count && !e->has_dropout)
        damage = arena_format(e->arena, "Dropout is switched off (%s)", tally_text(e, e->idle_dropouts));
    else if (trains)
        return;
    if (e->frozen_batchnorms.count)
        damage = arena_format(e->arena, "%s, and BatchNorm is set for inference (%s)", damage,
                              tally_text(e, e->frozen_batchnorms));
    report(e, WARNING_NO_DROPOUT, damage, NULL)->is_doubtful =
        !damaged && !e->idle_dropouts.count && !e->frozen_batchnorms.count;
}

static void check_constants(Examination *e) {
    Tally baked = {0};
    for (int i = 0; i < e->model->constants.count; i++) tally(&baked, e->model->constants.items[i].name);
    if (!baked.count) return;
    bool is_buffer = !clues_is_anonymous(e->clues, baked.first);
    report(e, WARNING_BAKED_CONSTANT,
           arena_format(e->arena,
                        "constants are stored like weights (%s); tutti neither trains nor saves them, unless "
                        "model.trainable names them",
                        tally_text(e, baked)),
           is_buffer ? "to leave buffers out, register them with persistent=False and export with " TORCHSCRIPT_CALL
                     : NULL);
}

static void check_batch(Examination *e) {
    if (!e->model->fixed_batch) return;
    const char *way_out = "export with torch.onnx.export(..., dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}, ...]), "
                          "an entry for each input, from an example of 2 or more samples";
    if (e->clues->exporter != EXPORTER_DYNAMO)
        way_out = arena_format(e->arena,
                               "export with torch.onnx.export(..., input_names=[\"%s\", ...], "
                               "dynamic_axes={\"%s\": {0: \"batch\"}, ...})",
                               e->model->inputs.items[0].name, e->model->inputs.items[0].name);
    report(e, WARNING_FIXED_BATCH,
           arena_format(e->arena, "the batch size is fixed at %" PRId64 ", and batch.micro with it",
                        e->model->fixed_batch),
           way_out);
}

Findings model_diagnose(const Model *model) {
    Examination e = {model, &model->clues, &model->file->arena};
    message_visit(&model->file->model->base, &onnx__node_proto__descriptor, examine_node, &e);
    check_batchnorm(&e);
    check_merging(&e);
    check_names(&e);
    check_dropout(&e); // after the damage that points to an export for inference
    check_constants(&e);
    check_batch(&e);
    const char *newer = coverage_opset_warning(model);
    if (newer) LIST_PUSH(e.arena, e.findings, (Finding){.kind = WARNING_NEWER_OPSET, .message = newer});
    return e.findings;
}

Error *model_check_no_cache(const Model *model) {
    for (int i = 0; i < model->inputs.count; i++)
        if (NAME_IS(model->inputs.items[i].name, "past_key*", "past_value_[0-9]*", "past_[0-9]*", "use_cache_branch"))
            return error_input("the input \"%s\" is part of a cache (past_key_values), which serves generation and "
                               "not training; set model.config.use_cache = False and call " DYNAMO_CALL
                               " without past_key_values, or give Optimum --task text-generation rather than "
                               "text-generation-with-past",
                               model->inputs.items[i].name);
    return NULL;
}
