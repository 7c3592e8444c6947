#include "orchestrator/job/metric_names.h"

#include <math.h>
#include <string.h>

#include "orchestrator/job/keys.h"

#define BIT(kind) (1U << (kind))
#define CLASSES (BIT(LOSS_CROSS_ENTROPY) | BIT(LOSS_BINARY_CROSS_ENTROPY))
#define DISTANCES (BIT(LOSS_MSE) | BIT(LOSS_L1) | BIT(LOSS_HUBER) | BIT(LOSS_RELATIVE_L2))

static const struct {
    const char *field;
    unsigned loss_kinds; // that it can score
    bool more_is_better;
} metrics[EVAL_METRIC_COUNT] = {
    [EVAL_TOP5] = {.field = "eval_top5", .loss_kinds = BIT(LOSS_CROSS_ENTROPY), .more_is_better = true},
    [EVAL_F1] = {.field = "eval_f1", .loss_kinds = CLASSES, .more_is_better = true},
    [EVAL_AUC] = {.field = "eval_auc", .loss_kinds = CLASSES, .more_is_better = true},
    [EVAL_MAE] = {.field = "eval_mae", .loss_kinds = DISTANCES},
    [EVAL_RMSE] = {.field = "eval_rmse", .loss_kinds = DISTANCES},
};

const char *metric_field(EvalMetric metric) { return metrics[metric].field; }
static const char *short_name(EvalMetric metric) { return metrics[metric].field + strlen("eval_"); }

bool job_wants_metric(const Job *job, EvalMetric metric) {
    for (int i = 0; i < job->train.metrics.count; i++)
        if (!strcasecmp(job->train.metrics.items[i], short_name(metric))) return true;
    return false;
}

bool field_is_a_score(const char *field) {
    for (EvalMetric m = 0; m < EVAL_METRIC_COUNT; m++)
        if (!strcmp(field, metrics[m].field)) return metrics[m].more_is_better;
    return !strcmp(field, "eval_accuracy");
}

bool field_is_better(const char *field, double value, double best) {
    if (!isfinite(value)) return false;
    return isnan(best) || (field_is_a_score(field) ? value > best : value < best);
}

static Error *check_metric_fits(const Job *job, Arena *arena, EvalMetric metric) {
    int index = first_term_with_target(job->loss.terms.items, job->loss.terms.count);
    if (index < 0)
        return job_error(job, "train.metrics",
                         "\"%s\" compares an output with a target, but loss.kind is \"output\" and has none; "
                         "add a term with a target and weight = 0 to loss.terms",
                         short_name(metric));
    const LossSpec *term = &job->loss.terms.items[index];
    if (metrics[metric].loss_kinds & BIT(term->kind)) return NULL;
    Text kinds = {0};
    key_add_choices(key_member(key_member(&job_root, "loss"), "kind"), metrics[metric].loss_kinds, &kinds);
    return job_error(job, "train.metrics", "\"%s\" needs a loss of kind %s, but %s is \"%s\"", short_name(metric),
                     arena_take_text(arena, &kinds), loss_key(arena, term, "kind"), loss_kind_name(term->kind));
}

static Error *check_metric(const Job *job, Arena *arena, const char *name) {
    Nearest nearest = {.typed = name};
    for (EvalMetric m = 0; m < EVAL_METRIC_COUNT; m++) {
        if (!strcasecmp(name, short_name(m))) return check_metric_fits(job, arena, m);
        nearest_offer(&nearest, short_name(m));
    }
    if (!strcasecmp(name, "accuracy"))
        return job_error(job, "train.metrics",
                         "\"accuracy\" comes with every cross_entropy loss, as eval_accuracy; remove it");
    return job_error(job, "train.metrics", "there is no metric \"%s\"%s", name, nearest_hint(&nearest).chars);
}

static Error *check_best(const Job *job, Arena *arena) {
    Strings fields = {0};
    bool has_classes = false;
    LIST_PUSH(arena, fields, "eval_loss");
    for (int i = 0; i < job->loss.terms.count; i++) {
        const LossSpec *term = &job->loss.terms.items[i];
        has_classes |= term->kind == LOSS_CROSS_ENTROPY;
        if (term->name) LIST_PUSH(arena, fields, arena_format(arena, "eval_loss/%s", term->name));
    }
    if (has_classes) LIST_PUSH(arena, fields, "eval_accuracy");
    for (EvalMetric m = 0; m < EVAL_METRIC_COUNT; m++)
        if (job_wants_metric(job, m)) LIST_PUSH(arena, fields, metrics[m].field);
    Text listed = {0};
    for (int i = 0; i < fields.count; i++) {
        text_add(&listed, "%s\"%s\"", i ? ", " : "", fields.items[i]);
        if (strcmp(fields.items[i], job_best_field(job)) != 0) continue;
        text_free(&listed);
        return NULL;
    }
    return job_error(job, "train.best",
                     "this job's evaluations have no field \"%s\"; they have %s, and train.metrics adds more",
                     job->train.best, arena_take_text(arena, &listed));
}

Error *job_check_metrics(const Job *job, Arena *arena) {
    for (int i = 0; i < job->train.metrics.count; i++) TRY(check_metric(job, arena, job->train.metrics.items[i]));
    return check_best(job, arena);
}
