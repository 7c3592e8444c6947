#include "orchestrator/plan/weights.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "compiler/onnx/first_rules.h"
#include "orchestrator/plan/drawn_weights.h"
#include "orchestrator/plan/newest_weights.h"
#include "orchestrator/plan/starting_weights.h"
#include "orchestrator/plan/weight_warnings.h"

// By parameter: whether one of the patterns matches it. A pattern that matches none is an error.
static Error *match_patterns(Blueprint *blueprint, const char *key, const char *const *patterns, int count,
                             bool **matches) {
    *matches = ARENA_NEW(&blueprint->arena, bool, blueprint->weight_count);
    for (int i = 0; i < count; i++) {
        bool any = false;
        for (int j = 0; j < blueprint->weight_count; j++)
            if (!fnmatch(patterns[i], blueprint->weights[j].name, 0)) any = (*matches)[j] = true;
        if (any) continue;
        TRY(check_pattern_of_renamed_weights(blueprint, key, patterns[i]));
        Nearest nearest = {patterns[i]};
        for (int j = 0; j < blueprint->weight_count; j++) nearest_offer(&nearest, blueprint->weights[j].name);
        return job_error(blueprint->job, key, "\"%s\" matches no weight%s", patterns[i], nearest_hint(&nearest).chars);
    }
    return NULL;
}

Grouping grouping_of_set(const Blueprint *blueprint, int set) {
    if (set == ORDINARY_SET) return (Grouping){.size = blueprint->layout.replicas, .stride = 1};
    const GroupedSpec *spec = &blueprint->job->model.grouped.items[set - 1];
    return (Grouping){.size = (int)spec->size, .stride = (int)spec->stride};
}

static Error *apply_grouping(Blueprint *blueprint, int index) {
    const GroupedSpec *spec = &blueprint->job->model.grouped.items[index];
    int64_t replicas = blueprint->layout.replicas;
    bool *matches, trains = blueprint->purpose == PURPOSE_TRAIN;
    TRY(match_patterns(blueprint, "model.grouped", &spec->name, 1, &matches));
    if (trains && blueprint->job->parallel.shard_weights)
        return job_error(
            blueprint->job, "model.grouped",
            "cannot go with parallel.shard_weights, which deals the samples to the replicas in another way; "
            "use parallel.shards or parallel.stages");
    if (trains && (spec->size > replicas || spec->stride > replicas || replicas % (spec->size * spec->stride)))
        return job_error(blueprint->job, "model.grouped",
                         "\"%s\" has size %" PRId64 " and stride %" PRId64
                         ", whose product must divide the number of replicas, %" PRId64,
                         spec->name, spec->size, spec->stride, replicas);
    for (int i = 0; i < blueprint->weight_count; i++) {
        Weight *weight = &blueprint->weights[i];
        if (!matches[i]) continue;
        if (weight_is_grouped(weight) || weight->shape.rank == MAX_RANK)
            return job_error(blueprint->job, "model.grouped", "\"%s\" %s", weight->name,
                             weight_is_grouped(weight) ? "matches two entries"
                                                       : "has too many dimensions to be grouped");
        weight->set = index + 1;
        weight->copies = trains ? (int)(replicas / spec->size) : 1;
    }
    return NULL;
}

static void follow_first_rules(Blueprint *blueprint) {
    const char *change = model_follow_first_rules(&blueprint->model);
    if (!change || blueprint->purpose != PURPOSE_TRAIN) return;
    warnings_add(blueprint->warnings, WARNING_EARLIER_RULES,
                 "this run keeps model.rules = 1, under which %s; to train what the export meant, start a new run "
                 "without that key",
                 change);
}

void weights_list(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    blueprint->model.ignores_detach = job->model.ignore_detach;
    blueprint->model.freezes_batchnorm = job->model.batchnorm == BATCHNORM_FROZEN;
    for (int i = 0; i < job->loss.terms.count; i++)
        if (job->loss.terms.items[i].kind == LOSS_OUTPUT)
            model_fix_loss_factors(&blueprint->model, scored_name(&blueprint->model, &job->loss.terms.items[i]));
    if (job->model.rules == 1) follow_first_rules(blueprint);
    for (int i = 0; i < job->model.trainable.count; i++)
        model_adopt_constants(&blueprint->model, job->model.trainable.items[i]);
    for (int i = 0; i < job->model.frozen.count; i++)
        model_adopt_constants(&blueprint->model, job->model.frozen.items[i]);
    blueprint->weight_count = blueprint->model.parameters.count;
    blueprint->weights = ARENA_NEW(&blueprint->arena, Weight, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Parameter *parameter = &blueprint->model.parameters.items[i];
        blueprint->weights[i] = (Weight){.name = parameter->name,
                                         .shape = parameter->value.shape,
                                         .count = shape_count(parameter->value.shape),
                                         .start = parameter->value,
                                         .start_copies = 1,
                                         .set = ORDINARY_SET,
                                         .copies = 1};
    }
}

