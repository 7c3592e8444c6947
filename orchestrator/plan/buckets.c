#include "orchestrator/plan/buckets.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/plan/blueprint.h"

enum {
    MOST_COMBINATIONS = 256,
    SMALLEST_CHOSEN = 4, // fewer rows save nothing, and many models cannot take an axis of 1
    SURVEYED_SAMPLES = 1 << 16,
    MOST_CANDIDATES = 256,
};

int buckets_count(const Buckets *buckets) {
    int count = 1;
    for (int axis = 0; axis < buckets->axis_count; axis++) count *= buckets->axes[axis].buckets.count;
    return count;
}

// A combination's digits, from the lowest, are the axes' buckets.
int64_t buckets_size(const Buckets *buckets, int combination, int axis) {
    for (int i = 0; i < axis; i++) combination /= buckets->axes[i].buckets.count;
    return buckets->axes[axis].buckets.items[combination % buckets->axes[axis].buckets.count];
}

int buckets_widen(const Buckets *buckets, int combination, int64_t sample) {
    int digit_worth = 1;
    for (int axis = 0; axis < buckets->axis_count; axis++) {
        int64_t length = dataset_length(buckets->dataset, buckets->axes[axis].stream, sample);
        while (buckets_size(buckets, combination, axis) < length) combination += digit_worth;
        digit_worth *= buckets->axes[axis].buckets.count;
    }
    return combination;
}

void buckets_describe(const Buckets *buckets, Text *text) {
    for (int axis = 0; axis < buckets->axis_count; axis++) {
        if (axis) text_add(text, " by ");
        for (int i = 0; i < buckets->axes[axis].buckets.count; i++)
            text_add(text, "%s%" PRId64, i ? ", " : "", buckets->axes[axis].buckets.items[i]);
    }
}

static int by_size(const void *left, const void *right) {
    const SizedSample *a = left, *b = right;
    if (a->size != b->size) return a->size < b->size ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

// With several axes a sample's size is the sum of its lengths, so the longest axis counts the most.
void buckets_sort(const Buckets *buckets, SizedSample *samples, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        samples[i].size = 0;
        for (int axis = 0; axis < buckets->axis_count; axis++)
            samples[i].size += (double)dataset_length(buckets->dataset, buckets->axes[axis].stream, samples[i].sample);
    }
    qsort(samples, (size_t)count, sizeof *samples, by_size);
}

// As a tournament seeds its players: of 8, they are 0 7 3 4 1 6 2 5. Each aligned pair, four and so on has the same
// sum.
static int64_t seed_at(int64_t place, int64_t seeds) {
    if (seeds == 1) return 0;
    const int64_t partner = seed_at(place / 2, seeds / 2);
    return place % 2 ? seeds - 1 - partner : partner;
}

void buckets_interleave(SizedSample *samples, SizedSample *spare, int64_t count, int64_t micro) {
    const int64_t whole = count / micro;
    int64_t seeds = 1;
    while (seeds < whole) seeds *= 2;
    memcpy(spare, samples, (size_t)count * sizeof *samples);
    for (int64_t place = 0; place < seeds; place++) {
        const int64_t index = seed_at(place, seeds) - (seeds - whole); // the shortest seeds are absent
        if (index < 0) continue;
        memcpy(samples, spare + index * micro, (size_t)micro * sizeof *samples);
        samples += micro;
    }
}

static bool have_equal_lengths(const Dataset *dataset, int one, int other) {
    for (int64_t sample = 0; sample < dataset_samples(dataset); sample++)
        if (dataset_length(dataset, one, sample) != dataset_length(dataset, other, sample)) return false;
    return true;
}

static Error *find_axes(Blueprint *blueprint, Buckets *buckets) {
    const Job *job = blueprint->job;
    buckets->axis_of_stream = ARENA_NEW(&blueprint->arena, int, job->data.streams.count);
    for (int i = 0; i < job->data.streams.count; i++) {
        buckets->axis_of_stream[i] = -1;
        if (!job->data.streams.items[i].lengths || !dataset_has_lengths(buckets->dataset, i)) continue;
        int axis = 0;
        while (axis < buckets->axis_count && !have_equal_lengths(buckets->dataset, buckets->axes[axis].stream, i))
            axis++;
        if (axis == MOST_LENGTH_AXES)
            return job_error(job, "data.streams", "the streams have more than %d different kinds of lengths",
                             MOST_LENGTH_AXES);
        if (axis == buckets->axis_count) buckets->axes[buckets->axis_count++].stream = i;
        buckets->axis_of_stream[i] = axis;
    }
    for (int i = 0; i < job->data.streams.count; i++) {
        const char *like = job->data.streams.items[i].like;
        if (!like || !dataset_has_lengths(buckets->dataset, i)) continue;
        if (job_stream(job, like) < 0)
            return job_error(job, "model.outputs",
                             "they need \"%s\" but not \"%s\", which it is like; make it like a stream that they need",
                             job->data.streams.items[i].name, like);
        buckets->axis_of_stream[i] = buckets->axis_of_stream[job_stream(job, like)];
    }
    return NULL;
}

