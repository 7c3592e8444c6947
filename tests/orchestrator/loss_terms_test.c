// Each kind of loss against its formula in float64, and its gradient against finite differences of that.
#include <math.h>
#include <string.h>

#include "tests/support/runs.h"

TestSuite(loss_terms, .timeout = 300);

enum { BATCH = 16, INPUTS = 3, POSITIONS = 4, CLASSES = 3, OUTPUTS = POSITIONS * CLASSES, IGNORED = 1 };

#define LINEAR                                                                                                         \
    "g (float[N,3] x) => (y, squares) <float[3,12] w, int64[3] shape = {0, 4, 3}> { h = MatMul(x, w)  y = Reshape(h, " \
    "shape)  squares = Mul(h, h) }"

typedef struct Sample {
    double y[OUTPUTS];
    const float *target, *weights;
} Sample;

typedef struct Mean {
    double sum, count;
} Mean;

static void add(Mean *mean, double weight, double loss) {
    mean->sum += weight * loss;
    mean->count += weight;
}

static double log_softmax(const Sample *s, int position, int class) {
    double total = 0;
    for (int c = 0; c < CLASSES; c++) total += exp(s->y[position * CLASSES + c]);
    return s->y[position * CLASSES + class] - log(total);
}

static void huber_by_position(const Sample *s, Mean *mean) {
    for (int i = 0; i < OUTPUTS; i++) {
        double size = fabs(s->y[i] - s->target[i]);
        add(mean, s->weights[i / CLASSES], size < 0.4 ? size * size / 2 : 0.4 * (size - 0.2));
    }
}

static void relative_l2_by_sample(const Sample *s, Mean *mean) {
    double miss = 0, whole = 0;
    for (int i = 0; i < OUTPUTS; i++) {
        miss += pow(s->y[i] - s->target[i], 2);
        whole += pow(s->target[i], 2);
    }
    add(mean, s->weights[0], sqrt(miss / whole));
}

static void squares_by_element(const Sample *s, Mean *mean) {
    for (int i = 0; i < OUTPUTS; i++) add(mean, s->weights[i], s->y[i] * s->y[i]);
}

static const double class_weights[CLASSES] = {0.5, 2, 7};

// PyTorch's, with smoothing of 0.25. The mask belongs to the label, which is one position ahead.
static void shifted_weighted_labels(const Sample *s, Mean *mean) {
    for (int t = 0; t + 1 < POSITIONS; t++) {
        int label = (int)s->target[t + 1];
        if (label == IGNORED) continue;
        double loss = -0.75 * class_weights[label] * log_softmax(s, t, label);
        for (int c = 0; c < CLASSES; c++) loss -= 0.25 / CLASSES * class_weights[c] * log_softmax(s, t, c);
        mean->sum += s->weights[t + 1] * loss;
        mean->count += s->weights[t + 1] * class_weights[label];
    }
}

static void soft_targets(const Sample *s, Mean *mean) {
    for (int t = 0; t < POSITIONS; t++) {
        double loss = 0;
        for (int c = 0; c < CLASSES; c++)
            loss -= class_weights[c] * (0.75 * s->target[t * CLASSES + c] + 0.25 / CLASSES) * log_softmax(s, t, c);
        add(mean, s->weights[0], loss);
    }
}

typedef void Formula(const Sample *sample, Mean *mean);

// Of the first `samples` of the files whose names end so.
static double mean_loss(Formula *formula, const double *w, const char *ending, int samples) {
    Floats x = test_array(arena_format(test_arena(), "x%s", ending)),
           targets = test_array(arena_format(test_arena(), "t%s", ending));
    Floats weights = test_array(arena_format(test_arena(), "mask%s", ending));
    Mean mean = {0};
    for (int n = 0; n < samples; n++) {
        Sample s = {.target = targets.values + n * (targets.count / targets.shape.dims[0]),
                    .weights = weights.values + n * (weights.count / weights.shape.dims[0])};
        for (int i = 0; i < INPUTS * OUTPUTS; i++) s.y[i % OUTPUTS] += x.values[n * INPUTS + i / OUTPUTS] * w[i];
        formula(&s, &mean);
    }
    return mean.sum / mean.count;
}

