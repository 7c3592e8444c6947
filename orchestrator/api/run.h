// orchestrator/api/run.h: the inside of a tutti_run, for the files that implement tutti.h.
#pragma once

#include <signal.h>

#include "orchestrator/api/caller.h"
#include "orchestrator/train/recorder.h"
#include "orchestrator/tutti.h"

struct tutti_run {
    Arena arena;
    MPI_Comm communicator;
    locale_t plain_locale;
    CallerState caller; // during a call
    Error *outcome;     // of the last call
    // Until it is opened.
    Strings overrides;
    Feeds feeds;
    Error *mistake; // the first
    // From then on.
    bool was_opened, is_open, is_watched;
    Purpose purpose;
    Group *world;
    const Job *job;
    Warnings warnings;
    Trainer *trainer;
    Recorder recorder;  // for PURPOSE_TRAIN
    const char *ending; // why no more steps can be taken
    volatile sig_atomic_t stop_requested;
    Readout readout;
    int warnings_given;
    tutti_facts facts;
    tutti_score scores[MOST_LOSS_TERMS + EVAL_METRIC_COUNT];
};

// Around every public call that works, and the other way round for a callback.
void run_enter(tutti_run *run);
void run_step_out(tutti_run *run);
// Steps out, and takes over the error as the call's outcome.
tutti_status run_leave(tutti_run *run, Error *error);

// For setting up: a mistake is also kept for tutti_open, where the other ranks hear of it.
tutti_status run_leave_setup(tutti_run *run, Error *error);
Error *run_require_unopened(const tutti_run *run, const char *call);
// Collective: checks that all ranks feed alike, and numbers their rows.
Error *run_settle_feeds(tutti_run *run);
// Brings the facts up to date with the trainer.
void run_refresh_facts(tutti_run *run);
void run_note_scores(tutti_run *run, int64_t step, const Scores *scores);
