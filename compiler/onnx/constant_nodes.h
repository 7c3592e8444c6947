// compiler/onnx/constant_nodes.h: weights that are stored in Constant nodes, as Paddle2ONNX stores all of them.
#pragma once

#include "compiler/onnx/clues.h"

// Whether a layer reads this Constant node's tensor as its matrix or table, and its values do not look computed.
Error *constant_node_is_layer(const Clues *clues, const Initializer *constant, bool *is_layer);

// Replaces these Constant nodes by initializers, in the file's own graph and in the clues, so that they can be trained
// and saved like any other.
void lift_constant_nodes(Clues *clues, Initializers constants);
// Does that for all that are weights, in a model that has layers and no weight among its initializers.
Error *lift_constant_weights(Clues *clues);
