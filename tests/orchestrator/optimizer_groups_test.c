// Groups of weights, Muon and the averaged weights, against their formulas in float64 over the anchored gradients.
#include <math.h>
#include <string.h>

#include "tests/support/runs.h"

TestSuite(optimizer_groups, .timeout = 300);

enum { STEPS = 4 };

static double *doubles(int64_t count) { return ARENA_NEW(test_arena(), double, count); }

static double *starting_values(const char *weight) {
    Floats start = test_initializer(weight);
    double *values = doubles(start.count);
    for (int64_t i = 0; i < start.count; i++) values[i] = start.values[i];
    return values;
}

static double *product(const double *a, const double *b, int64_t rows, int64_t depth, int64_t columns) {
    double *c = doubles(rows * columns);
    for (int64_t i = 0; i < rows * columns; i++)
        for (int64_t k = 0; k < depth; k++) c[i] += a[i / columns * depth + k] * b[k * columns + i % columns];
    return c;
}

static double *transpose(const double *x, int64_t rows, int64_t columns) {
    double *flipped = doubles(rows * columns);
    for (int64_t i = 0; i < rows * columns; i++) flipped[i % columns * rows + i / columns] = x[i];
    return flipped;
}

static double *orthogonalized(double *x, int64_t rows, int64_t columns) {
    if (rows > columns) {
        int64_t wide_rows = columns, wide_columns = rows;
        return transpose(orthogonalized(transpose(x, rows, columns), wide_rows, wide_columns), wide_rows, wide_columns);
    }
    double squares = 0;
    for (int64_t i = 0; i < rows * columns; i++) squares += x[i] * x[i];
    for (int64_t i = 0; i < rows * columns; i++) x[i] /= sqrt(squares);
    for (int round = 0; round < 5; round++) {
        double *a = product(x, transpose(x, rows, columns), rows, columns, rows), *b = product(a, a, rows, rows, rows);
        for (int64_t i = 0; i < rows * rows; i++) b[i] = -4.775 * a[i] + 2.0315 * b[i];
        const double *moved = product(b, x, rows, rows, columns);
        for (int64_t i = 0; i < rows * columns; i++) x[i] = 3.4445 * x[i] + moved[i];
    }
    return x;
}

static void expect_weight(const char *file, const char *weight, const double *expected, double tolerance) {
    Floats found = test_weight(file, weight);
    for (int64_t i = 0; i < found.count; i++)
        cr_assert_float_eq(found.values[i], expected[i], tolerance, "%s[%d] is %g, not %g", weight, (int)i,
                           found.values[i], expected[i]);
}

// The run's rate climbs over two steps, and its gradients are clipped to a norm of 0.5.
static double schedule_factor(int step) { return step ? 1 : 0.5; }

static const double *clipped_gradient(const char *weight, int step) {
    Floats all = test_array(arena_format(test_arena(), "run/anchors/grad_%s.npy", weight));
    int64_t count = all.count / STEPS;
    double *gradient = doubles(count), clip = fmin(1, 0.5 / (test_metric("run", "grad_norm").items[step] + 1e-6));
    for (int64_t i = 0; i < count; i++) gradient[i] = clip * all.values[step * count + i];
    return gradient;
}

static void expect_muon(const char *weight, double lr) {
    Shape shape = test_initializer(weight).shape;
    int64_t count = shape_count(shape), rows = shape.dims[0], columns = count / rows;
    double *w = starting_values(weight), *momentum = doubles(count), *x = doubles(count);
    for (int step = 0; step < STEPS; step++) {
        const double *g = clipped_gradient(weight, step), rate = lr * schedule_factor(step);
        for (int64_t i = 0; i < count; i++) {
            momentum[i] = 0.95 * momentum[i] + 0.05 * g[i];
            x[i] = 0.05 * g[i] + 0.95 * momentum[i];
        }
        const double *direction = orthogonalized(x, rows, columns);
        for (int64_t i = 0; i < count; i++)
            w[i] = (1 - rate * 0.1) * w[i] - 0.2 * rate * sqrt((double)max64(rows, columns)) * direction[i];
    }
    expect_weight("run/weights.safetensors", weight, w, 2e-5);
}

static void expect_sgd(const char *weight, double lr, double keep) {
    int64_t count = test_initializer(weight).count;
    double *w = starting_values(weight), *momentum = doubles(count);
    for (int step = 0; step < STEPS; step++) {
        const double *g = clipped_gradient(weight, step);
        for (int64_t i = 0; i < count; i++) {
            momentum[i] = keep * momentum[i] + g[i] + 0.1 * w[i];
            w[i] -= lr * schedule_factor(step) * momentum[i];
        }
    }
    expect_weight("run/weights.safetensors", weight, w, 1e-6);
}

