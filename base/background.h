// base/background.h: a thread that does slow input and output in the order asked. It blocks and never spins.
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef struct Background Background;

// The caller owns a task, and leaves it and its data alone from posting until waiting. Start it as {run, context}.
typedef struct Task {
    Error *(*run)(void *context);
    void *context;
    Error *error;
    bool pending;
    struct Task *next;
} Task;

Error *background_start(Background **result);
// Finishes the tasks that are posted. Accepts NULL.
void background_stop(Background *background);

// Without `urgent`, a sleeping thread is woken only when somebody waits or a later task is urgent, which saves
// switching threads for every small task.
void background_post(Background *background, Task *task, bool urgent);
// Hands over the task's error. Returns at once for a task that was never posted.
Error *background_wait(Background *background, Task *task);
bool background_is_done(Background *background, const Task *task);
