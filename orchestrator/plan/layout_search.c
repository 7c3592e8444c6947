// Only a forecast tells whether a layout fits and how fast it is, and that means compiling it. So layouts are tried in
// the order of a rough guess, and bounds that cost nothing rule out most of them.
#include "orchestrator/plan/layout_search.h"

#include <math.h>

#include "orchestrator/plan/pace.h"

enum { MOST_STAGES = 64, MOST_SHARDS = 64 };

// A layout must gain this much to be preferred to one that was tried before it, and so is simpler or the job's own.
static const double WORTHWHILE = 0.97;
// How much graph the trials may compile once one of them fits; and four times that until then.
static const int64_t COMPILING_BUDGET = 3LL << 30;

typedef struct Candidate {
    RankLayout layout;
    double least_seconds, likely_seconds;
} Candidate;

typedef struct Search {
    const Forecast *given;
    SearchScope scope;
    int ranks;
    double micro_batch_seconds; // through the whole model, on one rank
    int64_t compiled_bytes;     // by the trials so far
    LayoutChoice best;
} Search;

static bool fits(const Search *search, int64_t host_bytes) { return host_bytes <= search->given->hosts.memory_bytes; }

static LayoutChoice choice_of(const Forecast *forecast) {
    const Job *job = forecast->blueprint.job;
    return (LayoutChoice){forecast->blueprint.layout, job->parallel.shard_weights, job->parallel.recompute,
                          forecast->fullest_host_bytes, forecast->step_seconds};
}

// Shards repeat some of their work, so only half of them are counted.
static double micro_batch_seconds(const Forecast *given) {
    const RankLayout layout = given->blueprint.layout;
    double seconds = 0;
    for (int stage = 0; stage < layout.stages; stage++)
        for (Phase phase = 0; phase < PHASE_COUNT; phase++)
            seconds += pace_computing(plan_main_programs(forecast_plan(given, stage, 0)), phase,
                                      given->hosts.flops_per_second);
    const double recomputed = given->blueprint.job->parallel.recompute ? 4.0 / 3 : 1;
    return seconds / recomputed * max_int(layout.shards / 2, 1) / given->hosts.threads;
}

static Candidate judge(const Search *search, RankLayout layout) {
    const double micro_batches = (double)divide_up(search->given->blueprint.tree.micro_batches, layout.replicas);
    const double each = search->micro_batch_seconds / (layout.stages * layout.shards), filling = layout.stages - 1;
    // Even a pipeline without bubbles must fill with forward passes, which are a third of the work.
    return (Candidate){layout, .least_seconds = each * (micro_batches + filling / 3),
                       .likely_seconds = each * (micro_batches + filling) * (1 + 0.05 * (layout.shards - 1))};
}

static int by_likely_seconds(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (a->likely_seconds != b->likely_seconds) return a->likely_seconds < b->likely_seconds ? -1 : 1;
    return b->layout.replicas - a->layout.replicas;
}

static int list_candidates(const Search *search, Candidate *candidates) {
    const Blueprint *blueprint = &search->given->blueprint;
    bool keeps_stages = search->scope == SEARCH_ALL_KEYS && blueprint->job->parallel.placement.count;
    int count = 0;
    for (int stages = 1; stages <= MOST_STAGES; stages++)
        for (int shards = 1; shards <= MOST_SHARDS; shards++) {
            RankLayout layout = {search->ranks / (stages * shards), stages, shards};
            if (search->ranks % (stages * shards) || layout.replicas > blueprint->tree.lanes) continue;
            if (keeps_stages && stages != blueprint->layout.stages) continue;
            if (search->scope == SEARCH_STAGES && shards != blueprint->layout.shards) continue;
            // Groups are made of replicas, so their number is part of what is trained.
            if (blueprint->job->model.grouped.count && layout.replicas != blueprint->layout.replicas) continue;
            candidates[count++] = judge(search, layout);
        }
    qsort(candidates, (size_t)count, sizeof *candidates, by_likely_seconds);
    return count;
}

