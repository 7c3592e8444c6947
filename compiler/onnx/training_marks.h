// compiler/onnx/training_marks.h: what a node did in training that ONNX cannot say, where its exporter left a mark.
// The file's nodes stay as they are, so the trained model.onnx is plain ONNX.
#pragma once

#include "compiler/onnx/clues.h"
#include "compiler/onnx/onnx_node.h"

// Whether dynamo made the node from a detach, be it the user's or autograd's. False for NULL.
bool node_is_aten_detach(const Onnx__NodeProto *node);
// Whether no gradient passes the node: the user's detach, or stop_gradient in JAX and TensorFlow.
bool node_stops_gradient(const Clues *clues, const Onnx__NodeProto *node);
// Whether dynamo says that the node read a detached tensor. Its optimizer removes the detach itself.
bool node_read_detached(const Onnx__NodeProto *node);
// An embedding's padding_idx, or -1.
int64_t node_padding_row(const Onnx__NodeProto *node);
// Dynamo gives the Dropout of scaled_dot_product_attention no switch, so by ONNX's rules it would be off.
bool node_is_attention_dropout(const Onnx__NodeProto *node);

// Call this once the node's operator is imported. It stops the gradient of a detach, and of the rows that an embedding
// took from its padding_idx.
void stop_marked_gradients(Builder *b, OnnxNode *node, const Clues *clues);
