#include "compiler/onnx/training_marks.h"

#include <stdlib.h>

#include "compiler/ops/emit.h"

// The classes are like "['Net', 'torch.nn.modules.sparse.Embedding', 'aten.embedding.default']".
static bool came_from(const Onnx__NodeProto *node, const char *quoted_operator) {
    const char *classes = METADATA(node, "pkg.torch.onnx.class_hierarchy");
    return classes && strstr(classes, quoted_operator);
}

// The source line is like "%e = call_function[target=torch.ops.aten.embedding.default](args = (%w, %x, 0), kwargs...".
static const char *source_line(const Onnx__NodeProto *node) {
    const char *line = METADATA(node, "pkg.torch.onnx.fx_node");
    return line ? line : "";
}

bool node_is_aten_detach(const Onnx__NodeProto *node) {
    if (!node || !node_is(node, "Identity") || node->n_input != 1 || node->n_output != 1) return false;
    return came_from(node, "'aten.detach.default'") || strstr(source_line(node), "=torch.ops.aten.detach.default]");
}

// The last frame of the stack trace is the line that made the node. Code that make_fx wrote calls aten's operators.
static bool is_from_handwritten_detach(const Onnx__NodeProto *node) {
    const char *trace = METADATA(node, "pkg.torch.onnx.stack_trace");
    return trace && strstr(trace, ".detach(") && !strstr(trace, "torch.ops.aten.detach");
}

// Autograd detaches a result once to save it for the backward pass and again to use it, and then links it up again in
// a way that make_fx does not trace. So in a traced derivative, two in a row let the gradient through.
static bool is_autograds_own(const Clues *clues, const Onnx__NodeProto *detach) {
    if (is_from_handwritten_detach(detach)) return false;
    if (node_is_aten_detach(wiring_producer(&clues->wiring, detach->input[0]))) return true;
    NodeInputs readers = wiring_readers(&clues->wiring, detach->output[0]);
    for (int i = 0; i < readers.count; i++)
        if (!node_is_aten_detach(readers.items[i].node)) return false;
    return readers.count > 0;
}

bool node_stops_gradient(const Clues *clues, const Onnx__NodeProto *node) {
    if (!node_is(node, "Identity") || node->n_output != 1) return false;
    if (METADATA(node, "tutti.gradient")) return true;
    if (clues->exporter == EXPORTER_JAX2ONNX) return NAME_IS(node->output[0], "stop_out_[0-9]*");
    if (clues->exporter == EXPORTER_TF2ONNX) return NAME_IS(node->name, "*StopGradient", "*StopGradient_[0-9]*");
    return node_is_aten_detach(node) && !is_autograds_own(clues, node);
}

bool node_read_detached(const Onnx__NodeProto *node) {
    const char *arguments = strstr(source_line(node), "(args = "),
               *trace = METADATA(node, "pkg.torch.onnx.stack_trace");
    if (!arguments || (trace && strstr(trace, "torch.ops.aten."))) return false;
    return NAME_IS(arguments, "*%detach[,)]*", "*%detach_[0-9]*");
}

// It is the embedding's third argument.
int64_t node_padding_row(const Onnx__NodeProto *node) {
    if (!node_is(node, "Gather")) return -1;
    const char *rest = strstr(source_line(node), "aten.embedding.default](args = (");
    for (int i = 0; i < 2 && rest; i++) rest = strchr(rest + 1, ',');
    if (!rest) return -1;
    char *end;
    int64_t row = strtoll(rest + 1, &end, 10);
    return end == rest + 1 ? -1 : row;
}

bool node_is_attention_dropout(const Onnx__NodeProto *node) {
    return node_is(node, "Dropout") && node->n_input == 2 &&
           came_from(node, "'aten.scaled_dot_product_attention.default'");
}

void stop_marked_gradients(Builder *b, OnnxNode *node, const Clues *clues) {
    Tensor *y = node->outputs[0];
    if (node->mode != MODE_TRAIN || !y || y->dtype != DTYPE_F32 || y->known || y->is_sequence) return;
    int64_t row = node_padding_row(node->proto);
    if (node_stops_gradient(clues, node->proto)) {
        node->outputs[0] = emit_stop_gradient(b, y);
    } else if (row >= 0) {
        Tensor *is_padding = MAP(b, EQUAL, node->inputs[1], emit_integer(b, row));
        is_padding = emit_unsqueeze(b, is_padding, is_padding->shape.rank);
        node->outputs[0] = MAP(b, WHERE, is_padding, emit_stop_gradient(b, y), y);
    }
    node->outputs[0]->declared = y->declared;
}
