// Random crops, shifts and flips.
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "orchestrator/data/augment.h"
#include "tests/support/data_files.h"
#include "tests/support/image_files.h"

TestSuite(augment, .timeout = 60);

#define CROP(low, high)                                                                                                \
    { (double[]){low, high}, 2 }

static Dataset *open_training(const Job *job) {
    Dataset *dataset;
    assert_ok(dataset_open(job, SPLIT_TRAIN, NULL, &dataset));
    return dataset;
}

// All of a stream's samples, in order, as that step would get them.
static void *read_at(Dataset *dataset, int stream, DType dtype, Shape shape, int64_t step) {
    int64_t count = dataset_samples(dataset), *samples = ARENA_NEW(test_arena(), int64_t, count);
    for (int64_t i = 0; i < count; i++) samples[i] = i;
    void *values = ARENA_NEW(test_arena(), int64_t, count * shape_count(shape));
    assert_ok(dataset_bind(dataset, stream, &(SampleFormat){dtype, shape}));
    dataset_set_step(dataset, step);
    assert_ok(dataset_read(dataset, stream, samples, count, values));
    return values;
}

// Whether a [2, 4, 5] sample that counted up from `first` has been shifted and then flipped so.
static bool has_form(const float *sample, int first, int down, int across, bool is_flipped) {
    for (int i = 0; i < 40; i++) {
        int y = i / 5 % 4 + down, x = (is_flipped ? 4 - i % 5 : i % 5) + across;
        int wanted = y >= 0 && y < 4 && x >= 0 && x < 5 ? first + i / 20 * 20 + y * 5 + x : 0;
        if (sample[i] != (float)wanted) return false;
    }
    return true;
}

Test(augment, every_shift_and_flip_is_as_likely_and_the_padding_is_zero_after_scaling) {
    enum { SAMPLES = 1800, FORMS = 18 };
    StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(SAMPLES, 2, 4, 5), 0)},
                       .shift = {(double[]){1}, 1},
                       .augment = {.flip = true, .pad = 1}};
    Dataset *dataset = open_training(TEST_JOB(spec));
    const float *values = read_at(dataset, 0, DTYPE_F32, SHAPE(2, 4, 5), 1);
    int all = 0;
    for (int form = 0; form < FORMS; form++) {
        int times = 0;
        for (int64_t i = 0; i < SAMPLES; i++)
            times += has_form(values + 40 * i, 1 + 40 * (int)i, form % 3 - 1, form / 3 % 3 - 1, form >= 9);
        cr_expect(times > 60 && times < 140, "form %d comes %d times", form, times);
        all += times;
    }
    cr_expect_eq(all, SAMPLES);
    size_t bytes = sizeof(float) * 40 * SAMPLES;
    cr_expect_arr_eq(read_at(dataset, 0, DTYPE_F32, SHAPE(40), 1), values, bytes, "a flat model gets the same");
    cr_expect_arr_neq(read_at(dataset, 0, DTYPE_F32, SHAPE(2, 4, 5), 2), values, bytes);
    cr_expect_arr_eq(read_at(dataset, 0, DTYPE_F32, SHAPE(2, 4, 5), 0), test_counting(40 * SAMPLES, 1), bytes);
    dataset_close(dataset);
}

Test(augment, a_crop_has_the_area_and_the_proportions_that_are_asked_for) {
    enum { TRIALS = 4000, SIDE = 1000 };
    StreamSpec spec = {.augment.crop = CROP(0.1, 0.5)};
    double areas = 0, wide = 0, centres = 0;
    for (int i = 0; i < TRIALS; i++) {
        Framing crop = augment_crop(&spec, augment_draw(0, 1, i), SIDE, SIDE, 8, 8);
        double area = (double)(crop.rows.count * crop.columns.count) / (SIDE * SIDE);
        double ratio = (double)crop.columns.count / (double)crop.rows.count;
        cr_assert(area > 0.099 && area < 0.501 && ratio > 0.745 && ratio < 1.34);
        cr_assert(crop.rows.first + crop.rows.count <= SIDE && crop.columns.first + crop.columns.count <= SIDE);
        areas += area;
        wide += ratio > 1;
        centres += (double)crop.columns.first + (double)crop.columns.count / 2;
    }
    cr_expect_float_eq(areas / TRIALS, 0.3, 0.01);
    cr_expect_float_eq(wide / TRIALS, 0.5, 0.03);
    cr_expect_float_eq(centres / TRIALS, SIDE / 2.0, 10);
    Framing strip = augment_crop(&spec, augment_draw(0, 1, 0), 3, 100, 8, 8);
    cr_expect(strip.rows.count == 3 && strip.columns.count == 4 && strip.columns.first == 48);
}