// The rows of an input of this axis that the model leaves no room to change, or 0.
static int64_t fixed_rows(const Blueprint *blueprint, const Buckets *buckets, int axis) {
    for (int i = 0; i < blueprint->job->data.streams.count; i++) {
        int input = model_input(&blueprint->model, blueprint->job->data.streams.items[i].name);
        DType dtype;
        Shape row;
        if (buckets->axis_of_stream[i] != axis || input < 0 || !dataset_stored_as(buckets->dataset, i, &dtype, &row))
            continue;
        const ModelInput *declared = &blueprint->model.inputs.items[input];
        if (!declared->has_shape || !declared->shape.rank || !shape_is_valid(shape_remove(declared->shape, 0)))
            continue;
        return max64(shape_count(shape_remove(declared->shape, 0)) / shape_count(row), 1);
    }
    return 0;
}

static int64_t longest_sample(const Buckets *buckets, int axis) {
    int64_t longest = 0;
    for (int64_t sample = 1; sample < dataset_samples(buckets->dataset); sample++)
        if (dataset_length(buckets->dataset, buckets->axes[axis].stream, sample) >
            dataset_length(buckets->dataset, buckets->axes[axis].stream, longest))
            longest = sample;
    return longest;
}

typedef LIST(int64_t) Lengths;

// Goes through the first steps, or the first of the eval samples, and lists the rows that each micro-batch needs.
static Lengths survey_micro_batches(const Blueprint *blueprint, Split split, const Buckets *buckets, int axis,
                                    Arena *arena) {
    const Job *job = blueprint->job;
    int64_t sorted_together = split == SPLIT_TRAIN ? job->batch.global : job->batch.micro;
    int64_t count = min64(blueprint->samples[split], round_up(SURVEYED_SAMPLES, sorted_together));
    SizedSample *samples = ARENA_NEW(arena, SizedSample, count);
    Batch first_epoch = {.split = split};
    for (int64_t i = 0; i < count; i++)
        samples[i] = (SizedSample){.sample = blueprint_sample_at(blueprint, &first_epoch, i), .position = i};
    for (int64_t first = 0; first < count; first += sorted_together)
        buckets_sort(buckets, samples + first, min64(sorted_together, count - first));
    Lengths needs = {0};
    for (int64_t i = 0; i < count; i++) {
        if (i % job->batch.micro == 0) LIST_PUSH(arena, needs, 0);
        needs.items[needs.count - 1] =
            max64(needs.items[needs.count - 1],
                  dataset_length(buckets->dataset, buckets->axes[axis].stream, samples[i].sample));
    }
    return needs;
}

static int ascending(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    if (a == b) return 0;
    return a < b ? -1 : 1;
}

// A size that a bucket might have, and how many of the surveyed micro-batches it holds.
typedef struct Candidate {
    int64_t size, holds;
} Candidate;
typedef LIST(Candidate) Candidates;

// After a first one that holds nothing, evenly spaced among the needs. The last is the longest sample's.
static Candidates list_candidates(Lengths needs, int64_t least, int64_t longest, Arena *arena) {
    assert(needs.items);
    qsort(needs.items, (size_t)needs.count, sizeof *needs.items, ascending);
    Candidates candidates = {0};
    LIST_PUSH(arena, candidates, (Candidate){0});
    int64_t spacing = divide_up(needs.count, MOST_CANDIDATES);
    for (int i = 0; i < needs.count; i++) {
        int64_t size = max64(needs.items[i], least);
        bool ends_ties = i + 1 == needs.count || needs.items[i + 1] > size;
        if (ends_ties && size < longest && i + 1 - candidates.items[candidates.count - 1].holds >= spacing)
            LIST_PUSH(arena, candidates, (Candidate){.size = size, .holds = i + 1});
    }
    LIST_PUSH(arena, candidates, (Candidate){.size = longest, .holds = needs.count});
    return candidates;
}

