// orchestrator/data/feed_buffer.h: the rows of a feed that this rank has at hand, which a dataset reads as it would a
// file.
#pragma once

#include "orchestrator/job/feed.h"

typedef struct FeedBuffer {
    const Feed *feed;
    Pages values; // row after row, in the order of their places
    Pages index;
    int64_t slots;
} FeedBuffer;

// Makes room for that many rows at a time; until then, reading is an error. Release the buffer even after an error.
Error *feed_buffer_reserve(FeedBuffer *buffer, int64_t rows);
void feed_buffer_release(FeedBuffer *buffer);
void feed_buffer_clear(FeedBuffer *buffer);
// Says where among `values` a row lies. Only rows that have a place may be read.
void feed_buffer_place(FeedBuffer *buffer, int64_t row, int64_t place);
