#include "orchestrator/train/loader.h"

#include <string.h>

#include "base/folder.h"
#include "orchestrator/data/shuffle.h"

MicroBatchRange micro_batches_of(const Blueprint *blueprint, Split split, int replica) {
    if (split == SPLIT_EVAL)
        return (MicroBatchRange){.first = replica,
                                 .end = blueprint_batch(blueprint, split, 1).micro_batches,
                                 .stride = blueprint->layout.replicas};
    Span share = replica_share(blueprint, replica);
    return (MicroBatchRange){.first = share.first, .end = share.first + share.count, .stride = 1};
}

int64_t sample_at(const Blueprint *blueprint, const Batch *batch, int64_t position) {
    if (batch->split == SPLIT_EVAL || !blueprint->job->data.shuffle) return position;
    return shuffled_sample(blueprint->job->train.seed, batch->epoch, blueprint->samples[SPLIT_TRAIN], position);
}

// Sets the loader's samples, repeating the last to fill a model of fixed batch size.
static MicroBatch choose_samples(const Load *load, int64_t index) {
    const Blueprint *blueprint = load->loader->rank->blueprint;
    MicroBatch micro = blueprint_micro_batch(blueprint, &load->batch, index);
    for (int64_t i = 0; i < micro.variant->samples; i++)
        load->loader->samples[i] = sample_at(blueprint, &load->batch, micro.first + min64(i, micro.samples - 1));
    return micro;
}

static bool is_counted_from(const LossTerm *term, int stream) {
    return term_is_counted_from_data(term) && term->target == stream;
}

// Reads a stream of the chosen samples, if this stage needs it, and adds the items that it holds to `counts`.
static Error *read_stream(const Load *load, MicroBatch micro, int stream, int64_t *counts) {
    const Rank *rank = load->loader->rank;
    const LossTerms *terms = &rank->blueprint->terms;
    int64_t offset = plan_programs(rank->plan, micro.variant)->stream_offsets[stream];
    if (offset < 0) return NULL;
    void *values = mirror_at(load->streams, offset).host;
    TRY(dataset_read(rank->blueprint->data[load->batch.split], stream, load->loader->samples, micro.variant->samples,
                     values));
    for (int i = 0; i < terms->count; i++)
        if (is_counted_from(&terms->items[i], stream))
            counts[i] += term_count(&terms->items[i], &micro.variant->compiled, micro.samples, values);
    return NULL;
}

// Counts the items of the step's other micro-batches, using this load's buffer before it is filled.
static Error *count_ahead(const Load *load, int stream) {
    int64_t end = min64(load->loader->range.end, load->batch.micro_batches);
    for (int64_t later = load->index + 1; later < end; later++) {
        Error *error = read_stream(load, choose_samples(load, later), stream, load->counts_in_step);
        TRY(only_failure(error)); // a bad label is reported by its own micro-batch's load
    }
    return NULL;
}

static bool needs_counting_ahead(const Load *load, int stream) {
    if (load->batch.split != SPLIT_TRAIN || load->index != load->loader->range.first) return false;
    const LossTerms *terms = &load->loader->rank->blueprint->terms;
    for (int i = 0; i < terms->count; i++)
        if (is_counted_from(&terms->items[i], stream)) return true;
    return false;
}

// On the IO thread.
static Error *load_micro_batch(void *context) {
    Load *load = context;
    const Rank *rank = load->loader->rank;
    int terms = rank->blueprint->terms.count, streams = rank->job->data.streams.count;
    for (int i = 0; i < terms; i++) load->counts[i] = load->counts_in_step[i] = 0;
    for (int i = 0; i < streams; i++)
        if (needs_counting_ahead(load, i)) TRY(count_ahead(load, i));
    MicroBatch micro = choose_samples(load, load->index);
    for (int i = 0; i < streams; i++) TRY(read_stream(load, micro, i, load->counts));
    for (int i = 0; i < terms; i++) load->counts_in_step[i] += load->counts[i];
    return NULL;
}

