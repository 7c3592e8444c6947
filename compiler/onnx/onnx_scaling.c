#include "compiler/onnx/onnx_scaling.h"

#include <inttypes.h>
#include <string.h>

#include "base/table.h"
#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/proto.h"

enum { ELEMENT_FLOAT = 1, ELEMENT_DOUBLE = 11, FIRST_OPSET_THAT_BROADCASTS = 7 };

// New nodes, each of which reads the result of the one before.
typedef struct Chain {
    Arena *arena;
    const Scaling *scaling;
    Table taken;  // the names that are in use
    char *inner;  // the new name of the tensor that the model's own nodes know
    char *end;    // the latest result
    int64_t rank; // of the tensor; -1 where the file does not say
    int32_t element_type;
    LIST(Onnx__NodeProto *) nodes;
} Chain;

typedef void NameVisitor(Chain *chain, char **name);

static void visit_names(Chain *chain, Onnx__GraphProto *graph, NameVisitor *visit) {
    for (size_t i = 0; i < graph->n_input; i++) visit(chain, &graph->input[i]->name);
    for (size_t i = 0; i < graph->n_output; i++) visit(chain, &graph->output[i]->name);
    for (size_t i = 0; i < graph->n_value_info; i++) visit(chain, &graph->value_info[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) visit(chain, &graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        for (size_t j = 0; j < node->n_input; j++) visit(chain, &node->input[j]);
        for (size_t j = 0; j < node->n_output; j++) visit(chain, &node->output[j]);
        for (size_t j = 0; j < node->n_attribute; j++) {
            const Onnx__AttributeProto *attribute = node->attribute[j];
            if (attribute->g) visit_names(chain, attribute->g, visit);
            for (size_t k = 0; k < attribute->n_graphs; k++) visit_names(chain, attribute->graphs[k], visit);
        }
    }
}

static void note_name(Chain *chain, char **name) { table_put(chain->arena, &chain->taken, *name, chain); }

static void rename_to_inner(Chain *chain, char **name) {
    if (!strcmp(*name, chain->scaling->tensor)) *name = chain->inner;
}

static char *new_name(Chain *chain, const char *role) {
    char *name = arena_format(chain->arena, "%s_%s", chain->scaling->tensor, role);
    for (int number = 2; table_get(&chain->taken, name); number++)
        name = arena_format(chain->arena, "%s_%s_%d", chain->scaling->tensor, role, number);
    note_name(chain, &name);
    return name;
}

static Onnx__NodeProto *add_node(Chain *chain, char *op_type, const char *role) {
    Onnx__NodeProto *node = message_new(chain->arena, &onnx__node_proto__descriptor);
    node->op_type = op_type;
    node->input = ARENA_NEW(chain->arena, char *, 2);
    node->output = ARENA_NEW(chain->arena, char *, 1);
    node->output[node->n_output++] = new_name(chain, role);
    LIST_PUSH(chain->arena, chain->nodes, node);
    return node;
}

static Onnx__AttributeProto *give_attribute(Chain *chain, Onnx__NodeProto *node, char *name, AttributeKind kind) {
    Onnx__AttributeProto *attribute = message_new(chain->arena, &onnx__attribute_proto__descriptor);
    attribute->name = name;
    attribute->has_type = true;
    attribute->type = (int32_t)kind;
    node->attribute = ARENA_NEW(chain->arena, Onnx__AttributeProto *, 1);
    node->attribute[node->n_attribute++] = attribute;
    return attribute;
}

static Onnx__NodeProto *extend(Chain *chain, char *op_type) {
    Onnx__NodeProto *node = add_node(chain, op_type, op_type);
    node->input[node->n_input++] = chain->end;
    chain->end = node->output[0];
    return node;
}

static void cast_to(Chain *chain, int32_t element_type) {
    Onnx__AttributeProto *to = give_attribute(chain, extend(chain, "Cast"), "to", ONNX_ATTRIBUTE_INT);
    to->has_i = true;
    to->i = element_type;
}

// Broadcasting counts axes from the last. Where the rank is unknown, reversing them makes the second the last but one.
static bool reverses_axes(const Chain *chain) {
    return chain->scaling->count > 1 && !chain->scaling->shape.rank && chain->rank < 0;
}

// A Constant node, so that the numbers are not taken for weights.
static void apply(Chain *chain, char *op_type, const char *role, const double *numbers) {
    int count = chain->scaling->count;
    Onnx__TensorProto *tensor = message_new(chain->arena, &onnx__tensor_proto__descriptor);
    tensor->has_data_type = true;
    tensor->data_type = ELEMENT_DOUBLE;
    tensor->n_double_data = (size_t)count;
    tensor->double_data = arena_copy(chain->arena, numbers, (size_t)count * sizeof *numbers);
    Shape shape = chain->scaling->shape;
    tensor->n_dims = (size_t)shape.rank;
    if (count > 1 && !shape.rank) tensor->n_dims = reverses_axes(chain) ? 2 : (size_t)chain->rank - 1;
    tensor->dims = ARENA_NEW(chain->arena, int64_t, tensor->n_dims);
    for (size_t i = 0; i < tensor->n_dims; i++) tensor->dims[i] = shape.rank ? shape.dims[i] : i ? 1 : count;
    Onnx__NodeProto *constant = add_node(chain, "Constant", role);
    give_attribute(chain, constant, "value", ONNX_ATTRIBUTE_TENSOR)->t = tensor;
    Onnx__NodeProto *node = extend(chain, op_type);
    node->input[node->n_input++] = constant->output[0];
}

static Error *check_broadcast(const Scaling *scaling, const Onnx__TensorShapeProto *declared) {
    int64_t leading = (int64_t)declared->n_dim - scaling->shape.rank;
    bool fits = leading > 0;
    for (int64_t i = 0; i < scaling->shape.rank && fits; i++) {
        int64_t size = declared->dim[leading + i]->dim_value;
        fits = size <= 0 || scaling->shape.dims[i] == 1 || scaling->shape.dims[i] == size;
    }
    if (fits) return NULL;
    return error_input("numbers of shape %s do not fit the last axes of \"%s\"", shape_text(scaling->shape).chars,
                       scaling->tensor);
}

static Error *read_type(Chain *chain, const Onnx__ValueInfoProto *value) {
    const Onnx__TypeProto__Tensor *type = value->type ? value->type->tensor_type : NULL;
    chain->element_type = type && type->elem_type ? type->elem_type : ELEMENT_FLOAT;
    chain->rank = type && type->shape ? (int64_t)type->shape->n_dim : -1;
    int count = chain->scaling->count;
    if (count == 1 || !type || !type->shape) return NULL;
    if (chain->scaling->shape.rank) return check_broadcast(chain->scaling, type->shape);
    const Onnx__TensorShapeProto__Dimension *axis = chain->rank > 1 ? type->shape->dim[1] : NULL;
    if (axis && (axis->dim_value <= 0 || axis->dim_value == count)) return NULL;
    return error_input("%d numbers cannot go along the second axis of \"%s\", which has %" PRId64 " entries", count,
                       value->name, axis ? axis->dim_value : 0);
}

// Gives the tensor its inner name everywhere but among `values`, which are the graph's inputs or its outputs.
static Error *begin_chain(Chain *chain, Onnx__ModelProto *model, Onnx__ValueInfoProto **values, size_t count) {
    if (default_opset(model->opset_import, model->n_opset_import, 0) < FIRST_OPSET_THAT_BROADCASTS)
        return error_input("scaling needs a model of opset %d or later", FIRST_OPSET_THAT_BROADCASTS);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(values[i]->name, chain->scaling->tensor)) TRY(read_type(chain, values[i]));
    visit_names(chain, model->graph, note_name);
    chain->inner = new_name(chain, "scaled");
    visit_names(chain, model->graph, rename_to_inner);
    for (size_t i = 0; i < count; i++)
        if (values[i]->name == chain->inner) values[i]->name = (char *)chain->scaling->tensor;
    return NULL;
}

