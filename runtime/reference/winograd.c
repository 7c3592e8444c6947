// The letters are those of runtime/kernels/winograd.h.
#include "runtime/reference/winograd.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/reference/reference.h"

enum { FILTER = WINOGRAD_FILTER_SIDE, TAPS = FILTER * FILTER, TILE = WINOGRAD_TILE_SIDE, SPAN = TILE + FILTER - 1 };

#define P WINOGRAD_P
#define Q WINOGRAD_Q
#define PP (P * P)
#define QQ (Q * Q)
static const float S = PP + QQ, T = PP * QQ;
static const float Z = 1 / (PP * QQ), U = 1 / (2 * PP * (PP - QQ)), V = 1 / (2 * QQ * (QQ - PP));

static void b_transposed(const float *d, float *out) {
    out[0] = fmaf(T, d[0], fmaf(-S, d[2], d[4]));
    out[1] = fmaf(P, fmaf(-QQ, d[1], d[3]), fmaf(-QQ, d[2], d[4]));
    out[2] = fmaf(-P, fmaf(-QQ, d[1], d[3]), fmaf(-QQ, d[2], d[4]));
    out[3] = fmaf(Q, fmaf(-PP, d[1], d[3]), fmaf(-PP, d[2], d[4]));
    out[4] = fmaf(-Q, fmaf(-PP, d[1], d[3]), fmaf(-PP, d[2], d[4]));
    out[5] = fmaf(T, d[1], fmaf(-S, d[3], d[5]));
}

static void g_plain(const float *g, float *out) {
    out[0] = g[0] * Z;
    out[1] = fmaf(P, g[1], fmaf(PP, g[2], g[0])) * U;
    out[2] = fmaf(-P, g[1], fmaf(PP, g[2], g[0])) * U;
    out[3] = fmaf(Q, g[1], fmaf(QQ, g[2], g[0])) * V;
    out[4] = fmaf(-Q, g[1], fmaf(QQ, g[2], g[0])) * V;
    out[5] = g[2];
}

static void a_transposed(const float *m, float *out) {
    out[0] = m[0] + (m[1] + m[2]) + (m[3] + m[4]);
    out[1] = (m[1] - m[2]) * P + (m[3] - m[4]) * Q;
    out[2] = fmaf(QQ, m[3] + m[4], (m[1] + m[2]) * PP);
    out[3] = fmaf(QQ, (m[3] - m[4]) * Q, fmaf(PP, (m[1] - m[2]) * P, m[5]));
}

static void a_plain(const float *y, float *out) {
    out[0] = y[0];
    out[1] = fmaf(P, fmaf(PP, y[3], y[1]), fmaf(PP, y[2], y[0]));
    out[2] = fmaf(-P, fmaf(PP, y[3], y[1]), fmaf(PP, y[2], y[0]));
    out[3] = fmaf(Q, fmaf(QQ, y[3], y[1]), fmaf(QQ, y[2], y[0]));
    out[4] = fmaf(-Q, fmaf(QQ, y[3], y[1]), fmaf(QQ, y[2], y[0]));
    out[5] = y[3];
}

static void g_transposed(const float *m, float *out) {
    out[0] = fmaf(Z, m[0], (m[1] + m[2]) * U + (m[3] + m[4]) * V);
    out[1] = fmaf(Q, (m[3] - m[4]) * V, (m[1] - m[2]) * U * P);
    out[2] = fmaf(QQ, (m[3] + m[4]) * V, fmaf(PP, (m[1] + m[2]) * U, m[5]));
}

// A smaller square is the top left corner of one, and the rest means nothing.
typedef struct Square {
    float at[SPAN][SPAN];
} Square;

static Square transformed(void (*transform)(const float *, float *), Square square) {
    Square halfway = {0}, result;
    for (int row = 0; row < SPAN; row++) transform(square.at[row], halfway.at[row]);
    for (int column = 0; column < SPAN; column++) {
        float in[SPAN], out[SPAN] = {0};
        for (int row = 0; row < SPAN; row++) in[row] = halfway.at[row][column];
        transform(in, out);
        for (int row = 0; row < SPAN; row++) result.at[row][column] = out[row];
    }
    return result;
}

