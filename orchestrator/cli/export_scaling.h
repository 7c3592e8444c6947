// orchestrator/cli/export_scaling.h: `tutti export --with-scaling`.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Builds into the graph the `scale` and `shift` of each input's stream, and undoes those of each target on the output
// that is scored against it. Adds a line to the account for each thing that it does, or leaves to the model's user.
Error *export_scaling(Blueprint *blueprint, Onnx__ModelProto *graph, Text *account);
