#include "orchestrator/train/pipeline.h"

#include "comm/liveness.h"
#include "runtime/kernels/accumulate.h"

// MPI moves data only while it is called, so transfers are nudged along between kernels.
static void after_kernel(void *context, const Kernel *kernel, const char *label, void *const *operands) {
    static const double POLL_SECONDS = 2e-4;
    Pipeline *pipeline = context;
    Rank *rank = pipeline->rank;
    trace_kernel(rank, kernel, label, operands);
    if (pipeline->watcher) pipeline->watcher(pipeline->watcher_context, kernel, label, operands);
    bool finishes = kernel->completes && pipeline->finishing;
    if (rank->facts.ranks == 1 || (!finishes && clock_seconds() - pipeline->polled < POLL_SECONDS)) return;
    rank_turn_to(rank, TIME_COMMUNICATION);
    if (finishes) store_gradient_done(pipeline->store, operands[kernel->input_count]);
    liveness_poll();
    store_poll(pipeline->store);
    for (Direction d = 0; d < DIRECTION_COUNT; d++) {
        channel_poll(&pipeline->inbox[d]);
        channel_poll(&pipeline->outbox[d]);
    }
    rank_turn_to(rank, TIME_COMPUTE);
    pipeline->polled = rank->since;
}

static Error *open_executor(Pipeline *pipeline, Variant variant) {
    const Rank *rank = pipeline->rank;
    Executor *executor = &pipeline->executors[variant];
    TRY(executor_open(executor, rank->device, &rank->plan->programs[variant].executable));
    executor->observer = after_kernel;
    executor->observer_context = pipeline;
    executor->slots[SLOT_SETTINGS] = pipeline->settings;
    executor->slots[SLOT_SCRATCH] = (char *)pipeline->arena.data + rank->plan->frames * rank->plan->frame_bytes;
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        executor->slots[variable_slot(i)] =
            (variant < EVAL_FULL ? store_weight : store_weight_for_evaluation)(pipeline->store, i);
        for (GradientTree tree = 0; tree < TREE_COUNT; tree++)
            executor->slots[gradient_slot(i, tree)] = store_gradient(pipeline->store, i, tree);
    }
    return NULL;
}

Error *pipeline_open(Pipeline *pipeline, Rank *rank, Store *store) {
    const StagePlan *plan = rank->plan;
    *pipeline = (Pipeline){rank, store};
    pipeline->settings =
        arena_allocate(&rank->arena, sizeof(StepSettings) + (size_t)rank->job->batch.micro * sizeof(float));
    TRY(pages_reserve(&pipeline->arena, (size_t)plan->arena_bytes));
    for (Direction d = 0; d < DIRECTION_COUNT; d++) {
        int onward = d == TOWARD_LOSS ? 1 : -1, tag = d == TOWARD_LOSS ? TAG_ACTIVATIONS : TAG_GRADIENTS;
        int from = rank_of(rank->blueprint, rank->facts.replica, plan->stage - onward);
        int to = rank_of(rank->blueprint, rank->facts.replica, plan->stage + onward);
        TRY(channel_open(&pipeline->inbox[d], rank->world, from, tag, plan->inbox_bytes[d]));
        TRY(channel_open(&pipeline->outbox[d], rank->world, to, tag, plan->outbox_bytes[d]));
    }
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++)
        if (rank->blueprint->has[variant]) TRY(open_executor(pipeline, variant));
    return NULL;
}

void pipeline_close(Pipeline *pipeline) {
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) executor_close(&pipeline->executors[variant]);
    for (Direction d = 0; d < DIRECTION_COUNT; d++) {
        channel_close(&pipeline->inbox[d]);
        channel_close(&pipeline->outbox[d]);
    }
    pages_release(&pipeline->arena);
}

void pipeline_begin(Pipeline *pipeline, int64_t micro_batches, bool backward) {
    channel_expect(&pipeline->inbox[TOWARD_LOSS], micro_batches);
    if (backward) channel_expect(&pipeline->inbox[TOWARD_INPUT], micro_batches);
}

void pipeline_end(Pipeline *pipeline) {
    rank_turn_to(pipeline->rank, TIME_IDLE);
    for (Direction d = 0; d < DIRECTION_COUNT; d++) channel_flush(&pipeline->outbox[d]);
    pipeline->finishing = false;
}

static void bind_shortcuts(Executor *executor, const Stage *stage, const int64_t *fold) {
    for (int i = 0; i < stage->shortcuts.count; i++) {
        const Shortcut *s = &stage->shortcuts.items[i];
        void *target = fold_target(executor->slots[s->gradient_slot], fold);
        executor->slots[s->slot] =
            fold[FOLD_COUNT] ? (char *)executor->slots[s->fallback.slot] + s->fallback.offset : target;
    }
}

void pipeline_run(Pipeline *pipeline, Variant variant, Phase phase, int frame, void *streams, void *results) {
    Rank *rank = pipeline->rank;
    Executor *executor = &pipeline->executors[variant];
    Direction direction = phase == PHASE_FORWARD ? TOWARD_LOSS : TOWARD_INPUT;
    bool talks = phase != PHASE_WEIGHT_GRADIENTS;
    executor->slots[SLOT_FRAME] = (char *)pipeline->arena.data + frame * rank->plan->frame_bytes;
    executor->slots[SLOT_STREAMS] = streams;
    executor->slots[SLOT_RESULTS] = results;
    if (phase != PHASE_FORWARD) bind_shortcuts(executor, &rank->plan->programs[variant], pipeline->settings->fold);
    if (talks) {
        rank_turn_to(rank, TIME_IDLE);
        executor->slots[SLOT_INBOX] = channel_buffer(&pipeline->inbox[direction]);
        executor->slots[SLOT_OUTBOX] = channel_buffer(&pipeline->outbox[direction]);
    }
    rank_turn_to(rank, TIME_COMPUTE);
    rank_note(rank, executor_run(executor, (int)phase));
    if (!talks) return;
    rank_turn_to(rank, TIME_COMMUNICATION);
    channel_send(&pipeline->outbox[direction], rank->plan->programs[variant].outbox_bytes[direction]);
    channel_release(&pipeline->inbox[direction]);
}
