// orchestrator/data/formats.h: a reader for each file format, and what they share.
#pragma once

#include "orchestrator/data/source.h"

// Sets source->array. It finds source->file open and source->access set to access_in_place, which it may change.
typedef Error *Describe(Source *source, const SourceContext *context);

Describe describe_shelf, describe_npy, describe_npz, describe_idx, describe_tokens, describe_csv, describe_hdf5;

// The one of `names` that the stream's `key` picks: by default the stream's name, or the only one.
Error *choose_array(const Source *source, const StreamSpec *spec, const Strings *names, const char **chosen);
// Adds `"a", "b" and 3 more`, for a message.
void list_names(Text *text, const char *const *names, int count);
