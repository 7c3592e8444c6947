// `normalize` and `categories`: the numbers, and how a run keeps them.
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/data/categories.h"
#include "tests/support/data_files.h"
#include "tests/support/runs.h"

TestSuite(measured, .timeout = 300);

static Normalization measure(const Job *job, Shape sample) {
    Dataset *dataset;
    Normalization normalization;
    assert_ok(dataset_open(job, SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_measure(dataset, 0, sample, INT64_MAX, test_arena(), &normalization));
    dataset_close(dataset);
    return normalization;
}

Test(measured, held_out_rows_and_missing_values_have_no_say) {
    const char *table = test_text_file("d.csv", "a,b,c\n1e12,5,\n1000000000002,5,\n,5,\n7,9,1\n");
    Job *job = TEST_JOB({.files = {table}, .columns = {(const char *[]){"a", "b", "c"}, 3}, .missing = MISSING_NUMBER});
    job->data.eval_fraction = 0.25;
    Normalization found = measure(job, SHAPE(3));
    cr_assert_eq(found.channels, 3);
    cr_expect_arr_eq(found.scale, ((double[]){1, 1, 1}), 3 * sizeof(double));
    cr_expect_arr_eq(found.shift, ((double[]){-1000000000001, -5, 0}), 3 * sizeof(double));
}

Test(measured, steps_share_their_numbers_and_each_row_counts_once) {
    test_counting_file("a0.npy", DTYPE_F32, SHAPE(3, 2, 3), 0);
    test_counting_file("a1.npy", DTYPE_U8, SHAPE(6, 2, 3), 18);
    Job *job = TEST_JOB(
        {.files = {test_path("a?.npy")}, .steps = {(double[]){0, 1}, 2}, .transpose = {(double[]){0, 2, 1}, 3}});
    job->data.eval_fraction = 0.25; // the last three rows
    Normalization found = measure(job, SHAPE(6, 2));
    cr_assert_eq(found.channels, 3);
    // Channel c holds c, c + 3, ..., c + 33.
    cr_expect_arr_eq(found.mean, ((double[]){16.5, 17.5, 18.5}), 3 * sizeof(double));
    cr_expect_float_eq(found.deviation[2], 3 * sqrt((12 * 12 - 1) / 12.0), 1e-12);
    Shape shape;
    const double *spread = normalization_spread(&found, found.mean, test_arena(), &shape);
    cr_assert(shape_equal(shape, SHAPE(6, 1)));
    cr_expect_arr_eq(spread, ((double[]){16.5, 17.5, 18.5, 16.5, 17.5, 18.5}), 6 * sizeof(double));
}

static void expect_numbered(StreamSpec spec, const float *expected, int count) {
    Categories *categories = categories_new(test_arena(), &spec);
    assert_ok(categories_find(test_arena(), &spec, categories));
    spec.vocabularies = categories;
    expect_stream(spec, expected, count);
}

Test(measured, text_is_numbered_bytewise_and_numbers_beside_it_stay) {
    test_text_file("d0.csv", "town,zip\nÅ,10\nOslo,9\n");
    test_text_file("d1.csv", "zip;town\n10;NA\n9; Oslo\n");
    StreamSpec spec = {
        .files = {test_path("d?.csv")}, .columns = {(const char *[]){"zip", "town"}, 2}, .categories = true};
    expect_numbered(spec, (float[]){10, 2, 9, 1, 10, 0, 9, 1}, 8);
    spec.missing = MISSING_NUMBER;
    spec.missing_number = -1;
    expect_numbered(spec, (float[]){10, 1, 9, 0, 10, -1, 9, 0}, 8);
    spec.columns.count = 1;
    expect_numbered(spec, (float[]){0, 1, 0, 1}, 4);
}

Test(measured, a_stray_word_does_not_make_categories_of_measurements) {
    StreamSpec spec = {.files = {test_text_file("d.csv", "town,area\nOslo,1.5\nAlta,#DIV/0!\nOslo,2\n")},
                       .columns = {(const char *[]){"town", "area"}, 2},
                       .categories = true};
    Categories *categories = categories_new(test_arena(), &spec);
    assert_ok(categories_find(test_arena(), &spec, categories));
    spec.vocabularies = categories;
    expect_refusal(stream_error(spec), "line 3", "#DIV/0!", "mostly numbers");
}

static void write_table_job(void) {
    test_job_files(&(TestJob){"m (float[N,2] x) => (float[N,1] y) <float[2,1] w> { y = MatMul(x, w) }",
                              {{"x", {1, {2}}}, {"t", {1, {1}}}},
                              "kind = \"mse\"; target = \"t\";"});
    test_text_file("d.csv", "town,area,price\nOslo,10,100\nBergen,30,300\nOslo,30,300\nBergen,10,100\n");
    test_text_file("new.csv", "town,area,price\nOslo,40,0\nParis,20,0\n");
    test_text_file(
        "job.cfg",
        "model = { file = \"model.onnx\"; };\n"
        "data = { streams = (\n"
        "  { name = \"x\"; train = \"d.csv\"; eval = \"new.csv\"; columns = [\"town\", \"area\"];\n"
        "    categories = true; normalize = true; },\n"
        "  { name = \"t\"; train = \"d.csv\"; eval = \"new.csv\"; columns = \"price\"; normalize = true; }); };\n"
        "loss = { kind = \"mse\"; target = \"t\"; }; optimizer = { kind = \"sgd\"; lr = 0.1; };\n"
        "batch = { global = 4; micro = 1; }; train = { steps = 4; }; parallel = { threads = 1; };\n"
        "output = { dir = \"run\"; };\n");
}

static void succeed(const char *command) { assert_status(test_run(1, "%s", command), 0); }

static void expect_predictions(const char *name, double scale, double shift) {
    const float *w = test_weight("run/weights.safetensors", "w").values, *y = test_array(name).values;
    cr_expect_float_eq(y[0], (1 * w[0] + 2 * w[1]) * scale + shift, 1e-4); // Oslo is 1, and the mean 0.5
    cr_expect_float_eq(y[1], 3 * w[0] * scale + shift, 1e-4);
}

Test(measured, a_run_needs_no_train_files_afterwards) {
    write_table_job();
    test_train(1, "run", "");
    test_train(2, "resumed", SET("train.steps=2"));
    test_train(1, "resumed", "--resume");
    cr_expect(test_same_files("run/weights.safetensors", "resumed/weights.safetensors"));
    cr_expect(test_same_files("run/normalization.json", "resumed/normalization.json"));
    succeed("rm d.csv");
    succeed("tutti predict run");
    expect_predictions("run/predictions/y.npy", 1, 0);
    succeed("tutti export run --with-scaling --output out");
    test_text_file("raw.csv", "town,area\n1,40\n2,20\n");
    test_text_file("raw.cfg",
                   "model = { file = \"out/model.onnx\"; }; output = { dir = \"raw\"; }; batch = { global = 2; };\n"
                   "data = { streams = ({ name = \"x\"; eval = \"raw.csv\"; columns = [\"town\", \"area\"]; }); };");
    succeed("tutti predict raw.cfg");
    expect_predictions("raw/predictions/y.npy", 100, 200);
    test_text_file("run/normalization.json", "{\"x\": {\"scale\": [1]}}");
    expect_one_error(test_run(1, "tutti eval run"), 2, "x.normalize", "normalization.json", "damaged");
    succeed("rm run/categories.json");
    expect_one_error(test_run(1, "tutti eval run"), 2, "x.categories", "categories.json", "d.csv");
}

Test(measured, resuming_takes_the_kept_numbers_and_overwriting_measures_again) {
    write_table_job();
    test_train(1, "run", "");
    // A resume that measured again would not notice this.
    succeed("sed -i s/200.0/201.0/g run/normalization.json");
    expect_one_error(test_run(1, "tutti train job.cfg --resume"), 2, "t.normalize", "change it back");
    expect_one_error(test_run(1, "tutti verify run"), 2, "t.normalize");
    test_text_file("d.csv", "town,area,price\nAlta,1,1\nBergen,3,3\nAlta,3,3\nBergen,1,1\n");
    test_train(1, "run", "--overwrite" SET("data.streams.t.normalize=false"));
    cr_expect_not_null(strstr(test_read(test_path("run/categories.json"), NULL), "Alta"));
    cr_expect_null(strstr(test_read(test_path("run/normalization.json"), NULL), "\"t\""));
    expect_one_error(test_run(1, "tutti train job.cfg --resume"), 2, "t.normalize", "has false");
    test_text_file("categories.json", "mine");
    succeed("mkdir own");
    succeed("mv categories.json own");
    expect_one_error(test_run(1, "tutti train job.cfg" SET("output.dir=own")), 2, "write over", "categories.json");
}

Test(measured, keys_that_cannot_go_together_are_named) {
    static const struct {
        const char *setting, *words;
    } cases[] = {{"data.streams.x.scale=2", "x.normalize: cannot go together with data.streams.x.scale"},
                 {"data.streams.x.missing=skip", "is for a target"},
                 {"data.streams.x.steps=[0,0.5]", "whole number"}};
    write_table_job();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Job *job = NULL;
        expect_refusal(job_read(test_path("job.cfg"), &cases[i].setting, 1, PURPOSE_TRAIN, &job), cases[i].words);
    }
}
