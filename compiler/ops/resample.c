#include "compiler/ops/resample.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/ops/indexing.h"

// Where entry `at` of the result lies on the input's axis.
static double source_of(Alignment alignment, AxisChange change, int64_t at) {
    double place = (double)at, from = (double)change.from, to = (double)change.to;
    double half_pixel = (place + 0.5) / change.scale - 0.5;
    switch (alignment) {
    case ALIGN_HALF_PIXEL_SYMMETRIC: return half_pixel + (from - to / change.scale) / 2;
    case ALIGN_PYTORCH_HALF_PIXEL: return to > 1 ? half_pixel : 0;
    case ALIGN_TF_HALF_PIXEL: return half_pixel + 0.5;
    case ALIGN_CORNERS: return to > 1 ? place * (from - 1) / (to - 1) : 0;
    case ALIGN_ASYMMETRIC: return place / change.scale;
    case ALIGN_CROP:
        return (change.start + (change.end - change.start) * (to > 1 ? place / (to - 1) : 0.5)) * (from - 1);
    default: return half_pixel;
    }
}

static int64_t clamped(double place, int64_t size) { return (int64_t)fmin(fmax(place, 0), (double)(size - 1)); }

// The place is a float, as scales are, so that 3 / 0.6 is 5 and not a little less.
static double rounded(Rounding rounding, float place) {
    switch (rounding) {
    case ROUND_HALF_DOWN: return ceil(place - 0.5);
    case ROUND_HALF_UP: return floor(place + 0.5);
    case ROUND_DOWN: return floorf(place);
    default: return ceilf(place);
    }
}

static Tensor *emit_nearest(Builder *b, Tensor *x, int64_t axis, const Resampling *how, AxisChange change) {
    int64_t *sources = BUILDER_NEW(b, int64_t, change.to);
    for (int64_t i = 0; i < change.to; i++)
        sources[i] = clamped(rounded(how->rounding, (float)source_of(how->alignment, change, i)), change.from);
    return emit_gather(b, x, emit_constant(b, DTYPE_I64, SHAPE(change.to), sources), axis);
}

static double filter_weight(const Resampling *how, double distance) {
    double d = fabs(distance), a = how->cubic_a;
    if (how->filter == FILTER_LINEAR) return fmax(1 - d, 0);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// Entry i of the result is the sum over t of weights[t][i] * x[sources[t][i]].
typedef struct Taps {
    int64_t count;
    int64_t *sources;
    float *weights;
} Taps;

static Taps make_taps(Builder *b, const Resampling *how, AxisChange change) {
    double squeeze = how->antialias ? fmin(change.scale, 1) : 1; // antialiasing widens the filter
    double reach = ceil((how->filter == FILTER_LINEAR ? 1 : 2) / squeeze), entries = 2 * reach * (double)change.to;
    REQUIRE(b, entries <= LONGEST_TABLE, "an axis needs %.0f weights; tutti allows %d", entries, LONGEST_TABLE);
    Taps taps = {2 * (int64_t)reach, BUILDER_NEW(b, int64_t, entries), BUILDER_NEW(b, float, entries)};
    for (int64_t i = 0; i < change.to; i++) {
        double center = source_of(how->alignment, change, i), total = 0;
        for (int64_t t = 0; t < taps.count; t++) {
            double place = floor(center) - reach + 1 + (double)t;
            bool excluded = how->exclude_outside && (place < 0 || place >= (double)change.from);
            double weight = excluded ? 0 : filter_weight(how, (place - center) * squeeze);
            taps.sources[t * change.to + i] = clamped(place, change.from);
            taps.weights[t * change.to + i] = (float)weight;
            total += weight;
        }
        for (int64_t t = 0; t < taps.count && total != 0; t++) taps.weights[t * change.to + i] /= (float)total;
    }
    return taps;
}

// `x` is [outer, from, inner]. A few taps are gathered one by one, since their sum then fuses into one pass.
static Tensor *emit_weighted_sum(Builder *b, Tensor *x, Taps taps, int64_t to) {
    enum { FEW_TAPS = 4 };
    Tensor *sources = emit_constant(b, DTYPE_I64, SHAPE(taps.count, to), taps.sources);
    Tensor *weights = emit_constant(b, DTYPE_F32, SHAPE(taps.count, to, 1), taps.weights), *sum = NULL;
    if (taps.count > FEW_TAPS)
        return emit_reduce(b, REDUCE_SUM, MAP(b, MUL, emit_gather(b, x, sources, 1), weights), 1U << 1);
    for (int64_t t = 0; t < taps.count; t++) {
        Tensor *term = MAP(b, MUL, emit_gather(b, x, emit_pick(b, sources, 0, t), 1), emit_pick(b, weights, 0, t));
        sum = sum ? MAP(b, ADD, sum, term) : term;
    }
    return sum;
}

static Tensor *emit_interpolated(Builder *b, Tensor *x, int64_t axis, const Resampling *how, AxisChange change) {
    Shape shape = x->shape;
    Shape flat = SHAPE(shape_span(shape, 0, axis), change.from, shape_span(shape, axis + 1, shape.rank));
    shape.dims[axis] = change.to;
    Taps taps = make_taps(b, how, change);
    return emit_reshape(b, emit_weighted_sum(b, emit_reshape(b, x, flat), taps, change.to), shape);
}

// A crop may reach past the input.
static Tensor *emit_extrapolated(Builder *b, Tensor *y, int64_t axis, const Resampling *how, AxisChange change) {
    bool *inside = BUILDER_NEW(b, bool, change.to);
    for (int64_t i = 0; i < change.to; i++) {
        float place = (float)source_of(ALIGN_CROP, change, i);
        inside[i] = place >= 0 && place <= (float)(change.from - 1);
    }
    Shape along = {.rank = y->shape.rank};
    for (int i = 0; i < along.rank; i++) along.dims[i] = i == axis ? change.to : 1;
    return MAP(b, WHERE, emit_constant(b, DTYPE_BOOL, along, inside), y, emit_like(b, y, how->extrapolation));
}

Tensor *emit_resample(Builder *b, Tensor *x, int64_t axis, const Resampling *how, AxisChange change) {
    if (change.to == change.from && change.scale == 1 && change.start == 0 && change.end == 1) return x;
    if (!change.to) return emit_slice(b, x, axis, 0, 0, 1);
    REQUIRE(b, change.from, "an empty axis cannot be resized to %" PRId64, change.to);
    Tensor *y = how->filter == FILTER_NEAREST ? emit_nearest(b, x, axis, how, change)
                                              : emit_interpolated(b, x, axis, how, change);
    return how->alignment == ALIGN_CROP ? emit_extrapolated(b, y, axis, how, change) : y;
}
