// Whatever goes wrong on whichever rank, the job ends with one message and the right status.
#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/npy.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

static void write_job(void) { test_job_files(&PERCEPTRON); }

TestSuite(failures, .init = write_job, .timeout = 600);

#define ENDLESS SET("train.steps=1e9")

Test(failures, bad_commands_jobs_models_and_data) {
    static const struct {
        int ranks;
        const char *arguments, *words[4];
    } cases[] = {
        {1, "", {"no command"}},
        {2, "trian job.cfg", {"\"trian\"", "\"train\""}},
        {2, "train job.cfg --resum", {"--resum", "--resume"}},
        {1, "fit job.cfg", {"no command \"fit\"; `tutti --help`"}},
        {1, "train job.cfg --epochs 3", {"no flag --epochs; there are", "\"--set\""}},
        {1, "train", {"JOB.cfg is missing"}},
        {1, "train job.cfg job.cfg", {"one word too many"}},
        {1, "train job.cfg --set", {"--set needs a value"}},
        {1, "train job.cfg --resume --overwrite", {"not both"}},
        {1, "plan job.cfg --ranks 0", {"--ranks", "\"0\""}},
        {2, "plan job.cfg --ranks 9", {"9 replicas", "batch.micro"}},
        {2, "train absent.cfg", {"absent.cfg"}},
        {3, "train job.cfg" SET("optimizer.lrr=1"), {"optimizer.lrr", "optimizer.lr"}},
        {3, "train job.cfg" STAGES(2), {"parallel.stages", "3"}},
        {3, "train job.cfg" SET("batch.lanes=2"), {"batch.lanes", "3 replicas"}},
        {2, "train job.cfg" SET("parallel.replicas=4"), {"parallel.replicas", "-n 4"}},
        {1, "train job.cfg" SET("batch.global=64"), {"batch.global", "64", "48"}},
        {1, "train job.cfg" SET("batch.global=2e9") SET("data.drop_last=false"), {"batch.global", "micro-batches"}},
        {1, "train job.cfg" SET("loss.output=z"), {"loss.output", "\"z\"", "\"y\""}},
        {2, "train job.cfg" SET("model.file=x.npy"), {"x.npy"}},
        {2, "train job.cfg" SET("model.file=odd.onnx"), {"odd.onnx", "Frobnicate"}},
        {1, "train job.cfg" SET("data.streams.x.name=z"), {"\"z\"", "\"x\""}},
        {2, "train job.cfg" SET("data.streams.x.train=absent.npy"), {"absent.npy"}},
        {2, "train job.cfg" SET("data.streams.x.train=label.npy"), {"data.streams.x", "6]"}},
        {2, "train job.cfg" SET("data.streams.x.train=x-eval.npy"), {"11", "48"}},
    };
    test_model("odd.onnx", "g (float[N,6] x) => (y) { y = Frobnicate(x) }");
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error_with(test_run(cases[i].ranks, "tutti %s", cases[i].arguments), 2, cases[i].words);
    cr_expect_not(file_exists(test_path("run")));
}

// Copies a data file to spoilt.npy, with one value changed in a sample.
static void spoil(const char *name, int sample, double value) {
    TensorRef tensor;
    assert_ok(npy_load(test_arena(), test_path(name), &tensor));
    int64_t index = sample * shape_span(tensor.shape, 1, tensor.shape.rank);
    dtype_convert((char *)tensor.data + index * dtype_size(tensor.dtype), tensor.dtype, &value, DTYPE_F64, 1);
    assert_ok(npy_save(test_path("spoilt.npy"), tensor.dtype, tensor.shape, tensor.data));
}