// Settles which weights may be trained, and which decay.
static Error *apply_patterns(Blueprint *blueprint, const bool **result) {
    const Job *job = blueprint->job;
    bool *frozen, *trainable, *exempt;
    TRY(match_patterns(blueprint, "model.frozen", job->model.frozen.items, job->model.frozen.count, &frozen));
    TRY(match_patterns(blueprint, "model.trainable", job->model.trainable.items, job->model.trainable.count,
                       &trainable));
    TRY(match_patterns(blueprint, "optimizer.no_decay", job->optimizer.no_decay.items, job->optimizer.no_decay.count,
                       &exempt));
    for (int i = 0; i < blueprint->weight_count; i++) {
        trainable[i] = (trainable[i] || !job->model.trainable.count) && !frozen[i] && blueprint->weights[i].count;
        Role role = blueprint->model.parameters.items[i].role;
        trainable[i] &= role != ROLE_STATISTIC && !role_is_fixed(role);
        for (int j = 0; j < job->model.stop_gradient.count; j++)
            trainable[i] &= fnmatch(job->model.stop_gradient.items[j], blueprint->weights[i].name, 0) != 0;
        blueprint->weights[i].decays = !exempt[i];
    }
    *result = trainable;
    return NULL;
}

// Goes from the last group to the first, so that the first match wins.
static Error *assign_rules(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < blueprint->weight_count; i++) blueprint->weights[i].rule = &job->optimizer.base;
    for (int g = job->optimizer.groups.count - 1; g >= 0; g--) {
        const UpdateRule *group = &job->optimizer.groups.items[g];
        bool *matches;
        TRY(match_patterns(blueprint, arena_format(&blueprint->arena, "optimizer.groups.%d.weights", g),
                           group->weights.items, group->weights.count, &matches));
        for (int i = 0; i < blueprint->weight_count; i++)
            if (matches[i]) blueprint->weights[i].rule = group;
    }
    return NULL;
}

static Error *check_muon(Blueprint *blueprint, const Weight *weight) {
    const Job *job = blueprint->job;
    if (!weight_is_trained(weight) || weight->rule->kind != OPTIMIZER_MUON || weight->shape.rank >= 2) return NULL;
    const char *key = "optimizer.kind";
    if (weight->rule != &job->optimizer.base)
        key = arena_format(&blueprint->arena, "optimizer.groups.%d.kind",
                           (int)(weight->rule - job->optimizer.groups.items));
    return job_error(job, key,
                     "\"muon\" is for weights of two axes or more, and \"%s\" is %s; give such weights another kind in "
                     "optimizer.groups, "
                     "whose first match counts, as in ({ weights = [\"%s\"]; kind = \"adamw\"; })",
                     weight->name, shape_text(weight->shape).chars, weight->name);
}

// A group that gets nothing is a mistake, most often of their order.
static Error *check_rules(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < blueprint->weight_count; i++) TRY(check_muon(blueprint, &blueprint->weights[i]));
    for (int g = 0; g < job->optimizer.groups.count; g++) {
        bool has_weight = false;
        for (int i = 0; i < blueprint->weight_count; i++)
            has_weight |= blueprint->weights[i].rule == &job->optimizer.groups.items[g];
        if (!has_weight)
            return job_error(job, arena_format(&blueprint->arena, "optimizer.groups.%d.weights", g),
                             "no weight is left for this group, since the first match counts; move it before the "
                             "others, or remove it");
    }
    return NULL;
}

Error *weights_describe(Blueprint *blueprint, const bool **trainable) {
    const Job *job = blueprint->job;
    weights_list(blueprint);
    TRY(apply_patterns(blueprint, trainable));
    TRY(assign_rules(blueprint));
    for (int i = 0; i < job->model.grouped.count; i++) TRY(apply_grouping(blueprint, i));
    TRY(drawn_weights_apply(blueprint));
    if (blueprint->purpose == PURPOSE_EXPORT) return NULL;
    if (blueprint->purpose != PURPOSE_TRAIN) return newest_weights_read(blueprint);
    if (!job->model.weights) return NULL;
    return job_blame(job, "model.weights", starting_weights_read(blueprint, job->model.weights));
}

