// Losses, optimizers, schedules and clipping, against a naive trainer of a linear model in double precision.
#include <math.h>
#include <string.h>

#include "base/npy.h"
#include "tests/support/runs.h"

TestSuite(reference, .timeout = 600);

// The bias is the last row of the weights.
enum { INPUTS = 4, OUTPUTS = 3, MATRIX = INPUTS * OUTPUTS, WEIGHTS = MATRIX + OUTPUTS, BATCH = 16, STEPS = 7 };

typedef struct Recipe {
    const char *loss, *optimizer, *schedule; // the last may be NULL
    double decay, clip, momentum, smoothing;
    bool nesterov, bias_keeps, ignores, keeps_last;
    int warmup;
} Recipe;

static const double RATE = 0.05, LEAST_RATE = 0.01;

static bool is(const char *a, const char *b) { return a && !strcmp(a, b); }

typedef struct Naive {
    const Recipe *recipe;
    double w[WEIGHTS], g[WEIGHTS], first[WEIGHTS], second[WEIGHTS];
    double hits; // the share of the last batch that was classified rightly
} Naive;

// Adds to the loss and sets its gradient. Returns how many terms the sample counts for.
static int score_classes(Naive *naive, const double *y, int label, double *loss, double *dy) {
    if (naive->recipe->ignores && label == 1) return 0;
    double total = 0, smoothing = naive->recipe->smoothing;
    int best = 0;
    for (int o = 0; o < OUTPUTS; o++) total += exp(y[o]);
    for (int o = 0; o < OUTPUTS; o++) {
        double wanted = smoothing / OUTPUTS + (o == label) * (1 - smoothing);
        *loss -= wanted * (y[o] - log(total));
        dy[o] = exp(y[o]) / total - wanted;
        if (y[o] > y[best]) best = o;
    }
    naive->hits += best == label;
    return 1;
}

static int score_values(const char *kind, const double *y, const float *target, double *loss, double *dy) {
    for (int o = 0; o < OUTPUTS; o++) {
        double miss = y[o] - target[o];
        if (is(kind, "binary_cross_entropy")) {
            *loss += log1p(exp(y[o])) - target[o] * y[o];
            dy[o] = 1 / (1 + exp(-y[o])) - target[o];
        } else {
            *loss += is(kind, "l1") ? fabs(miss) : miss * miss;
            dy[o] = is(kind, "l1") ? copysign(1, miss) : 2 * miss;
        }
    }
    return OUTPUTS;
}

// Returns the mean loss of samples [first, end), and leaves its gradient in g.
static double score(Naive *naive, Floats x, Floats target, int first, int end) {
    double loss = 0, terms = naive->hits = 0;
    memset(naive->g, 0, sizeof naive->g);
    for (int n = first; n < end; n++) {
        double input[INPUTS + 1] = {[INPUTS] = 1}, y[OUTPUTS] = {0}, dy[OUTPUTS] = {0};
        for (int i = 0; i < INPUTS; i++) input[i] = x.values[n * INPUTS + i];
        for (int i = 0; i < WEIGHTS; i++) y[i % OUTPUTS] += input[i / OUTPUTS] * naive->w[i];
        terms += is(naive->recipe->loss, "cross_entropy")
                     ? score_classes(naive, y, (int)target.values[n], &loss, dy)
                     : score_values(naive->recipe->loss, y, target.values + n * OUTPUTS, &loss, dy);
        for (int i = 0; i < WEIGHTS; i++) naive->g[i] += input[i / OUTPUTS] * dy[i % OUTPUTS];
    }
    for (int i = 0; i < WEIGHTS; i++) naive->g[i] /= terms;
    naive->hits /= terms;
    return loss / terms;
}

static double norm(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i] * values[i];
    return sqrt(sum);
}

static double rate_at(const Recipe *recipe, int step) {
    if (step <= recipe->warmup) return RATE * step / recipe->warmup;
    double progress = (double)(step - 1 - recipe->warmup) / (STEPS - recipe->warmup);
    if (is(recipe->schedule, "linear")) return RATE + (LEAST_RATE - RATE) * progress;
    return is(recipe->schedule, "cosine") ? LEAST_RATE + (RATE - LEAST_RATE) * (1 + cos(M_PI * progress)) / 2 : RATE;
}

