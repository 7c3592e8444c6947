// The collective calls on an open run.
#include <inttypes.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/api/model.h"
#include "orchestrator/api/run.h"
#include "orchestrator/plan/image_streams.h"
#include "orchestrator/train/loop.h"

_Static_assert(TUTTI_MAX_AXES == MAX_RANK + 1, "a readout may have one axis more than a tensor");

enum { TRAINS = 1 << PURPOSE_TRAIN, EVALUATES = 1 << PURPOSE_EVAL, PREDICTS = 1 << PURPOSE_PREDICT };

// Enters the run, and checks that it was opened for one of those purposes. The last step may be unfinished.
static Error *enter_open_run(tutti_run *run, const char *call, unsigned purposes) {
    static const char *const aims[] = {
        [PURPOSE_TRAIN] = "train", [PURPOSE_EVAL] = "evaluate", [PURPOSE_PREDICT] = "predict"};
    run_enter(run);
    if (!run->is_open) return error_input("%s: the run is not open; call tutti_open first, and check its status", call);
    if (purposes >> run->purpose & 1) return NULL;
    return error_input("%s: the run was opened to %s; open another, in the mode for this call", call,
                       aims[run->purpose]);
}

static Error *enter_for(tutti_run *run, const char *call, unsigned purposes) {
    TRY(enter_open_run(run, call, purposes));
    trainer_finish_step(run->trainer);
    return NULL;
}

static Error *step(tutti_run *run) {
    if (run->ending)
        return error_input("tutti_step: a step has failed; close the run, and open it with TUTTI_MODE_RESUME");
    if (run->facts.step == run->facts.steps && run->facts.steps < run->recorder.facts->blueprint->steps)
        return job_error(run->job, "train.patience", "it has run out after step %" PRId64 "; raise it to take more",
                         run->facts.step);
    if (run->facts.step == run->facts.steps)
        return job_error(run->job, run->job->train.steps ? "train.steps" : "train.epochs",
                         "all %" PRId64 " steps are done; raise it to take more", run->facts.steps);
    Error *error = loop_once(run->trainer, &run->recorder, run->stop_requested);
    if (error && error->status == STATUS_STOPPED)
        run->stop_requested = false;
    else if (error)
        run->ending = arena_format(&run->arena, "%s", error->message);
    return error;
}

tutti_status tutti_step(tutti_run *run) {
    Error *error = enter_open_run(run, __func__, TRAINS);
    return run_leave(run, error ? error : step(run));
}

void tutti_request_stop(tutti_run *run) { run->stop_requested = true; }

tutti_status tutti_checkpoint(tutti_run *run) {
    Error *error = enter_for(run, __func__, TRAINS);
    return run_leave(run, error ? error : recorder_checkpoint(&run->recorder, CHECKPOINT_NOW));
}

tutti_status tutti_save(tutti_run *run) {
    Error *error = enter_for(run, __func__, TRAINS);
    return run_leave(run, error ? error : recorder_save(&run->recorder));
}

static Error *create_folder(const tutti_run *run) {
    return group_agree(run->world,
                       run->facts.rank ? NULL : job_blame(run->job, "output.dir", folder_create(run->job->output.dir)));
}

static Error *evaluate(tutti_run *run) {
    if (!run->facts.eval_samples)
        return job_error(run->job, "data.streams",
                         "there is nothing to evaluate: give each stream eval samples, or set data.eval_fraction");
    if (run->purpose == PURPOSE_TRAIN) return recorder_evaluate(&run->recorder);
    Scores scores;
    const char *folder = run->job->output.dir;
    bool is_read_only = group_sum(run->world, !run->facts.rank && folder_is_read_only(folder));
    if (is_read_only)
        warnings_add(&run->warnings, WARNING_READ_ONLY_FOLDER,
                     "%s may not be written, so the scores are not saved in its eval.json", folder);
    else
        TRY(create_folder(run));
    TRY(trainer_evaluate(run->trainer, &scores));
    run_note_scores(run, 0, &scores);
    if (is_read_only) return NULL;
    Arena arena = {0};
    Error *error = run->facts.rank ? NULL : write_scores(path_join(&arena, folder, "eval.json"), &scores);
    arena_free(&arena);
    return group_agree(run->world, error);
}

tutti_status tutti_evaluate(tutti_run *run) {
    Error *error = enter_for(run, __func__, TRAINS | EVALUATES);
    return run_leave(run, error ? error : evaluate(run));
}

