// Finds GELU spelled out in elementary operators, exact or by tanh, however its factors are grouped. As one
// operation it saves only its input for the backward pass.
#include <math.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

enum { TERMS = 4, DEEPEST = 6, MOST_FACTORS = 6 };

// A polynomial in two tensors: of[i][j] is the coefficient of x^i gate^j.
typedef struct Polynomial {
    double of[TERMS][2];
} Polynomial;

// Adds factor x^i gate^j p to the sum. False where a power would be too high.
static bool add_multiple(Polynomial *sum, double factor, int i, int j, const Polynomial *p) {
    for (int m = 0; m < TERMS; m++) {
        for (int n = 0; n < 2; n++) {
            double term = factor * p->of[m][n];
            if (term == 0) continue;
            if (i + m >= TERMS || j + n > 1) return false;
            sum->of[i + m][j + n] += term;
        }
    }
    return true;
}

static bool add_product(Polynomial *sum, const Polynomial *p, const Polynomial *q) {
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < 2; j++)
            if (!add_multiple(sum, p->of[i][j], i, j, q)) return false;
    return true;
}

// False where the tensor is no such polynomial.
static bool expand(Builder *b, Tensor *tensor, const Tensor *x, const Tensor *gate, int depth, Polynomial *result) {
    *result = (Polynomial){0};
    tensor = without_identities(tensor);
    if (tensor == x || tensor == gate) {
        int x_power = tensor == x ? 1 : 0, gate_power = tensor == gate ? 1 : 0;
        result->of[x_power][gate_power] = 1;
        return true;
    }
    if (builder_is_number(b, tensor, &result->of[0][0])) return true;
    const Node *sum = map_behind(tensor, MAP_ADD), *quotient = map_behind(tensor, MAP_DIV), *node = tensor->producer;
    Polynomial p, q;
    double divisor;
    if (depth == DEEPEST || !(sum || quotient || map_behind(tensor, MAP_MUL))) return false;
    if (!expand(b, node->inputs[0], x, gate, depth + 1, &p)) return false;
    if (quotient) return builder_is_number(b, node->inputs[1], &divisor) && add_multiple(result, 1 / divisor, 0, 0, &p);
    if (!expand(b, node->inputs[1], x, gate, depth + 1, &q)) return false;
    return sum ? add_multiple(result, 1, 0, 0, &p) && add_multiple(result, 1, 0, 0, &q) : add_product(result, &p, &q);
}

// Equal to within the digits that models write their constants with.
static bool is_polynomial(Builder *b, Tensor *tensor, const Tensor *x, const Tensor *gate, Polynomial wanted) {
    Polynomial found;
    if (!expand(b, tensor, x, gate, 0, &found)) return false;
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < 2; j++)
            if (!(fabs(found.of[i][j] - wanted.of[i][j]) <= 1e-5 * wanted.of[i][j])) return false;
    return true;
}

// The operands of a product, two levels deep.
static int list_factors(const Node *product, Tensor *factors[MOST_FACTORS]) {
    int count = 0;
    for (int i = 0; i < 2; i++) {
        Tensor *factor = factors[count++] = without_identities(product->inputs[i]);
        if (!map_behind(factor, MAP_MUL) && !map_behind(factor, MAP_DIV)) continue;
        for (int j = 0; j < 2; j++) factors[count++] = without_identities(factor->producer->inputs[j]);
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

// Tries each factor of y as x, and each term of a factor that is a sum as the gate.
static Tensor *find_gelu(Builder *b, Tensor *y) {
    Tensor *factors[MOST_FACTORS];
    int count = list_factors(y->producer, factors);
    for (int i = 0; i < count; i++) {
        const Node *sum = map_behind(factors[i], MAP_ADD);
        if (!sum) continue;
        for (int j = 0; j < count; j++) {
            for (int term = 0; term < 2; term++) {
                Tensor *gelu = as_gelu(b, y, factors[j], without_identities(sum->inputs[term]));
                if (gelu) return gelu;
            }
        }
    }
    return NULL;
}

static void rewrite(Builder *b, Node *node) {
    Tensor *y = node->output_count ? node->outputs[0] : NULL;
    if (!y || y->known || !(map_behind(y, MAP_MUL) || map_behind(y, MAP_DIV))) return;
    Tensor *gelu = find_gelu(b, y);
    if (gelu) tensor_replace(y, gelu);
}

void recognise_gelu(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, rewrite);
}
