#include "tests/support/rig.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/kernels/accumulate.h"
#include "tests/support/onnx_text.h"

static GraphRequest request_for(const Rig *rig) {
    static const LossSpec own_loss = {LOSS_OUTPUT, .weight = 1},
                          distance = {LOSS_MSE, .target = "(target)", .weight = 1};
    const Model *model = &rig->model;
    StreamInput *streams = ARENA_NEW(test_arena(), StreamInput, model->inputs.count + 1);
    for (int i = 0; i < model->inputs.count; i++)
        streams[i] = (StreamInput){model->inputs.items[i].name, model->inputs.items[i].shape};
    bool *trainable = ARENA_NEW(test_arena(), bool, model->parameters.count);
    for (int i = 0; i < model->parameters.count; i++)
        trainable[i] = !NAME_IS(model->parameters.items[i].name, "const*");
    GraphRequest request = {.mode = rig->setup.mode,
                            .samples = 1,
                            .streams = streams,
                            .stream_count = model->inputs.count,
                            .losses = &own_loss,
                            .loss_count = 1,
                            .trainable = trainable,
                            .anchors = rig->setup.anchors,
                            .anchor_count = RIG_ANCHORS,
                            .verify = true};
    if (rig->setup.second_loss) {
        LossSpec both[] = {own_loss, {.kind = LOSS_OUTPUT, .output = rig->setup.second_loss, .weight = 1}};
        request.losses = arena_copy(test_arena(), both, sizeof both);
        request.loss_count = COUNT_OF(both);
    }
    if (!rig->setup.fits_target) return request;
    streams[request.stream_count++].name = distance.target;
    request.losses = &distance;
    request.anchors = model->outputs.items;
    request.anchor_count = 1;
    return request;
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

// Zeros of exactly that size, so that the sanitizer sees an overrun.
static void *add_buffer(Rig *rig, int64_t bytes) {
    void *buffer = allocate((size_t)bytes, 1);
    LIST_PUSH(test_arena(), rig->buffers, buffer);
    return buffer;
}

// Full of NaN, so that a read of what nothing wrote shows.
static void *poisoned(void *buffer, int64_t bytes) { return memset(buffer, 0xFF, (size_t)bytes); }
static void *add_poisoned(Rig *rig, int64_t bytes) { return poisoned(add_buffer(rig, bytes), bytes); }

static void *fed_streams(Rig *rig, const Stage *stage) {
    char *streams = add_poisoned(rig, stage->stream_bytes);
    for (int i = 0; i < rig->compiled.request.stream_count; i++) {
        const StreamUse *use = &rig->compiled.streams[i];
        for (int64_t j = 0; j < shape_count(use->shape) && stage->stream_offsets[i] >= 0; j++)
            dtype_convert(streams + stage->stream_offsets[i] + j * dtype_size(use->dtype), use->dtype,
                          &(int64_t){j % 2 ? j + 1 : -j - 1}, DTYPE_I64, 1);
    }
    return streams;
}

static Error *open_stage(Rig *rig, int index) {
    const Stage *stage = &rig->stages[index];
    TRY(executor_open(&rig->executors[index], rig->device, &stage->executable));
    void **slots = rig->slots[index] = ARENA_NEW(test_arena(), void *, stage->executable.slot_count);
    slots[SLOT_FRAME] = add_poisoned(rig, stage->frame_bytes);
    slots[SLOT_SCRATCH] = add_buffer(rig, stage->scratch_bytes);
    slots[SLOT_RESULTS] = add_poisoned(rig, stage->result_bytes);
    slots[SLOT_STREAMS] = fed_streams(rig, stage);
    MicroBatchSettings *settings = slots[SLOT_SETTINGS] = add_buffer(rig, sizeof *settings + sizeof(float[2]));
    settings->loss_weights[0] = 1;
    settings->loss_weights[1] = 0.25F;
    for (Direction direction = 0; direction < DIRECTION_COUNT; direction++)
        rig->outboxes[index][direction] = add_poisoned(rig, stage->outbox_bytes[direction]);
    for (int i = 0; i < rig->model.parameters.count; i++) {
        const TensorRef *value = &rig->model.parameters.items[i].value;
        int64_t count = shape_count(value->shape);
        for (int slot = variable_slot(i); slot < variable_slot(i + 1); slot++)
            slots[slot] = add_buffer(rig, count * (int64_t)sizeof(float));
        TRY(tensor_ref_read(value, 0, count, DTYPE_F32, slots[variable_slot(i)]));
    }
    return NULL;
}

Error *rig_open(Rig *rig, const char *text, RigSetup setup) {
    TRY(rig_compile(rig, text, setup));
    TRY(cpu_device_create(1, NULL, &rig->device));
    for (int i = 0; i < rig->setup.stages; i++) TRY(open_stage(rig, i));
    return NULL;
}

static void bind_shortcuts(const Stage *stage, void **slots) {
    const MicroBatchSettings *settings = slots[SLOT_SETTINGS];
    for (int i = 0; i < stage->shortcuts.count; i++) {
        Shortcut shortcut = stage->shortcuts.items[i];
        void *aside = (char *)slots[shortcut.fallback.slot] + shortcut.fallback.offset;
        slots[shortcut.slot] = settings->accumulation[ACCUMULATION_COUNT] ? aside : slots[shortcut.gradient_slot];
    }
}

// Each stage's message goes to the next one that runs.
Error *rig_run_phase(Rig *rig, Phase phase) {
    Direction direction = phase == PHASE_FORWARD ? TOWARD_LOSS : TOWARD_INPUT;
    void *message = NULL;
    for (int i = 0; i < rig->setup.stages; i++) {
        int stage = direction == TOWARD_LOSS ? i : rig->setup.stages - 1 - i;
        void **slots = rig->slots[stage];
        slots[SLOT_INBOX] = message;
        slots[SLOT_OUTBOX] = message =
            poisoned(rig->outboxes[stage][direction], rig->stages[stage].outbox_bytes[direction]);
        poisoned(slots[SLOT_SCRATCH], rig->stages[stage].scratch_bytes);
        bind_shortcuts(&rig->stages[stage], slots);
        Executor *executor = &rig->executors[stage];
        for (int slot = SLOT_CONSTANTS + 1; slot < executor->executable->slot_count; slot++)
            executor->slots[slot] = rig->device->ops->borrow(rig->device, slots[slot]);
        executor_run(executor, &rig->stages[stage].programs[phase]);
        TRY(device_take_fault(rig->device));
    }
    return NULL;
}

void rig_run(Rig *rig, const char *text, RigSetup setup) {
    assert_ok(error_wrap(rig_open(rig, text, setup), "%s", text));
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(rig_run_phase(rig, phase));
}

void rig_run_again(Rig *rig) {
    for (int i = 0; i < rig->setup.stages; i++) {
        MicroBatchSettings *settings = rig->slots[i][SLOT_SETTINGS];
        settings->accumulation[ACCUMULATION_COUNT] = 1;
        settings->loss_weights[0] = 0.3F;
    }
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(rig_run_phase(rig, phase));
}

void rig_close(Rig *rig) {
    for (int i = 0; i < RIG_STAGES; i++) executor_close(&rig->executors[i]);
    device_destroy(rig->device);
    for (int i = 0; i < rig->buffers.count; i++) free(rig->buffers.items[i]);
    for (int i = 0; i < RIG_STAGES; i++) stage_free(&rig->stages[i]);
    compiled_free(&rig->compiled);
    model_close(&rig->model);
}

TensorRef rig_tensor(const Rig *rig, const Result *result) {
    cr_assert_not_null(result);
    const char *results = rig->slots[result->stage][SLOT_RESULTS];
    return (TensorRef){result->dtype, result->shape, results + result->offset};
}

static void add_values(Text *text, const char *data, DType dtype, Shape shape) {
    for (int64_t i = 0; i < shape_count(shape); i++) {
        double value;
        dtype_convert(&value, DTYPE_F64, data + i * dtype_size(dtype), dtype, 1);
        text_add(text, "%s%.9g", text->length ? " " : "", value);
    }
}

const char *rig_values(const Rig *rig, const Result *result) {
    TensorRef tensor = rig_tensor(rig, result);
    Text text = {0};
    add_values(&text, tensor.data, tensor.dtype, tensor.shape);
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
        int stage = rig->compiled.parameters[i].gradient_stage[GRADIENT_DENSE];
        if (stage < 0) continue;
        add_values(&text, rig->slots[stage][gradient_slot(i, GRADIENT_DENSE)], DTYPE_F32,
                   rig->model.parameters.items[i].value.shape);
    }
    return kept_text(&text);
}
