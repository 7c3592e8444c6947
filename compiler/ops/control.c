// If, Loop and Scan, as calls. A branch is a guarded call; a loop is one call of its body for each trip.
#include <inttypes.h>
#include <xxhash.h>

#include "base/folder.h"
#include "compiler/onnx/import.h"
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { MOST_TRIPS = 1 << 16, DEEPEST_TRIAL = 12 };

static void give(OnnxNode *node, int index, Tensor *result, const Tensor *like) {
    if (index >= node->output_count) return;
    node->outputs[index] = result;
    result->declared = like->declared;
}

// Calls under one node get names of their own: "node/then_branch", "node/7".
static Tensor **call_as(Builder *b, const char *suffix, Graph *callee, const Argument *arguments, int count,
                        Tensor *guard) {
    const char *name = b->origin.name;
    uint64_t id = b->origin.id;
    b->origin.name = arena_format(b->graph->arena, "%s/%s", name, suffix);
    b->origin.site = name;
    b->origin.id = origin_part_id(id, XXH3_64bits(suffix, strlen(suffix)));
    Tensor **results = import_call(b, callee, arguments, count, guard);
    b->origin.name = name;
    b->origin.id = id;
    return results;
}

static Tensor **call_branch(Builder *b, OnnxNode *node, bool which, Tensor *guard) {
    const char *attribute = which ? "then_branch" : "else_branch";
    Graph *callee = NULL;
    builder_check(b, import_subgraph(node, attribute, NULL, 0, &callee));
    REQUIRE(b, callee->outputs.count == node->output_count, "%s has %d outputs, not %d", attribute,
            callee->outputs.count, node->output_count);
    return call_as(b, attribute, callee, NULL, 0, guard);
}

static Tensor *as_guard(Builder *b, Tensor *condition) {
    return emit_cast(b, emit_reshape(b, condition, (Shape){0}), DTYPE_BOOL);
}

static void import_if(Builder *b, OnnxNode *node) {
    Tensor *condition = as_guard(b, onnx_input(node, 0));
    double value;
    if (builder_is_number(b, condition, &value)) {
        onnx_ignore(node, value != 0 ? "else_branch" : "then_branch");
        Tensor **results = call_branch(b, node, value != 0, NULL);
        for (int i = 0; i < node->output_count; i++) give(node, i, results[i], results[i]);
        return;
    }
    Tensor **yes = call_branch(b, node, true, condition), **no = call_branch(b, node, false, MAP(b, NOT, condition));
    for (int i = 0; i < node->output_count; i++) {
        REQUIRE(b, shape_equal(yes[i]->shape, no[i]->shape), "output %d is %s in one branch and %s in the other", i,
                shape_text(yes[i]->shape).chars, shape_text(no[i]->shape).chars);
        give(node, i, MAP(b, WHERE, condition, yes[i], no[i]), yes[i]);
    }
}

// A loop's body. One callee serves every trip, unless the body needs a value that changes, such as the trip's number
// in a shape; then each trip gets its own, with all that is known bound.
typedef struct Loop {
    OnnxNode *node;
    Argument *arguments;
    int count;
    bool each_trip;
    Graph *callee;
    Tensors *scanned; // for each output of the body, its value on each trip
} Loop;

static bool callee_fits(const Loop *loop) {
    for (int i = 0, input = 0; i < loop->count; i++)
        if (!loop->arguments[i].bound &&
            !shape_equal(loop->callee->inputs.items[input++]->shape, loop->arguments[i].tensor->shape))
            return false;
    return true;
}

// Finding out takes a trial, so a faulty body is imported twice for each loop around it. Deep loops get no trial.
static void import_body(Builder *b, Loop *loop) {
    if (!loop->each_trip && loop->node->scope->depth < DEEPEST_TRIAL) {
        if (loop->callee && callee_fits(loop)) return;
        Error *error = import_subgraph(loop->node, "body", loop->arguments, loop->count, &loop->callee);
        if (!error) return;
        builder_check(b, only_failure(error));
        loop->each_trip = true;
    }
    for (int i = 0; i < loop->count; i++)
        loop->arguments[i].bound = loop->arguments[i].tensor->known || loop->arguments[i].tensor->is_sequence;
    builder_check(b, import_subgraph(loop->node, "body", loop->arguments, loop->count, &loop->callee));
}

