// Einsum, as diagonals, sums and matrix products. The operands are contracted from left to right.
//
// Each axis has a label: its letter, or a digit for the axes under "...", which are numbered up to the same last digit
// in every term, so that they broadcast.
#include <ctype.h>
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { LABEL_COUNT = 128, MOST_OPERANDS = 256 };

typedef struct Labels {
    char chars[LABEL_COUNT]; // a string
} Labels;

typedef struct Term {
    Tensor *tensor;
    Labels labels;
} Term;

typedef struct Equation {
    const char *text;
    Term *terms;
    int term_count;
    Labels result;
    int64_t sizes[LABEL_COUNT];
    int uses[LABEL_COUNT]; // among the operands
} Equation;

static int label_count(Labels labels) { return (int)strlen(labels.chars); }

static Labels joined(Labels left, Labels right) {
    for (const char *label = right.chars; *label; label++)
        if (!strchr(left.chars, *label)) left.chars[label_count(left)] = *label;
    return left;
}

// Those of `labels` that are among `others`, or those that are not.
static Labels filtered(Labels labels, Labels others, bool among) {
    Labels kept = {0};
    for (const char *label = labels.chars; *label; label++)
        if ((strchr(others.chars, *label) != NULL) == among) kept.chars[label_count(kept)] = *label;
    return kept;
}

static Labels common(Labels labels, Labels others) { return filtered(labels, others, true); }
static Labels without(Labels labels, Labels others) { return filtered(labels, others, false); }

static Shape shape_of(Builder *b, const Equation *equation, Labels labels) {
    int64_t dims[LABEL_COUNT];
    for (int i = 0; labels.chars[i]; i++) dims[i] = equation->sizes[(int)labels.chars[i]];
    return builder_shape(b, (Integers){dims, label_count(labels)});
}

// The labels of text[0, length), where "..." stands for `hidden` axes.
static Labels parse_labels(Builder *b, const Equation *equation, const char *text, size_t length, int64_t hidden) {
    Labels labels = {0};
    bool has_ellipsis = false;
    for (size_t at = 0; at < length; at++) {
        if (!has_ellipsis && !strncmp(text + at, "...", 3)) {
            for (int64_t i = hidden; i > 0; i--) labels.chars[label_count(labels)] = (char)('0' + MAX_RANK - i);
            has_ellipsis = true;
            at += 2;
        } else {
            REQUIRE(b, isascii(text[at]) && isalpha(text[at]),
                    "in the equation \"%s\", \"%.*s\" is not letters with at most one \"...\"", equation->text,
                    (int)length, text);
            labels.chars[label_count(labels)] = text[at];
        }
        REQUIRE(b, label_count(labels) <= MAX_RANK, "in the equation \"%s\", \"%.*s\" has more than %d dimensions",
                equation->text, (int)length, text, MAX_RANK);
    }
    return labels;
}

static Term parse_operand(Builder *b, Equation *equation, const char *text, size_t length, Tensor *x) {
    int64_t letters = label_count(parse_labels(b, equation, text, length, 0));
    Labels labels = parse_labels(b, equation, text, length, x->shape.rank - letters);
    REQUIRE(b, label_count(labels) == x->shape.rank, "in the equation \"%s\", \"%.*s\" does not describe %s",
            equation->text, (int)length, text, shape_text(x->shape).chars);
    for (int i = 0; i < x->shape.rank; i++) {
        int label = (unsigned char)labels.chars[i];
        int64_t *size = &equation->sizes[label], own = tensor_dim(x, i);
        if (!equation->uses[label]++ || *size == 1) *size = own;
        REQUIRE(b, own == tensor_dim(x, strchr(labels.chars, label) - labels.chars),
                "in the equation \"%s\", the axes \"%c\" of %s differ", equation->text, label,
                shape_text(x->shape).chars);
        REQUIRE(b, own == *size || own == 1, "in the equation \"%s\", axis %d of %s should be %" PRId64 " long",
                equation->text, i, shape_text(x->shape).chars, *size);
    }
    return (Term){x, labels};
}

// Without an arrow, the result has the axes under "...", and then the letters that occur once, in ASCII order.
static Labels parse_result(Builder *b, const Equation *equation, const char *arrow) {
    Labels implicit = {0};
    for (int label = 1; label < LABEL_COUNT; label++)
        if (isdigit(label) ? equation->uses[label] : equation->uses[label] == 1)
            implicit.chars[label_count(implicit)] = (char)label;
    if (!arrow) return implicit;
    Labels result =
        parse_labels(b, equation, arrow + 2, strlen(arrow + 2), (int64_t)strspn(implicit.chars, "01234567"));
    for (const char *label = result.chars; *label; label++)
        REQUIRE(b, equation->uses[(int)*label] && !strchr(label + 1, *label),
                "in the equation \"%s\", the result's \"%c\" is repeated or in no operand", equation->text, *label);
    return result;
}

