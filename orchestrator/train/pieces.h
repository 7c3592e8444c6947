// orchestrator/train/pieces.h: puts together spans of a DIVIDED weight, which is one that no rank has whole, since it
// is cut among shards or sliced among replicas.
//
// Norms, checkpoints and files all go by the whole weight's row-major order. A PIECE is what one rank owns of a span of
// that. The same pieces serve the weight's gradient and the optimizer's state.
#pragma once

#include "comm/message.h"
#include "orchestrator/train/slices.h"

// Grows to the most that is asked of it.
typedef struct Staging {
    Pages outgoing, incoming;
} Staging;

typedef struct Pieces {
    Rank *rank;
    int members;  // the ranks of a stage
    Span *owned;  // by parameter, then by member of its home stage: the elements of that member's part which it owns
    Span *wanted; // room for a span for each member
    Request *requests;
    Staging *staging;
} Pieces;

// Collective.
void pieces_open(Pieces *pieces, Rank *rank, const Team *teams);
void pieces_close(Pieces *pieces);

// The ranks of the weight's home stage call these, and so does the `reader`. Others may. `array` is where element 0 of
// a rank's part lies, or would lie.
void pieces_gather(const Pieces *pieces, int parameter, DevicePointer array, int reader, Span span, float *values);
// The reverse, for all of the weight.
void pieces_scatter(const Pieces *pieces, int parameter, DevicePointer array, int writer, const float *values);

// Deals the whole weight over its home stage, in chunks that start on a block of the norm. Each rank sees its own
// chunks, one after another in `chunk`.
enum { PIECES_CHUNK = 64 * NORM_BLOCK };
typedef void ChunkVisitor(void *context, Span span);
void pieces_deal(const Pieces *pieces, int parameter, DevicePointer array, float *chunk, ChunkVisitor *visit,
                 void *context);
