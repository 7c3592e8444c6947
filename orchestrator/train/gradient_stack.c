#include "orchestrator/train/gradient_stack.h"

enum { ZERO_ELEMENTS = 1 << 16 };

static Mirror element_at(const GradientStack *stack, int buffer, int64_t element) {
    return mirror_at(stack->buffers, gradient_stack_buffer_offset(stack, buffer) + float_bytes(element));
}

// The elements of a buffer that hold what this rank has of a gradient.
static Span held_gradient(const GradientStack *stack, int parameter, GradientKind kind) {
    const StagePlan *plan = stack->rank->plan;
    int64_t set_start = plan->sets[plan->blueprint->weights[parameter].set].first;
    return (Span){set_start + plan->places[parameter].gradient_offsets[kind], held_slice(stack->rank, parameter).count};
}

Mirror gradient_stack_place(const GradientStack *stack, int parameter, GradientKind kind) {
    if (stack->rank->plan->places[parameter].gradient_offsets[kind] < 0) return (Mirror){0};
    return element_at(stack, 0, held_gradient(stack, parameter, kind).first - held_slice(stack->rank, parameter).first);
}

static void add_on_host(void *context, float *sum, const float *a, const float *b, int64_t count) {
    Device *device = context;
    device->ops->add_on_host(device, sum, a, b, count);
}

// The ordinary set is summed by the lane tree. A group of replicas does not hold a run of lanes, so a grouped set has a
// tree of its own, in which each replica's total is one leaf.
static Error *open_set(GradientStack *stack, int index) {
    Rank *rank = stack->rank;
    const Team *team = &stack->teams[index];
    GradientSet *set = &stack->sets[index];
    int size = group_size(team->replicas), local = group_size(team->local);
    LaneTree tree = index == ORDINARY_SET ? rank->blueprint->tree : (LaneTree){.micro_batches = size, .lanes = size};
    set->subtrees = finished_subtrees(tree, group_rank(team->replicas), size);
    set->parcels = ARENA_NEW(&rank->arena, ParcelProgress, team->plan->parcels.count);
    if (!team->plan->elements || rank->blueprint->slices_weights) return NULL;
    set->leaves_early = index == ORDINARY_SET && !team_is_alone(team);

    int64_t *first_lanes = ARENA_NEW(&rank->arena, int64_t, size + 1);
    for (int i = 0; i <= size; i++) first_lanes[i] = first_lane(tree, i, size);
    const Pages *parts = &stack->shared.parts[group_rank(rank->local) - group_rank(team->local)];
    set->host_arrays = ARENA_NEW(&rank->arena, float *, local);
    for (int i = 0; i < local; i++) set->host_arrays[i] = (float *)parts[i].data + team->plan->first;

    ExchangeSpec spec = team_exchange_spec(team);
    spec.first_lanes = first_lanes;
    spec.stacks = set->host_arrays;
    spec.stride = rank->plan->trained_elements;
    spec.add = add_on_host;
    spec.context = rank->device;
    TRY(exchange_open(&spec, &set->exchange));
    set->gathering =
        gathering_make(rank, team, set->exchange, element_at(stack, 0, team->plan->first), set->host_arrays);
    return NULL;
}

static Error *reserve_buffers(GradientStack *stack) {
    Rank *rank = stack->rank;
    int buffers = plan_gradient_buffers(rank->blueprint, rank->facts.replica);
    int64_t bytes = gradient_stack_buffer_offset(stack, buffers);
    TRY(shared_open(&stack->shared, rank->local, bytes));
    TRY(mirror_around(rank->device, stack->shared.parts[group_rank(rank->local)].data, bytes, &stack->buffers));
    return device_reserve(rank->device, float_bytes(ZERO_ELEMENTS), &stack->zeros);
}

Error *gradient_stack_open(GradientStack *stack, Rank *rank, const Team *teams) {
    *stack = (GradientStack){
        .rank = rank, .teams = teams, .sets = ARENA_NEW(&rank->arena, GradientSet, rank->plan->set_count)};
    stack->subtrees = finished_subtrees(rank->blueprint->tree, rank->facts.replica, rank->layout.replicas);
    TRY(group_agree(rank->world, reserve_buffers(stack)));
    for (int i = 0; i < rank->plan->set_count; i++) TRY(group_agree(rank->world, open_set(stack, i)));
    return NULL;
}

void gradient_stack_close(GradientStack *stack) {
    if (!stack->sets) return;
    for (int i = 0; i < stack->rank->plan->set_count; i++) exchange_close(stack->sets[i].exchange);
    shared_close(&stack->shared);
}

// Adds the buffers above `target`, up to `top`, into it. They are added from the top down, as in an Accumulation.
static void collapse(const GradientStack *stack, int target, int top, Span span) {
    for (int buffer = top; buffer > target; buffer--)
        device_add(stack->rank->device, element_at(stack, buffer - 1, span.first).device,
                   element_at(stack, buffer, span.first).device, span.count);
}

