#include "orchestrator/data/augment.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/elementary.h"
#include "orchestrator/data/axes.h"

// What a random number is for. Changing these changes every run that augments.
enum { FOR_FLIP, FOR_SHIFT_DOWN, FOR_SHIFT_ACROSS, FOR_CROP_TOP, FOR_CROP_LEFT, FOR_CROP_SIZES };

Draw augment_draw(int64_t seed, int64_t step, int64_t sample) {
    int64_t numbers[] = {seed, step, sample};
    return (Draw){XXH3_64bits(numbers, sizeof numbers)};
}

// In [0, 1).
static double uniform(Draw draw, int use) {
    return (double)(XXH3_64bits_withSeed(&draw.key, sizeof draw.key, (uint64_t)use) >> 11) * 0x1p-53;
}

static int64_t up_to(Draw draw, int use, int64_t most) { return (int64_t)(uniform(draw, use) * (double)(most + 1)); }

static Stretch stretch_to(int64_t first, int64_t count, int64_t result) {
    return (Stretch){.first = first, .count = count, .scaled = result, .taken = result};
}

Framing augment_crop(const StreamSpec *spec, Draw draw, int64_t height, int64_t width, int64_t result_height,
                     int64_t result_width) {
    enum { ATTEMPTS = 10 };
    static const double WIDEST = 4.0 / 3; // and the tallest is its inverse
    double low = spec->augment.crop.items[0], high = spec->augment.crop.items[1];
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        int use = FOR_CROP_SIZES + 2 * attempt;
        double area = (double)(height * width) * (low + (high - low) * uniform(draw, use));
        double ratio = elementary_real_power(WIDEST, 2 * uniform(draw, use + 1) - 1);
        int64_t rows = llround(sqrt(area / ratio)), columns = llround(sqrt(area * ratio));
        if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
        return (Framing){stretch_to(up_to(draw, FOR_CROP_TOP, height - rows), rows, result_height),
                         stretch_to(up_to(draw, FOR_CROP_LEFT, width - columns), columns, result_width)};
    }
    // Nothing fitted, so it is the largest centre of allowed proportions.
    int64_t rows = min64(height, llround((double)width * WIDEST));
    int64_t columns = min64(width, llround((double)height * WIDEST));
    return (Framing){stretch_to((height - rows) / 2, rows, result_height),
                     stretch_to((width - columns) / 2, columns, result_width)};
}

Error *augmenter_bind(Augmenter *augmenter, const StreamSpec *spec, Shape stored, const SampleFormat *format) {
    augmenter_close(augmenter);
    if (!stream_augments(spec)) return NULL;
    Shape shape = format->shape;
    if (spec->image || (shape.rank < 3 && stored.rank >= 2)) shape = stored;
    if (shape.rank < 2)
        return error_input("needs samples of [channels, height, width] or [height, width], but these are %s",
                           shape_text(shape).chars);
    *augmenter = (Augmenter){
        .spec = spec, .cell_bytes = dtype_size(format->dtype), .blends = format->dtype == DTYPE_F32 && !format->limit};
    if (spec->image && axes_move(axes_of_stream(spec))) { // which can only put its channels last
        augmenter->cell_bytes *= shape.dims[2];
        shape.rank = 2;
    }
    augmenter->planes = shape_span(shape, 0, shape.rank - 2);
    augmenter->height = shape.dims[shape.rank - 2];
    augmenter->width = shape.dims[shape.rank - 1];
    return pages_reserve(&augmenter->copy, (size_t)(augmenter->height * augmenter->width * augmenter->cell_bytes));
}

// The two neighbours of the result's pixel i, for a stretch that does not shrink.
typedef struct Between {
    int64_t before, after;
    double share; // of `after`
} Between;

static Between between(Stretch stretch, int64_t i) {
    int64_t pixel = 2 * stretch.scaled, position = max64((2 * i + 1) * stretch.count - stretch.scaled, 0);
    int64_t before = position / pixel, after = min64(divide_up(position, pixel), stretch.count - 1);
    return (Between){stretch.first + before, stretch.first + after, (double)(position % pixel) / (double)pixel};
}

