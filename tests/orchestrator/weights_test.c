// Grouped weights, frozen weights, and where their starting values come from.
#include <math.h>

#include "base/npy.h"
#include "orchestrator/plan/weights.h"
#include "tests/support/runs.h"

TestSuite(weights, .timeout = 600);

#define GROUPED(name, size, stride)                                                                                    \
    SET("model.grouped=({ name = \"" name "\"; size = " #size "; stride = " #stride "; })")
#define TRAINED "run/weights.safetensors"

Test(weights, replicas_fall_into_groups_by_size_and_stride) {
    static const int groups[] = {0, 1, 0, 1, 2, 3, 2, 3}, members[] = {0, 0, 1, 1, 0, 0, 1, 1};
    Grouping grouping = {.size = 2, .stride = 2};
    for (int r = 0; r < COUNT_OF(groups); r++) {
        cr_expect_eq(group_of_replica(grouping, r), groups[r]);
        cr_expect_eq(first_replica_of(grouping, groups[r]) == r, members[r] == 0);
    }
}

// The loss is x w, and replica r of 4 gets x = r + 1, so that is its gradient.
#define ONE_STEP                                                                                                       \
    IN_ORDER SET("batch.global=4") SET("batch.micro=1") SET("train.steps=1") SET("optimizer.kind=sgd")                 \
        SET("optimizer.lr=1") " --overwrite"

static void write_product_job(void) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (loss, y) <float[1] w = {10}> {"
                              "  y = Mul(x, w)  loss = ReduceMean<keepdims = 0>(y) }",
                              {{"x", SHAPE(1)}},
                              "kind = \"output\";"});
    assert_ok(npy_save(test_path("x.npy"), DTYPE_F32, SHAPE(4, 1), (float[]){1, 2, 3, 4}));
    test_save_weight("plain.safetensors", "w", SHAPE(1), (float[]){20});
    test_save_weight("two.safetensors", "w", SHAPE(2, 1), (float[]){30, 40});
}

Test(weights, each_group_descends_along_the_mean_of_its_members) {
    static const struct {
        const char *flags;
        int copies;
        float start[4], gradient[4];
    } cases[] = {
        {GROUPED("w", 2, 2), 2, {10, 10}, {2, 3}},
        {GROUPED("w", 2, 1) SET("model.weights=plain.safetensors") UNSHARDED, 2, {20, 20}, {1.5F, 3.5F}},
        {GROUPED("w", 1, 1), 4, {10, 10, 10, 10}, {1, 2, 3, 4}},
        {GROUPED("w", 4, 1), 1, {10}, {2.5F}},
        {GROUPED("w", 2, 2) SET("model.weights=two.safetensors"), 2, {30, 40}, {2, 3}},
    };
    write_product_job();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_train(4, "run",
                   arena_format(test_arena(), ONE_STEP SET("anchors=({ name = \"grad:w\"; kind = \"all\"; })") " %s",
                                cases[i].flags));
        Floats w = test_weight(TRAINED, "w"), gradient = test_array("run/anchors/grad_w.npy");
        cr_assert(shape_equal(w.shape, SHAPE(cases[i].copies, 1)), "row %d", i);
        cr_assert(shape_equal(gradient.shape, SHAPE(1, cases[i].copies, 1)), "row %d", i);
        double squares = 0;
        for (int g = 0; g < cases[i].copies; g++) {
            cr_expect_eq(w.values[g], cases[i].start[g] - cases[i].gradient[g], "row %d, group %d", i, g);
            cr_expect_eq(gradient.values[g], cases[i].gradient[g], "row %d, group %d", i, g);
            squares += cases[i].gradient[g] * cases[i].gradient[g];
        }
        cr_expect_float_eq(test_metric("run", "grad_norm").items[0], sqrt(squares), 1e-6, "row %d", i);
    }
}

Test(weights, evaluation_and_the_saved_model_use_the_first_copy) {
    write_product_job();
    test_train(4, "run", ONE_STEP GROUPED("w", 2, 2));
    assert_status(test_run(3, "tutti predict job.cfg" GROUPED("w", 2, 2)), 0);
    assert_status(test_run(1, "tutti run run/model.onnx --input x=x-eval.npy --output saved"), 0);
    Floats x = test_array("x-eval.npy"), y = test_array("run/predictions/y.npy");
    double mean = 0;
    for (int i = 0; i < x.count; i++) {
        cr_expect_eq(y.values[i], (10 - 2) * x.values[i]);
        mean += y.values[i] / (double)x.count;
    }
    cr_expect_float_eq(test_metric("run", "eval_loss").items[0], mean, 1e-6);
    cr_expect_eq(test_difference(test_array("saved/y.npy").values, y.values, y.count), 0);
}