static void parse_equation(Builder *b, const OnnxNode *node, Equation *equation) {
    REQUIRE(b, onnx_attribute(node, "equation"), "its attribute \"equation\" is missing");
    REQUIRE(b, node->input_count <= MOST_OPERANDS, "it has %d inputs; tutti allows %d", node->input_count,
            MOST_OPERANDS);
    equation->text = onnx_string(node, "equation", "");
    char *text = BUILDER_NEW(b, char, strlen(equation->text) + 1), *end = text;
    for (const char *c = equation->text; *c; c++)
        if (*c != ' ') *end++ = *c;
    char *arrow = strstr(text, "->");
    if (arrow) *arrow = '\0';
    equation->term_count = 1;
    for (const char *c = text; *c; c++) equation->term_count += *c == ',';
    REQUIRE(b, equation->term_count == node->input_count, "the equation \"%s\" has %d operands, and the node has %d",
            equation->text, equation->term_count, node->input_count);
    equation->terms = BUILDER_NEW(b, Term, equation->term_count);
    for (int i = 0; i < equation->term_count; i++) {
        size_t length = strcspn(text, ",");
        equation->terms[i] = parse_operand(b, equation, text, length, onnx_input(node, i));
        text += length + 1;
    }
    equation->result = parse_result(b, equation, arrow);
}

// Keeps the entries whose index is the same on axes `one` and `other`, on axis `one`.
static Tensor *diagonal(Builder *b, Tensor *x, int64_t one, int64_t other) {
    int64_t size = tensor_dim(x, one);
    Shape merged = shape_remove(x->shape, other);
    merged.dims[one] = size * size;
    return emit_slice(b, emit_reshape(b, emit_move_axis(b, x, other, one + 1), merged), one, 0, size, size + 1);
}

// Drops axes of size 1 and takes diagonals, after which nothing broadcasts and no label is repeated.
static Term simplified(Builder *b, Term term) {
    Term simple = {term.tensor};
    for (const char *label = term.labels.chars; *label; label++) {
        int axis = label_count(simple.labels);
        const char *earlier = strchr(simple.labels.chars, *label);
        if (tensor_dim(simple.tensor, axis) == 1)
            simple.tensor = emit_drop_axes(b, simple.tensor, 1U << axis);
        else if (earlier)
            simple.tensor = diagonal(b, simple.tensor, earlier - simple.labels.chars, axis);
        else
            simple.labels.chars[axis] = *label;
    }
    return simple;
}

static Term summed_down_to(Builder *b, Term term, Labels wanted) {
    uint32_t axes = 0;
    for (int i = 0; term.labels.chars[i]; i++) axes |= (uint32_t)!strchr(wanted.chars, term.labels.chars[i]) << i;
    return (Term){emit_drop_axes(b, emit_reduce(b, REDUCE_SUM, term.tensor, axes), axes), common(term.labels, wanted)};
}

// The term with an axis for each of `labels`, which include its own; the others have size 1.
static Tensor *aligned(Builder *b, const Equation *equation, Term term, Labels labels) {
    Shape shape = shape_of(b, equation, labels);
    AxisOrder from = order_row_major();
    for (int i = 0, next = 0; i < shape.rank; i++) {
        const char *own = strchr(term.labels.chars, labels.chars[i]);
        if (own)
            from.axes[next++] = (int)(own - term.labels.chars);
        else
            shape.dims[i] = 1;
    }
    return emit_reshape(b, emit_transpose(b, term.tensor, from), shape);
}

static Tensor *as_matrices(Builder *b, const Equation *equation, Term term, Labels batch, Labels rows, Labels columns) {
    Shape shape = shape_of(b, equation, batch);
    shape = shape_insert(shape, shape.rank, shape_count(shape_of(b, equation, rows)));
    shape = shape_insert(shape, shape.rank, shape_count(shape_of(b, equation, columns)));
    return emit_reshape(b, aligned(b, equation, term, joined(batch, joined(rows, columns))), shape);
}

// The product of two terms, summed over the labels that are not `wanted` later.
static Term contracted(Builder *b, const Equation *equation, Term x, Term y, Labels wanted) {
    x = summed_down_to(b, x, joined(wanted, y.labels));
    y = summed_down_to(b, y, joined(wanted, x.labels));
    Labels shared = common(x.labels, y.labels), batch = common(shared, wanted), inner = without(shared, wanted);
    if (!label_count(inner) || x.tensor->dtype != DTYPE_F32 || label_count(batch) + 2 > MAX_RANK) {
        Labels all = joined(x.labels, y.labels);
        Tensor *product = MAP(b, MUL, aligned(b, equation, x, all), aligned(b, equation, y, all));
        return summed_down_to(b, (Term){product, all}, wanted);
    }
    Labels rows = without(x.labels, shared), columns = without(y.labels, shared);
    Labels labels = joined(batch, joined(rows, columns));
    Tensor *left = as_matrices(b, equation, x, batch, rows, inner);
    Tensor *right = as_matrices(b, equation, y, batch, inner, columns);
    Tensor *product = emit_matmul(b, left, right);
    return (Term){emit_reshape(b, product, shape_of(b, equation, labels)), labels};
}

static void import_einsum(Builder *b, OnnxNode *node) {
    Equation equation = {0};
    parse_equation(b, node, &equation);
    Term product = simplified(b, equation.terms[0]);
    for (int i = 1; i < equation.term_count; i++) {
        Labels wanted = equation.result;
        for (int later = i + 1; later < equation.term_count; later++)
            wanted = joined(wanted, equation.terms[later].labels);
        product = contracted(b, &equation, product, simplified(b, equation.terms[i]), wanted);
    }
    node->outputs[0] = aligned(b, &equation, summed_down_to(b, product, equation.result), equation.result);
}

const OnnxOp einsum_operators[] = {{"Einsum", import_einsum}, {0}};
