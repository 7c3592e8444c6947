// Where a file does not say which tensors are weights, tutti decides. These checks name the decisions that may be
// wrong.
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/constant_nodes.h"
#include "compiler/onnx/examination.h"
#include "compiler/onnx/literals.h"

static bool is_named_like_buffer(const char *name) {
    const char *dot = strrchr(name, '.'), *attribute = dot ? dot + 1 : name;
    if (NAME_IS(attribute, "*log_std", "*log_var")) return false; // a policy's or a loss's learned spread
    return NAME_IS(attribute, "mean", "*_mean", "std", "*_std", "var", "*_var", "mask", "*_mask", "running_*", "ema_*",
                   "*_ema", "*buffer*", "*_cache", "*_cached", "grid", "*_grid", "anchors", "*coords*", "freqs*",
                   "window", "queue", "*_cumprod", "class_weight*", "pos_weight", "loss_weight*", "weight_u", "_u",
                   "_v");
}

// An input of the model, or one that has only been shifted and scaled.
static bool is_raw_input(const Examination *e, const char *tensor) {
    enum { MOST_STEPS = 4 };
    for (int i = 0; i < MOST_STEPS; i++) {
        tensor = wiring_source(&e->clues->wiring, tensor);
        if (model_input(e->model, tensor) >= 0) return true;
        const Onnx__NodeProto *producer = wiring_producer(&e->clues->wiring, tensor);
        if (!producer || !producer->n_input || !NAME_IS(producer->op_type, "Add", "Sub", "Mul", "Div")) break;
        tensor = producer->input[0];
    }
    return false;
}

static bool is_one_number_per_feature(Shape shape) {
    int long_axes = 0;
    for (int i = 0; i < shape.rank; i++) long_axes += shape.dims[i] > 1;
    return long_axes <= 1;
}

// A stored variance goes under a root, alone or with an epsilon.
static bool goes_under_root(const Examination *e, NodeInput use) {
    if (node_is(use.node, "Sqrt")) return true;
    NodeInputs next = wiring_uses(&e->clues->wiring, use.node->output[0]);
    return node_is(use.node, "Add") && examined_initializer(e, use_partner(use)) && next.count == 1 &&
           node_is(next.items[0].node, "Sqrt");
}

// JAX has no BatchNorm operator: the stored mean is negated or subtracted, and the variance goes under a root.
static bool is_used_as_statistic(const Examination *e, NodeInput use) {
    bool is_taken_away = NAME_IS(use.node->op_type, "Sub", "Div") && use.input == 1;
    if (e->clues->exporter == EXPORTER_JAX2ONNX)
        return is_taken_away || node_is(use.node, "Neg") || goes_under_root(e, use);
    return is_taken_away && is_raw_input(e, use.node->input[0]);
}

static bool holds_zeros_and_ones(const Initializer *initializer) {
    float values[HEAD_VALUES];
    int64_t count = read_head(initializer, values), zeros = 0, ones = 0;
    for (int64_t i = 0; i < count; i++) {
        zeros += values[i] == 0;
        ones += values[i] == 1;
    }
    return zeros && ones && zeros + ones == count;
}

static bool looks_like_buffer(const Examination *e, const Initializer *weight) {
    if (!weight->uses.count || NAME_IS(weight->proto->name, "*.weight", "*.bias")) return false;
    if (is_named_like_buffer(weight->proto->name)) return true;
    NodeInput use = weight->uses.items[0];
    if (is_one_number_per_feature(weight->value.shape) && is_used_as_statistic(e, use)) return true;
    return node_is(use.node, "Mul") && holds_zeros_and_ones(weight);
}

void check_buffers(Examination *e) {
    enum { MOST_NAMED = 12 };
    if (e->clues->exporter != EXPORTER_TORCHSCRIPT && e->clues->exporter != EXPORTER_JAX2ONNX) return;
    Text names = {0};
    int count = 0;
    for (int i = 0; i < e->model->parameters.count; i++) {
        const char *name = e->model->parameters.items[i].name;
        if (!is_trained_weight(e, name) || !looks_like_buffer(e, examined_initializer(e, name))) continue;
        if (count < MOST_NAMED) text_add(&names, "%s\"%s\"", count ? ", " : "", name);
        count++;
    }
    if (!count) return;
    if (count > MOST_NAMED) text_add(&names, " and %d more", count - MOST_NAMED);
    add_finding(e, WARNING_LIKELY_BUFFER,
                arena_format(e->arena,
                             "tensors that look like fixed statistics, masks or tables would be trained, since this "
                             "exporter does not mark buffers (%s)",
                             arena_take_text(e->arena, &names)),
                "list those that are no weights in model.frozen");
}

