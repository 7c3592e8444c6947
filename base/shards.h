// base/shards.h: weights that are spread over several safetensors files, each of which is a "shard".
#pragma once

#include "base/safetensors.h"

typedef struct Shards {
    Strings paths;
    NamedTensors tensors; // of all the shards; no name stands twice
} Shards;

// `source` is a safetensors file, an index as Hugging Face writes it (model.safetensors.index.json), or a pattern of
// either. Reads the headers, and no values.
Error *shards_open(Arena *arena, const char *source, Shards *shards);
