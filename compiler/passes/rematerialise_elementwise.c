// Where the backward pass needs a large tensor that is a few elementwise operations from one that it keeps anyway, it
// does those operations again. Fused with their reader, they cost about as much as writing the tensor out and reading
// it back.
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rematerialise.h"

enum { MOST_OPERATIONS = 4, SMALLER_BY = 8 };

// How a tensor follows from one large tensor that is kept, and some small ones.
typedef struct Recipe {
    Tensor *source; // the large one; NULL where there is no such way
    int operations; // 0 for a tensor that is kept itself
} Recipe;

static bool is_cheap(const Node *node) {
    static const bool cheap[MAP_CODE_COUNT] = {
        [MAP_ADD] = true,  [MAP_SUB] = true,     [MAP_MUL] = true,  [MAP_MIN] = true,        [MAP_MAX] = true,
        [MAP_RELU] = true, [MAP_SIGMOID] = true, [MAP_LESS] = true, [MAP_HARD_SWISH] = true, [MAP_NORMALIZE] = true};
    return node->op == &op_map && !node->guarded && !map_is_integer(node) &&
           cheap[((const MapParams *)node->params)->operations[0].code];
}

static bool is_small_for(const Tensor *x, const Node *node) {
    return SMALLER_BY * tensor_count(x) <= tensor_count(node->outputs[0]);
}

static Recipe recipe_for(const Recipe *recipes, const Node *node) {
    Recipe recipe = {.operations = 1};
    for (int i = 0; i < node->input_count; i++) {
        if (is_small_for(node->inputs[i], node)) continue;
        Recipe part = recipes[node->inputs[i]->id];
        if (!part.source || (recipe.source && recipe.source != part.source)) return (Recipe){0};
        recipe.source = part.source;
        recipe.operations += part.operations;
    }
    return recipe.source && recipe.operations <= MOST_OPERATIONS ? recipe : (Recipe){0};
}

static bool is_read_by_backward(const Tensor *tensor) {
    for (int i = 0; i < tensor->uses.count; i++)
        if (!node_is_forward(tensor->uses.items[i].node)) return true;
    return false;
}

static bool could_fuse_producer(const Node *reader, Tensor *x) {
    return reader->op == &op_map && !reader->guarded && x == tensor_viewed(x) &&
           shape_equal(reader->outputs[0]->shape, x->shape);
}

// By tensor id: whether a backward node needs it in memory, since no operation could be fused with that node.
static bool *find_needed_in_memory(Builder *b) {
    bool *needed = SCRATCH_NEW(b, bool, b->graph->tensors.count);
    FOR_NODES (node, b->graph) {
        if (node_is_forward(node)) continue;
        for (int i = 0; i < node_read_count(node); i++)
            if (!could_fuse_producer(node, node->inputs[i])) needed[tensor_viewed(node->inputs[i])->id] = true;
    }
    return needed;
}

// By tensor id.
static Recipe *find_recipes(Builder *b, int64_t fewest_elements) {
    const bool *needed_in_memory = find_needed_in_memory(b);
    Recipe *recipes = SCRATCH_NEW(b, Recipe, b->graph->tensors.count);
    FOR_NODES (node, b->graph) {
        if (!node_is_forward(node)) continue;
        for (int i = 0; i < node->output_count; i++) {
            Tensor *y = node->outputs[i];
            Recipe *recipe = &recipes[y->id];
            if (!needed_in_memory[y->id] && tensor_count(y) >= fewest_elements && is_cheap(node))
                *recipe = recipe_for(recipes, node);
            if (!recipe->source && (needed_in_memory[y->id] || is_read_by_backward(y))) recipe->source = y;
        }
    }
    return recipes;
}

static bool is_kept(const void *recipes, Tensor *tensor) { return !((const Recipe *)recipes)[tensor->id].operations; }

void rematerialise_elementwise(Builder *b, void *stage_work) {
    int64_t fewest_elements = ((const StageWork *)stage_work)->options.rematerialise_from;
    if (fewest_elements) rematerialise(b, is_kept, find_recipes(b, fewest_elements));
}
