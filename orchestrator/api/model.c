// The calls of tutti_model.h.
#include "orchestrator/api/model.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/coverage.h"
#include "compiler/onnx/diagnosis.h"
#include "orchestrator/infer/model_weights.h"
#include "orchestrator/plan/weight_warnings.h"

static void enter(tutti_model *model) {
    pthread_mutex_lock(&model->turn);
    caller_set_aside(&model->caller, model->plain_locale);
}

static tutti_status leave(tutti_model *model, const char *call, Error *error) {
    error_free(model->outcome);
    model->outcome = error_wrap(error, "%s", call);
    tutti_status status = model->outcome ? (tutti_status)model->outcome->status : TUTTI_OK;
    caller_restore(&model->caller);
    pthread_mutex_unlock(&model->turn);
    return status;
}

static tutti_port port_of(const char *name, DType type, Shape row) {
    tutti_port port = {name, nearest_caller_type(type), .axes = (int)row.rank + 1, .shape = {-1},
                       .row_elements = shape_is_valid(row) ? shape_count(row) : -1};
    memcpy(&port.shape[1], row.dims, (size_t)row.rank * sizeof *row.dims);
    return port;
}

static Error *forget_programs(tutti_model *model) {
    for (int i = 0; i < model->prepared_count; i++) row_programs_free(&model->prepared[i].programs);
    model->prepared_count = model->failed_count = 0;
    model->current = NULL;
    return runner_restart(&model->runner);
}

// The weights are in memory, but compiling reads the model's constants from its file.
static Error *check_file_is_as_loaded(const tutti_model *model) {
    const struct stat *then = &model->file_when_loaded;
    struct stat now;
    bool is_same = !stat(model->onnx.file->path, &now) && now.st_ino == then->st_ino && now.st_size == then->st_size &&
                   now.st_mtim.tv_sec == then->st_mtim.tv_sec && now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
    if (is_same) return NULL;
    return error_input("rows of a new shape need %s, which has changed or is no longer at that path; load it again",
                       model->onnx.file->path);
}

static Error *compile_for_input_rows(tutti_model *model) {
    TRY(check_file_is_as_loaded(model));
    if (model->prepared_count + model->failed_count >= MOST_PREPARED) TRY(forget_programs(model));
    Prepared *prepared = &model->prepared[model->prepared_count];
    RowPrograms *programs = &prepared->programs;
    Error *error = row_programs_compile(programs, &model->runner, model->input_rows, &model->warnings);
    if (error) {
        row_programs_free(programs);
        model->failed_count++;
        return error;
    }
    prepared->outputs = ARENA_NEW(&programs->arena, tutti_port, programs->outputs.count);
    for (int i = 0; i < programs->outputs.count; i++) {
        const RowOutput *output = &programs->outputs.items[i];
        prepared->outputs[i] = port_of(model->onnx.outputs.items[output->index], output->type, output->row);
    }
    model->prepared_count++;
    model->current = prepared;
    return NULL;
}

static Error *choose_programs(tutti_model *model) {
    size_t bytes = (size_t)model->onnx.inputs.count * sizeof(Shape);
    for (int i = 0; i < model->prepared_count; i++) {
        if (memcmp(model->prepared[i].programs.input_rows, model->input_rows, bytes) != 0) continue;
        model->current = &model->prepared[i];
        return NULL;
    }
    return compile_for_input_rows(model);
}

static Error *check_first_axis(const Model *onnx, const ModelInput *input) {
    if (!input->has_shape) return NULL;
    if (input->shape.rank &&
        (input->shape.dims[0] < 0 || (input->shape.dims[0] == onnx->fixed_batch && onnx->fixed_batch)))
        return NULL;
    return error_input("%s: the input \"%s\" is %s, and every input needs the same first axis, which counts the rows; "
                       "export the model with one",
                       onnx->file->path, input->name, shape_text(input->shape).chars);
}

// Also notes their shapes in input_rows, as far as the model fixes those.
static Error *list_inputs(tutti_model *model) {
    const Model *onnx = &model->onnx;
    int count = onnx->inputs.count;
    if (!count) return error_input("%s: the model has no input, and so no rows", onnx->file->path);
    model->inputs = ARENA_NEW(&model->arena, tutti_port, count);
    model->input_rows = ARENA_NEW(&model->arena, Shape, count);
    model->input_arrays = ARENA_NEW(&model->arena, RowArray, count);
    model->output_arrays = ARENA_NEW(&model->arena, RowArray, onnx->outputs.count);
    for (int i = 0; i < count; i++) {
        const ModelInput *input = &onnx->inputs.items[i];
        TRY(check_first_axis(onnx, input));
        model->inputs[i] = (tutti_port){input->name, nearest_caller_type(input->dtype), .row_elements = -1};
        if (!input->has_shape) continue;
        model->input_rows[i] = shape_remove(input->shape, 0);
        model->inputs[i] = port_of(input->name, input->dtype, model->input_rows[i]);
    }
    return NULL;
}

static bool has_open_rows(const tutti_model *model) {
    for (int i = 0; i < model->onnx.inputs.count; i++)
        if (model->inputs[i].row_elements < 0) return true;
    return false;
}

