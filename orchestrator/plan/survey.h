// orchestrator/plan/survey.h: warnings from a look at some of the samples, about tables that nobody has prepared.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Columns of large numbers that are not scaled, and held-out rows that are all of one class. The streams must be bound.
void survey_warn(Blueprint *blueprint);
