#include "compiler/evaluate.h"

#include "compiler/graph/clone.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/executor.h"

#ifndef MOST_CONSTANT_GB // the fuzzers set less, to stay quick
#define MOST_CONSTANT_GB 8.0
#endif

// A value that the program leaves among its results.
typedef struct Output {
    Tensor *tensor; // of the original graph
    int64_t offset;
} Output;

// A clone of the nodes that a tensor depends on, as a program of its own.
typedef struct Evaluation {
    Tensor *wanted;
    Stage stage;
    Builder *b;
    Clones clones;
    LIST(Output) outputs; // the wanted tensor first
} Evaluation;

static void add_output(Evaluation *evaluation, Tensor *tensor) {
    Stage *stage = &evaluation->stage;
    LIST_PUSH(&stage->graph_arena, evaluation->outputs, (Output){.tensor = tensor, .offset = stage->result_bytes});
    stage->result_bytes += round_up(view_bytes(&tensor->view), sizeof(int64_t));
}

// A counter that an unrolled loop hands from trip to trip is wanted by every trip, and would be computed from its start
// each time. Only a dense vector is kept, since any other tensor would come back in another layout.
static bool is_worth_keeping(const Tensor *tensor) {
    enum { MOST_ELEMENTS = 256 };
    return tensor->uses.count > 1 && !tensor->producer->op->is_view && tensor->shape.rank <= 1 &&
           tensor_count(tensor) <= MOST_ELEMENTS;
}

static Tensor *evaluated_already(void *context, Tensor *tensor) {
    if (!tensor->data) return NULL;
    Tensor *constant = graph_clone_tensor(((Evaluation *)context)->b->graph, tensor);
    constant->kind = TENSOR_CONSTANT;
    return constant;
}

static void clone_node(void *context, const Node *node) {
    Evaluation *evaluation = context;
    evaluation->b->origin.name = node->origin.name;
    emit_clone(evaluation->b, &evaluation->clones, node);
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        if (output != evaluation->wanted && !output->data && is_worth_keeping(output)) add_output(evaluation, output);
    }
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
    evaluation->b = b;
    add_output(evaluation, evaluation->wanted);
    CloneRule rule = {
        .context = evaluation, .boundary = evaluated_already, .clone_node = clone_node, .ignores_guards = true};
    clone_with_ancestors(b, &evaluation->clones, &rule, evaluation->wanted);
    for (int i = 0; i < evaluation->outputs.count; i++) {
        Output output = evaluation->outputs.items[i];
        emit_host_store(b, clone_of(&evaluation->clones, output.tensor), RESULT_OUTPUT, i);
        b->graph->last->outputs[0]->address = (Address){.slot = SLOT_RESULTS, .offset = output.offset};
    }
    StageWork work = {.stage = &evaluation->stage};
    settle_layouts(b, NULL);
    plan_memory(b, &work);
    check_cost(b, evaluation);
    lower_nodes(b, &work);
}

static Error *run_forward(Executor *executor, Device *cpu, const Stage *stage, void *result) {
    TRY(executor_open(executor, cpu, &stage->executable));
    TRY(device_reserve(cpu, stage->frame_bytes, &executor->slots[SLOT_FRAME]));
    executor->slots[SLOT_RESULTS] = cpu->ops->borrow(cpu, result);
    executor_run(executor, &stage->programs[PHASE_FORWARD]);
    device_finish(cpu);
    return device_take_fault(cpu);
}

static Error *run_once(const Stage *stage, void *result) {
    Device *cpu = NULL;
    Executor executor = {0};
    TRY(host_device_create(1, &cpu));
    Error *error = run_forward(&executor, cpu, stage, result);
    executor_close(&executor);
    device_destroy(cpu);
    return error;
}

static void keep_value(Tensor *tensor, const void *value) {
    tensor->data = arena_copy(tensor->graph->arena, value, (size_t)view_bytes(&tensor->view));
}

Error *evaluate_into_pages(Tensor *tensor, Pages *value) {
    Evaluation evaluation = {.wanted = tensor, .stage.executable.slot_count = SLOT_FIRST_NAMED};
    Stage *stage = &evaluation.stage;
    Graph *graph = graph_new(&stage->graph_arena, "constant", NULL);
    graph->evaluator = graph_outermost(tensor->graph)->evaluator;
    Error *error = builder_run(graph, compile_evaluation, &evaluation);
    if (!error) error = pages_reserve(value, (size_t)stage->result_bytes);
    if (!error) error = run_once(stage, value->data);
    if (error) {
        pages_release(value);
    } else {
        for (int i = 1; i < evaluation.outputs.count; i++)
            keep_value(evaluation.outputs.items[i].tensor, (char *)value->data + evaluation.outputs.items[i].offset);
    }
    stage_free(stage);
    return error;
}

Error *evaluate_on_cpu(Tensor *tensor) {
    const Tensor *source = tensor; // a reshape leaves the row-major value as it is
    while (!source->data && source->producer->op == &op_reshape) source = source->producer->inputs[0];
    tensor->data = source->data;
    if (tensor->data) return NULL;
    Pages value = {0};
    TRY(evaluate_into_pages(tensor, &value));
    keep_value(tensor, value.data);
    pages_release(&value);
    return NULL;
}
