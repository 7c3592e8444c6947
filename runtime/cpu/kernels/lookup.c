// Table lookups and their gradient.
#include "runtime/kernels/lookup.h"

#include <inttypes.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

typedef struct Lookup {
    const CpuLaunch *launch;
    int64_t outer, size, inner, count;
} Lookup;

static Lookup describe(const CpuLaunch *launch, int table_operand) {
    const LookupParams *params = launch->params;
    Shape table = launch->views[table_operand].shape;
    return (Lookup){launch, shape_span(table, 0, params->axis), params->size,
                    shape_span(table, params->axis + 1, table.rank), shape_count(launch->views[1].shape)};
}

// The table's row for index number `i`, or -1 where there is none.
static int64_t row_for(const Lookup *lookup, int64_t i) {
    int64_t index = ((const int64_t *)lookup->launch->data[1])[i];
    if (index >= -lookup->size && index < lookup->size) return index < 0 ? index + lookup->size : index;
    Cpu *cpu = lookup->launch->cpu;
    if (!atomic_load(&cpu->fault))
        cpu_report_fault(cpu, error_input("index %" PRId64 " is outside an axis of %" PRId64, index, lookup->size));
    return -1;
}

static void gather_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Lookup *lookup = context;
    int64_t bytes = lookup->inner * dtype_size(lookup->launch->views[0].dtype), share = rows_per_task(lookup->inner);
    const char *table = lookup->launch->data[0];
    char *y = lookup->launch->data[2];
    int64_t end = min64(lookup->outer * lookup->count, (task + 1) * share);
    for (int64_t at = task * share, outer = at / lookup->count, i = at % lookup->count; at < end; at++) {
        int64_t row = row_for(lookup, i);
        if (row < 0)
            memset(y + at * bytes, 0, (size_t)bytes);
        else if (bytes == sizeof(float))
            memcpy(y + at * bytes, table + (outer * lookup->size + row) * bytes, sizeof(float));
        else
            memcpy(y + at * bytes, table + (outer * lookup->size + row) * bytes, (size_t)bytes);
        if (++i == lookup->count) i = 0, outer++;
    }
}

static void run_gather(const CpuLaunch *launch) {
    Lookup lookup = describe(launch, 0);
    pool_run(launch->cpu->pool, divide_up(lookup.outer * lookup.count, rows_per_task(lookup.inner)), gather_task,
             &lookup);
}

static int64_t bands_of(const Lookup *lookup) {
    bool worth_sharing = (lookup->size + lookup->count) * lookup->inner > TASK_ELEMENTS;
    return worth_sharing ? divide_up(lookup->launch->cpu->threads, lookup->outer) : 1;
}

// A task owns a band of the table's rows and takes their updates in order, so the banding changes no sum.
static void scatter_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Lookup *lookup = context;
    int64_t bands = bands_of(lookup), outer = task / bands, inner = lookup->inner;
    int64_t first = task % bands * lookup->size / bands, end = (task % bands + 1) * lookup->size / bands;
    const float *update = (const float *)lookup->launch->data[0] + outer * lookup->count * inner;
    float *table = (float *)lookup->launch->data[2] + outer * lookup->size * inner;
    memset(table + first * inner, 0, (size_t)((end - first) * inner) * sizeof(float));
    for (int64_t i = 0; i < lookup->count; i++, update += inner) {
        int64_t row = row_for(lookup, i);
        if (row < first || row >= end) continue;
        float *sum = table + row * inner;
        int64_t j = 0;
        for (; j + LANES <= inner; j += LANES) vec_store(sum + j, vec_load(sum + j) + vec_load(update + j));
        for (; j < inner; j++) sum[j] += update[j];
    }
}

static void run_scatter_add(const CpuLaunch *launch) {
    Lookup lookup = describe(launch, 2);
    pool_run(launch->cpu->pool, lookup.outer * bands_of(&lookup), scatter_task, &lookup);
}

const CpuKernel KERNEL_FAMILY(lookup)[] = {{"Gather", .run = run_gather}, {"ScatterAdd", .run = run_scatter_add}, {0}};
