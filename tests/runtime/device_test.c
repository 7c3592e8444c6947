// The CPU device and its pool of threads.
#include "runtime/device.h"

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

static void check_add(Device *device) {
    enum { COUNT = 33001 };
    float *a = test_floats(COUNT + 1), *b = test_floats(COUNT);
    float *sum = arena_copy(test_arena(), a, sizeof(float[COUNT + 1]));
    for (int i = 0; i < COUNT; i++) sum[i] += b[i];
    device->ops->add(device, a, a, b, COUNT);
    cr_expect_arr_eq(a, sum, sizeof(float[COUNT + 1]), "%s", device->description);
}

Test(device, each_instruction_set_adds_or_is_refused) {
    bool usable = false;
    const char *name = NULL;
    for (int i = 0; (name = cpu_instruction_set(i, &usable)); i++) {
        Device *device = NULL;
        Error *error = cpu_device_create(THREADS, name, &device);
        if (!usable) {
            fprintf(stderr, "This CPU lacks %s, so those kernels are untested.\n", name);
            expect_refusal(error, name);
            continue;
        }
        assert_ok(error);
        cr_expect(strstr(device->description, name));
        check_add(device);
        device_destroy(device);
    }
    Device *device = NULL;
    expect_refusal(cpu_device_create(1, "mmx", &device), "\"mmx\"", "TUTTI_INSTRUCTION_SET", "\"wide\"");
}
