// runtime/cpu/pool.h: threads that share out numbered tasks.
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct Pool Pool;
typedef void PoolTask(const void *context, int64_t task, int thread);

// The calling thread is thread 0 of `threads`. Each of the others runs `on_start` first.
Error *pool_create(int threads, void (*on_start)(void), Pool **result);
// Returns when tasks 0 to count - 1 are done. Which thread takes which is up to chance.
void pool_run(Pool *pool, int64_t count, PoolTask *task, const void *context);
// Called from inside a task of pool_run, to split it into subtasks. The caller runs them in order, and threads that
// have nothing left to do steal some. A subtask must not call pool_share itself.
void pool_share(int64_t count, PoolTask *task, const void *context);
void pool_destroy(Pool *pool);
