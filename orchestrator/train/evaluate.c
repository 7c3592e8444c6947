// Forward passes over the eval split. Micro-batch m goes to replica m mod R; results are combined in the order of m.
#include <math.h>

#include "orchestrator/job/metric_names.h"
#include "orchestrator/train/class_scores.h"
#include "orchestrator/train/parts.h"

WeightStore *evaluated_weights(Trainer *trainer) {
    if (!trainer_averages(trainer)) return &trainer->weights;
    checkpoint_wait_until_copied(&trainer->checkpointer); // which may be reading the host side
    weight_store_start_gathering(&trainer->averages);
    weight_store_finish_gathering(&trainer->averages);
    return &trainer->averages;
}

Batch begin_pass(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_EVAL, 1);
    weight_store_broadcast_first_copies(evaluated_weights(trainer));
    feed_transfers_run(&trainer->feed_transfers[SPLIT_EVAL], &batch);
    loader_start(&trainer->loaders[SPLIT_EVAL], 1, 1);
    int64_t own = divide_up(max64(batch.micro_batches - rank->facts.replica, 0), rank->layout.replicas);
    pipeline_expect(&trainer->pipeline, TOWARD_LOSS, own);
    return batch;
}

// Other replicas may still need this one's slices of the weights, for a last round in which it has no micro-batch.
void end_pass(Trainer *trainer, const Batch *batch) {
    const Rank *rank = &trainer->rank;
    int64_t last_round = batch->micro_batches / rank->layout.replicas;
    if (rank->facts.replica >= batch->micro_batches % rank->layout.replicas)
        sliced_weights_offer(&trainer->pipeline.sliced,
                             &(Turn){.phase = PHASE_FORWARD, .batch = batch, .round = last_round, .is_idle = true});
    pipeline_flush(&trainer->pipeline);
}

const char *run_forward(Trainer *trainer, const Batch *batch, int64_t index) {
    Loader *loader = &trainer->loaders[SPLIT_EVAL];
    share_upload_forward_settings(&trainer->share, blueprint_micro_batch(&trainer->blueprint, batch, index));
    Turn turn = share_forward_turn(&trainer->share, batch, index);
    turn.samples = loader_upload(loader);
    pipeline_run(&trainer->pipeline, &turn);
    loader_release(loader);
    share_download_results(&trainer->share, 1);
    return share_results(&trainer->share, 0);
}

// The sums of one micro-batch, for one term of the loss.
typedef struct Tally {
    double loss, items;
    double scores[SCORE_PREDICTIONS]; // those before this kind are sums
} Tally;

// The counts are gone once the micro-batch has run.
static void tally_items(Trainer *trainer, MicroBatch micro, Tally *tallies) {
    const Compiled *compiled = &micro.variant->compiled;
    const Load *load = loader_peek(&trainer->loaders[SPLIT_EVAL]);
    for (int i = 0; i < trainer->blueprint.terms.count; i++) {
        const LossTerm *term = &trainer->blueprint.terms.items[i];
        if (compiled_result(compiled, RESULT_LOSS, i)->stage != trainer->rank.facts.stage) continue;
        double items = term_is_counted_from_data(term, compiled)
                           ? load->counts[i]
                           : term_count(term, compiled, micro.samples, (CountedValues){0});
        tallies[i].items = term_evaluation_weight(term, compiled, micro.samples) * items;
    }
}

// 0 for a result that is absent or on another stage.
static double own_total(const Rank *rank, MicroBatch micro, const char *results, ResultKind kind, int index) {
    const Result *result = compiled_result(&micro.variant->compiled, kind, index);
    return result && result->stage == rank->facts.stage ? result_total(result, results, micro.samples) : 0;
}

static void tally_results(const Rank *rank, MicroBatch micro, const char *results, Tally *tallies) {
    for (int i = 0; i < rank->blueprint->terms.count; i++) {
        double weight =
            term_evaluation_weight(&rank->blueprint->terms.items[i], &micro.variant->compiled, micro.samples);
        tallies[i].loss = weight * own_total(rank, micro, results, RESULT_LOSS, i);
        for (ScoreKind kind = 0; kind < SCORE_PREDICTIONS; kind++)
            tallies[i].scores[kind] = own_total(rank, micro, results, RESULT_SCORE, score_index(i, kind));
    }
}

