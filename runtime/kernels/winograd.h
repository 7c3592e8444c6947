// runtime/kernels/winograd.h: the arithmetic of CONV_WINOGRAD, which is Winograd's F(4x4, 3x3).
//
// The notation is that of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), with a prime for
// a transpose. Along one axis, the 4 outputs of a 3-tap filter g on 6 inputs d are A'((G g) * (B'd)). That takes 6
// multiplications in place of 12, one at each of the points 0, P, -P, Q, -Q and infinity. G and A evaluate polynomials
// at those points, and B' is the transpose of the interpolation through them.
//
// TRANSFORMS. Below, `a + k.b` is fma(k, b, a), and `a +- k.b` is two results: with k, and then with -k. All else is
// rounded operation by operation, from left to right. PP is P * P and QQ is Q * Q; these, S = PP + QQ and T = PP * QQ
// are exact. The floats nearest to 1 / T, 1 / (2 PP (PP - QQ)) and 1 / (2 QQ (QQ - PP)) are Z, U and V.
//
//     B'd:  (d4 + -S.d2) + T.d0                     G g:  g0 * Z
//           (d4 + -QQ.d2) +- P.(d3 + -QQ.d1)              ((g0 + PP.g2) +- P.g1) * U
//           (d4 + -PP.d2) +- Q.(d3 + -PP.d1)              ((g0 + QQ.g2) +- Q.g1) * V
//           (d5 + -S.d3) + T.d1                           g2
//
//     A'm:  m0 + (m1 + m2) + (m3 + m4)              A y:  y0
//           (m1 - m2) * P + (m3 - m4) * Q                 (y0 + PP.y2) +- P.(y1 + PP.y3)
//           (m1 + m2) * PP + QQ.(m3 + m4)                 (y0 + QQ.y2) +- Q.(y1 + QQ.y3)
//           (m5 + PP.((m1 - m2) * P))                     y3
//               + QQ.((m3 - m4) * Q)
//
//     G'm:  ((m1 + m2) * U + (m3 + m4) * V) + Z.m0
//           (m1 - m2) * U * P + Q.((m3 - m4) * V)
//           (m5 + PP.((m1 + m2) * U)) + QQ.((m3 + m4) * V)
//
// A square is transformed along each of its rows, and then down each column. So there are 6 by 6 points.
//
// SUMS. Each image of y is cut into tiles of 4 by 4 pixels, from its top left corner. Under a tile lie 6 by 6 pixels of
// x, from the one under its first pixel's first tap. Pixels outside an image count as 0.
//
// - A tile of y is A'm. At each point, m is one chain of B'x * G w over the channels.
// - dx is computed like y, in tiles of its own, from dy. Each filter is rotated by 180 degrees before it is
//   transformed, a padding of p becomes 2 - p, and the chain is over the filters.
// - For dw, the tiles of the whole batch are numbered in row-major order, and cut into parts of WINOGRAD_PART_TILES. A
//   part is G'm, where m is at each point one chain of B'x * A dy over the part's tiles. The result is the first part,
//   with the others added in order.
//
// VOLUMES. An image with three axes is a pile of planes, and its window may have any number D of taps along the first
// axis, the layers. Only the other two axes are transformed. The chain for y or dx is then over the layers, and within
// each over the channels or filters. For dx the layers are reversed, and a padding of p planes becomes D - 1 - p.
//
// The tiles at one place of all planes form a stack. They are numbered from plane to plane, and then from stack to
// stack. Between two stacks lie D - 1 spare tiles, which have a dy of 0, and count toward the parts of dw. The squares
// of x are numbered alike, from the first plane of the padding on. So layer i of tile t always reads square t + i:
//
//     squares of x   0 a b c d 0 0 e f g h 0      with D = 3, a padding of 1, and two stacks of 4 planes
//     tiles of y     A B C D . . E F G H
#pragma once

#include <stdbool.h>

#include "runtime/kernels/conv.h"

enum { WINOGRAD_FILTER_SIDE = 3, WINOGRAD_TILE_SIDE = 4, WINOGRAD_PART_TILES = 256 };
enum { WINOGRAD_FEWEST_CHANNELS = 16 }; // or filters; with fewer, the transforms cost more than they save

// With these points, results are off by about 1e-6 of their size.
#define WINOGRAD_P 0.625F
#define WINOGRAD_Q 1.5F

// Only such a convolution may be CONV_WINOGRAD.
static inline bool winograd_applies(const ConvParams *conv) {
    for (const WindowAxis *axis = conv->window.axes + 1; axis < conv->window.axes + WINDOW_AXES; axis++)
        if (axis->size != WINOGRAD_FILTER_SIDE || axis->stride != 1 || axis->dilation != 1) return false;
    const WindowAxis *planes = &conv->window.axes[0];
    return planes->stride == 1 && planes->dilation == 1 && conv->groups == 1 &&
           conv->channels >= WINOGRAD_FEWEST_CHANNELS && conv->filters >= WINOGRAD_FEWEST_CHANNELS;
}

// How a batch of images is cut into tiles: that of y or, for dx, that of x. A flat image is one plane.
typedef struct WinogradTiling {
    int64_t down, across; // tiles of a plane
    int64_t layers;
    int64_t stack; // tiles from one stack to the next
    int64_t tiles; // in all, with the spare ones
} WinogradTiling;

static inline WinogradTiling winograd_tiling(const Window *window, bool is_of_x) {
    int64_t lengths[WINDOW_AXES];
    for (int i = 0; i < WINDOW_AXES; i++) lengths[i] = is_of_x ? window->axes[i].input : window->axes[i].output;
    WinogradTiling tiling;
    tiling.down = (lengths[1] + WINOGRAD_TILE_SIDE - 1) / WINOGRAD_TILE_SIDE;
    tiling.across = (lengths[2] + WINOGRAD_TILE_SIDE - 1) / WINOGRAD_TILE_SIDE;
    tiling.layers = window->axes[0].size;
    tiling.stack = lengths[0] + tiling.layers - 1;
    tiling.tiles = window->batch * tiling.down * tiling.across * tiling.stack - (tiling.layers - 1);
    return tiling;
}

// Of the images that are read: x or, for dx, dy.
static inline int64_t winograd_padding(const WindowAxis *axis, bool is_for_dx) {
    return is_for_dx ? axis->size - 1 - axis->padding : axis->padding;
}
