// All members go through the matrices in one order, so their messages need no tags to tell them apart.
#include "orchestrator/train/muon.h"

static double work_of(const Weight *weight) {
    double side = (double)min64(weight->shape.dims[0], weight->count / weight->shape.dims[0]);
    return side * (2 * (double)weight->count + side * side);
}

static int by_falling_work(const void *left, const void *right) {
    const Weight *a = *(const Weight *const *)left, *b = *(const Weight *const *)right;
    if (work_of(a) != work_of(b)) return work_of(a) > work_of(b) ? -1 : 1;
    return (int)(a - b);
}

// The largest matrix goes first, and each to the member that has the least work so far.
static void deal_set(Muon *muon, int set, bool divided) {
    Rank *rank = muon->rank;
    const Blueprint *blueprint = rank->blueprint;
    LIST(const Weight *) weights = {0};
    for (const Weight *w = blueprint->weights; w < blueprint->weights + blueprint->weight_count; w++)
        if (weight_is_trained(w) && w->home == rank->facts.stage && w->set == set && w->rule->kind == OPTIMIZER_MUON &&
            weight_is_divided(w) == divided)
            LIST_PUSH(&rank->arena, weights, w);
    if (!weights.count) return;
    qsort(weights.items, (size_t)weights.count, sizeof *weights.items, by_falling_work);
    int members = group_size(divided ? rank->stage : muon->gradients->teams[set].replicas);
    double *work = ARENA_NEW(&rank->arena, double, members);
    for (int i = 0; i < weights.count; i++) {
        int idlest = 0;
        for (int member = 1; member < members; member++)
            if (work[member] < work[idlest]) idlest = member;
        work[idlest] += work_of(weights.items[i]);
        LIST_PUSH(&rank->arena, muon->matrices,
                  (DealtMatrix){.parameter = (int)(weights.items[i] - blueprint->weights), .member = idlest});
    }
}

static const Weight *weight_of(const Muon *muon, const DealtMatrix *matrix) {
    return &muon->rank->blueprint->weights[matrix->parameter];
}

static Group *team_of(const Muon *muon, const DealtMatrix *matrix) {
    const Weight *weight = weight_of(muon, matrix);
    return weight_is_divided(weight) ? muon->rank->stage : muon->gradients->teams[weight->set].replicas;
}

bool muon_is_own(const Muon *muon, const DealtMatrix *matrix) {
    return matrix->member == group_rank(team_of(muon, matrix));
}

Error *muon_open(Muon *muon, const GradientStack *gradients, const Pieces *pieces) {
    *muon = (Muon){.rank = gradients->rank, .gradients = gradients, .pieces = pieces};
    for (int set = 0; set < muon->rank->plan->set_count; set++) deal_set(muon, set, /* divided = */ false);
    deal_set(muon, ORDINARY_SET, /* divided = */ true);
    int messages = 0;
    int64_t floats = 0;
    for (int i = 0; i < muon->matrices.count; i++) {
        DealtMatrix *matrix = &muon->matrices.items[i];
        bool is_own = muon_is_own(muon, matrix);
        messages += is_own ? group_size(team_of(muon, matrix)) : 1;
        matrix->offset = floats;
        if (is_own && weight_is_divided(weight_of(muon, matrix))) floats += weight_of(muon, matrix)->count;
    }
    muon->requests = ARENA_NEW(&muon->rank->arena, Request, messages);
    return mirror_reserve(muon->rank->device, float_bytes(floats), &muon->whole);
}

static void move_divided_matrices(Muon *muon, bool gathers) {
    Rank *rank = muon->rank;
    for (int i = 0; i < muon->matrices.count; i++) {
        const DealtMatrix *matrix = &muon->matrices.items[i];
        const Weight *weight = weight_of(muon, matrix);
        if (!weight_is_divided(weight)) continue;
        DevicePointer own = gradient_stack_place(muon->gradients, matrix->parameter, GRADIENT_DENSE).device;
        Mirror whole = mirror_at(muon->whole, float_bytes(matrix->offset));
        int64_t bytes = muon_is_own(muon, matrix) ? float_bytes(weight->count) : 0;
        int keeper = rank_of(rank->layout, 0, rank->facts.stage) + matrix->member;
        if (gathers) {
            pieces_gather(muon->pieces, matrix->parameter, own, keeper, (Span){.count = weight->count}, whole.host);
            mirror_upload(rank->device, whole, bytes);
        } else {
            device_read(rank->device, whole.host, whole.device, bytes);
            pieces_scatter(muon->pieces, matrix->parameter, own, keeper, whole.host);
        }
    }
}

// One slice of a matrix, on its way between this replica and a peer.
typedef struct Passage {
    Group *team;
    int peer;
    Mirror values;
    int64_t bytes;
} Passage;

typedef void PassageStep(Muon *muon, const Passage *passage);

// Takes `for_own` for each peer's slice of this replica's matrices, and `for_others` for its slice of each other
// matrix. Either may be NULL.
static void for_each_passage(Muon *muon, PassageStep *for_own, PassageStep *for_others) {
    for (int i = 0; i < muon->matrices.count; i++) {
        const DealtMatrix *matrix = &muon->matrices.items[i];
        Group *team = team_of(muon, matrix);
        bool is_own = muon_is_own(muon, matrix);
        PassageStep *step = is_own ? for_own : for_others;
        if (!step || weight_is_divided(weight_of(muon, matrix))) continue;
        for (int member = 0; member < group_size(team); member++) {
            if (member == matrix->member || (!is_own && member != group_rank(team))) continue;
            Span slice = slice_updated_by(muon->rank, muon->gradients->teams, matrix->parameter, member);
            Mirror whole = gradient_stack_place(muon->gradients, matrix->parameter, GRADIENT_DENSE);
            Passage passage = {.team = team,
                               .peer = is_own ? member : matrix->member,
                               .values = mirror_at(whole, float_bytes(slice.first)),
                               .bytes = float_bytes(slice.count)};
            if (slice.count) step(muon, &passage);
        }
    }
}

static void download(Muon *muon, const Passage *p) { mirror_download(muon->rank->device, p->values, p->bytes); }
static void upload(Muon *muon, const Passage *p) { mirror_upload(muon->rank->device, p->values, p->bytes); }

static void start_sending(Muon *muon, const Passage *p) {
    muon->requests[muon->request_count++] = message_start_send(p->team, p->peer, 0, p->values.host, p->bytes);
}

static void start_receiving(Muon *muon, const Passage *p) {
    muon->requests[muon->request_count++] = message_start_receive(p->team, p->peer, 0, p->values.host, p->bytes);
}

static void pass_messages(Muon *muon, PassageStep *for_own, PassageStep *for_others) {
    rank_wait_for_device(muon->rank);
    rank_switch_activity(muon->rank, TIME_COMMUNICATION);
    for_each_passage(muon, for_own, for_others);
    while (muon->request_count) request_wait(&muon->requests[--muon->request_count]);
}

void muon_gather(Muon *muon) {
    if (!muon->matrices.count || !muon->rank->job->parallel.shard_optimizer) return; // or each has all of them
    for_each_passage(muon, NULL, download);
    pass_messages(muon, start_receiving, start_sending);
    for_each_passage(muon, upload, NULL);
    move_divided_matrices(muon, /* gathers = */ true);
}

void muon_scatter(Muon *muon) {
    if (!muon->matrices.count) return;
    for_each_passage(muon, download, NULL);
    pass_messages(muon, start_sending, start_receiving);
    for_each_passage(muon, NULL, upload);
    move_divided_matrices(muon, /* gathers = */ false);
}
