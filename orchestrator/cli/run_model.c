#include "orchestrator/cli/run_model.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/npy.h"
#include "base/tensor_files.h"
#include "compiler/onnx/coverage.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/infer/runner.h"
#include "orchestrator/plan/weight_warnings.h"

typedef struct Run {
    Arena arena;
    Model model;
    StreamInput *streams; // by the model's inputs, like `values`
    TensorRef *values;
    const char **output_paths;
    Runner runner;
    Forward forward;
    LIST(Pages) memory;
} Run;

// The memory lasts as long as the run.
static Error *reserve(Run *run, int64_t bytes, void **data) {
    Pages pages = {0};
    TRY(pages_reserve(&pages, (size_t)bytes));
    LIST_PUSH(&run->arena, run->memory, pages);
    *data = pages.data;
    return NULL;
}

static Error *convert(Run *run, TensorRef *tensor, DType dtype) {
    if (tensor->dtype == dtype) return NULL;
    void *converted = NULL;
    TRY(reserve(run, shape_count(tensor->shape) * dtype_size(dtype), &converted));
    TRY(tensor_ref_read(tensor, 0, shape_count(tensor->shape), dtype, converted));
    *tensor = (TensorRef){dtype, tensor->shape, converted};
    return NULL;
}

// Both a name and a path may hold '=', so the longest name that fits wins. NULL where none does.
static const char *input_named_in(const Onnx__GraphProto *graph, const char *argument) {
    const char *found = NULL;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = graph->input[i]->name;
        size_t length = strlen(name);
        if (strncmp(argument, name, length) != 0 || argument[length] != '=') continue;
        if (!found || length > strlen(found)) found = name;
    }
    return found;
}

static Error *unknown_input(Run *run, const char *argument) {
    int length = (int)strcspn(argument, "=");
    if (!argument[length]) return error_input("it needs the form NAME=FILE");
    Nearest nearest = {arena_format(&run->arena, "%.*s", length, argument)};
    for (int i = 0; i < run->model.inputs.count; i++) nearest_offer(&nearest, run->model.inputs.items[i].name);
    if (!nearest.best) return error_input("the model takes no input; leave it out");
    return error_input("the model has no input \"%s\"%s", nearest.typed, nearest_hint(&nearest).chars);
}

static Error *load_tensor(Arena *arena, const char *path, TensorRef *tensor) {
    const char *extension = strrchr(path, '.');
    if (extension && !strcasecmp(extension, ".npy")) return npy_load(arena, path, tensor);
    if (extension && !strcasecmp(extension, ".pb")) return onnx_tensor_load(arena, path, tensor);
    return error_input("\"%s\" is neither a .npy nor a .pb file", path);
}

// .npy has no bfloat16.
static DType npy_type(DType dtype) { return dtype == DTYPE_BF16 ? DTYPE_F32 : dtype; }

static Error *check_fit(const ModelInput *input, const TensorRef *value) {
    if (value->dtype != input->dtype && value->dtype != npy_type(input->dtype))
        return error_input("the file holds %s, and the model takes %s; save it as %s", dtype_name(value->dtype),
                           dtype_name(input->dtype), dtype_name(npy_type(input->dtype)));
    bool fits = input->shape.rank == value->shape.rank;
    for (int i = 0; i < input->shape.rank && fits; i++)
        fits = input->shape.dims[i] < 0 || input->shape.dims[i] == value->shape.dims[i];
    if (fits || !input->has_shape) return NULL;
    return error_input("the file's shape is %s, and the model takes %s, where -1 is any size",
                       shape_text(value->shape).chars, shape_text(input->shape).chars);
}

