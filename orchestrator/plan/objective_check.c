#include "orchestrator/plan/objective_check.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/analysis/objective.h"
#include "orchestrator/plan/streams.h"

// The model is looked at with micro-batches of sizes that the job may never use. Two samples would not tell a shift
// along the batch from a loop over it; the larger size shows more of the data, and how the loss grows.
enum { FEWEST_SAMPLES = 3, MANY_SAMPLES = 32, MOST_ELEMENTS = 1 << 21 };

typedef struct Probe {
    Blueprint *blueprint;
    Split split;
    int64_t samples;
} Probe;

// From all over the split, since it may be sorted. The offset keeps a pattern in the rows from hiding.
static Error *read_spread_samples(void *context, int stream, void *values) {
    const Probe *probe = context;
    Blueprint *blueprint = probe->blueprint;
    int64_t total = blueprint->samples[probe->split], gap = max64(total / probe->samples, 1);
    int64_t *samples = ARENA_NEW(&blueprint->arena, int64_t, probe->samples);
    for (int64_t i = 0; i < probe->samples; i++) samples[i] = (i * gap + i % gap) % total;
    return dataset_read(blueprint->data[probe->split], stream, samples, probe->samples, values);
}

static Error *read_nothing(void *context, int stream, void *values) {
    (void)context, (void)stream, (void)values;
    return error_input("it depends on the data");
}

typedef Error *ReadSamples(void *probe, int stream, void *values);

// False where the model cannot be imported at that size, or a sample is bad. The step that meets that will tell.
static bool examine_with(ReadSamples *read, Blueprint *blueprint, int64_t samples, Objective *objective) {
    Probe probe = {blueprint, blueprint->purpose == PURPOSE_TRAIN ? SPLIT_TRAIN : SPLIT_EVAL, samples};
    GraphRequest request = blueprint_main(blueprint)->request;
    request.samples = samples;
    Error *error = streams_shape(blueprint, probe.split, samples, blueprint->variants.items[0]->rows, &request.streams);
    if (!error)
        error =
            objective_examine(&blueprint->model, &request, (SampleReader){read, &probe}, &blueprint->arena, objective);
    error_free(error);
    return !error;
}

static bool examine(Blueprint *blueprint, int64_t samples, Objective *objective) {
    return examine_with(read_spread_samples, blueprint, samples, objective);
}

static int64_t larger_size(const Blueprint *blueprint, int64_t samples) {
    const Compiled *compiled = blueprint_main(blueprint);
    int64_t elements = 1;
    for (int i = 0; i < compiled->request.stream_count; i++)
        elements += shape_count(compiled->streams[i].shape) / compiled->request.samples;
    return max64(samples + 1, min64(MANY_SAMPLES, MOST_ELEMENTS / elements));
}

static bool loss_grows(const Objective *smaller, const Objective *larger) {
    return larger->summing_node && larger->loss_gain > smaller->loss_gain * (1 + 1e-5);
}

// Returns whether the model's own loss grows with the number of samples, as a sum does and a mean does not.
static bool examine_larger(Blueprint *blueprint, int64_t samples, Objective *objective) {
    Objective larger = {0};
    if (!objective->summing_node || blueprint->model.fixed_batch) return false;
    if (!examine(blueprint, larger_size(blueprint, samples), &larger)) return false;
    if (larger.mixing_node) *objective = larger;
    return loss_grows(objective, &larger);
}

static void warn_of_final_activation(Blueprint *blueprint, const Objective *objective) {
    if (!objective->final_activation) return;
    const LossSpec *term = objective->activated_term;
    const char *key = loss_key(&blueprint->arena, term, "output");
    Text advice = {0};
    if (objective->logits)
        text_add(&advice, "set %s = \"%s\"", key, objective->logits);
    else
        text_add(&advice, "name the logits in %s, or export the model without it", key);
    warnings_add(blueprint->warnings,
                 strcmp(objective->final_activation, "Softmax") == 0 ? WARNING_FINAL_SOFTMAX : WARNING_FINAL_SIGMOID,
                 "\"%s\" is the result of a %s, but loss.kind \"%s\" takes logits and applies its own, so the model "
                 "would learn slowly and its loss would stay high; %s",
                 scored_name(&blueprint->model, term), objective->final_activation, loss_kind_name(term->kind),
                 advice.chars);
    text_free(&advice);
}

static void warn_of_lost_detach(Blueprint *blueprint, const Objective *objective) {
    if (!objective->lost_detach || blueprint->purpose != PURPOSE_TRAIN || blueprint->job->model.ignore_detach) return;
    const char *advice =
        objective->subtracts_itself
            ? "export it as x + (y - x), and name that difference in model.stop_gradient"
            : arena_format(&blueprint->arena, "add \"%s\" to model.stop_gradient", objective->lost_detach);
    warnings_add(blueprint->warnings, WARNING_LOST_DETACH,
                 "\"%s\" is the difference in %s, which looks like a straight-through estimator that has lost its "
                 "detach, so the gradients to x cancel; %s",
                 objective->lost_detach, objective->subtracts_itself ? "y + (x - x)" : "x + (y - x)", advice);
}

