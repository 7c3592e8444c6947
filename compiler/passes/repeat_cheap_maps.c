// Where the backward pass needs a large tensor that is a few elementwise steps from one that it keeps anyway, it takes
// those steps again. Fused with their reader, they cost about as much as writing the tensor out and reading it back.
#include "compiler/graph/twins.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

enum { MOST_STEPS = 4, SMALLER_BY = 8 };

// How a tensor follows from a kept one and some small ones. One that is kept itself takes no steps.
typedef struct Recipe {
    Tensor *source; // NULL where there is no such way
    int steps;
} Recipe;

typedef struct Repetition {
    Builder *b;
    int64_t fewest_elements;
    Recipe *recipes; // by tensor id
    bool *is_kept;   // by tensor id: read by a backward node that no step could be fused with
    Twins twins;
} Repetition;

static bool is_cheap(const Node *node) {
    static const bool cheap[MAP_CODE_COUNT] = {
        [MAP_ADD] = true,  [MAP_SUB] = true,     [MAP_MUL] = true,  [MAP_MIN] = true,        [MAP_MAX] = true,
        [MAP_RELU] = true, [MAP_SIGMOID] = true, [MAP_LESS] = true, [MAP_HARD_SWISH] = true, [MAP_NORMALIZE] = true};
    return node->op == &op_map && !node->guarded && !map_is_integer(node) &&
           cheap[((const MapParams *)node->params)->steps[0].code];
}

static bool is_small_for(const Tensor *x, const Node *node) {
    return SMALLER_BY * tensor_count(x) <= tensor_count(node->outputs[0]);
}

static Recipe recipe_for(const Repetition *plan, const Node *node) {
    Recipe recipe = {NULL, 1};
    for (int i = 0; i < node->input_count; i++) {
        Recipe part = plan->recipes[node->inputs[i]->id];
        if (is_small_for(node->inputs[i], node)) continue;
        if (!part.source || (recipe.source && recipe.source != part.source)) return (Recipe){0};
        recipe = (Recipe){part.source, recipe.steps + part.steps};
    }
    return recipe.source && recipe.steps <= MOST_STEPS ? recipe : (Recipe){0};
}

static bool is_read_going_back(const Tensor *tensor) {
    for (int i = 0; i < tensor->uses.count; i++)
        if (tensor->uses.items[i].node->origin.phase != PHASE_FORWARD) return true;
    return false;
}

static bool could_take_in(const Node *reader, const Tensor *x) {
    return reader->op == &op_map && !reader->guarded && shape_equal(reader->outputs[0]->shape, x->shape);
}

static void find_recipes(Repetition *plan) {
    FOR_NODES (node, plan->b->graph) {
        for (int i = 0; i < node_read_count(node) && node->origin.phase != PHASE_FORWARD; i++) {
            Tensor *x = node->inputs[i];
            if (x != tensor_viewed(x) || !could_take_in(node, x)) plan->is_kept[tensor_viewed(x)->id] = true;
        }
    }
    FOR_NODES (node, plan->b->graph) {
        for (int i = 0; i < node->output_count && node->origin.phase == PHASE_FORWARD; i++) {
            Tensor *y = node->outputs[i];
            Recipe *recipe = &plan->recipes[y->id];
            if (!plan->is_kept[y->id] && tensor_count(y) >= plan->fewest_elements && is_cheap(node))
                *recipe = recipe_for(plan, node);
            if (!recipe->source && (plan->is_kept[y->id] || is_read_going_back(y))) recipe->source = y;
        }
    }
}

static Tensor *obtain(Repetition *plan, Tensor *tensor) {
    if (!plan->recipes[tensor->id].steps) return twin_set(plan->b, &plan->twins, tensor, tensor);
    if (twin_of(&plan->twins, tensor)) return twin_of(&plan->twins, tensor);
    const Node *node = tensor->producer;
    for (int i = 0; i < node->input_count; i++) obtain(plan, node->inputs[i]);
    plan->b->origin = node->origin;
    plan->b->origin.phase = PHASE_BACKWARD;
    return emit_twin(plan->b, &plan->twins, node)->outputs[0];
}

void repeat_cheap_maps(Builder *b, void *stage_work) {
    int64_t fewest_elements = ((const StageWork *)stage_work)->options.repeat_from;
    if (!fewest_elements) return;
    int tensors = b->graph->tensors.count;
    Repetition plan = {b, fewest_elements, BUILDER_NEW(b, Recipe, tensors), BUILDER_NEW(b, bool, tensors)};
    find_recipes(&plan);
    b->guard = NULL;
    FOR_NODES (node, b->graph) {
        b->before = node;
        for (int i = 0; i < node->input_count && node->origin.phase != PHASE_FORWARD; i++)
            if (plan.recipes[node->inputs[i]->id].steps) node_set_input(node, i, obtain(&plan, node->inputs[i]));
    }
    remove_dead_nodes(b, NULL);
}
