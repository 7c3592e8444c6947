#include "tests/support/rig.h"

#include <string.h>

#include "tests/support/onnx_text.h"

static GraphRequest request_for(const Rig *rig) {
    static const LossSpec loss = {LOSS_OUTPUT};
    const Model *model = &rig->model;
    Feed *feeds = ARENA_NEW(test_arena(), Feed, model->inputs.count);
    for (int i = 0; i < model->inputs.count; i++)
        feeds[i] = (Feed){model->inputs.items[i].name, model->inputs.items[i].shape};
    bool *trainable = ARENA_NEW(test_arena(), bool, model->parameters.count);
    for (int i = 0; i < model->parameters.count; i++) trainable[i] = true;
    return (GraphRequest){rig->setup.mode,    1,           feeds,         model->inputs.count, &loss, trainable,
                          rig->setup.anchors, RIG_ANCHORS, .verify = true};
}

// Parsing draws the weights that the text leaves open, so each text is parsed once.
static const char *model_file(const char *text) {
    static Table paths;
    if (!table_get(&paths, text))
        table_put(test_arena(), &paths, text,
                  (char *)test_model(arena_format(test_arena(), "rig-%zu.onnx", paths.count), text));
    return table_get(&paths, text);
}

Error *rig_compile(Rig *rig, const char *text, RigSetup setup) {
    setup.stages = max_int(setup.stages, 1);
    setup.options.verify = true;
    *rig = (Rig){setup};
    TRY(model_open(model_file(text), &rig->model));
    GraphRequest request = request_for(rig);
    TRY(compile_model(&rig->model, &request, &rig->compiled));
    TRY(compile_place(&rig->compiled, &(Placement){setup.stages}));
    for (; setup.options.stage < setup.stages; setup.options.stage++)
        TRY(compile_stage(&rig->compiled, &setup.options, &rig->stages[setup.options.stage]));
    return NULL;
}

// Full of NaN, so that a read of what nothing wrote shows.
static void *poisoned(int64_t bytes) {
    return memset(arena_allocate(test_arena(), (size_t)bytes), 0xFF, (size_t)bytes);
}

static void *fed_streams(const Rig *rig, const Stage *stage) {
    char *streams = poisoned(stage->stream_bytes);
    for (int i = 0; i < rig->model.inputs.count; i++) {
        const StreamUse *use = &rig->compiled.streams[i];
        for (int64_t j = 0; j < shape_count(use->shape) && stage->stream_offsets[i] >= 0; j++)
            dtype_convert(streams + stage->stream_offsets[i] + j * dtype_size(use->dtype), use->dtype,
                          &(int64_t){j % 2 ? j + 1 : -j - 1}, DTYPE_I64, 1);
    }
    return streams;
}

static void bind_slots(const Rig *rig, const Stage *stage, void **slots) {
    slots[SLOT_FRAME] = poisoned(stage->frame_bytes);
    slots[SLOT_SCRATCH] = poisoned(stage->scratch_bytes);
    slots[SLOT_RESULTS] = poisoned(stage->result_bytes);
    slots[SLOT_STREAMS] = fed_streams(rig, stage);
    StepSettings *settings = slots[SLOT_SETTINGS] = arena_allocate(test_arena(), sizeof *settings + sizeof(float));
    settings->loss_weights[0] = 1;
    for (int i = 0; i < rig->model.parameters.count; i++) {
        const TensorRef *value = &rig->model.parameters.items[i].value;
        for (int slot = variable_slot(i); slot < variable_slot(i + 1); slot++)
            slots[slot] = ARENA_NEW(test_arena(), float, shape_count(value->shape));
        assert_ok(tensor_ref_read(value, 0, shape_count(value->shape), DTYPE_F32, slots[variable_slot(i)]));
    }
}

// Each stage's message goes to the next one that runs.
static void run_phase(Rig *rig, Phase phase) {
    Direction direction = phase == PHASE_FORWARD ? TOWARD_LOSS : TOWARD_INPUT;
    void *message = NULL;
    for (int i = 0; i < rig->setup.stages; i++) {
        int stage = direction == TOWARD_LOSS ? i : rig->setup.stages - 1 - i;
        void **slots = rig->executors[stage].slots;
        slots[SLOT_INBOX] = message;
        slots[SLOT_OUTBOX] = message = poisoned(rig->stages[stage].outbox_bytes[direction]);
        slots[SLOT_SCRATCH] = poisoned(rig->stages[stage].scratch_bytes);
        assert_ok(executor_run(&rig->executors[stage], phase));
    }
}

