#include "orchestrator/train/feeder.h"

#include "base/folder.h"
#include "orchestrator/data/shuffle.h"

Route route_of(const Blueprint *blueprint, Split split, int replica, int64_t first_step, int64_t last_step) {
    if (split == SPLIT_EVAL)
        return (Route){1, 1, replica, blueprint_batch(blueprint, split, 1).micro_batches, blueprint->replicas};
    Span share = replica_share(blueprint, replica);
    return (Route){first_step, last_step, share.first, share.first + share.count, 1};
}

int64_t sample_at(const Blueprint *blueprint, const Batch *batch, int64_t position) {
    if (batch->split == SPLIT_EVAL || !blueprint->job->data.shuffle) return position;
    return shuffled_sample(blueprint->job->train.seed, batch->epoch, blueprint->samples[SPLIT_TRAIN], position);
}

// Sets the feeder's samples, repeating the last to fill a model of fixed batch size. Returns their number.
static int64_t choose_samples(const Feeder *feeder, const Batch *batch, MicroBatch micro) {
    const Blueprint *blueprint = feeder->rank->blueprint;
    int64_t count = blueprint->compiled[micro.variant].request.samples;
    for (int64_t i = 0; i < count; i++)
        feeder->samples[i] = sample_at(blueprint, batch, micro.first + min64(i, micro.samples - 1));
    return count;
}

// Those that are scored, among the first `labels` of a target.
static int64_t count_labels(const LossSpec *loss, const StreamUse *use, const void *values, int64_t labels) {
    int64_t scored = 0;
    for (int64_t i = 0; i < labels; i++) {
        if (loss->shift && i % use->positions < loss->shift) continue;
        if (use->dtype != DTYPE_I64 || ((const int64_t *)values)[i] != loss->ignore_index) scored++;
    }
    return scored;
}

// Reads one stream, or all that the stage needs for -1, and counts the labels among them.
static Error *read_streams(const Load *load, int64_t index, int only, int64_t *counted) {
    const Rank *rank = load->feeder->rank;
    const Blueprint *blueprint = rank->blueprint;
    MicroBatch micro = blueprint_micro_batch(blueprint, &load->batch, index);
    int64_t count = choose_samples(load->feeder, &load->batch, micro);
    for (int i = 0; i < rank->job->data.streams.count; i++) {
        int64_t offset = rank->plan->programs[micro.variant].stream_offsets[i];
        if (offset < 0 || (only >= 0 && i != only)) continue;
        void *values = (char *)load->streams + offset;
        TRY(dataset_read(blueprint->data[load->batch.split], i, load->feeder->samples, count, values));
        if (i != blueprint->target || rank->job->loss.kind != LOSS_CROSS_ENTROPY) continue;
        const StreamUse *use = &blueprint->compiled[micro.variant].streams[i];
        *counted += count_labels(&rank->job->loss, use, values, shape_count(use->shape) / count * micro.samples);
    }
    return NULL;
}

static Error *load_micro_batch(void *context) {
    Load *load = context;
    const Route *route = &load->feeder->route;
    const Rank *rank = load->feeder->rank;
    load->counted = load->counted_in_step = 0;
    Error *error = NULL;
    if (load->batch.split == SPLIT_TRAIN && load->index == route->first && rank->job->loss.kind == LOSS_CROSS_ENTROPY)
        for (int64_t later = load->index + 1; later < min64(route->end, load->batch.micro_batches);
             later++) // a bad label's own load will tell
            error = error_first(
                error, only_failure(read_streams(load, later, rank->blueprint->target, &load->counted_in_step)));
    error = error_first(error, read_streams(load, load->index, -1, &load->counted));
    load->counted_in_step += load->counted;
    return error;
}

static void post_next(Feeder *feeder, bool urgent) {
    for (; feeder->next_step <= feeder->route.last_step;
         feeder->next_step++, feeder->next_index = feeder->route.first) {
        Batch batch = blueprint_batch(feeder->rank->blueprint, feeder->split, feeder->next_step);
        if (feeder->next_index >= min64(feeder->route.end, batch.micro_batches)) {
            if (feeder->route.first >=
                divide_up(feeder->rank->blueprint->samples[feeder->split], feeder->rank->job->batch.micro))
                return;
            continue;
        }
        Load *load = &feeder->loads[feeder->posted++ % feeder->depth];
        load->batch = batch;
        load->index = feeder->next_index;
        feeder->next_index += feeder->route.stride;
        background_post(feeder->rank->io, &load->task, urgent);
        return;
    }
}

Error *feeder_open(Feeder *feeder, Rank *rank, Split split) {
    *feeder = (Feeder){rank, split, .depth = prefetch_depth(rank->plan)};
    feeder->loads = ARENA_NEW(&rank->arena, Load, feeder->depth);
    feeder->samples = ARENA_NEW(&rank->arena, int64_t, rank->job->batch.micro);
    TRY(pages_reserve(&feeder->memory, (size_t)(feeder->depth * rank->plan->stream_bytes)));
    for (int i = 0; i < feeder->depth; i++)
        feeder->loads[i] = (Load){{load_micro_batch, &feeder->loads[i]},
                                  feeder,
                                  .streams = (char *)feeder->memory.data + i * rank->plan->stream_bytes};
    return NULL;
}

static void discard_loads(Feeder *feeder) {
    for (; feeder->taken < feeder->posted; feeder->taken++)
        error_free(background_wait(feeder->rank->io, &feeder->loads[feeder->taken % feeder->depth].task));
}

void feeder_close(Feeder *feeder) {
    discard_loads(feeder);
    pages_release(&feeder->memory);
}

void feeder_start(Feeder *feeder, Route route) {
    discard_loads(feeder);
    feeder->route = route;
    feeder->next_step = route.first_step;
    feeder->next_index = route.first;
    for (int i = 0; i < feeder->depth; i++) post_next(feeder, true);
}

const Load *feeder_next(Feeder *feeder) {
    Load *load = &feeder->loads[feeder->taken % feeder->depth];
    Activity before = rank_turn_to(feeder->rank, TIME_DATA);
    rank_note(feeder->rank, background_wait(feeder->rank->io, &load->task));
    rank_turn_to(feeder->rank, before);
    return load;
}

void feeder_release(Feeder *feeder) {
    Activity before = rank_turn_to(feeder->rank, TIME_DATA); // the IO thread may take the core when it wakes
    feeder->taken++;
    post_next(feeder, feeder->taken % max_int(feeder->depth / 3, 1) == 0);
    rank_turn_to(feeder->rank, before);
}
