#include "orchestrator/train/class_scores.h"

#include <math.h>
#include <string.h>

#include "orchestrator/job/metric_names.h"

typedef struct ClassCounts {
    int64_t labelled, predicted, right;
} ClassCounts;

// As the device stores it: see SCORE_PREDICTIONS.
typedef struct Item {
    float label, value;
} Item;

static int64_t item_count(const ClassScores *scores) {
    return scores->rank->blueprint->samples[SPLIT_EVAL] * scores->per_sample;
}

ClassScores class_scores_open(const Rank *rank) {
    const Job *job = rank->job;
    ClassScores scores = {.rank = rank, .term = first_term_with_target(job->loss.terms.items, job->loss.terms.count)};
    if (scores.term < 0) return scores;
    const TermUse *use = &blueprint_variant(rank->blueprint, SPLIT_EVAL, job->batch.micro)->compiled.terms[scores.term];
    scores.classes = max64(use->classes, 2);
    scores.per_sample = shape_count(use->losses);
    if (job_wants_metric(job, EVAL_F1)) scores.counts = allocate((size_t)scores.classes, sizeof *scores.counts);
    if (job_wants_metric(job, EVAL_AUC)) scores.ranked = allocate((size_t)item_count(&scores), sizeof *scores.ranked);
    return scores;
}

void class_scores_close(ClassScores *scores) {
    free(scores->counts);
    free(scores->ranked);
}

// NULL if another stage has them. Every shard has the same, and the first counts them.
static const Item *items_of(const ClassScores *scores, MicroBatch micro, const char *results, ScoreKind kind) {
    const Result *result = compiled_result(&micro.variant->compiled, RESULT_SCORE, score_index(scores->term, kind));
    const RankFacts *facts = &scores->rank->facts;
    return result && result->stage == facts->stage && facts->shard == 0
               ? (const Item *)(const void *)(results + result->offset)
               : NULL;
}

// False also for what a bad sample may leave; the evaluation then fails by itself.
static bool is_class(const ClassScores *scores, float value) { return value >= 0 && value < (float)scores->classes; }

// A number that sorts as the margin does, with the label in its lowest bit. 0 is left for an item that does not count.
static uint64_t sort_key(Item item) {
    static const uint32_t SIGN = 1U << 31;
    float margin = item.value + 0.F; // -0 ties with 0
    uint32_t bits;
    memcpy(&bits, &margin, sizeof bits);
    uint64_t ordered = isnan(margin) ? UINT32_MAX : bits & SIGN ? ~bits : bits | SIGN;
    return (ordered + 1) << 1 | (item.label > 0 ? 1 : 0);
}

void class_scores_add(ClassScores *scores, MicroBatch micro, const char *results) {
    if (!scores->counts && !scores->ranked) return;
    const Item *predictions = items_of(scores, micro, results, SCORE_PREDICTIONS),
               *margins = items_of(scores, micro, results, SCORE_MARGINS);
    int64_t items = micro.samples * shape_count(micro.variant->compiled.terms[scores->term].losses);
    for (int64_t i = 0; i < items; i++) {
        if (scores->ranked && margins && is_class(scores, margins[i].label))
            scores->ranked[micro.first * scores->per_sample + i] = sort_key(margins[i]);
        if (!scores->counts || !predictions) continue;
        Item item = predictions[i];
        if (!is_class(scores, item.label) || !is_class(scores, item.value)) continue;
        scores->counts[(int64_t)item.label].labelled++;
        scores->counts[(int64_t)item.value].predicted++;
        if (item.label == item.value) scores->counts[(int64_t)item.label].right++;
    }
}

double class_scores_f1(ClassScores *scores) {
    group_sum_each(scores->rank->world, (int64_t *)scores->counts,
                   scores->classes * (int64_t)(sizeof(ClassCounts) / sizeof(int64_t)));
    double sum = 0, present = 0;
    for (int64_t c = 0; c < scores->classes; c++) {
        const ClassCounts *counts = &scores->counts[c];
        if (!counts->labelled && !counts->predicted) continue;
        sum += 2 * (double)counts->right / (double)(counts->labelled + counts->predicted);
        present++;
    }
    return present > 0 ? sum / present : NAN;
}

static int ascending(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    if (a == b) return 0;
    return a < b ? -1 : 1;
}

// Items of one margin sort with their negatives first. So a positive comes after all the negatives that it beats or
// ties with.
double class_scores_auc(ClassScores *scores) {
    int64_t count = item_count(scores), negatives = 0, tied_negatives = 0, positives = 0, half_wins = 0;
    uint64_t *keys = scores->ranked;
    group_merge(scores->rank->world, keys, count * (int64_t)sizeof *keys);
    qsort(keys, (size_t)count, sizeof *keys, ascending);
    for (int64_t i = 0; i < count; i++) {
        if (!keys[i]) continue;
        if (i > 0 && keys[i] >> 1 != keys[i - 1] >> 1) tied_negatives = 0;
        if (keys[i] & 1) {
            positives++;
            half_wins += 2 * negatives - tied_negatives;
        } else {
            negatives++;
            tied_negatives++;
        }
    }
    return positives && negatives ? (double)half_wins / (2 * (double)positives * (double)negatives) : NAN;
}
