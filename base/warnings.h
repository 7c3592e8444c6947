// base/warnings.h: things that may harm a result but do not stop the work. Each has a kind, by which a user can look it
// up in docs/warnings.md, and silence it.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

// A kind's name is part of the product: job files hold it, so it is never changed or removed.
typedef enum WarningKind {
    // What the export did to the model.
    WARNING_FOLDED_BATCHNORM,
    WARNING_NO_DROPOUT,
    WARNING_MERGED_WEIGHTS,
    WARNING_ANONYMOUS_WEIGHTS,
    WARNING_BAKED_CONSTANT,
    WARNING_FIXED_BATCH,
    WARNING_LOST_BIASES,
    WARNING_LOST_DETACH,
    WARNING_LIKELY_BUFFER,
    WARNING_LOSS_WEIGHTS,
    // The job and the model.
    WARNING_PARTIAL_WEIGHTS,
    WARNING_ABSENT_DATA,
    WARNING_MISSED_WEIGHTS,
    WARNING_UNUSED_WEIGHTS,
    WARNING_FLOAT64_MODEL,
    WARNING_OVERFLOWED_WEIGHTS,
    WARNING_UNWRITTEN_OUTPUT,
    WARNING_FINAL_SOFTMAX,
    WARNING_FINAL_SIGMOID,
    WARNING_MIXED_SAMPLES,
    WARNING_SUMMED_LOSS,
    WARNING_SMALL_BATCHNORM,
    WARNING_NEWER_OPSET,
    // The data.
    WARNING_UNSHIFTED_LABELS,
    WARNING_MISALIGNED_LABELS,
    WARNING_NO_LABELS,
    WARNING_UNSCALED_VALUES,
    WARNING_SORTED_CLASSES,
    WARNING_TARGET_AS_INPUT,
    WARNING_PERMUTED_AXES,
    WARNING_UNWRITTEN_DATA,
    WARNING_UNREAD_ATTRIBUTE,
    WARNING_AMBIGUOUS_NUMBER,
    WARNING_SKIPPED_IMAGES,
    WARNING_EMPTY_CLASS,
    // The run.
    WARNING_OTHER_WEIGHTS,
    WARNING_CHANGED_ON_RESUME,
    WARNING_EARLIER_RULES,
    WARNING_OTHER_ARITHMETIC,
    WARNING_DAMAGED_CHECKPOINT,
    WARNING_LOST_WRITE,
    WARNING_READ_ONLY_FOLDER,
    // The machines.
    WARNING_OTHER_DEVICE,
    WARNING_UNUSED_CORES,
    WARNING_IDLE_REPLICAS,
    WARNING_TOO_MANY_THREADS,
    WARNING_EMULATED_BF16,
    WARNING_STRAGGLER,
    WARNING_KIND_COUNT
} WarningKind;

const char *warning_kind_name(WarningKind kind);
// False where no kind has that name.
bool warning_kind_find(const char *name, WarningKind *kind);

typedef struct Warning {
    WarningKind kind;
    const char *message;
    const char *line; // "KIND: message", as users see it
} Warning;

// In the order in which they were added. Starts as {0}.
typedef struct Warnings {
    Arena arena;
    LIST(Warning) list;
} Warnings;

// The message says what is wrong, what follows from it, and what to do. One that is there already is not repeated.
void warnings_add(Warnings *warnings, WarningKind kind, const char *format, ...) PRINTF_LIKE(3, 4);
bool warnings_have(const Warnings *warnings, WarningKind kind);
void warnings_free(Warnings *warnings);