void rig_run(Rig *rig, const char *text, RigSetup setup) {
    assert_ok(error_wrap(rig_compile(rig, text, setup), "%s", text));
    assert_ok(cpu_device_create(1, NULL, &rig->device));
    for (int i = 0; i < rig->setup.stages; i++) {
        assert_ok(executor_open(&rig->executors[i], rig->device, &rig->stages[i].executable));
        bind_slots(rig, &rig->stages[i], rig->executors[i].slots);
    }
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) run_phase(rig, phase);
}

void rig_close(Rig *rig) {
    for (int i = 0; i < RIG_STAGES; i++) executor_close(&rig->executors[i]);
    device_destroy(rig->device);
    for (int i = 0; i < RIG_STAGES; i++) stage_free(&rig->stages[i]);
    compiled_free(&rig->compiled);
    model_close(&rig->model);
}

const char *kept_text(Text *text) {
    const char *chars = arena_format(test_arena(), "%s", text_chars(text));
    text_free(text);
    return chars;
}

static void add_values(Text *text, const char *data, DType dtype, Shape shape) {
    for (int64_t i = 0; i < shape_count(shape); i++) {
        double value;
        dtype_convert(&value, DTYPE_F64, data + i * dtype_size(dtype), dtype, 1);
        text_add(text, "%s%.9g", text->length ? " " : "", value);
    }
}

const char *rig_values(const Rig *rig, const Result *result) {
    cr_assert_not_null(result);
    Text text = {0};
    add_values(&text, (char *)rig->executors[result->stage].slots[SLOT_RESULTS] + result->offset, result->dtype,
               result->shape);
    return kept_text(&text);
}

const char *rig_named(const Rig *rig, const char *name) {
    const Result *result = NULL;
    for (int i = 0; i < rig->model.outputs.count; i++)
        if (!strcmp(rig->model.outputs.items[i], name)) result = compiled_result(&rig->compiled, RESULT_OUTPUT, i);
    for (int i = 0; i < RIG_ANCHORS && rig->setup.anchors[i]; i++)
        if (!strcmp(rig->setup.anchors[i], name)) result = compiled_result(&rig->compiled, RESULT_ANCHOR, i);
    return rig_values(rig, result);
}

const char *rig_training_values(const Rig *rig) {
    Text text = {0};
    text_add(&text, "%s", rig_values(rig, compiled_result(&rig->compiled, RESULT_LOSS, 0)));
    for (int i = 0; i < rig->model.parameters.count; i++) {
        int stage = rig->compiled.parameters[i].gradient_stage[TREE_DENSE];
        if (stage < 0) continue;
        add_values(&text, rig->executors[stage].slots[gradient_slot(i, TREE_DENSE)], DTYPE_F32,
                   rig->model.parameters.items[i].value.shape);
    }
    return kept_text(&text);
}

Nodes nodes_of(const Graph *graph, const char *op) {
    Nodes nodes = {0};
    FOR_NODES (node, graph)
        if (!strcmp(node->op->name, op)) LIST_PUSH(test_arena(), nodes, node);
    return nodes;
}

Node *node_named(const Graph *graph, const char *name) {
    Node *node = graph->first;
    while (node && (node->op->is_view || strcmp(node->origin.name, name) != 0)) node = node->next;
    cr_assert_not_null(node, "no node is named %s", name);
    return node;
}

const char *ops_in_order(const Graph *graph) {
    Text text = {0};
    FOR_NODES (node, graph) text_add(&text, "%s%s", node->previous ? " " : "", node->op->name);
    return kept_text(&text);
}

void start_over(Builder *b) {
    *b = (Builder){graph_new(test_arena(), "main", NULL), .origin = {"", .stage = -1, .site_stage = -1},
                   .escape = b->escape};
}

Tensor *named_leaf(Builder *b, TensorKind kind, const char *name, Shape shape) {
    return named(name, graph_add_tensor(b->graph, kind, DTYPE_F32, shape));
}

Tensor *named(const char *name, Tensor *tensor) {
    assert_ok(graph_name_tensor(tensor, name));
    if (tensor->producer) tensor->producer->origin.name = name;
    return tensor;
}
