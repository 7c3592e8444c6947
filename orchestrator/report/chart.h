// orchestrator/report/chart.h: series as an SVG line chart. The page's style sheet colours it.
#pragma once

#include <stdbool.h>

#include "base/text.h"
#include "orchestrator/report/series.h"

// Draws series[0] to series[count - 1] with the classes "c0", "c1", ..., over steps 0 to `last_step`. At least one has
// a point. With `may_be_logarithmic`, the scale is so where the values are positive and far apart.
void chart_draw(Text *svg, const Series *series, int count, int64_t last_step, bool may_be_logarithmic);
