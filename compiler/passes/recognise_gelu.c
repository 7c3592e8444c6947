// Finds GELU spelled out in elementary operators, exact or by tanh, however its factors are grouped. As one step it
// saves only its input for the backward pass.
#include <math.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

enum { TERMS = 4, DEEPEST = 6, MOST_FACTORS = 6 };

// A polynomial in two tensors: of[i][j] is the coefficient of x^i gate^j.
typedef struct Polynomial {
    double of[TERMS][2];
} Polynomial;

static bool multiply(const Polynomial *p, const Polynomial *q, Polynomial *product) {
    for (int m = 0; m < 2 * TERMS; m++) {
        for (int n = 0; n < 2 * TERMS; n++) {
            int i = m / 2 + n / 2, j = m % 2 + n % 2;
            double term = p->of[m / 2][m % 2] * q->of[n / 2][n % 2];
            if (term == 0) continue;
            if (i >= TERMS || j > 1) return false;
            product->of[i][j] += term;
        }
    }
    return true;
}

static bool expand(Builder *b, Tensor *tensor, const Tensor *x, const Tensor *gate, int depth, Polynomial *result) {
    *result = (Polynomial){0};
    tensor = without_identities(tensor);
    if (tensor == x || tensor == gate) {
        result->of[tensor == x][tensor == gate] = 1;
        return true;
    }
    if (builder_is_number(b, tensor, &result->of[0][0])) return true;
    const Node *sum = map_behind(tensor, MAP_ADD), *quotient = map_behind(tensor, MAP_DIV), *node = tensor->producer;
    Polynomial p, q = {0};
    if (depth == DEEPEST || !(sum || quotient || map_behind(tensor, MAP_MUL))) return false;
    if (!expand(b, node->inputs[0], x, gate, depth + 1, &p)) return false;
    if (quotient ? !builder_is_number(b, node->inputs[1], &q.of[0][0])
                 : !expand(b, node->inputs[1], x, gate, depth + 1, &q))
        return false;
    if (quotient) q.of[0][0] = 1 / q.of[0][0];
    for (int i = 0; i < 2 * TERMS && sum; i++) result->of[i / 2][i % 2] = p.of[i / 2][i % 2] + q.of[i / 2][i % 2];
    return sum || multiply(&p, &q, result);
}

// Equal to within the digits that models write their constants with.
static bool is_polynomial(Builder *b, Tensor *tensor, const Tensor *x, const Tensor *gate, Polynomial wanted) {
    Polynomial found;
    if (!expand(b, tensor, x, gate, 0, &found)) return false;
    for (int i = 0; i < 2 * TERMS; i++)
        if (!(fabs(found.of[i / 2][i % 2] - wanted.of[i / 2][i % 2]) <= 1e-5 * wanted.of[i / 2][i % 2])) return false;
    return true;
}

// The operands of a product, two levels deep.
static int list_factors(const Node *product, Tensor *factors[MOST_FACTORS]) {
    int count = 0;
    for (int i = 0; i < 2; i++) {
        Tensor *factor = factors[count++] = without_identities(product->inputs[i]);
        for (int j = 0; j < 2 && (map_behind(factor, MAP_MUL) || map_behind(factor, MAP_DIV)); j++)
            factors[count++] = without_identities(factor->producer->inputs[j]);
    }
    return count;
}

// y = x (1 + gate) / 2, where the gate is erf or tanh of the right polynomial in x.
static Tensor *as_gelu(Builder *b, Tensor *y, Tensor *x, Tensor *gate) {
    const double slope = M_2_SQRTPI * M_SQRT1_2;
    bool exact = map_behind(gate, MAP_ERF);
    Polynomial argument = {.of[1][0] = exact ? M_SQRT1_2 : slope, .of[3][0] = exact ? 0 : slope * 0.044715};
    if ((!exact && !map_behind(gate, MAP_TANH)) || !shape_equal(x->shape, y->shape)) return NULL;
    if (!is_polynomial(b, gate->producer->inputs[0], x, NULL, argument)) return NULL;
    if (!is_polynomial(b, y, x, gate, (Polynomial){.of[1] = {0.5, 0.5}})) return NULL;
    return emit_map(b, exact ? MAP_GELU : MAP_GELU_TANH, &x, 1);
}

static void rewrite(Builder *b, Node *node) {
    Tensor *y = node->output_count ? node->outputs[0] : NULL, *factors[MOST_FACTORS];
    if (!y || y->known || !(map_behind(y, MAP_MUL) || map_behind(y, MAP_DIV))) return;
    int count = list_factors(node, factors);
    for (int sum = 0; sum < count; sum++) {
        for (int choice = 0; choice < 2 * count && map_behind(factors[sum], MAP_ADD); choice++) {
            Tensor *gate = without_identities(factors[sum]->producer->inputs[choice % 2]);
            Tensor *gelu = as_gelu(b, y, factors[choice / 2], gate);
            if (!gelu) continue;
            tensor_replace(y, gelu);
            return;
        }
    }
}

void recognise_gelu(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, rewrite);
}
