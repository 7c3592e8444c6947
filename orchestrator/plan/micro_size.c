#include "orchestrator/plan/micro_size.h"

#include "compiler/analysis/workload.h"
#include "orchestrator/plan/objective_check.h"

enum {
    ENOUGH_USES = 256,       // of each weight, in multiplications
    ENOUGH_ELEMENTS = 16384, // from each kernel
    MOST_ELEMENTS = 1 << 24, // from all the kernels
    MOST_INPUTS = 1 << 20,   // of which several micro-batches are read ahead
};

// Larger micro-batches would have more padding; and which samples train a group's weights depends on the lanes.
static bool may_grow(const Blueprint *blueprint) {
    const Job *job = blueprint->job;
    return blueprint->purpose == PURPOSE_TRAIN && job->batch.is_usual && !job->model.grouped.count &&
           !blueprint->buckets[SPLIT_TRAIN].axis_count && job_micro_up_to(job, INT64_MAX) > job->batch.micro;
}

static double count_weights(const Blueprint *blueprint) {
    double count = 0;
    for (int i = 0; i < blueprint->weight_count; i++) count += (double)blueprint->weights[i].count;
    return count;
}

static bool is_enough(Workload work, double weights) {
    return work.flops >= 2 * weights * ENOUGH_USES && work.elements >= work.kernels * ENOUGH_ELEMENTS;
}

static bool may_double(Workload work) { return 2 * work.elements <= MOST_ELEMENTS && 2 * work.inputs <= MOST_INPUTS; }

int64_t micro_size_choose(Blueprint *blueprint) {
    const int64_t usual = blueprint->job->batch.micro;
    if (!may_grow(blueprint)) return usual;
    Workload work = {0};
    Error *error = workload_measure(&blueprint->model, &blueprint_main(blueprint)->request, &work);
    error_free(error);
    if (error) return usual;
    const double weights = count_weights(blueprint);
    int64_t wanted = usual;
    while (!is_enough(work, weights) && may_double(work) && wanted < blueprint->job->batch.global) {
        work.inputs *= 2;
        wanted *= 2;
        work.flops *= 2;
        work.elements *= 2;
    }
    const int64_t larger = job_micro_up_to(blueprint->job, wanted);
    return larger > usual && objective_ignores_size(blueprint, larger) ? larger : usual;
}
