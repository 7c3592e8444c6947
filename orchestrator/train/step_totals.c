#include "orchestrator/train/step_totals.h"

#include <string.h>

void step_totals_open(StepTotals *totals, Rank *rank) {
    const Blueprint *blueprint = rank->blueprint;
    int64_t terms = blueprint->terms.count, losses = blueprint->tree.micro_batches * terms;
    totals->rank = rank;
    totals->bytes = (int64_t)sizeof(StepSignals) + terms * (int64_t)sizeof(int64_t) +
                    (losses + blueprint->norm_blocks) * (int64_t)sizeof(double);
    totals->signals = arena_allocate(&rank->arena, (size_t)totals->bytes);
    totals->counts = (int64_t *)(totals->signals + 1);
    totals->losses = (void *)(totals->counts + terms);
    totals->squares = totals->losses + losses;
}

void step_totals_clear(StepTotals *totals) { memset(totals->signals, 0, (size_t)totals->bytes); }

void step_totals_add_losses(StepTotals *totals, const Share *share, const Batch *batch) {
    const Rank *rank = totals->rank;
    int terms = rank->blueprint->terms.count;
    for (int own = 0; own < share_count(share, batch); own++) {
        MicroBatch micro = share_micro_batch(share, batch, own);
        double *losses = &totals->losses[(share->micro_batches.first + own) * terms];
        for (int term = 0; term < terms; term++) {
            const Result *loss = compiled_result(&micro.variant->compiled, RESULT_LOSS, term);
            if (loss->stage == rank->facts.stage)
                losses[term] = result_total(loss, share_results(share, own), micro.samples);
        }
    }
}

void step_totals_all_reduce(StepTotals *totals) {
    Rank *rank = totals->rank;
    rank_wait_for_device(rank);
    totals->signals->has_error = rank->pending_error != NULL;
    rank_switch_activity(rank, TIME_IDLE);
    group_merge(rank->world, totals->signals, totals->bytes);
}

double step_totals_loss(const StepTotals *totals, const Batch *batch) {
    const LossTerms *terms = &totals->rank->blueprint->terms;
    double loss = 0;
    for (int term = 0; term < terms->count; term++) {
        double sum = 0;
        for (int64_t m = 0; m < batch->micro_batches; m++) sum += totals->losses[m * terms->count + term];
        loss += terms->items[term].weight * (sum / (double)max64(totals->counts[term], 1));
    }
    return loss;
}