// Adds a term to the chain at each point.
static void add_products(Square *sums, const Square *a, const Square *b) {
    for (int i = 0; i < SPAN; i++)
        for (int j = 0; j < SPAN; j++) sums->at[i][j] = fmaf(a->at[i][j], b->at[i][j], sums->at[i][j]);
}

static Square finished(Square sums) {
    for (int i = 0; i < SPAN; i++)
        for (int j = 0; j < SPAN; j++) sums.at[i][j] = finish_sum(sums.at[i][j]);
    return sums;
}

typedef struct Images {
    int64_t planes, height, width, channels;
} Images;

static Images x_images(const ConvParams *conv) {
    const WindowAxis *axes = conv->window.axes;
    return (Images){axes[0].input, axes[1].input, axes[2].input, conv->channels};
}

static Images y_images(const ConvParams *conv) {
    const WindowAxis *axes = conv->window.axes;
    return (Images){axes[0].output, axes[1].output, axes[2].output, conv->filters};
}

typedef struct Pixel {
    int64_t image, plane, row, column;
} Pixel;

static Pixel moved(Pixel pixel, int64_t down, int64_t across) {
    return (Pixel){pixel.image, pixel.plane, pixel.row + down, pixel.column + across};
}

static bool is_inside(Images images, Pixel pixel) {
    return pixel.plane >= 0 && pixel.plane < images.planes && pixel.row >= 0 && pixel.row < images.height &&
           pixel.column >= 0 && pixel.column < images.width;
}

static int64_t offset_of(Images images, Pixel pixel) {
    int64_t plane = pixel.image * images.planes + pixel.plane;
    return ((plane * images.height + pixel.row) * images.width + pixel.column) * images.channels;
}

// A spare tile's plane lies outside the images.
static Pixel corner_of(WinogradTiling tiling, int64_t tile) {
    int64_t stack = tile / tiling.stack;
    return (Pixel){.image = stack / tiling.across / tiling.down,
                   .plane = tile % tiling.stack,
                   .row = stack / tiling.across % tiling.down * TILE,
                   .column = stack % tiling.across * TILE};
}

// Transforms the square from that corner on, for each channel.
static void read_squares(void (*transform)(const float *, float *), const float *data, Images images, Pixel corner,
                         Square *squares) {
    for (int64_t channel = 0; channel < images.channels; channel++) {
        Square square = {0};
        for (int i = 0; i < SPAN; i++)
            for (int j = 0; j < SPAN; j++)
                if (is_inside(images, moved(corner, i, j)))
                    square.at[i][j] = data[offset_of(images, moved(corner, i, j)) + channel];
        squares[channel] = transformed(transform, square);
    }
}

static void write_tile(Square tile, float *data, Images images, Pixel corner, int64_t channel) {
    for (int i = 0; i < TILE; i++)
        for (int j = 0; j < TILE; j++)
            if (is_inside(images, moved(corner, i, j)))
                data[offset_of(images, moved(corner, i, j)) + channel] = tile.at[i][j];
}

// Transforms what a tile reads of x or, for dx, of dy. `squares` becomes [layers, channels].
static void read_layers(const ConvParams *conv, bool is_for_dx, const float *data, int64_t tile, Square *squares) {
    const WindowAxis *axes = conv->window.axes;
    const WinogradTiling tiling = winograd_tiling(&conv->window, is_for_dx);
    const Images images = is_for_dx ? y_images(conv) : x_images(conv);
    for (int64_t layer = 0; layer < tiling.layers; layer++) {
        Pixel corner = moved(corner_of(tiling, tile + layer), -winograd_padding(&axes[1], is_for_dx),
                             -winograd_padding(&axes[2], is_for_dx));
        corner.plane -= winograd_padding(&axes[0], is_for_dx);
        read_squares(b_transposed, data, images, corner, squares + layer * images.channels);
    }
}

