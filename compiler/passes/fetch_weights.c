// parallel.shard_weights, under which a replica has only a slice of each weight and of its gradient.
//
// A program fetches a weight into its own memory for as long as it needs it, and scatters each gradient to the slices'
// owners. Both take two events, one to start and one to wait, and the rank computes in between.
#include "compiler/graph/alias.h"
#include "compiler/graph/clone.h"
#include "compiler/ops/events.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

// A transfer of this many elements takes long enough to be worth hiding.
enum { LARGE = 1 << 16 };

typedef struct Fetched {
    Tensor *weight; // NULL until this phase needs it
    int64_t when;   // Fetching.elements, as of its last use
} Fetched;

typedef struct Scattering {
    Event event;
    Tensor *gradient, *slices;
} Scattering;

typedef struct Fetching {
    Builder *b;
    const StageOptions *options;
    Stage *stage;
    Fetched *fetched; // by parameter
    int64_t elements; // of all the fetches so far
    Node *early;      // fetches start before this node: the last one to need a large weight, or the phase's first
    LIST(Scattering) under_way;
    Nodes unscattered; // Accumulate nodes that wait for their turn
} Fetching;

// A weight that is needed again much later, as a tied table is, is fetched again.
static Tensor *fetch(Fetching *work, Node *reader, const Tensor *variable) {
    enum { MOST_IN_BETWEEN = 2 }; // times its own size
    Builder *b = work->b;
    Fetched *fetched = &work->fetched[variable->index];
    int64_t count = tensor_count(variable);
    if (!fetched->weight || work->elements - fetched->when > MOST_IN_BETWEEN * max64(count, LARGE)) {
        Event event = {EVENT_FETCH_WEIGHT, variable->index, view_bytes(&variable->view)};
        b->before = work->early;
        Tensor *room = emit_event(b, event, NULL, 0, &variable->view);
        LIST_PUSH(&work->stage->executable.arena, work->stage->fetches[reader->origin.phase], variable->index);
        b->before = reader;
        event.kind = EVENT_WEIGHT_FETCHED;
        fetched->weight = emit_event(b, event, &room, 1, &variable->view);
        fetched->weight->base = room;
        fetched->weight->name = variable->name;
        work->elements += count;
    }
    fetched->when = work->elements;
    return fetched->weight;
}

static void read_fetched_weights(Fetching *work, Node *node) {
    Builder *b = work->b;
    int64_t before = work->elements;
    for (int i = 0; i < node->input_count; i++) {
        Tensor *variable = tensor_viewed(node->inputs[i]);
        if (variable->kind != TENSOR_VARIABLE || !work->options->sliced[variable->index]) continue;
        Clones clones = {0};
        clone_set(b, &clones, variable, fetch(work, node, variable));
        Nodes views = views_behind(b, node->inputs[i]);
        for (int j = views.count - 1; j >= 0; j--) emit_clone(b, &clones, views.items[j]);
        node_set_input(node, i, clone_of(&clones, node->inputs[i]));
    }
    if (work->elements - before >= LARGE) work->early = node;
}

static void finish_scattering(Fetching *work) {
    for (int i = 0; i < work->under_way.count; i++) {
        Scattering *scattering = &work->under_way.items[i];
        scattering->event.kind = EVENT_GRADIENT_SCATTERED;
        emit_event(work->b, scattering->event, TENSORS(scattering->gradient, scattering->slices), NULL);
    }
    work->under_way.count = 0;
}

// In place of an Accumulate. Transfers end when the next large one starts.
static void scatter(Fetching *work, Node *accumulate, Phase phase) {
    Builder *b = work->b;
    Tensor *gradient = accumulate->inputs[0];
    if (tensor_viewed(gradient)->kind != TENSOR_ACTIVATION)
        gradient = MAP(b, COPY, gradient); // which the host can reach
    if (tensor_count(gradient) >= LARGE) finish_scattering(work);
    int replicas = work->options->replicas, slot = (int)accumulate->outputs[0]->address.slot;
    View slices = view_row_major(DTYPE_F32, SHAPE(replicas - 1, longest_slice(tensor_count(gradient), replicas)));
    Event event = {EVENT_SCATTER_GRADIENT, slot, view_bytes(&gradient->view)};
    LIST_PUSH(b->scratch, work->under_way, (Scattering){event, gradient, emit_event(b, event, &gradient, 1, &slices)});
    LIST_PUSH(&work->stage->executable.arena, work->stage->scatters[phase], slot);
}

// Which of the waiting gradients is to be scattered now, or -1.
static int next_to_scatter(const Fetching *work, Phase phase) {
    if (!work->options->scatter_order) return work->unscattered.count - 1;
    const Indices order = work->options->scatter_order[phase];
    const int done = work->stage->scatters[phase].count;
    for (int i = 0; i < work->unscattered.count && done < order.count; i++)
        if (work->unscattered.items[i]->outputs[0]->address.slot == order.items[done]) return i;
    return -1;
}

static void scatter_in_order(Fetching *work, Phase phase) {
    while (work->unscattered.count) {
        const int next = next_to_scatter(work, phase);
        if (next < 0) return;
        scatter(work, work->unscattered.items[next], phase);
        work->unscattered.items[next] = work->unscattered.items[--work->unscattered.count];
    }
}

static void start_phase(Fetching *work, Node *first, int parameters) {
    work->b->before = first;
    finish_scattering(work); // with the origin of the last phase's last node
    work->fetched = SCRATCH_NEW(work->b, Fetched, parameters);
    work->early = first;
}

// The nodes are in their final order.
void fetch_weights(Builder *b, void *stage_work) {
    const StageWork *stage = stage_work;
    if (!stage->options.sliced) return;
    Fetching work = {.b = b, .options = &stage->options, .stage = stage->stage};
    Nodes accumulates = {0};
    FOR_NODES (node, b->graph) {
        if (!work.early || node->origin.phase != work.early->origin.phase)
            start_phase(&work, node, stage->compiled->model->parameters.count);
        builder_stand_before(b, node);
        b->guard = NULL;
        if (node_has_kernel(node)) read_fetched_weights(&work, node);
        if (node->op == &op_accumulate) {
            LIST_PUSH(b->scratch, accumulates, node);
            LIST_PUSH(b->scratch, work.unscattered, node);
        }
        scatter_in_order(&work, node->origin.phase);
    }
    b->before = NULL;
    finish_scattering(&work);
    for (int i = 0; i < accumulates.count; i++) graph_remove_node(b->graph, accumulates.items[i]);
    remove_dead_nodes(b, NULL);
}
