// A stream's `transpose`, and samples whose axes do not line up with the model's.
#include <string.h>

#include "tests/support/data_files.h"
#include "tests/support/runs.h"

TestSuite(axes, .timeout = 600);

#define ORDER(...) ((Numbers){(double[]){__VA_ARGS__}, (int)(sizeof((double[]){__VA_ARGS__}) / sizeof(double))})

enum { SAMPLES = 4, HEIGHT = 2, WIDTH = 5, CHANNELS = 3, ELEMENTS = HEIGHT * WIDTH * CHANNELS };

// Channels first, of channels-last samples that count up from 0; channel c is multiplied by 1 + c * step.
static const float *channels_first(int step) {
    float *expected = ARENA_NEW(test_arena(), float, SAMPLES *ELEMENTS), *next = expected;
    for (int n = 0; n < SAMPLES; n++)
        for (int c = 0; c < CHANNELS; c++)
            for (int pixel = 0; pixel < HEIGHT * WIDTH; pixel++)
                *next++ = (float)((n * ELEMENTS + pixel * CHANNELS + c) * (1 + c * step));
    return expected;
}

Test(axes, transposing_comes_before_scaling) {
    static const DType types[] = {DTYPE_U8, DTYPE_F16, DTYPE_F32, DTYPE_F64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        StreamSpec spec = {.files = {test_counting_file("x.npy", types[i], SHAPE(SAMPLES, HEIGHT, WIDTH, CHANNELS), 0)},
                           .transpose = ORDER(2, 0, 1)};
        expect_stream(spec, channels_first(0), SAMPLES * ELEMENTS);
        spec.scale = (Numbers){(double[]){1, 2, 3}, 3};
        expect_stream(spec, channels_first(1), SAMPLES * ELEMENTS);
    }
}

Test(axes, a_window_is_the_first_axis_of_its_sample) {
    StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(SAMPLES * HEIGHT, WIDTH, CHANNELS), 0)},
                       .window = HEIGHT,
                       .transpose = ORDER(2, 0, 1)};
    expect_stream(spec, channels_first(0), SAMPLES * ELEMENTS);
    spec.transpose = ORDER(1, 0);
    expect_refusal(stream_error(spec), "x.npy", "[2,5,3]", "`transpose` lists 2 axes");
}

Test(axes, samples_that_a_program_feeds_are_transposed) {
    Feed feed = {.dtype = DTYPE_F32, .sample = SHAPE(HEIGHT, WIDTH, CHANNELS), .rows = SAMPLES};
    Dataset *dataset;
    assert_ok(dataset_open(TEST_JOB({.feeds = {&feed}, .transpose = ORDER(2, 0, 1)}), SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32, SHAPE(CHANNELS, HEIGHT, WIDTH)}));
    FeedBuffer *buffer = dataset_feed_buffer(dataset, 0);
    float values[SAMPLES * ELEMENTS];
    assert_ok(feed_buffer_reserve(buffer, SAMPLES));
    memcpy(buffer->values.data, test_counting(SAMPLES * ELEMENTS, 0), sizeof values);
    for (int i = 0; i < SAMPLES; i++) feed_buffer_place(buffer, i, i);
    assert_ok(dataset_read(dataset, 0, (int64_t[]){0, 1, 2, 3}, SAMPLES, values));
    cr_expect_arr_eq(values, channels_first(0), sizeof values);
    feed_buffer_release(buffer);
    dataset_close(dataset);
}

