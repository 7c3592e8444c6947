#include "compiler/ops/fourier.h"

#include <math.h>

#include "base/elementary.h"

// A larger radix multiplies more, and a smaller one passes through memory more often.
enum { LARGEST_RADIX = 32, LONGEST_DIRECT = 64 };
enum { ROWS, PARTS, ENTRIES }; // a signal's axes

typedef struct Complex {
    float real, imaginary;
} Complex;

// The point of the unit circle after that share of a turn, which goes clockwise unless it is an inverse's.
static Complex turned(int64_t share, int64_t whole, bool inverse) {
    double angle = (inverse ? 2 : -2) * M_PI * (double)(share % whole) / (double)whole;
    return (Complex){(float)elementary_cos(angle), (float)elementary_sin(angle)};
}

static Tensor *swap_parts(Builder *b, Tensor *x, int64_t axis) {
    return emit_slice(b, x, axis, IMAGINARY, BOTH_PARTS, -1);
}

// The complex product with constant factors. Both have their parts on the last axis but one, and x may be real.
static Tensor *times_constant(Builder *b, Tensor *x, Tensor *factors) {
    int64_t parts = factors->shape.rank - 2;
    if (tensor_dim(x, -2) == 1) return MAP(b, MUL, x, factors);
    Tensor *real = emit_slice(b, factors, parts, REAL, 1, 1),
           *imaginary = emit_slice(b, factors, parts, IMAGINARY, 1, 1);
    Tensor *signs = emit_constant(b, DTYPE_F32, SHAPE(BOTH_PARTS, 1), (float[]){-1, 1});
    Tensor *crossed = MAP(b, MUL, swap_parts(b, x, x->shape.rank - 2), MAP(b, MUL, imaginary, signs));
    return MAP(b, ADD, MAP(b, MUL, x, real), crossed);
}

// A short transform as [entries out, parts out, parts in, entries in].
static Tensor *small_transform(Builder *b, int64_t length, int64_t parts_in, bool inverse) {
    Shape shape = SHAPE(length, BOTH_PARTS, parts_in, length);
    float *matrix = SCRATCH_NEW(b, float, shape_count(shape));
    for (int64_t to = 0; to < length; to++) {
        float *to_real = matrix + to * BOTH_PARTS * parts_in * length, *to_imaginary = to_real + parts_in * length;
        for (int64_t from = 0; from < length; from++) {
            Complex root = turned(from * to, length, inverse);
            to_real[from] = root.real;
            to_imaginary[from] = root.imaginary;
            if (parts_in == 1) continue;
            to_real[length + from] = -root.imaginary;
            to_imaginary[length + from] = root.real;
        }
    }
    return emit_constant(b, DTYPE_F32, shape, matrix);
}

static Tensor *transform_directly(Builder *b, Tensor *x, bool inverse) {
    int64_t length = tensor_dim(x, ENTRIES);
    Tensor *parts_first = emit_swap_axes(b, small_transform(b, length, tensor_dim(x, PARTS), inverse), 0, 1);
    Tensor *product = emit_matmul(b, emit_flatten(b, x, PARTS), emit_flip(b, emit_flatten(b, parts_first, 2)));
    return emit_reshape(b, product, SHAPE(tensor_dim(x, ROWS), BOTH_PARTS, length));
}

// [radix, 2, rest]
static Tensor *twiddle_factors(Builder *b, int64_t radix, int64_t rest, bool inverse) {
    float *factors = SCRATCH_NEW(b, float, radix *BOTH_PARTS *rest);
    for (int64_t row = 0; row < radix; row++)
        for (int64_t column = 0; column < rest; column++) {
            Complex root = turned(row * column, radix * rest, inverse);
            factors[(row * BOTH_PARTS + REAL) * rest + column] = root.real;
            factors[(row * BOTH_PARTS + IMAGINARY) * rest + column] = root.imaginary;
        }
    return emit_constant(b, DTYPE_F32, SHAPE(radix, BOTH_PARTS, rest), factors);
}

// The largest factor that suits, or 1.
static int64_t radix_of(int64_t length) {
    int64_t radix = LARGEST_RADIX;
    while (radix * radix > length || length % radix) radix--;
    return radix;
}

static bool falls_into_radices(int64_t length) {
    while (length > LONGEST_DIRECT && radix_of(length) > 1) length /= radix_of(length);
    return length <= LONGEST_DIRECT;
}

// Cooley and Tukey's method sees a signal as a matrix [radix, rest]. It transforms the columns, turns each entry,
// transforms the rows, and reads the result column by column.
static Tensor *transform_by_radices(Builder *b, Tensor *x, bool inverse) {
    int64_t rows = tensor_dim(x, ROWS), parts = tensor_dim(x, PARTS), length = tensor_dim(x, ENTRIES);
    if (length <= LONGEST_DIRECT) return transform_directly(b, x, inverse);
    int64_t radix = radix_of(length), rest = length / radix;
    Shape as_matrices = SHAPE(rows, radix, BOTH_PARTS, rest);
    Tensor *y = emit_matmul(b, emit_flatten(b, small_transform(b, radix, parts, inverse), 2),
                            emit_reshape(b, x, SHAPE(rows, parts * radix, rest)));
    y = times_constant(b, emit_reshape(b, y, as_matrices), twiddle_factors(b, radix, rest, inverse));
    y = transform_by_radices(b, emit_reshape(b, y, SHAPE(rows * radix, BOTH_PARTS, rest)), inverse);
    return emit_reshape(b, emit_move_axis(b, emit_reshape(b, y, as_matrices), 1, -1), SHAPE(rows, BOTH_PARTS, length));
}

// A power of two times a number up to 16.
static int64_t convenient_length(int64_t at_least) {
    int64_t power = 1;
    while (16 * power < at_least) power *= 2;
    return round_up(at_least, power);
}

// Bluestein's method. As 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution between two products with a chirp.
// The convolution is done by transforms of a longer, convenient length.
static Tensor *transform_by_chirp(Builder *b, Tensor *x, bool inverse) {
    int64_t length = tensor_dim(x, ENTRIES), padded = convenient_length(2 * length - 1);
    float *chirp = SCRATCH_NEW(b, float, BOTH_PARTS *length), *filter = SCRATCH_NEW(b, float, BOTH_PARTS *padded);
    for (int64_t i = 0; i < length; i++) {
        Complex point = turned(i * i, 2 * length, inverse);
        int64_t mirrored = (padded - i) % padded;
        chirp[i] = filter[i] = filter[mirrored] = point.real;
        chirp[length + i] = point.imaginary;
        filter[padded + i] = filter[padded + mirrored] = -point.imaginary;
    }
    Tensor *chirps = emit_constant(b, DTYPE_F32, SHAPE(1, BOTH_PARTS, length), chirp);
    Tensor *response =
        transform_by_radices(b, emit_constant(b, DTYPE_F32, SHAPE(1, BOTH_PARTS, padded), filter), false);
    Tensor *y = transform_by_radices(b, emit_place(b, times_constant(b, x, chirps), ENTRIES, padded, 0, 1), false);
    y = transform_by_radices(b, times_constant(b, y, emit_scaled(b, response, 1 / (double)padded)), true);
    return times_constant(b, emit_slice(b, y, ENTRIES, 0, length, 1), chirps);
}

Tensor *emit_fast_transform(Builder *b, Tensor *x, bool inverse) {
    if (falls_into_radices(tensor_dim(x, ENTRIES))) return transform_by_radices(b, x, inverse);
    return transform_by_chirp(b, x, inverse);
}
