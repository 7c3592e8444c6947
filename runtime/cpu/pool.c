#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/patience.h"

// Waking a thread takes longer than many kernels do, so a worker stays awake across the gaps within a step.
static const double AWAKE_SECONDS = 2e-3;

struct Pool {
    pthread_t *workers;
    int worker_count;
    void (*on_start)(void);
    PoolTask *task;
    const void *context;
    int64_t count;
    // A task is claimed by counting `unclaimed` down. The fields above are read only while holding a claim, so a
    // worker that arrives late cannot see a batch being replaced, and nobody waits for one that never arrives.
    _Atomic int64_t unclaimed, unfinished;
    atomic_int started, sleeping;
    atomic_bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
};

static bool work(Pool *pool, int thread) {
    bool worked = false;
    for (int64_t left = atomic_load(&pool->unclaimed); left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) continue;
        pool->task(pool->context, pool->count - left, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
        left = atomic_load(&pool->unclaimed);
        worked = true;
    }
    return worked;
}

static void sleep_until_needed(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleeping, 1);
    while (!atomic_load(&pool->unclaimed) && !atomic_load(&pool->closing)) pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleeping, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_all(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *worker_main(void *argument) {
    Pool *pool = argument;
    int thread = atomic_fetch_add(&pool->started, 1) + 1;
    pool->on_start();
    while (!atomic_load(&pool->closing)) {
        double idle_since = clock_seconds();
        for (int polls = 0; !work(pool, thread) && !atomic_load(&pool->closing);) {
            if (wait_a_moment(&polls) && clock_seconds() - idle_since > AWAKE_SECONDS) {
                sleep_until_needed(pool);
                break;
            }
        }
    }
    return NULL;
}

Error *pool_create(int threads, void (*on_start)(void), Pool **result) {
    Pool *pool = allocate(1, sizeof *pool);
    pool->workers = allocate((size_t)threads, sizeof *pool->workers);
    pool->on_start = on_start;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (; pool->worker_count < threads - 1; pool->worker_count++) {
        int code = pthread_create(&pool->workers[pool->worker_count], NULL, worker_main, pool);
        if (!code) continue;
        pool_destroy(pool);
        return error_failure("cannot start %d threads: %s; lower parallel.threads", threads, strerror(code));
    }
    *result = pool;
    return NULL;
}

void pool_run(Pool *pool, int64_t count, PoolTask *task, const void *context) {
    if (count <= 1 || !pool->worker_count) {
        for (int64_t i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    if (atomic_load(&pool->sleeping)) wake_all(pool);
    work(pool, 0);
    for (int polls = 0; atomic_load(&pool->unfinished);) wait_a_moment(&polls);
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    wake_all(pool);
    for (int i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
    free(pool);
}
