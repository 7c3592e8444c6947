// A group's tile of a matrix product, TILE by TILE, of which each thread keeps OWN by OWN sums in registers.
//
// Both factors are seen as [lines, depth]: a line is a row of the left factor or a column of the right one. They pass
// through the group's memory in slabs, and each thread fetches four elements of each slab.
//
//                                  right slab [SLAB_DEPTH][TILE]
//                                  +-----------------+
//       left slab, transposed      |   ####    ####  |     A thread's rows and columns come in runs of four, 64 apart,
//          +----+                  +-----------------+     so that it reads a slab with wide loads, and the threads of
//          |####|                  |   ####    ####  |     a warp read neighbouring addresses.
//          |    |                  |                 |
//          |####|                  |   ####    ####  |     Each sum is one chain over rising depth. A slab is padded
//          +----+                  +-----------------+     with zeros in both factors.
#define OWN (TILE / 16)
#define SLAB_DEPTH (4 * GROUP_THREADS / TILE)
#define SLAB_WIDTH (TILE + 4) // the excess spreads a transposing store over the memory's banks
#define SLAB_FLOATS (SLAB_DEPTH * SLAB_WIDTH)
#define TILE_SHARED_FLOATS (4 * SLAB_FLOATS) // a pair of slabs is filled while the other is read

typedef struct Sums {
    float at[OWN][OWN];
} Sums;

FUNCTION Sums no_sums(void) {
    Sums sums;
    UNROLL for (int i = 0; i < OWN; i++) { UNROLL for (int j = 0; j < OWN; j++) sums.at[i][j] = 0; }
    return sums;
}

// Where in the tile this thread's sums lie. A warp covers 4 by 8 threads.
FUNCTION int own_row(int i) { return (THREAD / 64 * 4 + THREAD % 32 / 8) * 4 + i % 4 + i / 4 * 64; }
FUNCTION int own_column(int j) { return (THREAD / 32 % 2 * 8 + THREAD % 8) * 4 + j % 4 + j / 4 * 64; }

// Finished sums: row i, from column j on.
FUNCTION Four own_results(const Sums *sums, int i, int j) {
    Four four;
    UNROLL for (int n = 0; n < 4; n++) four.at[n] = finish_sum(sums->at[i][j + n]);
    return four;
}

// Which tile of which matrix this group computes.
typedef struct TilePlace {
    long matrix, row, column;
} TilePlace;

FUNCTION TilePlace own_tile(TileGrid tiles) {
    TilePlace place;
    place.matrix = GROUP;
    place.column = take_digit(&place.matrix, tiles.across) * TILE;
    place.row = take_digit(&place.matrix, tiles.down) * TILE;
    return place;
}

// `y` is the corner of the tile, and `rows` and `columns` count from there.
FUNCTION void store_tile(const Sums *sums, GLOBAL float *y, long down, long across, long rows, long columns) {
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j += 4) {
            if (own_row(i) < rows)
                store_four(y + own_row(i) * down + own_column(j) * across, across, columns - own_column(j),
                           own_results(sums, i, j));
        }
    }
}

// A thread's four elements of a slab lie along whichever axis is contiguous in the factor.
FUNCTION int fetched_line(bool along_depth) {
    return along_depth ? THREAD / (SLAB_DEPTH / 4) : THREAD % (TILE / 4) * 4;
}
FUNCTION int fetched_depth(bool along_depth) {
    return along_depth ? THREAD % (SLAB_DEPTH / 4) * 4 : THREAD / (TILE / 4);
}

// The tile's part of a factor, as this thread fetches it.
typedef struct Factor {
    GLOBAL const float *own; // its first element of the first slab
    long line_stride, depth_stride, depth;
    int own_lines; // that are left from there on
    bool along_depth;
} Factor;

// `lines` counts from `corner`, and may exceed the tile.
FUNCTION Factor factor_of(GLOBAL const float *corner, long lines, long line_stride, long depth, long depth_stride,
                          bool along_depth) {
    int line = fetched_line(along_depth);
    Factor factor = {corner + line * line_stride + fetched_depth(along_depth) * depth_stride,
                     line_stride,
                     depth_stride,
                     depth,
                     (int)least(lines, TILE) - line,
                     along_depth};
    return factor;
}

// From the slab that starts at that depth.
FUNCTION Four fetch(const Factor *factor, long first) {
    GLOBAL const float *own = factor->own + first * factor->depth_stride;
    long own_depth = factor->depth - first - fetched_depth(factor->along_depth);
    if (factor->along_depth) return load_four(own, factor->depth_stride, factor->own_lines > 0 ? own_depth : 0);
    return load_four(own, factor->line_stride, own_depth > 0 ? factor->own_lines : 0);
}

FUNCTION void put_in_slab(LOCAL float *slab, bool along_depth, Four four) {
    LOCAL float *own = slab + fetched_depth(along_depth) * SLAB_WIDTH + fetched_line(along_depth);
    if (along_depth) {
        UNROLL for (int i = 0; i < 4; i++) own[i * SLAB_WIDTH] = four.at[i];
    } else {
        *(LOCAL float4 *)own = vector_of(four);
    }
}

FUNCTION void multiply_slabs(Sums *sums, LOCAL const float *left, LOCAL const float *right) {
    UNROLL for (int k = 0; k < SLAB_DEPTH; k++) {
        Four a[OWN / 4], b[OWN / 4];
        UNROLL for (int run = 0; run < OWN / 4; run++) {
            a[run] = four_of(*(LOCAL const float4 *)(left + k * SLAB_WIDTH + own_row(4 * run)));
            b[run] = four_of(*(LOCAL const float4 *)(right + k * SLAB_WIDTH + own_column(4 * run)));
        }
        UNROLL for (int i = 0; i < OWN; i++) {
            UNROLL for (int j = 0; j < OWN; j++) {
                sums->at[i][j] = fmaf(a[i / 4].at[i % 4], b[j / 4].at[j % 4], sums->at[i][j]);
            }
        }
    }
}