static void expect_formula(const char *loss, TestStream target, Shape mask, Formula *formula) {
    test_job_files(&(TestJob){LINEAR, {{"x", SHAPE(INPUTS)}, target, {"mask", mask, .classes = 4}}, loss});
    test_train(3, "run",
               IN_ORDER SET("train.steps=1") SET("optimizer.lr=0") SET("anchors=({name=\"grad:w\"; kind=\"all\";})"));
    double w[INPUTS * OUTPUTS];
    for (int i = 0; i < COUNT_OF(w); i++) w[i] = test_initializer("w").values[i];
    cr_expect_float_eq(test_metric("run", "loss").items[0] / mean_loss(formula, w, ".npy", BATCH), 1, 1e-5);
    cr_expect_float_eq(test_metric("run", "eval_loss").items[0] / mean_loss(formula, w, "-eval.npy", TEST_EVAL_SAMPLES),
                       1, 1e-5);
    Floats gradient = test_array("run/anchors/grad_w.npy");
    cr_assert_eq(gradient.count, COUNT_OF(w));
    for (int i = 0; i < COUNT_OF(w); i++) {
        const double step = 1e-6, before = w[i];
        w[i] = before + step;
        double above = mean_loss(formula, w, ".npy", BATCH);
        w[i] = before - step;
        double slope = (above - mean_loss(formula, w, ".npy", BATCH)) / (2 * step);
        w[i] = before;
        cr_expect_float_eq(gradient.values[i], slope, 1e-5, "element %d", i);
    }
}

#define MASKED "target = \"t\"; weights = \"mask\";"
#define WEIGHTED_CLASSES "kind = \"cross_entropy\"; class_weights = [0.5, 2.0, 7.0]; label_smoothing = 0.25;" MASKED
#define LIKE_OUTPUT                                                                                                    \
    (TestStream) { "t", SHAPE(POSITIONS, CLASSES) }

Test(loss_terms, huber_with_weights_that_broadcast) {
    expect_formula("kind = \"huber\"; delta = 0.4;" MASKED, LIKE_OUTPUT, SHAPE(POSITIONS, 1), huber_by_position);
}

Test(loss_terms, relative_l2_with_a_weight_for_each_sample) {
    expect_formula("kind = \"relative_l2\";" MASKED, LIKE_OUTPUT, SHAPE(1), relative_l2_by_sample);
}

Test(loss_terms, a_tensor_of_the_model_with_rows_beside_a_term_of_no_weight) {
    expect_formula("terms = ({ name = \"watched\"; kind = \"mse\"; target = \"t\"; weight = 0; },"
                   "{ name = \"own\"; kind = \"output\"; output = \"squares\"; weights = \"mask\"; });",
                   LIKE_OUTPUT, SHAPE(OUTPUTS), squares_by_element);
}

Test(loss_terms, labels_with_all_their_keys_at_once) {
    expect_formula(WEIGHTED_CLASSES "shift = 1; ignore_index = 1;", (TestStream){"t", SHAPE(POSITIONS), CLASSES},
                   SHAPE(POSITIONS), shifted_weighted_labels);
}

Test(loss_terms, a_float_for_each_class_is_a_distribution) {
    expect_formula(WEIGHTED_CLASSES, LIKE_OUTPUT, (Shape){0}, soft_targets);
}

