// Forward passes over the eval split. Micro-batch m goes to replica m mod R; results are combined in the order of m.
#include "orchestrator/train/parts.h"

Batch begin_pass(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_EVAL, 1);
    weight_store_broadcast_first_copies(&trainer->weights);
    feed_transfers_run(&trainer->feed_transfers[SPLIT_EVAL], &batch);
    loader_start(&trainer->loaders[SPLIT_EVAL], 1, 1);
    int64_t own = divide_up(max64(batch.micro_batches - rank->facts.replica, 0), rank->layout.replicas);
    pipeline_expect(&trainer->pipeline, TOWARD_LOSS, own);
    return batch;
}

const char *run_forward(Trainer *trainer, MicroBatch micro) {
    Loader *loader = &trainer->loaders[SPLIT_EVAL];
    share_upload_forward_settings(&trainer->share, micro);
    Turn turn = share_forward_turn(&trainer->share, micro);
    turn.samples = loader_upload(loader);
    pipeline_run(&trainer->pipeline, &turn);
    loader_release(loader);
    share_download_results(&trainer->share, 1);
    return share_results(&trainer->share, 0);
}

// Of one term of the loss.
typedef struct Tally {
    double loss, hits, items;
} Tally;

// Fills in the tallies of the terms that this stage computes.
static void score_micro_batch(Trainer *trainer, MicroBatch micro, Tally *tallies) {
    const LossTerms *terms = &trainer->blueprint.terms;
    const Compiled *compiled = &micro.variant->compiled;
    const Load *load = loader_peek(&trainer->loaders[SPLIT_EVAL]);
    for (int i = 0; i < terms->count; i++) {
        const LossTerm *term = &terms->items[i];
        if (compiled_result(compiled, RESULT_LOSS, i)->stage != trainer->rank.facts.stage) continue;
        int64_t items =
            term_is_counted_from_data(term) ? load->counts[i] : term_count(term, compiled, micro.samples, NULL);
        tallies[i].items = term_evaluation_weight(term, micro.samples) * (double)items;
    }
    const char *results = run_forward(trainer, micro);
    for (int i = 0; i < terms->count; i++) {
        const Result *loss = compiled_result(compiled, RESULT_LOSS, i),
                     *hits = compiled_result(compiled, RESULT_HITS, i);
        if (loss->stage != trainer->rank.facts.stage) continue;
        tallies[i].loss =
            term_evaluation_weight(&terms->items[i], micro.samples) * result_total(loss, results, micro.samples);
        if (hits) tallies[i].hits = result_total(hits, results, micro.samples);
    }
}

// `tallies` are by micro-batch, then by term. The accuracy is that of the first term which has classes.
static Scores total_scores(Rank *rank, const Batch *batch, const Tally *tallies) {
    const LossTerms *terms = &rank->blueprint->terms;
    Scores scores = {.samples = batch->samples};
    for (int i = 0; i < terms->count; i++) {
        Tally all = {0};
        for (int64_t m = 0; m < batch->micro_batches; m++) {
            const Tally *tally = &tallies[m * terms->count + i];
            all.loss += tally->loss;
            all.hits += tally->hits;
            all.items += tally->items;
        }
        if (all.items <= 0 && !rank->pending_error)
            warnings_add(
                rank->warnings, WARNING_NO_LABELS,
                "every label of the eval samples is loss.ignore_index, so eval_loss is 0 and says nothing; check "
                "the target's eval file");
        double items = all.items > 0 ? all.items : 1;
        scores.loss += terms->items[i].weight * (all.loss / items);
        if (scores.has_accuracy || terms->items[i].spec->kind != LOSS_CROSS_ENTROPY) continue;
        scores.has_accuracy = true;
        scores.accuracy = all.hits / items;
    }
    return scores;
}

Error *trainer_evaluate(Trainer *trainer, Scores *scores) {
    Rank *rank = &trainer->rank;
    int terms = rank->blueprint->terms.count;
    Batch batch = begin_pass(trainer);
    Tally *tallies = allocate((size_t)(batch.micro_batches * terms), sizeof *tallies);
    for (int64_t m = rank->facts.replica; m < batch.micro_batches; m += rank->layout.replicas)
        score_micro_batch(trainer, blueprint_micro_batch(rank->blueprint, &batch, m), &tallies[m * terms]);
    pipeline_flush(&trainer->pipeline);
    group_merge(rank->world, tallies, batch.micro_batches * terms * (int64_t)sizeof *tallies);
    *scores = total_scores(rank, &batch, tallies);
    free(tallies);
    return rank_agree(rank);
}
