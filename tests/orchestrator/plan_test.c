// `tutti plan`, and the refusal of a job that does not fit.
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/runs.h"

// Four equal layers of 64 x 64 weights.
static void write_job(void) {
    test_job_files(
        &(TestJob){"g (float[N,64] x) => (y) <float[64,64] a, float[64,64] b, float[64,64] c, float[64,64] d> {"
                   "  h = MatMul(x, a)  i = MatMul(h, b)  j = MatMul(i, c)  y = MatMul(j, d) }",
                   {{"x", SHAPE(64)}, {"t", SHAPE(64)}},
                   "kind = \"mse\"; target = \"t\";",
                   .samples = 1024});
}

TestSuite(plan, .init = write_job, .timeout = 600);

enum { WEIGHTS = 4 * 64 * 64 };

static json_t *plan_of(const char *flags) {
    Outcome outcome = test_run(1, "tutti plan job.cfg --json %s", flags);
    assert_status(outcome, 0);
    json_t *plan = json_loads(outcome.out, 0, NULL);
    cr_assert_not_null(plan, "%s", outcome.out);
    return plan;
}

static double number(const json_t *object, const char *key) {
    cr_assert(json_is_number(json_object_get(object, key)), "%s", key);
    return json_number_value(json_object_get(object, key));
}

static double plan_number(const char *flags, const char *key) {
    json_t *plan = plan_of(flags);
    double value = number(plan, key);
    json_decref(plan);
    return value;
}

static double first_ranks_megabytes(const char *flags, const char *kind) {
    json_t *plan = plan_of(flags), *rank = json_array_get(json_object_get(plan, "ranks"), 0);
    double value = number(json_object_get(rank, "memory_by_kind_mb"), kind);
    json_decref(plan);
    return value;
}

Test(plan, ranks_share_out_the_weights_and_the_work) {
    static const struct { int replicas, stages, batch; } cases[] = {{1, 1, 16}, {3, 1, 16}, {3, 2, 16}, {512, 2, 1024}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int replicas = cases[i].replicas, ranks = replicas * cases[i].stages;
        json_t *plan = plan_of(arena_format(test_arena(), "--ranks %d" SET("parallel.stages=%d") SET("batch.global=%d"),
                                            ranks, cases[i].stages, cases[i].batch));
        cr_expect(number(plan, "replicas") == replicas && number(plan, "stages") == cases[i].stages, "row %d", i);
        cr_assert_eq(json_array_size(json_object_get(plan, "ranks")), (size_t)ranks);
        double parameters = 0, flops = 0;
        for (int r = 0; r < ranks; r++) {
            const json_t *rank = json_array_get(json_object_get(plan, "ranks"), (size_t)r);
            cr_expect(number(rank, "rank") == r && number(rank, "stage") * replicas + number(rank, "replica") == r);
            parameters += number(rank, "parameters");
            flops += number(rank, "flops");
        }
        cr_expect_eq(parameters, replicas * WEIGHTS, "row %d", i);
        // Three products for each layer, less the gradient of the input.
        cr_expect_float_eq(flops / (2.0 * 11 * 64 * 64 * cases[i].batch), 1, 0.2, "row %d: %g", i, flops);
        json_decref(plan);
    }
}

Test(plan, the_idle_share_follows_the_schedule) {
    cr_expect_float_eq(plan_number("", "bubble"), 0, 1e-9);
    cr_expect_float_eq(plan_number(STAGES(4) SCHEDULE("sequential"), "bubble"), 0.75, 1e-6);
    double overlapped = plan_number(STAGES(4), "bubble");
    cr_expect(overlapped > 3.0 / 11 - 1e-6 && overlapped < 0.6, "%g", overlapped);
    cr_expect_lt(plan_number(STAGES(4) SCHEDULE("zero_bubble"), "bubble"), overlapped);
}

Test(plan, memory_follows_the_keys_that_save_it) {
    const double weights = WEIGHTS * sizeof(float) / 0x1p20;
    cr_expect_float_eq(first_ranks_megabytes("", "weights"), weights, 1e-6);
    cr_expect_float_eq(first_ranks_megabytes("--ranks 4", "optimizer"), 2 * weights / 4, 1e-6);
    cr_expect_float_eq(first_ranks_megabytes("--ranks 4" UNSHARDED, "optimizer"), 2 * weights, 1e-6);
    cr_expect_float_eq(first_ranks_megabytes(SET("batch.lanes=1"), "gradients"), weights, 1e-6);
    cr_expect_lt(first_ranks_megabytes(STAGES(2), "activations"),
                 first_ranks_megabytes(STAGES(2) SCHEDULE("gpipe"), "activations"));
}