// Moves on to the replica's next micro-batch. False if the steps have no more.
static bool find_next(Loader *loader, Batch *batch) {
    const Blueprint *blueprint = loader->rank->blueprint;
    int64_t most_in_a_batch = divide_up(blueprint->samples[loader->split], blueprint->job->batch.micro);
    if (loader->range.first >= most_in_a_batch) return false; // with so few samples, this replica never gets any
    while (loader->next_step <= loader->last_step) {
        *batch = blueprint_batch(blueprint, loader->split, loader->next_step);
        if (loader->next_index < min64(loader->range.end, batch->micro_batches)) return true;
        loader->next_step++;
        loader->next_index = loader->range.first;
    }
    return false;
}

static Load *load_number(const Loader *loader, int64_t number) { return &loader->loads[number % loader->depth]; }

// Posts a load for each buffer that is free. Unless `wakes_thread`, the IO thread may sleep on until more have
// gathered.
static void fill_ring(Loader *loader, bool wakes_thread) {
    while (loader->posted - loader->released < loader->depth) {
        Load *load = load_number(loader, loader->posted);
        if (!device_has_reached(loader->rank->device, load->used)) return;
        if (!find_next(loader, &load->batch)) return;
        load->index = loader->next_index;
        loader->next_index += loader->range.stride;
        loader->posted++;
        background_post(loader->rank->io, &load->task, wakes_thread);
    }
}

Error *loader_open(Loader *loader, Rank *rank, Split split) {
    *loader = (Loader){.rank = rank,
                       .split = split,
                       .range = micro_batches_of(rank->blueprint, split, rank->facts.replica),
                       .depth = prefetch_depth(rank->plan)};
    loader->loads = ARENA_NEW(&rank->arena, Load, loader->depth);
    loader->samples = ARENA_NEW(&rank->arena, int64_t, rank->job->batch.micro);
    Mirror ring;
    TRY(mirror_reserve(rank->device, loader->depth * rank->plan->stream_bytes, &ring));
    for (int i = 0; i < loader->depth; i++)
        loader->loads[i] = (Load){.task = {.run = load_micro_batch, .context = &loader->loads[i]},
                                  .loader = loader,
                                  .streams = mirror_at(ring, i * rank->plan->stream_bytes),
                                  .counts = ARENA_NEW(&rank->arena, int64_t, rank->blueprint->terms.count),
                                  .counts_in_step = ARENA_NEW(&rank->arena, int64_t, rank->blueprint->terms.count)};
    return NULL;
}

static void discard_loads(Loader *loader) {
    for (; loader->released < loader->posted; loader->released++)
        error_free(background_wait(loader->rank->io, &load_number(loader, loader->released)->task));
}

void loader_close(Loader *loader) { discard_loads(loader); }

void loader_start(Loader *loader, int64_t first_step, int64_t last_step) {
    discard_loads(loader);
    loader->next_step = first_step;
    loader->next_index = loader->range.first;
    loader->last_step = last_step;
    fill_ring(loader, true);
}

const Load *loader_peek(Loader *loader) {
    Rank *rank = loader->rank;
    Load *load = load_number(loader, loader->released);
    if (loader->posted == loader->released) { // the host is a whole ring ahead of the device
        device_wait(rank->device, load->used);
        fill_ring(loader, true);
    }
    Activity before = rank_switch_activity(rank, TIME_DATA);
    rank_defer_error(rank, background_wait(rank->io, &load->task));
    rank_switch_activity(rank, before);
    return load;
}

DevicePointer loader_upload(Loader *loader) {
    const Load *load = loader_peek(loader);
    mirror_upload(loader->rank->device, load->streams, loader->rank->plan->stream_bytes);
    return load->streams.device;
}

void loader_release(Loader *loader) {
    Activity before = rank_switch_activity(loader->rank, TIME_DATA); // the IO thread may take the core when it wakes
    load_number(loader, loader->released)->used = device_mark(loader->rank->device);
    loader->released++;
    int loads_per_wake = max_int(loader->depth / 3, 1);
    fill_ring(loader, loader->released % loads_per_wake == 0);
    rank_switch_activity(loader->rank, before);
}
