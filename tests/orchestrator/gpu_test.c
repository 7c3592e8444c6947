// Whole jobs on a GPU. The kernels' own tests run there too: see tests/support/kernels.h.
#include <signal.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/gpu.h"
#include "tests/support/runs.h"

TestSuite(gpu, .timeout = 600);

static const char *on_gpu(const char *flags) {
    return arena_format(test_arena(), "%s --set parallel.device=%s", flags, test_gpu_kind());
}

static const TestJob SCALING = {"g (float[N,4] x) => (y) <float[4] w> { y = Mul(x, w) }",
                                {{"x", {1, {4}}}, {"t", {1, {4}}}},
                                "kind = \"mse\"; target = \"t\";"};

#define ANCHORED SET("anchors=({name=\"y\"; kind=\"all\";}, {name=\"grad:w1\"; kind=\"sum\";})")

Test(gpu, replicas_and_stages_give_the_bits_of_the_cpu) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(ANCHORED SET("data.drop_last=false") SET("batch.global=20") SET("optimizer.ema=0.5"),
                   {1, on_gpu("")}, {3, on_gpu("")},
                   {4, on_gpu(STAGES(2) SCHEDULE("zero_bubble") UNSHARDED), .sharing_ranks = 1});
}

Test(gpu, a_run_moves_there_and_back) {
    test_job_files(&PERCEPTRON);
    const char *there = on_gpu(" --resume" SET("train.steps=3") SET("output.profile=true"));
    test_train(1, "whole", "");
    test_train(2, "moved", SET("train.steps=1"));
    test_train(1, "moved", there);
    cr_expect(strstr(test_read(test_path("moved/summary.json"), NULL), test_gpu_kind()));
    cr_expect(strstr(test_read(test_path("moved/trace.json"), NULL), "\"MatMul\""));
    test_train(1, "moved", " --resume");
    cr_expect(test_same_files("whole/weights.safetensors", "moved/weights.safetensors"));
}

Test(gpu, only_the_chosen_branch_runs) {
    test_job_files(&(TestJob){"g (float[N,4] x) => (y) <float[4,3] w, float zero = {0}> {"
                              "  h = MatMul(x, w)  sum = ReduceSum<keepdims = 0>(h)  above = Greater(sum, zero)"
                              "  y = If<then_branch = t () => (a) { a = Softmax(h) },"
                              "         else_branch = e () => (b) { b = Neg(h) }>(above) }",
                              {{"x", SHAPE(4)}, {"t", SHAPE(3)}},
                              "kind = \"mse\"; target = \"t\";"});
    EXPECT_SAME_ON("", {1, on_gpu("")});
}

Test(gpu, bad_data_and_divergence_are_told_as_on_the_cpu) {
    const char *flags = on_gpu("");
    test_job_files(&(TestJob){"g (int64[N,2] ids) => (y) <float[5,3] table, int64 two = {2}> {"
                              "  doubled = Mul(ids, two)  y = Gather(table, doubled) }",
                              {{"ids", SHAPE(2), .classes = 4}, {"t", SHAPE(2, 3)}},
                              "kind = \"mse\"; target = \"t\";"});
    Outcome index = test_run(1, "tutti train job.cfg --overwrite%s", flags);
    expect_one_error(index, 2, "index 6 is outside an axis of 5", "node \"");
    cr_expect_str_eq(index.err, test_run(1, "tutti train job.cfg --overwrite").err);

    test_job_files(&SCALING);
#define DIVERGING "tutti train job.cfg --overwrite" SET("optimizer={kind=\"sgd\"; lr=1e30;}")
    Outcome divergence = test_run(1, DIVERGING "%s", flags);
    expect_one_error(divergence, 1, "step");
    cr_expect_str_eq(divergence.err, test_run(1, DIVERGING).err);
}

// PoCL loads LLVM, which takes over that signal.
Test(gpu, a_signal_still_stops_the_run) {
    test_job_files(&PERCEPTRON);
    Started started = test_start(1, NULL, "tutti train job.cfg%s", on_gpu(SET("train.steps=1e9")));
    test_await("run/metrics.jsonl", "\"loss\"");
    cr_assert_eq(kill(test_rank_process(started, 0), SIGUSR1), 0);
    assert_status(test_finish(started), 75);
}

