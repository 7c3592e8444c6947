// runtime/kernels/arithmetic.h: the rules that every device follows, so that all of them give the same bits.
//
// OPERATIONS. A result is built from +, -, *, /, sqrt, fma (a * b + c, rounded once), comparisons and conversions.
// IEEE 754 defines each of them exactly, rounding to nearest. Nothing is fused or reordered unless it is written so.
// A denormal float32 counts as a zero of its sign, as an operand and as a result; a mere copy keeps it. All NaNs are
// alike. Other functions, such as exp, are formulas in these operations: see functions.h.
//
// Whether a result is denormal is decided after rounding it to 24 bits. Arm CPUs decide before, and no setting that all
// of them have changes that. So they break the rules in one window: where the exact size of a product, an fma or a
// narrowed float64 is below 2^-126 by at most 2^-151, they give 0 in place of 2^-126. No sum or quotient lies there.
//
// SUMS. Addition is not associative, so each kernel's header gives the order of its sums. An order depends only on the
// lengths of the summed axes: never on the other axes, which may be cut between threads or ranks, nor on a vector width
// or a cache size. Two orders serve most kernels.
//
// A CHAIN of n products adds one after another:
//
//     sum = 0
//     for k from 0 to n - 1:  sum = fma(a[k], b[k], sum)
//     result = sum + 0
//
// A register tile does this by itself, on a CPU or a GPU. A chain can be cut at any k, by handing the running sum on.
// The last line turns -0 into +0, so terms that are exactly zero may be skipped, or added as padding, at will.
//
// A BLOCKED SUM of n terms cuts them into blocks of SUM_BLOCK. Within a block, term i goes to partial sum number
// i % SUM_PARTIALS, in rising i. The partial sums start at 0, and where the terms are products they grow by fma. Then
// the upper half of them is added to the lower half, until one is left. With 4 in place of 32 partial sums, and 10
// terms:
//
//     p0 = t0 + t4 + t8    p1 = t1 + t5 + t9    p2 = t2 + t6    p3 = t3 + t7
//     block = (p0 + p2) + (p1 + p3)
//
// The blocks' sums are added in order, in float64 and starting from 0. The result is that, rounded to float32, plus 0.
// The partial sums fill a whole number of vectors on any CPU, and a warp on a GPU. A blocked sum can be cut between
// blocks.
#pragma once

enum { SUM_BLOCK = 1024, SUM_PARTIALS = 32 };

// Runs record this. Raise it with any change that moves a bit of any result, in a kernel, the compiler or the trainer.
// Runs that record none are of version 0, whose bits depended on the machine.
enum { ARITHMETIC_VERSION = 2 };
