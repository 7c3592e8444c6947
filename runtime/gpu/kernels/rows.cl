// Kernels over the last axis. A team past the last row has a row of no elements, since it must still meet the barriers.
#include "runtime/gpu/kernels/row_sums.cl"
#include "runtime/kernels/functions/exponential.h"
#include "runtime/kernels/optimizer.h"
#include "runtime/kernels/rows.h"

FUNCTION long own_length(const RowArguments *a) { return team_row() < a->rows ? a->length : 0; }

FUNCTION float mean_of(const RowArguments *a, GLOBAL const float *x, long n, LOCAL float *shared) {
    double total = 0;
    FOR_ROUNDS (round, a->length) {
        float partial = 0;
        FOR_OWN_TERMS (i, round, n) partial += x[i];
        total = add_blocks(total, partial, shared);
    }
    return rounded_sum(total) / (float)a->length;
}

FUNCTION float sum_of_exponentials(const RowArguments *a, GLOBAL const float *x, long n, float largest,
                                   LOCAL float *shared) {
    double total = 0;
    FOR_ROUNDS (round, a->length) {
        float partial = 0;
        FOR_OWN_TERMS (i, round, n) partial += scalar_exp(x[i] - largest);
        total = add_blocks(total, partial, shared);
    }
    return rounded_sum(total);
}

// A result may lie on an input. Within a warp no barrier orders them, so a thread writes the terms that it has read.
#define FOR_OWN_RESULTS(i, n)                                                                                          \
    FOR_ROUNDS (round, n)                                                                                              \
        FOR_OWN_TERMS (i, round, n)

FUNCTION void softmax(const RowArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL float *y) {
    long n = own_length(&a);
    x += team_row() * a.length;
    y += team_row() * a.length;
    float largest = largest_of(x, n, shared), total = sum_of_exponentials(&a, x, n, largest, shared);
    float log_total = scalar_log(total), inverse_total = 1 / total;
    FOR_OWN_RESULTS (i, n) y[i] = a.logarithm ? x[i] - largest - log_total : scalar_exp(x[i] - largest) * inverse_total;
}

FUNCTION void layer_norm(const RowArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL const float *scale,
                         GLOBAL const float *bias, GLOBAL float *y, GLOBAL float *means,
                         GLOBAL float *inverse_deviations) {
    long row = team_row(), n = own_length(&a);
    x += row * a.length;
    y += row * a.length;
    float mean = mean_of(&a, x, n, shared);
    double squares = 0;
    FOR_ROUNDS (round, a.length) {
        float partial = 0;
        FOR_OWN_TERMS (i, round, n) partial = fmaf(x[i] - mean, x[i] - mean, partial);
        squares = add_blocks(squares, partial, shared);
    }
    float inverse_deviation = 1 / sqrtf(rounded_sum(squares) / (float)a.length + a.epsilon);
    FOR_OWN_RESULTS (i, n) y[i] = fmaf((x[i] - mean) * inverse_deviation, scale[i], bias[i]);
    if (row >= a.rows || !leads_team()) return;
    means[row] = mean;
    inverse_deviations[row] = inverse_deviation;
}

FUNCTION void layer_norm_input_gradient(const RowArguments a, LOCAL float *shared, GLOBAL const float *dy,
                                        GLOBAL const float *x, GLOBAL const float *scale, GLOBAL const float *means,
                                        GLOBAL const float *inverse_deviations, GLOBAL float *dx) {
    long row = least(team_row(), a.rows - 1), n = own_length(&a);
    float mean = means[row], inverse_deviation = inverse_deviations[row];
    dy += row * a.length;
    x += row * a.length;
    dx += row * a.length;
    double sum = 0, dot = 0;
    FOR_ROUNDS (round, a.length) {
        float partial_sum = 0, partial_dot = 0;
        FOR_OWN_TERMS (i, round, n) {
            float dunit = dy[i] * scale[i];
            partial_sum += dunit;
            partial_dot = fmaf(dunit, (x[i] - mean) * inverse_deviation, partial_dot);
        }
        sum = add_blocks(sum, partial_sum, shared);
        dot = add_blocks(dot, partial_dot, shared);
    }
    float shift = rounded_sum(sum) / (float)a.length, tilt = rounded_sum(dot) / (float)a.length;
    FOR_OWN_RESULTS (i, n) {
        dx[i] = fmaf((x[i] - mean) * inverse_deviation, -tilt, dy[i] * scale[i] - shift) * inverse_deviation;
    }
}

