// orchestrator/plan/buckets.h: the sizes that samples of different lengths are padded to.
//
// Shapes are static, so each size needs a variant of its own. Streams whose samples have equal lengths share an AXIS.
// Each axis has a few sizes, its BUCKETS, and a micro-batch takes the smallest on each axis that holds all its samples.
// A step's samples are first sorted by length, so that those of a micro-batch are alike:
//
//     lengths       7 3 12 4 | sorted   3 4 | 7 12 |  with the buckets 4, 8 and 12   4 4 | 12 12
//
// Short and long micro-batches then take turns, since a replica gets consecutive ones.
#pragma once

#include "orchestrator/data/dataset.h"

enum { MOST_LENGTH_AXES = 4 };

typedef struct LengthAxis {
    int stream;            // the first that has these lengths
    LIST(int64_t) buckets; // rising
    bool is_fixed;         // by the model, which then has only one size
} LengthAxis;

// Of one split. Without lengths it has no axes, and so one combination of buckets.
typedef struct Buckets {
    const Dataset *dataset;
    int axis_count;
    LengthAxis axes[MOST_LENGTH_AXES];
    int *axis_of_stream; // or -1
} Buckets;

struct Blueprint;

// Finds the axes, and checks data.buckets or chooses.
Error *buckets_choose(struct Blueprint *blueprint, Split split, Buckets *buckets);

// Combinations of a bucket on each axis are numbered, and the last is the largest on all.
int buckets_count(const Buckets *buckets);
int64_t buckets_size(const Buckets *buckets, int combination, int axis);
// The smallest combination that holds that one and the sample too. 0 is the smallest of all.
int buckets_widen(const Buckets *buckets, int combination, int64_t sample);
// As in "8, 16, 40 by 30, 60".
void buckets_describe(const Buckets *buckets, Text *text);

typedef struct SizedSample {
    int64_t sample, position;
    double size;
} SizedSample;

// Fills in the sizes, and sorts by them, and then by position.
void buckets_sort(const Buckets *buckets, SizedSample *samples, int64_t count);
// Reorders the whole micro-batches of sorted samples, so that any run of them has about its share of the rows. `spare`
// has room for as many samples.
void buckets_interleave(SizedSample *samples, SizedSample *spare, int64_t count, int64_t micro);
