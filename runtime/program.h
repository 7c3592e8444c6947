// runtime/program.h: what the compiler makes and the executor runs.
#pragma once

#include "base/arena.h"
#include "base/shape.h"

// A computation over operands of fixed types and strides, wherever they lie. A device finds it by name, and
// runtime/kernels/ says what each name computes. Instructions that do the same thing share one kernel.
typedef struct Kernel {
    const char *name;
    const void *params;
    int input_count, output_count;
    const View *views; // inputs, then outputs
    bool guarded;      // one more operand follows the outputs: a bool, and the kernel runs only if it is true
    bool completes;    // its output is a finished gradient, which the executor's observer hears of
} Kernel;

// Memory is addressed through slots, which the executor's owner binds. The slots from SLOT_FIRST_NAMED on belong to
// variables and their gradients, one each.
typedef enum Slot {
    SLOT_CONSTANTS, // the executable's own
    SLOT_FRAME,     // what one micro-batch keeps between its programs
    SLOT_SCRATCH,   // what lives inside one program, where several micro-batches are under way at once
    SLOT_SETTINGS,  // a StepSettings
    SLOT_STREAMS,   // one micro-batch of samples
    SLOT_RESULTS,   // what one micro-batch hands to the host
    SLOT_INBOX,     // a message from a neighbouring stage
    SLOT_OUTBOX,    // a message to one
    SLOT_FIRST_NAMED,
    SLOT_ARGUMENT = -1, // inside a routine: the call's operand number `offset`
} Slot;

typedef struct Address {
    int64_t slot, offset;
} Address;

// Runs a kernel or, where `routine` is set, the instructions of a routine.
typedef struct Instruction {
    int kernel;
    const struct Program *routine;
    int operand_count;
    const Address *operands;
    const char *const *labels; // the name of the node behind each kernel that this runs
} Instruction;

typedef struct Program {
    LIST(Instruction) instructions;
} Program;

typedef enum Phase { PHASE_FORWARD, PHASE_BACKWARD, PHASE_WEIGHT_GRADIENTS, PHASE_COUNT } Phase;

// Programs that share kernels and slots.
typedef struct Executable {
    Arena arena;
    LIST(Kernel) kernels;
    LIST(Program *) routines;
    Program programs[PHASE_COUNT];
    int slot_count;
    const void *constants;
} Executable;

// What differs between runs of one program, apart from its data.
typedef struct StepSettings {
    int64_t random[3];    // seed, step, and the place in the step of the micro-batch's first sample
    int64_t fold[3];      // see "Accumulate" in runtime/kernels/accumulate.h
    float loss_weights[]; // one for each sample of the micro-batch
} StepSettings;
