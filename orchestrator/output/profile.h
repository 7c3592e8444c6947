// orchestrator/output/profile.h: output.profile. Traces a window of steps, then writes trace.json and profile.txt.
#pragma once

#include "orchestrator/train/trace.h"

enum { PROFILE_WARM_UP_STEPS = 5, PROFILE_STEPS = 20 };

// Starts as {0}, and then does nothing.
typedef struct Profile {
    Trainer *trainer;
    Group *world;
    Pages memory;
    Trace trace;
    double origin; // when the ranks met before the window, which stands in for a common clock
    int64_t first_step, last_step;
    int steps;                         // traced so far
    int64_t starts[PROFILE_STEPS + 1]; // each step's first stretch, and the end of the last
} Profile;

// Places the window among the steps that the trainer has left. Close it even after an error.
Error *profile_open(Profile *profile, Trainer *trainer, Group *world);
void profile_close(Profile *profile);

// These two are collective. The files are written when the window or the run ends; only rank 0 can fail at that.
void profile_before_step(Profile *profile);
Error *profile_after_step(Profile *profile, bool run_ends);
