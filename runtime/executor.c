#include "runtime/executor.h"

#include <stdlib.h>

#include "runtime/mirror.h"

static Error *upload_constants(Executor *executor) {
    const Executable *executable = executor->executable;
    Mirror constants;
    TRY(mirror_around(executor->device, (void *)executable->constants, executable->constant_bytes, &constants));
    mirror_upload(executor->device, constants, executable->constant_bytes);
    executor->slots[SLOT_CONSTANTS] = constants.device;
    return NULL;
}

Error *executor_open(Executor *executor, Device *device, const Executable *executable) {
    *executor = (Executor){.device = device, .executable = executable};
    executor->slots = allocate((size_t)executable->slot_count, sizeof *executor->slots);
    executor->prepared = allocate((size_t)executable->kernels.count, sizeof *executor->prepared);
    int most_operands = 0;
    for (int i = 0; i < executable->kernels.count; i++) {
        const Kernel *kernel = &executable->kernels.items[i];
        most_operands = max_int(most_operands, kernel_operand_count(kernel));
        TRY(error_wrap(device->ops->prepare(device, kernel, &executor->prepared[i]), "preparing %s", kernel->name));
    }
    executor->operands = allocate((size_t)most_operands, sizeof *executor->operands);
    return upload_constants(executor);
}

// `site` is the call that the instruction is inside, or else the instruction itself.
static Address operand_address(const Instruction *instruction, const Instruction *site, int index) {
    Address address = instruction->operands[index];
    return address.slot == SLOT_ARGUMENT ? site->operands[address.offset] : address;
}

static void launch_kernel(Executor *executor, const Instruction *instruction, const Instruction *site,
                          const char *label) {
    for (int i = 0; i < instruction->operand_count; i++) {
        Address address = operand_address(instruction, site, i);
        if (address.slot >= SLOT_FIRST_NAMED && executor->listener.before_use)
            executor->listener.before_use(executor->listener.context, (int)address.slot);
        executor->operands[i] = device_at(executor->slots[address.slot], address.offset);
    }
    executor->device->ops->launch(executor->device, executor->prepared[instruction->kernel], executor->operands, label);
    if (!executor->listener.after_launch) return;
    Launch launch = {.kernel = &executor->executable->kernels.items[instruction->kernel],
                     .label = label,
                     .operands = executor->operands};
    executor->listener.after_launch(executor->listener.context, &launch);
}

static void tell_event(const Executor *executor, const Instruction *instruction, const Instruction *site) {
    if (!executor->listener.on_event) return;
    Address operands[MOST_EVENT_OPERANDS];
    for (int i = 0; i < instruction->operand_count; i++) operands[i] = operand_address(instruction, site, i);
    executor->listener.on_event(executor->listener.context, instruction->event, operands);
}

// Routines call no others, so these are launches and events.
static void run_instructions(Executor *executor, const Instruction *instructions, int count, const Instruction *site) {
    int launches = 0;
    for (int i = 0; i < count; i++) {
        const Instruction *instruction = &instructions[i];
        if (instruction->kind == INSTRUCTION_EVENT)
            tell_event(executor, instruction, site);
        else if (!executor->skips_launches)
            launch_kernel(executor, instruction, site, site->labels[launches++]);
    }
}

void executor_run(Executor *executor, const Program *program) {
    for (int i = 0; i < program->instructions.count; i++) {
        const Instruction *site = &program->instructions.items[i];
        if (site->kind == INSTRUCTION_CALL)
            run_instructions(executor, site->routine->instructions.items, site->routine->instructions.count, site);
        else
            run_instructions(executor, site, 1, site);
    }
}

void executor_close(Executor *executor) {
    free(executor->slots);
    free(executor->prepared);
    free(executor->operands);
    *executor = (Executor){0};
}

bool launch_wait(Device *device, const Launch *launch) {
    uint8_t guard = true;
    if (launch->kernel->guarded)
        device_download(device, &guard, launch->operands[kernel_operand_count(launch->kernel) - 1], sizeof guard);
    device_finish(device);
    return guard;
}
