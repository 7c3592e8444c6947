// orchestrator/report/figures.h: the page's charts: which fields get one, and the switch between their scales.
#pragma once

#include "orchestrator/report/history.h"

// One run has its training and evaluation curves in one chart. Several have a chart for each field, and a legend.
void figures_write(Text *html, const Runs *runs);
