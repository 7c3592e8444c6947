// orchestrator/data/dataset.h: a job's streams over one split, as numbered samples that are read on demand.
// Streams are numbered as in job->data.streams.
#pragma once

#include "base/shape.h"
#include "orchestrator/data/feed_buffer.h"
#include "orchestrator/data/normalize.h"
#include "orchestrator/job/job.h"

typedef struct Dataset Dataset;

// Whether the job gives the split any samples.
bool dataset_has_split(const Job *job, Split split);
// Opens every stream but those that `skipped` marks (NULL for none) and checks that their lengths agree. Reads headers,
// not samples, where the format allows. The job must outlive the dataset.
Error *dataset_open(const Job *job, Split split, const bool *skipped, Dataset **dataset);
void dataset_close(Dataset *dataset); // accepts NULL

// The training step that the next reads are for, which decides their augmentation. It starts as 0, which means none.
void dataset_set_step(Dataset *dataset, int64_t step);
// How many threads a read may decode images on. It starts as 1.
void dataset_set_threads(Dataset *dataset, int threads);

int64_t dataset_samples(const Dataset *dataset);
// For a stream that a program feeds: where its rows must lie before they are read. Otherwise NULL.
FeedBuffer *dataset_feed_buffer(const Dataset *dataset, int stream);
// The row of such a stream that a sample is.
int64_t dataset_row(const Dataset *dataset, int stream, int64_t sample);
// For a stream of pixels: the path of a sample's file, within its folder.
const char *dataset_image_name(const Dataset *dataset, int stream, int64_t sample);
// The type and shape of a sample as stored, after `transpose`. False for a `fill` stream, which takes any shape.
bool dataset_stored_as(const Dataset *dataset, int stream, DType *dtype, Shape *shape);

// For samples of different sizes, that shape is a row's, and this is a sample's number of rows. Any thread may ask.
int64_t dataset_length(const Dataset *dataset, int stream, int64_t sample);
// Whether they were read: not for samples of one size, nor for a stream that was skipped.
bool dataset_has_lengths(const Dataset *dataset, int stream);

// What a stream's consumer wants.
typedef struct SampleFormat {
    DType dtype; // F32, I64 or BOOL
    Shape shape;
    int64_t limit;       // above 0: values must be whole numbers in [0, limit) ...
    const char *counted; // ... because the model has that many of these: "classes", "rows in tokens.weight"
    bool has_exception;
    int64_t exception; // allowed outside that range: loss.ignore_index
    Shape declared;    // for advice: `shape` as the model declares it, with -1 for any size; or {0}
    int64_t rows;      // for samples of different sizes: how many rows `shape` has room for
} SampleFormat;

// Checks that the stream can be delivered so, and remembers the format. May be called again with another.
Error *dataset_bind(Dataset *dataset, int stream, const SampleFormat *format);
// Measures a stream of the training split, without its held-out rows, for a model that takes samples of that shape.
// It stops after about `most_bytes`.
Error *dataset_measure(Dataset *dataset, int stream, Shape sample, int64_t most_bytes, Arena *arena,
                       Normalization *normalization);
// Scales a bound stream so from now on. The numbers must outlive the dataset.
Error *dataset_normalize(Dataset *dataset, int stream, const Normalization *normalization);
// Adds what is doubtful about the files, and about the formats that have been bound.
void dataset_warn(const Dataset *dataset, Warnings *warnings);
// Writes the samples one after another: reordered, scaled, shifted, cast and checked. A bad value is an error that
// names the file and the sample, and so is a file that has changed. Only images allocate memory. One thread at a time
// may read a dataset.
Error *dataset_read(Dataset *dataset, int stream, const int64_t *samples, int64_t count, void *values);
// The same for samples of different sizes, padded to `rows` in place of the format's own, which are no fewer.
Error *dataset_read_padded(Dataset *dataset, int stream, const int64_t *samples, int64_t count, int64_t rows,
                           void *values);
// One sample, with `scale` and `shift` applied in float32. The hashes in stored checkpoints are of such values.
Error *dataset_read_to_hash(Dataset *dataset, int stream, int64_t sample, void *values);
