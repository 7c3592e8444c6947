// compiler/onnx/onnx_prune.h: cuts a model down to some of its outputs.
#pragma once

#include "base/arena.h"
#include "onnx.pb-c.h"

// Leaves the outputs of those names, in that order, and the inputs, nodes, initializers and functions that they need.
// It looks into an If's branches and into functions; a Loop or a Scan keeps all its outputs or none. Each name must be
// an output's. What it adds to the model lives in the arena.
void onnx_keep_outputs(Arena *arena, Onnx__ModelProto *model, Strings names);
