// Blocked sums along rows. A team of TEAM_WARPS warps shares a row: each warp takes a block, and each of its threads
// one partial sum. A loop over a row has this shape, and the whole group must go through it:
//
//     double total = 0;
//     FOR_ROUNDS(round, a.length) {
//         float partial = 0;
//         FOR_OWN_TERMS(i, round, n) partial += x[i];
//         total = add_blocks(total, partial, shared);
//     }
#define TEAM_THREADS (TEAM_WARPS * WARP_THREADS)
#define SHARED_FLOATS GROUP_THREADS

#define FOR_ROUNDS(round, length) for (long round = 0; round < (length); round += TEAM_WARPS * SUM_BLOCK)
#define FOR_OWN_TERMS(i, round, n)                                                                                     \
    for (long i = own_block(round) + THREAD % WARP_THREADS, end = least(own_block(round) + SUM_BLOCK, n); i < end;     \
         i += SUM_PARTIALS)
// For work in any order.
#define FOR_OWN_ELEMENTS(i, n) for (long i = THREAD % TEAM_THREADS; i < (n); i += TEAM_THREADS)

FUNCTION long team_row(void) { return thread_number() / TEAM_THREADS; }
FUNCTION bool leads_team(void) { return THREAD % TEAM_THREADS == 0; }
FUNCTION long own_block(long round) { return round + THREAD % TEAM_THREADS / WARP_THREADS * SUM_BLOCK; }

FUNCTION float fold_pair(float a, float b, bool finds_largest) {
    if (finds_largest) return b > a ? b : a;
    return a + b;
}

// Each half of a warp's values is folded onto the other, and all its threads get the one that is left.
FUNCTION float fold_warp(float value, bool finds_largest, LOCAL float *shared) {
#ifdef __CUDACC__
    UNROLL for (int upper = WARP_THREADS / 2; upper > 0; upper /= 2) {
        value = fold_pair(value, __shfl_xor_sync(0xFFFFFFFF, value, upper), finds_largest);
    }
#else
    LOCAL float *warp = shared + THREAD / WARP_THREADS * WARP_THREADS;
    shared[THREAD] = value;
    BARRIER();
    if (THREAD % WARP_THREADS == 0)
        for (int upper = WARP_THREADS / 2; upper > 0; upper /= 2)
            for (int i = 0; i < upper; i++) warp[i] = fold_pair(warp[i], warp[i + upper], finds_largest);
    BARRIER();
    value = warp[0];
    BARRIER();
#endif
    return value;
}

FUNCTION double add_blocks(double total, float partial, LOCAL float *shared) {
    float block = fold_warp(partial, false, shared);
#if TEAM_WARPS == 1
    return total + block;
#else
    shared[THREAD] = block;
    BARRIER();
    for (int warp = 0; warp < TEAM_WARPS; warp++) total += shared[warp * WARP_THREADS];
    BARRIER();
    return total;
#endif
}

FUNCTION float rounded_sum(double total) { return finish_sum((float)total); }

// Of the first n elements, leaving out NaN.
FUNCTION float largest_of(GLOBAL const float *x, long n, LOCAL float *shared) {
    float largest = -INFINITY;
    FOR_OWN_ELEMENTS (i, n) largest = fold_pair(largest, x[i], true);
    largest = fold_warp(largest, true, shared);
#if TEAM_WARPS > 1
    shared[THREAD] = largest;
    BARRIER();
    for (int warp = 0; warp < TEAM_WARPS; warp++) largest = fold_pair(largest, shared[warp * WARP_THREADS], true);
    BARRIER();
#endif
    return largest + 0.F;
}

// Of the products of n elements of a and b. `length` is the same for the whole group, and no less than n.
FUNCTION double sum_of_products(GLOBAL const float *a, long a_stride, GLOBAL const float *b, long b_stride, long n,
                                long length, LOCAL float *shared) {
    double total = 0;
    FOR_ROUNDS (round, length) {
        float partial = 0;
        FOR_OWN_TERMS (i, round, n) partial = fmaf(a[i * a_stride], b[i * b_stride], partial);
        total = add_blocks(total, partial, shared);
    }
    return total;
}
