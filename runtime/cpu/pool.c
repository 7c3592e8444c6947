// A work-stealing pool. pool_run gives each thread a contiguous range of the tasks, which is the same whenever their
// count is. So a thread mostly reads what it wrote in the kernel before, which on a CPU with several caches is far
// cheaper than reading what another core wrote. A thread that has finished its range steals from the others.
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

// A thread that steals has a cold cache, and would take longer over the last few subtasks than their owner does.
enum { LEFT_TO_OWNER = 3 };

// A task is claimed by counting `unclaimed` down. The other fields are read only while holding a claim, so a thread
// that arrives late cannot see a queue being refilled, and nobody waits for one that never arrives.
typedef struct Queue {
    PoolTask *task;
    const void *context;
    int64_t end;
    _Atomic int64_t unclaimed;    // the tasks from end - unclaimed up to end
    _Atomic int64_t *unfinished;  // the count that the caller of pool_run or pool_share waits on
    char padding[2 * CACHE_LINE]; // against false sharing
} Queue;

typedef struct ThreadQueues {
    Queue own;    // its range of pool_run's tasks
    Queue shared; // the subtasks of its pool_share
} ThreadQueues;

struct Pool {
    pthread_t *workers;
    ThreadQueues *queues; // one for each thread
    int threads, worker_count;
    void (*on_start)(void);
    _Atomic int64_t unfinished; // above 0 only once every queue is filled
    atomic_int started, sleeping;
    atomic_bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
};

// How pool_share finds its caller's queue. The pool is NULL while this thread is running tasks alone.
static _Thread_local struct {
    Pool *pool;
    int index;
} this_thread;

static void fill(Queue *queue, int64_t first, int64_t end, PoolTask *task, const void *context,
                 _Atomic int64_t *unfinished) {
    queue->task = task;
    queue->context = context;
    queue->end = end;
    queue->unfinished = unfinished;
    atomic_store_explicit(&queue->unclaimed, end - first, memory_order_release);
}

// Takes tasks until only `spared` are left. Returns whether it took any.
static bool take_tasks(Queue *queue, int thread, int64_t spared) {
    _Atomic int64_t *unfinished = NULL;
    int64_t done = 0;
    int64_t left = atomic_load(&queue->unclaimed);
    while (left > spared) {
        // If another thread was first, the failed exchange updates `left`.
        if (!atomic_compare_exchange_weak(&queue->unclaimed, &left, left - 1)) continue;
        unfinished = queue->unfinished;
        queue->task(queue->context, queue->end - left, thread);
        left = atomic_load(&queue->unclaimed);
        done++;
    }
    if (done) atomic_fetch_sub(unfinished, done);
    return done > 0;
}

// Runs the thread's own tasks, or else those of the next thread that has any left. Returns whether there were any.
static bool find_work(Pool *pool, int thread) {
    if (take_tasks(&pool->queues[thread].own, thread, 0)) return true;
    for (int i = 1; i < pool->threads; i++) {
        if (atomic_load(&pool->unfinished) <= 0) return false;
        ThreadQueues *other = &pool->queues[(thread + i) % pool->threads];
        if (take_tasks(&other->own, thread, 0) || take_tasks(&other->shared, thread, LEFT_TO_OWNER)) return true;
    }
    return false;
}

static void sleep_until_needed(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleeping, 1);
    while (!atomic_load(&pool->unfinished) && !atomic_load(&pool->closing))
        pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleeping, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_all(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

// Returns after running some tasks, after sleeping for lack of any, or when the pool closes.
static void work_or_sleep(Pool *pool) {
    double idle_since = clock_seconds();
    int polls = 0;
    while (true) {
        if (find_work(pool, this_thread.index) || atomic_load(&pool->closing)) return;
        if (wait_a_moment(&polls) && clock_seconds() - idle_since > AWAKE_SECONDS) break;
    }
    sleep_until_needed(pool);
}

static void *worker_main(void *argument) {
    Pool *pool = this_thread.pool = argument;
    this_thread.index = atomic_fetch_add(&pool->started, 1) + 1;
    pool->on_start();
    while (!atomic_load(&pool->closing)) work_or_sleep(pool);
    return NULL;
}

Error *pool_create(int threads, void (*on_start)(void), Pool **result) {
    Pool *pool = allocate(1, sizeof *pool);
    pool->workers = allocate((size_t)threads, sizeof *pool->workers);
    pool->queues = allocate((size_t)threads, sizeof *pool->queues);
    pool->threads = threads;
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
    int64_t busy = min64(pool->threads, count);
    for (int64_t i = 0; i < busy; i++)
        fill(&pool->queues[i].own, count * i / busy, count * (i + 1) / busy, task, context, &pool->unfinished);
    atomic_fetch_add(&pool->unfinished, count);
    if (atomic_load(&pool->sleeping)) wake_all(pool);
    this_thread.pool = pool;
    int polls = 0;
    while (atomic_load(&pool->unfinished))
        if (!find_work(pool, 0)) wait_a_moment(&polls);
    this_thread.pool = NULL;
}

void pool_share(int64_t count, PoolTask *task, const void *context) {
    if (count <= 2 * LEFT_TO_OWNER || !this_thread.pool) {
        for (int64_t i = 0; i < count; i++) task(context, i, this_thread.index);
        return;
    }
    Queue *queue = &this_thread.pool->queues[this_thread.index].shared;
    _Atomic int64_t unfinished = count;
    fill(queue, 0, count, task, context, &unfinished);
    take_tasks(queue, this_thread.index, 0);
    int polls = 0;
    while (atomic_load(&unfinished)) wait_a_moment(&polls);
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    wake_all(pool);
    for (int i = 0; i < pool->worker_count; i++) pthread_join(pool->workers[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
    free(pool->queues);
    free(pool);
}