// Its first head lies early, so that on several stages the terms do too.
static const TestJob TWO_HEADS = {
    "g (float[N,6] x) => (early, late) <float[6,40] w1, float[40,3] a, float[40,40] w2, float[40,40] w3, float[40,2] "
    "b> {"
    "  h1 = MatMul(x, w1)  a1 = Tanh(h1)  early = MatMul(a1, a)  h2 = MatMul(a1, w2)  a2 = Tanh(h2)"
    "  h3 = MatMul(a2, w3)  a3 = Tanh(h3)  late = MatMul(a3, b) }",
    {{"x", {1, {6}}}, {"label", .classes = 3}, {"t", {1, {2}}}, {"mask", {1, {2}}}},
    "terms = ({ name = \"a \\\"class\\\"\"; kind = \"cross_entropy\"; target = \"label\"; class_weights = [0.3, 1.1, "
    "2.7]; },"
    "         { name = \"fit\"; kind = \"mse\"; output = \"late\"; target = \"t\"; weights = \"mask\"; weight = 3; });",
};
#define POSITIVE_MASK SET("data.streams.mask.shift=1")
#define EARLY_AND_LATE SET("parallel.placement=({nodes=\"make_early\"; stage=0;}, {nodes=\"make_h3\"; stage=1;})")

Test(loss_terms, terms_are_logged_apart_and_keep_their_bits_on_every_layout) {
    test_job_files(&TWO_HEADS);
    EXPECT_SAME_ON(POSITIVE_MASK SET("data.drop_last=false") SET("batch.global=14") SET("train.metrics=[top5, f1]")
                       SET("output.tensorboard=true"),
                   {3, ""}, {4, STAGES(2) EARLY_AND_LATE}, {3, STAGES(3) SCHEDULE("zero_bubble")});
    for (int i = 0; i < 2; i++) {
        const char *field = i ? "eval_loss" : "loss";
        Series first = test_metric("alone", arena_format(test_arena(), "%s/a \"class\"", field));
        Series second = test_metric("alone", arena_format(test_arena(), "%s/fit", field));
        cr_assert(first.count && second.count);
        cr_expect_eq(test_metric("alone", field).items[0], first.items[0] + 3 * second.items[0]);
    }
    assert_status(test_run(2, "tutti verify alone"), 0); // the stored job reads back
    assert_status(test_run(1, "tutti predict job.cfg" SET("output.dir=alone") SET("data.streams.t.eval=")
                                  SET("data.streams.mask.eval=") SET("data.streams.label.eval=")),
                  0);
}

Test(loss_terms, a_resumed_run_may_change_a_weight_but_not_a_target) {
    test_job_files(&TWO_HEADS);
    test_train(1, "run", POSITIVE_MASK SET("train.steps=2"));
    Outcome resumed = test_train(1, "run", POSITIVE_MASK " --resume" SET("loss.terms.fit.weight=2"));
    cr_expect(strstr(resumed.err, "loss.terms.fit.weight was 3"), "%s", resumed.err);
    expect_one_error(test_run(1, "tutti train job.cfg --resume" POSITIVE_MASK SET("loss.terms.fit.kind=l1")), 2,
                     "loss.terms.fit.kind", "mse");
}

Test(loss_terms, mistakes_are_named) {
    static const struct {
        const char *flags, *words[3];
    } rows[] = {
        {"", {"\"mask\"", "below 0"}},
        {SET("loss.kind=mse"), {"loss.kind", "loss.terms"}},
        {SET("loss.terms.1.weights=nothing"), {"loss.terms.fit.weights", "no stream"}},
        {SET("loss.terms.0.name=fit"), {"two terms"}},
        {SET("loss.terms.0.weight=0") SET("loss.terms.1.weight=0"), {"every term"}},
        {SET("loss.terms.0.class_weights=[1, 2]"), {"class_weights has 2", "3 classes"}},
        {SET("loss.terms.0.weights=mask"), {"term \"a \"class\"\"", "do not broadcast"}},
        {SET("loss.terms.fit.output=lat"), {"loss.terms.fit.output", "\"late\""}},
        {SET("loss.terms.fit.delta=2"), {"loss.terms.fit.delta", "huber"}},
    };
    test_job_files(&TWO_HEADS);
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_one_error_with(test_run(i ? 1 : 2, "tutti train job.cfg --overwrite%s", rows[i].flags), 2,
                              rows[i].words);
}