static double direction(Naive *naive, int i, int step, double g) {
    const Recipe *recipe = naive->recipe;
    double decay = i >= MATRIX && recipe->bias_keeps ? 0 : recipe->decay * naive->w[i];
    double *first = &naive->first[i], *second = &naive->second[i];
    bool decouples = is(recipe->optimizer, "adamw") || is(recipe->optimizer, "lamb");
    if (!decouples) g += decay;
    if (is(recipe->optimizer, "sgd")) {
        *first = recipe->momentum * *first + g;
        return recipe->nesterov ? g + recipe->momentum * *first : *first;
    }
    if (is(recipe->optimizer, "adagrad")) return g / (sqrt(*second += g * g) + 1e-10);
    if (is(recipe->optimizer, "rmsprop")) return g / (sqrt(*second = 0.99 * *second + 0.01 * g * g) + 1e-8);
    *first = 0.9 * *first + 0.1 * g;
    *second = 0.999 * *second + 0.001 * g * g;
    return *first / (1 - pow(0.9, step)) / (sqrt(*second / (1 - pow(0.999, step))) + 1e-8) + (decouples ? decay : 0);
}

static void update(Naive *naive, int step) {
    const Recipe *recipe = naive->recipe;
    double scale = recipe->clip > 0 ? fmin(1, recipe->clip / (norm(naive->g, WEIGHTS) + 1e-6)) : 1, u[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++) u[i] = direction(naive, i, step, scale * naive->g[i]);
    const double trust[] = {norm(naive->w, MATRIX) / norm(u, MATRIX),
                            norm(naive->w + MATRIX, OUTPUTS) / norm(u + MATRIX, OUTPUTS)};
    for (int i = 0; i < WEIGHTS; i++)
        naive->w[i] -= rate_at(recipe, step) * (is(recipe->optimizer, "lamb") ? trust[i >= MATRIX] : 1) * u[i];
}

static void write_job(const Recipe *recipe) {
    static const char linear[] = "g (float[N,4] x) => (y) <float[4,3] w, float[3] b> { y = Gemm(x, w, b) }";
    static const char with_loss[] =
        "g (float[N,4] x, float[N,3] t) => (y) <float[4,3] w, float[3] b> {"
        "  h = Gemm(x, w, b)  d = Sub(h, t)  s = Mul(d, d)  y = ReduceMean<keepdims = 0>(s) }";
    bool own = is(recipe->loss, "output");
    TestStream classes = {"t", .classes = OUTPUTS};
    TestStream values = {"t", SHAPE(OUTPUTS), is(recipe->loss, "binary_cross_entropy") ? 2 : 0};
    test_job_files(
        &(TestJob){own ? with_loss : linear,
                   {{"x", SHAPE(INPUTS)}, is(recipe->loss, "cross_entropy") ? classes : values},
                   arena_format(test_arena(), "kind = \"%s\"; %s", recipe->loss, own ? "" : "target = \"t\";"),
                   .samples = 2 * BATCH + 5});
}

static const char *flags_of(const Recipe *r) {
    return arena_format(
        test_arena(),
        "--overwrite" IN_ORDER SET("train.steps=%d") SET("train.eval_every=100") SET("data.drop_last=%s")
            SET("loss.label_smoothing=%g") SET("loss.ignore_index=%d")
                SET("optimizer={ kind = \"%s\"; lr = %g; weight_decay = %g; clip_norm = %g; momentum = %g; "
                    "nesterov = %s; %s schedule = { kind = \"%s\"; warmup = %d; min_lr = %g; }; }"),
        STEPS, r->keeps_last ? "false" : "true", r->smoothing, r->ignores ? 1 : -100, r->optimizer, RATE, r->decay,
        r->clip, r->momentum, r->nesterov ? "true" : "false", r->bias_keeps ? "no_decay = [\"b\"];" : "",
        r->schedule ? r->schedule : "constant", r->warmup, r->schedule ? LEAST_RATE : 0);
}

