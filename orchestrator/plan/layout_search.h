// orchestrator/plan/layout_search.h: finds the fastest layout whose ranks fit their hosts.
#pragma once

#include "orchestrator/plan/forecast.h"

// The job's keys that are searched. None of them changes the result.
typedef struct LayoutChoice {
    RankLayout layout;
    bool shard_weights, recompute;
    int64_t fullest_host_bytes;
    double step_seconds;
} LayoutChoice;

typedef enum SearchScope { SEARCH_ALL_KEYS, SEARCH_STAGES } SearchScope;

// Tries other layouts of the forecast's job on its ranks and hosts. Where none fits, it gives the one that needs the
// least memory of those that it tried.
LayoutChoice layout_search(const Forecast *given, SearchScope scope);