// G w, as [filters, layers, channels]; or for dx rotated, and as [channels, layers, filters].
static Square *transform_filters(const ConvParams *conv, bool is_for_dx, const float *w) {
    const int64_t layers = conv->window.axes[0].size, count = conv->filters * conv->channels * layers;
    Square *filters = allocate((size_t)count, sizeof *filters);
    for (int64_t i = 0; i < count; i++) {
        const int64_t filter = i / layers / conv->channels, channel = i / layers % conv->channels, layer = i % layers;
        Square taps = {0};
        for (int tap = 0; tap < TAPS; tap++)
            taps.at[tap / FILTER][tap % FILTER] = w[i * TAPS + (is_for_dx ? TAPS - 1 - tap : tap)];
        const int64_t place = is_for_dx ? (channel * layers + layers - 1 - layer) * conv->filters + filter
                                        : (filter * layers + layer) * conv->channels + channel;
        filters[place] = transformed(g_plain, taps);
    }
    return filters;
}

static void convolve(const ConvParams *conv, bool is_for_dx, const float *source, const float *w, float *result) {
    const WinogradTiling tiling = winograd_tiling(&conv->window, is_for_dx);
    const Images to = is_for_dx ? x_images(conv) : y_images(conv);
    const int64_t terms = tiling.layers * (is_for_dx ? conv->filters : conv->channels);
    Square *filters = transform_filters(conv, is_for_dx, w), *inputs = allocate((size_t)terms, sizeof *inputs);
    for (int64_t tile = 0; tile < tiling.tiles; tile++) {
        read_layers(conv, is_for_dx, source, tile, inputs);
        for (int64_t channel = 0; channel < to.channels; channel++) {
            Square sums = {0};
            for (int64_t k = 0; k < terms; k++) add_products(&sums, &inputs[k], &filters[channel * terms + k]);
            write_tile(transformed(a_transposed, finished(sums)), result, to, corner_of(tiling, tile), channel);
        }
    }
    free(inputs);
    free(filters);
}

void reference_winograd_forward(const ConvParams *conv, const float *x, const float *w, float *y) {
    convolve(conv, /* is_for_dx = */ false, x, w, y);
}

void reference_winograd_input_gradient(const ConvParams *conv, const float *dy, const float *w, float *dx) {
    convolve(conv, /* is_for_dx = */ true, dy, w, dx);
}

void reference_winograd_weight_gradient(const ConvParams *conv, const float *x, const float *dy, float *dw) {
    const WinogradTiling tiling = winograd_tiling(&conv->window, /* is_of_x = */ false);
    const int64_t layers = tiling.layers, channels = conv->channels, count = conv->filters * channels * layers;
    Square *sums = allocate((size_t)(count + layers * channels + conv->filters), sizeof *sums);
    Square *inputs = sums + count, *gradients = inputs + layers * channels;
    for (int64_t first = 0; first < tiling.tiles; first += WINOGRAD_PART_TILES) {
        memset(sums, 0, (size_t)count * sizeof *sums);
        for (int64_t tile = first; tile < min64(first + WINOGRAD_PART_TILES, tiling.tiles); tile++) {
            read_layers(conv, /* is_for_dx = */ false, x, tile, inputs);
            read_squares(a_plain, dy, y_images(conv), corner_of(tiling, tile), gradients);
            for (int64_t i = 0; i < count; i++) // over [filters, channels, layers]
                add_products(&sums[i], &inputs[i % layers * channels + i / layers % channels],
                             &gradients[i / layers / channels]);
        }
        for (int64_t i = 0; i < count; i++) {
            Square part = transformed(g_transposed, finished(sums[i]));
            for (int tap = 0; tap < TAPS; tap++) {
                float term = part.at[tap / FILTER][tap % FILTER], *sum = &dw[i * TAPS + tap];
                *sum = first == 0 ? term : *sum + term;
            }
        }
    }
    free(sums);
}
