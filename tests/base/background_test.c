// The thread that loads and stores while the caller computes.
#include "base/background.h"

#include <semaphore.h>

#include "tests/support/support.h"

TestSuite(background, .timeout = 60);

enum { BATCHES = 6 };

// Gives 1, 2, 3, ... and says when each read begins.
typedef struct Source {
    int reads;
    sem_t begun;
} Source;

typedef struct Load {
    Task task;
    Source *source;
    int value;
} Load;

static Error *read_next(void *context) {
    Load *load = context;
    sem_post(&load->source->begun);
    load->value = ++load->source->reads;
    return NULL;
}

// Computing batch i ends only once load i + 1 has begun, so without overlap this runs into the timeout.
Test(background, the_next_load_begins_while_the_caller_computes) {
    Source source = {0};
    sem_init(&source.begun, 0, 0);
    Load loads[2] = {{{read_next, &loads[0]}, &source}, {{read_next, &loads[1]}, &source}};
    Background *io;
    assert_ok(background_start(&io));
    background_post(io, &loads[0].task, true);
    sem_wait(&source.begun);
    for (int i = 0; i < BATCHES; i++) {
        assert_ok(background_wait(io, &loads[i % 2].task));
        if (i + 1 < BATCHES) {
            background_post(io, &loads[(i + 1) % 2].task, true);
            sem_wait(&source.begun);
        }
        cr_expect_eq(loads[i % 2].value, i + 1);
    }
    background_stop(io);
    cr_expect_eq(source.reads, BATCHES);
    sem_destroy(&source.begun);
}

Test(background, tasks_run_in_order_and_stopping_finishes_them) {
    Source source = {0};
    sem_init(&source.begun, 0, 0);
    Load loads[BATCHES];
    Background *io;
    assert_ok(background_start(&io));
    for (int i = 0; i < BATCHES; i++) {
        loads[i] = (Load){{read_next, &loads[i]}, &source};
        background_post(io, &loads[i].task, false);
    }
    assert_ok(background_wait(io, &loads[1].task));
    cr_expect(background_is_done(io, &loads[0].task));
    background_stop(io);
    for (int i = 0; i < BATCHES; i++) cr_expect_eq(loads[i].value, i + 1);
    sem_destroy(&source.begun);
}

static Error *refuse(void *words) { return error_input("%s", (char *)words); }

Test(background, an_error_goes_once_to_whoever_waits) {
    Task first = {refuse, "first"}, second = {refuse, "second"};
    Background *io;
    assert_ok(background_start(&io));
    assert_ok(background_wait(io, &first));
    background_post(io, &first, false);
    background_post(io, &second, false);
    expect_refusal(background_wait(io, &second), "second");
    expect_refusal(background_wait(io, &first), "first");
    assert_ok(background_wait(io, &first));
    background_stop(io);
}
