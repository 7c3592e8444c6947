// orchestrator/plan/pitfalls.h: warnings about jobs that would run, but hardly learn what their author meant.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Damage from the export, and a language model whose target is not shifted. The streams must be bound.
Error *pitfalls_warn(Blueprint *blueprint);
