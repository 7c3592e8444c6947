#include "base/warnings.h"

#include <assert.h>
#include <string.h>

static const char *const kind_names[WARNING_KIND_COUNT] = {
    [WARNING_FOLDED_BATCHNORM] = "folded_batchnorm",
    [WARNING_NO_DROPOUT] = "no_dropout",
    [WARNING_MERGED_WEIGHTS] = "merged_weights",
    [WARNING_ANONYMOUS_WEIGHTS] = "anonymous_weights",
    [WARNING_BAKED_CONSTANT] = "baked_constant",
    [WARNING_FIXED_BATCH] = "fixed_batch",
    [WARNING_LOST_BIASES] = "lost_biases",
    [WARNING_LOST_DETACH] = "lost_detach",
    [WARNING_LIKELY_BUFFER] = "likely_buffer",
    [WARNING_LOSS_WEIGHTS] = "loss_weights",
    [WARNING_PARTIAL_WEIGHTS] = "partial_weights",
    [WARNING_ABSENT_DATA] = "absent_data",
    [WARNING_MISSED_WEIGHTS] = "missed_weights",
    [WARNING_UNUSED_WEIGHTS] = "unused_weights",
    [WARNING_FLOAT64_MODEL] = "float64_model",
    [WARNING_OVERFLOWED_WEIGHTS] = "overflowed_weights",
    [WARNING_UNWRITTEN_OUTPUT] = "unwritten_output",
    [WARNING_FINAL_SOFTMAX] = "final_softmax",
    [WARNING_FINAL_SIGMOID] = "final_sigmoid",
    [WARNING_MIXED_SAMPLES] = "mixed_samples",
    [WARNING_SUMMED_LOSS] = "summed_loss",
    [WARNING_SMALL_BATCHNORM] = "small_batchnorm",
    [WARNING_NEWER_OPSET] = "newer_opset",
    [WARNING_UNSHIFTED_LABELS] = "unshifted_labels",
    [WARNING_MISALIGNED_LABELS] = "misaligned_labels",
    [WARNING_NO_LABELS] = "no_labels",
    [WARNING_UNSCALED_VALUES] = "unscaled_values",
    [WARNING_SORTED_CLASSES] = "sorted_classes",
    [WARNING_TARGET_AS_INPUT] = "target_as_input",
    [WARNING_PERMUTED_AXES] = "permuted_axes",
    [WARNING_UNWRITTEN_DATA] = "unwritten_data",
    [WARNING_UNREAD_ATTRIBUTE] = "unread_attribute",
    [WARNING_AMBIGUOUS_NUMBER] = "ambiguous_number",
    [WARNING_SKIPPED_IMAGES] = "skipped_images",
    [WARNING_EMPTY_CLASS] = "empty_class",
    [WARNING_OTHER_WEIGHTS] = "other_weights",
    [WARNING_CHANGED_ON_RESUME] = "changed_on_resume",
    [WARNING_EARLIER_RULES] = "earlier_rules",
    [WARNING_OTHER_ARITHMETIC] = "other_arithmetic",
    [WARNING_DAMAGED_CHECKPOINT] = "damaged_checkpoint",
    [WARNING_LOST_WRITE] = "lost_write",
    [WARNING_READ_ONLY_FOLDER] = "read_only_folder",
    [WARNING_OTHER_DEVICE] = "other_device",
    [WARNING_UNUSED_CORES] = "unused_cores",
    [WARNING_IDLE_REPLICAS] = "idle_replicas",
    [WARNING_TOO_MANY_THREADS] = "too_many_threads",
    [WARNING_EMULATED_BF16] = "emulated_bf16",
    [WARNING_STRAGGLER] = "straggler",
};

const char *warning_kind_name(WarningKind kind) {
    assert(kind_names[kind]);
    return kind_names[kind];
}

bool warning_kind_find(const char *name, WarningKind *kind) {
    for (*kind = 0; *kind < WARNING_KIND_COUNT; ++*kind)
        if (!strcmp(name, warning_kind_name(*kind))) return true;
    return false;
}

void warnings_add(Warnings *warnings, WarningKind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_format_list(&warnings->arena, format, arguments);
    va_end(arguments);
    const char *line = arena_format(&warnings->arena, "%s: %s", warning_kind_name(kind), message);
    for (int i = 0; i < warnings->list.count; i++)
        if (!strcmp(warnings->list.items[i].line, line)) return;
    LIST_PUSH(&warnings->arena, warnings->list, (Warning){.kind = kind, .message = message, .line = line});
}

bool warnings_have(const Warnings *warnings, WarningKind kind) {
    for (int i = 0; i < warnings->list.count; i++)
        if (warnings->list.items[i].kind == kind) return true;
    return false;
}

void warnings_free(Warnings *warnings) {
    arena_free(&warnings->arena);
    *warnings = (Warnings){0};
}
