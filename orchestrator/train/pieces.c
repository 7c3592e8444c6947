// All ranks go through the weights and their spans in one order, so the messages need no tags to tell them apart.
#include "orchestrator/train/pieces.h"

#include <stdlib.h>

#include "base/fatal.h"

void pieces_open(Pieces *pieces, Rank *rank, const Team *teams) {
    const Blueprint *blueprint = rank->blueprint;
    int members = ranks_of_stage(rank->layout);
    *pieces = (Pieces){.rank = rank, .members = members};
    if (rank->layout.shards == 1 && !blueprint->slices_weights) return;
    pieces->owned = ARENA_NEW(&rank->arena, Span, (int64_t)blueprint->weight_count * members);
    pieces->wanted = ARENA_NEW(&rank->arena, Span, members);
    pieces->requests = ARENA_NEW(&rank->arena, Request, 2 * members);
    pieces->staging = ARENA_NEW(&rank->arena, Staging, 1);
    for (int i = 0; i < blueprint->weight_count; i++)
        if (weight_is_divided(&blueprint->weights[i]) && blueprint->weights[i].home == rank->facts.stage)
            pieces->owned[(int64_t)i * members + rank->facts.rank % members] = owned_slice(rank, teams, i);
    group_merge(rank->world, pieces->owned, (int64_t)blueprint->weight_count * members * (int64_t)sizeof(Span));
}

void pieces_close(Pieces *pieces) {
    if (!pieces->staging) return;
    pages_release(&pieces->staging->outgoing);
    pages_release(&pieces->staging->incoming);
}

// Other ranks are waiting, so running out here cannot be returned.
static float *room_for(Pages *pages, int64_t floats) {
    if ((size_t)float_bytes(floats) <= pages->bytes) return pages->data;
    pages_release(pages);
    Error *error = pages_reserve(pages, (size_t)float_bytes(floats));
    if (error && fatal_handler) fatal_handler(error->message);
    if (error) abort();
    return pages->data;
}

static const Weight *weight_of(const Pieces *pieces, int parameter) {
    return &pieces->rank->blueprint->weights[parameter];
}
static int first_member(const Pieces *pieces, int parameter) {
    return weight_of(pieces, parameter)->home * pieces->members;
}

// This rank's number in the weight's home stage, or -1.
static int own_member(const Pieces *pieces, int parameter) {
    const RankFacts *facts = &pieces->rank->facts;
    return weight_of(pieces, parameter)->home == facts->stage ? facts->rank % pieces->members : -1;
}

static Stripes stripes_of(const Pieces *pieces, int parameter, int member) {
    const Weight *weight = weight_of(pieces, parameter);
    return cut_elements(weight->use.cut, weight->shape, member % pieces->rank->layout.shards);
}

static Span owned_by(const Pieces *pieces, int parameter, int member) {
    return pieces->owned[(int64_t)parameter * pieces->members + member];
}

// As elements of the member's part. Of a weight that is not cut, shard 0 speaks for the others.
static Span piece_of(const Pieces *pieces, int parameter, int member, Span span) {
    if (member < 0 || (!weight_is_cut(weight_of(pieces, parameter)) && member % pieces->rank->layout.shards))
        return (Span){0};
    Stripes stripes = stripes_of(pieces, parameter, member);
    int64_t first = stripes_before(stripes, span.first);
    return span_overlap(owned_by(pieces, parameter, member),
                        (Span){first, stripes_before(stripes, span.first + span.count) - first});
}

// Consecutive ranks, each of which wants a span.
typedef struct Readers {
    int first, count;
    const Span *spans;
} Readers;