// `carried_end` counts the body's outputs that are not stacked.
static Tensor **run_trip(Builder *b, Loop *loop, int64_t trip, int carried_end, Tensor *guard) {
    REQUIRE(b, trip < MOST_TRIPS, "it runs more than %d times", MOST_TRIPS);
    import_body(b, loop);
    int outputs = loop->callee->outputs.count;
    REQUIRE(b, outputs >= carried_end, "its body has %d outputs, and %d values are carried", outputs, carried_end);
    Tensor **results =
        call_as(b, arena_format(b->graph->arena, "%" PRId64, trip), loop->callee, loop->arguments, loop->count, guard);
    if (!loop->scanned) loop->scanned = BUILDER_NEW(b, Tensors, outputs);
    for (int i = carried_end; i < outputs; i++) LIST_PUSH(b->graph->arena, loop->scanned[i], results[i]);
    return results;
}

static Tensor *stacked(Builder *b, Loop *loop, int output, int64_t axis, bool reversed) {
    const Tensor *like = loop->callee->outputs.items[output];
    axis = onnx_axis(loop->node, axis, like->shape.rank + 1);
    REQUIRE(b, like->shape.rank < MAX_RANK, "a result would have more than %d dimensions", MAX_RANK);
    if (!loop->scanned) return emit_filled(b, like->dtype, shape_insert(like->shape, axis, 0), 0);
    Tensors trips = loop->scanned[output];
    Tensor *all = emit_stack(b, trips.items, trips.count, axis);
    return reversed ? emit_slice(b, all, axis, trips.count - 1, trips.count, -1) : all;
}

enum { TRIP, CONDITION, FIRST_CARRIED }; // the inputs of Loop, and of its body

static bool may_hold(Builder *b, Tensor *condition) {
    return !condition || !condition->known || builder_number(b, condition, "the condition") != 0;
}

// A condition that only the run knows guards each remaining trip, so no shape may depend on how many there are.
static Tensor *guard_for_trip(Builder *b, const Loop *loop, Tensor *condition, double trips) {
    if (!condition || condition->known) return NULL;
    REQUIRE(b, trips <= MOST_TRIPS,
            "its condition depends on the data or the weights, so it needs a trip count of at most %d", MOST_TRIPS);
    REQUIRE(b, loop->node->output_count <= loop->count - FIRST_CARRIED,
            "its condition depends on the data or the weights, so it cannot have scan outputs");
    return as_guard(b, condition);
}

// A trip that does not run leaves the value as it was.
static Tensor *after_trip(Builder *b, Tensor *guard, Tensor *result, Tensor *before) {
    if (!guard) return result;
    REQUIRE(b, shape_equal(result->shape, before->shape),
            "its condition depends on the data or the weights, so a carried value cannot go from %s to %s",
            shape_text(before->shape).chars, shape_text(result->shape).chars);
    Tensor *either = MAP(b, WHERE, guard, result, before);
    either->declared = result->declared;
    return either;
}

// With its body imported for the first trip.
static Loop start_loop(Builder *b, OnnxNode *node) {
    int count = max_int(node->input_count, FIRST_CARRIED);
    Loop loop = {node, BUILDER_NEW(b, Argument, count), count};
    loop.arguments[TRIP].tensor = emit_integer(b, 0);
    loop.arguments[CONDITION] = (Argument){emit_filled(b, DTYPE_BOOL, (Shape){0}, 1), .bound = true};
    for (int i = FIRST_CARRIED; i < count; i++) loop.arguments[i].tensor = onnx_input_or_sequence(node, i);
    import_body(b, &loop);
    return loop;
}

