// Tries a GPU's arithmetic against the CPU's, before anything is trained on it.
#include "runtime/gpu/gpu.h"
#include "runtime/kernels/map.h"

enum { COUNT = 512 };
enum { A, B, C, INPUTS };
enum { PRODUCT, UNFUSED, QUOTIENT, ROOT, POWER, OUTPUTS };

static const char *const names[OUTPUTS] = {[PRODUCT] = "a * b",
                                           [UNFUSED] = "a * b + c",
                                           [QUOTIENT] = "a / b",
                                           [ROOT] = "the square root of a",
                                           [POWER] = "a to the power of b"};

// Here an output's number is also that of its operation.
static const MapParams CHAIN = {.operation_count = OUTPUTS,
                                .operations = {[PRODUCT] = {MAP_MUL, {A, B}},
                                               [UNFUSED] = {MAP_ADD, {INPUTS + PRODUCT, C}},
                                               [QUOTIENT] = {MAP_DIV, {A, B}},
                                               [ROOT] = {MAP_SQRT, {A}},
                                               [POWER] = {MAP_POW, {A, B}}},
                                .results = {PRODUCT, UNFUSED, QUOTIENT, ROOT, POWER}};

typedef struct Trial {
    float operands[INPUTS + OUTPUTS][COUNT];
} Trial;

// Numbers with all their digits in use. The first few have a denormal operand, or a denormal result.
static void choose_inputs(Trial *trial) {
    for (int i = 0; i < COUNT; i++) {
        trial->operands[A][i] = (float)(i + 1) / 97;
        trial->operands[B][i] = 53 / (float)(i + 31);
        trial->operands[C][i] = -(float)(i + 1) / 101;
    }
    trial->operands[A][0] = 0x1p-130F;
    trial->operands[B][0] = 0x1p20F;
    trial->operands[A][1] = trial->operands[B][1] = 0x1p-65F;
}

static Error *run_trial(Device *device, Trial *trial) {
    View views[INPUTS + OUTPUTS];
    DevicePointer memory, operands[INPUTS + OUTPUTS];
    TRY(device_reserve(device, sizeof *trial, &memory));
    for (int i = 0; i < INPUTS + OUTPUTS; i++) {
        views[i] = view_row_major(DTYPE_F32, SHAPE(COUNT));
        operands[i] = device_at(memory, float_bytes(i * COUNT));
    }
    Kernel kernel = {.name = "Map", .params = &CHAIN, .input_count = INPUTS, .output_count = OUTPUTS, .views = views};
    void *prepared = NULL;
    TRY(device->ops->prepare(device, &kernel, &prepared));
    choose_inputs(trial);
    device_upload(device, memory, trial, sizeof *trial);
    device->ops->launch(device, prepared, operands, "trial");
    device_read(device, trial, memory, sizeof *trial);
    return NULL;
}

Error *gpu_check_arithmetic(Device *gpu, Device *cpu) {
    Trial got = {0}, expected = {0};
    TRY(run_trial(gpu, &got));
    TRY(run_trial(cpu, &expected));
    for (int output = 0; output < OUTPUTS; output++) {
        const float *own = got.operands[INPUTS + output], *right = expected.operands[INPUTS + output];
        for (int i = 0; i < COUNT; i++)
            if (own[i] != right[i])
                return error_input("%s would not give the CPU's bits: with a = %a, b = %a and c = %a, %s is %a on it, "
                                   "and should be %a",
                                   gpu->description, got.operands[A][i], got.operands[B][i], got.operands[C][i],
                                   names[output], own[i], right[i]);
    }
    return NULL;
}
