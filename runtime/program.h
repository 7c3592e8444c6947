// runtime/program.h: what the compiler makes and the executor runs.
#pragma once

#include "base/arena.h"
#include "base/shape.h"

// Estimates of a kernel's time are for a core of this speed. Placement depends on them, so it is the same everywhere.
#define NOMINAL_FLOPS_PER_SECOND 6e10

// A computation over operands of fixed types and strides, wherever they lie. A device finds it by name, and
// runtime/kernels/ says what each name computes. Instructions that do the same thing share one kernel.
typedef struct Kernel {
    const char *name;
    const void *params;
    int input_count, output_count;
    const View *views; // inputs, then outputs
    bool guarded;      // one more operand follows the outputs: a bool, and the kernel runs only if it is true
} Kernel;

static inline int kernel_operand_count(const Kernel *kernel) {
    return kernel->input_count + kernel->output_count + (kernel->guarded ? 1 : 0);
}

static inline bool kernel_has_work(const Kernel *kernel) {
    for (int i = 0; i < kernel->output_count; i++)
        if (shape_count(kernel->views[kernel->input_count + i].shape)) return true;
    return false;
}

// Memory is addressed through slots, which the executor's owner binds. These are their meanings in a stage's programs,
// where the slots from SLOT_FIRST_NAMED on hold the weights and their gradients (see compiler/stage.h). The optimizer's
// programs give them meanings of their own.
typedef enum Slot {
    SLOT_CONSTANTS, // the executable's own
    SLOT_FRAME,     // what one micro-batch keeps between its programs
    SLOT_SCRATCH,   // one program's temporaries, which all micro-batches share
    SLOT_SETTINGS,  // a MicroBatchSettings
    SLOT_STREAMS,   // one micro-batch of samples
    SLOT_RESULTS,   // what one micro-batch hands to the host
    SLOT_INBOX,     // a message from the stage before or after this one
    SLOT_OUTBOX,    // a message to one
    SLOT_FIRST_NAMED,
    SLOT_ARGUMENT = -1, // inside a routine: the call's operand number `offset`
} Slot;

typedef struct Address {
    int64_t slot, offset;
} Address;

typedef enum InstructionKind {
    INSTRUCTION_LAUNCH, // has the device run a kernel
    INSTRUCTION_CALL,   // runs the instructions of a routine
    INSTRUCTION_EVENT,  // tells the host that the program has come this far
} InstructionKind;

// The launches before an event are in the device's queue, but may not be done. Its operands follow each name.
typedef enum HostEvent {
    EVENT_GRADIENT_DONE, // (gradient) no later launch of this micro-batch adds to it
    // Between shards. The subject is the other one.
    EVENT_SEND,    // (tensor) starts a message
    EVENT_RECEIVE, // (tensor) waits for one
    EVENT_SENT,    // waits until all messages have left
    // Between replicas that have only slices. The subject is the weight's number, or the gradient's slot.
    EVENT_FETCH_WEIGHT,       // (room) starts to fetch the whole weight
    EVENT_WEIGHT_FETCHED,     // (room) waits for it
    EVENT_SCATTER_GRADIENT,   // (gradient, room) starts to send its slices, and to receive the others' of its own slice
    EVENT_GRADIENT_SCATTERED, // (gradient, room) waits for those, and adds them to the step's gradient
} HostEvent;

enum { MOST_EVENT_OPERANDS = 2 };

typedef struct Event {
    HostEvent kind;
    int subject;
    int64_t bytes; // of the first operand
} Event;

typedef struct Instruction {
    InstructionKind kind;
    union {
        int kernel;
        const struct Program *routine;
        const Event *event;
    };
    int operand_count;
    const Address *operands;
    const char *const *labels; // the name of the node behind each launch that this makes
} Instruction;

typedef struct Program {
    LIST(Instruction) instructions;
} Program;

// A stage has a program for each phase. The backward one includes the weights' gradients, unless the schedule puts them
// off to fill a wait.
typedef enum Phase { PHASE_FORWARD, PHASE_BACKWARD, PHASE_WEIGHT_GRADIENTS, PHASE_COUNT } Phase;

// The kernels, routines and slots that some programs share.
typedef struct Executable {
    Arena arena; // holds the programs too
    LIST(Kernel) kernels;
    LIST(Program *) routines;
    int slot_count;
    const void *constants;
    int64_t constant_bytes;
} Executable;

// What differs between runs of one program, apart from its data.
typedef struct MicroBatchSettings {
    int64_t random[3];       // seed, step, and the place in the step of the micro-batch's first sample
    int64_t accumulation[3]; // see "Accumulate" in runtime/kernels/accumulate.h
    float loss_weights[];    // for each term of the loss, one for each sample of the micro-batch
} MicroBatchSettings;
