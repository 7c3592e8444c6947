// Copies between layouts: concatenation, padding, and transfers to and from the host.
#include <string.h>

#include "runtime/cpu/kernels/map.h"

static const MapParams copy = {.operation_count = 1, .operations = {{.code = MAP_COPY}}};

// Each piece has a plan of its own, for a copy to its place in the output.
static Error *prepare_assemble(CpuLaunch *launch) {
    const AssembleParams *params = launch->params;
    MapPlan **plans = ARENA_NEW(&launch->cpu->arena, MapPlan *, launch->input_count);
    launch->state = plans;
    for (int i = 0; i < launch->input_count; i++) {
        View piece = launch->views[i], place = launch->views[launch->input_count];
        place.shape = piece.shape;
        place.strides[params->axis] *= params->stride;
        TRY(map_plan(launch->cpu, &copy, (View[]){piece, place}, 1, 1, &plans[i]));
    }
    return NULL;
}

static void run_assemble(const CpuLaunch *launch) {
    const AssembleParams *params = launch->params;
    const View *whole = &launch->views[launch->input_count];
    char *output = launch->data[launch->input_count];
    MapPlan *const *plans = launch->state;
    int64_t covered = 0, stride_bytes = whole->strides[params->axis] * dtype_size(whole->dtype);
    for (int i = 0; i < launch->input_count; i++) covered += launch->views[i].shape.dims[params->axis];
    if (covered < params->size) memset(output, 0, (size_t)view_bytes(whole));
    for (int i = 0; i < launch->input_count; i++)
        map_run(plans[i], (void *[]){launch->data[i], output + params->starts[i] * stride_bytes});
}

// The source is the last input and the target the only output.
static Error *prepare_copy(CpuLaunch *launch) {
    MapPlan *plan = NULL;
    TRY(map_plan(launch->cpu, &copy, launch->views + launch->input_count - 1, 1, 1, &plan));
    launch->state = plan;
    return NULL;
}

static void run_copy(const CpuLaunch *launch) { map_run(launch->state, launch->data + launch->input_count - 1); }

const CpuKernel KERNEL_FAMILY(assemble)[] = {
    {.name = "Assemble", .prepare = prepare_assemble, .run = run_assemble},
    {.name = "Copy", .prepare = prepare_copy, .run = run_copy},
    {0},
};
