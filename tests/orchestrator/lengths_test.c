// Samples of different sizes, against the same samples padded by hand and masked with loss.weights.
#include <math.h>
#include <string.h>
#include <zip.h>

#include "base/npy.h"
#include "orchestrator/plan/buckets.h"
#include "tests/support/data_files.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(lengths, .timeout = 300);

enum { SAMPLES = 43, BATCH = 16, MICRO = 2, LONGEST = 14, INPUTS = 3, OUTPUTS = 2 };

// Each row's output depends on the row, its position, and the sum of its sample's real rows.
#define MODEL(rows)                                                                                                    \
    "g (float[N," rows ",3] x, float[N," rows "] mask, float[N," rows "] place) => (y, pooled)"                        \
    "<float[3,2] w, float[3,2] v, float[2] u, int64[1] one = {1}, int64[1] two = {2}> {"                               \
    "  real = Unsqueeze(mask, two)  kept = Mul(x, real)  total = ReduceSum(kept, one)  pooled = MatMul(total, v)"      \
    "  places = Unsqueeze(place, two)  by_place = Mul(places, u)  own = MatMul(x, w)  h = Add(own, by_place)"          \
    "  y = Add(h, pooled) }"

#define REST_OF_JOB                                                                                                    \
    "optimizer = { kind = \"sgd\"; lr = 0.002; };\nbatch = { global = 16; micro = 2; };\n"                             \
    "train = { steps = 5; };\nparallel = { threads = 1; };\noutput = { dir = \"run\"; };\n"

typedef struct Data {
    int64_t lengths[SAMPLES], rows;
    float *x, *t; // the rows, end to end
} Data;

static void save(const char *name, DType dtype, Shape shape, const void *values) {
    assert_ok(npy_save(test_path(name), dtype, shape, values));
}

static void write_archive(const Data *data, const int64_t *lengths) {
    static const char *const members[] = {"x.npy", "t.npy", "n.npy"};
    save("x.npy", DTYPE_F32, SHAPE(data->rows, INPUTS), data->x);
    save("t.npy", DTYPE_F32, SHAPE(data->rows, OUTPUTS), data->t);
    save("n.npy", DTYPE_I64, SHAPE(SAMPLES), lengths);
    zip_t *zip = zip_open(test_path("d.npz"), ZIP_CREATE | ZIP_TRUNCATE, NULL);
    for (int i = 0; i < COUNT_OF(members); i++)
        cr_assert_eq(zip_file_add(zip, members[i], zip_source_file(zip, test_path(members[i]), 0, 0), 0), i);
    cr_assert_not(zip_close(zip));
}

// A NaN among the targets gets a weight of 0.
static void write_padded_by_hand(const Data *data) {
    static float x[SAMPLES][LONGEST][INPUTS], t[SAMPLES][LONGEST][OUTPUTS], counts[SAMPLES][LONGEST][OUTPUTS],
        mask[SAMPLES][LONGEST];
    for (int64_t sample = 0, row = 0; sample < SAMPLES; sample++) {
        for (int64_t i = 0; i < data->lengths[sample]; i++, row++) {
            memcpy(x[sample][i], data->x + row * INPUTS, sizeof x[sample][i]);
            mask[sample][i] = 1;
            for (int j = 0; j < OUTPUTS; j++) {
                if (isnan(data->t[row * OUTPUTS + j])) continue;
                t[sample][i][j] = data->t[row * OUTPUTS + j];
                counts[sample][i][j] = 1;
            }
        }
    }
    save("padded-x.npy", DTYPE_F32, SHAPE(SAMPLES, LONGEST, INPUTS), x);
    save("padded-t.npy", DTYPE_F32, SHAPE(SAMPLES, LONGEST, OUTPUTS), t);
    save("counts.npy", DTYPE_F32, SHAPE(SAMPLES, LONGEST, OUTPUTS), counts);
    save("mask.npy", DTYPE_F32, SHAPE(SAMPLES, LONGEST), mask);
    test_text_file("padded.cfg",
                   "model = { file = \"model.onnx\"; };\ndata = { eval_fraction = 0.2; streams = (\n"
                   "{ name = \"x\"; train = \"padded-x.npy\"; }, { name = \"t\"; train = \"padded-t.npy\"; },\n"
                   "{ name = \"mask\"; train = \"mask.npy\"; }, { name = \"counts\"; train = \"counts.npy\"; },\n"
                   "{ name = \"place\"; fill = \"positions\"; }); };\n"
                   "loss = { kind = \"mse\"; output = \"y\"; target = \"t\"; weights = \"counts\"; };\n" REST_OF_JOB);
}

