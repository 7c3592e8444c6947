#include "orchestrator/infer/runner.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/kernels/random.h"

static int usable_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

Error *runner_open(Runner *runner, const Model *model, int threads, bool runs_often) {
    *runner = (Runner){.model = model,
                       .threads = threads ? threads : usable_cores(),
                       .runs_often = runs_often,
                       .weights = allocate((size_t)model->parameters.count, sizeof(Pages)),
                       .device_weights = allocate((size_t)model->parameters.count, sizeof(DevicePointer))};
    return device_create(DEVICE_CPU, 0, runner->threads, &runner->device);
}

void runner_close(Runner *runner) {
    if (!runner->model) return;
    device_destroy(runner->device);
    for (int i = 0; i < runner->model->parameters.count; i++) pages_release(&runner->weights[i]);
    free(runner->weights);
    free(runner->device_weights);
    *runner = (Runner){0};
}

Error *runner_restart(Runner *runner) {
    Device *fresh = NULL;
    TRY(device_create(DEVICE_CPU, 0, runner->threads, &fresh));
    device_destroy(runner->device);
    runner->device = fresh;
    memset(runner->device_weights, 0, (size_t)runner->model->parameters.count * sizeof(DevicePointer));
    runner->settings = runner->frame = runner->streams = runner->results = (Area){0};
    return NULL;
}

static int64_t weight_bytes(const Runner *runner, int parameter) {
    return float_bytes(shape_count(runner->model->parameters.items[parameter].value.shape));
}

Error *runner_reserve_weight(Runner *runner, int parameter, float **values) {
    TRY(pages_reserve(&runner->weights[parameter], (size_t)weight_bytes(runner, parameter)));
    *values = runner->weights[parameter].data;
    return NULL;
}

Error *runner_read_weight(Runner *runner, int parameter, const TensorRef *value) {
    float *floats;
    TRY(runner_reserve_weight(runner, parameter, &floats));
    return tensor_ref_read(value, 0, shape_count(value->shape), DTYPE_F32, floats);
}

static void send_weight(Runner *runner, int parameter) {
    Mirror weight = {runner->device_weights[parameter], runner->weights[parameter].data};
    mirror_upload(runner->device, weight, weight_bytes(runner, parameter));
    if (runner->runs_often) device_freeze(runner->device, weight.device, weight_bytes(runner, parameter));
}

void runner_renew_weights(Runner *runner) {
    for (int i = 0; i < runner->model->parameters.count; i++)
        if (runner->device_weights[i].buffer) send_weight(runner, i);
    device_finish(runner->device);
}

static Error *upload_weight(Runner *runner, int parameter) {
    Mirror weight;
    if (!runner->weights[parameter].data)
        TRY(runner_read_weight(runner, parameter, &runner->model->parameters.items[parameter].value));
    TRY(mirror_around(runner->device, runner->weights[parameter].data, weight_bytes(runner, parameter), &weight));
    runner->device_weights[parameter] = weight.device;
    send_weight(runner, parameter);
    return NULL;
}

static Error *bind_weights(Runner *runner, Forward *forward) {
    for (int i = 0; i < runner->model->parameters.count; i++) {
        if (!forward->compiled.parameters[i].on_stage[0]) continue;
        if (!runner->device_weights[i].buffer) TRY(upload_weight(runner, i));
        forward->executor.slots[variable_slot(i)] = runner->device_weights[i];
    }
    return NULL;
}

// A device keeps what it has reserved, so an area at least doubles.
static Error *make_room(Device *device, Area *area, int64_t bytes) {
    if (area->mirror.host && bytes <= area->bytes) return NULL;
    Area larger = {.bytes = max64(bytes, 2 * area->bytes)};
    TRY(mirror_reserve(device, larger.bytes, &larger.mirror));
    *area = larger;
    return NULL;
}

static Error *load_program(Runner *runner, Forward *forward) {
    const Stage *stage = &forward->stage;
    TRY(executor_open(&forward->executor, runner->device, &stage->executable));
    TRY(make_room(runner->device, &runner->settings, sizeof(MicroBatchSettings)));
    TRY(make_room(runner->device, &runner->frame, stage->frame_bytes));
    TRY(make_room(runner->device, &runner->streams, stage->stream_bytes));
    TRY(make_room(runner->device, &runner->results, stage->result_bytes));
    return bind_weights(runner, forward);
}

Error *runner_compile(Runner *runner, const GraphRequest *request, Forward *forward) {
    StageOptions options = {.in_place = true, .outline = true, .verify = request->verify};
    *forward = (Forward){0};
    TRY(compile_model(runner->model, request, &forward->compiled));
    TRY(compile_place(&forward->compiled, &(Placement){.stages = 1}));
    TRY(compile_stage(&forward->compiled, &options, &forward->stage));
    stage_free_graph(&forward->stage);
    compiled_free_graph(&forward->compiled);
    Error *error = load_program(runner, forward);
    device_finish(runner->device); // the uploads read the program, which its owner may free next
    return error_wrap(error, "%s", runner->model->file->path);
}

void forward_free(Forward *forward) {
    executor_close(&forward->executor);
    stage_free(&forward->stage);
    compiled_free(&forward->compiled);
}

void *runner_input(const Runner *runner, const Forward *forward, int input) {
    int64_t offset = forward->stage.stream_offsets[input];
    return offset < 0 ? NULL : mirror_at(runner->streams.mirror, offset).host;
}

bool runner_lend_input(Runner *runner, const Forward *forward, const void *values) {
    Device *device = runner->device;
    if (runner->model->inputs.count != 1 || forward->stage.stream_offsets[0] != 0 || !device->ops->borrow) return false;
    runner->lent = device->ops->borrow(device, (void *)values); // programs never write to a stream
    return true;
}

Error *runner_run(Runner *runner, Forward *forward, int64_t first_sample) {
    Device *device = runner->device;
    DevicePointer *slots = forward->executor.slots;
    MicroBatchSettings *settings = runner->settings.mirror.host;
    settings->random[RANDOM_FIRST_SAMPLE] = first_sample;
    slots[SLOT_SETTINGS] = runner->settings.mirror.device;
    slots[SLOT_FRAME] = runner->frame.mirror.device;
    slots[SLOT_STREAMS] = runner->lent.buffer ? runner->lent : runner->streams.mirror.device;
    runner->lent = (DevicePointer){0};
    slots[SLOT_RESULTS] = runner->results.mirror.device;
    mirror_upload(device, runner->settings.mirror, sizeof *settings);
    mirror_upload(device, runner->streams.mirror, forward->stage.stream_bytes);
    executor_run(&forward->executor, &forward->stage.programs[PHASE_FORWARD]);
    mirror_download(device, runner->results.mirror, forward->stage.result_bytes);
    device_finish(device);
    return device_take_fault(device);
}

void runner_warm_up(Runner *runner, Forward *forward) {
    memset(runner->streams.mirror.host, 0, (size_t)forward->stage.stream_bytes);
    error_free(runner_run(runner, forward, 0)); // zeros need not be valid inputs
}

DType output_type(const Model *model, const Result *result) {
    const Onnx__TypeProto *type = model->file->model->graph->output[result->index]->type;
    DType stated = result->declared;
    if (type && type->tensor_type) error_free(onnx_dtype(type->tensor_type->elem_type, &stated));
    return dtype_computed(stated) == result->dtype ? stated : result->declared;
}
