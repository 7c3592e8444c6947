// A fresh Keras model has biases of zero and scales of one. TensorFlow's optimizer removes the addition of zeros, and
// tf2onnx stores equal tensors once.
#include <math.h>
#include <string.h>

#include "compiler/onnx/advice.h"
#include "compiler/onnx/examination.h"

// A bias follows at once, or after the factor that is left of a BatchNorm.
static bool is_shifted(const Examination *e, const char *tensor, bool may_be_scaled) {
    NodeInputs uses = wiring_uses(&e->clues->wiring, tensor);
    for (int i = 0; i < uses.count; i++) {
        const Onnx__NodeProto *node = uses.items[i].node;
        if (node_is(node, "BatchNormalization")) return true;
        if (!examined_initializer(e, wiring_source(&e->clues->wiring, use_partner(uses.items[i])))) continue;
        if (node_is(node, "Add")) return true;
        if (may_be_scaled && node_is(node, "Mul") && is_shifted(e, node->output[0], false)) return true;
    }
    return false;
}

// Keras draws a kernel evenly from within +-sqrt(6 / (inputs + outputs)). Training soon takes some values beyond that.
static bool is_fresh_kernel(const Initializer *kernel) {
    Shape shape = kernel->value.shape;
    double fans = (double)(shape.dims[0] + shape.dims[1]) * (double)shape_span(shape, 2, shape.rank);
    float values[HEAD_VALUES], largest = 0;
    int64_t count = read_head(kernel, values);
    for (int64_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(values[i]));
    double share_of_bound = largest / sqrt(6 / fans);
    return share_of_bound > 0.5 && share_of_bound < 1.0001;
}

// A layer made with use_bias=False looks the same, so it takes a fresh kernel, or a model with no bias at all.
void check_keras_biases(Examination *e) {
    if (e->clues->exporter != EXPORTER_TF2ONNX) return;
    Tally bare = {0}, fresh = {0};
    bool has_bias = false;
    const Onnx__GraphProto *graph = e->model->file->model->graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        if (!NAME_IS(node->op_type, "MatMul", "Gemm", "Conv*") || node->n_input < 2 || !node->n_output) continue;
        const Initializer *kernel = examined_initializer(e, wiring_source(&e->clues->wiring, node->input[1]));
        if (!kernel || kernel->value.shape.rank < 2) continue;
        if (node->n_input > 2 || is_shifted(e, node->output[0], true)) {
            has_bias = true;
        } else if (is_trained_weight(e, kernel->proto->name)) {
            tally(&bare, kernel->proto->name);
            if (is_fresh_kernel(kernel)) tally(&fresh, kernel->proto->name);
        }
    }
    Tally lost = has_bias ? fresh : bare;
    if (!lost.count) return;
    add_finding(e, WARNING_LOST_BIASES,
                arena_format(e->arena,
                             "layers have no bias to train (those of %s): unless they were made with use_bias=False, "
                             "TensorFlow removed their biases for being zero",
                             tally_text(e, lost)),
                advise_moving_keras_weights());
}

// A node's name is its layer's, a slash, and the operation's.
static bool is_of_same_layer(const char *node_name, const char *other_name) {
    const char *slash = strrchr(node_name, '/');
    return !slash || !strncmp(node_name, other_name, (size_t)(slash - node_name) + 1);
}

void check_keras_merging(Examination *e) {
    if (e->clues->exporter != EXPORTER_TF2ONNX) return;
    Tally merged = {0};
    for (int i = 0; i < e->model->parameters.count; i++) {
        const char *name = e->model->parameters.items[i].name;
        const Initializer *weight = examined_initializer(e, name);
        bool is_shared = false;
        for (int j = 1; j < weight->uses.count; j++)
            is_shared |= !is_of_same_layer(weight->uses.items[0].node->name, weight->uses.items[j].node->name);
        if (is_shared && is_trained_weight(e, name) && holds_one_value(weight)) tally(&merged, name);
    }
    if (!merged.count) return;
    add_finding(e, WARNING_MERGED_WEIGHTS,
                arena_format(e->arena,
                             "weights with equal values were merged, so several layers would train as one (%s)",
                             tally_text(e, merged)),
                advise_moving_keras_weights());
}
