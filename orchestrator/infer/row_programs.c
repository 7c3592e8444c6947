#include "orchestrator/infer/row_programs.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/analysis/objective.h"
#include "orchestrator/plan/blueprint.h"

// Programs take 1, 3, 12, 48, ... rows. From 12 on, those fill the tiles of a product. With fewer than 3, the analysis
// could not tell a shift along the rows from a loop over them.
enum { FEW_ROWS = 3, GROWTH = 4, MOST_ROWS = 3072 };

typedef struct Work {
    RowPrograms *all;
    Runner *runner;
    const Model *model;
} Work;

static GraphRequest request_for(const Work *work, int64_t rows) {
    StreamInput *streams = ARENA_NEW(&work->all->arena, StreamInput, work->model->inputs.count);
    for (int i = 0; i < work->model->inputs.count; i++)
        streams[i] = (StreamInput){work->model->inputs.items[i].name, shape_insert(work->all->input_rows[i], 0, rows)};
    return (GraphRequest){MODE_PREDICT, .samples = rows, .streams = streams, .stream_count = work->model->inputs.count,
                          .verify = verification_is_on()};
}

static Error *check_rows_stay_apart(const Work *work, int64_t rows) {
    GraphRequest request = request_for(work, rows);
    Objective objective;
    TRY(objective_examine(work->model, &request, (SampleReader){0}, &work->all->arena, &objective));
    const char *node = objective.mixing_node ? objective.mixing_node : objective.batch_norm;
    if (!node) return NULL;
    return error_input("%s: node \"%s\" lets the rows affect each other, so a row's result would depend on the rows "
                       "that are run with it; export the model with a further first axis, whose rows are whole batches",
                       work->model->file->path, node);
}

// An output may have several entries of its first axis for each row, as the flattened logits of a sequence do.
static bool find_row(const Result *result, int64_t rows, Shape *row) {
    if (!result || !result->shape.rank || result->shape.dims[0] % rows) return false;
    *row = result->shape;
    row->dims[0] /= rows;
    if (row->dims[0] == 1) *row = shape_remove(*row, 0);
    return true;
}

// `larger` is the model for more rows, which shows whether a first axis counts the rows or only happens to fit them.
static bool has_rows(const Compiled *compiled, const Compiled *larger, int output, Shape *row) {
    if (!find_row(compiled_result(compiled, RESULT_OUTPUT, output), compiled->request.samples, row)) return false;
    Shape other;
    return find_row(compiled_result(larger, RESULT_OUTPUT, output), larger->request.samples, &other) &&
           shape_equal(*row, other);
}

static Error *list_outputs(const Work *work, const Compiled *compiled, const Compiled *larger, Warnings *warnings) {
    const Model *model = work->model;
    for (int i = 0; i < model->outputs.count; i++) {
        const char *name = model->outputs.items[i], *refusal = table_get(&compiled->refused_outputs, name);
        RowOutput output = {.index = i};
        if (refusal || !has_rows(compiled, larger, i, &output.row)) {
            warnings_add(warnings, WARNING_UNWRITTEN_OUTPUT, "the output \"%s\" is left out: %s", name,
                         refusal ? refusal : "its first axis does not count the rows");
            continue;
        }
        output.type = output_type(model, compiled_result(compiled, RESULT_OUTPUT, i));
        LIST_PUSH(&work->all->arena, work->all->outputs, output);
    }
    if (work->all->outputs.count) return NULL;
    return error_input("%s: no output has a first axis that counts the rows; export the model with one",
                       model->file->path);
}

static Error *find_outputs(const Work *work, const Compiled *compiled, bool is_fixed, Warnings *warnings) {
    if (is_fixed) return list_outputs(work, compiled, compiled, warnings);
    GraphRequest request = request_for(work, compiled->request.samples + 1);
    Compiled larger;
    Error *error = compile_model(work->model, &request, &larger);
    if (!error) error = compile_place(&larger, &(Placement){.stages = 1});
    if (!error) error = list_outputs(work, compiled, &larger, warnings);
    compiled_free(&larger);
    return error;
}

