// Table lookups and their gradient.
#include "runtime/kernels/lookup.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"
#include "runtime/kernels/faults.h"

// The table is [outer, size, inner]. A row of it is `inner` elements.
typedef struct Lookup {
    const CpuLaunch *launch;
    int64_t outer, size, inner;
    const int64_t *indices;
    int64_t count; // of indices
} Lookup;

static Lookup describe(const CpuLaunch *launch, int table_operand, int indices_operand) {
    const LookupParams *params = launch->params;
    Shape table = launch->views[table_operand].shape;
    return (Lookup){.launch = launch,
                    .outer = shape_span(table, 0, params->axis),
                    .size = params->size,
                    .inner = shape_span(table, params->axis + 1, table.rank),
                    .indices = launch->data[indices_operand],
                    .count = shape_count(launch->views[indices_operand].shape)};
}

// The table's row for index number `i`, or -1 after reporting that there is none.
static int64_t row_for(const Lookup *lookup, int64_t i) {
    int64_t index = lookup->indices[i];
    if (index >= -lookup->size && index < lookup->size) return index < 0 ? index + lookup->size : index;
    Cpu *cpu = lookup->launch->cpu;
    if (!atomic_load(&cpu->fault)) cpu_report_fault(cpu, fault_of_index(index, lookup->size));
    return -1;
}

static void gather_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Lookup *lookup = context;
    int64_t bytes = lookup->inner * dtype_size(lookup->launch->views[GATHER_TABLE].dtype);
    int64_t task_rows = rows_per_task(lookup->inner);
    const char *table = lookup->launch->data[GATHER_TABLE];
    char *y = lookup->launch->data[GATHER_RESULT];
    int64_t end = min64(lookup->outer * lookup->count, (task + 1) * task_rows);
    for (int64_t at = task * task_rows, outer = at / lookup->count, i = at % lookup->count; at < end; at++) {
        int64_t row = row_for(lookup, i);
        if (row < 0)
            memset(y + at * bytes, 0, (size_t)bytes);
        else if (bytes == sizeof(float)) // a memcpy of constant size is one instruction
            memcpy(y + at * bytes, table + (outer * lookup->size + row) * bytes, sizeof(float));
        else
            memcpy(y + at * bytes, table + (outer * lookup->size + row) * bytes, (size_t)bytes);
        i++;
        if (i == lookup->count) {
            i = 0;
            outer++;
        }
    }
}

static void run_gather(const CpuLaunch *launch) {
    Lookup lookup = describe(launch, GATHER_TABLE, GATHER_INDICES);
    pool_run(launch->cpu->pool, divide_up(lookup.outer * lookup.count, rows_per_task(lookup.inner)), gather_task,
             &lookup);
}

// Each task owns a range of the table's rows and takes their updates in order, so the number of ranges changes no sum.
static int64_t count_ranges(const Lookup *lookup) {
    bool worth_sharing = (lookup->size + lookup->count) * lookup->inner > TASK_ELEMENTS;
    return worth_sharing ? divide_up(lookup->launch->cpu->threads, lookup->outer) : 1;
}

static void scatter_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Lookup *lookup = context;
    int64_t ranges = count_ranges(lookup), outer = task / ranges, inner = lookup->inner;
    int64_t first = task % ranges * lookup->size / ranges, end = (task % ranges + 1) * lookup->size / ranges;
    const float *update = (const float *)lookup->launch->data[SCATTER_ADD_UPDATES] + outer * lookup->count * inner;
    float *table = (float *)lookup->launch->data[SCATTER_ADD_TABLE] + outer * lookup->size * inner;
    memset(table + first * inner, 0, (size_t)((end - first) * inner) * sizeof(float));
    for (int64_t i = 0; i < lookup->count; i++, update += inner) {
        int64_t row = row_for(lookup, i);
        if (row < first || row >= end) continue;
        float *sum = table + row * inner;
        int64_t j = 0;
        for (; j + VECTOR_FLOATS <= inner; j += VECTOR_FLOATS)
            vec_store(sum + j, vec_load(sum + j) + vec_load(update + j));
        for (; j < inner; j++) sum[j] += update[j];
    }
}

static void run_scatter_add(const CpuLaunch *launch) {
    Lookup lookup = describe(launch, SCATTER_ADD_TABLE, SCATTER_ADD_INDICES);
    pool_run(launch->cpu->pool, lookup.outer * count_ranges(&lookup), scatter_task, &lookup);
}

const CpuKernel KERNEL_FAMILY(lookup)[] = {
    {.name = "Gather", .run = run_gather},
    {.name = "ScatterAdd", .run = run_scatter_add},
    {0},
};