static Error *load(tutti_model *model, const char *onnx_file, const char *weights_file, int threads) {
    enum { MOST_THREADS = 1024 };
    Model *onnx = &model->onnx;
    TensorRef *weights;
    if (!onnx_file) return error_input("the model's file name is NULL");
    if (threads < 0 || threads > MOST_THREADS)
        return error_input("%d threads are asked for; give from 1 to %d, or 0 for all cores", threads, MOST_THREADS);
    stat(onnx_file, &model->file_when_loaded); // if this fails, so does the next, with a better message
    TRY(model_open(onnx_file, onnx));
    TRY(error_wrap(model_check_no_cache(onnx), "%s", onnx_file));
    TRY(list_inputs(model));
    TRY(model_weights_find(onnx, weights_file, &model->arena, &model->warnings, &weights));
    TRY(runner_open(&model->runner, onnx, threads, true));
    for (int i = 0; i < onnx->parameters.count; i++) TRY(runner_read_weight(&model->runner, i, &weights[i]));
    warn_of_float64(onnx, &model->warnings);
    coverage_warn_of_opset(onnx, &model->warnings);
    return has_open_rows(model) ? NULL : compile_for_input_rows(model);
}

static tutti_model *model_create(void) {
    tutti_model *model = allocate(1, sizeof *model);
    pthread_mutex_init(&model->turn, NULL);
    model->plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return model;
}

tutti_status tutti_model_load(const char *onnx_file, const char *weights_file, int threads, tutti_model **model) {
    if (!model) return TUTTI_BAD_INPUT;
    *model = model_create();
    enter(*model);
    Error *error = load(*model, onnx_file, weights_file, threads);
    (*model)->is_loaded = !error;
    return leave(*model, __func__, error);
}

Error *model_create_like(const Blueprint *blueprint, int threads, tutti_model **result) {
    tutti_model *model = *result = model_create();
    stat(blueprint->job->model.file, &model->file_when_loaded);
    TRY(blueprint_reopen_model(blueprint, &model->onnx));
    TRY(list_inputs(model));
    TRY(runner_open(&model->runner, &model->onnx, threads, true));
    model->weights = ARENA_NEW(&model->arena, float *, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++) TRY(runner_reserve_weight(&model->runner, i, &model->weights[i]));
    return NULL;
}

Error *model_check_is_like(const tutti_model *model, const Blueprint *blueprint) {
    Error *difference = model->weights ? blueprint_check_weights(blueprint, &model->onnx) : NULL;
    error_free(difference);
    if (model->weights && !difference) return NULL;
    return error_input("the model is no copy of this run's; set it to NULL before the first call");
}

float *const *model_begin_change(tutti_model *model) {
    pthread_mutex_lock(&model->turn);
    return model->weights;
}

Error *model_end_change(tutti_model *model) {
    runner_renew_weights(&model->runner);
    Error *error = model->is_loaded || has_open_rows(model) ? NULL : compile_for_input_rows(model);
    model->is_loaded = !error;
    pthread_mutex_unlock(&model->turn);
    return error;
}

void tutti_model_free(tutti_model *model) {
    if (!model) return;
    for (int i = 0; i < model->prepared_count; i++) row_programs_free(&model->prepared[i].programs);
    runner_close(&model->runner);
    model_close(&model->onnx);
    warnings_free(&model->warnings);
    error_free(model->outcome);
    arena_free(&model->arena);
    freelocale(model->plain_locale);
    pthread_mutex_destroy(&model->turn);
    free(model);
}

const tutti_port *tutti_model_input(tutti_model *model, int index) {
    bool exists = model && model->is_loaded && index >= 0 && index < model->onnx.inputs.count;
    return exists ? &model->inputs[index] : NULL;
}

const tutti_port *tutti_model_output(tutti_model *model, int index) {
    if (!model) return NULL;
    pthread_mutex_lock(&model->turn);
    const Prepared *current = model->current;
    bool exists = current && index >= 0 && index < current->programs.outputs.count;
    const tutti_port *port = exists ? &current->outputs[index] : NULL;
    pthread_mutex_unlock(&model->turn);
    return port;
}

static Error *prepare(tutti_model *model, const tutti_array *inputs, int input_count, int64_t *rows) {
    if (!model->is_loaded) return error_input("the model is not loaded; check the status of tutti_model_load");
    TRY(model_take_inputs(model, inputs, input_count, rows));
    return choose_programs(model);
}

tutti_status tutti_model_prepare(tutti_model *model, const tutti_array *inputs, int input_count) {
    if (!model) return TUTTI_BAD_INPUT;
    int64_t rows;
    enter(model);
    return leave(model, __func__, prepare(model, inputs, input_count, &rows));
}

tutti_status tutti_model_run(tutti_model *model, const tutti_array *inputs, int input_count,
                             const tutti_buffer *outputs, int output_count) {
    if (!model) return TUTTI_BAD_INPUT;
    int64_t rows = 0;
    enter(model);
    Error *error = prepare(model, inputs, input_count, &rows);
    if (!error) error = model_check_values(model, rows);
    if (!error) error = model_take_outputs(model, outputs, output_count, rows);
    if (!error)
        error = row_programs_run(&model->current->programs, &model->runner, rows, model->input_arrays,
                                 model->output_arrays);
    return leave(model, __func__, error);
}

const char *tutti_model_message(const tutti_model *model) {
    if (!model) return "the model is NULL; tutti_model_load makes one";
    return model->outcome ? model->outcome->message : "";
}

const char *tutti_model_next_warning(tutti_model *model) {
    if (!model) return NULL;
    pthread_mutex_lock(&model->turn);
    bool has_more = model->warnings_given < model->warnings.list.count;
    const char *line = has_more ? model->warnings.list.items[model->warnings_given++].line : NULL;
    pthread_mutex_unlock(&model->turn);
    return line;
}
