// "Reduce". Each block of each result is reduced by a team of TEAM_THREADS threads, which is 1 or one for each partial
// sum. The blocks are then combined in order. The host also defines KIND and IS_INTEGER.
#include "runtime/kernels/reduce.h"

#if IS_INTEGER
typedef long Value;
typedef long Total;
#define HIGHEST 0x7FFFFFFFFFFFFFFFL
#define LOWEST (-HIGHEST - 1)
#define PLUS(a, b) (long)((uint64_t)(a) + (uint64_t)(b))
#define TIMES(a, b) (long)((uint64_t)(a) * (uint64_t)(b))
#else
typedef float Value;
typedef double Total;
#define HIGHEST INFINITY
#define LOWEST (-INFINITY)
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
#endif

#define OWN_PARTIALS (SUM_PARTIALS / TEAM_THREADS)
#define SHARED_FLOATS (2 * GROUP_THREADS)
#define HAS_SECOND_SUM (KIND == REDUCE_MOMENTS || KIND == REDUCE_CENTERED_DOT)

FUNCTION Value of_nothing(void) {
    if (KIND == REDUCE_MAX) return LOWEST;
    if (KIND == REDUCE_MIN) return HIGHEST;
    return KIND == REDUCE_PRODUCT ? 1 : 0;
}

FUNCTION Value combine(Value a, Value b) {
    if (KIND == REDUCE_MAX) return a > b || a != a ? a : b;
    if (KIND == REDUCE_MIN) return a < b || a != a ? a : b;
    return KIND == REDUCE_PRODUCT ? TIMES(a, b) : PLUS(a, b);
}

typedef struct Block {
    long result, number, start; // `start` is in elements of x
    int count, member;          // `member` is this thread's place in the team
} Block;

// Neighbouring threads take neighbouring results, as far as those lie side by side in memory.
FUNCTION Block own_block(const ReduceArguments *a) {
    Block block;
    int columns = 1 << a->column_bits, within = THREAD >> a->column_bits;
    long team = GROUP * (GROUP_THREADS / TEAM_THREADS) + within / TEAM_THREADS * columns + (THREAD & (columns - 1));
    long column = take_digit(&team, a->inner);
    block.member = within % TEAM_THREADS;
    block.number = take_digit(&team, a->blocks);
    block.result = team * a->inner.value + column;
    block.start = (team * a->reduced + block.number * SUM_BLOCK) * a->inner.value + column;
    block.count = block.result < a->results ? (int)least(a->reduced - block.number * SUM_BLOCK, SUM_BLOCK) : 0;
    return block;
}

FUNCTION Value fold_partials(const ReduceArguments *a, Block block, Value *partials, LOCAL float *shared) {
#if TEAM_THREADS == 1
    UNROLL for (int level = 1; level <= 5; level++) { // 2^5 is SUM_PARTIALS
        int upper = SUM_PARTIALS >> level;
        UNROLL for (int i = 0; i < SUM_PARTIALS / 2; i++) {
            if (i < upper) partials[i] = combine(partials[i], partials[i + upper]);
        }
    }
    return partials[0];
#else
    LOCAL Value *own = (LOCAL Value *)shared + THREAD;
    *own = partials[0];
    BARRIER();
    for (int upper = SUM_PARTIALS / 2; upper > 0; upper /= 2) {
        if (block.member < upper) *own = combine(*own, own[upper << a->column_bits]);
        BARRIER();
    }
    Value folded = own[-(block.member << a->column_bits)];
    BARRIER();
    return folded;
#endif
}

// The second sum is of products with `other` less the center. For moments, both factors are that.
FUNCTION Value reduce_block(const ReduceArguments *a, Block block, GLOBAL const Value *x, bool is_second_sum,
                            GLOBAL const Value *other, float center, LOCAL float *shared) {
    Value partials[OWN_PARTIALS];
    UNROLL for (int i = 0; i < OWN_PARTIALS; i++) partials[i] = of_nothing();
    for (int first = block.member; first < block.count; first += SUM_PARTIALS) {
        UNROLL for (int i = 0; i < OWN_PARTIALS; i++) {
            long at = block.start + (first + i) * a->inner.value;
            if (first + i >= block.count) continue;
            if (is_second_sum) {
                float centered = other[at] - center;
                partials[i] = fmaf(KIND == REDUCE_MOMENTS ? centered : (float)x[at], centered, (float)partials[i]);
            } else {
                partials[i] = combine(partials[i], x[at]);
            }
        }
    }
    return fold_partials(a, block, partials, shared);
}