// The body takes (trip, condition, carried...) and gives (condition, carried..., scanned...).
static void import_loop(Builder *b, OnnxNode *node) {
    Tensor *limit = onnx_optional(node, TRIP), *condition = onnx_optional(node, CONDITION);
    REQUIRE(b, limit || condition, "it has neither a trip count nor a condition");
    double trips = limit ? builder_number(b, limit, "the trip count") : MOST_TRIPS + 1;
    Loop loop = start_loop(b, node);
    Argument *values = loop.arguments + FIRST_CARRIED;
    int carried = loop.count - FIRST_CARRIED;
    if (condition && loop.callee->outputs.count && !loop.callee->outputs.items[0]->known) loop.each_trip = true;
    for (int64_t trip = 0; (double)trip < trips && may_hold(b, condition); trip++) {
        loop.arguments[TRIP].tensor = emit_integer(b, trip);
        Tensor *guard = guard_for_trip(b, &loop, condition, trips);
        Tensor **results = run_trip(b, &loop, trip, 1 + carried, guard);
        if (condition) condition = guard ? after_trip(b, guard, as_guard(b, results[0]), guard) : results[0];
        for (int i = 0; i < carried; i++) values[i].tensor = after_trip(b, guard, results[1 + i], values[i].tensor);
    }
    for (int i = 0; i + 1 < loop.callee->outputs.count && i < node->output_count; i++)
        give(node, i, i < carried ? values[i].tensor : stacked(b, &loop, i + 1, 0, false),
             loop.callee->outputs.items[i + 1]);
}

static int64_t entry(const OnnxNode *node, const char *attribute, int index) {
    Integers list = onnx_ints(node, attribute);
    return index < list.count ? list.items[index] : 0;
}

// The body takes (carried..., one slice of each scanned input) and gives (carried..., scanned...).
static void import_scan(Builder *b, OnnxNode *node) {
    int64_t scans = onnx_required_int(node, "num_scan_inputs"), trips = 0;
    REQUIRE(b, scans >= 1 && scans <= node->input_count, "num_scan_inputs is %" PRId64 " of %d inputs", scans,
            node->input_count);
    int carried = node->input_count - (int)scans;
    onnx_ignore(node, "scan_output_axes"); // these two are read below, where there is an output to scan
    onnx_ignore(node, "scan_output_directions");
    Loop loop = {node, BUILDER_NEW(b, Argument, node->input_count), node->input_count};
    Tensor **by_trip = BUILDER_NEW(b, Tensor *, scans);
    for (int i = 0; i < carried; i++) loop.arguments[i].tensor = onnx_input(node, i);
    for (int i = 0; i < scans; i++) {
        Tensor *x = onnx_input(node, carried + i);
        by_trip[i] = emit_move_axis(b, x, onnx_axis(node, entry(node, "scan_input_axes", i), x->shape.rank), 0);
        REQUIRE(b, !i || tensor_dim(by_trip[i], 0) == trips, "its scanned inputs differ in length");
        trips = tensor_dim(by_trip[i], 0);
    }
    REQUIRE(b, trips > 0, "it scans an empty axis");
    for (int64_t trip = 0; trip < trips; trip++) {
        for (int i = 0; i < scans; i++)
            loop.arguments[carried + i].tensor =
                emit_pick(b, by_trip[i], 0, entry(node, "scan_input_directions", i) ? trips - 1 - trip : trip);
        Tensor **results = run_trip(b, &loop, trip, carried, NULL);
        for (int i = 0; i < carried; i++) loop.arguments[i].tensor = results[i];
    }
    for (int i = 0; i < loop.callee->outputs.count; i++) {
        int scan = i - carried;
        Tensor *result = i < carried ? loop.arguments[i].tensor
                                     : stacked(b, &loop, i, entry(node, "scan_output_axes", scan),
                                               entry(node, "scan_output_directions", scan));
        give(node, i, result, loop.callee->outputs.items[i]);
    }
}

const OnnxOp control_operators[] = {
    {"If", import_if, .keeps_types = true},
    {"Loop", import_loop, .keeps_types = true},
    {"Scan", import_scan, .since = 9, .keeps_types = true},
    {0},
};
