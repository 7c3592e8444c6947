// Runs in which all kinds of threads are at work at once. tests/races repeats them under ThreadSanitizer.
#include "tests/support/runs.h"

TestSuite(races, .timeout = 600);

#define BUSY SET("train.steps=12") SET("train.eval_every=3") SET("output.checkpoint_every=1") SET("batch.micro=4")
#define THREADS SET("parallel.threads=3")

Test(races, threads_beside_checkpoints_and_anchors) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(BUSY SET("anchors=({name=\"a1\"; kind=\"all\";}, {name=\"grad:w1\"; kind=\"sum\";})"), {1, THREADS},
                   {4, THREADS STAGES(2)});
}

Test(races, threads_in_convolutions_with_running_statistics) {
    test_job_files(&NORMALIZED_NETWORK);
    EXPECT_SAME_ON(BUSY, {1, THREADS}, {2, THREADS});
}

Test(races, threads_in_attention_with_tied_weights) {
    test_job_files(&TRANSFORMER);
    EXPECT_SAME_ON(BUSY, {1, THREADS}, {2, THREADS STAGES(2)});
}