void gradient_stack_add_zeros(GradientStack *stack, Accumulation accumulation) {
    Device *device = stack->rank->device;
    Span all = {.count = stack->rank->plan->trained_elements};
    if (accumulation.count == 0) {
        device_fill(device, element_at(stack, accumulation.target, 0).device, 0, all.count);
        return;
    }
    int top = accumulation.target + accumulation.count - 1;
    // An empty lane must really be added, which turns -0 into +0: on another layout, the exchange would add it.
    if (accumulation.starts_lane)
        for (int64_t first = 0; first < all.count; first += ZERO_ELEMENTS)
            device_add(device, element_at(stack, top, first).device, stack->zeros,
                       min64(ZERO_ELEMENTS, all.count - first));
    collapse(stack, accumulation.target, top, all);
}

void gradient_stack_add_slice(GradientStack *stack, int parameter, GradientKind kind, Mirror term,
                              Accumulation accumulation) {
    Device *device = stack->rank->device;
    Span span = held_gradient(stack, parameter, kind);
    if (accumulation.count == 0) {
        device_upload(device, element_at(stack, accumulation.target, span.first).device, term.host,
                      float_bytes(span.count));
        return;
    }
    int top = accumulation.target + accumulation.count - 1;
    mirror_upload(device, term, float_bytes(span.count));
    device_add(device, element_at(stack, top, span.first).device, term.device, span.count);
    collapse(stack, accumulation.target, top, span);
}

static void download_parcel(GradientStack *stack, int set, int parcel) {
    const SetPlan *plan = stack->teams[set].plan;
    Span span = plan->parcels.items[parcel].span;
    for (int buffer = 0; buffer < stack->sets[set].subtrees; buffer++)
        mirror_download(stack->rank->device, element_at(stack, buffer, plan->first + span.first),
                        float_bytes(span.count));
    ParcelProgress *progress = &stack->sets[set].parcels[parcel];
    progress->state = PARCEL_DOWNLOADING;
    progress->downloaded = device_mark(stack->rank->device);
}

void gradient_stack_gradient_done(GradientStack *stack, int parameter, GradientKind kind) {
    const StagePlan *plan = stack->rank->plan;
    const Weight *weight = &plan->blueprint->weights[parameter];
    if (!stack->sets[weight->set].leaves_early) return;
    int parcel = plan->places[parameter].gradient_parcels[kind];
    ParcelProgress *progress = &stack->sets[weight->set].parcels[parcel];
    progress->done_elements += round_up(plan->places[parameter].count, NORM_BLOCK);
    if (progress->done_elements < plan->sets[weight->set].parcels.items[parcel].span.count) return;
    download_parcel(stack, weight->set, parcel);
    gradient_stack_poll(stack);
}

void gradient_stack_poll(GradientStack *stack) {
    for (int i = 0; i < stack->rank->plan->set_count; i++) {
        GradientSet *set = &stack->sets[i];
        if (!set->leaves_early) continue;
        for (int parcel = 0; parcel < stack->teams[i].plan->parcels.count; parcel++) {
            ParcelProgress *progress = &set->parcels[parcel];
            if (progress->state != PARCEL_DOWNLOADING) continue;
            if (!device_has_reached(stack->rank->device, progress->downloaded)) continue;
            progress->state = PARCEL_EXCHANGING;
            reduce_scatter_start(set->exchange, parcel);
        }
        reduce_scatter_poll(set->exchange);
    }
}

static void reduce_scatter_set(GradientStack *stack, int index) {
    Rank *rank = stack->rank;
    const Team *team = &stack->teams[index];
    const SetPlan *plan = team->plan;
    GradientSet *set = &stack->sets[index];
    if (!set->exchange) return;
    if (index != ORDINARY_SET) // a grouped set sends one sum: see open_set
        collapse(stack, set->subtrees - 1, stack->subtrees - 1, (Span){.first = plan->first, .count = plan->elements});
    if (team_is_alone(team)) return;
    for (int i = 0; i < plan->parcels.count; i++)
        if (plan->parcels.items[i].reduces && set->parcels[i].state == PARCEL_FILLING) download_parcel(stack, index, i);
    rank_wait_for_device(rank);
    reduce_scatter_finish(set->exchange);
    for (int i = 0; i < plan->parcels.count; i++) {
        Span slice = team_slice(team, i);
        if (plan->parcels.items[i].reduces)
            mirror_upload(rank->device, element_at(stack, 0, plan->first + slice.first), float_bytes(slice.count));
        set->parcels[i] = (ParcelProgress){.state = PARCEL_FILLING};
    }
}

void gradient_stack_reduce_scatter(GradientStack *stack) {
    for (int i = 0; i < stack->rank->plan->set_count; i++) reduce_scatter_set(stack, i);
}

void gradient_stack_all_gather(GradientStack *stack) {
    for (int i = 0; i < stack->rank->plan->set_count; i++) {
        if (!stack->sets[i].exchange) continue;
        gathering_start(&stack->sets[i].gathering);
        gathering_finish(&stack->sets[i].gathering);
    }
}