static void widen(Chain *chain, char *source) {
    chain->end = source;
    cast_to(chain, ELEMENT_DOUBLE);
    if (reverses_axes(chain)) extend(chain, "Transpose");
}

static void narrow(Chain *chain, char *result) {
    if (reverses_axes(chain)) extend(chain, "Transpose");
    cast_to(chain, chain->element_type);
    chain->nodes.items[chain->nodes.count - 1]->output[0] = result;
}

static void insert_chain(const Chain *chain, Onnx__GraphProto *graph, size_t position) {
    LIST(Onnx__NodeProto *) all = {0};
    for (size_t i = 0; i < position; i++) LIST_PUSH(chain->arena, all, graph->node[i]);
    for (int i = 0; i < chain->nodes.count; i++) LIST_PUSH(chain->arena, all, chain->nodes.items[i]);
    for (size_t i = position; i < graph->n_node; i++) LIST_PUSH(chain->arena, all, graph->node[i]);
    graph->node = all.items;
    graph->n_node = (size_t)all.count;
}

// An input's default is in the model's units, and so is of no use once the input is in the user's.
static void drop_default(Onnx__GraphProto *graph, const char *input) {
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (strcmp(graph->initializer[i]->name, input) != 0) graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
}

Error *onnx_scale_input(Arena *arena, Onnx__ModelProto *model, const Scaling *scaling) {
    Onnx__GraphProto *graph = model->graph;
    Chain chain = {.arena = arena, .scaling = scaling};
    drop_default(graph, scaling->tensor);
    TRY(begin_chain(&chain, model, graph->input, graph->n_input));
    for (size_t i = 0; i < graph->n_output; i++) // an input that is passed on as it is
        if (graph->output[i]->name == chain.inner) graph->output[i]->name = (char *)scaling->tensor;
    widen(&chain, (char *)scaling->tensor);
    apply(&chain, "Mul", "scale", scaling->scale);
    apply(&chain, "Add", "shift", scaling->shift);
    narrow(&chain, chain.inner);
    insert_chain(&chain, graph, 0);
    return NULL;
}

static bool comes_from_node(const Onnx__GraphProto *graph, const char *tensor) {
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            if (!strcmp(graph->node[i]->output[j], tensor)) return true;
    return false;
}

Error *onnx_unscale_output(Arena *arena, Onnx__ModelProto *model, const Scaling *scaling) {
    Onnx__GraphProto *graph = model->graph;
    Chain chain = {.arena = arena, .scaling = scaling};
    if (!comes_from_node(graph, scaling->tensor))
        return error_input("the output \"%s\" is an input or a weight, and cannot be scaled apart", scaling->tensor);
    for (int i = 0; i < scaling->count; i++)
        if (scaling->scale[i] == 0) return error_input("a scale of 0 cannot be undone");
    TRY(begin_chain(&chain, model, graph->output, graph->n_output));
    widen(&chain, chain.inner);
    apply(&chain, "Sub", "shift", scaling->shift);
    apply(&chain, "Div", "scale", scaling->scale);
    narrow(&chain, (char *)scaling->tensor);
    insert_chain(&chain, graph, graph->n_node);
    return NULL;
}
