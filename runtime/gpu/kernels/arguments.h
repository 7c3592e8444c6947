// runtime/gpu/kernels/arguments.h: the sizes and strides that the host hands to each function of the .cl files.
//
// Both sides compile this text, so it holds only types that C, CUDA C and OpenCL C lay out alike. Strides count
// elements.
#pragma once

#include <stdint.h>

// A dispatch runs groups of this many threads. A group (CUDA's block) can share memory and wait at a barrier.
enum { GROUP_THREADS = 256, WARP_THREADS = 32, GROUP_WARPS = GROUP_THREADS / WARP_THREADS };
enum { MOST_GROUP_BYTES = 40 << 10 }; // of memory that any function's group shares

// A GPU has no instruction that divides integers, so the host finds a multiplier that does the same. This is the method
// of Granlund and Montgomery, "Division by Invariant Integers using Multiplication" (1994).
typedef struct Divisor {
    int64_t value;
    uint64_t multiplier;
    int64_t shift;
} Divisor;

// The first bad value that any kernel has met.
typedef enum FaultKind { FAULT_NONE, FAULT_INDEX, FAULT_LABEL } FaultKind;
typedef struct FaultRecord {
    int32_t kind, node;
    int64_t value, limit;
} FaultRecord;

typedef struct FlatArguments {
    int64_t count;
    float value; // to fill with
} FlatArguments;

// Elementwise work on int64 has one operation, so one function serves it all. Axis 0 is the innermost.
enum { MOST_MAP_AXES = 9, INTEGER_MAP_INPUTS = 3, INTEGER_MAP_OPERANDS = INTEGER_MAP_INPUTS + 1 };
typedef enum ElementType { ELEMENT_FLOAT, ELEMENT_INTEGER, ELEMENT_BOOL } ElementType;
typedef struct IntegerMapArguments {
    int64_t count, code, axes;
    int64_t types[INTEGER_MAP_OPERANDS];
    Divisor lengths[MOST_MAP_AXES];
    int64_t strides[INTEGER_MAP_OPERANDS][MOST_MAP_AXES];
} IntegerMapArguments;

// A batch of matrices is numbered through up to six leading axes. Axis 0 is the innermost of those.
enum { BATCH_AXES = 6 };
typedef struct BatchShape {
    Divisor lengths[BATCH_AXES];
} BatchShape;

typedef struct MatrixStrides {
    int64_t down, across, batch[BATCH_AXES];
} MatrixStrides;

// A group computes one square tile of a product's result. Each side of it is one of these.
enum { SMALL_TILE = 64, LARGE_TILE = 128 };
typedef struct TileGrid {
    Divisor down, across; // counts of tiles
} TileGrid;

typedef struct ProductArguments {
    int64_t rows, columns, depth;
    TileGrid tiles;
    BatchShape batch;
    MatrixStrides a, b, c;
} ProductArguments;

typedef struct AttentionArguments {
    int64_t queries, keys, key_width, value_width;
    TileGrid tiles;
    float scale, dropout_scale;
    int32_t causal, masked;
    BatchShape heads;
    MatrixStrides q, k, v, mask, dy, result, second_result;
} AttentionArguments;

typedef struct RowDotsArguments {
    int64_t count, width;
    Divisor rows; // of one matrix
    BatchShape batch;
    MatrixStrides a, b;
} RowDotsArguments;

// A Window of runtime/kernels/window.h.
typedef struct GpuWindow {
    Divisor input[3], output[3], size[3], stride[3];
    int64_t dilation[3], padding[3], taps;
} GpuWindow;

typedef struct PoolArguments {
    int64_t count, has_winners;
    Divisor channels;
    GpuWindow window;
} PoolArguments;

// A convolution reads a source image and computes a result. For dx the source is dy. For dw it is x.
typedef struct ConvArguments {
    GpuWindow window;
    Divisor groups, source_channels, result_channels; // the channels of one group
    int64_t pixels;                                   // of y, or of dx
    int64_t first_block, blocks;                      // of the pixels that dw sums, in this dispatch
    TileGrid tiles;
} ConvArguments;

typedef struct WinogradArguments {
    int64_t planes, height, width;                        // of the images that are read or written
    int64_t padding_ahead, padding_above, padding_before; // between a tile's corner and the first pixel read for it
    Divisor channels, tiles_down, tiles_across, stack;
    int64_t first_tile, tiles, room; // in this dispatch; those from `tiles` up to `room` are zeros
} WinogradArguments;

typedef struct WinogradFilterArguments {
    int64_t filters;
    Divisor channels, layers;
    int64_t is_rotated;           // for dx
    int64_t parts, holds_earlier; // for dw: the parts to add, and whether dw has a sum so far
} WinogradFilterArguments;

typedef struct ReduceArguments {
    int64_t results, reduced;
    Divisor inner, blocks;
    int64_t column_bits; // 2 to this power is how many results of a group are neighbours in memory
} ReduceArguments;

typedef struct RowArguments {
    int64_t rows, length;
    int64_t ignore_index;
    float epsilon, smoothing;
    int32_t logarithm, finds_hits;
} RowArguments;

// The same, for work that needs no sum along the row.
typedef struct RowElementArguments {
    RowArguments row;
    Divisor pieces; // of a row
} RowElementArguments;

// A sort moves these. Equal keys keep their order.
typedef struct SortEntry {
    int64_t key, position;
} SortEntry;

enum { MERGED_RUNS = 4 };
typedef struct MergeArguments {
    int64_t count;
    Divisor length;   // each stretch of this many entries is sorted by itself
    int64_t run_bits; // runs of 2 to this power are sorted already
} MergeArguments;

typedef struct LookupArguments {
    int64_t count, size, kind; // `kind` is a ScatterKind
    Divisor indices, inner;
} LookupArguments;

typedef struct OrderingArguments {
    int64_t rows;
    Divisor length, k;
    int32_t is_float, largest, exclusive, reverse;
} OrderingArguments;

typedef struct RandomArguments {
    int64_t count, per_sample;
    uint32_t threshold;
} RandomArguments;

// UpdateParams, rounded as runtime/kernels/optimizer.h says.
typedef struct UpdateArguments {
    int64_t count;
    Divisor width; // of a sparse table's rows
    int32_t kind, nesterov, has_first_state, has_second_state;
    float weight_decay, momentum, beta1, beta2, one_less_beta1, one_less_beta2, eps, gradient_scale;
} UpdateArguments;

typedef struct SparseArguments {
    int64_t rows;
    Divisor width, blocks; // the most blocks of a norm that one row touches
} SparseArguments;
