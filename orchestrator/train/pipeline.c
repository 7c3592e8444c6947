#include "orchestrator/train/pipeline.h"

#include "comm/liveness.h"

// MPI moves data only while it is called, so transfers are nudged along between launches.
static void poll_transfers(Pipeline *pipeline) {
    static const double POLL_SECONDS = 2e-4;
    Rank *rank = pipeline->rank;
    if (rank->facts.ranks == 1 || clock_seconds() - pipeline->polled_at < POLL_SECONDS) return;
    rank_switch_activity(rank, TIME_COMMUNICATION);
    liveness_poll();
    if (pipeline->gradients) gradient_stack_poll(pipeline->gradients);
    weight_store_poll(pipeline->weights);
    shard_link_poll(&pipeline->shards);
    sliced_weights_poll(&pipeline->sliced);
    for (Direction d = 0; d < DIRECTION_COUNT; d++) {
        channel_poll(&pipeline->inbox[d].channel);
        channel_poll(&pipeline->outbox[d].channel);
    }
    rank_switch_activity(rank, TIME_COMPUTE);
    pipeline->polled_at = rank->activity_began;
}

static void after_launch(void *context, const Launch *launch) {
    Pipeline *pipeline = context;
    trace_launch(pipeline->rank, launch);
    if (pipeline->search) nan_search_check(pipeline->search, pipeline->turn, launch);
    poll_transfers(pipeline);
}

static void before_use(void *context, int slot) {
    const Pipeline *pipeline = context;
    const int parameter = parameter_of_slot(slot);
    if (parameter < pipeline->rank->blueprint->weight_count && slot == variable_slot(parameter))
        weight_store_await(pipeline->weights, parameter);
}

static void on_gradient_done(Pipeline *pipeline, int slot) {
    Rank *rank = pipeline->rank;
    if (!pipeline->turn->is_last || rank->layout.replicas == 1) return;
    rank_switch_activity(rank, TIME_COMMUNICATION);
    gradient_stack_gradient_done(pipeline->gradients, parameter_of_slot(slot), gradient_kind_of_slot(slot));
    rank_switch_activity(rank, TIME_COMPUTE);
}

// An event's operand lies in the frames, or else is a gradient that its kernel wrote straight into the stack.
static Mirror mirror_of(const Pipeline *pipeline, Address address) {
    DevicePointer pointer =
        device_at(pipeline->executors[pipeline->turn->variant->index].slots[address.slot], address.offset);
    Mirror memory = pointer.buffer == pipeline->frames.device.buffer ? pipeline->frames : pipeline->gradients->buffers;
    return mirror_at(memory, pointer.offset - memory.device.offset);
}

static void on_transfer(Pipeline *pipeline, const Event *event, const Address *operands) {
    bool is_between_shards = event->kind == EVENT_SEND || event->kind == EVENT_RECEIVE || event->kind == EVENT_SENT;
    if (is_between_shards && pipeline->turn->is_idle) return; // as the other shards are
    rank_switch_activity(pipeline->rank, TIME_COMMUNICATION);
    Mirror mirrors[MOST_EVENT_OPERANDS] = {mirror_of(pipeline, operands[0])};
    if (event->kind == EVENT_SCATTER_GRADIENT || event->kind == EVENT_GRADIENT_SCATTERED)
        mirrors[1] = mirror_of(pipeline, operands[1]);
    switch (event->kind) {
    case EVENT_SEND: shard_link_send(&pipeline->shards, event, mirrors[0]); break;
    case EVENT_RECEIVE: shard_link_receive(&pipeline->shards, event, mirrors[0]); break;
    case EVENT_SENT: shard_link_finish(&pipeline->shards); break;
    default: sliced_weights_handle(&pipeline->sliced, pipeline->turn, event, mirrors);
    }
    rank_switch_activity(pipeline->rank, TIME_COMPUTE);
}

static void on_event(void *context, const Event *event, const Address *operands) {
    if (event->kind == EVENT_GRADIENT_DONE)
        on_gradient_done(context, (int)operands[0].slot);
    else
        on_transfer(context, event, operands);
}

// Binds the slots that are the same in every turn.
static Error *open_executor(Pipeline *pipeline, const WeightStore *weights, const Variant *variant) {
    const Rank *rank = pipeline->rank;
    Executor *executor = &pipeline->executors[variant->index];
    TRY(executor_open(executor, rank->device, &plan_programs(rank->plan, variant)->executable));
    executor->listener =
        (Listener){.before_use = before_use, .after_launch = after_launch, .on_event = on_event, .context = pipeline};
    executor->slots[SLOT_SCRATCH] = device_at(pipeline->frames.device, rank->plan->frames * rank->plan->frame_bytes);
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        if (variant->mode != MODE_TRAIN) {
            executor->slots[variable_slot(i)] = weight_store_for_evaluation(weights, i);
            continue;
        }
        executor->slots[variable_slot(i)] = weight_store_values(weights, i).device;
        for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
            executor->slots[gradient_slot(i, kind)] = gradient_stack_place(pipeline->gradients, i, kind).device;
    }
    return NULL;
}

static Error *open_mailbox(Mailbox *mailbox, Rank *rank, int peer_stage, Tag tag, int64_t capacity) {
    TRY(mirror_reserve(rank->device, channel_bytes(capacity), &mailbox->buffers));
    mailbox->channel = channel_make(rank->world, rank_on_stage(rank, peer_stage), tag, capacity, mailbox->buffers.host);
    return NULL;
}

