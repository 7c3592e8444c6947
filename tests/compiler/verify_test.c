// The verifier, on a sound graph that is then broken in one way at a time.
#include <string.h>

#include "compiler/ops/call.h"
#include "tests/support/nodes.h"

TestSuite(verify, .timeout = 60);

typedef enum Fault {
    FOREIGN_INPUT,
    UNLISTED_USE,
    STALE_USE,
    REMOVED_PRODUCER,
    WRONG_PRODUCER,
    WRONG_ORDER,
    WRONG_PHASE,
    BROKEN_CONSTRAINT,
    WRONG_SHAPE,
    WRONG_TYPE,
    MISFIT_INPUT,
    WRITTEN_CONSTANT,
    RACE,
    FAULT_COUNT
} Fault;

static const char *const reports[FAULT_COUNT] = {
    [FOREIGN_INPUT] = "node \"first\" (Map): input 0 belongs to another graph",
    [UNLISTED_USE] = "node \"second\" (Map): input 0 does not list this use",
    [STALE_USE] = "node \"first\" (Map): output 0 lists a use that is gone",
    [REMOVED_PRODUCER] = "node \"second\" (Map): input 0 has lost its producer",
    [WRONG_PRODUCER] = "node \"second\" (Map): output 0 names another producer",
    [WRONG_ORDER] = "node \"second\" (Map): input 0 is made later",
    [WRONG_PHASE] = "node \"second\" (Map): input 0 is made in a later phase",
    [BROKEN_CONSTRAINT] = "node \"first\" (Map): it runs before a node that it must follow",
    [WRONG_SHAPE] = "node \"second\" (Map): output 0 is float32[3] but should be float32[2]",
    [WRONG_TYPE] = "node \"second\" (Map): output 0 is bool[2] but should be float32[2]",
    [MISFIT_INPUT] = "node \"second\" (Map): cannot broadcast [2] with [3]",
    [WRITTEN_CONSTANT] = "node \"second\" (Map): output 0 overwrites a constant",
    [RACE] = "node \"first\" overwrites x while node \"third\" reads x",
};

static void build_broken(Builder *b, void *fault) {
    Graph *graph = b->graph;
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2)),
           *constant = emit_constant(b, DTYPE_F32, SHAPE(2), test_floats(2));
    Tensor *h = named("first", MAP(b, NEG, x)), *y = named("second", MAP(b, ADD, h, constant));
    Node *first = h->producer, *second = y->producer;
    named("third", MAP(b, EXP, x));
    assert_ok(graph_verify(graph));
    switch (*(const Fault *)fault) {
    case FOREIGN_INPUT: node_set_input(first, 0, graph_clone_tensor(graph_new(test_arena(), "other", NULL), x)); break;
    case UNLISTED_USE: h->uses.count = 0; break;
    case STALE_USE: second->inputs[0] = x; break;
    case REMOVED_PRODUCER: graph_remove_node(graph, first); break;
    case WRONG_PRODUCER: y->producer = first; break;
    case WRONG_ORDER: graph_move_node(graph, second, first); break;
    case WRONG_PHASE: first->origin.phase = PHASE_BACKWARD; break;
    case BROKEN_CONSTRAINT: LIST_PUSH(test_arena(), first->after, second); break;
    case WRONG_SHAPE: y->shape = SHAPE(3); break;
    case WRONG_TYPE: y->dtype = DTYPE_BOOL; break;
    case MISFIT_INPUT: constant->shape = SHAPE(3); break;
    case WRITTEN_CONSTANT: y->base = constant; break;
    default: h->base = x;
    }
}

static void expect_report(Graph *graph, const char *place, Fault fault) {
    Error *error = graph_verify(graph);
    cr_assert_not_null(error, "it misses: %s", reports[fault]);
    const char *start = arena_format(test_arena(), "%s%s", place, reports[fault]);
    cr_expect(!strncmp(error->message, start, strlen(start)), "%s\nis not %s", error->message, start);
    cr_expect_eq(error->status, STATUS_FAILURE, "it is never the user's mistake");
    error_free(error);
}

BuilderTest(verify, each_fault_is_reported) {
    for (Fault fault = 0; fault < FAULT_COUNT; fault++) {
        start_over(b);
        build_broken(b, &fault);
        expect_report(b->graph, "", fault);
    }
}

BuilderTest(verify, callees_are_checked_too) {
    for (Fault fault = 0; fault < FAULT_COUNT; fault++) {
        start_over(b);
        Graph *callee = callee_new(b, "f", false);
        assert_ok(builder_try(b, callee, build_broken, &fault));
        emit_call(b, callee, NULL, 0, NULL);
        expect_report(b->graph, "in f#1: ", fault);
    }
}