// With one value the result is the bias, and with two it is the bias plus or minus the scale.
static void warn_of_batch_norm(const Blueprint *blueprint, const Objective *objective) {
    const Job *job = blueprint->job;
    if (!objective->batch_norm || blueprint->purpose != PURPOSE_TRAIN) return;
    int64_t micro = job->batch.micro, values = micro * objective->values_per_sample;
    int64_t left = job->data.drop_last ? 0 : blueprint->samples[SPLIT_TRAIN] % micro;
    if (values <= 2 || (micro == 1 && job->batch.global > 1))
        warnings_add(blueprint->warnings, WARNING_SMALL_BATCHNORM,
                     "BatchNormalization takes its statistics from one micro-batch, and batch.micro is %" PRId64
                     ", so node \"%s\" normalises over %" PRId64
                     " value%s a channel; %s, or to fine-tune, set model.batchnorm = \"frozen\"",
                     micro, objective->batch_norm, values, values == 1 ? "" : "s",
                     blueprint->model.fixed_batch ? "export the model with a dynamic batch axis, and raise batch.micro"
                                                  : "raise batch.micro to 8 or more, and batch.global if need be");
    else if (left * objective->values_per_sample == 1)
        warnings_add(blueprint->warnings, WARNING_SMALL_BATCHNORM,
                     "each epoch's last micro-batch has one sample, so BatchNormalization (node \"%s\") normalises "
                     "over one value; set data.drop_last = true, or change batch.micro",
                     objective->batch_norm);
}

static void warn_of_mixing(const Blueprint *blueprint, const Objective *objective) {
    const Job *job = blueprint->job;
    bool trains = blueprint->purpose == PURPOSE_TRAIN;
    bool has_own_loss = false;
    for (int i = 0; i < job->loss.terms.count; i++) has_own_loss |= job->loss.terms.items[i].kind == LOSS_OUTPUT;
    bool is_count = objective->mixes_through_a_sum && has_own_loss;
    warnings_add(blueprint->warnings, WARNING_MIXED_SAMPLES,
                 "node \"%s\" %s, and it sees only the batch.micro = %" PRId64
                 " samples of a micro-batch, so %s on batch.micro; to have it see all of batch.global, set batch.micro "
                 "= %" PRId64 "%s%s",
                 objective->mixing_node,
                 is_count ? "sums over the samples for more than a plain mean (such as a masked mean, or a root of one)"
                          : "lets the samples affect each other",
                 job->batch.micro, trains ? "what is trained depends" : "the results depend", job->batch.global,
                 blueprint->model.fixed_batch ? " with a dynamic batch axis" : "",
                 is_count ? ", or leave the loss to tutti (loss.kind, with loss.weights for a mask), whose means span "
                            "the global batch"
                          : "");
}

static void warn_of_sum(const Blueprint *blueprint, const Objective *objective) {
    const Job *job = blueprint->job;
    warnings_add(blueprint->warnings, WARNING_SUMMED_LOSS,
                 "node \"%s\" sums the loss over the samples, but tutti averages the micro-batches' losses, so it is a "
                 "sum over batch.micro = %" PRId64 " samples and not over batch.global = %" PRId64
                 "; have the model take the mean, or set batch.micro = %" PRId64,
                 objective->summing_node, job->batch.micro, job->batch.global, job->batch.global);
}

bool objective_ignores_size(Blueprint *blueprint, int64_t samples) {
    Objective objective = {0};
    if (!examine_with(read_nothing, blueprint, samples, &objective)) return false;
    if (objective.mixing_node || objective.batch_norm) return false;
    if (!objective.summing_node) return true;
    Objective larger = {0};
    return examine_with(read_nothing, blueprint, 2 * samples, &larger) && !larger.mixing_node &&
           !loss_grows(&objective, &larger);
}

bool objective_check(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    int64_t micro = job->batch.micro, samples = blueprint->model.fixed_batch ? micro : max64(micro, FEWEST_SAMPLES);
    Objective objective = {0};
    // A model that only pretends to have an open batch axis fails at any size but its own.
    if (!examine(blueprint, samples, &objective) && (samples == micro || !examine(blueprint, micro, &objective)))
        return false;
    bool sums = examine_larger(blueprint, samples, &objective);
    warn_of_final_activation(blueprint, &objective);
    warn_of_lost_detach(blueprint, &objective);
    warn_of_batch_norm(blueprint, &objective);
    if (micro < job->batch.global && objective.mixing_node) warn_of_mixing(blueprint, &objective);
    if (micro < job->batch.global && sums) warn_of_sum(blueprint, &objective);
    return objective.mixing_node || objective.batch_norm || sums;
}