// A host's weights, gradients and optimizer's state, if they were spread perfectly.
static int64_t least_host_bytes(const Search *search, LayoutChoice choice) {
    const Blueprint *blueprint = &search->given->blueprint;
    const double holders = choice.shard_weights ? search->ranks : search->ranks / choice.layout.replicas;
    const int host_ranks = min_int(search->given->hosts.ranks, search->ranks);
    const double weight_copies = search->given->hosts.share_memory ? 1 : host_ranks;
    double floats = 0;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        if (weight->home >= 0) floats += (double)weight->count * weight_copies / holders;
        if (weight_is_in_set(weight))
            floats += (double)weight->count * host_ranks *
                      (1 / holders + (double)optimizer_states_of(weight) / search->ranks);
    }
    return float_bytes((int64_t)floats);
}

static bool is_better(const Search *search, LayoutChoice choice) {
    const LayoutChoice *best = &search->best;
    if (!fits(search, best->fullest_host_bytes)) return choice.fullest_host_bytes < best->fullest_host_bytes;
    return fits(search, choice.fullest_host_bytes) && choice.step_seconds < WORTHWHILE * best->step_seconds;
}

// Whether it fits. A layout that the job cannot take, such as more stages than it has nodes, does not.
static bool try_choice(Search *search, LayoutChoice choice) {
    Job trial = *search->given->blueprint.job; // shares the job's memory, and is never freed
    if (trial.parallel.stages != choice.layout.stages) trial.parallel.placement.count = 0;
    trial.parallel.replicas = 0;
    trial.parallel.stages = choice.layout.stages;
    trial.parallel.shards = choice.layout.shards;
    trial.parallel.shard_weights = choice.shard_weights;
    trial.parallel.recompute = choice.recompute;
    Forecast forecast;
    Error *error = forecast_open(&forecast, &trial, search->ranks, search->given->hosts, false);
    bool does_fit = !error && forecast_fits(&forecast);
    if (!error && is_better(search, choice_of(&forecast))) search->best = choice_of(&forecast);
    const Blueprint *given = &search->given->blueprint;
    search->compiled_bytes +=
        blueprint_main(given)->graph_bytes * given->variants.count * (4 + choice.layout.stages / 4);
    error_free(error);
    forecast_close(&forecast);
    return does_fit;
}

// Slices and recomputation only cost time, so each is added only as memory demands it.
static void try_layout(Search *search, RankLayout layout) {
    const Job *job = search->given->blueprint.job;
    bool may_slice = layout.replicas > 1 && !job->model.grouped.count;
    for (int savings = 0; savings < 4; savings++) {
        LayoutChoice choice = {layout, .shard_weights = savings & 1, .recompute = savings & 2};
        bool is_as_given =
            choice.shard_weights == job->parallel.shard_weights && choice.recompute == job->parallel.recompute;
        if (search->scope == SEARCH_STAGES ? !is_as_given : choice.shard_weights && !may_slice) continue;
        // While nothing fits, a layout that is sure to need more than the leanest so far is of no use either.
        int64_t room = search->given->hosts.memory_bytes, least = least_host_bytes(search, choice);
        bool is_leanest_kind =
            search->scope == SEARCH_STAGES || (choice.recompute && choice.shard_weights == may_slice);
        if (least > (is_leanest_kind ? max64(room, search->best.fullest_host_bytes) : room)) continue;
        if (try_choice(search, choice)) return;
    }
}

LayoutChoice layout_search(const Forecast *given, SearchScope scope) {
    const RankLayout layout = given->blueprint.layout;
    Search search = {given, scope, layout.stages * ranks_of_stage(layout), micro_batch_seconds(given),
                     .best = choice_of(given)};
    Arena arena = {0};
    Candidate *candidates = ARENA_NEW(&arena, Candidate, MOST_STAGES * MOST_SHARDS);
    const int count = list_candidates(&search, candidates);
    for (int i = 0; i < count; i++) {
        bool has_fit = fits(&search, search.best.fullest_host_bytes);
        if (search.compiled_bytes > (has_fit ? 1 : 4) * COMPILING_BUDGET) break;
        if (!has_fit || candidates[i].least_seconds < WORTHWHILE * search.best.step_seconds)
            try_layout(&search, candidates[i].layout);
    }
    arena_free(&arena);
    return search.best;
}
