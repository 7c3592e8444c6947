// compiler/onnx/roles.h: tells a model's weights from the other float initializers that exporters leave beside them.
#pragma once

#include "compiler/onnx/clues.h"

typedef enum Role {
    ROLE_WEIGHT,
    ROLE_STATISTIC,   // saved, and changed by BatchNormalization alone
    ROLE_FIXED,       // saved, and trained only if a job names it: a literal, class weights, a frozen weight
    ROLE_LOSS_FACTOR, // the same, for a factor of the job's loss; see model_fix_loss_factors
    ROLE_CONSTANT,    // a mask, a table of positions, a scalar of some formula; a job may ask to train it
    ROLE_SETTING,     // a constant that is needed when compiling
} Role;

static inline bool role_is_fixed(Role role) { return role == ROLE_FIXED || role == ROLE_LOSS_FACTOR; }

// Goes by how it is read, then by what the exporter recorded, and last by its name and values.
Error *initializer_role(const Clues *clues, const Initializer *initializer, Role *role);