Test(axes, a_reshape_that_looks_like_permuted_axes_is_named) {
    const struct {
        Shape stored, wanted;
        const char *advice;
        Numbers transpose;
    } cases[] = {
        {SHAPE(8, 8, 3), SHAPE(3, 8, 8), "`transpose = [2,0,1];`"},
        {SHAPE(3, 8, 8), SHAPE(8, 8, 3), "`transpose = [1,2,0];`"},
        {SHAPE(8, 5, 8), SHAPE(8, 8, 5), "`transpose = [2,0,1];`"},
        {SHAPE(8, 8, 3), SHAPE(3, 64), "`transpose = [2,0,1];`"},
        {SHAPE(64, 3), SHAPE(3, 8, 8), "`transpose = [1,0];`"},
        {SHAPE(10, 4), SHAPE(1, 4, 10), "`transpose = [1,0];`"},
        {SHAPE(2, 5, 7, 3), SHAPE(2, 3, 5, 7), "`transpose = [0,3,1,2];`"},
        {SHAPE(8, 8, 3), SHAPE(3, 8, 8), "`transpose = [2,0,1];`", ORDER(1, 2, 0)},
        {SHAPE(3, 8, 8), SHAPE(3, 8, 8), "remove `transpose`", ORDER(2, 0, 1)},
        {SHAPE(8, 8, 3), SHAPE(3, 8, 8), NULL, ORDER(2, 0, 1)},
        {SHAPE(8, 8, 1), SHAPE(1, 8, 8)},
        {SHAPE(8, 8, 3), SHAPE(192)},
        {SHAPE(192), SHAPE(3, 8, 8)},
        {SHAPE(8, 8, 3), SHAPE(64, 3)},
        {SHAPE(28, 28), SHAPE(49, 16)},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *name = arena_format(test_arena(), "row-%d.npy", i);
        StreamSpec spec = {.files = {test_counting_file(name, DTYPE_F32, shape_insert(cases[i].stored, 0, 1), 0)},
                           .transpose = cases[i].transpose};
        expect_stream_warning(spec, &(SampleFormat){DTYPE_F32, cases[i].wanted}, cases[i].advice);
    }
}

static void write_job(const char *input, Shape sample) {
    const char *model = arena_format(
        test_arena(), "m (float[%s] x) => (y) <float[1] w> { p = Mul(x, w)  y = ReduceMean<keepdims = 0>(p) }", input);
    test_job_files(&(TestJob){model, {{"x", sample}}, "kind = \"output\";"});
}

#define TRANSPOSE(order) SET("data.streams.x.transpose=" order)

Test(axes, inputs_that_do_not_fit_are_explained) {
    const struct {
        const char *input;
        Shape sample;
        const char *flags, *words;
    } cases[] = {
        {"N,3,H,W", SHAPE(8, 8, 3), "", "`transpose = [2,0,1];`"},
        {"N,3,8,8", SHAPE(8, 8, 3), TRANSPOSE("[3,1,2]"), "each axis of a sample once"},
        {"N,3,8,8", SHAPE(8, 8, 3), TRANSPOSE("[2,0,0.5]"), "each axis of a sample once"},
        {"2,5", SHAPE(2, 5), "", "has no batch axis"},
        {"L,5", SHAPE(7, 5), "", "has no batch axis"},
        {"5", SHAPE(5), "", "has no batch axis"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_job(cases[i].input, cases[i].sample);
        expect_one_error(test_run(1, "tutti plan job.cfg %s", cases[i].flags), 2, cases[i].words);
    }
}

Test(axes, the_advice_ends_the_warning_and_a_resume_must_keep_it) {
    write_job("N,3,4,4", SHAPE(4, 4, 3));
    Outcome plan = test_run(1, "tutti plan job.cfg");
    cr_expect(strstr(plan.err, "permuted_axes") && strstr(plan.err, "transpose = [2,0,1];"), "%s", plan.err);
    cr_expect_not(strstr(test_train(1, "run", TRANSPOSE("[2,0,1]")).err, "permuted_axes"));
    expect_one_error(test_run(1, "tutti train run/job.cfg --resume" TRANSPOSE("[2,1,0]")), 2, "x.transpose", "[2,0,1]");
    assert_status(test_run(2, "tutti train run/job.cfg --resume" SET("train.steps=5")), 0);
}