// The padding is far from 0, so it would show wherever it leaked. One sample is empty.
static Data write_job(bool has_gaps) {
    Data data = {0};
    for (int i = 0; i < SAMPLES; i++) data.rows += data.lengths[i] = i == 7 ? 0 : test_size(LONGEST);
    data.x = test_floats(data.rows * INPUTS);
    data.t = test_floats(data.rows * OUTPUTS);
    for (int64_t i = 0; has_gaps && i < data.rows * OUTPUTS; i += 3) data.t[i] = NAN;
    test_model("model.onnx", MODEL("T"));
    write_archive(&data, data.lengths);
    write_padded_by_hand(&data);
    test_text_file("job.cfg", "model = { file = \"model.onnx\"; };\ndata = { eval_fraction = 0.2; streams = (\n"
                              "{ name = \"x\"; train = \"d.npz\"; lengths = \"n\"; pad = 50; },\n"
                              "{ name = \"t\"; train = \"d.npz\"; lengths = \"n\"; pad = -70; },\n"
                              "{ name = \"mask\"; fill = \"mask\"; like = \"x\"; },\n"
                              "{ name = \"place\"; fill = \"positions\"; like = \"x\"; }); };\n"
                              "loss = { kind = \"mse\"; output = \"y\"; target = \"t\"; };\n" REST_OF_JOB);
    return data;
}

static void expect_as_padded_by_hand(const char *flags) {
    static const char *const metrics[] = {"loss", "grad_norm", "eval_loss"}, *const weights[] = {"w", "v", "u"};
    assert_status(test_run(1, "tutti train padded.cfg --overwrite" SET("output.dir=padded")), 0);
    test_train(1, "run", flags);
    for (int i = 0; i < COUNT_OF(metrics); i++) {
        Series ours = test_metric("run", metrics[i]), theirs = test_metric("padded", metrics[i]);
        cr_assert(ours.count && ours.count == theirs.count);
        for (int j = 0; j < ours.count; j++)
            cr_expect_float_eq(ours.items[j] / theirs.items[j], 1, 1e-5, "%s %d with%s", metrics[i], j, flags);
    }
    for (int i = 0; i < COUNT_OF(weights); i++) {
        Floats ours = test_weight("run/weights.safetensors", weights[i]);
        cr_expect_lt(
            test_difference(ours.values, test_weight("padded/weights.safetensors", weights[i]).values, ours.count),
            1e-6);
    }
}

Test(lengths, train_as_if_padded_and_masked_by_hand) {
    write_job(false);
    expect_as_padded_by_hand("");
    expect_as_padded_by_hand(" --overwrite" SET("data.buckets=[3, 5, 20]"));
}

Test(lengths, missing_targets_are_left_out_as_padding_is) {
    write_job(true);
    expect_as_padded_by_hand(SET("data.streams.t.missing=skip"));
}

Test(lengths, every_layout_and_a_resume_give_the_same_bits) {
    write_job(false);
    EXPECT_SAME_ON(SET("data.drop_last=false"), {3, ""}, {4, SHARDS(2) SLICED}, {2, STAGES(2)},
                   {4, STAGES(2) RECOMPUTE}, {1, SET("parallel.threads=2")});
    test_train(2, "resumed", SET("data.drop_last=false") SET("train.steps=2"));
    test_train(3, "resumed", " --resume" SET("data.drop_last=false"));
    cr_expect(test_same_files("alone/weights.safetensors", "resumed/weights.safetensors"));
    expect_one_error(test_run(1, "tutti train job.cfg --resume" SET("output.dir=resumed") SET("data.drop_last=false")
                                     SET("data.buckets=[20]")),
                     2, "data.buckets");
}

static int ascending(const void *left, const void *right) {
    return (int)(*(const int64_t *)left - *(const int64_t *)right);
}

