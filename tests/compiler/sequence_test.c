// Sequences, which are resolved when compiling.
#include "tests/support/operator_rows.h"

TestSuite(sequence, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define ABC "float[1] a = {1}, float[1] b = {2}, float[1] c = {3}"

Test(sequence, values) {
    static const OperatorRow rows[] = {
        {X ", int64 i = {-1}", "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, i)", "[2]", "3 6"},
        {X ", int64 n = {2}, int64 i = {1}", "s = SplitToSequence<axis = 1>(x, n) y = SequenceAt(s, i)", "[2,1]",
         "3 6"},
        {X ", int64[2] n = {1, 2}, int64 i = {1}", "s = SplitToSequence<axis = 1>(x, n) y = SequenceAt(s, i)", "[2,2]",
         "2 3 5 6"},
        {X, "s = SplitToSequence(x) t = Identity(s) y = SequenceLength(t)", "[]", "2"},
        {X, "s = SplitToSequence<keepdims = 0>(x) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)", "[3,2]",
         "1 4 2 5 3 6"},
        {ABC ", int64 i = {-1}",
         "s = SequenceConstruct(a, b) t = SequenceInsert(s, c, i) y = ConcatFromSequence<axis = 0>(t)", "[3]", "1 3 2"},
        {ABC ", int64 i = {0}",
         "s = SequenceConstruct(a, b, c) t = SequenceErase(s, i) u = SequenceErase(t) y = ConcatFromSequence<axis = "
         "0>(u)",
         "[1]", "2"},
        {ABC,
         "s = SequenceEmpty() t = SequenceInsert(s, b) u = SequenceInsert(t, a) y = ConcatFromSequence<axis = 0>(u)",
         "[2]", "2 1"},
        {"int64 n = {3}",
         "s = SequenceEmpty<dtype = 7>() t = Loop<body = step (i, go, a) => (go, b) { b = SequenceInsert(a, i) }>(n, , "
         "s) "
         "y = ConcatFromSequence<axis = 0, new_axis = 1>(t)",
         "[3]", "0 1 2"},
        {X ", int64 n = {2}",
         "s = SplitToSequence<keepdims = 0>(x) y = Loop<body = step (i, go) => (go, e) { e = SequenceAt(s, i) }>(n, )",
         "[2,3]", "1 2 3 4 5 6"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(sequence, gradients) {
    static const OperatorRow rows[] = {
        {"float[2,3] x, float[2,1] w, int64 i = {1}", "s = SplitToSequence<axis = 1>(x) t = SequenceErase(s, i) u = "
                                                      "SequenceInsert(t, w) y = ConcatFromSequence<axis = 0>(u)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(sequence, refusals) {
    static const OperatorRow rows[] = {
        {X ", int64 i = {2}", "s = SplitToSequence(x) y = SequenceAt(s, i)",
         .refusal = "position 2 is outside a sequence of 2"},
        {X, "s = SequenceEmpty() y = SequenceErase(s)", .refusal = "outside a sequence of 0"},
        {X, "s = SequenceEmpty() y = ConcatFromSequence<axis = 0>(s)", .refusal = "empty"},
        {X ", float f = {0}", "s = SplitToSequence(x) i = Cast<to = 7>(f) y = SequenceAt(s, i)",
         .refusal = "must be known"},
        {X ", int64 n = {0}", "y = SplitToSequence(x, n)", .refusal = "split is 0"},
        {X ", int64[1] n = {1}", "y = SplitToSequence(x, n)", .refusal = "add up to 1"},
        {X ", int64[2] n = {1, 2}", "y = SplitToSequence(x, n)", .refusal = "a part of 2"},
        {X ", int64 n = {0}", "y = SequenceConstruct(x, n)", .refusal = "both float32 and int64"},
        {X ", float f", "s = SequenceConstruct(x, f) y = ConcatFromSequence<axis = 2, new_axis = 1>(s)",
         .refusal = "cannot join"},
        {X ", int64 n = {1}",
         "s = SplitToSequence(x) t = Loop<body = step (i, go, a) => (go, a) { }>(n, , s) y = SequenceLength(t)",
         .refusal = "only constants"},
        {X, "y = SequenceLength(x)", .refusal = "not a sequence"},
        {X, "s = SplitToSequence(x) y = Shape(s)", .refusal = "is a sequence"},
        {X, "y = SplitToSequence(x)", .refusal = "a sequence is used"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
