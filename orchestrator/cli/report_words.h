// orchestrator/cli/report_words.h: what `tutti report` says of runs, both in the terminal and on the page.
#pragma once

#include "orchestrator/report/page.h"

// `now` is in seconds since 1970.
Digest digest_of_run(History *history, double now);
Comparison comparison_of_runs(Arena *arena, const Runs *runs, double now);
