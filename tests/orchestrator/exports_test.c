// Training the model that the user wrote, from the file that an exporter made of it.
#include "tests/support/exports.h"

#include <string.h>

#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(exports, .timeout = 2 * LAUNCH_SECONDS);

#define MSE "kind = \"mse\"; target = \"t\";"
#define ONE_PLAIN_STEP SET("optimizer.kind=sgd") SET("optimizer.lr=0.5") SET("train.steps=1")

// Writes the job's files, and returns its model for the test to mark and then to save.
static Onnx__ModelProto *exported_job(Exporter exporter, const TestJob *job) {
    test_job_files(job);
    return test_exported(exporter, job->model);
}

static void save(const Onnx__ModelProto *proto) { test_message_file("model.onnx", &proto->base); }

static bool has_moved(const char *folder, const char *name) {
    Floats end = test_weight(arena_format(test_arena(), "%s/weights.safetensors", folder), name);
    return test_difference(end.values, test_initializer(name).values, end.count) > 0;
}

// `a` reaches the loss only through nodes 1 and 2.
static const TestJob TWO_IDENTITIES = {
    "m (float[N,3] x) => (float[N,3] y) <float[3,3] a, float[3,3] b>"
    "{ h = MatMul(x, a)  first = Identity(h)  stop_out_0 = Identity(first)  y = MatMul(stop_out_0, b) }",
    {{"x", {1, {3}}}, {"t", {1, {3}}}},
    MSE};

static void mark_as_detach(Onnx__NodeProto *node, char *stack_trace) {
    ANNOTATE(node, "pkg.torch.onnx.class_hierarchy", "['Net', 'aten.detach.default']");
    if (stack_trace) ANNOTATE(node, "pkg.torch.onnx.stack_trace", stack_trace);
}

Test(exports, a_detach_stops_the_gradient_unless_it_is_autograds_own) {
    static const struct {
        Exporter exporter;
        int detaches;
        char *stack_trace;
        bool stops;
    } rows[] = {
        {EXPORTER_DYNAMO, 0, NULL, false},
        {EXPORTER_DYNAMO, 1, NULL, true},
        {EXPORTER_DYNAMO, 1, "detach = torch.ops.aten.detach.default(h)", true},
        {EXPORTER_DYNAMO, 2, "detach = torch.ops.aten.detach.default(h)", false},
        {EXPORTER_DYNAMO, 2, NULL, false},
        {EXPORTER_DYNAMO, 2, "return self.b(h.detach().detach())", true},
        {EXPORTER_JAX2ONNX, 0, NULL, true},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = exported_job(rows[i].exporter, &TWO_IDENTITIES);
        for (int j = 1; j <= rows[i].detaches; j++) mark_as_detach(proto->graph->node[j], rows[i].stack_trace);
        save(proto);
        test_train(1, "run", " --overwrite" ONE_PLAIN_STEP);
        cr_expect_eq(has_moved("run", "a"), !rows[i].stops, "row %d", i);
        cr_expect(has_moved("run", "b"), "row %d", i);
    }
}

Test(exports, a_run_that_trained_past_a_detach_is_told_how_to_go_on) {
    Onnx__ModelProto *proto = exported_job(EXPORTER_DYNAMO, &TWO_IDENTITIES);
    save(proto);
    test_train(1, "whole", "");
    test_train(1, "run", SET("train.steps=2") SET("output.checkpoint_every=2"));
    mark_as_detach(proto->graph->node[1], NULL);
    save(proto);
    expect_one_error(test_run(1, "tutti train job.cfg --resume"), 2, "\"a\"", "model.ignore_detach = true");
    test_train(1, "run", " --resume" SET("model.ignore_detach=true"));
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
}

Test(exports, the_padding_row_alone_gets_no_gradient) {
    enum { ROWS = 4, WIDTH = 3, PADDING = 2 };
    Onnx__ModelProto *proto = exported_job(
        EXPORTER_DYNAMO, &(TestJob){"m (int64[N,5] x) => (float[N,5,3] y) <float[4,3] table> { y = Gather(table, x) }",
                                    {{"x", {1, {5}}, ROWS}, {"t", {2, {5, WIDTH}}}},
                                    MSE});
    save(proto);
    test_train(1, "plain", ONE_PLAIN_STEP);
    ANNOTATE(proto->graph->node[0], "pkg.torch.onnx.fx_node",
             "%e = call_function[target=torch.ops.aten.embedding.default](args = (%p_table, %x, 2), kwargs = {})");
    save(proto);
    test_train(2, "padded", ONE_PLAIN_STEP);
    const float *start = test_initializer("table").values,
                *plain = test_weight("plain/weights.safetensors", "table").values,
                *padded = test_weight("padded/weights.safetensors", "table").values;
    for (int i = 0; i < ROWS * WIDTH; i++) {
        cr_expect_neq(plain[i], start[i]);
        cr_expect_eq(padded[i], i / WIDTH == PADDING ? start[i] : plain[i], "element %d", i);
    }
}

