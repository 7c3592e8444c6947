// Copies between layouts: concatenation, padding, and transfers to and from the host.
#include <string.h>

#include "runtime/cpu/kernels/map.h"
#include "runtime/map_axes.h"

static const MapParams copy = {.operation_count = 1, .operations = {{.code = MAP_COPY}}};

// The copy of one input to its place in the output.
typedef struct Piece {
    MapPlan *plan;
    int64_t offset;
} Piece;

static Error *prepare_assemble(CpuLaunch *launch) {
    Piece *pieces = launch->state = ARENA_NEW(&launch->cpu->arena, Piece, launch->input_count);
    for (int i = 0; i < launch->input_count; i++) {
        const PiecePlace place = assemble_place(launch->params, launch->views, launch->input_count, i);
        pieces[i].offset = place.offset;
        TRY(map_plan(launch->cpu, &copy, (View[]){launch->views[i], place.view}, 1, 1, &pieces[i].plan));
    }
    return NULL;
}

static void run_assemble(const CpuLaunch *launch) {
    const Piece *pieces = launch->state;
    char *output = launch->data[launch->input_count];
    if (assemble_leaves_gaps(launch->params, launch->views, launch->input_count))
        memset(output, 0, (size_t)view_bytes(&launch->views[launch->input_count]));
    for (int i = 0; i < launch->input_count; i++)
        map_run(pieces[i].plan, (void *[]){launch->data[i], output + pieces[i].offset});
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