// The embedding is tied across the stages as well as grouped.
#define GROUPED_LAMB                                                                                                   \
    SET("model.grouped=({ name = \"embedding\"; size = 2; stride = 2; }, { name = \"w?\"; size = 2; })")               \
    SET("optimizer.kind=lamb") SET("optimizer.clip_norm=0.5") SET("batch.global=12") SET("train.eval_every=3")

Test(weights, groups_give_the_same_bits_with_stages_unsharded_and_resumed) {
    static const TestLayout layouts[] = {{4, GROUPED_LAMB UNSHARDED},
                                         {8, GROUPED_LAMB STAGES(2) SCHEDULE("zero_bubble")},
                                         {8, GROUPED_LAMB STAGES(2) UNSHARDED}};
    test_job_files(&TRANSFORMER);
    test_train(4, "first", GROUPED_LAMB);
    Floats copies = test_weight("first/weights.safetensors", "embedding");
    cr_assert(shape_equal(copies.shape, SHAPE(2, 13, 8)));
    cr_expect_gt(test_difference(copies.values, copies.values + copies.count / 2, copies.count / 2), 0);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        test_train(layouts[i].ranks, "run", arena_format(test_arena(), "--overwrite %s", layouts[i].flags));
        cr_expect(test_same_runs("first", "run"), "row %d", i);
    }
    test_train(8, "resumed", GROUPED_LAMB STAGES(2) SET("train.steps=3"));
    test_train(4, "resumed", GROUPED_LAMB " --resume");
    cr_expect(test_same_runs("first", "resumed"));
}

Test(weights, refusals) {
    static const struct {
        int ranks;
        const char *flags, *words[4];
    } cases[] = {
        {3, GROUPED("w", 2, 1), {"model.grouped", "size 2", "3"}},
        {6, GROUPED("w", 2, 2), {"model.grouped", "stride 2", "6"}},
        {2, GROUPED("v*", 1, 1), {"model.grouped", "\"v*\" matches no weight"}},
        {2, SET("model.grouped=({ name = \"w\"; size = 1; }, { name = \"*\"; size = 2; })"), {"two entries"}},
        {4, GROUPED("w", 1, 1) SET("model.weights=two.safetensors"), {"two.safetensors", "2 copies", "4 groups"}},
        {1, SET("model.weights=two.safetensors"), {"two.safetensors", "[2,1]", "[1]"}},
        {1, SET("model.frozen=[\"w\"]"), {"model.frozen", "nothing to train"}},
        {1, SET("model.trainable=[\"v\"]"), {"model.trainable", "\"v\""}},
    };
    write_product_job();
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error_with(test_run(1,
                                       "tutti plan job.cfg" SET("batch.micro=1") SET("data.drop_last=false")
                                           SET("batch.global=12") " --ranks %d %s",
                                       cases[i].ranks, cases[i].flags),
                              2, cases[i].words);
}

// Only the first of them would be used and saved.
Test(weights, the_copies_of_a_frozen_weight_are_not_dropped_in_silence) {
    test_job_files(&PERCEPTRON);
    test_save_weight("two.safetensors", "b3", SHAPE(2, 3), test_floats(6));
    expect_one_error(test_run(2, "tutti train job.cfg" GROUPED("b3", 1, 1) SET("model.frozen=[\"b3\"]")
                                     SET("model.weights=two.safetensors")),
                     2, "model.grouped", "\"b3\"", "2 copies", "not trained");
}

static bool has_changed(const char *name) {
    Floats start = test_initializer(name);
    return test_difference(test_weight(TRAINED, name).values, start.values, start.count) > 0;
}

Test(weights, frozen_and_unused_ones_are_saved_untouched_even_by_decay) {
    static const char *const choices[] = {SET("model.frozen=[\"a\", \"c*\"]"),
                                          SET("model.trainable=[\"b\", \"unused\"]")};
    test_job_files(&(TestJob){"g (float[N,3] x) => (y) <float[3,3] a, float[3,3] b, float[3,3] c, float[5] unused> {"
                              "  h = MatMul(x, a)  i = MatMul(h, b)  y = MatMul(i, c) }",
                              {{"x", SHAPE(3)}, {"t", SHAPE(3)}},
                              "kind = \"mse\"; target = \"t\";"});
    for (int i = 0; i < COUNT_OF(choices); i++) {
        test_train(4, "run",
                   arena_format(test_arena(), "--overwrite %s" STAGES(2) SET("optimizer.weight_decay=1"), choices[i]));
        cr_expect(has_changed("b") && !has_changed("a") && !has_changed("c") && !has_changed("unused"), "row %d", i);
    }
}