// At most `most` sizes, with which the micro-batches have the fewest rows in all. By dynamic programming: rows[k][j] is
// the fewest for those that candidate j holds, with k buckets of which j is the largest; and before[k][j] is the next
// largest.
static Lengths best_sizes(Candidates candidates, int most, Arena *arena) {
    int count = candidates.count;
    double *rows = ARENA_NEW(arena, double, (most + 1) * count);
    int *before = ARENA_NEW(arena, int, (most + 1) * count);
    for (int j = 1; j < count; j++) rows[j] = INFINITY;
    for (int k = 1; k <= most; k++) {
        for (int j = 1; j < count; j++) {
            rows[k * count + j] = INFINITY;
            for (int i = 0; i < j; i++) {
                double own =
                    (double)(candidates.items[j].holds - candidates.items[i].holds) * (double)candidates.items[j].size;
                if (rows[(k - 1) * count + i] + own >= rows[k * count + j]) continue;
                rows[k * count + j] = rows[(k - 1) * count + i] + own;
                before[k * count + j] = i;
            }
        }
    }
    Lengths sizes = {0};
    for (int k = most, j = count - 1; j > 0; j = before[k * count + j], k--)
        LIST_PUSH(arena, sizes, candidates.items[j].size);
    qsort(sizes.items, (size_t)sizes.count, sizeof *sizes.items, ascending);
    return sizes;
}

static void choose_from_data(Blueprint *blueprint, Split split, Buckets *buckets, int axis, int64_t longest) {
    static const int most_by_axes[MOST_LENGTH_AXES + 1] = {[1] = 8, [2] = 4, [3] = 2, [4] = 2};
    int64_t least = SMALLEST_CHOSEN;
    for (int i = 0; i < blueprint->terms.count; i++) least = max64(least, blueprint->terms.items[i].spec->shift + 1);
    Arena arena = {0};
    Candidates candidates = list_candidates(survey_micro_batches(blueprint, split, buckets, axis, &arena), least,
                                            max64(longest, 1), &arena);
    Lengths sizes = best_sizes(candidates, most_by_axes[buckets->axis_count], &arena);
    for (int i = 0; i < sizes.count; i++) LIST_PUSH(&blueprint->arena, buckets->axes[axis].buckets, sizes.items[i]);
    arena_free(&arena);
}

static Error *size_axis(Blueprint *blueprint, Split split, Buckets *buckets, int index) {
    const Job *job = blueprint->job;
    LengthAxis *axis = &buckets->axes[index];
    const char *name = job->data.streams.items[axis->stream].name;
    int64_t sample = longest_sample(buckets, index), longest = dataset_length(buckets->dataset, axis->stream, sample),
            fixed = fixed_rows(blueprint, buckets, index);
    axis->is_fixed = fixed > 0;
    if (fixed && longest > fixed)
        return job_error(job, "model.file",
                         "%s sample %" PRId64 " of \"%s\" has %" PRId64 " rows, but the model takes only %" PRId64
                         "; export it with that axis dynamic",
                         split_name(split), sample, name, longest, fixed);
    if (fixed) {
        LIST_PUSH(&blueprint->arena, axis->buckets, fixed);
        return NULL;
    }
    if (!job->data.buckets.count) {
        choose_from_data(blueprint, split, buckets, index, longest);
        return NULL;
    }
    for (int i = 0; i < job->data.buckets.count; i++) {
        LIST_PUSH(&blueprint->arena, axis->buckets, (int64_t)job->data.buckets.items[i]);
        if (axis->buckets.items[i] >= longest) return NULL;
    }
    return job_error(job, "data.buckets",
                     "the largest is %" PRId64 ", but %s sample %" PRId64 " of \"%s\" has %" PRId64
                     " rows; add a bucket that holds it, or remove the key",
                     axis->buckets.items[axis->buckets.count - 1], split_name(split), sample, name, longest);
}

Error *buckets_choose(Blueprint *blueprint, Split split, Buckets *buckets) {
    *buckets = (Buckets){.dataset = blueprint->data[split]};
    TRY(find_axes(blueprint, buckets));
    double combinations = 1;
    for (int axis = 0; axis < buckets->axis_count; axis++) {
        TRY(size_axis(blueprint, split, buckets, axis));
        combinations *= buckets->axes[axis].buckets.count;
    }
    if (combinations <= MOST_COMBINATIONS) return NULL;
    return job_error(blueprint->job, "data.buckets",
                     "they make %.0f sizes of micro-batch, each of which is compiled, and the most is %d; give fewer",
                     combinations, MOST_COMBINATIONS);
}