static void expect_near(double found, double expected, int row, const char *what, int index) {
    if (!(fabs(found - expected) < 2e-5 * fmax(fabs(expected), 1)))
        cr_expect_fail("row %d, %s %d: %.8g, not %.8g", row, what, index, found, expected);
}

static void compare(const Recipe *recipe, int row) {
    Naive naive = {recipe};
    Floats x = test_array("x.npy"), target = test_array("t.npy"), w = test_initializer("w"), b = test_initializer("b");
    for (int i = 0; i < WEIGHTS; i++) naive.w[i] = i < MATRIX ? w.values[i] : b.values[i - MATRIX];
    Series losses = test_metric("run", "loss"), rates = test_metric("run", "lr");
    Series norms = test_metric("run", "grad_norm"), epochs = test_metric("run", "epoch");
    cr_assert_eq(losses.count, STEPS);
    for (int i = 0, per_epoch = 2 + recipe->keeps_last; i < STEPS; i++) {
        int first = i % per_epoch * BATCH, epoch = i / per_epoch + 1;
        expect_near(losses.items[i], score(&naive, x, target, first, min_int(first + BATCH, (int)x.shape.dims[0])), row,
                    "loss", i);
        expect_near(norms.items[i], norm(naive.g, WEIGHTS), row, "grad_norm", i);
        expect_near(rates.items[i], rate_at(recipe, i + 1), row, "lr", i);
        expect_near(epochs.items[i], epoch, row, "epoch", i);
        update(&naive, i + 1);
    }
    w = test_weight("run/weights.safetensors", "w"), b = test_weight("run/weights.safetensors", "b");
    for (int i = 0; i < WEIGHTS; i++)
        expect_near(i < MATRIX ? w.values[i] : b.values[i - MATRIX], naive.w[i], row, "weight", i);
    double loss = score(&naive, test_array("x-eval.npy"), test_array("t-eval.npy"), 0, TEST_EVAL_SAMPLES);
    expect_near(test_metric("run", "eval_loss").items[0], loss, row, "eval_loss", 0);
    if (is(recipe->loss, "cross_entropy"))
        expect_near(test_metric("run", "eval_accuracy").items[0], naive.hits, row, "eval_accuracy", 0);
}

Test(reference, training_follows_the_formulas) {
    static const Recipe recipes[] = {
        {"mse", "sgd"},
        {"l1", "sgd", .momentum = 0.9, .decay = 0.1},
        {"output", "sgd", "linear", .momentum = 0.8, .nesterov = true},
        {"binary_cross_entropy", "adam", .decay = 0.1, .warmup = 3},
        {"cross_entropy", "adamw", "cosine", .decay = 0.3, .bias_keeps = true, .warmup = 2},
        {"cross_entropy", "lamb", .decay = 0.1, .smoothing = 0.2},
        {"cross_entropy", "rmsprop", .decay = 0.1, .ignores = true},
        {"mse", "adagrad", "linear", .decay = 0.1, .warmup = 1},
        {"mse", "sgd", .clip = 0.1, .decay = 0.1},
        {"l1", "adam", .clip = 100},
        {"mse", "sgd", .keeps_last = true},
        {"cross_entropy", "sgd", .smoothing = 0.1, .ignores = true, .keeps_last = true},
    };
    for (int i = 0; i < COUNT_OF(recipes); i++) {
        write_job(&recipes[i]);
        test_train(1 + i % 3, "run", flags_of(&recipes[i]));
        compare(&recipes[i], i);
    }
}

Test(reference, a_step_with_no_counted_target_has_no_loss_and_no_gradient) {
    write_job(&(Recipe){"cross_entropy"});
    int64_t labels[2 * BATCH + 5] = {0};
    assert_ok(npy_save(test_path("t.npy"), DTYPE_I64, SHAPE(COUNT_OF(labels)), labels));
    test_train(2, "run", SET("loss.ignore_index=0"));
    cr_expect_eq(test_metric("run", "loss").items[0], 0);
    cr_expect_eq(test_metric("run", "grad_norm").items[0], 0);
    cr_expect_eq(
        test_difference(test_weight("run/weights.safetensors", "w").values, test_initializer("w").values, MATRIX), 0);
}
