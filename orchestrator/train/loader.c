#include "orchestrator/train/loader.h"

#include <inttypes.h>

#include "base/folder.h"

MicroBatches micro_batches_of(const Blueprint *blueprint, Split split, int replica) {
    if (split == SPLIT_TRAIN) return replica_share(blueprint, replica);
    MicroBatches own = {.first = replica, .count = INT64_MAX, .stride = blueprint->layout.replicas};
    own.count = micro_batches_within(own, blueprint_batch(blueprint, split, 1).micro_batches);
    return own;
}

// Sets the loader's samples, repeating the last to fill a model of fixed batch size.
static MicroBatch choose_samples(const Load *load, int64_t index) {
    const Blueprint *blueprint = load->loader->rank->blueprint;
    MicroBatch micro = blueprint_micro_batch(blueprint, &load->batch, index);
    for (int64_t i = 0; i < micro.variant->samples; i++)
        load->loader->samples[i] =
            blueprint_sample_at(blueprint, &load->batch, micro.first + min64(i, micro.samples - 1));
    return micro;
}

// Reads a stream of the chosen samples, if this stage needs it.
static Error *read_stream(const Load *load, MicroBatch micro, int stream) {
    const Rank *rank = load->loader->rank;
    int64_t offset = plan_programs(rank->plan, micro.variant)->stream_offsets[stream];
    if (offset < 0) return NULL;
    dataset_set_step(rank->blueprint->data[load->batch.split], load->batch.step);
    if (micro.variant->rows[stream])
        return dataset_read_padded(rank->blueprint->data[load->batch.split], stream, load->loader->samples,
                                   micro.variant->samples, micro.variant->rows[stream],
                                   mirror_at(load->streams, offset).host);
    return dataset_read(rank->blueprint->data[load->batch.split], stream, load->loader->samples, micro.variant->samples,
                        mirror_at(load->streams, offset).host);
}

// The stage that computes a term counts its items.
static bool counts_term(const Rank *rank, const Variant *variant, const LossTerm *term) {
    const Result *loss = compiled_result(&variant->compiled, RESULT_LOSS, term->index);
    return loss && loss->stage == rank->facts.stage && term_is_counted_from_data(term, &variant->compiled);
}

static const void *values_for(const Load *load, MicroBatch micro, const LossTerm *term, int stream) {
    if (stream < 0 || !term_is_counted_from(term, &micro.variant->compiled, stream)) return NULL;
    return mirror_at(load->streams, plan_programs(load->loader->rank->plan, micro.variant)->stream_offsets[stream])
        .host;
}

// Of the micro-batch that the load's buffer holds. `counts` is by term.
static Error *count_items(const Load *load, MicroBatch micro, double *counts) {
    const Rank *rank = load->loader->rank;
    const Compiled *compiled = &micro.variant->compiled;
    for (int i = 0; i < rank->blueprint->terms.count; i++) {
        const LossTerm *term = &rank->blueprint->terms.items[i];
        if (!counts_term(rank, micro.variant, term)) continue;
        CountedValues values = {.targets = values_for(load, micro, term, term->target),
                                .weights = values_for(load, micro, term, term->weights),
                                .padding_mask = values_for(load, micro, term, term->padding_mask)};
        int64_t negative = term_find_negative_weight(term, compiled, micro.samples, values.weights);
        if (negative >= 0)
            return error_input("the stream \"%s\" weighs the loss, but its %s sample %" PRId64 " has a value below 0",
                               term->spec->weights, split_name(load->batch.split), load->loader->samples[negative]);
        counts[i] = term_count(term, compiled, micro.samples, values);
    }
    return NULL;
}

static bool is_counted_from(const Rank *rank, const Variant *variant, int stream) {
    for (int i = 0; i < rank->blueprint->terms.count; i++) {
        const LossTerm *term = &rank->blueprint->terms.items[i];
        if (term_is_counted_from(term, &variant->compiled, stream) && counts_term(rank, variant, term)) return true;
    }
    return false;
}

static Error *count_micro_batch(const Load *load, int64_t index, double *counts) {
    const Rank *rank = load->loader->rank;
    MicroBatch micro = choose_samples(load, index);
    for (int i = 0; i < rank->job->data.streams.count; i++)
        if (is_counted_from(rank, micro.variant, i)) TRY(read_stream(load, micro, i));
    return count_items(load, micro, counts);
}

// Counts the items of the step's other micro-batches, using this load's buffer before it is filled.
static Error *count_ahead(const Load *load) {
    const Rank *rank = load->loader->rank;
    const MicroBatches range = load->loader->range;
    for (int64_t later = 1; later < micro_batches_within(range, load->batch.micro_batches); later++) {
        Error *error =
            count_micro_batch(load, nth_micro_batch(range, later), &load->counts[later * rank->blueprint->terms.count]);
        TRY(only_failure(error)); // a bad sample is reported by its own micro-batch's load
    }
    return NULL;
}

static bool counts_any_term(const Rank *rank) {
    for (int i = 0; i < rank->blueprint->terms.count; i++)
        if (counts_term(rank, rank->blueprint->variants.items[0], &rank->blueprint->terms.items[i])) return true;
    return false;
}

// On the IO thread.
static Error *load_micro_batch(void *context) {
    Load *load = context;
    const Rank *rank = load->loader->rank;
    blueprint_sort_batch(rank->blueprint, &load->batch, &load->loader->order);
    bool starts_step = load->batch.split == SPLIT_TRAIN && load->index == load->loader->range.first;
    if (starts_step && counts_any_term(rank)) TRY(count_ahead(load));
    MicroBatch micro = choose_samples(load, load->index);
    for (int i = 0; i < rank->job->data.streams.count; i++) TRY(read_stream(load, micro, i));
    return count_items(load, micro, load->counts);
}

// Moves on to the replica's next micro-batch. False if the steps have no more.
static bool find_next(Loader *loader, Batch *batch) {
    const Blueprint *blueprint = loader->rank->blueprint;
    int64_t most_in_a_batch = divide_up(blueprint->samples[loader->split], blueprint->job->batch.micro);
    if (!loader->range.count || loader->range.first >= most_in_a_batch) return false; // this replica never gets any
    while (loader->next_step <= loader->last_step) {
        *batch = blueprint_batch(blueprint, loader->split, loader->next_step);
        if (loader->next_index < min64(nth_micro_batch(loader->range, loader->range.count), batch->micro_batches))
            return true;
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
    dataset_set_threads(rank->blueprint->data[split], rank->facts.threads);
    loader->loads = ARENA_NEW(&rank->arena, Load, loader->depth);
    loader->samples = ARENA_NEW(&rank->arena, int64_t, rank->job->batch.micro);
    int64_t counted = split == SPLIT_TRAIN && counts_any_term(rank) ? loader->range.count : 1;
    loader->order = batch_order_make(rank->blueprint, &rank->arena);
    Mirror ring;
    TRY(mirror_reserve(rank->device, loader->depth * rank->plan->stream_bytes, &ring));
    for (int i = 0; i < loader->depth; i++)
        loader->loads[i] = (Load){.task = {.run = load_micro_batch, .context = &loader->loads[i]},
                                  .loader = loader,
                                  .streams = mirror_at(ring, i * rank->plan->stream_bytes),
                                  .counts = ARENA_NEW(&rank->arena, double, counted * rank->blueprint->terms.count)};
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
