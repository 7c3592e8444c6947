// Forward passes over the eval split. Micro-batch m goes to replica m mod R; results are combined in the order of m.
#include "orchestrator/train/parts.h"

Batch begin_pass(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_EVAL, 1);
    int replica = rank->facts.replica, replicas = rank->blueprint->replicas;
    store_spread_first_copies(&trainer->store);
    deliver(&trainer->deliveries[SPLIT_EVAL], &batch);
    feeder_start(&trainer->feeders[SPLIT_EVAL], route_of(rank->blueprint, SPLIT_EVAL, replica, 1, 1));
    pipeline_begin(&trainer->pipeline, divide_up(max64(batch.micro_batches - replica, 0), replicas), false);
    return batch;
}

int64_t run_forward(Trainer *trainer, MicroBatch micro) {
    const Load *load = feeder_next(&trainer->feeders[SPLIT_EVAL]);
    int64_t counted = load->counted;
    pipeline_run(&trainer->pipeline, micro.variant, PHASE_FORWARD, 0, load->streams, trainer->results.data);
    feeder_release(&trainer->feeders[SPLIT_EVAL]);
    return counted;
}

typedef struct Tally {
    double loss, hits, terms;
} Tally;

static void score_micro_batch(Trainer *trainer, MicroBatch micro, Tally *tally) {
    const Blueprint *blueprint = &trainer->blueprint;
    const Result *loss = compiled_result(&blueprint->compiled[micro.variant], RESULT_LOSS, 0);
    const Result *hits = compiled_result(&blueprint->compiled[micro.variant], RESULT_HITS, 0);
    int64_t counted = run_forward(trainer, micro);
    if (loss->stage != trainer->rank.facts.stage) return;
    // A model's own loss is a mean over its micro-batch, so it weighs as much as its samples do.
    double weight = blueprint->job->loss.kind == LOSS_OUTPUT ? (double)micro.samples : 1;
    tally->loss = weight * result_total(loss, trainer->results.data, micro.samples);
    tally->terms = weight * (double)(hits ? counted : loss_terms(blueprint, micro));
    if (hits) tally->hits = result_total(hits, trainer->results.data, micro.samples);
}

Error *trainer_evaluate(Trainer *trainer, Scores *scores) {
    Rank *rank = &trainer->rank;
    Batch batch = begin_pass(trainer);
    Tally *tallies = allocate((size_t)batch.micro_batches, sizeof *tallies), all = {0};
    for (int64_t m = rank->facts.replica; m < batch.micro_batches; m += rank->blueprint->replicas)
        score_micro_batch(trainer, blueprint_micro_batch(rank->blueprint, &batch, m), &tallies[m]);
    pipeline_end(&trainer->pipeline);
    group_merge(rank->world, tallies, batch.micro_batches * (int64_t)sizeof *tallies);
    for (int64_t m = 0; m < batch.micro_batches; m++)
        all = (Tally){all.loss + tallies[m].loss, all.hits + tallies[m].hits, all.terms + tallies[m].terms};
    free(tallies);
    if (all.terms <= 0 && !rank->trouble)
        warnings_add(rank->blueprint->warnings, WARNING_NO_LABELS,
                     "every label of the eval samples is loss.ignore_index, so eval_loss is 0 and says nothing; check "
                     "the target's eval file");
    double terms = all.terms > 0 ? all.terms : 1;
    *scores = (Scores){batch.samples, all.loss / terms, rank->job->loss.kind == LOSS_CROSS_ENTROPY, all.hits / terms};
    return rank_agree(rank);
}