Test(gpu, one_that_is_absent_is_refused) {
    test_job_files(&PERCEPTRON);
    expect_one_error(test_run(2, "OCL_ICD_VENDORS=$PWD tutti train job.cfg" SET("parallel.device=opencl")), 2,
                     "parallel.device is \"opencl\"", "OpenCL");
    expect_one_error(test_run(1, "CUDA_VISIBLE_DEVICES= tutti train job.cfg" SET("parallel.device=cuda")), 2,
                     "parallel.device is \"cuda\"");
    cr_expect_not(file_exists(test_path("run/metrics.jsonl")));
}

static double planned(const char *flags, const char *key) {
    json_t *plan = json_loads(test_run(1, "tutti plan job.cfg --json%s", flags).out, 0, NULL);
    double value = json_number_value(json_object_get(json_array_get(json_object_get(plan, "ranks"), 0), key));
    json_decref(plan);
    return value;
}

// 4 MB of weights, which come with a gradient and two moments.
static const TestJob WIDE_LAYER = {"g (float[N,1024] x) => (y) <float[1024,1024] w> { y = MatMul(x, w) }",
                                   {{"x", {1, {1024}}}, {"t", {1, {1024}}}},
                                   "kind = \"mse\"; target = \"t\";"};

Test(gpu, the_plan_counts_its_memory_without_having_one) {
    test_job_files(&WIDE_LAYER);
    cr_expect_eq(planned("", "gpu_memory_mb"), 0);
    double in_one_lane = planned(SET("batch.lanes=1") SET("parallel.device=cuda"), "gpu_memory_mb");
    cr_expect_float_eq(in_one_lane, 4 * 4, 1, "%g", in_one_lane);
}

// The rest run on tests/programs/cuda_stand_in/.
#define STAND_IN_FOLDER TUTTI_BINARY_DIR "/tests/cuda_stand_in"
#define ON_STAND_IN                                                                                                    \
    "LD_LIBRARY_PATH=" STAND_IN_FOLDER                                                                                 \
    " XDG_CACHE_HOME=$PWD tutti train job.cfg --overwrite" SET("parallel.device=cuda")

static void need_stand_in(void) {
    test_gpu_kind();
    if (!file_exists(STAND_IN_FOLDER "/libcuda.so.1")) cr_skip_test("this needs x86-64 and the CUDA toolkit's headers");
}

Test(gpu, the_cuda_code_gives_the_bits_of_the_cpu_and_ranks_take_gpus_in_turn) {
    need_stand_in();
    test_job_files(&PERCEPTRON);
    test_train(1, "cpu", "");
    assert_status(test_run(2, ON_STAND_IN), 0);
    cr_expect(test_same_training("cpu", "run"));
    cr_expect(strstr(test_read(test_path("run/logs/rank-0.log"), NULL), "cuda on stand-in 0"));
    cr_expect(strstr(test_read(test_path("run/logs/rank-1.log"), NULL), "cuda on stand-in 1"));
}

// Too little memory ends these runs early, after a few programs are compiled.
Test(gpu, cuda_compiles_once_and_too_little_memory_is_refused) {
    need_stand_in();
    test_job_files(&WIDE_LAYER);
#define SHORT_OF_MEMORY "STAND_IN_FREE_MB=10 " ON_STAND_IN
    expect_one_error(test_run(1, SHORT_OF_MEMORY), 2, "1 rank on GPU 0 of", "it has 10 MB", "the largest part is");
    expect_one_error(test_run(1, "STAND_IN_CANNOT_COMPILE=1 " SHORT_OF_MEMORY), 2, "it has 10 MB");
    assert_status(test_run(1, "sh -c 'truncate --size=-1 tutti/*/*'"), 0);
    expect_one_error(test_run(1, "STAND_IN_CANNOT_COMPILE=1 " SHORT_OF_MEMORY), 1, "compiling fill of flat.cl");
}

Test(gpu, one_that_fails_ends_the_run_and_saves_nothing_of_its_own) {
    need_stand_in();
    test_job_files(&SCALING);
    Outcome outcome = test_run(1, "STAND_IN_LAUNCHES=200 " ON_STAND_IN SET("train.steps=1000"));
    expect_one_error(outcome, 1, "GPU 0 (cuda on stand-in 0) failed", "ECC", "--resume");
    cr_expect_str_empty(test_run(1, "find run -name 'step-*'").out);
}