#define GROUPS                                                                                                         \
    SET("optimizer={kind=\"sgd\"; lr=0.03; weight_decay=0.1; clip_norm=0.5; schedule={warmup=2;}; "                    \
        "groups=({weights=[\"w3\"]; kind=\"muon\"; lr=0.01;}, {weights=[\"w*\"]; kind=\"muon\";}, {weights=[\"b2\"]; " \
        "momentum=0.5; lr=0.2;});}")
#define GRADIENT_OF(weight) "{name=\"grad:" weight "\"; kind=\"all\";}"

Test(optimizer_groups, each_weight_follows_its_first_group_and_inherits_the_rest) {
    test_job_files(&PERCEPTRON);
    test_train(2, "run",
               GROUPS SET("anchors=(" GRADIENT_OF("w2") "," GRADIENT_OF("w3") "," GRADIENT_OF("b1") "," GRADIENT_OF(
                   "b2") ")"));
    expect_muon("w2", 0.03); // wide
    expect_muon("w3", 0.01); // tall
    expect_sgd("b1", 0.03, 0);
    expect_sgd("b2", 0.2, 0.5);
    assert_status(test_run(1, "tutti verify run"), 0); // the stored job reads back
}

#define AVERAGED SET("optimizer.ema=0.75")

Test(optimizer_groups, muon_and_averages_keep_their_bits_on_every_layout) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(GROUPS AVERAGED, {3, ""}, {4, SHARDS(2) SLICED}, {2, UNSHARDED}, {4, STAGES(2), .sharing_ranks = 1});
}

Test(optimizer_groups, they_survive_a_resume_with_tied_weights) {
    const char *flags = AVERAGED SET(
        "optimizer.groups=({weights=[\"w?\", \"embedding\"]; kind=\"muon\";}, {weights=[\"up\"]; kind=\"lamb\";})")
        SET("train.eval_every=2");
    test_job_files(&TRANSFORMER);
    test_train(1, "whole", flags);
    test_train(4, "run", arena_format(test_arena(), "%s" STAGES(2) SET("train.steps=2"), flags));
    test_train(3, "run", arena_format(test_arena(), "%s --resume", flags));
    cr_expect(test_same_training("whole", "run"));
    cr_expect(test_same_files("whole/ema.safetensors", "run/ema.safetensors"));
    cr_expect(test_same_files("whole/best.safetensors", "run/best.safetensors"));
    expect_one_error(test_run(1, "tutti train run/job.cfg --resume --set optimizer.ema=0"), 2, "optimizer.ema");
    expect_one_error(test_run(1, "tutti train run/job.cfg --resume --set optimizer.groups.1.kind=adam"), 2,
                     "optimizer.groups");
}

Test(optimizer_groups, the_averages_are_what_is_evaluated_and_exported) {
    test_job_files(&NORMALIZED_NETWORK);
    test_train(2, "run", AVERAGED SET("anchors=({name=\"w3\"; kind=\"all\";})") SET("train.eval_every=4"));
    Floats history = test_array("run/anchors/w3.npy");
    int64_t count = history.count / STEPS;
    double *average = starting_values("w3");
    for (int64_t i = 0; i < history.count; i++) average[i % count] += 0.25 * (history.values[i] - average[i % count]);
    expect_weight("run/ema.safetensors", "w3", average, 1e-6);
    cr_expect(test_same_files("run/ema.safetensors", "run/best.safetensors"));
    cr_expect_eq(test_weight("run/ema.safetensors", "mean1").values[0],
                 test_weight("run/weights.safetensors", "mean1").values[0]);
    assert_status(test_run(1, "tutti eval job.cfg --set model.file=run/model.onnx --set output.dir=saved"), 0);
    cr_expect_eq(test_json_number("saved/eval.json", "eval_loss"), test_metric("run", "eval_loss").items[0]);
}

Test(optimizer_groups, mistakes_are_named) {
    static const struct {
        const char *flags, *words[3];
    } rows[] = {
        {SET("optimizer.kind=muon"), {"\"b1\"", "optimizer.groups"}},
        {SET("optimizer.groups=({weights=[\"head\"];})"), {"optimizer.groups.0.weights", "matches no weight"}},
        {SET("optimizer.groups=({weights=[\"w*\"];}, {weights=[\"w1\"]; lr=1;})"),
         {"optimizer.groups.1.weights", "first match"}},
        {SET("optimizer.groups=({weights=[\"w*\"]; momentum=0.9;})"), {"optimizer.groups.0.momentum", "adamw"}},
    };
    test_job_files(&PERCEPTRON);
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_one_error_with(test_run(1, "tutti train job.cfg%s", rows[i].flags), 2, rows[i].words);
}
