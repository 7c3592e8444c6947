#include "runtime/executor.h"

#include <stdlib.h>

Error *executor_open(Executor *executor, Device *device, const Executable *executable) {
    *executor = (Executor){.device = device, .executable = executable};
    executor->slots = allocate((size_t)executable->slot_count, sizeof(void *));
    executor->slots[SLOT_CONSTANTS] = (void *)executable->constants;
    executor->prepared = allocate((size_t)executable->kernels.count, sizeof(void *));
    int most_operands = 0;
    for (int i = 0; i < executable->kernels.count; i++) {
        const Kernel *kernel = &executable->kernels.items[i];
        most_operands = max_int(most_operands, kernel->input_count + kernel->output_count + kernel->guarded);
        TRY(error_wrap(device->ops->prepare(device, kernel, &executor->prepared[i]), "preparing %s", kernel->name));
    }
    executor->operands = allocate((size_t)most_operands, sizeof(void *));
    return NULL;
}

// `arguments` are the operands of the call that this instruction is inside, or else its own.
static Error *launch(Executor *executor, const Instruction *instruction, const Address *arguments, const char *label) {
    const Kernel *kernel = &executor->executable->kernels.items[instruction->kernel];
    void **operands = executor->operands;
    for (int i = 0; i < instruction->operand_count; i++) {
        Address address = instruction->operands[i];
        if (address.slot == SLOT_ARGUMENT) address = arguments[address.offset];
        operands[i] = (char *)executor->slots[address.slot] + address.offset;
    }
    if (kernel->guarded && !*(const uint8_t *)operands[instruction->operand_count - 1]) return NULL;
    Error *error = executor->device->ops->launch(executor->device, executor->prepared[instruction->kernel], operands);
    if (executor->observer) executor->observer(executor->observer_context, kernel, label, operands);
    return error ? error_wrap(error, "node \"%s\"", label) : NULL;
}

Error *executor_run(Executor *executor, int program_index) {
    const Program *program = &executor->executable->programs[program_index];
    Error *error = NULL;
    for (int i = 0; i < program->instructions.count; i++) {
        const Instruction *site = &program->instructions.items[i];
        const Instruction *body = site->routine ? site->routine->instructions.items : site;
        int length = site->routine ? site->routine->instructions.count : 1;
        for (int j = 0; j < length; j++)
            error = error_first(error, launch(executor, &body[j], site->operands, site->labels[j]));
    }
    return error;
}

void executor_close(Executor *executor) {
    free(executor->slots);
    free(executor->prepared);
    free(executor->operands);
    *executor = (Executor){0};
}