// False unless the program has all the outputs. It goes by their sizes, since a model may squeeze a lone row's axis.
static bool find_results(const Work *work, RowProgram *program) {
    RowPrograms *all = work->all;
    program->results = ARENA_NEW(&all->arena, const Result *, all->outputs.count);
    for (int i = 0; i < all->outputs.count; i++) {
        const RowOutput *output = &all->outputs.items[i];
        const Result *result = compiled_result(&program->forward.compiled, RESULT_OUTPUT, output->index);
        if (!result || shape_count(result->shape) != program->rows * shape_count(output->row)) return false;
        program->results[i] = result;
    }
    return true;
}

static Error *compile_program(const Work *work, int64_t rows, RowProgram **result) {
    GraphRequest request = request_for(work, rows);
    RowProgram *program = ARENA_NEW(&work->all->arena, RowProgram, 1);
    program->rows = rows;
    Error *error = runner_compile(work->runner, &request, &program->forward);
    if (error) forward_free(&program->forward);
    *result = error ? NULL : program;
    return error;
}

static void add_program(RowPrograms *all, RowProgram *program) {
    LIST_PUSH(&all->arena, all->programs, program);
    for (int i = all->programs.count - 1; i > 0 && all->programs.items[i - 1]->rows > program->rows; i--) {
        all->programs.items[i] = all->programs.items[i - 1];
        all->programs.items[i - 1] = program;
    }
}

// Further programs only save time, so one that the model does not allow is done without. NULL in that case.
static const RowProgram *try_program(const Work *work, int64_t rows) {
    RowProgram *program;
    error_free(compile_program(work, rows, &program));
    if (!program) return NULL;
    if (!find_results(work, program)) {
        forward_free(&program->forward);
        return NULL;
    }
    add_program(work->all, program);
    return program;
}

// A piece's tensors should stay in the threads' caches. Where the weights do not fit there anyway, it matters more that
// they are read seldom.
static bool is_worth_growing(const Work *work, const RowProgram *program) {
    enum { BYTES_PER_THREAD = 512 << 10, MOST_BYTES = 64 << 20 };
    const Stage *stage = &program->forward.stage;
    int64_t weight_bytes = 0;
    for (int i = 0; i < work->model->parameters.count; i++)
        weight_bytes += float_bytes(shape_count(work->model->parameters.items[i].value.shape));
    int64_t allowed = max64((int64_t)BYTES_PER_THREAD * work->runner->threads, min64(weight_bytes, MOST_BYTES));
    int64_t bytes = stage->frame_bytes + stage->stream_bytes + stage->result_bytes;
    return program->rows < MOST_ROWS && GROWTH * bytes <= allowed;
}

static Error *compile_first(const Work *work, int64_t rows, bool is_fixed, Warnings *warnings) {
    RowProgram *program;
    TRY(compile_program(work, rows, &program));
    add_program(work->all, program);
    TRY(check_rows_stay_apart(work, rows));
    TRY(find_outputs(work, &program->forward.compiled, is_fixed, warnings));
    find_results(work, program);
    return NULL;
}

// A model that was exported from one row may only pretend to have an open first axis, and then runs row by row.
static Error *compile_for_one_row_instead(const Work *work, Error *reason, Warnings *warnings) {
    Error *error = compile_first(work, 1, true, warnings);
    error_free(error);
    if (error) return reason;
    warnings_add(warnings, WARNING_FIXED_BATCH, "the rows are run one at a time, which is slow, because of %s",
                 reason->message);
    error_free(reason);
    return NULL;
}

