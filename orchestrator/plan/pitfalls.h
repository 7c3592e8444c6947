// orchestrator/plan/pitfalls.h: warnings about jobs that would run, but hardly learn what their author meant.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Damage from the export, unprepared tables, a language model whose target is not shifted, and weights to evaluate that
// are hardly the ones meant. The streams must be bound.
Error *pitfalls_warn(Blueprint *blueprint);
