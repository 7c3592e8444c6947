#include "orchestrator/data/normalize.h"

#include <inttypes.h>
#include <math.h>

#include "orchestrator/data/cast.h"
#include "orchestrator/data/stream.h"

enum { BLOCK_BYTES = 1 << 20 };

typedef struct Channels {
    int64_t count, stride;
} Channels;

// The axis of the channels after `transpose`, or the rank where only the model's shape tells, or nothing does.
static int channel_axis(const Stream *stream) {
    const StreamSpec *spec = stream->spec;
    int rank = (int)stream->shape.rank, after_steps = spec->steps.count ? 1 : 0;
    for (int axis = 0; axis < rank; axis++) {
        int stored = stream->order.axes[axis];
        if (spec->stacks_keys && stored == after_steps) return axis;
        if (spec->columns.count && stored == rank - 1) return axis;
        if (!spec->stacks_keys && !spec->columns.count && spec->steps.count && stored != 0) return axis;
    }
    return rank;
}

// In a stacked sample of that shape, after `transpose`. The steps are the same quantities, so they share their numbers.
static Channels channels_in(const Stream *stream, Shape stacked, Shape sample) {
    Shape shape = axes_reorder_shape(stacked, stream->order);
    int axis = channel_axis(stream);
    if (axis < shape.rank) return (Channels){shape.dims[axis], shape_span(shape, axis + 1, shape.rank)};
    int64_t count = sample.rank && !stream->spec->steps.count ? sample.dims[0] : 1;
    return (Channels){count, max64(shape_count(shape) / count, 1)};
}

// Of the distances from the channel's first value, so that a mean far from 0 costs the deviation no digits.
typedef struct Sums {
    int64_t count;
    double origin, distances, squares;
} Sums;

// A run is summed apart, which keeps the rounding small in a long archive.
static void add_run(Sums *sums, const double *values, int64_t length) {
    Sums run = {.origin = sums->origin};
    for (int64_t i = 0; i < length; i++) {
        if (isnan(values[i])) continue;
        if (!sums->count && !run.count) run.origin = values[i];
        double distance = values[i] - run.origin;
        run.count++;
        run.distances += distance;
        run.squares += distance * distance;
    }
    *sums = (Sums){sums->count + run.count, run.origin, sums->distances + run.distances, sums->squares + run.squares};
}

typedef struct Measurer {
    Stream *stream;
    Shape step; // a stacked sample of one step, which is how each row is met once
    Channels channels;
    int64_t block; // steps that are read at once
    Pages read, ordered, doubles;
    Sums *sums;
    int64_t bytes_left;
} Measurer;

static Error *measure_block(Measurer *measurer, int file, int64_t first, int64_t count) {
    Stream *stream = measurer->stream;
    DType dtype = stream->stack.dtype;
    Channels channels = measurer->channels;
    int64_t elements = count * shape_count(measurer->step), channel = 0;
    const void *stored = measurer->read.data;
    TRY(stack_read_pieces(stream, file, first * stream->stack.piece_rows, count, measurer->read.data));
    if (axes_move(stream->order)) {
        axes_reorder(measurer->ordered.data, stored, dtype, measurer->step, stream->order, count);
        stored = measurer->ordered.data;
    }
    double *values = measurer->doubles.data;
    cast_to_doubles(values, stored, dtype, elements);
    for (int64_t i = 0; i + channels.stride <= elements; i += channels.stride) {
        Sums *sums = &measurer->sums[channel];
        add_run(sums, values + i, channels.stride);
        if (!isfinite(sums->squares))
            return error_input("%s holds an infinite or enormous value in channel %" PRId64
                               ", which so has no deviation; replace the value",
                               stream->files[file].source.path, channel);
        channel = channel + 1 == channels.count ? 0 : channel + 1;
    }
    measurer->bytes_left -= elements * dtype_size(dtype);
    return NULL;
}

static int64_t pieces_before(const Stream *stream, int file, int64_t end) {
    const StreamFile *own = &stream->files[file];
    int64_t all = source_rows(&own->source) / stream->stack.piece_rows, samples = end - stream->firsts[file];
    if (stream->spec->whole || samples > own->count) return all;
    if (samples <= 0) return 0;
    return min64(all, samples + (stream->runs_on ? 0 : stream->spec->offset / stream->stack.piece_rows));
}

