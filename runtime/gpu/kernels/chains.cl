// The loop of a tile's product over its depth. Before this, a file may define Left and fetch_left, for a left factor
// that is no plain matrix, and ROUNDED, which is applied to each Four of both factors.
#ifndef Left
#define Left Factor
#define fetch_left fetch
#endif
#ifndef ROUNDED
#define ROUNDED(four) (four)
#endif

// The whole group must call it. `shared` has TILE_SHARED_FLOATS, and is free again afterwards.
FUNCTION Sums extend_chains(Sums sums, const Left *left, const Factor *right, LOCAL float *shared) {
    Four next_left = fetch_left(left, 0), next_right = fetch(right, 0);
    int pair = 0;
    for (long first = 0; first < right->depth; first += SLAB_DEPTH) {
        LOCAL float *left_slab = shared + pair * 2 * SLAB_FLOATS, *right_slab = left_slab + SLAB_FLOATS;
        put_in_slab(left_slab, left->along_depth, ROUNDED(next_left));
        put_in_slab(right_slab, right->along_depth, ROUNDED(next_right));
        BARRIER();
        // These loads are under way while the slabs are multiplied.
        next_left = fetch_left(left, first + SLAB_DEPTH);
        next_right = fetch(right, first + SLAB_DEPTH);
        multiply_slabs(&sums, left_slab, right_slab);
        pair = 1 - pair;
    }
    BARRIER();
    return sums;
}

FUNCTION Sums multiply_tile(const Left *left, const Factor *right, LOCAL float *shared) {
    return extend_chains(no_sums(), left, right, shared);
}