Test(exports, the_dropout_of_attention_is_on) {
    Onnx__ModelProto *proto =
        exported_job(EXPORTER_DYNAMO,
                     &(TestJob){"m (float[N,3] x) => (float[N,3] y) <float[3,3] w, float ratio = {0.5}, bool on = {1}>"
                                "{ h = MatMul(x, w)  y = Dropout(h, ratio, on) }",
                                {{"x", {1, {3}}}, {"t", {1, {3}}}},
                                MSE});
    save(proto);
    test_train(1, "switched", "");
    proto->graph->node[1]->n_input = 2;
    ANNOTATE(proto->graph->node[1], "pkg.torch.onnx.class_hierarchy",
             "['Net', 'aten.scaled_dot_product_attention.default']");
    save(proto);
    cr_expect_null(strstr(test_train(1, "marked", "").err, "warning"));
    cr_expect(test_same_training("switched", "marked"));
}

// Without its producer's name, the file is trained as releases did that knew no literals.
Test(exports, a_literal_stays_and_a_run_that_trained_it_can_go_on) {
    Onnx__ModelProto *proto = exported_job(
        EXPORTER_OTHER,
        &(TestJob){"m (float[N,3] x) => (float[N,3] y) <float[3,3] k, float[3] b, float \"net/Const:0\" = {0.2}>"
                   "{ h = Gemm(x, k, b)  y = Mul(h, \"net/Const:0\") }",
                   {{"x", {1, {3}}}, {"t", {1, {3}}}},
                   MSE});
    save(proto);
    test_train(1, "whole", "");
    test_train(1, "run", SET("train.steps=2") SET("output.checkpoint_every=2"));
    proto->producer_name = "tf2onnx";
    save(proto);
    cr_expect_null(strstr(test_train(1, "fresh", "").err, "warning"));
    cr_expect(has_moved("whole", "net/Const:0") && !has_moved("fresh", "net/Const:0") && has_moved("fresh", "k"));

    expect_one_error(test_run(2, "tutti train job.cfg --resume"), 2, "model.trainable = [\"*\", \"net/Const:0\"]");
    test_train(1, "run", " --resume" SET("model.trainable=[\"*\", \"net/Const:0\"]"));
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
}

static void remove_rules_from(const char *name) {
    char *text = test_read(test_path(name), NULL), *line = strstr(text, "rules = 1;");
    cr_assert_not_null(line);
    memset(line, ' ', strlen("rules = 1;"));
    cr_assert_null(file_write_whole(test_path(name), text, (int64_t)strlen(text)));
}

Test(exports, a_run_that_is_older_than_model_rules_resumes_unaided) {
    Onnx__ModelProto *proto =
        exported_job(EXPORTER_OTHER, &(TestJob){"m (float[N,3] x) => (y) <float[3,3] k, float \"net/Const:0\" = {0.2}>"
                                                "{ h = MatMul(x, k)  y = Mul(h, \"net/Const:0\") }",
                                                {{"x", {1, {3}}}, {"t", {1, {3}}}},
                                                MSE});
    proto->producer_name = "tf2onnx";
    save(proto);
    test_train(1, "whole", SET("model.rules=1"));
    test_train(1, "run", SET("model.rules=1") SET("train.steps=2"));
    remove_rules_from("run/job.cfg");
    assert_status(test_run(1, "tutti verify run"), 0);
    assert_status(test_run(1, "tutti eval run"), 0);
    cr_expect_not_null(strstr(test_train(2, "run", " --resume" SET("train.steps=3")).err, "earlier_rules"));
    test_train(1, "run", " --resume"); // the stored job now lists the key
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
    test_train(1, "run", " --overwrite");
    cr_expect(has_moved("whole", "net/Const:0") && !has_moved("run", "net/Const:0"));
}

