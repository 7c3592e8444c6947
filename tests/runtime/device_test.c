// The CPU device and its pool of threads.
#include "runtime/device.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "tests/support/support.h"

TestSuite(device, .timeout = 120);

enum { THREADS = 3, MOST_TASKS = 9 };

typedef struct Tally {
    atomic_int runs[MOST_TASKS], busy[THREADS];
    atomic_bool shared_a_number; // two threads did, at one time
} Tally;

static void count_run(const void *context, int64_t task, int thread) {
    Tally *tally = (Tally *)context;
    if (atomic_fetch_add(&tally->busy[thread], 1)) tally->shared_a_number = true;
    tally->runs[task]++;
    tally->busy[thread]--;
}

static void do_nothing(void) {}

Test(device, the_pool_runs_each_task_once) {
    Pool *pool = NULL;
    assert_ok(pool_create(THREADS, do_nothing, &pool));
    for (int batch = 0; batch < 50000; batch++) {
        Tally tally = {0};
        int64_t count = test_below(MOST_TASKS + 1);
        if (batch % 10000 == 0) usleep(5000); // the workers fall asleep
        pool_run(pool, count, count_run, &tally);
        for (int i = 0; i < MOST_TASKS; i++)
            if (tally.runs[i] != (i < count) || tally.shared_a_number)
                cr_assert_fail("batch %d: task %d of %ld ran %d times", batch, i, (long)count, tally.runs[i]);
    }
    pool_destroy(pool);
}

enum { SHARED_TASKS = 20 };

typedef struct Sharing {
    int takers[SHARED_TASKS]; // 1 + the thread; plain, since pool_share must order them before its return
    atomic_int runs;
    bool awaits_help, is_whole;
} Sharing;

static void take_shared(const void *context, int64_t task, int thread) {
    Sharing *sharing = (Sharing *)context;
    sharing->takers[task] = 1 + thread;
    sharing->runs++;
    while (!task && sharing->awaits_help && sharing->runs < 2) sched_yield();
}

static void share(const void *context, int64_t task, int thread) {
    (void)thread;
    Sharing *sharing = (Sharing *)context + task;
    pool_share(SHARED_TASKS, take_shared, sharing);
    sharing->is_whole = sharing->runs == SHARED_TASKS;
    for (int i = 0; i < SHARED_TASKS; i++) sharing->is_whole &= sharing->takers[i] > 0;
}

Test(device, idle_threads_take_shared_tasks_and_each_runs_once) {
    Pool *pool = NULL;
    assert_ok(pool_create(THREADS, do_nothing, &pool));
    for (int batch = 0; batch < 20000; batch++) {
        Sharing sharings[MOST_TASKS] = {{.awaits_help = batch % 500 == 0}};
        int64_t count = 2 + test_below(MOST_TASKS - 1);
        pool_run(pool, count, share, sharings);
        for (int i = 0; i < count; i++)
            if (!sharings[i].is_whole) cr_assert_fail("batch %d: task %d went on too early", batch, i);
        if (sharings->awaits_help) cr_assert_neq(sharings->takers[0], sharings->takers[1]);
    }
    pool_destroy(pool);
}

static void check_add(Device *device) {
    enum { COUNT = 33001 };
    float *a = test_floats(COUNT + 1), *b = test_floats(COUNT);
    float *sum = arena_copy(test_arena(), a, sizeof(float[COUNT + 1]));
    for (int i = 0; i < COUNT; i++) sum[i] += b[i];
    device_add(device, device->ops->borrow(device, a), device->ops->borrow(device, b), COUNT);
    cr_assert_arr_eq(a, sum, sizeof(float[COUNT + 1]), "%s", device->description);
}

// Its skip stands for all the kernels' tests, which likewise leave out a set that the CPU lacks.
Test(device, each_instruction_set_adds) {
    bool usable = false;
    const char *name = NULL;
    for (int i = 0; (name = cpu_instruction_set(i, &usable)); i++) {
        if (!usable) cr_skip_test("this CPU lacks %s, so those kernels are untested", name);
        Device *device = NULL;
        assert_ok(cpu_device_create(THREADS, name, &device));
        cr_assert(strstr(device->description, name));
        check_add(device);
        device_destroy(device);
    }
}

Test(device, an_instruction_set_that_is_lacking_or_unknown_is_refused) {
    bool usable = false;
    const char *name = NULL;
    for (int i = 0; (name = cpu_instruction_set(i, &usable)); i++)
        if (!usable) expect_refusal(cpu_device_create(THREADS, name, &(Device *){NULL}), name);
    for (int i = 0; (name = cpu_instruction_set(i, &usable)); i++)
        expect_refusal(cpu_device_create(1, "mmx", &(Device *){NULL}), "\"mmx\"", "TUTTI_INSTRUCTION_SET",
                       usable ? arena_format(test_arena(), "\"%s\"", name) : NULL);
}