static void settle_weight(Blueprint *blueprint, int index) {
    Weight *weight = &blueprint->weights[index];
    weight->use = blueprint_main(blueprint)->parameters[index];
    weight->use.on_stage = ARENA_NEW(&blueprint->arena, bool, blueprint->layout.stages);
    weight->home = weight->use.gradient_stage[GRADIENT_DENSE];
    for (int stage = 0; stage < blueprint->layout.stages; stage++) {
        bool *held = &weight->use.on_stage[stage];
        for (int i = 0; i < blueprint->variants.count; i++)
            *held |= blueprint->variants.items[i]->compiled.parameters[index].on_stage[stage];
        for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
            *held |= weight->use.gradient_stage[kind] == stage;
        if (*held && weight->home < 0) weight->home = stage;
    }
    if (!weight_is_trained(weight)) {
        weight->set = ORDINARY_SET;
        weight->copies = 1;
        return;
    }
    weight->first_block = blueprint->norm_blocks;
    blueprint->norm_blocks += weight->copies * weight_blocks(weight);
}

// All trained weights are, since their gradients must all be summed in one way. A frozen one is if it is large.
static void choose_sliced_weights(Blueprint *blueprint) {
    blueprint->sliced = ARENA_NEW(&blueprint->arena, bool, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++) {
        Weight *weight = &blueprint->weights[i];
        bool is_large = weight->count > NORM_BLOCK && blueprint->model.parameters.items[i].role != ROLE_STATISTIC &&
                        !compiled_result(blueprint_main(blueprint), RESULT_STATISTIC, i);
        blueprint->sliced[i] = weight->is_sliced = weight_is_trained(weight) || (is_large && weight->home >= 0);
    }
}

// Each variant is compiled on its own, and a graph that branches on its batch size might come out otherwise.
static Error *check_gradients_of(const Blueprint *blueprint, const Variant *variant) {
    if (variant->mode != MODE_TRAIN) return NULL;
    for (int i = 0; i < blueprint->weight_count; i++)
        for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
            if (variant->compiled.parameters[i].gradient_stage[kind] !=
                    blueprint->weights[i].use.gradient_stage[kind] ||
                variant->compiled.parameters[i].is_sparse != blueprint->weights[i].use.is_sparse)
                return job_error(blueprint->job, "data.drop_last",
                                 "a smaller micro-batch would use \"%s\" in another way than a full one; set it to "
                                 "true, and give data.buckets one size if there are lengths",
                                 blueprint->weights[i].name);
    return NULL;
}

Error *weights_settle(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < blueprint->weight_count; i++) settle_weight(blueprint, i);
    if (blueprint->slices_weights) choose_sliced_weights(blueprint);
    warn_of_float64(&blueprint->model, blueprint->warnings);
    if (blueprint->purpose != PURPOSE_TRAIN) return NULL;
    TRY(check_rules(blueprint));
    warn_of_missed_weights(blueprint);
    warn_of_unused_weights(blueprint);
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++)
        if (w->start_copies > w->copies)
            return job_error(job, "model.grouped",
                             "\"%s\" has %" PRId64 " copies in %s, but is not trained, so only one would be used; "
                             "train it, or give it one value",
                             w->name, w->start_copies, blueprint->weights_file);
    if (!blueprint->norm_blocks) {
        const char *key = job->model.frozen.count          ? "model.frozen"
                          : job->model.trainable.count     ? "model.trainable"
                          : job->model.stop_gradient.count ? "model.stop_gradient"
                                                           : "model.file";
        return job_error(job, key, "there is nothing to train: the loss depends on no weight that may change");
    }
    for (int i = 0; i < job->anchors.count; i++) {
        bool gradient;
        int index = model_parameter(&blueprint->model, anchor_subject(job->anchors.items[i].name, &gradient));
        if (index >= 0 && gradient && !weight_is_trained(&blueprint->weights[index]))
            return job_error(job, "anchors", "\"%s\" is not trained, so it has no gradient",
                             blueprint->weights[index].name);
    }
    for (int i = 0; i < blueprint->variants.count; i++)
        TRY(check_gradients_of(blueprint, blueprint->variants.items[i]));
    return NULL;
}