// A thread runs down one column of one block of rows. `chains` is [blocks, 2, length].
FUNCTION void layer_norm_chains(const RowElementArguments a, LOCAL float *shared, GLOBAL const float *dy,
                                GLOBAL const float *x, GLOBAL const float *means,
                                GLOBAL const float *inverse_deviations, GLOBAL float *chains) {
    long block = thread_number(), column = take_digit(&block, a.pieces), first = block * LAYER_NORM_BLOCK_ROWS;
    if (first >= a.row.rows) return;
    float dscale = 0, dbias = 0;
    for (long row = first; row < least(first + LAYER_NORM_BLOCK_ROWS, a.row.rows); row++) {
        long at = row * a.row.length + column;
        dscale = fmaf(dy[at], (x[at] - means[row]) * inverse_deviations[row], dscale);
        dbias += dy[at];
    }
    chains[2 * block * a.row.length + column] = finish_sum(dscale);
    chains[(2 * block + 1) * a.row.length + column] = finish_sum(dbias);
}

FUNCTION void layer_norm_add_chains(const RowArguments a, LOCAL float *shared, GLOBAL const float *chains,
                                    GLOBAL float *dscale, GLOBAL float *dbias) {
    long column = thread_number();
    if (column >= a.length) return;
    float scale_sum = 0, bias_sum = 0;
    for (long block = 0; block * LAYER_NORM_BLOCK_ROWS < a.rows; block++) {
        scale_sum += chains[2 * block * a.length + column];
        bias_sum += chains[(2 * block + 1) * a.length + column];
    }
    dscale[column] = scale_sum;
    dbias[column] = bias_sum;
}

// Whether a row with this label has a loss.
FUNCTION bool counts(const RowArguments *a, long label, Faults faults) {
    if (label == a->ignore_index) return false;
    bool is_class = label >= 0 && label < a->length;
    if (!is_class) report_fault(faults, FAULT_LABEL, label, a->length);
    return is_class;
}

FUNCTION void cross_entropy(const RowArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL const long *labels,
                            GLOBAL float *losses, GLOBAL float *log_sum_exps, GLOBAL float *hits, Faults faults) {
    long row = team_row(), label = row < a.rows ? labels[row] : a.ignore_index;
    bool has_loss = counts(&a, label, faults);
    long n = has_loss ? a.length : 0;
    x += row * a.length;
    float largest = largest_of(x, n, shared), log_total = scalar_log(sum_of_exponentials(&a, x, n, largest, shared));
    float own = has_loss ? x[label] : 0;
    bool may_hit = has_loss && a.finds_hits && own == largest;
    float mean = mean_of(&a, x, a.smoothing > 0 ? n : 0, shared);
    float largest_before = largest_of(x, may_hit ? label : 0, shared);
    if (row >= a.rows || !leads_team()) return;
    float loss = largest - own + log_total;
    if (a.smoothing > 0) loss += a.smoothing * (own - mean);
    losses[row] = has_loss ? loss : 0;
    log_sum_exps[row] = has_loss ? largest + log_total : 0;
    hits[row] = may_hit && largest_before < largest ? 1.F : 0.F;
}

// Four logits to a thread.
FUNCTION void cross_entropy_gradient(const RowElementArguments a, LOCAL float *shared, GLOBAL const float *dlosses,
                                     GLOBAL const float *x, GLOBAL const long *labels, GLOBAL const float *log_sum_exps,
                                     GLOBAL float *dx, Faults faults) {
    long row = thread_number(), first = 4 * take_digit(&row, a.pieces), left = a.row.length - first;
    if (row >= a.row.rows) return;
    bool has_loss = counts(&a.row, labels[row], faults);
    Four four = load_four(x + row * a.row.length + first, 1, has_loss ? left : 0);
    if (has_loss) {
        float dloss = dlosses[row], spread = a.row.smoothing / (float)a.row.length;
        UNROLL for (int i = 0; i < 4; i++) {
            four.at[i] = (scalar_exp(four.at[i] - log_sum_exps[row]) - spread) * dloss;
            if (first + i == labels[row]) four.at[i] -= (1 - a.row.smoothing) * dloss;
        }
    }
    store_four(dx + row * a.row.length + first, 1, left, four);
}

// The blocked sum of a * b along each row of a batch of matrices.
FUNCTION void row_dots(const RowDotsArguments p, LOCAL float *shared, GLOBAL const float *a, GLOBAL const float *b,
                       GLOBAL float *dots) {
    long matrix = team_row(), row = take_digit(&matrix, p.rows);
    bool exists = team_row() < p.count;
    a += matrix_offset(&p.batch, &p.a, matrix) + row * p.a.down;
    b += matrix_offset(&p.batch, &p.b, matrix) + row * p.b.down;
    double total = sum_of_products(a, p.a.across, b, p.b.across, exists ? p.width : 0, p.width, shared);
    if (exists && leads_team()) dots[team_row()] = rounded_sum(total);
}

FUNCTION void block_squares(const FlatArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL double *sums) {
    long first = team_row() * NORM_BLOCK, n = least(a.count - first, NORM_BLOCK);
    double total = sum_of_products(x + first, 1, x + first, 1, n, NORM_BLOCK, shared);
    if (n > 0 && leads_team()) sums[team_row()] = total;
}
