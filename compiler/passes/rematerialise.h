// compiler/passes/rematerialise.h: what the two passes of rematerialisation share.
//
// To rematerialise a forward tensor is to compute it again in the backward pass, so that it need not be kept in
// between.
#pragma once

#include "compiler/graph/builder.h"

// Makes the backward nodes read clones of the forward tensors that are not kept, each computed just before its first
// reader. `is_kept` is asked only about tensors that the graph has now, and must be true for those without a producer.
void rematerialise(Builder *b, bool (*is_kept)(const void *plan, Tensor *tensor), const void *plan);