// `blocks` is [2, count of blocks, results]: the first sums, or the means, and then the second sums.
FUNCTION long block_place(const ReduceArguments *a, int sum, long number, long result) {
    return (sum * a->blocks.value + number) * a->results + result;
}

FUNCTION Value combine_blocks(const ReduceArguments *a, GLOBAL const Value *blocks, int sum, long result) {
    Total total = of_nothing();
    for (long number = 0; number < a->blocks.value; number++) {
        Value block = blocks[block_place(a, sum, number, result)];
        if (KIND == REDUCE_MAX || KIND == REDUCE_MIN)
            total = combine((Value)total, block);
        else
            total = KIND == REDUCE_PRODUCT ? TIMES(total, block) : PLUS(total, block);
    }
    return KIND == REDUCE_PRODUCT ? (Value)total : (Value)total + (Value)0;
}

FUNCTION void combine_moments(const ReduceArguments *a, GLOBAL const Value *blocks, long result, GLOBAL Value *means,
                              GLOBAL Value *variances) {
    double total = 0, spread = 0;
    for (long number = 0; number * SUM_BLOCK < a->reduced; number++)
        total += (double)least(a->reduced - number * SUM_BLOCK, SUM_BLOCK) * blocks[block_place(a, 0, number, result)];
    double mean = total / (double)a->reduced;
    for (long number = 0; number * SUM_BLOCK < a->reduced; number++) {
        double count = (double)least(a->reduced - number * SUM_BLOCK, SUM_BLOCK);
        double distance = blocks[block_place(a, 0, number, result)] - mean;
        spread += blocks[block_place(a, 1, number, result)] + count * (distance * distance);
    }
    means[result] = (float)mean;
    variances[result] = (float)(spread / (double)a->reduced);
}

FUNCTION void write_result(const ReduceArguments *a, GLOBAL const Value *blocks, long result, GLOBAL Value *first,
                           GLOBAL Value *second) {
    if (KIND == REDUCE_MOMENTS) {
        combine_moments(a, blocks, result, first, second);
        return;
    }
    first[result] = combine_blocks(a, blocks, 0, result);
    if (HAS_SECOND_SUM) second[result] = combine_blocks(a, blocks, 1, result);
}

// Where a result has one block, this is all.
FUNCTION void reduce_blocks(const ReduceArguments a, LOCAL float *shared, GLOBAL const Value *x,
                            GLOBAL const Value *other, GLOBAL const float *centers, GLOBAL Value *blocks,
                            GLOBAL Value *first, GLOBAL Value *second) {
    Block block = own_block(&a);
    bool exists = block.result < a.results;
    Value first_sum = reduce_block(&a, block, x, false, x, 0, shared), second_sum = 0;
    if (KIND == REDUCE_MOMENTS) {
        first_sum = finish_sum(first_sum) / (float)block.count;
        second_sum = reduce_block(&a, block, x, true, x, first_sum, shared);
    }
    if (KIND == REDUCE_CENTERED_DOT)
        second_sum = reduce_block(&a, block, x, true, other, exists ? centers[block.result] : 0, shared);
    if (!exists || block.member != 0) return;
    blocks[block_place(&a, 0, block.number, block.result)] = first_sum;
    if (HAS_SECOND_SUM) blocks[block_place(&a, 1, block.number, block.result)] = second_sum;
    if (a.blocks.value == 1) write_result(&a, blocks, block.result, first, second);
}

FUNCTION void finish_reduction(const ReduceArguments a, LOCAL float *shared, GLOBAL const Value *blocks,
                               GLOBAL Value *first, GLOBAL Value *second) {
    if (thread_number() < a.results) write_result(&a, blocks, thread_number(), first, second);
}
