// orchestrator/data/ragged.h: a stream whose samples differ in their number of rows, and are padded as they are read.
//
// Its file has all samples' rows end to end, and another array with each sample's number of them. That other array is
// opened as the dataset's own Stream, since it has an entry for each sample. A stream with `like` has no file, and
// takes the lengths of another.
#pragma once

#include "orchestrator/data/stream.h"

// Starts as {0}, which ragged_close accepts.
typedef struct Ragged {
    const StreamSpec *spec;
    Stream rows;  // each row of the file is a sample of this
    Pages starts; // by sample: its first row; and then the number of all rows
    // Once it is bound.
    int64_t row_bytes, bound_rows;
    Pages numbers; // room for those of one sample's rows
    Pages filling; // one sample of nothing but padding; or, with `like`, of nothing but real rows
} Ragged;

// The spec with which to open the stream's lengths.
const StreamSpec *ragged_lengths_spec(Arena *arena, const StreamSpec *spec);
// Reads all of `lengths`, and opens the rows in the same files. context.spec is the stream's own.
Error *ragged_open(Ragged *ragged, Stream *lengths, int most_open, SourceContext context);
void ragged_close(Ragged *ragged);

static inline int64_t ragged_length(const Ragged *ragged, int64_t sample) {
    const int64_t *starts = ragged->starts.data;
    return starts[sample + 1] - starts[sample];
}

// `scale` and `shift` go along the first axis of this.
static inline Shape ragged_row_shape(const SampleFormat *format) {
    bool starts_with_rows = format->shape.rank && format->shape.dims[0] == format->rows;
    return starts_with_rows ? shape_remove(format->shape, 0) : SHAPE(shape_count(format->shape) / format->rows);
}

Error *ragged_bind(Ragged *ragged, Arena *arena, const SampleFormat *format);
// One sample, padded to `rows`. `sized` has its length: it is the stream itself, or the one that it is like.
Error *ragged_read(Ragged *ragged, const Ragged *sized, int64_t sample, int64_t rows, void *values);
