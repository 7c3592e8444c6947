// orchestrator/plan/variants.h: compiles the model for each mode and each size of micro-batch that the job will meet.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Also chooses the buckets, and binds the streams. `trainable` is by parameter.
Error *compile_variants(Blueprint *blueprint, const bool *trainable);