// Each stream holds the same ramp, so wherever a pixel comes from, they must agree on its value.
Test(augment, an_image_an_array_and_a_mask_stay_aligned) {
    enum { SIDE = 12, AREA = SIDE * SIDE, STEEPEST = SIDE + 1 };
    uint8_t ramp[AREA];
    for (int i = 0; i < AREA; i++) ramp[i] = (uint8_t)(i + 1);
    test_png("f/a.png", (TestImage){SIDE, SIDE, 1, ramp});
    StreamSpec array = {.files = {test_counting_file("x.npy", DTYPE_U8, SHAPE(1, SIDE, SIDE), 1)},
                        .augment = {.flip = true, .pad = 2, .crop = CROP(0.2, 1)}};
    StreamSpec image = {.files = {test_path("f")}, .image = IMAGE_PIXELS, .augment = array.augment};
    StreamSpec channels_last = image;
    channels_last.images.shape = SHAPE(3, SIDE, SIDE);
    channels_last.transpose = (Numbers){(double[]){1, 2, 0}, 3};
    Dataset *dataset = open_training(TEST_JOB(image, array, array, channels_last));
    for (int step = 1; step <= 40; step++) {
        const float *pixels = read_at(dataset, 0, DTYPE_F32, SHAPE(1, SIDE, SIDE), step);
        const float *floats = read_at(dataset, 1, DTYPE_F32, SHAPE(1, SIDE, SIDE), step);
        const int64_t *labels = read_at(dataset, 2, DTYPE_I64, SHAPE(SIDE, SIDE), step);
        const float *colours = read_at(dataset, 3, DTYPE_F32, SHAPE(SIDE, SIDE, 3), step);
        for (int i = 0; i < AREA; i++) {
            cr_assert_float_eq(pixels[i], floats[i], 1.001, "step %d", step);
            cr_assert_float_eq((float)labels[i], floats[i], STEEPEST / 2.0 + 0.001, "step %d", step);
            cr_assert_eq(colours[3 * i + 2], pixels[i], "step %d", step);
        }
    }
    dataset_close(dataset);
}

// Stored runs depend on the pinned hash: it covers libjpeg-turbo, the scaling and the draws.
Test(augment, the_bits_are_the_same_on_any_threads_and_machine) {
    enum { IMAGES = 70 };
    for (int i = 0; i < IMAGES; i++)
        test_jpeg(arena_format(test_arena(), "f/%02d.jpg", i),
                  (TestImage){5 + i, 60 - i / 2, 3, .is_progressive = i % 2});
    Shape shape = SHAPE(3, 16, 16);
    Dataset *dataset = open_training(TEST_JOB({.files = {test_path("f")},
                                               .image = IMAGE_PIXELS,
                                               .images.shape = shape,
                                               .augment = {.flip = true, .pad = 1, .crop = CROP(0.08, 1)}}));
    for (int threads = 1; threads <= 100; threads *= 10) {
        dataset_set_threads(dataset, threads);
        uint64_t hash =
            XXH3_64bits(read_at(dataset, 0, DTYPE_F32, shape, 3), IMAGES * shape_count(shape) * sizeof(float));
        cr_expect_eq(hash, 0x3F669FFFA41B891EU, "%d threads give %#llx", threads, (unsigned long long)hash);
    }
    dataset_close(dataset);
}

Test(augment, a_sample_without_rows_and_columns_is_refused) {
    StreamSpec spec = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(3, 7), 0)}, .augment.flip = true};
    expect_refusal(stream_error(spec), "data.streams.x.augment", "[7]");
}
