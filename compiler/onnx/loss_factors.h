// compiler/onnx/loss_factors.h: finds the tensors that weigh a loss which the model computes itself.
//
// In mean(w * (y - t)^2), descent would drive w below zero, and the loss with it, while y learned nothing.
#pragma once

#include "compiler/onnx/clues.h"

// The initializers that multiply or divide a term of the loss `output`, and affect it in no other way.
Initializers find_loss_factors(const Clues *clues, const char *output);
