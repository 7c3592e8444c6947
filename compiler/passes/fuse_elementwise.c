// Joins an elementwise node with the elementwise nodes that feed it, so that what passes between them stays in the
// first-level cache. Every operation still rounds on its own, so fusing changes no bit.
#include <string.h>

#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

// The two nodes as one. Until the inputs are all known, an operation's operand is an input's number or OPERATION + an
// operation's.
typedef struct Fusion {
    Node *nodes[2];
    Formula formula;
    Tensor *inputs[2 * MAP_MAX_INPUTS], *outputs[2 * MAP_MAX_OUTPUTS];
    int input_count, output_count;
} Fusion;

enum { OPERATION = 128 };

static bool is_fusible(const Node *node) { return node && node->op == &op_map && !map_is_integer(node); }

// The producer moves down to its consumer's place, so nothing in between may read it.
static bool can_join(const Node *producer, const Node *consumer) {
    if (!is_fusible(producer) || producer->origin.phase != consumer->origin.phase) return false;
    if (node_guard(producer) != node_guard(consumer)) return false;
    if (!shape_equal(producer->outputs[0]->shape, consumer->outputs[0]->shape)) return false;
    for (int i = 0; i < producer->output_count; i++) {
        for (int j = 0; j < producer->outputs[i]->uses.count; j++) {
            const Node *reader = producer->outputs[i]->uses.items[j].node;
            if (reader->position < consumer->position) return false;
            if (reader != consumer && consumer->origin.priority != PRIORITY_NORMAL) return false;
        }
    }
    return true;
}

static uint8_t value_of(Fusion *fusion, Tensor *tensor) {
    const Node *producer = fusion->nodes[0];
    for (int i = 0; i < producer->output_count; i++)
        if (producer->outputs[i] == tensor) return OPERATION + ((const MapParams *)producer->params)->results[i];
    int index = 0;
    while (index < fusion->input_count && fusion->inputs[index] != tensor) index++;
    if (index == fusion->input_count) fusion->inputs[fusion->input_count++] = tensor;
    return (uint8_t)index;
}

static bool is_read_outside(const Fusion *fusion, const Tensor *tensor) {
    for (int i = 0; i < tensor->uses.count; i++)
        if (tensor->uses.items[i].node != fusion->nodes[1]) return true;
    return false;
}

// Returns the operation's index. One that the chain has already is not repeated.
static uint8_t add_operation(MapParams *map, MapOperation operation) {
    uint8_t index = 0;
    while (index < map->operation_count && memcmp(&map->operations[index], &operation, sizeof operation) != 0) index++;
    if (index == map->operation_count) map->operations[map->operation_count++] = operation;
    return index;
}

static bool append(Fusion *fusion, const Node *node) {
    const MapParams *own = node->params;
    MapParams *map = &fusion->formula.map;
    uint8_t indices[MAP_MAX_OPERATIONS]; // of its operations, in the chain
    if (map->operation_count + own->operation_count > MAP_MAX_OPERATIONS) return false;
    for (int i = 0; i < own->operation_count; i++) {
        MapOperation operation = {own->operations[i].code};
        for (int j = 0; j < map_arity(operation.code); j++) {
            int operand = own->operations[i].operands[j];
            operation.operands[j] = operand < node->input_count
                                        ? value_of(fusion, node->inputs[operand])
                                        : (uint8_t)(OPERATION + indices[operand - node->input_count]);
        }
        indices[i] = add_operation(map, operation);
    }
    for (int i = 0; i < node->output_count; i++) {
        if (!is_read_outside(fusion, node->outputs[i])) continue;
        if (fusion->output_count == MAP_MAX_OUTPUTS) return false;
        map->results[fusion->output_count] = indices[own->results[i]];
        fusion->formula.dtypes[fusion->output_count] = (uint8_t)node->outputs[i]->dtype;
        fusion->outputs[fusion->output_count++] = node->outputs[i];
    }
    return fusion->input_count <= MAP_MAX_INPUTS;
}

// Whether an operation of the node gives infinity or NaN for some ordinary numbers.
static bool may_overflow(const Node *node) {
    static const MapCode codes[] = {MAP_SQRT, MAP_EXP,  MAP_LOG,  MAP_DIV,  MAP_POW,   MAP_MOD,  MAP_FMOD,
                                    MAP_ASIN, MAP_ACOS, MAP_SINH, MAP_COSH, MAP_ACOSH, MAP_ATANH};
    const MapParams *map = node->params;
    for (int i = 0; i < map->operation_count; i++)
        for (int j = 0; j < COUNT_OF(codes); j++)
            if (map->operations[i].code == codes[j]) return true;
    return false;
}

// A chain goes by its last node. But the message about a step that diverges gives this name, so it also has the nodes
// from a likely cause on: "log + scale".
static const char *name_of_chain(Builder *b, const Node *producer, const Node *consumer) {
    const char *first = producer->origin.name, *last = consumer->origin.name;
    if (!may_overflow(producer) || !strcmp(first, last)) return last;
    const char *tail = arena_format(b->graph->arena, " + %s", last);
    size_t first_length = strlen(first), tail_length = strlen(tail);
    bool is_listed = first_length > tail_length && !strcmp(first + first_length - tail_length, tail);
    return is_listed ? first : arena_format(b->graph->arena, "%s%s", first, tail);
}

static Node *join(Builder *b, Node *producer, Node *consumer) {
    Fusion fusion = {{producer, consumer}};
    if (!can_join(producer, consumer) || !append(&fusion, producer) || !append(&fusion, consumer)) return NULL;
    MapParams *map = &fusion.formula.map;
    for (int i = 0; i < map->operation_count; i++)
        for (uint8_t *operand = map->operations[i].operands; operand < map->operations[i].operands + MAP_MAX_ARITY;
             operand++)
            if (*operand >= OPERATION) *operand = (uint8_t)(*operand - OPERATION + fusion.input_count);
    Node *fused = graph_add_node(b->graph, &op_map, fusion.inputs, fusion.input_count, node_guard(consumer), consumer);
    fused->origin = consumer->origin;
    fused->origin.name = name_of_chain(b, producer, consumer);
    fused->position = consumer->position;
    node_set_params(b->graph, fused, &fusion.formula, sizeof fusion.formula);
    for (int i = 0; i < fusion.output_count; i++) node_add_output(fused, fusion.outputs[i]);
    graph_remove_node(b->graph, consumer);
    graph_remove_node(b->graph, producer);
    return fused;
}

// Returns the node that stands in its place. Each join brings new producers within reach.
static Node *join_producers(Builder *b, Node *node) {
    if (!is_fusible(node)) return node;
    for (int slot = 0; slot < node->input_count; slot++) {
        Node *fused = join(b, node->inputs[slot]->producer, node);
        if (fused) return join_producers(b, fused);
    }
    return node;
}

void fuse_elementwise(Builder *b, void *unused) {
    (void)unused;
    graph_number_nodes(b->graph);
    FOR_NODES (node, b->graph) node = join_producers(b, node);
}
