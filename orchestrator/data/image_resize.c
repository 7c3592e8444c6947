#include "orchestrator/data/image_resize.h"

#include <stdlib.h>

// Weights have this many bits of fraction, which leaves room in 32 for a sum of bytes.
enum { FRACTION_BITS = 22, HALF = 1 << (FRACTION_BITS - 1) };

// A half goes to the even side, as in torchvision.
static Stretch centred(int64_t count, int64_t scaled, int64_t taken) {
    int64_t spare = scaled - taken;
    return (Stretch){.count = count, .scaled = scaled, .skipped = spare / 2 + (spare % 4 == 3), .taken = taken};
}

Framing framing_of_centre(const Picture *picture, int64_t height, int64_t width) {
    int64_t scaled_height = max64(picture->height * width / picture->width, height);
    int64_t scaled_width = max64(picture->width * height / picture->height, width);
    return (Framing){centred(picture->height, scaled_height, height), centred(picture->width, scaled_width, width)};
}

// Pixel i of a result is the sum over k < taps of weights[i * taps + k] times the picture's pixel firsts[i] + k.
typedef struct Filter {
    int64_t taps;
    int64_t *firsts;
    int32_t *weights;
} Filter;

// A triangle around the result's pixel i, at the stretch's pixel j. Lengths are in units of 1 / (2 * scaled) pixels.
static int64_t triangle(Stretch stretch, int64_t i, int64_t j) {
    int64_t distance = llabs((2 * j + 1) * stretch.scaled - (2 * (stretch.skipped + i) + 1) * stretch.count);
    return max64(2 * max64(stretch.count, stretch.scaled) - distance, 0);
}

static Filter filter_new(Stretch stretch) {
    int64_t radius = 2 * max64(stretch.count, stretch.scaled), pixel = 2 * stretch.scaled;
    Filter filter = {.taps = min64(divide_up(2 * radius, pixel), stretch.count)};
    filter.firsts = allocate((size_t)stretch.taken, sizeof *filter.firsts);
    filter.weights = allocate((size_t)(stretch.taken * filter.taps), sizeof *filter.weights);
    for (int64_t i = 0; i < stretch.taken; i++) {
        int64_t centre = (2 * (stretch.skipped + i) + 1) * stretch.count, total = 0;
        int64_t first = min64(max64(centre - radius + pixel / 2, 0) / pixel, stretch.count - filter.taps);
        for (int64_t k = 0; k < filter.taps; k++) total += triangle(stretch, i, first + k);
        total = max64(total, 1);
        for (int64_t k = 0; k < filter.taps; k++)
            filter.weights[i * filter.taps + k] =
                (int32_t)(((triangle(stretch, i, first + k) << FRACTION_BITS) + total / 2) / total);
        filter.firsts[i] = stretch.first + first;
    }
    return filter;
}

static void filter_free(Filter *filter) {
    free(filter->firsts);
    free(filter->weights);
}

static inline uint8_t to_byte(int32_t sum) { return (uint8_t)min_int((sum + HALF) >> FRACTION_BITS, 255); }

// Scales one row of the picture, and writes its channels one after another.
static void scale_row(const Picture *picture, const uint8_t *row, const Filter *filter, int64_t width,
                      uint8_t *result) {
    int64_t across = picture->across, taps = filter->taps, channels = picture->channels;
    for (int64_t x = 0; x < width; x++) {
        const uint8_t *pixel = row + filter->firsts[x] * across;
        const int32_t *weights = filter->weights + x * taps;
        if (channels == 1) {
            int32_t grey = 0;
            for (int64_t k = 0; k < taps; k++) grey += weights[k] * pixel[k * across];
            result[x] = to_byte(grey);
            continue;
        }
        int32_t red = 0, green = 0, blue = 0;
        for (int64_t k = 0; k < taps; k++) {
            red += weights[k] * pixel[k * across];
            green += weights[k] * pixel[k * across + 1];
            blue += weights[k] * pixel[k * across + 2];
        }
        result[x] = to_byte(red);
        result[width + x] = to_byte(green);
        result[2 * width + x] = to_byte(blue);
    }
}

// Blocks of a fixed length become vector code. `rows` must be readable for a block past its end.
enum { BLOCK = 16 };

static void blend_rows(const uint8_t *rows, int64_t down, const int32_t *weights, int64_t taps, int64_t width,
                       uint8_t *result) {
    for (int64_t x = 0; x < width; x += BLOCK) {
        int32_t sums[BLOCK] = {0};
        for (int64_t k = 0; k < taps; k++)
            for (int i = 0; i < BLOCK; i++) sums[i] += weights[k] * rows[k * down + x + i];
        for (int64_t i = 0; i < min64(BLOCK, width - x); i++) result[x + i] = to_byte(sums[i]);
    }
}

void resize_smoothly(const Picture *picture, Framing framing, uint8_t *planes) {
    if (framing.rows.count == framing.rows.scaled && framing.columns.count == framing.columns.scaled) {
        resize_by_nearest(picture, framing, planes);
        return;
    }
    Filter rows = filter_new(framing.rows), columns = filter_new(framing.columns);
    int64_t height = framing.rows.taken, width = framing.columns.taken, down = picture->channels * width;
    int64_t top = rows.firsts[0], bottom = rows.firsts[height - 1] + rows.taps;
    uint8_t *narrowed = allocate((size_t)((bottom - top) * down + BLOCK), 1);
    for (int64_t y = top; y < bottom; y++)
        scale_row(picture, picture->corner + y * picture->down, &columns, width, narrowed + (y - top) * down);
    for (int64_t c = 0; c < picture->channels; c++)
        for (int64_t y = 0; y < height; y++)
            blend_rows(narrowed + (rows.firsts[y] - top) * down + c * width, down, rows.weights + y * rows.taps,
                       rows.taps, width, planes + (c * height + y) * width);
    free(narrowed);
    filter_free(&rows);
    filter_free(&columns);
}

void resize_by_nearest(const Picture *picture, Framing framing, uint8_t *planes) {
    int64_t height = framing.rows.taken, width = framing.columns.taken;
    int64_t *offsets = allocate((size_t)width, sizeof *offsets);
    for (int64_t x = 0; x < width; x++) offsets[x] = stretch_nearest(framing.columns, x) * picture->across;
    for (int64_t c = 0; c < picture->channels; c++)
        for (int64_t y = 0; y < height; y++) {
            const uint8_t *row = picture->corner + stretch_nearest(framing.rows, y) * picture->down + c;
            for (int64_t x = 0; x < width; x++) planes[(c * height + y) * width + x] = row[offsets[x]];
        }
    free(offsets);
}
