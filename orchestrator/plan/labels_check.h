// orchestrator/plan/labels_check.h: warns where a language model's labels are not one position ahead of its input.
#pragma once

#include "orchestrator/plan/blueprint.h"

// For training, after compiling.
Error *labels_check(Blueprint *blueprint);
