// orchestrator/job/feed.h: a FEED is samples that the calling program holds, in place of a stream's file.
#pragma once

#include "base/arena.h"
#include "base/shape.h"

typedef enum Split { SPLIT_TRAIN, SPLIT_EVAL, SPLIT_COUNT } Split;

static inline const char *split_name(Split split) { return split == SPLIT_TRAIN ? "train" : "eval"; }

typedef struct Feed {
    const char *stream;
    Split split;
    DType dtype;
    Shape sample;
    int64_t *firsts; // rank r holds the rows from firsts[r] up to firsts[r + 1]
    int64_t rows;    // of all ranks
    // Writes some of this rank's own rows, which count from 0. Only the main thread may call it.
    Error *(*read)(void *context, const int64_t *rows, int64_t count, void *values);
    void *context;
} Feed;

typedef LIST(Feed) Feeds;

static inline int64_t feed_row_bytes(const Feed *feed) { return shape_count(feed->sample) * dtype_size(feed->dtype); }
