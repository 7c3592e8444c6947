#include "compiler/onnx/former_names.h"

#include <string.h>

#include "compiler/onnx/message.h"

typedef struct Search {
    const Model *model;
    Arena *arena;
    Strings *names; // by parameter
    // Both lead from a tensor's name to a Parameter.
    Table weights;  // the weight itself, or a cast or transposed copy
    Table products; // the result of a MatMul by that weight
} Search;

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), wanted = strlen(ending);
    return length >= wanted && !strcmp(text + length - wanted, ending);
}

// TorchScript names a node after the modules that were called on the way to it. A member of a list repeats the list's
// name, so "/encoder/layers.0/layers.0.1/MatMul" is of the module "encoder.layers.0.1".
static const char *module_in_name(Arena *arena, const char *node_name) {
    const char *module = "";
    char *rest = arena_format(arena, "%s", node_name + 1);
    while (strchr(rest, '/')) {
        const char *scope = strsep(&rest, "/"), *dot = strrchr(scope, '.');
        if (dot && ends_with(module, arena_format(arena, "%.*s", (int)(dot - scope), scope))) scope = dot + 1;
        module = arena_format(arena, "%s%s%s", module, module[0] ? "." : "", scope);
    }
    return module;
}

// What a layer of PyTorch calls the weight at that input, or "".
static const char *attribute_of_layer(const Onnx__NodeProto *node, size_t input) {
    static const char *const of_recurrent[] = {"", "weight_ih_l0", "weight_hh_l0", "bias_ih_l0"};
    static const char *const of_others[] = {"", "weight", "bias"};
    if (NAME_IS(node->op_type, "LSTM", "GRU", "RNN") && input < COUNT_OF(of_recurrent)) return of_recurrent[input];
    if (NAME_IS(node->op_type, "MatMul", "Gemm", "Conv*", "*Normalization", "PRelu") && input < COUNT_OF(of_others))
        return of_others[input];
    return node_is(node, "Gather") && input == 0 ? "weight" : "";
}

static void add_name(Search *search, const Parameter *parameter, const char *name) {
    Strings *names = &search->names[parameter - search->model->parameters.items];
    bool is_known = ends_with(parameter->name, name) || model_parameter(search->model, name) >= 0;
    for (int i = 0; i < names->count; i++) is_known |= !strcmp(names->items[i], name);
    if (!is_known) LIST_PUSH(search->arena, *names, name);
}

static void name_after_reader(Search *search, const Parameter *parameter, const Onnx__NodeProto *node, size_t input) {
    const char *module = node_dynamo_module(search->arena, node), *attribute = attribute_of_layer(node, input);
    if (!module && node->name[0] == '/') module = module_in_name(search->arena, node->name);
    bool is_anonymous = clues_is_anonymous(&search->model->clues, parameter->name);
    if (module && module[0] && (is_anonymous || attribute[0]))
        add_name(search, parameter, arena_format(search->arena, "%s.%s", module, attribute));
    // Keras names its nodes like its weights: "model/dense/MatMul".
    if (!module && is_anonymous && strchr(node->name, '/')) add_name(search, parameter, node->name);
}

// A linear layer's bias keeps its name, which shows the module even where the nodes' names do not.
static void name_after_bias(Search *search, const char *product, const char *addend) {
    const Parameter *matrix = table_get(&search->products, product), *bias = table_get(&search->weights, addend);
    if (!matrix || !bias || !ends_with(bias->name, "bias")) return;
    if (!clues_is_anonymous(&search->model->clues, matrix->name)) return;
    int stem = (int)(strlen(bias->name) - strlen("bias"));
    add_name(search, matrix, arena_format(search->arena, "%.*sweight", stem, bias->name));
}

static Error *examine_node(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Search *search = context;
    for (size_t i = 0; i < node->n_input && node->n_output; i++) {
        Parameter *parameter = table_get(&search->weights, node->input[i]);
        if (!parameter) continue;
        if (NAME_IS(node->op_type, "Identity", "Cast", "Transpose")) {
            table_put(search->arena, &search->weights, node->output[0], parameter);
            continue;
        }
        if (node_is(node, "MatMul")) table_put(search->arena, &search->products, node->output[0], parameter);
        name_after_reader(search, parameter, node, i);
    }
    if (node_is(node, "Add") && node->n_input == 2) {
        name_after_bias(search, node->input[0], node->input[1]);
        name_after_bias(search, node->input[1], node->input[0]);
    }
    return NULL;
}

Strings *model_former_names(const Model *model, Arena *arena) {
    Search search = {.model = model, .arena = arena, .names = ARENA_NEW(arena, Strings, model->parameters.count)};
    for (int i = 0; i < model->parameters.count; i++) {
        Parameter *parameter = &model->parameters.items[i];
        table_put(arena, &search.weights, parameter->name, parameter);
        const Initializer *initializer = table_get(&model->clues.initializers, parameter->name);
        if (initializer && initializer->origin) LIST_PUSH(arena, search.names[i], initializer->origin->name);
    }
    message_visit(&model->file->model->graph->base, &onnx__node_proto__descriptor, examine_node, &search);
    return search.names;
}
