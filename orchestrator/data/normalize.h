// orchestrator/data/normalize.h: the scale and shift that give each channel of a stream mean 0 and deviation 1.
// A CHANNEL is a key of a list, a column of a table or, failing those, an index of the sample's first axis.
#pragma once

#include "base/arena.h"
#include "base/shape.h"

typedef struct Stream Stream;

// Element i of a sample, in the model's order, is of channel i / stride % channels.
typedef struct Normalization {
    Shape sample; // as the model was trained on it
    int64_t channels, stride;
    double *mean, *deviation, *scale, *shift; // by channel
} Normalization;

// What is to be measured, until `most_bytes` have been read: the rows before those of the stream's sample `end`. Or,
// with `spread_over`, `end` samples that lie evenly among that many, as the training samples of images do.
typedef struct MeasuredPart {
    int64_t end, spread_over, most_bytes;
} MeasuredPart;

// `sample` is the shape that the model takes. The values are summed in the files' order, in float64.
Error *normalization_measure(Stream *stream, Shape sample, MeasuredPart part, Arena *arena,
                             Normalization *normalization);
// Gives the numbers to the conversion of a stream that is bound.
Error *normalization_apply(const Normalization *normalization, Stream *stream);
// The smallest array that numpy would broadcast over a sample to give each element its channel's number.
double *normalization_spread(const Normalization *normalization, const double *numbers, Arena *arena, Shape *shape);