Test(lengths, a_step_is_sorted_into_the_smallest_buckets) {
    Data data = write_job(false);
    test_train(2, "run", IN_ORDER SET("data.buckets=[2, 4, 6, 8, 10, 12, 14]"));
    qsort(data.lengths, BATCH, sizeof *data.lengths, ascending);
    double real = 0, all = 0;
    for (int i = 0; i < BATCH; i++) real += (double)data.lengths[i];
    for (int i = MICRO - 1; i < BATCH; i += MICRO) all += (double)(MICRO * round_up(data.lengths[i], 2));
    cr_expect_float_eq(test_metric("run", "padding").items[0], 1 - real / all, 1e-4);
}

Test(lengths, short_and_long_micro_batches_take_turns) {
    static const struct {
        int64_t count, micro, order[9];
    } rows[] = {{8, 1, {0, 7, 3, 4, 1, 6, 2, 5}},
                {6, 1, {5, 1, 2, 4, 0, 3}},
                {9, 2, {0, 1, 6, 7, 2, 3, 4, 5, 8}},
                {2, 3, {0, 1}}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        SizedSample samples[9], spare[9];
        for (int j = 0; j < rows[i].count; j++) samples[j] = (SizedSample){.sample = j};
        buckets_interleave(samples, spare, rows[i].count, rows[i].micro);
        for (int j = 0; j < rows[i].count; j++) cr_expect_eq(samples[j].sample, rows[i].order[j], "row %d at %d", i, j);
    }
}

static Samples predicted(const char *key) {
    Samples samples;
    assert_ok(test_read_stream(TEST_JOB({.files = {test_path("run/predictions/y.npz")}, .key = key}), SPLIT_TRAIN, 0,
                               NULL, &samples));
    return samples;
}

Test(lengths, predictions_keep_the_order_and_lose_the_padding) {
    Data data = write_job(false);
    test_train(1, "run", "");
    assert_status(test_run(3, "tutti predict job.cfg" SET("data.streams.x.eval=d.npz")), 0);
    Samples values = predicted("values"), lengths = predicted("lengths");
    cr_assert(lengths.count == SAMPLES && values.count == data.rows);
    const float *w = test_weight("run/weights.safetensors", "w").values,
                *u = test_weight("run/weights.safetensors", "u").values;
    Floats pooled = test_array("run/predictions/pooled.npy");
    cr_assert_eq(pooled.count, SAMPLES * OUTPUTS);
    for (int64_t sample = 0, row = 0; sample < SAMPLES; sample++) {
        cr_assert_eq(lengths.floats[sample], (float)data.lengths[sample]);
        for (int64_t place = 0; place < data.lengths[sample]; place++, row++) {
            for (int j = 0; j < OUTPUTS; j++) {
                double y = pooled.values[sample * OUTPUTS + j] + (double)place * u[j];
                for (int i = 0; i < INPUTS; i++) y += (double)data.x[row * INPUTS + i] * w[i * OUTPUTS + j];
                cr_expect_float_eq(values.floats[row * OUTPUTS + j], y, 1e-5);
            }
        }
    }
}

Test(lengths, mistakes_are_named) {
    static const struct {
        const char *setting, *key, *words;
    } cases[] = {{"data.buckets=[2, 3]", "data.buckets", "add a bucket"},
                 {"data.buckets=[20, 4]", "data.buckets", "rising"},
                 {"data.streams.x.lengths=t", "x.train", "one number for each sample"},
                 {"data.streams.x.lengths=none", "x.lengths", "\"none\""},
                 {"data.streams.mask.like=place", "mask.like", "has lengths"},
                 {"data.streams.x.normalize=true", "x.lengths", "x.normalize"},
                 {"data.streams.t.offset=1", "t.offset", "loss.shift"},
                 {"loss={terms=({name=\"a\"; kind=\"mse\"; output=\"y\"; target=\"t\";}, "
                  "{name=\"b\"; kind=\"output\"; output=\"h\";});}",
                  "b.weights", "padding"},
                 {"model.file=short.onnx", "model.file", "dynamic"}};
    Data data = write_job(false);
    test_model("short.onnx", MODEL("2"));
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error(test_run(1, "tutti train job.cfg --set '%s'", cases[i].setting), 2, cases[i].key,
                         cases[i].words);
    data.lengths[3]++;
    write_archive(&data, data.lengths);
    expect_one_error(test_run(2, "tutti train job.cfg"), 2, "d.npz", "add up to");
    data.lengths[3] = -1;
    write_archive(&data, data.lengths);
    expect_one_error(test_run(1, "tutti train job.cfg"), 2, "sample 3", "-1");
}