Error *pipeline_open(Pipeline *pipeline, const WeightStore *weights, const WeightStore *evaluated,
                     GradientStack *gradients) {
    Rank *rank = weights->rank;
    const StagePlan *plan = rank->plan;
    const Blueprint *blueprint = rank->blueprint;
    *pipeline = (Pipeline){.rank = rank,
                           .weights = weights,
                           .gradients = gradients,
                           .shards = {rank},
                           .executors = ARENA_NEW(&rank->arena, Executor, blueprint->variants.count)};
    TRY(sliced_weights_open(&pipeline->sliced, weights, evaluated, gradients));
    if (rank->layout.shards > 1 || blueprint->slices_weights)
        TRY(mirror_reserve(rank->device, plan->arena_bytes, &pipeline->frames));
    else
        TRY(device_reserve(rank->device, plan->arena_bytes, &pipeline->frames.device));
    for (Direction d = 0; d < DIRECTION_COUNT; d++) {
        int onward = d == TOWARD_LOSS ? 1 : -1;
        Tag tag = d == TOWARD_LOSS ? TAG_ACTIVATIONS : TAG_GRADIENTS;
        TRY(open_mailbox(&pipeline->inbox[d], rank, plan->stage - onward, tag, plan->inbox_bytes[d]));
        TRY(open_mailbox(&pipeline->outbox[d], rank, plan->stage + onward, tag, plan->outbox_bytes[d]));
    }
    for (int i = 0; i < blueprint->variants.count; i++) {
        const Variant *variant = blueprint->variants.items[i];
        TRY(open_executor(pipeline, variant->mode == MODE_TRAIN ? weights : evaluated, variant));
    }
    return NULL;
}

void pipeline_close(Pipeline *pipeline) {
    if (!pipeline->executors) return;
    for (int i = 0; i < pipeline->rank->blueprint->variants.count; i++) executor_close(&pipeline->executors[i]);
}

void pipeline_expect(Pipeline *pipeline, Direction direction, int64_t micro_batches) {
    channel_expect(&pipeline->inbox[direction].channel, micro_batches);
}

void pipeline_flush(Pipeline *pipeline) {
    rank_switch_activity(pipeline->rank, TIME_IDLE);
    for (Direction d = 0; d < DIRECTION_COUNT; d++) channel_flush(&pipeline->outbox[d].channel);
    sliced_weights_flush(&pipeline->sliced);
}

// Where a gradient has nothing to be added to, its kernel writes it straight into the stack.
static void bind_shortcuts(const Pipeline *pipeline, const Turn *turn, DevicePointer *slots) {
    const Stage *stage = plan_programs(pipeline->rank->plan, turn->variant);
    int64_t to_target = gradient_stack_buffer_offset(pipeline->gradients, turn->accumulation.target);
    for (int i = 0; i < stage->shortcuts.count; i++) {
        const Shortcut *shortcut = &stage->shortcuts.items[i];
        if (turn->accumulation.count == 0)
            slots[shortcut->slot] = device_at(slots[shortcut->gradient_slot], to_target);
        else
            slots[shortcut->slot] = device_at(slots[shortcut->fallback.slot], shortcut->fallback.offset);
    }
}

static void run_program(Pipeline *pipeline, const Turn *turn) {
    Rank *rank = pipeline->rank;
    Executor *executor = &pipeline->executors[turn->variant->index];
    executor->slots[SLOT_FRAME] = device_at(pipeline->frames.device, turn->frame * rank->plan->frame_bytes);
    executor->slots[SLOT_SETTINGS] = turn->settings;
    executor->slots[SLOT_STREAMS] = turn->samples;
    executor->slots[SLOT_RESULTS] = turn->results;
    if (turn->phase != PHASE_FORWARD) bind_shortcuts(pipeline, turn, executor->slots);
    rank_switch_activity(rank, TIME_COMPUTE);
    pipeline->turn = turn;
    executor->skips_launches = turn->is_idle;
    executor_run(executor, &plan_programs(rank->plan, turn->variant)->programs[turn->phase]);
    pipeline->turn = NULL;
    weight_store_finish_gathering(pipeline->weights); // before any gradient leaves
    rank_defer_error(rank, device_take_fault(rank->device));
}

static Mirror next_buffer(Mailbox *mailbox) {
    return mirror_at(mailbox->buffers, channel_next_buffer(&mailbox->channel));
}

static void run_between_messages(Pipeline *pipeline, const Turn *turn, Direction direction) {
    Rank *rank = pipeline->rank;
    const Stage *stage = plan_programs(rank->plan, turn->variant);
    DevicePointer *slots = pipeline->executors[turn->variant->index].slots;
    rank_switch_activity(rank, TIME_IDLE);
    Mirror received = next_buffer(&pipeline->inbox[direction]), to_send = next_buffer(&pipeline->outbox[direction]);
    slots[SLOT_INBOX] = received.device;
    slots[SLOT_OUTBOX] = to_send.device;

    mirror_upload(rank->device, received, stage->inbox_bytes[direction]);
    run_program(pipeline, turn);
    mirror_download(rank->device, to_send, stage->outbox_bytes[direction]);
    rank_wait_for_device(rank);

    rank_switch_activity(rank, TIME_COMMUNICATION);
    channel_send(&pipeline->outbox[direction].channel, stage->outbox_bytes[direction]);
    channel_release(&pipeline->inbox[direction].channel);
}

void pipeline_run(Pipeline *pipeline, const Turn *turn) {
    sliced_weights_offer(&pipeline->sliced, turn);
    if (pipeline->rank->layout.stages == 1 || turn->is_idle || turn->phase == PHASE_WEIGHT_GRADIENTS)
        run_program(pipeline, turn);
    else
        run_between_messages(pipeline, turn, turn->phase == PHASE_FORWARD ? TOWARD_LOSS : TOWARD_INPUT);
}
