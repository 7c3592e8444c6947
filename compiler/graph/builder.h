// compiler/graph/builder.h: adds nodes to a graph, so that an operator or a gradient reads like its formula.
//
// A failure jumps straight back to builder_run. Code under a builder therefore checks no results, and takes all its
// memory from the graph's arena or from the builder's scratch.
#pragma once

#include <setjmp.h>

#include "compiler/graph/graph.h"

typedef struct Builder {
    Graph *graph;
    Node *before; // new nodes go before this one, or at the end
    Origin origin;
    Tensor *guard;
    Arena *scratch; // is freed when builder_run returns
    Error *error;
    jmp_buf *escape;
} Builder;

// Runs `body` on a builder that appends to the graph.
Error *builder_run(Graph *graph, void (*body)(Builder *b, void *context), void *context);
// The same with a copy of `b` that builds in `graph`. If `body` fails, `b` carries on and the error is returned.
Error *builder_try(const Builder *b, Graph *graph, void (*body)(Builder *b, void *context), void *context);
// From here on, new nodes go just before this one and share its origin and guard.
void builder_stand_before(Builder *b, Node *node);

_Noreturn void builder_raise(Builder *b, Error *error);
#define FAIL(b, ...) builder_raise(b, error_input(__VA_ARGS__))
#define REQUIRE(b, condition, ...) ((condition) ? (void)0 : FAIL(b, __VA_ARGS__))
static inline void builder_check(Builder *b, Error *error) {
    if (error) builder_raise(b, error);
}

#define BUILDER_NEW(b, type, count) ARENA_NEW((b)->graph->arena, type, count)
// For what only this pass needs.
#define SCRATCH_NEW(b, type, count) ARENA_NEW((b)->scratch, type, count)

// Adds a node and infers its outputs. The params are copied. An input of another graph is captured.
Node *emit_node(Builder *b, const Op *op, Tensor *const *inputs, int input_count, int output_count, const void *params,
                size_t params_size);
// For one output: EMIT(b, &op, &params, x, y), or EMIT_PLAIN(b, &op, x, y) for an op without params.
#define TENSORS(...) (Tensor *[]){__VA_ARGS__}, COUNT_OF(((Tensor *[]){__VA_ARGS__}))
#define EMIT(b, op, params, ...) (emit_node(b, op, TENSORS(__VA_ARGS__), 1, params, sizeof *(params))->outputs[0])
#define EMIT_PLAIN(b, op, ...) (emit_node(b, op, TENSORS(__VA_ARGS__), 1, NULL, 0)->outputs[0])

// The first half of emit_node: the node has no outputs yet.
Node *builder_add_node(Builder *b, const Op *op, Tensor *const *inputs, int count, const void *params, size_t size);
// The tensor itself if it is this graph's. Otherwise a copy of its value if that is known, or else a new input.
Tensor *builder_capture(Builder *b, Tensor *tensor);

// The row-major data is copied.
Tensor *emit_constant(Builder *b, DType dtype, Shape shape, const void *data);
Tensor *emit_integer(Builder *b, int64_t value);

typedef struct Integers {
    int64_t *items;
    int count;
} Integers;

// The row-major value, computed by the graph's evaluator. Fails, speaking of `what`, unless the tensor is known.
const void *builder_value(Builder *b, Tensor *tensor, const char *what);
Integers builder_integers(Builder *b, Tensor *tensor, const char *what);
double builder_number(Builder *b, Tensor *tensor, const char *what); // of a tensor with one element
// Whether the tensor is one known number.
bool builder_is_number(Builder *b, Tensor *tensor, double *value);
// Fails for a rank above MAX_RANK or a size that is not valid.
Shape builder_shape(Builder *b, Integers dims);
