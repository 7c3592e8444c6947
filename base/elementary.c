#include "base/elementary.h"

#include <math.h>

// Taylor's series of cos(r) (with `first` 1) or sin(r) / r (with 2), as 1 - r^2 / (1 * 2) * (1 - r^2 / (3 * 4) * ...).
// This many terms are enough for |r| up to pi / 4.
static double alternating_series(double r, int first) {
    double sum = 1;
    for (int k = first + 16; k >= first; k -= 2) sum = 1 - r * r / (k * (k + 1)) * sum;
    return sum;
}

// sin(x + extra_quarter_turns * pi / 2)
static double shifted_sin(double x, unsigned extra_quarter_turns) {
    static const double half_pi_parts[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
    if (!(fabs(x) < 0x1p20)) return NAN;
    double n = nearbyint(x * M_2_PI), r = x;
    for (int i = 0; i < 3; i++) r = fma(-n, half_pi_parts[i], r);
    unsigned quarter_turns = (unsigned)(int)n + extra_quarter_turns;
    double y = quarter_turns & 1 ? alternating_series(r, 1) : r * alternating_series(r, 2);
    return quarter_turns & 2 ? -y : y;
}

double elementary_sin(double x) { return x == 0 ? x : shifted_sin(x, 0); }
double elementary_cos(double x) { return shifted_sin(x, 1); }

// A number of twice the precision, so that the errors of a long run of products stay out of sight.
typedef struct Wide {
    double high, low;
} Wide;

static Wide wide_product(Wide a, Wide b) {
    double product = a.high * b.high;
    if (product == 0 || !isfinite(product)) return (Wide){product, 0};
    double error = fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high), high = product + error;
    return (Wide){high, error - (high - product)};
}

double elementary_power(double x, int64_t n) {
    Wide power = {1, 0}, square = {x, 0};
    for (int64_t left = n; left != 0; left /= 2) {
        if (left % 2) power = wide_product(power, square);
        square = wide_product(square, square);
    }
    if (n >= 0) return power.high;
    double inverse = 1 / power.high;
    if (inverse == 0 || !isfinite(inverse)) return inverse;
    return inverse + inverse * (fma(-inverse, power.high, 1) - inverse * power.low);
}

// With x = 2^n * m and m near 1, log(m) = 2 atanh(s) = 2 (s + s^3 / 3 + ...), where s = (m - 1) / (m + 1).
static double log10_by_series(double x) {
    static const double LOG10_OF_2 = 0.30102999566398120;
    int n = 0;
    double m = frexp(x, &n);
    if (m < M_SQRT1_2) {
        m *= 2;
        n--;
    }
    double s = (m - 1) / (m + 1), sum = 0;
    for (int k = 23; k >= 1; k -= 2) sum = sum * s * s + 1.0 / k;
    return fma(n, LOG10_OF_2, 2 * M_LOG10E * s * sum);
}

double elementary_log10(double x) {
    if (x == 0) return -INFINITY;
    if (x == INFINITY) return x;
    if (!(x > 0)) return NAN;
    double y = log10_by_series(x), whole = nearbyint(y);
    return elementary_power(10, (int64_t)whole) == x ? whole : y;
}

double elementary_power_of_ten(double x) {
    double exponent = floor(elementary_log10(x));
    return isfinite(exponent) ? elementary_power(10, (int64_t)exponent) : x;
}

// 10^t = 10^n * exp(r), with n whole and Taylor's series for the rest.
double elementary_real_power(double x, double y) {
    double t = y * elementary_log10(x), n = nearbyint(t), r = (t - n) * M_LN10, sum = 1;
    if (!(fabs(t) < 400)) return t < 0 ? 0 : t * INFINITY;
    for (int k = 22; k >= 1; k--) sum = 1 + r / k * sum;
    return sum * elementary_power(10, (int64_t)n);
}