void check_loss_factors(Examination *e) {
    Tally factors = {0}, trained = {0};
    for (int i = 0; i < e->model->parameters.count; i++) {
        const Parameter *parameter = &e->model->parameters.items[i];
        if (parameter->role == ROLE_LOSS_FACTOR) tally(&factors, parameter->name);
        if (examined_initializer(e, parameter->name)->is_loss_factor && is_trained_weight(e, parameter->name))
            tally(&trained, parameter->name);
    }
    if (trained.count)
        add_finding(e, WARNING_LOSS_WEIGHTS,
                    arena_format(e->arena,
                                 "parameters that only weigh the model's loss would be trained (%s), which lowers the "
                                 "loss and teaches the model nothing",
                                 tally_text(e, trained)),
                    "list them in model.frozen");
    if (!factors.count) return;
    add_finding(e, WARNING_LOSS_WEIGHTS,
                arena_format(e->arena,
                             "tensors that only weigh the model's loss are not trained (%s), since that would lower "
                             "the loss and teach the model nothing",
                             tally_text(e, factors)),
                "name them in model.frozen to confirm that, or in model.trainable to train them");
}

// jax2onnx numbers the arrays that the model holds before the literals of its formulas.
static long jax_number(const char *name) {
    return NAME_IS(name, "const_[0-9]*") ? strtol(strchr(name, '_') + 1, NULL, 10) : -1;
}

static long number_of_last_jax_matrix(const Examination *e) {
    long last = -1;
    for (int i = 0; i < e->model->parameters.count && e->clues->exporter == EXPORTER_JAX2ONNX; i++) {
        const Parameter *parameter = &e->model->parameters.items[i];
        if (!is_one_number_per_feature(parameter->value.shape)) last = max64(last, jax_number(parameter->name));
    }
    return last;
}

// PyTorch makes a Constant node only of what is no parameter.
static void tally_layers_in_constant_nodes(const Examination *e, Tally *layers) {
    for (int i = 0; i < e->clues->constant_nodes.count && !exporter_is_pytorch(e->clues->exporter); i++) {
        const Initializer *constant = e->clues->constant_nodes.items[i];
        bool is_layer;
        error_free(constant_node_is_layer(e->clues, constant, &is_layer));
        if (is_layer) tally(layers, constant->proto->name);
    }
}

// Most constants are plainly no weights, and only `tutti inspect` speaks of those.
void check_constants(Examination *e) {
    Tally plain = {0}, unsure = {0};
    for (int i = 0; i < e->model->constants.count; i++) {
        const Parameter *constant = &e->model->constants.items[i];
        const Initializer *initializer = examined_initializer(e, constant->name);
        if (constant->role == ROLE_SETTING || table_get(&e->clues->members_by_name, constant->name)) continue;
        bool may_be_fresh_weight = !e->clues->members.count && shape_count(constant->value.shape) > 1 &&
                                   clues_is_anonymous(e->clues, constant->name) && holds_one_value(initializer) &&
                                   !initializer_is_literal(e->clues, initializer);
        tally(may_be_fresh_weight ? &unsure : &plain, constant->name);
    }
    long last_matrix = number_of_last_jax_matrix(e);
    for (int i = 0; i < e->model->parameters.count; i++) {
        const Parameter *parameter = &e->model->parameters.items[i];
        if (parameter->role != ROLE_FIXED ||
            !initializer_is_literal(e->clues, examined_initializer(e, parameter->name)))
            continue;
        long number = jax_number(parameter->name);
        tally(number >= 0 && number < last_matrix ? &unsure : &plain, parameter->name);
    }
    tally_layers_in_constant_nodes(e, &unsure);
    if (!unsure.count && !plain.count) return;
    const char *damage =
        unsure.count
            ? arena_format(e->arena, "tensors that may be weights are taken for constants, and not trained (%s)",
                           tally_text(e, unsure))
            : arena_format(e->arena, "constants are stored like weights, and are not trained (%s)",
                           tally_text(e, plain));
    const char *way_out = "if one is a weight, name it beside the others: model.trainable = [\"*\", \"NAME\"]";
    add_finding(e, WARNING_BAKED_CONSTANT, damage, way_out)->is_doubtful = !unsure.count;
}
