// output.profile: the window, the trace's shape, and the table against the trace.
#include <jansson.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/launch.h"

TestSuite(profile, .timeout = 300);

// What the trace holds of one rank.
typedef struct Traced {
    const char *steps; // their numbers
    int products, accumulated;
    double product_us;
} Traced;

static double number_in(const json_t *event, const char *key) { return json_number_value(json_object_get(event, key)); }

// Also checks that the work is in order and lies inside its step.
static Traced read_trace(int rank) {
    json_t *trace = json_load_file(test_path("run/trace.json"), 0, NULL), *event;
    cr_assert_not_null(trace);
    Traced traced = {""};
    double work_end = 0, step_end = 0;
    size_t index;
    json_array_foreach(json_object_get(trace, "traceEvents"), index, event) {
        if (number_in(event, "pid") != rank + 1 || !json_object_get(event, "dur")) continue;
        const char *name = json_string_value(json_object_get(event, "name"));
        double begin = number_in(event, "ts"), end = begin + number_in(event, "dur");
        if (!strncmp(name, "step ", strlen("step "))) {
            traced.steps = arena_format(test_arena(), "%s%s", traced.steps, name + strlen("step"));
            step_end = end;
            continue;
        }
        cr_assert(begin >= work_end && end <= step_end + 1e-3, "event %zu", index);
        work_end = end;
        traced.accumulated += !strcmp(name, "MatMulAccumulate");
        if (strcmp(name, "MatMul") != 0) continue;
        traced.products++;
        traced.product_us += end - begin;
    }
    json_decref(trace);
    return traced;
}

Test(profile, traces_every_rank_and_changes_no_bit) {
    test_job_files(&PERCEPTRON);
    assert_status(test_run(2, "tutti train job.cfg --set output.profile=true --set parallel.stages=2"), 0);
    Traced first = read_trace(0), second = read_trace(1);
    cr_expect_str_eq(first.steps, " 3 4");
    cr_expect_str_eq(second.steps, " 3 4");
    // Three products forward, three for the weights' gradients, and two for the activations'.
    cr_expect_eq(first.products + second.products, 2 * 8 * (3 + 2));
    cr_expect_eq(first.accumulated + second.accumulated, 2 * 8 * 3);

    const char *table = strstr(test_read(test_path("run/profile.txt"), NULL), "stage 1 (rank 1), steps 3-4");
    double step_ms, calls;
    cr_assert(table && strstr(table, "\nUpdate") && strstr(table, "\n(idle)") && strstr(table, "\nMatMul "));
    cr_assert_eq(sscanf(strstr(table, "\nMatMul "), " MatMul %lf %*f%% %lf", &step_ms, &calls), 2);
    cr_expect_eq(2 * calls, second.products);
    cr_expect_float_eq(2 * step_ms, second.product_us / 1e3, 2e-3);

    assert_status(test_run(1, "mv run/weights.safetensors profiled"), 0);
    assert_status(test_run(1, "tutti train job.cfg --overwrite"), 0);
    assert_status(test_run(1, "cmp run/weights.safetensors profiled"), 0);
    cr_expect(!file_exists(test_path("run/trace.json")) && !file_exists(test_path("run/profile.txt")));
}

Test(profile, each_launch_has_its_own_window) {
    static const struct {
        int steps;
        const char *traced;
    } rows[] = {
        {1, " 1"},
        {7, " 5 6 7"},
        {40, " 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32"},
    };
    test_job_files(&PERCEPTRON);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        assert_status(
            test_run(1, "tutti train job.cfg --resume --set output.profile=true --set train.steps=%d", rows[i].steps),
            0);
        cr_expect_str_eq(read_trace(0).steps, rows[i].traced, "row %d", i);
    }
}

Test(profile, a_full_memory_ends_the_window) {
    test_job_files(&(TestJob){PERCEPTRON.model, {PERCEPTRON.streams[0], PERCEPTRON.streams[1]}, PERCEPTRON.loss, 3000});
    assert_status(test_run(1, "tutti train job.cfg --set output.profile=true --set batch.global=3000 "
                              "--set batch.micro=1 --set batch.lanes=1 --set train.steps=25"),
                  0);
    const char *table = test_read(test_path("run/profile.txt"), NULL);
    double calls;
    cr_expect(strstr(table, "steps 6-") && !strstr(table, "steps 6-25"), "%s", table);
    cr_assert_eq(sscanf(strstr(table, "\nMatMul "), " MatMul %*f %*f%% %lf", &calls), 1);
    cr_expect_eq(calls, 3000 * (3 + 2));
    cr_assert_eq(sscanf(strstr(table, "\nMatMulAccumulate "), " MatMulAccumulate %*f %*f%% %lf", &calls), 1);
    cr_expect_eq(calls, 3000 * 3);
}