// The same file without its marks and its producer's name is trained as the first rules trained it.
Test(exports, the_first_rules_ignore_marks_and_train_literals) {
    static const TestJob job = {
        "m (int64[N,5] x) => (float[N,5,3] y) <float[4,3] table, float[3,3] w, float ratio = {0.5},"
        "  float \"net/Const:0\" = {0.2}>"
        "{ rows = Gather(table, x)  cut = Identity(rows)  kept = Dropout(cut, ratio)  h = MatMul(kept, w)"
        "  y = Mul(h, \"net/Const:0\") }",
        {{"x", {1, {5}}, 4}, {"t", {2, {5, 3}}}},
        MSE};
    static const struct {
        int node;
        char *key, *mark, *producer;
        const char *warning;
    } rows[] = {
        {0, "pkg.torch.onnx.fx_node", "aten.embedding.default](args = (%w, %x, 2)", .warning = "padding row"},
        {1, "pkg.torch.onnx.class_hierarchy", "['aten.detach.default']", .warning = "detach"},
        {2, "pkg.torch.onnx.class_hierarchy", "['aten.scaled_dot_product_attention.default']", .warning = "Dropout"},
        {.producer = "tf2onnx", .warning = "\"net/Const:0\""},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = exported_job(EXPORTER_OTHER, &job);
        save(proto);
        cr_expect_null(strstr(test_train(1, "unmarked", " --overwrite" SET("model.rules=1")).err, "earlier_rules"));
        if (rows[i].key) ANNOTATE(proto->graph->node[rows[i].node], rows[i].key, rows[i].mark);
        if (rows[i].producer) proto->producer_name = rows[i].producer;
        save(proto);
        const char *warning = strstr(test_train(1, "first", " --overwrite" SET("model.rules=1")).err, "earlier_rules");
        cr_expect(warning && strstr(warning, rows[i].warning), "row %d", i);
        cr_expect(test_same_training("first", "unmarked"), "row %d", i);
        test_train(1, "second", " --overwrite");
        cr_expect_not(test_same_training("second", "unmarked"), "row %d", i);
    }
}

Test(exports, buffers_and_loss_weights_are_named_until_they_are_frozen) {
    save(exported_job(
        EXPORTER_TORCHSCRIPT,
        &(TestJob){"m (float[N,3] x, float[N,3] t) => (float y) <float[3,3] k, float[3] w, float[3] center>"
                   "{ c = Sub(x, center)  h = MatMul(c, k)  d = Sub(h, t)  s = Mul(d, d)  l = Mul(w, s)"
                   "  y = ReduceMean<keepdims = 0>(l) }",
                   {{"x", {1, {3}}}, {"t", {1, {3}}}},
                   "kind = \"output\";"}));
    const char *said = test_train(1, "run", "").err;
    cr_expect(strstr(said, "loss_weights") && strstr(said, "likely_buffer"), "%s", said);
    cr_expect(!has_moved("run", "w") && has_moved("run", "k") && has_moved("run", "center"));
    said = test_train(1, "frozen", SET("model.frozen=[\"w\", \"center\"]")).err;
    cr_expect_null(strstr(said, "warning"), "%s", said);
    test_train(1, "asked", SET("model.trainable=[\"*\", \"w\"]"));
    cr_expect(has_moved("asked", "w"));
}

#define KERNEL "{0.3, -0.2, 0.5, 0.1}"
#define BIAS "{0.1, 0.4}"
#define LAYER "half = Constant<value = float {0.5}>()  p = MatMul(x, fc.w_0)  h = Add(p, fc.b_0)  y = Mul(h, half) }"
#define KERNEL_NODE "fc.w_0 = Constant<value = float[2,2] " KERNEL ">() "
#define BIAS_NODE "fc.b_0 = Constant<value = float[2] " BIAS ">() "

Test(exports, weights_in_constant_nodes_train_like_initializers) {
    static const struct {
        Exporter exporter;
        const char *body, *flags;
    } rows[] = {
        {EXPORTER_PADDLE, "{ " KERNEL_NODE BIAS_NODE LAYER, ""},
        {EXPORTER_OTHER, "{ " KERNEL_NODE BIAS_NODE LAYER, ""},
        {EXPORTER_OTHER, "<float[2] fc.b_0 = " BIAS "> { " KERNEL_NODE LAYER,
         SET("model.trainable=[\"*\", \"fc.w_*\"]")},
    };
    test_job_files(&(TestJob){"m (float[N,2] x) => (float[N,2] y) <float[2,2] fc.w_0 = " KERNEL
                              ", float[2] fc.b_0 = " BIAS "> { " LAYER,
                              {{"x", {1, {2}}}, {"t", {1, {2}}}},
                              MSE});
    test_train(1, "plain", "");
    assert_status(test_run(1, "tutti run plain/model.onnx --input x=x.npy --output plain/out"), 0);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        save(test_exported(rows[i].exporter,
                           arena_format(test_arena(), "m (float[N,2] x) => (float[N,2] y) %s", rows[i].body)));
        const char *said = test_train(1, "run", arena_format(test_arena(), " --overwrite%s", rows[i].flags)).err;
        cr_expect_null(strstr(said, "warning"), "row %d: %s", i, said);
        cr_expect(test_same_files("run/weights.safetensors", "plain/weights.safetensors"), "row %d", i);
        assert_status(test_run(1, "tutti run run/model.onnx --input x=x.npy --output out"), 0);
        cr_expect(test_same_files("out/y.npy", "plain/out/y.npy"), "row %d", i);
    }
}