// The unrolled layer's graphs outweigh all else, by more than the libraries' share could hide.
Test(plan, counts_the_memory_that_compiling_takes) {
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("the sanitizer takes memory of its own");
#endif
    test_job_files(&(TestJob){"g (float[N,1024,2] x) => (y) <float[1,12,2] w, float[1,12,3] r> {"
                              "  all, y = LSTM<layout = 1>(x, w, r) }",
                              {{"x", SHAPE(1024, 2)}, {"t", SHAPE(1, 3)}},
                              "kind = \"mse\"; target = \"t\";"});
    const char *flags = SET("train.steps=1");
    assert_status(test_run(1, "env -u TUTTI_VERIFY tutti train job.cfg %s", flags), 0);
    Outcome planning = test_run(1, "env -u TUTTI_VERIFY tutti plan job.cfg --json %s", flags);
    assert_status(planning, 0);
    json_t *plan = json_loads(planning.out, 0, NULL), *summary = json_load_file(test_path("run/summary.json"), 0, NULL);
    double planned = number(json_array_get(json_object_get(plan, "ranks"), 0), "memory_mb");
    double measured = json_number_value(json_array_get(json_object_get(summary, "peak_mb"), 0));
    cr_expect_float_eq(measured / planned, 1, 0.25, "planned %.0f MB, took %.0f", planned, measured);
    json_decref(plan);
    json_decref(summary);
}

Test(plan, shows_text_and_a_graph_and_leaves_no_run_folder) {
    static const char *const words[] = {"replicas 2 x stages 2", "stage 1", "idle share", "suggested", "MatMul"};
    Outcome outcome = test_run(1, "tutti plan job.cfg --ranks 4 --program --dot graph.dot" STAGES(2));
    assert_status(outcome, 0);
    for (int i = 0; i < COUNT_OF(words); i++) cr_expect(strstr(outcome.out, words[i]), "%s", words[i]);
    const char *dot = test_read(test_path("graph.dot"), NULL);
    cr_expect(strstr(dot, "digraph") && strstr(dot, "make_j"));
    cr_expect_not(file_exists(test_path("run")));
}

Test(plan, the_graph_may_go_into_a_pipe) {
    char start[sizeof "digraph"] = "";
    cr_assert_not(mkfifo(test_path("pipe"), 0600));
    int reader = open(test_path("pipe"), O_RDONLY | O_NONBLOCK);
    assert_status(test_run(1, "tutti plan job.cfg --dot pipe"), 0);
    cr_expect(read(reader, start, sizeof start - 1) > 0 && !strcmp(start, "digraph"), "%s", start);
    close(reader);
    expect_one_error(test_run(1, "tutti plan job.cfg --dot absent/graph.dot"), 1, "cannot write absent/graph.dot");
}

// An activation of 2 x 2^42 floats, from tiny files.
Test(plan, a_job_that_outgrows_the_host_is_refused_before_it_allocates) {
    test_job_files(&(TestJob){"g (float[N,1,1,1] x) => (y) <float[16384,1,1] a, float[16384,1] b, float[16384] c> {"
                              "  h = Mul(x, a)  i = Mul(h, b)  j = Mul(i, c)  k = Softmax(j)"
                              "  y = ReduceMean<axes = [1, 2, 3]>(k) }",
                              {{"x", SHAPE(1, 1, 1)}, {"t", SHAPE(1, 1, 1)}},
                              "kind = \"mse\"; target = \"t\";"});
    expect_one_error(test_run(2, "tutti train job.cfg"), 2, "2 ranks", "would need", "activations", "batch.micro");
    cr_expect_not(file_exists(test_path("run")));
    cr_expect_gt(first_ranks_megabytes("", "activations"), 32 << 20);
}

Test(plan, a_tiny_model_is_not_cut_into_stages) {
    cr_expect_eq(plan_number("--ranks 4" SET("batch.global=256"), "suggested_stages"), 1);
    cr_expect_eq(plan_number("--ranks 4" STAGES(4) SET("batch.lanes=1"), "suggested_stages"),
                 4); // the only way to use them
}

