#include "orchestrator/train/step_totals.h"

#include <string.h>

void step_totals_open(StepTotals *totals, Rank *rank) {
    const Blueprint *blueprint = rank->blueprint;
    int64_t terms = blueprint->terms.count, losses = blueprint->tree.micro_batches * terms;
    totals->rank = rank;
    totals->bytes = (int64_t)sizeof(StepSignals) + (losses + blueprint->norm_blocks) * (int64_t)sizeof(double);
    totals->signals = arena_allocate(&rank->arena, (size_t)totals->bytes);
    totals->counts = ARENA_NEW(&rank->arena, double, terms);
    totals->micro_batch_counts = ARENA_NEW(&rank->arena, double, losses);
    totals->losses = (void *)(totals->signals + 1);
    totals->squares = totals->losses + losses;
}

void step_totals_clear(StepTotals *totals) { memset(totals->signals, 0, (size_t)totals->bytes); }

// Weights make counts fractions, whose sum depends on its order. So every rank gets each micro-batch's.
static void gather_counts_from_data(StepTotals *totals, const Share *share, Loader *loader, const Batch *batch) {
    Rank *rank = totals->rank;
    const Compiled *compiled = blueprint_main(rank->blueprint);
    int terms = rank->blueprint->terms.count, own_count = share_count(share, batch);
    int64_t bytes = batch->micro_batches * terms * (int64_t)sizeof(double);
    memset(totals->micro_batch_counts, 0, (size_t)bytes);
    for (int term = 0; term < terms; term++) {
        bool is_here = compiled_result(compiled, RESULT_LOSS, term)->stage == rank->facts.stage;
        if (!own_count || !is_here || !term_is_counted_from_data(&rank->blueprint->terms.items[term], compiled))
            continue;
        const double *counts = loader_peek(loader)->counts;
        for (int own = 0; own < own_count; own++)
            totals->micro_batch_counts[share_index(share, own) * terms + term] = counts[own * terms + term];
    }
    rank_switch_activity(rank, TIME_IDLE);
    group_merge(rank->world, totals->micro_batch_counts, bytes);
}

void step_totals_count_items(StepTotals *totals, const Share *share, Loader *loader, const Batch *batch) {
    const Blueprint *blueprint = totals->rank->blueprint;
    const LossTerms *terms = &blueprint->terms;
    bool needs_data = false;
    for (int i = 0; i < terms->count; i++)
        needs_data |= term_is_counted_from_data(&terms->items[i], blueprint_main(blueprint));
    if (needs_data) gather_counts_from_data(totals, share, loader, batch);
    for (int i = 0; i < terms->count; i++) {
        totals->counts[i] = 0;
        for (int64_t m = 0; m < batch->micro_batches; m++) {
            MicroBatch micro = blueprint_micro_batch(blueprint, batch, m);
            const Compiled *compiled = &micro.variant->compiled;
            if (term_is_counted_from_data(&terms->items[i], compiled))
                totals->counts[i] += totals->micro_batch_counts[m * terms->count + i];
            else
                totals->counts[i] += term_count(&terms->items[i], compiled, micro.samples, (CountedValues){0});
        }
    }
}

void step_totals_add_losses(StepTotals *totals, const Share *share, const Batch *batch) {
    const Rank *rank = totals->rank;
    int terms = rank->blueprint->terms.count;
    for (int own = 0; own < share_count(share, batch); own++) {
        MicroBatch micro = share_micro_batch(share, batch, own);
        double *losses = &totals->losses[share_index(share, own) * terms];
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

void step_totals_report_losses(const StepTotals *totals, const Batch *batch, StepReport *report) {
    const LossTerms *terms = &totals->rank->blueprint->terms;
    report->loss = 0;
    report->more.count = 0;
    for (int i = 0; i < terms->count; i++) {
        const LossTerm *term = &terms->items[i];
        double sum = 0;
        for (int64_t m = 0; m < batch->micro_batches; m++) sum += totals->losses[m * terms->count + i];
        double mean = mean_of(sum, totals->counts[i]);
        if (term->spec->weight != 0) report->loss += term->spec->weight * mean;
        if (term->field) extra_fields_add(&report->more, term->field, mean);
    }
}
