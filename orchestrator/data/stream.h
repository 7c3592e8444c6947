// orchestrator/data/stream.h: one stream's files, read as one run of samples.
#pragma once

#include "orchestrator/data/convert.h"
#include "orchestrator/data/source.h"

// Sample i of a file is its rows [i * step + offset, (i + 1) * step + offset), where `step` is the window, or 1.
typedef struct StreamFile {
    Source source;
    int64_t whole; // the samples that it would give with no offset
    int64_t count; // that it gives
} StreamFile;

// Starts as {0}, which stream_close accepts.
typedef struct Stream {
    const StreamSpec *spec;
    const char *pattern; // NULL for `fill`
    StreamFile *files;
    int64_t *firsts; // by file: its first among the stream's samples
    int file_count;
    DType dtype; // as the first file with any rows stores them
    Shape shape; // of a stored sample
    Conversion conversion;
    Pages staging; // stored samples on their way to conversion or, for `fill`, the one finished sample
    Source **open; // file i, while open, has slot i % slot_count
    int slot_count;
} Stream;

// Finds and describes the files. Each one's `count` is all that it could give; lower those, then call stream_number.
Error *stream_open(Stream *stream, const char *pattern, int most_open, const SourceContext *context);
// Numbers the samples through the files, and returns how many there are.
int64_t stream_number(Stream *stream);
Error *stream_bind(Stream *stream, Arena *arena, const SampleFormat *format);
// Reads the samples numbered `base + samples[i]`.
Error *stream_read(Stream *stream, int64_t base, const int64_t *samples, int64_t count, void *values);
void stream_close(Stream *stream);