Test(plan, shards_share_out_the_weights_and_the_work) {
    json_t *plan = plan_of("--ranks 4" SHARDS(2) SET("batch.global=256")), *alone = plan_of(SET("batch.global=256"));
    const json_t *rank = json_array_get(json_object_get(plan, "ranks"), 3);
    cr_expect(number(plan, "replicas") == 2 && number(plan, "shards") == 2 &&
              number(plan, "trained_parameters") == WEIGHTS);
    cr_expect(number(rank, "replica") == 1 && number(rank, "shard") == 1 &&
              number(rank, "parameters") == WEIGHTS / 2.0);
    cr_expect_lt(number(rank, "flops"), 0.27 * number(json_array_get(json_object_get(alone, "ranks"), 0), "flops"));
    cr_expect_gt(number(rank, "shard_bytes"), 0);
    json_decref(plan);
    json_decref(alone);
}

static bool fits(const char *flags) {
    json_t *plan = plan_of(flags);
    bool does = json_is_true(json_object_get(plan, "fits"));
    json_decref(plan);
    return does;
}

Test(plan, suggests_a_layout_that_fits_where_the_given_one_does_not) {
    test_job_files(&(TestJob){"g (float[N,1024] x) => (y) <float[1024,4096] a, float[4096,1024] b> {"
                              "  h = MatMul(x, a)  i = Relu(h)  y = MatMul(i, b) }",
                              {{"x", SHAPE(1024)}, {"t", SHAPE(1024)}},
                              "kind = \"mse\"; target = \"t\";"});
    static const char hosts[] = "--ranks 8 --ranks-per-host 1 --host-memory 0.08";
    json_t *plan = plan_of(hosts), *keys = json_object_get(plan, "suggested");
    cr_expect(json_is_false(json_object_get(plan, "fits")) && number(plan, "step_s") > 0);
    const char *flags = hosts;
    for (size_t i = 0; i < json_array_size(keys); i++)
        flags = arena_format(test_arena(), "%s --set %s", flags, json_string_value(json_array_get(keys, i)));
    cr_expect(fits(flags), "%s", flags);
    cr_expect_not(fits(arena_format(test_arena(), "%s --ranks-per-host 2", flags)));
    cr_expect(strstr(test_run(1, "tutti plan job.cfg").out, "batch.lanes = 1 would save"));
    cr_expect_not(strstr(test_run(1, "tutti plan job.cfg" SET("batch.lanes=1")).out, "would save"));
    json_decref(plan);
}

Test(plan, prints_a_command_line_that_a_shell_reads_back) {
    Outcome outcome = test_run(1, "tutti plan job.cfg --ranks 2 --set \"output.dir=it's \\$HOME\"");
    cr_expect(
        strstr(outcome.out, "mpirun -n 2 tutti train job.cfg --set 'output.dir=it'\\''s $HOME' --set parallel.stages="),
        "%s", outcome.out);
    expect_one_error(test_run(1, "tutti plan job.cfg --host-memory 64GB"), 2, "--host-memory", "64GB");
    expect_one_error(test_run(1, "tutti plan job.cfg --ranks-per-host 0"), 2, "--ranks-per-host");
}

Test(plan, reshapes_that_cost_nothing_can_still_be_placed) {
    test_job_files(
        &(TestJob){"g (float[N,4,3,3] x) => (y) <float[4,4,1,1] w, float[4,4,1,1] v, float[2] s, float[2] c,"
                   " int64[3] to = {0, 2, 18}, int64[4] back = {0, 4, 3, 3}> {"
                   "  h = Conv(x, w)  grouped = Reshape(h, to)  n = InstanceNormalization(grouped, s, c)"
                   "  image = Reshape(n, back)  same = Identity(image)  again = Identity(same)  y = Conv(again, v) }",
                   {{"x", SHAPE(4, 3, 3)}, {"t", SHAPE(4, 3, 3)}},
                   "kind = \"mse\"; target = \"t\";"});
    static const char *const nodes[] = {"grouped", "image", "same", "again"};
    for (int i = 0; i < COUNT_OF(nodes); i++)
        assert_status(test_run(1,
                               "tutti plan job.cfg" STAGES(2) SET("parallel.placement=({ nodes = \"*h\"; stage = 0; },"
                                                                  " { nodes = \"*%s\"; stage = 1; })"),
                               nodes[i]),
                      0);
}