static Error *measure_spread_samples(Measurer *measurer, MeasuredPart part) {
    const Stream *stream = measurer->stream;
    for (int64_t i = 0; i < part.end && measurer->bytes_left > 0; i++) {
        int64_t sample = i * part.spread_over / part.end;
        int file = part_holding(stream->firsts, stream->file_count, sample);
        int64_t skipped = stream->spec->offset / stream->stack.piece_rows;
        TRY(measure_block(measurer, file, sample - stream->firsts[file] + skipped, 1));
    }
    return NULL;
}

static Error *measure_files(Measurer *measurer, MeasuredPart part) {
    const Stream *stream = measurer->stream;
    size_t bytes = (size_t)(measurer->block * shape_count(measurer->step)) * sizeof(double);
    TRY(pages_reserve(&measurer->read, bytes));
    TRY(pages_reserve(&measurer->ordered, bytes));
    TRY(pages_reserve(&measurer->doubles, bytes));
    if (part.spread_over && !stream->spec->whole) return measure_spread_samples(measurer, part);
    for (int file = 0; file < stream->file_count; file++) {
        int64_t pieces = pieces_before(stream, file, part.end);
        for (int64_t first = 0; first < pieces; first += measurer->block) {
            TRY(measure_block(measurer, file, first, min64(measurer->block, pieces - first)));
            if (measurer->bytes_left <= 0) return NULL;
        }
    }
    return NULL;
}

// A channel that is constant is only shifted, and one with no values at all is left alone.
static void settle_channel(Normalization *normalization, int64_t channel, Sums sums) {
    double count = (double)max64(sums.count, 1), distance = sums.distances / count;
    double mean = sums.origin + distance, deviation = sqrt(fmax(sums.squares / count - distance * distance, 0));
    double scale = deviation > 0 ? 1 / deviation : 1;
    normalization->mean[channel] = mean;
    normalization->deviation[channel] = deviation;
    normalization->scale[channel] = scale;
    normalization->shift[channel] = 0 - mean * scale;
}

Error *normalization_measure(Stream *stream, Shape sample, MeasuredPart part, Arena *arena,
                             Normalization *normalization) {
    Measurer measurer = {.stream = stream, .step = stream->shape, .bytes_left = part.most_bytes};
    if (stream->spec->steps.count) measurer.step.dims[0] = 1;
    measurer.channels = channels_in(stream, measurer.step, sample);
    measurer.block = max64(BLOCK_BYTES / (shape_count(measurer.step) * (int64_t)sizeof(double)), 1);
    int64_t channels = measurer.channels.count;
    measurer.sums = ARENA_NEW(arena, Sums, channels);
    Error *error = measure_files(&measurer, part);
    pages_release(&measurer.read);
    pages_release(&measurer.ordered);
    pages_release(&measurer.doubles);
    TRY(error);
    *normalization = (Normalization){.sample = sample,
                                     .channels = channels,
                                     .stride = channels_in(stream, stream->shape, sample).stride,
                                     .mean = ARENA_NEW(arena, double, channels),
                                     .deviation = ARENA_NEW(arena, double, channels),
                                     .scale = ARENA_NEW(arena, double, channels),
                                     .shift = ARENA_NEW(arena, double, channels)};
    for (int64_t i = 0; i < channels; i++) settle_channel(normalization, i, measurer.sums[i]);
    return NULL;
}

Error *normalization_apply(const Normalization *normalization, Stream *stream) {
    Conversion *conversion = &stream->conversion;
    Channels channels = channels_in(stream, stream->shape, conversion->format.shape);
    if (channels.count != normalization->channels)
        return error_input("the training data had %" PRId64 " channels, but %s has %" PRId64, normalization->channels,
                           stream->pattern, channels.count);
    conversion->channels = channels.count;
    conversion->plane = channels.stride;
    conversion->scale = normalization->scale;
    conversion->shift = normalization->shift;
    conversion->is_scaled = true;
    pages_release(&stream->stack.finished);
    return NULL;
}

double *normalization_spread(const Normalization *normalization, const double *numbers, Arena *arena, Shape *shape) {
    int64_t channels = normalization->channels, stride = normalization->stride;
    *shape = channels > 1 ? normalization->sample : (Shape){0};
    while (shape->rank && shape_span(*shape, 1, shape->rank) % (channels * stride) == 0)
        *shape = shape_remove(*shape, 0);
    for (int64_t axis = shape->rank - 1; axis >= 0; axis--) {
        if (stride % shape->dims[axis]) break;
        stride /= shape->dims[axis];
        shape->dims[axis] = 1;
    }
    double *spread = ARENA_NEW(arena, double, shape_count(*shape));
    for (int64_t i = 0; i < shape_count(*shape); i++) spread[i] = numbers[i / stride % channels];
    return spread;
}
