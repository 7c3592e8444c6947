// compiler/ops/events.h: nodes that have the host do something, in place of a kernel. runtime/program.h lists the
// events.
#pragma once

#include "compiler/ops/emit.h"

// Its params start with an Event. It runs whatever the guards say, since other ranks wait for it.
extern const Op op_event;

// The host reads the inputs, which are row-major, and fills the row-major result. With a NULL `result` that is empty.
Tensor *emit_event(Builder *b, Event event, Tensor *const *inputs, int count, const View *result);
