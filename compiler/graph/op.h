// compiler/graph/op.h: a primitive operator. Passes know operators only through this record.
#pragma once

#include "compiler/graph/builder.h"

struct Op {
    const char *name;
    const char *kernel; // where it differs from the name; the node's params go to the kernel as they are

    // Checks the inputs and sets each output's dtype and shape.
    void (*infer)(Builder *b, Node *node);
    // Emits dx[i] for each input that needs_gradient, in its shape; NULL means zero. dy[i] is NULL for an output that
    // nothing depends on, but at least one is there. Leave it out where there is no gradient.
    void (*gradient)(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]);
    // Sets the outputs' strides, having called arrange_input for any input that the kernel cannot read as it lies.
    // Leave it out for row-major inputs and outputs.
    void (*arrange)(Builder *b, Node *node);

    double (*flops)(const Node *node);              // default: one for each element of the first output
    void (*describe)(const Node *node, Text *text); // the params, for the printer

    unsigned overwritable; // a bit for each input that the first output may lie exactly on
    bool is_elementwise;   // any output may lie exactly on any input
    bool is_view;          // has no kernel: `arrange` lays its output on its input
    bool is_effect;        // kept even if nothing reads its outputs
    bool is_opaque;        // constant folding leaves it alone, even where its inputs are constants
    bool only_picks;       // it reads no more of an input than it writes
    bool only_allocates;   // has no kernel: its output is fresh memory
};

static inline bool node_has_kernel(const Node *node) { return !node->op->is_view && !node->op->only_allocates; }
// Whether its outputs are known when compiling.
bool node_is_foldable(const Node *node);
double node_flops(const Node *node);
// A rough time on one core, from the node's arithmetic and its traffic.
double node_seconds(const Node *node);

static inline void set_output(Node *node, int index, DType dtype, Shape shape) {
    node->outputs[index]->dtype = dtype;
    node->outputs[index]->shape = shape;
}

// An `infer` for one output with the first input's type and shape.
void infer_like_input(Builder *b, Node *node);
// An `arrange` for a kernel that reads its inputs as they lie, and writes row-major.
void arrange_any_strides(Builder *b, Node *node);

void arrange_output(Node *node, int index, AxisOrder order); // dense, in that order
// Lays the only output on the first input.
void arrange_view(Node *node, const View *view, int64_t offset);
