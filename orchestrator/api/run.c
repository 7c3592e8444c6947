// The life of a run: creating, opening and closing it, and the way into and out of each call.
#include "orchestrator/api/run.h"

#include <math.h>
#include <stdlib.h>

#include "base/fatal.h"
#include "comm/adopt.h"
#include "comm/liveness.h"
#include "orchestrator/output/kept_settings.h"

_Static_assert((int)TUTTI_FAILURE == STATUS_FAILURE && (int)TUTTI_BAD_INPUT == STATUS_BAD_INPUT &&
                   (int)TUTTI_STOPPED == STATUS_STOPPED,
               "a Status is returned as it is");

void run_enter(tutti_run *run) { caller_set_aside(&run->caller, run->plain_locale); }

void run_step_out(tutti_run *run) { caller_restore(&run->caller); }

tutti_status run_leave(tutti_run *run, Error *error) {
    if (run->is_open) run_refresh_facts(run);
    error_free(run->outcome);
    run->outcome = error;
    run_step_out(run);
    return error ? (tutti_status)error->status : TUTTI_OK;
}

tutti_status run_leave_setup(tutti_run *run, Error *error) {
    if (error && !run->mistake) run->mistake = error_input("%s", error->message);
    return run_leave(run, error);
}

Error *run_require_unopened(const tutti_run *run, const char *call) {
    return run->was_opened ? error_input("%s: tutti_open has been called already; create another run", call) : NULL;
}

tutti_run *tutti_create(MPI_Comm communicator) {
    static const char *const no_files[] = {NULL};
    tutti_run *run = allocate(1, sizeof *run);
    run->communicator = communicator;
    run->plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    run->facts = (tutti_facts){
        .eval_step = -1, .eval_accuracy = NAN, .device = "", .weights = "", .fingerprint = "", .predictions = no_files};
    return run;
}

tutti_run *tutti_create_fortran(MPI_Fint communicator) { return tutti_create(communicator_from_fortran(communicator)); }

tutti_status tutti_set(tutti_run *run, const char *assignment) {
    run_enter(run);
    Error *error = assignment ? run_require_unopened(run, __func__) : error_input("tutti_set: the text is NULL");
    if (!error) LIST_PUSH(&run->arena, run->overrides, arena_format(&run->arena, "%s", assignment));
    return run_leave_setup(run, error);
}

static Error *check_arguments(tutti_run *run, const char *job_file, tutti_mode mode) {
    tutti_mode first = mode;
    group_broadcast(run->world, 0, &first, sizeof first);
    if (!job_file) return error_input("tutti_open: the job file's name is NULL");
    if ((unsigned)mode > TUTTI_MODE_PREDICT) return error_input("tutti_open: %d is not a tutti_mode", (int)mode);
    if (mode == first) return NULL;
    bool both_train = mode <= TUTTI_MODE_OVERWRITE && first <= TUTTI_MODE_OVERWRITE;
    return error_input("rank %d and rank 0 differ in %s; give every rank the same flags", group_rank(run->world),
                       both_train ? "--resume or --overwrite" : "whether they train, evaluate or predict");
}

static Error *read_job(tutti_run *run, const char *job_file) {
    job_free(run->job);
    const Job *job = NULL;
    Error *error = job_read_fed(job_file, &run->overrides, &run->feeds, run->purpose, &job);
    run->job = job;
    return group_agree(run->world, error);
}

static Error *keep_rules_of_run(tutti_run *run, const char *job_file) {
    bool keeps_first_rules = false;
    TRY(run_keeps_first_rules(run->job, run->world, &keeps_first_rules));
    if (!keeps_first_rules) return NULL;
    LIST_PUSH(&run->arena, run->overrides, "model.rules=1");
    return read_job(run, job_file);
}

static Error *open_run(tutti_run *run, const char *job_file, tutti_mode mode) {
    TRY(run_require_unopened(run, "tutti_open"));
    run->was_opened = true;
    TRY(communicator_check(run->communicator));
    Group *world = run->world = group_adopt(run->communicator);
    run->facts.rank = group_rank(world);
    Error *mistake = run->mistake;
    run->mistake = NULL;
    TRY(group_agree(world, error_first(mistake, check_arguments(run, job_file, mode))));
    run->purpose = mode == TUTTI_MODE_PREDICT    ? PURPOSE_PREDICT
                   : mode == TUTTI_MODE_EVALUATE ? PURPOSE_EVAL
                                                 : PURPOSE_TRAIN;
    TRY(run_settle_feeds(run));
    TRY(read_job(run, job_file));
    run->is_watched = liveness_start(world, run->job->parallel.timeout);
    if (mode == TUTTI_MODE_RESUME) TRY(keep_rules_of_run(run, job_file));
    Job *job = arena_copy(&run->arena, run->job, sizeof *job);
    job->resumes = mode == TUTTI_MODE_RESUME;
    const bool uses_earlier_run = job->resumes || run->purpose != PURPOSE_TRAIN;
    if (uses_earlier_run && !job->batch.micro) TRY(run_kept_micro(job, world, &job->batch.kept_micro));
    TRY(trainer_open(job, run->purpose, world, &run->warnings, &run->trainer));
    if (run->purpose != PURPOSE_TRAIN) return NULL;
    Intent intent = mode == TUTTI_MODE_RESUME      ? INTENT_RESUME
                    : mode == TUTTI_MODE_OVERWRITE ? INTENT_OVERWRITE
                                                   : INTENT_NEW;
    return recorder_begin(&run->recorder, run->trainer, world, &run->warnings, intent);
}

tutti_status tutti_open(tutti_run *run, const char *job_file, tutti_mode mode) {
    run_enter(run);
    Error *error = open_run(run, job_file, mode);
    run->is_open |= !error;
    return run_leave(run, error);
}

void tutti_close(tutti_run *run) {
    if (!run) return;
    run_enter(run);
    if (run->recorder.trainer)
        recorder_end(&run->recorder, run->ending ? run->ending : run->outcome ? run->outcome->message : "done");
    if (run->is_watched) liveness_stop();
    trainer_close(run->trainer);
    job_free(run->job);
    warnings_free(&run->warnings);
    group_free(run->world);
    pages_release(&run->readout.values);
    error_free(run->mistake);
    error_free(run->outcome);
    arena_free(&run->arena);
    run_step_out(run);
    freelocale(run->plain_locale);
    free(run);
}

void tutti_on_fatal(void (*handler)(const char *message)) { fatal_handler = handler; }
