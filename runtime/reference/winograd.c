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
    int64_t height, width, channels;
} Images;

static Images x_images(const ConvParams *conv) {
    return (Images){conv->window.axes[1].input, conv->window.axes[2].input, conv->channels};
}

static Images y_images(const ConvParams *conv) {
    return (Images){conv->window.axes[1].output, conv->window.axes[2].output, conv->filters};
}

typedef struct Pixel {
    int64_t image, row, column;
} Pixel;

static Pixel moved(Pixel pixel, int64_t down, int64_t across) {
    return (Pixel){pixel.image, pixel.row + down, pixel.column + across};
}

static bool is_inside(Images images, Pixel pixel) {
    return pixel.row >= 0 && pixel.row < images.height && pixel.column >= 0 && pixel.column < images.width;
}

static int64_t offset_of(Images images, Pixel pixel) {
    return ((pixel.image * images.height + pixel.row) * images.width + pixel.column) * images.channels;
}

static int64_t count_tiles(Images images, int64_t batch) {
    return batch * divide_up(images.height, TILE) * divide_up(images.width, TILE);
}

static Pixel corner_of(Images images, int64_t tile) {
    int64_t down = divide_up(images.height, TILE), across = divide_up(images.width, TILE);
    return (Pixel){tile / across / down, tile / across % down * TILE, tile % across * TILE};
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

// `filters` are already transformed, and are [to.channels, from.channels].
static void convolve(const float *source, Images from, float *result, Images to, int64_t batch, const Square *filters,
                     int64_t padding_above, int64_t padding_before) {
    Square *inputs = allocate((size_t)from.channels, sizeof *inputs);
    for (int64_t tile = 0; tile < count_tiles(to, batch); tile++) {
        Pixel corner = corner_of(to, tile);
        read_squares(b_transposed, source, from, moved(corner, -padding_above, -padding_before), inputs);
        for (int64_t channel = 0; channel < to.channels; channel++) {
            Square sums = {0};
            for (int64_t k = 0; k < from.channels; k++)
                add_products(&sums, &inputs[k], &filters[channel * from.channels + k]);
            write_tile(transformed(a_transposed, finished(sums)), result, to, corner, channel);
        }
    }
    free(inputs);
}

void reference_winograd_forward(const ConvParams *conv, const float *x, const float *w, float *y) {
    Square *filters = allocate((size_t)(conv->filters * conv->channels), sizeof *filters);
    for (int64_t pair = 0; pair < conv->filters * conv->channels; pair++) {
        Square filter = {0};
        for (int tap = 0; tap < TAPS; tap++) filter.at[tap / FILTER][tap % FILTER] = w[pair * TAPS + tap];
        filters[pair] = transformed(g_plain, filter);
    }
    const WindowAxis *axes = conv->window.axes;
    convolve(x, x_images(conv), y, y_images(conv), conv->window.batch, filters, axes[1].padding, axes[2].padding);
    free(filters);
}

void reference_winograd_input_gradient(const ConvParams *conv, const float *dy, const float *w, float *dx) {
    Square *filters = allocate((size_t)(conv->filters * conv->channels), sizeof *filters);
    for (int64_t pair = 0; pair < conv->filters * conv->channels; pair++) {
        Square rotated = {0};
        for (int tap = 0; tap < TAPS; tap++) rotated.at[tap / FILTER][tap % FILTER] = w[pair * TAPS + TAPS - 1 - tap];
        filters[pair % conv->channels * conv->filters + pair / conv->channels] = transformed(g_plain, rotated);
    }
    const WindowAxis *axes = conv->window.axes;
    convolve(dy, y_images(conv), dx, x_images(conv), conv->window.batch, filters, FILTER - 1 - axes[1].padding,
             FILTER - 1 - axes[2].padding);
    free(filters);
}

void reference_winograd_weight_gradient(const ConvParams *conv, const float *x, const float *dy, float *dw) {
    const WindowAxis *axes = conv->window.axes;
    const int64_t tiles = count_tiles(y_images(conv), conv->window.batch), pairs = conv->filters * conv->channels;
    Square *sums = allocate((size_t)(pairs + conv->channels + conv->filters), sizeof *sums);
    Square *inputs = sums + pairs, *gradients = inputs + conv->channels;
    for (int64_t first = 0; first < tiles; first += WINOGRAD_PART_TILES) {
        memset(sums, 0, (size_t)pairs * sizeof *sums);
        for (int64_t tile = first; tile < min64(first + WINOGRAD_PART_TILES, tiles); tile++) {
            Pixel corner = corner_of(y_images(conv), tile);
            read_squares(b_transposed, x, x_images(conv), moved(corner, -axes[1].padding, -axes[2].padding), inputs);
            read_squares(a_plain, dy, y_images(conv), corner, gradients);
            for (int64_t pair = 0; pair < pairs; pair++)
                add_products(&sums[pair], &inputs[pair % conv->channels], &gradients[pair / conv->channels]);
        }
        for (int64_t pair = 0; pair < pairs; pair++) {
            Square part = transformed(g_transposed, finished(sums[pair]));
            for (int tap = 0; tap < TAPS; tap++) {
                float term = part.at[tap / FILTER][tap % FILTER], *sum = &dw[pair * TAPS + tap];
                *sum = first == 0 ? term : *sum + term;
            }
        }
    }
    free(sums);
}
