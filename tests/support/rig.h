// tests/support/rig.h: every stage of a model, given in the text form of onnx_text.h, compiled and run in this process.
#pragma once

#include "runtime/executor.h"
#include "tests/support/nodes.h"

enum { RIG_ANCHORS = 8, RIG_STAGES = 3 };

// Training changes each weight whose name does not start with "const". Every pass is verified.
typedef struct RigSetup {
    Mode mode;
    const char *anchors[RIG_ANCHORS];
    StageOptions options;
    int stages; // 0 means 1
    // The loss is the squared distance of the first output from a target, which is the last stream, and that output is
    // the only anchor. Otherwise the loss is the first output, which must be one number.
    bool fits_target;
    const char *second_loss; // a tensor that is one more term of the loss, with a quarter of the weight
} RigSetup;

// Each stream is fed -1, 2, -3, 4, ...
typedef struct Rig {
    RigSetup setup;
    Model model;
    Compiled compiled;
    Stage stages[RIG_STAGES];
    Device *device;
    Executor executors[RIG_STAGES];
    void **slots[RIG_STAGES]; // the memory behind each executor's slots, which the CPU borrows
    void *outboxes[RIG_STAGES][DIRECTION_COUNT];
    LIST(void *) buffers;
} Rig;

// Compiles without running. Close the rig even after an error.
Error *rig_compile(Rig *rig, const char *text, RigSetup setup);
// The same, and makes it ready to run.
Error *rig_open(Rig *rig, const char *text, RigSetup setup);
// Runs one program on every stage.
Error *rig_run_phase(Rig *rig, Phase phase);
// Opens the rig and runs one micro-batch. An error ends the test.
void rig_run(Rig *rig, const char *text, RigSetup setup);
// Runs a second micro-batch, with another weight in the loss, whose gradients are added to those of the first.
void rig_run_again(Rig *rig);
void rig_close(Rig *rig);

// The value lies in the rig, until its next run.
TensorRef rig_tensor(const Rig *rig, const Result *result);
// Values as text, such as "1 2.5 nan". Equal texts mean equal bits.
const char *rig_values(const Rig *rig, const Result *result);
// Of an anchor or, when predicting, an output.
const char *rig_named(const Rig *rig, const char *name);
// The loss and every weight's gradient.
const char *rig_training_values(const Rig *rig);
#define expect_values(rig, name, values) cr_expect_str_eq(rig_named(rig, name), values)
