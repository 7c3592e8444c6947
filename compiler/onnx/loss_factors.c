#include "compiler/onnx/loss_factors.h"

#include <string.h>

// What a tensor is, by the nodes that made it.
typedef enum Term {
    TERM_NONE,
    TERM_RESIDUAL, // a prediction less an input of the model
    TERM_LOSS,     // a square, a magnitude or a logarithm, or sums and multiples of such
} Term;

// The most that happens to a tensor on any of its ways to the loss.
typedef enum Way {
    WAY_NONE,
    WAY_LINEAR,  // it is only multiplied, added, averaged and rearranged
    WAY_SQUARED, // and squared, or its magnitude is taken, once
    WAY_OTHER,
} Way;

typedef struct Facts {
    Term term;
    Way way;
    bool is_input;
} Facts;

typedef struct Search {
    const Clues *clues;
    Arena arena;
    Table facts; // by tensor
} Search;

static Facts *facts_of(Search *search, const char *tensor) {
    Facts *facts = table_get(&search->facts, tensor);
    if (facts) return facts;
    facts = ARENA_NEW(&search->arena, Facts, 1);
    table_put(&search->arena, &search->facts, tensor, facts);
    return facts;
}

static bool is_difference(const Search *search, const char *tensor) {
    const Onnx__NodeProto *producer = wiring_producer(&search->clues->wiring, tensor);
    return producer && node_is(producer, "Sub");
}

static bool takes_magnitude(const Search *search, const Onnx__NodeProto *node) {
    if (NAME_IS(node->op_type, "Pow", "Abs", "ReduceSumSquare", "ReduceL[12]")) return true;
    if (!node_is(node, "Mul") || node->n_input != 2) return false;
    return !strcmp(node->input[0], node->input[1]) ||
           (is_difference(search, node->input[0]) && is_difference(search, node->input[1]));
}

static bool is_linear(const Search *search, const Onnx__NodeProto *node) {
    if (takes_magnitude(search, node)) return false;
    return node_rearranges(node) || NAME_IS(node->op_type, "Add", "Sub", "Mul", "Div", "Neg", "Sum", "Mean", "Where",
                                            "ReduceSum", "ReduceMean", "Gather", "GatherElements", "Slice", "Concat");
}

static bool is_residual(Search *search, const Onnx__NodeProto *node) {
    if (!node_is(node, "Sub") || node->n_input != 2) return false;
    int inputs = 0, computed = 0;
    for (int i = 0; i < 2; i++) {
        const char *source = wiring_source(&search->clues->wiring, node->input[i]);
        const Onnx__NodeProto *producer = wiring_producer(&search->clues->wiring, source);
        inputs += facts_of(search, source)->is_input;
        computed += producer && !node_is(producer, "Constant");
    }
    return inputs == 1 && computed == 1;
}

static Term term_made_by(Search *search, const Onnx__NodeProto *node) {
    bool is_hinge = NAME_IS(node->op_type, "Relu", "Clip", "Max") && is_difference(search, node->input[0]);
    if (is_hinge || takes_magnitude(search, node) || NAME_IS(node->op_type, "Log", "LogSoftmax", "Softplus", "*Loss"))
        return TERM_LOSS;
    if (!is_linear(search, node)) return TERM_NONE;
    Term term = is_residual(search, node) ? TERM_RESIDUAL : TERM_NONE;
    for (size_t i = 0; i < node->n_input; i++) {
        Term given = facts_of(search, node->input[i])->term;
        if (given > term) term = given;
    }
    return term;
}

static Way way_through(Search *search, const Onnx__NodeProto *node) {
    Way onward = WAY_NONE;
    for (size_t i = 0; i < node->n_output; i++) {
        Way way = facts_of(search, node->output[i])->way;
        if (way > onward) onward = way;
    }
    if (onward == WAY_NONE || NAME_IS(node->op_type, "Shape", "Size")) return WAY_NONE;
    if (is_linear(search, node)) return onward;
    return onward == WAY_LINEAR && takes_magnitude(search, node) ? WAY_SQUARED : WAY_OTHER;
}

// Nodes come in the order of their computation, so one pass each way settles everything.
static void gather_facts(Search *search, const Onnx__GraphProto *graph, const char *output) {
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = graph->input[i]->name;
        facts_of(search, name)->is_input = !table_get(&search->clues->initializers, name);
    }
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        if (node->n_input && node->n_output) facts_of(search, node->output[0])->term = term_made_by(search, node);
    }
    facts_of(search, output)->way = WAY_LINEAR;
    for (size_t i = graph->n_node; i > 0; i--) {
        const Onnx__NodeProto *node = graph->node[i - 1];
        Way way = way_through(search, node);
        for (size_t j = 0; j < node->n_input; j++) {
            Facts *facts = facts_of(search, node->input[j]);
            if (way > facts->way) facts->way = way;
        }
    }
}

static bool scales_term(Search *search, NodeInput use, Way way) {
    if (!node_is(use.node, "Mul") && !node_is(use.node, "Div")) return false;
    Term term = facts_of(search, use_partner(use))->term;
    return (term == TERM_LOSS && way == WAY_LINEAR) || (term == TERM_RESIDUAL && way != WAY_OTHER);
}

static bool is_loss_factor(Search *search, const Initializer *initializer) {
    Way way = facts_of(search, initializer->proto->name)->way;
    for (int i = 0; i < initializer->uses.count && way != WAY_NONE; i++) {
        NodeInput use = initializer->uses.items[i];
        if (scales_term(search, use, way)) return true;
        if (!node_is(use.node, "Gather")) continue;
        NodeInputs picked = wiring_uses(&search->clues->wiring, use.node->output[0]); // as in weights[target] * losses
        for (int j = 0; j < picked.count; j++)
            if (scales_term(search, picked.items[j], way)) return true;
    }
    return false;
}

Initializers find_loss_factors(const Clues *clues, const char *output) {
    const Onnx__GraphProto *graph = clues->file->model->graph;
    Search search = {.clues = clues};
    gather_facts(&search, graph, output);
    Initializers factors = {0};
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Initializer *initializer = table_get(&clues->initializers, graph->initializer[i]->name);
        if (is_loss_factor(&search, initializer)) LIST_PUSH(&clues->file->arena, factors, initializer);
    }
    arena_free(&search.arena);
    return factors;
}
