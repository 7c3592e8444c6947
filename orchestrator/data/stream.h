// orchestrator/data/stream.h: one stream's files, read as one run of samples.
#pragma once

#include "orchestrator/data/axes.h"
#include "orchestrator/data/convert.h"
#include "orchestrator/data/source.h"
#include "orchestrator/data/stack.h"

// Sample i of a file is its rows [i * step + offset, (i + 1) * step + offset), where `step` is the window, or 1.
// Where the stream runs on, `count` is that of the rows, and a sample may begin in one file and end in another.
typedef struct StreamFile {
    Source source;
    int64_t whole; // the samples that it would give with no offset
    int64_t count; // that it gives
    int slot;      // while open, it is in the stream's `open`, at slot % slot_count
} StreamFile;

// Starts as {0}, which stream_close accepts.
typedef struct Stream {
    const StreamSpec *spec;
    const char *pattern; // NULL for `fill`
    StreamFile *files;   // for a list of keys: all the files for the first, then all for the second, and so on
    int64_t *firsts;     // by file: its first among the stream's samples
    int file_count;
    bool runs_on; // its files are one run of rows, which `offset` applies to once, as in all streams beside `steps`
    Stack stack;
    DType dtype;     // as the first file with any rows stores them
    Shape shape;     // of a stored sample
    AxisOrder order; // what `transpose` makes of that
    Conversion conversion;
    const Normalization *normalization; // NULL until it is known
    Pages staging;   // stored samples on their way to conversion or, for `fill`, the one finished sample
    Pages unordered; // stored samples on their way to `staging`, where their axes move
    Source **open;
    int slot_count;
    Watch watch;
    Warnings warnings;
} Stream;

// Of a sample, after `transpose`.
static inline Shape stream_shape(const Stream *stream) { return axes_reorder_shape(stream->shape, stream->order); }

// Finds and describes the files. Each one's `count` is all that it could give; lower those, then call stream_number.
Error *stream_open(Stream *stream, const char *pattern, int most_open, SourceContext context);
// The rows of all its files, which for a stream with `window` are tokens.
int64_t stream_rows(const Stream *stream);
// Makes its files one run of rows.
void stream_run_on(Stream *stream);
// Numbers the samples through the files, and returns how many there are.
int64_t stream_number(Stream *stream);
Error *stream_bind(Stream *stream, Arena *arena, const SampleFormat *format);
// Reads the samples numbered `base + samples[i]`.
Error *stream_read(Stream *stream, int64_t base, const int64_t *samples, int64_t count, void *values);
// Opens the file if it has to, and reads rows as source_read does.
Error *stream_read_rows(Stream *stream, StreamFile *file, int64_t first, int64_t count, void *rows);
void stream_close(Stream *stream);