static Error *compile_all(const Work *work, Warnings *warnings) {
    if (work->model->fixed_batch) return compile_first(work, work->model->fixed_batch, true, warnings);
    Error *error = compile_first(work, FEW_ROWS, false, warnings);
    if (error) return work->all->programs.count ? error : compile_for_one_row_instead(work, error, warnings);
    const RowProgram *largest = work->all->programs.items[0];
    try_program(work, 1);
    while (largest && is_worth_growing(work, largest)) largest = try_program(work, GROWTH * largest->rows);
    return NULL;
}

Error *row_programs_compile(RowPrograms *all, Runner *runner, const Shape *input_rows, Warnings *warnings) {
    *all = (RowPrograms){0};
    all->input_rows = arena_copy(&all->arena, input_rows, (size_t)runner->model->inputs.count * sizeof *input_rows);
    TRY(compile_all(&(Work){all, runner, runner->model}, warnings));
    for (int i = 0; i < all->programs.count; i++) runner_warm_up(runner, &all->programs.items[i]->forward);
    return NULL;
}

void row_programs_free(RowPrograms *all) {
    for (int i = 0; i < all->programs.count; i++) forward_free(&all->programs.items[i]->forward);
    arena_free(&all->arena);
    *all = (RowPrograms){0};
}

// The largest that the rows fill to three quarters, or else the smallest.
static RowProgram *program_for(const RowPrograms *all, int64_t rows) {
    int index = all->programs.count - 1;
    while (index > 0 && 4 * rows < 3 * all->programs.items[index]->rows) index--;
    return all->programs.items[index];
}

// Rows [first, first + count) of a call, on their way through one program.
typedef struct Piece {
    RowProgram *program;
    int64_t first, count;
} Piece;

// The padding repeats a real row, so it can cause no fault of its own.
static void give_input(Runner *runner, int index, RowArray input, int64_t elements, Piece piece) {
    const Forward *forward = &piece.program->forward;
    char *place = runner_input(runner, forward, index);
    if (!place || !elements) return;
    const char *source = (const char *)input.values + piece.first * elements * dtype_size(input.type);
    DType computed = forward->compiled.streams[index].dtype;
    bool is_ready = input.type == computed && piece.count == piece.program->rows;
    if (is_ready && runner_lend_input(runner, forward, source)) return;
    int64_t row_bytes = elements * dtype_size(computed);
    dtype_convert(place, computed, source, input.type, piece.count * elements);
    for (int64_t row = piece.count; row < piece.program->rows; row++)
        memcpy(place + row * row_bytes, place, (size_t)row_bytes);
}

static Error *run_piece(const RowPrograms *all, Runner *runner, Piece piece, const RowArray *inputs,
                        const RowArray *outputs) {
    for (int i = 0; i < runner->model->inputs.count; i++)
        give_input(runner, i, inputs[i], shape_count(all->input_rows[i]), piece);
    TRY(runner_run(runner, &piece.program->forward, piece.first));
    for (int i = 0; i < all->outputs.count; i++) {
        if (!outputs[i].values) continue;
        const Result *result = piece.program->results[i];
        int64_t elements = shape_count(all->outputs.items[i].row);
        char *target = (char *)outputs[i].values + piece.first * elements * dtype_size(outputs[i].type);
        dtype_convert(target, outputs[i].type, runner_result(runner, result), result->dtype, piece.count * elements);
    }
    return NULL;
}

Error *row_programs_run(const RowPrograms *all, Runner *runner, int64_t rows, const RowArray *inputs,
                        const RowArray *outputs) {
    for (int64_t first = 0; first < rows;) {
        RowProgram *program = program_for(all, rows - first);
        Piece piece = {program, first, min64(program->rows, rows - first)};
        Error *error = run_piece(all, runner, piece, inputs, outputs);
        if (error && piece.count == 1) return error_wrap(error, "row %" PRId64, first);
        if (error) return error_wrap(error, "one of rows %" PRId64 " to %" PRId64, first, first + piece.count - 1);
        first += piece.count;
    }
    return NULL;
}
