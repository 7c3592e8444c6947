// compiler/ops/call.h: running another graph. A callee is imported, simplified and differentiated once, however many
// sites use it.
#pragma once

#include "compiler/graph/op.h"

extern const Op op_call;

// A graph for `b`'s nodes to call, under a name that no other callee has. One that may capture looks names up outward.
Graph *callee_new(Builder *b, const char *name, bool captures_names);
// Explicit inputs come first, so add them before anything is captured.
Tensor *callee_add_input(Graph *callee, const Tensor *like);
// `arguments` are the explicit inputs; what the callee captured is added here. With a guard, which may be NULL, the
// call runs only where that is true, and its outputs mean nothing otherwise.
Node *emit_call(Builder *b, Graph *callee, Tensor *const *arguments, int count, Tensor *guard);
