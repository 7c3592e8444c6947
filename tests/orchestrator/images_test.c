// Folders of images: decoding, scaling, classes and damage.
#include <arpa/inet.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/support/data_files.h"
#include "tests/support/image_files.h"

TestSuite(images, .timeout = 60);

#define BYTES(text) ((const uint8_t *)(text))
#define PALETTE "\x00\x00\x00\xFF\x00\x00\x00\xFF\x00\x0A\x14\x1E"

static StreamSpec pixels_in(const char *folder, Shape shape) {
    return (StreamSpec){.files = {test_path(folder)}, .image = IMAGE_PIXELS, .images.shape = shape};
}

static Samples read_split(const Job *job, Split split, int stream) {
    Samples samples = {0};
    assert_ok(test_read_stream(job, split, stream, NULL, &samples));
    return samples;
}

static const float *read_pixels(const char *folder, Shape shape) {
    return read_split(TEST_JOB(pixels_in(folder, shape)), SPLIT_TRAIN, 0).floats;
}

static void write_dot(const char *name, uint8_t grey) { test_png(name, (TestImage){1, 1, 1, &grey}); }

Test(images, every_kind_of_png_becomes_rgb_or_grey) {
    const struct {
        TestImage image;
        float rgb[6], grey[2];
    } cases[] = {
        {{1, 2, 1, BYTES("\x07\xC8")}, {7, 200, 7, 200, 7, 200}, {7, 200}},
        {{1, 2, 1, BYTES("\x80"), .bits = 1}, {255, 0, 255, 0, 255, 0}, {255, 0}},
        {{1, 2, 1, BYTES("\xFF\xFF\x01\x01"), .bits = 16}, {255, 1, 255, 1, 255, 1}, {255, 1}},
        {{1, 2, 2, BYTES("\x07\x00\xC8\x80")}, {7, 200, 7, 200, 7, 200}, {7, 200}},
        {{1, 2, 3, BYTES("\xFF\x00\x00\x0A\x14\x1E")}, {255, 10, 0, 20, 0, 30}, {76, 18}},
        {{1, 2, 4, BYTES("\xFF\x00\x00\x00\x0A\x14\x1E\x80")}, {255, 10, 0, 20, 0, 30}, {76, 18}},
        {{1, 2, 1, BYTES("\x70"), .bits = 2, .palette = PALETTE}, {255, 10, 0, 20, 0, 30}, {76, 18}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_png("f/misnamed.jpg", cases[i].image);
        cr_expect_arr_eq(read_pixels("f", SHAPE(3, 1, 2)), cases[i].rgb, sizeof cases[i].rgb, "row %d", i);
        cr_expect_arr_eq(read_pixels("f", SHAPE(1, 1, 2)), cases[i].grey, sizeof cases[i].grey, "row %d", i);
    }
}

Test(images, every_kind_of_jpeg_becomes_rgb) {
    const struct {
        TestImage image;
        float rgb[3];
    } cases[] = {
        {{1, 1, 1, BYTES("\x50")}, {80, 80, 80}},
        {{1, 1, 3, BYTES("\xC8\x64\x32")}, {200, 100, 50}},
        {{1, 1, 3, BYTES("\xC8\x64\x32"), .is_progressive = true}, {200, 100, 50}},
        {{1, 1, 4, BYTES("\xFF\x64\x00\x33")}, {51, 20, 0}}, // inverted, as Adobe stores inks
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_jpeg("f/misnamed.png", cases[i].image);
        const float *got = read_pixels("f", SHAPE(3, 1, 1));
        for (int c = 0; c < 3; c++) cr_expect_float_eq(got[c], cases[i].rgb[c], 1, "row %d", i);
    }
}

Test(images, exif_turns_them_upright) {
    // What the stored rows 10 20 30 and 40 50 60 look like, by orientation. From 5 on, there are three rows of two.
    static const float upright[][6] = {
        [1] = {10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40}, {60, 50, 40, 30, 20, 10}, {40, 50, 60, 10, 20, 30},
        {10, 40, 20, 50, 30, 60},       {40, 10, 50, 20, 60, 30}, {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
    for (int orientation = 1; orientation <= 8; orientation++) {
        TestImage image = {2, 3, 1, (uint8_t[]){10, 20, 30, 40, 50, 60}, .orientation = orientation};
        test_png("f/a.png", image);
        test_jpeg("f/b.jpg", image);
        const float *got = read_pixels("f", orientation < 5 ? SHAPE(1, 2, 3) : SHAPE(1, 3, 2));
        for (int i = 0; i < 12; i++)
            cr_expect_float_eq(got[i], upright[orientation][i % 6], 1, "orientation %d", orientation);
    }
}

// What the picture's pixel j weighs in pixel i of `taken`, at the centre of its `count` scaled to `scaled`.
static double weight(int count, int scaled, int taken, int i, int j) {
    double shrink = (double)count / scaled, centre = (i + nearbyint((scaled - taken) / 2.0) + 0.5) * shrink;
    return fmax(1 - fabs(j + 0.5 - centre) / fmax(shrink, 1), 0);
}

Test(images, scaling_agrees_with_a_triangle_filter_in_doubles) {
    for (int trial = 0; trial < 60; trial++) {
        int height = 1 + (int)test_below(40), width = 1 + (int)test_below(40), side = 1 + (int)test_below(20);
        int shorter = min_int(height, width), scaled_height = height * side / shorter;
        int scaled_width = width * side / shorter;
        uint8_t rows[40 * 40 * 3];
        for (int i = 0; i < height * width * 3; i++) rows[i] = (uint8_t)test_below(256);
        test_png("f/a.png", (TestImage){height, width, 3, rows});
        const float *got = read_pixels("f", SHAPE(3, side, side));
        double worst = 0;
        for (int i = 0; i < 3 * side * side; i++) {
            int channel = i / (side * side);
            double sum = 0, total = 0;
            for (int y = 0; y < height; y++) {
                double down = weight(height, scaled_height, side, i / side % side, y);
                if (down == 0) continue;
                for (int x = 0; x < width; x++) {
                    double both = down * weight(width, scaled_width, side, i % side, x);
                    sum += both * rows[(y * width + x) * 3 + channel];
                    total += both;
                }
            }
            worst = fmax(worst, fabs(got[i] - sum / total));
        }
        cr_expect_leq(worst, 1.001, "%d x %d to %d is off by %g, more than two roundings", width, height, side, worst);
    }
}

Test(images, labels_keep_their_indices_and_are_never_blended) {
    test_png("f/a.png", (TestImage){1, 2, 1, BYTES("\x30"), .bits = 2, .palette = PALETTE});
    test_png("f/b.png", (TestImage){1, 2, 1, BYTES("\x00\x09\x00\x01"), .bits = 16});
    StreamSpec spec = pixels_in("f", SHAPE(2, 4));
    spec.images.holds_labels = true;
    expect_stream(spec, (float[]){0, 0, 3, 3, 0, 0, 3, 3, 9, 9, 1, 1, 9, 9, 1, 1}, 16);
    test_png("f/c.png", (TestImage){1, 2, 1, BYTES("\x01\x00\x00\x01"), .bits = 16});
    expect_refusal(stream_error(spec), "c.png", "above 255");
}

Test(images, the_first_gives_the_size_that_the_model_leaves_open) {
    test_png("f/a.png", (TestImage){2, 3, 3});
    Samples samples = read_split(TEST_JOB(pixels_in("f", SHAPE(3, -1, -1))), SPLIT_TRAIN, 0);
    cr_expect(shape_equal(samples.stored, SHAPE(3, 2, 3)));
    test_png("f/b.png", (TestImage){3, 3, 3});
    expect_refusal(stream_error(pixels_in("f", SHAPE(3, -1, -1))), "b.png", "3 x 3", "3 x 2", "fixed height");
}

Test(images, order_is_bytewise_and_strays_are_skipped) {
    static const char *const images[] = {"f/B/1.png", "f/a/10.PNG", "f/a/2.png", "f/a/deeper/1.jpeg",
                                         "f/a b/\xC3\xA9.png"};
    static const char *const strays[] = {"f/.DS_Store",    "f/a/._2.png",      "f/a/Thumbs.db",
                                         "f/.cache/1.png", "f/__MACOSX/1.png", "f/a/@eaDir/2.png/thumbnail.jpg"};
    for (int i = COUNT_OF(images) - 1; i >= 0; i--) write_dot(images[i], (uint8_t)i);
    for (int i = 0; i < COUNT_OF(strays); i++) test_nested_file(strays[i], "junk", 4);
    StreamSpec pixels = pixels_in("f", SHAPE(1, 1, 1)), classes = {.files = {test_path("f")}, .image = IMAGE_CLASS};
    expect_stream(pixels, (float[]){0, 1, 2, 3, 4}, 5);
    expect_stream(classes, (float[]){0, 1, 1, 1, 2}, 5);
    expect_stream_warning(classes, NULL, NULL);
    test_nested_file("f/c/notes.txt", "", 0);
    expect_stream_warning(classes, NULL, "f/c holds no images");
    write_dot("f/folder.jpg", 9);
    test_nested_file("f/a/3.webp", "RIFF", 4);
    expect_stream_warning(pixels, NULL, "a/3.webp is left out (2 such");
    expect_stream(pixels, (float[]){0, 1, 2, 3, 4}, 5);
    cr_assert_not(symlink(".", test_path("f/a/circle")));
    expect_refusal(stream_error(pixels), "circle", "link");
}

Test(images, what_is_no_folder_of_classes_is_refused) {
    write_dot("flat/a.png", 1);
    test_nested_file("other/a/1.bmp", "BM", 2);
    expect_refusal(stream_error((StreamSpec){.files = {test_path("flat")}, .image = IMAGE_CLASS}), "no subfolders");
    expect_refusal(stream_error(pixels_in("flat/a.png", SHAPE(1, 1, 1))), "a.png", "needs a folder");
    expect_refusal(stream_error(pixels_in("other", SHAPE(1, 1, 1))), "no JPEG or PNG", "a/1.bmp");
    expect_refusal(stream_error(pixels_in("absent", SHAPE(1, 1, 1))), "data.streams.x.train", "absent");
    expect_refusal(stream_error((StreamSpec){.files = {test_path("flat/*.png")}}), "a.png", "image = \"pixels\"");
}

Test(images, held_out_samples_come_from_every_class_in_every_stream) {
    enum { COUNT = 23 };
    for (int i = 0; i < COUNT; i++) write_dot(arena_format(test_arena(), "f/%d/%02d.png", i / 8, i), (uint8_t)i);
    Job *job = TEST_JOB(pixels_in("f", SHAPE(1, 1, 1)), {.files = {test_path("f")}, .image = IMAGE_CLASS},
                        {.files = {test_counting_file("n.npy", DTYPE_F32, SHAPE(COUNT), 0)}});
    for (int held = 3; held < COUNT; held += 4) {
        job->data.eval_fraction = (double)held / COUNT;
        int times[COUNT] = {0}, held_of_class[3] = {0};
        for (Split split = 0; split < SPLIT_COUNT; split++) {
            Samples pixels = read_split(job, split, 0), classes = read_split(job, split, 1);
            cr_assert_eq(pixels.count, split == SPLIT_EVAL ? held : COUNT - held);
            cr_expect_arr_eq(read_split(job, split, 2).floats, pixels.floats, pixels.count * sizeof(float));
            for (int i = 0; i < pixels.count; i++) {
                int image = (int)pixels.floats[i];
                times[image]++;
                held_of_class[image / 8] += split == SPLIT_EVAL;
                cr_expect_eq((int)classes.floats[i], image / 8);
            }
        }
        for (int i = 0; i < COUNT; i++) cr_expect_eq(times[i], 1);
        for (int i = 0; i < 3; i++) cr_expect_float_eq(held_of_class[i], held / 3.0, 1);
    }
}

Test(images, a_file_that_is_cut_short_anywhere_is_named) {
    const char *wholes[] = {test_png("a.png", (TestImage){8, 8, 3}), test_jpeg("b.jpg", (TestImage){16, 16, 3}),
                            test_jpeg("c.jpg", (TestImage){16, 16, 3, .is_progressive = true})};
    write_dot("f/1.png", 1);
    for (int i = 0; i < COUNT_OF(wholes); i++) {
        size_t bytes;
        const char *whole = test_read(wholes[i], &bytes);
        for (size_t kept = 0; kept < bytes - 2; kept += 17) {
            test_file("f/2.jpg", whole, kept);
            expect_refusal(stream_error(pixels_in("f", SHAPE(3, 4, 4))), "f/2.jpg");
        }
    }
}

Test(images, an_absurd_size_is_refused_by_the_header) {
    size_t bytes;
    uint8_t *png = (uint8_t *)test_read(test_png("p/a.png", (TestImage){1, 1, 3}), &bytes);
    memcpy(png + 16, (uint32_t[]){htonl(50000), htonl(40000)}, 8);
    memcpy(png + 29, &(uint32_t){htonl((uint32_t)crc32(0, png + 12, 17))}, 4);
    test_file("p/a.png", png, bytes);
    expect_refusal(stream_error(pixels_in("p", SHAPE(3, 4, 4))), "a.png", "50000 x 40000");
    char *jpeg = test_read(test_jpeg("j/a.jpg", (TestImage){1, 1, 3}), &bytes);
    char *frame = memmem(jpeg, bytes, "\xFF\xC0", 2);
    memcpy(frame + 5, (uint16_t[]){htons(40000), htons(50000)}, 4);
    test_file("j/a.jpg", jpeg, bytes);
    expect_refusal(stream_error(pixels_in("j", SHAPE(3, 4, 4))), "a.jpg", "50000 x 40000");
}

Test(images, a_chunk_that_is_longer_than_its_file_is_refused_by_its_header) {
    enum { SECOND_CHUNK = 33 };
    size_t bytes;
    uint8_t *png = (uint8_t *)test_read(test_png("p/a.png", (TestImage){1, 1, 3}), &bytes);
    memcpy(png + SECOND_CHUNK, (uint8_t[]){0x70, 0, 0, 0, 'e', 'X', 'I', 'f'}, 8);
    test_file("p/a.png", png, bytes);
    expect_refusal(stream_error(pixels_in("p", SHAPE(3, 4, 4))), "a.png", "a chunk's length");
}
