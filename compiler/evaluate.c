#include "compiler/evaluate.h"

#include "compiler/graph/twins.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/executor.h"

#ifndef MOST_CONSTANT_GB // the fuzzers set less, to stay quick
#define MOST_CONSTANT_GB 8.0
#endif

// A copy of the nodes that a tensor depends on, as a program of its own.
typedef struct Evaluation {
    Tensor *wanted;
    Stage stage;
} Evaluation;

// Copies the tensor's producer if its inputs are there, and otherwise adds those that are not to `pending`.
static void copy_when_ready(Builder *b, Twins *twins, Tensor *tensor, Tensors *pending) {
    if (tensor->data) {
        twin_set(b, twins, tensor, graph_clone_tensor(b->graph, tensor))->kind = TENSOR_CONSTANT;
        return;
    }
    const Node *node = tensor->producer;
    int waiting = pending->count;
    for (int i = 0; i < node->input_count; i++)
        if (!twin_of(twins, node->inputs[i])) LIST_PUSH(b->graph->arena, *pending, node->inputs[i]);
    if (pending->count > waiting) return;
    b->origin.name = node->origin.name;
    emit_twin(b, twins, node);
}

// Returns the tensor's twin. It does not recurse, since a loop may leave a chain of any length.
static Tensor *copy_ancestors(Builder *b, Tensor *wanted) {
    Twins twins = {0};
    Tensors pending = {0};
    LIST_PUSH(b->graph->arena, pending, wanted);
    while (pending.count) {
        Tensor *tensor = pending.items[pending.count - 1];
        if (twin_of(&twins, tensor))
            pending.count--;
        else
            copy_when_ready(b, &twins, tensor, &pending);
    }
    return twin_of(&twins, wanted);
}

// A few bytes of a model can ask for a constant of any size.
static void check_cost(Builder *b, const Evaluation *evaluation) {
    static const double MOST_FLOPS = 1e11 * MOST_CONSTANT_GB;
    double gb = (double)(evaluation->stage.frame_bytes + view_bytes(&evaluation->wanted->view)) / 1e9, flops = 0;
    FOR_NODES (node, b->graph) flops += node_flops(node);
    REQUIRE(b, gb <= MOST_CONSTANT_GB && flops <= MOST_FLOPS,
            "computing a constant of shape %s takes %.3g GB and %.3g operations, and the limits are %g GB and %g; "
            "store it as an initializer, or make it an input",
            shape_text(evaluation->wanted->shape).chars, gb, flops, MOST_CONSTANT_GB, MOST_FLOPS);
}

static void compile_evaluation(Builder *b, void *context) {
    Evaluation *evaluation = context;
    emit_host_store(b, copy_ancestors(b, evaluation->wanted), RESULT_OUTPUT, 0);
    b->graph->last->outputs[0]->address = (Address){SLOT_RESULTS, 0};
    StageWork work = {.stage = &evaluation->stage};
    settle_layouts(b, NULL);
    plan_memory(b, &work);
    check_cost(b, evaluation);
    lower_nodes(b, &work);
}

static Error *run_once(const Stage *stage, const char *instruction_set, void *result) {
    Device *device = NULL;
    Executor executor = {0};
    Pages frame = {0};
    Error *error = pages_reserve(&frame, (size_t)stage->frame_bytes);
    if (!error) error = cpu_device_create(1, instruction_set, &device);
    if (!error) error = executor_open(&executor, device, &stage->executable);
    if (!error) {
        executor.slots[SLOT_FRAME] = frame.data;
        executor.slots[SLOT_RESULTS] = result;
        error = executor_run(&executor, PHASE_FORWARD);
    }
    executor_close(&executor);
    device_destroy(device);
    pages_release(&frame);
    return error;
}

Error *evaluate_into_pages(Tensor *tensor, Pages *value) {
    Evaluation evaluation = {tensor, .stage.executable.slot_count = SLOT_FIRST_NAMED};
    Error *error =
        builder_run(graph_new(&evaluation.stage.executable.arena, "constant", NULL), compile_evaluation, &evaluation);
    if (!error) error = pages_reserve(value, (size_t)view_bytes(&tensor->view));
    if (!error) error = run_once(&evaluation.stage, graph_outermost(tensor->graph)->instruction_set, value->data);
    stage_free(&evaluation.stage);
    if (error) pages_release(value);
    return error;
}

Error *evaluate_constant(Tensor *tensor) {
    const Tensor *source = tensor;
    while (!source->data && source->producer->op == &op_reshape) source = source->producer->inputs[0];
    tensor->data = source->data;
    if (tensor->data) return NULL;
    Pages value = {0};
    TRY(evaluate_into_pages(tensor, &value));
    tensor->data = arena_copy(tensor->graph->arena, value.data, (size_t)view_bytes(&tensor->view));
    pages_release(&value);
    return NULL;
}
