// tests/support/random_graphs.h: seeded random models, in the text form of onnx_text.h.
#pragma once

#include "base/text.h"

// A block makes $y from $a and $b, which stand for the tensors tY, tA and tB. Other names that start with $ are
// numbered by the block, and $w is a weight of its own.
void add_block(Text *text, const char *block, int y, int a, int b);

// Random blocks on [8,8] tensors. `signature` declares the inputs and outputs. The nodes of `start` make "t0", unless
// that is an input, and those of `end` make the output from "all".
const char *random_model(const char *signature, const char *start, const char *end);
