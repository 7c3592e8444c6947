// runtime/cpu/onednn.h: products in the CPU's own bfloat16 instructions, by oneDNN 2 or 3. A build may lack it.
#pragma once

#include "runtime/cpu/cpu.h"

// oneDNN's version and its choice of instructions. NULL if this CPU has none for bfloat16, or this build no oneDNN.
const char *onednn_describe(Arena *arena);

// c [rows, columns] = a [rows, depth] b [depth, columns]. All are dense; a and b are bfloat16, and c is row-major
// float32.
typedef struct OnednnShape {
    int64_t rows, columns, depth;
    bool a_is_row_major, b_is_row_major;
} OnednnShape;

typedef struct OnednnProduct OnednnProduct;

// Leaves the product NULL where oneDNN has no fast code for it.
Error *onednn_prepare(Cpu *cpu, OnednnShape shape, OnednnProduct **result);
// How much of the start of a thread's scratch onednn_multiply uses.
int64_t onednn_scratch_bytes(const OnednnProduct *product);
// On the calling thread alone. A failure becomes the launch's fault.
void onednn_multiply(const OnednnProduct *product, void *a, void *b, float *c, int thread);
// Takes NULL too.
void onednn_release(OnednnProduct *product);
