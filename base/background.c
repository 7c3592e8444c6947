#include "base/background.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct Background {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t posted, finished;
    Task *first, *last;
    bool stopping;
};

static void *work(void *argument) {
    Background *background = argument;
    pthread_mutex_lock(&background->mutex);
    while (background->first || !background->stopping) {
        Task *task = background->first;
        if (!task) {
            pthread_cond_wait(&background->posted, &background->mutex);
            continue;
        }
        background->first = task->next;
        pthread_mutex_unlock(&background->mutex);
        Error *error = task->run(task->context);
        pthread_mutex_lock(&background->mutex);
        task->error = error;
        task->pending = false;
        pthread_cond_signal(&background->finished);
    }
    pthread_mutex_unlock(&background->mutex);
    return NULL;
}

Error *background_start(Background **result) {
    Background *background = allocate(1, sizeof *background);
    *background = (Background){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER, .finished = PTHREAD_COND_INITIALIZER};
    int code = pthread_create(&background->thread, NULL, work, background);
    if (code) free(background);
    *result = code ? NULL : background;
    return code ? error_failure("cannot start a thread: %s", strerror(code)) : NULL;
}

void background_stop(Background *background) {
    if (!background) return;
    pthread_mutex_lock(&background->mutex);
    background->stopping = true;
    pthread_cond_signal(&background->posted);
    pthread_mutex_unlock(&background->mutex);
    pthread_join(background->thread, NULL);
    free(background);
}

void background_post(Background *background, Task *task, bool urgent) {
    pthread_mutex_lock(&background->mutex);
    task->pending = true;
    task->next = NULL;
    if (background->first)
        background->last->next = task;
    else
        background->first = task;
    background->last = task;
    pthread_mutex_unlock(&background->mutex);
    if (urgent) pthread_cond_signal(&background->posted);
}

Error *background_wait(Background *background, Task *task) {
    pthread_mutex_lock(&background->mutex);
    if (task->pending) pthread_cond_signal(&background->posted);
    while (task->pending) pthread_cond_wait(&background->finished, &background->mutex);
    Error *error = task->error;
    task->error = NULL;
    pthread_mutex_unlock(&background->mutex);
    return error;
}

bool background_is_done(Background *background, const Task *task) {
    pthread_mutex_lock(&background->mutex);
    bool done = !task->pending;
    pthread_mutex_unlock(&background->mutex);
    return done;
}