// Sample 45 is in step 3, on the last replica. The two steps before it are kept.
Test(failures, bad_samples_found_in_the_middle_of_a_run) {
    static const struct {
        const TestJob *job;
        const char *stream;
        double value;
        const char *quoted;
    } cases[] = {{&PERCEPTRON, "x", NAN, "NaN"},
                 {&PERCEPTRON, "label", 3, "holds 3"},
                 {&TRANSFORMER, "label", -7000000, "-7000000"},
                 {&TRANSFORMER, "tokens", 1e12, "1000000000000"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_job_files(cases[i].job);
        spoil(arena_format(test_arena(), "%s.npy", cases[i].stream), 45, cases[i].value);
        expect_one_error(
            test_run(4, "tutti train job.cfg --overwrite" IN_ORDER STAGES(2) SET("data.streams.%s.train=spoilt.npy"),
                     cases[i].stream),
            2, "spoilt.npy", "sample 45", cases[i].quoted);
        cr_expect_eq(test_metric("run", "loss").count, 2, "row %d", i);
        cr_expect(file_exists(test_path("run/checkpoints/step-000000002")), "row %d", i);
    }
}

Test(failures, a_bad_sample_among_the_eval_files) {
    static const char *const commands[] = {"train", "eval", "predict"};
    spoil("x-eval.npy", 7, INFINITY);
    for (int i = 0; i < COUNT_OF(commands); i++)
        expect_one_error(test_run(4, "tutti %s job.cfg" STAGES(2) SET("data.streams.x.eval=spoilt.npy"), commands[i]),
                         2, "spoilt.npy", "sample 7");
    cr_expect(file_exists(test_path("run/checkpoints/step-000000003")), "the epoch's training is kept");
    cr_expect_not(file_exists(test_path("run/predictions/y.npy")));
}

Test(failures, ranks_that_see_different_files) {
    static const struct {
        const char *flags, *words[4];
    } cases[] = {
        {"--set optimizer.lr=0.0$((RANK / 2 + 1))", {"rank 2", "job.cfg"}},
        {"--set model.file=model$((RANK % 2)).onnx", {"model1.onnx"}},
        {"$(test $RANK = 1 && echo --resume)", {"rank 1", "flags"}},
    };
    test_model("model0.onnx", PERCEPTRON.model);
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error_with(test_run(3, "tutti train job.cfg %s", cases[i].flags), 2, cases[i].words);
}

// Each rank has a working directory of its own, which stands in for a host's own disk.
Test(failures, hosts_whose_files_differ_under_one_name) {
    static const char *const cases[][3] = {{"data.streams.x.train", "x.npy", "training data"},
                                           {"model.file", "model.onnx", "model.onnx"}};
    assert_status(test_run(1, "sh -c 'mkdir host0 host1 && cp x.npy model.onnx host0'"), 0);
    write_job(); // with the next random numbers
    assert_status(test_run(1, "cp x.npy model.onnx host1"), 0);
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error(test_run(2, "-C host$RANK tutti train '%s'" SET("%s=/proc/self/cwd/%s"), test_path("job.cfg"),
                                  cases[i][0], cases[i][1]),
                         2, "rank 1 sees another", cases[i][2]);
}

Test(failures, divergence_names_its_step_and_the_first_node_to_overflow) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (y) <float[1,1] a = {1}, float[1,1] b = {1}> {"
                              "  h = MatMul(x, a)  blown = Exp(h)  i = MatMul(blown, b)  y = Neg(i) }",
                              {{"x", SHAPE(1)}, {"t", SHAPE(1)}},
                              "kind = \"mse\"; target = \"t\";"});
    spoil("x.npy", 45, 1000);
    static const TestLayout layouts[] = {{1, ""}, {4, STAGES(2)}};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        expect_one_error(test_run(layouts[i].ranks,
                                  "tutti train job.cfg --overwrite %s" IN_ORDER SET("data.streams.x.train=spoilt.npy"),
                                  layouts[i].flags),
                         1, "step 3", "make_blown", "optimizer.lr");
        cr_expect(file_exists(test_path("run/checkpoints/step-000000002")), "row %d", i);
    }
}

Test(failures, a_node_that_is_fused_with_the_next_is_still_named) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (y) <float[1,1] a = {1}> {"
                              "  size = Abs(x)  below = Neg(size)  root = Sqrt(below)  sum = Add(root, x)"
                              "  y = MatMul(sum, a) }",
                              {{"x", SHAPE(1)}, {"t", SHAPE(1)}},
                              "kind = \"mse\"; target = \"t\";"});
    expect_one_error(test_run(1, "tutti train job.cfg"), 1, "step 1", "node \"make_root + make_sum\"");
}

// The loss stays finite. The sample is in the step's seventh micro-batch, whose sum lies high in the stack.
Test(failures, an_overflow_in_a_weights_gradient_is_named_too) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (y) <float[1,1] a = {1e-12}> { y = MatMul(x, a) }",
                              {{"x", SHAPE(1)}, {"t", SHAPE(1)}},
                              "kind = \"mse\"; target = \"t\";"});
    spoil("x.npy", 13, 1e30F);
    expect_one_error(test_run(1, "tutti train job.cfg" IN_ORDER SET("data.streams.x.train=spoilt.npy")), 1, "step 1",
                     "make_y");
}

Test(failures, a_frozen_rank_is_named) {
    Started job = test_start(3, NULL, "tutti train job.cfg" ENDLESS SET("parallel.timeout=2"));
    test_await("run/metrics.jsonl", "\"step\": 2,");
    kill(test_rank_process(job, 1), SIGSTOP);
    test_await(path_join(test_arena(), job.stem, "err"), "is stuck");
    expect_one_error(test_finish(job), 1, "rank 1 ", "parallel.timeout", "--resume");
}

// Open MPI's own leaks can be told apart only with whole stacks, which are slow to take.
Test(failures, a_whole_run_leaks_nothing) {
#ifndef __SANITIZE_ADDRESS__
    cr_skip_test("this needs the sanitizer build");
#endif
    test_job_files(&TRANSFORMER);
    test_text_file("mpi.supp", "leak:libmpi\nleak:libopen-pal\nleak:libopen-rte\nleak:libpmix\nleak:libevent\n"
                               "leak:libhwloc\n");
    static const char *const commands[] = {"train job.cfg" SET("train.steps=2"), "train job.cfg --resume",
                                           "predict job.cfg"};
    for (int i = 0; i < COUNT_OF(commands); i++)
        assert_status(
            test_run(i ? 2 : 4,
                     "ASAN_OPTIONS=fast_unwind_on_malloc=0 LSAN_OPTIONS=suppressions=mpi.supp tutti %s" STAGES(2)
                         SET("anchors=({ name = \"u\"; kind = \"all\"; }, { name = \"grad:up\"; kind = \"sum\"; })"),
                     commands[i]),
            0);
}
