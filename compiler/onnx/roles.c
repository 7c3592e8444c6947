#include "compiler/onnx/roles.h"

#include <math.h>
#include <string.h>

#include "base/elementary.h"
#include "compiler/onnx/literals.h"

// Two rows say enough, and spare every rank from reading whole tensors.
enum { LONGEST_ROW = 8192 };

typedef struct Corner {
    float values[2 * LONGEST_ROW];
    int64_t count, width;
} Corner;

// No weight is infinite, or holds nothing but zeros and numbers that softmax turns into zero.
static bool is_additive_mask(const Corner *corner) {
    bool blocks = false, only_masks = true;
    for (int64_t i = 0; i < corner->count; i++) {
        if (isinf(corner->values[i])) return true;
        blocks |= corner->values[i] != 0;
        only_masks &= corner->values[i] == 0 || corner->values[i] <= -1e4F;
    }
    return blocks && only_masks;
}

static bool is_triangle(const Corner *corner) {
    float below = corner->values[0], above = corner->values[corner->width - 1];
    for (int64_t i = 0; i < corner->count; i++)
        if (corner->values[i] != (i % corner->width <= i / corner->width ? below : above)) return false;
    return below != above;
}

// Position 0 has only sin 0 and cos 0, and position 1 starts with the angle 1.
static bool is_sinusoid_table(const Corner *corner) {
    for (int64_t i = 0; i < corner->width; i++)
        if (corner->values[i] != 0 && corner->values[i] != 1) return false;
    return fabs(corner->values[corner->width] - (corner->values[0] == 0 ? elementary_sin(1) : elementary_cos(1))) <
           4e-3;
}

// Rotary embeddings turn by frequencies that fall geometrically from 1.
static bool is_frequency_ladder(const Corner *corner) {
    const float *v = corner->values;
    return corner->count >= 4 && v[0] == 1 && v[1] > 0 && v[1] < 0.99F && fabsf(v[2] / (v[1] * v[1]) - 1) < 1e-4F &&
           fabsf(v[3] / (v[2] * v[1]) - 1) < 1e-4F;
}

static Error *looks_computed(const TensorRef *value, bool *computed) {
    *computed = false;
    if (value->is_absent) return NULL;
    Corner corner;
    int64_t total = shape_count(value->shape);
    corner.width = total;
    for (int i = 0; i < value->shape.rank; i++)
        if (value->shape.dims[i] > 1) corner.width = value->shape.dims[i];
    corner.count = min64(total, 2 * min64(corner.width, LONGEST_ROW));
    TRY(tensor_ref_read(value, 0, corner.count, DTYPE_F32, corner.values));
    bool has_rows = corner.width > 2 && corner.count == 2 * corner.width;
    *computed = is_additive_mask(&corner) || is_frequency_ladder(&corner) ||
                (has_rows && (is_triangle(&corner) || is_sinusoid_table(&corner)));
    return NULL;
}

static Error *is_constant(const Clues *clues, const Initializer *initializer, bool *constant) {
    const char *name = initializer->proto->name;
    const Member *member = table_get(&clues->members_by_name, name);
    if (member || initializer->is_folded) {
        *constant = member ? !member->is_parameter : !initializer->origin;
        return NULL;
    }
    *constant = NAME_IS(name, "*inv_freq", "*.masked_bias", "*.cos_cached", "*.sin_cached", "*lifted_tensor_[0-9]*");
    if (*constant || NAME_IS(name, "*.weight")) return NULL;
    TRY(looks_computed(&initializer->value, constant));
    if (*constant || !clues_is_anonymous(clues, name) || initializer->readings & READ_BY_LAYER) return NULL;
    // TorchScript's folding makes an initializer only of what comes from the module's own tensors.
    if (clues->exporter == EXPORTER_TORCHSCRIPT && NAME_IS(name, "onnx::*", "[0-9]*")) return NULL;
    return initializer_is_uniform(initializer, constant);
}

// PyTorch's losses hold their class weights as a buffer, and have no gradient for them.
static bool weighs_classes(const Initializer *initializer) {
    enum { CLASS_WEIGHTS = 2 }; // the input of ONNX's two losses
    for (int i = 0; i < initializer->uses.count; i++) {
        NodeInput use = initializer->uses.items[i];
        bool is_loss = node_is(use.node, "SoftmaxCrossEntropyLoss") || node_is(use.node, "NegativeLogLikelihoodLoss");
        if (!is_loss || use.input != CLASS_WEIGHTS) return false;
    }
    return initializer->uses.count > 0;
}

static Role marked_role(const Initializer *initializer) {
    const char *mark = METADATA(initializer->proto, "tutti.role");
    if (!mark) return ROLE_CONSTANT;
    return strcmp(mark, "frozen") == 0 ? ROLE_FIXED : ROLE_WEIGHT;
}

// What is fixed could be compiled in like a constant. But stored runs hold values for it, which must go on counting.
Error *initializer_role(const Clues *clues, const Initializer *initializer, Role *role) {
    bool constant = false;
    if (initializer->readings & READ_AS_SETTING) {
        *role = ROLE_SETTING;
    } else if (initializer->readings & READ_AS_STATISTIC ||
               NAME_IS(initializer->proto->name, "*running_mean", "*running_var")) {
        *role = ROLE_STATISTIC;
    } else if (clues->exporter == EXPORTER_TUTTI) {
        *role = marked_role(initializer);
    } else {
        TRY(is_constant(clues, initializer, &constant));
        *role = constant ? ROLE_CONSTANT : ROLE_WEIGHT;
        if (!constant && (initializer_is_literal(clues, initializer) || weighs_classes(initializer)))
            *role = ROLE_FIXED;
    }
    return NULL;
}