static double blend(double before, double after, double share) { return before + (after - before) * share; }

static void crop_smoothly(const Augmenter *augmenter, Framing framing, const float *from, float *to) {
    int64_t width = augmenter->width;
    for (int64_t y = 0; y < augmenter->height; y++) {
        Between rows = between(framing.rows, y);
        const float *upper = from + rows.before * width, *lower = from + rows.after * width;
        for (int64_t x = 0; x < width; x++) {
            Between columns = between(framing.columns, x);
            to[y * width + x] =
                (float)blend(blend(upper[columns.before], upper[columns.after], columns.share),
                             blend(lower[columns.before], lower[columns.after], columns.share), rows.share);
        }
    }
}

static void crop_by_nearest(const Augmenter *augmenter, Framing framing, const char *from, char *to) {
    int64_t width = augmenter->width, cell = augmenter->cell_bytes;
    for (int64_t y = 0; y < augmenter->height; y++) {
        const char *row = from + stretch_nearest(framing.rows, y) * width * cell;
        for (int64_t x = 0; x < width; x++)
            memcpy(to + (y * width + x) * cell, row + stretch_nearest(framing.columns, x) * cell, (size_t)cell);
    }
}

// The result's cell (y, x) is the plane's (y + down, x + across), or zero where there is none.
static void shift(const Augmenter *augmenter, int64_t down, int64_t across, const char *from, char *to) {
    int64_t height = augmenter->height, width = augmenter->width, cell = augmenter->cell_bytes;
    int64_t left = max64(-across, 0), kept = width - llabs(across);
    memset(to, 0, (size_t)(height * width * cell));
    if (kept <= 0) return;
    for (int64_t y = max64(-down, 0); y < min64(height - down, height); y++)
        memcpy(to + (y * width + left) * cell, from + ((y + down) * width + left + across) * cell,
               (size_t)(kept * cell));
}

static void flip(const Augmenter *augmenter, const char *from, char *to) {
    int64_t width = augmenter->width, cell = augmenter->cell_bytes;
    for (int64_t y = 0; y < augmenter->height; y++)
        for (int64_t x = 0; x < width; x++) {
            char *target = to + (y * width + x) * cell;
            const char *mirrored = from + (y * width + width - 1 - x) * cell;
            if (cell == sizeof(float))
                memcpy(target, mirrored, sizeof(float)); // the usual case, which then needs no call
            else
                memcpy(target, mirrored, (size_t)cell);
        }
}

void augmenter_run(const Augmenter *augmenter, Draw draw, void *sample) {
    const StreamSpec *spec = augmenter->spec;
    int64_t height = augmenter->height, width = augmenter->width, pad = spec->augment.pad;
    bool crops = spec->augment.crop.count && !spec->image, flips = spec->augment.flip && up_to(draw, FOR_FLIP, 1);
    Framing framing = crops ? augment_crop(spec, draw, height, width, height, width) : (Framing){0};
    int64_t down = up_to(draw, FOR_SHIFT_DOWN, 2 * pad) - pad, across = up_to(draw, FOR_SHIFT_ACROSS, 2 * pad) - pad;
    size_t bytes = (size_t)(height * width * augmenter->cell_bytes);
    void *copy = augmenter->copy.data;
    for (int64_t i = 0; i < augmenter->planes; i++) {
        void *plane = (char *)sample + (size_t)i * bytes;
        if (crops && augmenter->blends) crop_smoothly(augmenter, framing, memcpy(copy, plane, bytes), plane);
        if (crops && !augmenter->blends) crop_by_nearest(augmenter, framing, memcpy(copy, plane, bytes), plane);
        if (down || across) shift(augmenter, down, across, memcpy(copy, plane, bytes), plane);
        if (flips) flip(augmenter, memcpy(copy, plane, bytes), plane);
    }
}

void augmenter_close(Augmenter *augmenter) {
    pages_release(&augmenter->copy);
    *augmenter = (Augmenter){0};
}
