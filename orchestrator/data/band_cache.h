// orchestrator/data/band_cache.h: keeps unpacked chunks in the scratch file, so that shuffled reads unpack each once.
//
// A band is the rows that share their chunks. Bands are kept as they are first read, until the file is full, and none
// is ever dropped: every row is as likely as any other to be read next, so no other choice would be met more often.
#pragma once

#include "orchestrator/data/source.h"

// How large the scratch file may grow for the sake of speed: TUTTI_CACHE_MB, or 1 GiB.
Error *band_cache_budget(int64_t *bytes);
// The most rows that make whole bands and about `bytes`, or one band. A huge band is cut into parts.
int64_t band_cache_block_rows(const Source *source, int64_t bytes);

// Sets source->cache.
Error *band_cache_attach(Source *source, const SourceContext *context);
// As the source's Access reads.
Error *band_cache_read(Source *source, int64_t first, int64_t count, void *rows);
