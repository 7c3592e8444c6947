// orchestrator/plan/streams.h: matches the job's streams with the model's inputs.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Each input needs a stream, and each stream is an input or is read by the loss.
Error *streams_check_names(Blueprint *blueprint);
// The inputs' shapes for a micro-batch of `samples`. The data gives the dimensions that the model leaves open. `rows`
// is as in Variant.
Error *streams_shape(Blueprint *blueprint, Split split, int64_t samples, const int64_t *rows,
                     const StreamInput **result);
// Tells the dataset what the graph wants of each stream, and takes over its warnings.
Error *streams_bind(Blueprint *blueprint, const Variant *variant);
// Checks that the graph wants each stream in the size that it comes in. `largest` is the split's first variant, or NULL
// for that one.
Error *streams_check_sizes(Blueprint *blueprint, const Variant *variant, const Variant *largest);