// Returns where this rank's piece for itself lies, if it has one.
static const float *start_sending(const Pieces *pieces, int parameter, DevicePointer array, Readers readers,
                                  Request **next) {
    Rank *rank = pieces->rank;
    const int own = own_member(pieces, parameter);
    int64_t total = 0;
    for (int i = 0; i < readers.count; i++) total += piece_of(pieces, parameter, own, readers.spans[i]).count;
    float *outgoing = room_for(&pieces->staging->outgoing, total);
    const float *for_itself = NULL;
    for (int i = 0; i < readers.count; i++) {
        Span piece = piece_of(pieces, parameter, own, readers.spans[i]);
        if (!piece.count) continue;
        device_read(rank->device, outgoing, device_at(array, float_bytes(piece.first)), float_bytes(piece.count));
        if (readers.first + i == rank->facts.rank)
            for_itself = outgoing;
        else
            *(*next)++ =
                message_start_send(rank->world, readers.first + i, TAG_PIECES, outgoing, float_bytes(piece.count));
        outgoing += piece.count;
    }
    return for_itself;
}

static void exchange(const Pieces *pieces, int parameter, DevicePointer array, Readers readers, float *values) {
    Rank *rank = pieces->rank;
    Request *next = pieces->requests;
    const float *for_itself = start_sending(pieces, parameter, array, readers, &next);
    const int reader = rank->facts.rank - readers.first;
    const Span span = reader >= 0 && reader < readers.count ? readers.spans[reader] : (Span){0};
    for (int member = 0; member < pieces->members && span.count; member++) {
        Span piece = piece_of(pieces, parameter, member, span);
        if (!piece.count) continue;
        const float *source = for_itself;
        if (member != own_member(pieces, parameter)) {
            float *incoming = room_for(&pieces->staging->incoming, piece.count);
            message_receive(rank->world, first_member(pieces, parameter) + member, TAG_PIECES, incoming,
                            float_bytes(piece.count));
            source = incoming;
        }
        stripes_spread(stripes_of(pieces, parameter, member), piece, source, values, span.first);
    }
    while (next > pieces->requests) request_wait(--next);
}

void pieces_gather(const Pieces *pieces, int parameter, DevicePointer array, int reader, Span span, float *values) {
    exchange(pieces, parameter, array, (Readers){.first = reader, .count = 1, .spans = &span}, values);
}

void pieces_scatter(const Pieces *pieces, int parameter, DevicePointer array, int writer, const float *values) {
    Rank *rank = pieces->rank;
    const bool writes = rank->facts.rank == writer;
    for (int member = 0; member < pieces->members; member++) {
        Span piece = owned_by(pieces, parameter, member);
        bool is_own = member == own_member(pieces, parameter);
        if (!piece.count || (!writes && !is_own)) continue;
        float *staged = room_for(&pieces->staging->incoming, piece.count);
        if (writes)
            stripes_pick(stripes_of(pieces, parameter, member), piece, staged, values, 0);
        else
            message_receive(rank->world, writer, TAG_PIECES, staged, float_bytes(piece.count));
        if (is_own) {
            device_upload(rank->device, device_at(array, float_bytes(piece.first)), staged, float_bytes(piece.count));
            device_finish(rank->device);
        } else {
            message_send(rank->world, first_member(pieces, parameter) + member, TAG_PIECES, staged,
                         float_bytes(piece.count));
        }
    }
}

void pieces_deal(const Pieces *pieces, int parameter, DevicePointer array, float *chunk, ChunkVisitor *visit,
                 void *context) {
    const int own = own_member(pieces, parameter), members = pieces->members;
    if (own < 0) return;
    const int64_t count = weight_of(pieces, parameter)->count, share = longest_slice(count, members);
    for (int64_t done = 0; done < share; done += PIECES_CHUNK) {
        for (int member = 0; member < members; member++)
            pieces->wanted[member] =
                span_overlap((Span){member * share + done, min64(PIECES_CHUNK, share - done)}, (Span){.count = count});
        exchange(pieces, parameter, array, (Readers){first_member(pieces, parameter), members, pieces->wanted}, chunk);
        if (pieces->wanted[own].count) visit(context, pieces->wanted[own]);
    }
}
