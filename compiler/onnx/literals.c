#include "compiler/onnx/literals.h"

static bool is_one_number(const Initializer *initializer) { return shape_count(initializer->value.shape) == 1; }

// No layer's bias or scale is an exponent, a bound, a stand-in value, or an epsilon under a root.
static bool is_number_of_formula(const Clues *clues, const Initializer *initializer) {
    if (!initializer->value.shape.rank) return true;
    if (!is_one_number(initializer)) return false;
    for (int i = 0; i < initializer->uses.count; i++) {
        const Onnx__NodeProto *node = initializer->uses.items[i].node;
        if (NAME_IS(node->op_type, "Pow", "Max", "Min", "Clip", "Where", "Pad", "Div")) return true;
        NodeInputs next = wiring_uses(&clues->wiring, node->output[0]);
        if (node_is(node, "Add") && next.count == 1 && NAME_IS(next.items[0].node->op_type, "Sqrt", "Log")) return true;
    }
    return false;
}

// A variable is named after the operation that reads it, or has its own name. A literal is a "Const", or is named after
// the argument that it was given as. What TensorFlow has folded is named after the last operation, whatever went in.
static bool is_tensorflow_literal(const Clues *clues, const Initializer *initializer) {
    const char *name = initializer->proto->name;
    if (NAME_IS(name, "*/normalization/*", "*/normalization_[0-9]*/*", "*/rescaling/*", "*/rescaling_[0-9]*/*"))
        return true; // Keras's layers that prepare an input
    if (NAME_IS(name, "*ReadVariableOp*", "*/read:0", "*/resource:0", "*Variable*")) return false;
    if (initializer->readings & READ_BY_LAYER) return false;
    return NAME_IS(name, "Const*:0", "*/Const:0", "*/Const_[0-9]*:0", "*/[xy]:0", "*/ones:0", "*/zeros:0") ||
           is_number_of_formula(clues, initializer);
}

// The others are what fitted steps of a pipeline subtract and divide by, and the 1 from which a probability is taken.
static bool is_scikit_weight(const Initializer *initializer) {
    const char *name = initializer->proto->name;
    if (NAME_IS(name, "*coef*", "*intercept*") || initializer->readings & READ_BY_LAYER) return true;
    return NAME_IS(name, "*Addcst*") && !is_one_number(initializer);
}

// A parameter keeps Paddle's name, such as "linear_0.w_0", unless an optimizer has folded it.
static bool is_paddle_literal(const Initializer *initializer) {
    const char *name = initializer->proto->name;
    if (NAME_IS(name, "*helper.constant*", "Constant@*", "Constant_[0-9]*", "*fill_constant*", "*pd_op.full*"))
        return true;
    if (!initializer->value.shape.rank) return !NAME_IS(name, "*.[wb]_[0-9]*");
    return is_one_number(initializer) && !initializer->readings && NAME_IS(name, "p2o.*", "*tmp_[0-9]*", "auto.cast*");
}

bool initializer_is_literal(const Clues *clues, const Initializer *initializer) {
    switch (clues->exporter) {
    case EXPORTER_TF2ONNX: return is_tensorflow_literal(clues, initializer);
    case EXPORTER_JAX2ONNX: return is_number_of_formula(clues, initializer); // all are "const_0", "const_1", ...
    case EXPORTER_SKL2ONNX: return !is_scikit_weight(initializer);
    case EXPORTER_PADDLE: return is_paddle_literal(initializer);
    default: return false;
    }
}
