// BatchNormalization's running mean and variance against their closed form.
#include <math.h>

#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(running_statistics, .timeout = 600);

enum { SAMPLES = 22, MICRO = 4, CHANNELS = 2, PIXELS = 3, MICRO_BATCHES = 6 }; // the last has 2 samples
static const double MOMENTUM = 0.75;

// The mean of the channel's values to that power, over one micro-batch.
static double mean_power(const float *x, int micro_batch, int channel, int power) {
    int first = micro_batch * MICRO, end = min_int(first + MICRO, SAMPLES);
    double sum = 0;
    for (int sample = first; sample < end; sample++)
        for (int pixel = 0; pixel < PIXELS; pixel++)
            sum += pow(x[(sample * CHANNELS + channel) * PIXELS + pixel], power);
    return sum / ((end - first) * PIXELS);
}

// After K micro-batches with the statistics s[k], it is m^K start + (1 - m) (s[K-1] + m s[K-2] + m^2 s[K-3] + ...).
// The variance is ONNX's, which divides by the number of values.
static void expect_closed_form(const float *x) {
    Floats means = test_weight("run/weights.safetensors", "mean"),
           variances = test_weight("run/weights.safetensors", "var");
    for (int channel = 0; channel < CHANNELS; channel++) {
        double mean = pow(MOMENTUM, MICRO_BATCHES) * test_initializer("mean").values[channel];
        double variance = pow(MOMENTUM, MICRO_BATCHES) * test_initializer("var").values[channel];
        for (int k = 0; k < MICRO_BATCHES; k++) {
            double share = (1 - MOMENTUM) * pow(MOMENTUM, MICRO_BATCHES - 1 - k), own = mean_power(x, k, channel, 1);
            mean += share * own;
            variance += share * (mean_power(x, k, channel, 2) - own * own);
        }
        cr_expect_float_eq(means.values[channel], mean, 1e-6, "channel %d", channel);
        cr_expect_float_eq(variances.values[channel], variance, 1e-6, "channel %d", channel);
    }
}

// Two steps. Each is followed by an evaluation, which must leave the statistics alone.
#define ONE_EPOCH                                                                                                      \
    " --overwrite" IN_ORDER SET("batch.micro=4") SET("train.steps=2") SET("data.drop_last=false")                      \
        SET("train.eval_every=1")

Test(running_statistics, follow_the_micro_batches_in_order) {
    test_job_files(&(TestJob){
        "g (float[N,2,3] x) => (y) <float[2] scale, float[2] shift, float[2] mean = {1, -2}, float[2] var = {3, 0.5}> {"
        "  y, m, v = BatchNormalization<training_mode = 1, momentum = 0.75>(x, scale, shift, mean, var) }",
        {{"x", SHAPE(CHANNELS, PIXELS)}, {"t", SHAPE(CHANNELS, PIXELS)}},
        "kind = \"mse\"; target = \"t\";",
        SAMPLES});
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        test_train(ranks, "run", ONE_EPOCH);
        expect_closed_form(test_array("x.npy").values);
    }
}

#define FROZEN SET("model.batchnorm=frozen") SET("batch.micro=1")

// The model's weights are given in full, so that two versions of it start alike.
static void write_normalizing_job(const char *node) {
    const char *format =
        "g (float[N,2] x) => (y) <float[2] scale = {1, 2}, float[2] shift = {0, 1}, "
        "float[2] mean = {1, -2}, float[2] var = {3, 0.5}> { y = local.Norm(x, scale, shift, mean, var) }"
        "<domain: \"local\"> Norm (x, s, b, m, v) => (y) { %s(x, s, b, m, v) }";
    test_model("model.onnx", arena_format(test_arena(), format, node));
}

Test(running_statistics, frozen_ones_train_like_a_model_exported_for_inference) {
    test_job_files(
        &(TestJob){"g (x) => (x) {}", {{"x", SHAPE(2)}, {"t", SHAPE(2)}}, "kind = \"mse\"; target = \"t\";"});
    write_normalizing_job("y = BatchNormalization");
    cr_expect(strstr(test_train(1, "exported", SET("batch.micro=1")).err, "BatchNorm is set for inference"));
    cr_expect_str_empty(test_train(1, "on_purpose", FROZEN).err);
    write_normalizing_job("y, m2, v2 = BatchNormalization<training_mode = 1>");
    cr_expect_str_empty(test_train(1, "run", FROZEN).err);
    cr_expect(test_same_training("run", "exported"));
    cr_expect_eq(test_weight("run/weights.safetensors", "var").values[1], 0.5F);
    cr_expect_neq(test_weight("run/weights.safetensors", "scale").values[1], 2);
    expect_one_error(test_run(1, "tutti train job.cfg --resume" SET("batch.micro=1")), 2, "model.batchnorm", "frozen");
}