static Error *read_input(Run *run, const char *argument) {
    const char *name = input_named_in(run->model.file->model->graph, argument);
    if (!name) return unknown_input(run, argument);
    TRY(model_override_default(&run->model, name));
    int index = model_input(&run->model, name);
    const ModelInput *input = &run->model.inputs.items[index];
    if (run->streams[index].name) return error_input("\"%s\" is given twice; leave one out", input->name);
    TensorRef *value = &run->values[index];
    TRY(load_tensor(&run->arena, argument + strlen(input->name) + 1, value));
    TRY(check_fit(input, value));
    TRY(convert(run, value, input->dtype));
    bool may_decide_shapes = !dtype_is_float(value->dtype) || shape_count(value->shape) <= SHAPE_DECIDING_ELEMENTS;
    run->streams[index] = (StreamInput){input->name, value->shape, may_decide_shapes ? value : NULL};
    return NULL;
}

static Error *read_inputs(Run *run, const char *const *arguments, int count) {
    size_t most_inputs = run->model.file->model->graph->n_input; // with those that have a default
    run->streams = ARENA_NEW(&run->arena, StreamInput, most_inputs);
    run->values = ARENA_NEW(&run->arena, TensorRef, most_inputs);
    for (int i = 0; i < count; i++) TRY(error_wrap(read_input(run, arguments[i]), "--input %s", arguments[i]));
    for (int i = 0; i < run->model.inputs.count; i++) {
        const char *name = run->model.inputs.items[i].name;
        if (!run->streams[i].name)
            return error_input("%s: the input \"%s\" is missing; add --input %s=FILE", run->model.file->path, name,
                               name);
    }
    return NULL;
}

static Error *execute(Run *run) {
    GraphRequest request = {MODE_RUN, .samples = 1, .streams = run->streams, .stream_count = run->model.inputs.count,
                            .verify = verification_is_on()};
    TRY(runner_open(&run->runner, &run->model, 0, false));
    TRY(runner_compile(&run->runner, &request, &run->forward));
    for (int i = 0; i < run->model.inputs.count; i++) {
        const TensorRef *value = &run->values[i];
        void *place = runner_input(&run->runner, &run->forward, i);
        if (place) TRY(tensor_ref_read(value, 0, shape_count(value->shape), dtype_computed(value->dtype), place));
    }
    return error_wrap(runner_run(&run->runner, &run->forward, 0), "%s", run->model.file->path);
}

static Error *write_output(Run *run, int index) {
    const Result *result = compiled_result(&run->forward.compiled, RESULT_OUTPUT, index);
    TensorRef output = {result->dtype, result->shape, runner_result(&run->runner, result)};
    TRY(convert(run, &output, output_type(&run->model, result)));
    TRY(convert(run, &output, npy_type(output.dtype)));
    return npy_save(run->output_paths[index], output.dtype, output.shape, output.data);
}

static void show_warnings(const Model *model) {
    Warnings warnings = {0};
    warn_of_float64(model, &warnings);
    coverage_warn_of_opset(model, &warnings);
    for (int i = 0; i < warnings.list.count; i++) console_warn(&(Console){.speaks = true}, warnings.list.items[i].line);
    warnings_free(&warnings);
}

static Error *run_steps(Run *run, const char *const *inputs, int input_count, const char *output_folder) {
    run->output_paths =
        paths_for_tensors(&run->arena, output_folder, run->model.outputs.items, run->model.outputs.count);
    TRY(read_inputs(run, inputs, input_count));
    TRY(execute(run));
    TRY(folder_create(output_folder));
    for (int i = 0; i < run->model.outputs.count; i++) TRY(write_output(run, i));
    show_warnings(&run->model);
    return NULL;
}

Error *run_model(const char *model_path, const char *const *inputs, int input_count, const char *output_folder) {
    Run run = {0};
    Error *error = model_open(model_path, &run.model);
    if (!error) error = run_steps(&run, inputs, input_count, output_folder);
    forward_free(&run.forward);
    runner_close(&run.runner);
    for (int i = 0; i < run.memory.count; i++) pages_release(&run.memory.items[i]);
    model_close(&run.model);
    arena_free(&run.arena);
    return error;
}
