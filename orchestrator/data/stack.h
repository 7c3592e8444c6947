// orchestrator/data/stack.h: samples that are put together from several reads: by a list of keys, `steps` or `whole`.
// A PIECE is what one array gives to one step of a sample: a row, a window of tokens or, with `whole`, all of it.
// A stacked sample is [steps, keys, piece], less the axes that the stream does not ask for.
#pragma once

#include "orchestrator/data/source.h"

typedef struct Stream Stream;

// Starts as {0}.
typedef struct Stack {
    DType dtype; // that of all the arrays, or F64 where they differ
    int64_t piece_rows, piece_elements;
    Pages pieces;   // on their way to their places
    Pages finished; // the one sample of a `whole` stream, once it has been read
} Stack;

static inline bool stack_is_needed(const StreamSpec *spec) {
    return spec->stacks_keys || spec->steps.count || spec->whole;
}
static inline int stack_keys(const StreamSpec *spec) { return spec->stacks_keys ? spec->keys.count : 1; }

// How far the first and the last row of sample i lie beyond row i.
typedef struct Reach {
    int64_t first, last;
} Reach;
Reach stack_reach(const StreamSpec *spec);

// Given the shape of a piece in stream->shape, checks that the keys' arrays agree, and adds the axes.
Error *stack_settle(Stream *stream);
// Reads `count` pieces of each key from one file, from that row on, as [count, keys, piece] of stack.dtype.
Error *stack_read_pieces(Stream *stream, int file, int64_t row, int64_t count, void *stored);
// As stream_read, for one sample.
Error *stack_read_sample(Stream *stream, int64_t sample, void *values);
void stack_close(Stack *stack);
