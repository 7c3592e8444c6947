// compiler/ops/transfer.h: primitives that move values between a program and the memory of its owner.
#pragma once

#include "compiler/ops/emit.h"
#include "compiler/stage.h"

// HostLoad fills a fresh buffer from a stream. HostStore's params are a Result; it stores its last input, and one
// before that is the running statistic that the value is for. Accumulate adds a weight's gradient to the step's.
// Copy crosses stages.
extern const Op op_host_load, op_host_store, op_accumulate, op_copy;

// A field of MicroBatchSettings: a stream that is the same on every replica, and is read where it lies.
Tensor *emit_setting(Builder *b, DType dtype, int64_t count, size_t offset);
// The stream in the program's own memory, where it may be overwritten.
Tensor *emit_host_load(Builder *b, Tensor *stream, const View *layout);
void emit_host_store(Builder *b, Tensor *x, ResultKind kind, int index);
// Has the host move `running` toward `value` at the step's end.
void emit_statistic(Builder *b, Tensor *running, Tensor *value, float momentum);
void emit_accumulate(Builder *b, Tensor *gradient, int parameter, GradientKind kind);
// A RESULT_LOSS, whose stage is also made to load those streams, so that its host can count the term's items in them.
void emit_loss_store(Builder *b, Tensor *losses, int term, Tensor *const *streams, int stream_count);
// In place of emit_accumulate, for one lookup of a table: the rows that it read, and their gradients.
void emit_sparse_gradient(Builder *b, Tensor *numbers, Tensor *gradients, int parameter, int lookup);
