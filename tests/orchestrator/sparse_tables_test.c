// Tables that are updated by the rows that a step reads, against the dense update. An anchor on the table's gradient
// asks for that one.
#include <string.h>

#include "tests/support/runs.h"

TestSuite(sparse_tables, .timeout = 300);

// Few different rows are read, so that each is read by many samples and by both lookups. The second lookup gives its
// rows as negative indices.
static const TestJob CLICKS = {
    "g (int64[N,3] a, int64[N] b) => (y) <float[3500,5] table, float[5,2] w, int64[1] one = {1}, int64 rows = {3500}> {"
    "  first = Gather(table, a)  back = Sub(b, rows)  second = Gather(table, back)"
    "  pooled = ReduceSum<keepdims = 0>(first, one)  both = Mul(pooled, second)  h = Tanh(both)  y = MatMul(h, w) }",
    {{"a", SHAPE(3), .classes = 9}, {"b", .classes = 5}, {"t", SHAPE(2)}},
    "kind = \"mse\"; target = \"t\";",
    .samples = 45};

#define DENSE SET("anchors=({name=\"grad:table\"; kind=\"final\";})")
#define SGD SET("optimizer.kind=sgd") SET("optimizer.lr=0.3")
#define ADAGRAD SET("optimizer.kind=adagrad") SET("optimizer.clip_norm=0.05")

static bool is_sparse(const char *flags) {
    Outcome plan = test_run(1, "tutti plan job.cfg --program%s", flags);
    assert_status(plan, 0);
    return strstr(plan.out, "row gradients") != NULL;
}

Test(sparse_tables, give_the_bits_of_the_dense_update) {
    static const char *const cases[] = {SGD,
                                        ADAGRAD,
                                        SGD SET("batch.lanes=1"),
                                        ADAGRAD SET("batch.lanes=3"),
                                        SGD SET("batch.micro=1") SET("data.drop_last=false"),
                                        SGD SET("batch.micro=16")};
    test_job_files(&CLICKS);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *dense = arena_format(test_arena(), "%s" DENSE " --overwrite", cases[i]);
        cr_assert(is_sparse(cases[i]));
        test_train(1, "dense", dense);
        test_train(1, "sparse", arena_format(test_arena(), "%s --overwrite", cases[i]));
        cr_expect(test_same_training("dense", "sparse"), "%s", cases[i]);
    }
    cr_expect_neq(test_weight("sparse/weights.safetensors", "table").values[0], test_initializer("table").values[0]);
}

Test(sparse_tables, are_the_same_on_every_layout) {
    test_job_files(&CLICKS);
    EXPECT_SAME_ON(ADAGRAD, {3, ""}, {4, SHARDS(2) SLICED}, {2, UNSHARDED}, {4, "", .sharing_ranks = 2}, {4, STAGES(2)},
                   {2, STAGES(2) RECOMPUTE}, {1, SET("parallel.threads=3")});
}

Test(sparse_tables, resume_on_other_layouts) {
    test_job_files(&CLICKS);
    test_train(1, "whole", ADAGRAD);
    test_train(3, "parts", ADAGRAD SET("train.steps=1"));
    test_train(2, "parts", ADAGRAD SET("train.steps=2") UNSHARDED " --resume");
    test_train(4, "parts", ADAGRAD STAGES(2) " --resume");
    cr_expect(test_same_files("whole/weights.safetensors", "parts/weights.safetensors"));
}

Test(sparse_tables, are_dense_where_unread_rows_move) {
    static const char *const cases[] = {"", SGD DENSE, SGD SET("optimizer.momentum=0.9"),
                                        SGD SET("optimizer.weight_decay=0.1"), ADAGRAD SET("optimizer.ema=0.9")};
    test_job_files(&CLICKS);
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_not(is_sparse(cases[i]), "%s", cases[i]);
}

Test(sparse_tables, an_index_outside_the_table_is_named) {
    test_job_files(&CLICKS);
    expect_one_error(test_run(2, "tutti train job.cfg" SGD SET("data.streams.b.shift=9000")), 2, "3500");
}
