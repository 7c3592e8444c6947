// orchestrator/plan/drawn_weights.h: starting values from model.init, with which a model needs no external data.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Points each weight that model.init matches at its drawing. Call it before any file's values replace the model's.
Error *drawn_weights_apply(Blueprint *blueprint);
// Once every weight has its start: refuses a job that still needs an absent data file. A forecast only warns.
Error *check_absent_data(Blueprint *blueprint);