// `tallies` are by micro-batch, then by term.
static Tally total_of_term(const Rank *rank, const Batch *batch, const Tally *tallies, int term) {
    Tally all = {0};
    for (int64_t m = 0; m < batch->micro_batches; m++) {
        const Tally *tally = &tallies[m * rank->blueprint->terms.count + term];
        all.loss += tally->loss;
        all.items += tally->items;
        for (ScoreKind kind = 0; kind < SCORE_PREDICTIONS; kind++) all.scores[kind] += tally->scores[kind];
    }
    return all;
}

static double mean_score(const Tally *all, ScoreKind kind) {
    return mean_of(all->scores[kind], all->scores[SCORE_ITEMS]);
}

// The accuracy is that of the first term which has classes.
static void add_term(Rank *rank, const LossTerm *term, const Tally *all, Scores *scores) {
    if (all->items <= 0 && !rank->pending_error)
        warnings_add(
            rank->warnings, WARNING_NO_LABELS,
            "every label of the eval samples is loss.ignore_index or has no weight, so %s is 0 and says nothing; check "
            "the target's eval file",
            term->eval_field ? term->eval_field : "eval_loss");
    double mean = mean_of(all->loss, all->items);
    if (term->spec->weight != 0) scores->loss += term->spec->weight * mean;
    if (term->eval_field) extra_fields_add(&scores->more, term->eval_field, mean);
    if (scores->has_accuracy || term->spec->kind != LOSS_CROSS_ENTROPY) return;
    scores->has_accuracy = true;
    scores->accuracy = mean_score(all, SCORE_HITS);
}

// Collective.
static double metric_value(EvalMetric metric, const Tally *all, ClassScores *classes) {
    switch (metric) {
    case EVAL_TOP5: return mean_score(all, SCORE_TOP5_HITS);
    case EVAL_F1: return class_scores_f1(classes);
    case EVAL_AUC: return class_scores_auc(classes);
    case EVAL_MAE: return mean_score(all, SCORE_ABSOLUTE_ERROR);
    default: return sqrt(mean_score(all, SCORE_SQUARED_ERROR));
    }
}

static Scores total_scores(Rank *rank, const Batch *batch, const Tally *tallies, ClassScores *classes) {
    const Job *job = rank->job;
    Scores scores = {.samples = batch->samples};
    for (int i = 0; i < job->loss.terms.count; i++) {
        Tally all = total_of_term(rank, batch, tallies, i);
        add_term(rank, &rank->blueprint->terms.items[i], &all, &scores);
    }
    for (EvalMetric m = 0; m < EVAL_METRIC_COUNT; m++) {
        if (!job_wants_metric(job, m)) continue;
        Tally all =
            total_of_term(rank, batch, tallies, first_term_with_target(job->loss.terms.items, job->loss.terms.count));
        extra_fields_add(&scores.more, metric_field(m), metric_value(m, &all, classes));
    }
    return scores;
}

Error *trainer_evaluate(Trainer *trainer, Scores *scores) {
    trainer_finish_step(trainer);
    Rank *rank = &trainer->rank;
    int terms = rank->blueprint->terms.count;
    Batch batch = begin_pass(trainer);
    Tally *tallies = allocate((size_t)(batch.micro_batches * terms), sizeof *tallies);
    ClassScores classes = class_scores_open(rank);
    for (int64_t m = rank->facts.replica; m < batch.micro_batches; m += rank->layout.replicas) {
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, &batch, m);
        tally_items(trainer, micro, &tallies[m * terms]);
        const char *results = run_forward(trainer, &batch, m);
        tally_results(rank, micro, results, &tallies[m * terms]);
        class_scores_add(&classes, micro, results);
    }
    end_pass(trainer, &batch);
    group_merge(rank->world, tallies, batch.micro_batches * terms * (int64_t)sizeof *tallies);
    *scores = total_scores(rank, &batch, tallies, &classes);
    class_scores_close(&classes);
    free(tallies);
    return rank_agree(rank);
}
