#include "orchestrator/train/cut_squares.h"

#include <string.h>

enum { CHUNK_BLOCKS = PIECES_CHUNK / NORM_BLOCK };

Error *cut_squares_open(CutSquares *squares, const Pieces *pieces) {
    Rank *rank = pieces->rank;
    *squares = (CutSquares){.pieces = pieces};
    if (rank->layout.shards == 1) return NULL;
    const View views[] = {[BLOCK_SQUARES_X] = view_row_major(DTYPE_F32, SHAPE(PIECES_CHUNK)),
                          [BLOCK_SQUARES_SUMS] = view_row_major(DTYPE_F64, SHAPE(CHUNK_BLOCKS))};
    Kernel kernel = {.name = "BlockSquares",
                     .input_count = 1,
                     .output_count = 1,
                     .views = arena_copy(&rank->arena, views, sizeof views)};
    TRY(mirror_reserve(rank->device, float_bytes(PIECES_CHUNK), &squares->chunk));
    TRY(mirror_reserve(rank->device, CHUNK_BLOCKS * sizeof(double), &squares->sums));
    return rank->device->ops->prepare(rank->device, &kernel, &squares->kernel);
}

// Zeros fill up the last block. The sums of the blocks after it are left behind.
static void sum_chunk(void *context, Span span) {
    CutSquares *squares = context;
    Device *device = squares->pieces->rank->device;
    int64_t blocks = divide_up(span.count, NORM_BLOCK);
    memset((float *)squares->chunk.host + span.count, 0, (size_t)float_bytes(blocks * NORM_BLOCK - span.count));
    mirror_upload(device, squares->chunk, float_bytes(blocks * NORM_BLOCK));
    device->ops->launch(device, squares->kernel, (DevicePointer[]){squares->chunk.device, squares->sums.device},
                        "norm");
    device_read(device, squares->results + span.first / NORM_BLOCK, squares->sums.device,
                blocks * (int64_t)sizeof(double));
}

void cut_squares_find(CutSquares *squares, int parameter, DevicePointer array, double *sums) {
    Rank *rank = squares->pieces->rank;
    rank_wait_for_device(rank); // which may be downloading the other weights' sums over these
    Activity before = rank_switch_activity(rank, TIME_COMMUNICATION);
    squares->results = sums;
    pieces_deal(squares->pieces, parameter, array, squares->chunk.host, sum_chunk, squares);
    rank_switch_activity(rank, before);
}