static Error *predict(tutti_run *run) {
    const char *folder = run->job->output.dir;
    Strings names = {0}, paths = {0};
    Trainer *predictor;
    TRY(trainer_for_predicting(run->trainer, &predictor));
    TRY(create_folder(run));
    TRY(trainer_predict(predictor, &run->arena, &names));
    Error *error = NULL;
    for (int i = 0; i < names.count; i++) {
        const char *file = names.items[i];
        LIST_PUSH(&run->arena, paths, path_join(&run->arena, folder, file));
        if (!run->facts.rank) error = error_first(error, run_folder_claim(folder, file));
    }
    if (!error && !run->facts.rank) error = image_streams_list_files(trainer_facts(run->trainer)->blueprint);
    LIST_PUSH(&run->arena, paths, NULL);
    run->facts.predictions = paths.items;
    return group_agree(run->world, error);
}

tutti_status tutti_predict(tutti_run *run) {
    Error *error = enter_for(run, __func__, TRAINS | PREDICTS);
    return run_leave(run, error ? error : predict(run));
}

static Error *enter_to_read(tutti_run *run, const char *call, unsigned purposes, const char *name,
                            const tutti_array *array) {
    TRY(enter_for(run, call, purposes));
    return group_agree(run->world, name && array ? NULL : error_input("%s: an argument is NULL", call));
}

static tutti_status leave_with_readout(tutti_run *run, Error *error, tutti_array *array) {
    const Readout *readout = &run->readout;
    if (array) *array = (tutti_array){0};
    if (error || !array) return run_leave(run, error);
    array->values = readout->values.data;
    array->type = readout->dtype == DTYPE_F32 ? TUTTI_FLOAT32 : readout->dtype == DTYPE_I64 ? TUTTI_INT64 : TUTTI_UINT8;
    if (readout->rows >= 0) array->shape[array->axes++] = readout->rows;
    for (int i = 0; i < readout->row.rank; i++) array->shape[array->axes++] = readout->row.dims[i];
    return run_leave(run, NULL);
}

tutti_status tutti_read_weight(tutti_run *run, const char *name, tutti_array *weight) {
    Error *error = enter_to_read(run, __func__, TRAINS | EVALUATES | PREDICTS, name, weight);
    return leave_with_readout(run, error ? error : trainer_read_weight(run->trainer, name, &run->readout), weight);
}

tutti_status tutti_read_anchor(tutti_run *run, const char *name, tutti_array *anchor) {
    Error *error = enter_to_read(run, __func__, TRAINS, name, anchor);
    return leave_with_readout(run, error ? error : trainer_read_anchor(run->trainer, name, &run->readout), anchor);
}

tutti_status tutti_read_output(tutti_run *run, const char *name, int64_t first, int64_t count, tutti_array *rows) {
    Error *error = enter_to_read(run, __func__, TRAINS | PREDICTS, name, rows);
    Trainer *predictor = NULL;
    if (!error) error = trainer_for_predicting(run->trainer, &predictor);
    if (!error) error = trainer_read_output(predictor, name, (Span){first, count}, &run->readout);
    return leave_with_readout(run, error, rows);
}

static Error *take_weight(const char *name, const tutti_array *array, TensorRef *values) {
    if (!name) return error_input("the name is NULL");
    if (!array) return NULL;
    if (array->axes < 0 || array->axes > MAX_RANK) return error_input("no weight has %d axes", array->axes);
    *values = (TensorRef){.shape.rank = array->axes, .data = array->values};
    memcpy(values->shape.dims, array->shape, (size_t)array->axes * sizeof *array->shape);
    if (!array->values) return error_input("the values are NULL (or, in Fortran, not contiguous)");
    return caller_type(array->type, &values->dtype);
}

tutti_status tutti_write_weight(tutti_run *run, const char *name, const tutti_array *weight) {
    TensorRef values = {0};
    Error *error = enter_for(run, __func__, TRAINS | EVALUATES | PREDICTS);
    if (!error) error = group_agree(run->world, error_wrap(take_weight(name, weight, &values), "%s", __func__));
    return run_leave(run, error ? error : trainer_write_weight(run->trainer, name, weight ? &values : NULL));
}

static Error *copy_model(tutti_run *run, tutti_model **model) {
    const RankFacts *facts = trainer_facts(run->trainer);
    TRY(group_agree(run->world, model ? NULL : error_input("tutti_copy_model: the model's address is NULL")));
    bool is_new = !*model;
    Error *error = is_new ? model_create_like(facts->blueprint, facts->threads, model)
                          : error_wrap(model_check_is_like(*model, facts->blueprint), "tutti_copy_model");
    error = group_agree(run->world, error);
    if (!error) {
        error = trainer_copy_evaluated_weights(run->trainer, model_begin_change(*model));
        error = group_agree(run->world, error_first(error, model_end_change(*model)));
    }
    if (!error || !is_new) return error;
    tutti_model_free(*model);
    *model = NULL;
    return error;
}

tutti_status tutti_copy_model(tutti_run *run, tutti_model **model) {
    Error *error = enter_for(run, __func__, TRAINS | EVALUATES | PREDICTS);
    return run_leave(run, error ? error : copy_model(run, model));
}
