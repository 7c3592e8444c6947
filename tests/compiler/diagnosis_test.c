// What exporters do to a model: which initializers are weights, which were merged, and what is reported.
#include "compiler/onnx/diagnosis.h"

#include <string.h>

#include "tests/support/exports.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(diagnosis, .timeout = 30);

static Model opened(const Onnx__ModelProto *proto) {
    Model model;
    assert_ok(model_open(test_message_file("model.onnx", &proto->base), &model));
    return model;
}

static const char *parameter_names(const Model *model) {
    const char *names = "";
    for (int i = 0; i < model->parameters.count; i++)
        names = arena_format(test_arena(), "%s%s%s", names, i ? " " : "", model->parameters.items[i].name);
    return names;
}

static void expect_parameters(const Onnx__ModelProto *proto, const char *expected, int row) {
    Model model = opened(proto);
    cr_expect_str_eq(parameter_names(&model), expected, "row %d: \"%s\"", row, parameter_names(&model));
    model_close(&model);
}

Test(diagnosis, constants_are_told_from_weights) {
    static const struct {
        Exporter exporter;
        const char *type, *name, *values, *node;
        bool is_weight;
    } rows[] = {
        {EXPORTER_OTHER, "float[2]", "scales", "= {1, 2}", "Resize(x, , %s)"},
        {EXPORTER_OTHER, "float", "ratio", "= {0.1}", "Dropout(x, %s)"},
        {EXPORTER_OTHER, "float", "temperature", "= {1}", "Mul(x, %s)", true},
        {EXPORTER_OTHER, "float[1,1,4]", "cls_token", "= {0, 0, 0, 0}", "Add(x, %s)", true},
        {EXPORTER_OTHER, "float[3,3]", "positions", "", "Add(x, %s)", true},
        {EXPORTER_OTHER, "float[3,3]", "mixing", "= {1, 0, 0, 0, 1, 0, 0, 0, 1}", "MatMul(x, %s)", true},
        {EXPORTER_OTHER, "float[2]", "prior.bias", "= {0, -4.6}", "Add(x, %s)", true},
        {EXPORTER_TORCHSCRIPT, "float[1,3,3]", "attn.bias", "= {1, 0, 0, 1, 1, 0, 1, 1, 1}", "Mul(x, %s)"},
        {EXPORTER_TORCHSCRIPT, "float[2,2]", "future", "= {0, -inf, 0, 0}", "Add(x, %s)"},
        {EXPORTER_TORCHSCRIPT, "float[4]", "window", "= {0, -1e9, 0, 0}", "Add(x, %s)"},
        {EXPORTER_TORCHSCRIPT, "float[2,1,4]", "pe", "= {0, 1, 0, 1, 0.84147, 0.5403, 0.01, 1}", "Add(x, %s)"},
        {EXPORTER_TORCHSCRIPT, "float[4]", "onnx::MatMul_7", "= {1, 0.1, 0.01, 0.001}", "MatMul(x, %s)"},
        {EXPORTER_TORCHSCRIPT, "float[2,1]", "onnx::Mul_7", "= {1, 1}", "Mul(x, %s)", true}, // GroupNorm's scale
        {EXPORTER_DYNAMO, "float[1]", "val_3", "= {0.35}", "Mul(x, %s)"},
        {EXPORTER_DYNAMO, "float[2,2]", "val_3", "= {0, 0, 0, 0}", "MatMul(x, %s)", true}, // LoRA's B
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *node = rows[i].node, *slot = strstr(node, "%s");
        const char *text =
            arena_format(test_arena(), "m (float[N,2] x) => (y) <%s \"%s\" %s> { y = %.*s\"%s\") }", rows[i].type,
                         rows[i].name, rows[i].values, (int)(slot - node), node, rows[i].name);
        expect_parameters(test_exported(rows[i].exporter, text), rows[i].is_weight ? rows[i].name : "", i);
    }
}

Test(diagnosis, each_reading_of_an_initializer_is_noted) {
    static const struct {
        const char *nodes;
        unsigned readings;
        bool is_unread;
    } rows[] = {
        {"y = Neg(x)", .is_unread = true},
        {"y = Add(x, w)", 0},
        {"y = Frobnicate(x, w)", 0},
        {"y = LSTM(x, x, x, w)", READ_AS_MATRIX},
        {"y = LSTM(x, x, x, , , w)", 0},
        {"e = Gather(w, x) y = MatMul(e, w)", READ_AS_TABLE | READ_AS_MATRIX},
        {"y = BatchNormalization(x, x, x, x, w)", READ_AS_STATISTIC},
        {"same = Identity(w) y = Range(x, x, same)", READ_AS_SETTING},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Model model = opened(
            test_model_parse(arena_format(test_arena(), "m (float[N,2] x) => (y) <float[2] w> { %s }", rows[i].nodes)));
        const Initializer *w = table_get(&model.clues.initializers, "w");
        cr_expect_eq(w->readings, rows[i].readings, "%s gives %u", rows[i].nodes, w->readings);
        cr_expect_eq(w->is_read, !rows[i].is_unread, "%s", rows[i].nodes);
        model_close(&model);
    }
}

Test(diagnosis, the_record_of_dynamo_decides) {
    Onnx__ModelProto *proto =
        test_exported(EXPORTER_DYNAMO, "m (float[N,2] x) => (y) <float scale = {1}, float[2] mean, float val_1 = {2},"
                                       "float[2,2] val_2> { a = Sum(x, scale, mean, val_1) y = MatMul(a, val_2) }");
    Onnx__GraphProto *graph = proto->graph;
    ANNOTATE(graph, "pkg.torch.export.ExportedProgram.graph_signature",
             "\n# inputs\np_scale: PARAMETER target='scale'\np_t: PARAMETER target='t'\n"
             "b_mean: BUFFER target='mean' persistent=True\nx: USER_INPUT\n\n# outputs\ny: USER_OUTPUT\n");
    Onnx__ValueInfoProto infos[2] = {ONNX__VALUE_INFO_PROTO__INIT, ONNX__VALUE_INFO_PROTO__INIT};
    infos[0].name = "val_1";
    infos[1].name = "val_2";
    ANNOTATE(&infos[0], "pkg.onnxscript.optimizer.folded_from", "['t']");
    ANNOTATE(&infos[1], "pkg.onnxscript.optimizer.folded_from", "['mean', 'val_0']");
    graph->value_info = (Onnx__ValueInfoProto *[]){&infos[0], &infos[1]};
    graph->n_value_info = 2;
    expect_parameters(proto, "scale val_1", 0);
}

Test(diagnosis, only_a_pattern_without_weights_adopts_constants) {
    static const char *const rows[][2] = {{"*", "b.w"}, {"b.*", "b.w"}, {"*mask", "b.mask b.w"}, {"ratio", "b.w"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Model model = opened(
            test_model_parse("m (float[N,2] x) => (y) <float[2] b.w, float[2] b.mask = {0, -inf}, float ratio = {0.5}>"
                             "{ s = Sum(x, b.w, b.mask) y = Dropout(s, ratio) }"));
        model_adopt_constants(&model, rows[i][0]);
        cr_expect_str_eq(parameter_names(&model), rows[i][1], "row %d", i);
        model_close(&model);
    }
}

Test(diagnosis, identities_are_split_unless_they_tie) {
    static const struct {
        Exporter exporter;
        const char *nodes, *parameters;
    } rows[] = {
        {EXPORTER_TORCHSCRIPT, "gamma = Identity(w) y = Sum(x, w, gamma)", "gamma w"},
        {EXPORTER_TORCHSCRIPT, "a = Identity(w) b = Identity(a) y = Sum(x, a, b)", "a b w"},
        {EXPORTER_TORCHSCRIPT, "/Identity_output_0 = Identity(w) y = Sum(x, w, /Identity_output_0)", "w"},
        {EXPORTER_TORCHSCRIPT, "head.weight = Identity(w) e = Gather(w, x) y = Gemm<transB = 1>(e, head.weight)", "w"},
        {EXPORTER_TORCHSCRIPT, "y = Identity(w)", "w"},
        {EXPORTER_DYNAMO, "clone = Identity(w) y = Sum(x, w, clone)", "w"},
        {EXPORTER_OTHER, "same = Identity(w) y = Sum(x, w, same)", "w"},
        {EXPORTER_OTHER, "bn.running_var = Identity(w) y = Sum(x, w, bn.running_var)", "bn.running_var w"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_parameters(
            test_exported(rows[i].exporter,
                          arena_format(test_arena(), "m (float[N,2] x) => (y) <float[2,2] w> { %s }", rows[i].nodes)),
            rows[i].parameters, i);
}

Test(diagnosis, a_module_called_twice_keeps_one_weight) {
    static char *const rows[][2] = {{"/fc_1/MatMul", "onnx::MatMul_1"},
                                    {"/other/MatMul", "onnx::MatMul_1 onnx::MatMul_2"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = test_exported(
            EXPORTER_TORCHSCRIPT, "m (float[N,2] x) => (y) <float[2,2] \"onnx::MatMul_1\"> { "
                                  "\"onnx::MatMul_2\" = Identity(\"onnx::MatMul_1\")"
                                  "h = MatMul(x, \"onnx::MatMul_1\") y = MatMul(h, \"onnx::MatMul_2\") }");
        proto->graph->node[1]->name = "/fc/MatMul";
        proto->graph->node[2]->name = rows[i][0];
        expect_parameters(proto, rows[i][1], i);
    }
}

Test(diagnosis, dynamo_merges_are_found_by_module) {
    static const struct {
        char *values, *source_line, *parameters;
    } rows[] = {
        {"1, 1", NULL, "a.weight b.weight"},
        {"1, 2", NULL, "a.weight"},
        {"1, 2", "%n = call_function[target=norm](args = (%h, %p_b_weight), kwargs = {})", "a.weight b.weight"},
        {"1, 1", "%n = call_function[target=norm](args = (%h, %p_a_weight), kwargs = {})", "a.weight"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = test_exported(
            EXPORTER_DYNAMO, arena_format(test_arena(),
                                          "m (float[N,2] x) => (y) <float[2] a.weight = {%s}> { h = "
                                          "LayerNormalization(x, a.weight) y = LayerNormalization(h, a.weight) }",
                                          rows[i].values));
        ANNOTATE(proto->graph, "pkg.torch.export.ExportedProgram.graph_signature",
                 "p_a_weight: PARAMETER target='a.weight'\np_b_weight: PARAMETER target='b.weight'");
        ANNOTATE(proto->graph->node[0], "pkg.torch.onnx.name_scopes", "['', 'a', 'layer_norm']");
        ANNOTATE(proto->graph->node[1], "pkg.torch.onnx.name_scopes", "['', 'b', 'layer_norm_1']");
        if (rows[i].source_line) ANNOTATE(proto->graph->node[1], "pkg.torch.onnx.fx_node", rows[i].source_line);
        expect_parameters(proto, rows[i].parameters, i);
    }
}

Test(diagnosis, a_removed_bias_is_named) {
    Onnx__ModelProto *proto =
        test_exported(EXPORTER_DYNAMO, "m (float[N,2] x) => (y) <float[2,2] fc.weight> { y = Gemm(x, fc.weight) }");
    ANNOTATE(proto->graph, "pkg.torch.export.ExportedProgram.graph_signature",
             "p_fc_weight: PARAMETER target='fc.weight'\np_fc_bias: PARAMETER target='fc.bias'");
    Model model = opened(proto);
    Finding first = model_diagnose(&model, NULL).items[0];
    cr_expect(first.kind == WARNING_MERGED_WEIGHTS && strstr(first.message, "\"fc.bias\""), "%s", first.message);
    model_close(&model);
}

#define BATCH_NORM(mode)                                                                                               \
    "m (float[N,2] x) => (y) <float[2] s, float[2] b, float[2] m, float[2] v> { y = BatchNormalization<training_mode " \
    "= " mode ">(x, s, b, m, v) }"

// A doubtful finding has a question mark. One of the messages must hold the words, unless there is none.
static void expect_findings(const Onnx__ModelProto *proto, const char *expected, const char *words, int row) {
    Model model = opened(proto);
    Findings findings = model_diagnose(&model, NULL);
    const char *kinds = "", *messages = "";
    for (int i = 0; i < findings.count; i++) {
        const Finding *finding = &findings.items[i];
        kinds = arena_format(test_arena(), "%s%s%s ", kinds, warning_kind_name(finding->kind),
                             finding->is_doubtful ? "?" : "");
        messages = arena_format(test_arena(), "%s%s\n", messages, finding->message);
    }
    cr_expect_str_eq(kinds, expected, "row %d: %s", row, kinds);
    cr_expect(!findings.count || strstr(messages, words), "row %d: %s", row, messages);
    cr_expect(exporter_is_pytorch(model.clues.exporter) || !strstr(messages, "torch"), "row %d: %s", row, messages);
    model_close(&model);
}

Test(diagnosis, findings_name_the_export_call) {
    static const char *const rows[][2] = {
        {"m (float[N,2] x) => (y) { y = Relu(x) }", "no_dropout? "},
        {"m (float[4,2] x) => (y) <bool on = {1}> { y = Dropout(x, , on) }", "fixed_batch "},
        {"<opset: 6> m (float[4,2] x) => (y) { y = Dropout<is_test = 0>(x) }", "fixed_batch "},
        {"m (float[N,2] x) => (y) { on = Constant<value = bool {0}>() y = Dropout(x, , on) }", "no_dropout "},
        {BATCH_NORM("1"), ""},
        {BATCH_NORM("0"), "no_dropout "},
        {"m (float[N,2] x) => (y) <float[1,1,1] \"onnx::Conv_1\", float[1] \"onnx::Conv_2\"> { y = Conv(x, "
         "\"onnx::Conv_1\", \"onnx::Conv_2\") }",
         "folded_batchnorm anonymous_weights no_dropout "},
        {"m (float[N,2] x) => (y) <float[2] a> { b = Identity(a) y = Sum(x, a, b) }", "merged_weights no_dropout "},
        {"m (float[N,2] x) => (y) <float none = {0}> { y = Dropout(x, none) }", "no_dropout? "},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = test_exported(EXPORTER_TORCHSCRIPT, rows[i][0]);
        expect_findings(proto, rows[i][1], "torch.onnx.export(", i);
    }
}

#define FRESH_KERNEL "{0.9, -1.1, 0.3, 0.5}" // within Keras's bound of 1.22 for a 2 by 2 matrix
#define TRAINED_KERNEL "{0.9, -1.5, 0.3, 0.5}"
#define TWO_LAYERS(second_kernel)                                                                                      \
    "<float[2,2] k1, float[2] b1, float[2,2] k2 = " second_kernel                                                      \
    "> { p = MatMul(x, k1) h = Add(p, b1) y = MatMul(h, k2) }"
#define TABLE_AND_HEAD(head)                                                                                           \
    "<float[3,2] e.weight = {0, 0, 3, 4, 5, 6}, float[2,3] \"onnx::MatMul_1\" = " head "> "                            \
    "{ h = Gather(e.weight, x) y = MatMul(h, \"onnx::MatMul_1\") }"

Test(diagnosis, findings_fit_the_exporter) {
    static const struct {
        Exporter exporter;
        const char *body, *kinds, *words;
    } rows[] = {
        {EXPORTER_TF2ONNX, "<float[2,2] k> { y = MatMul(x, k) }", "no_dropout? lost_biases ", "model.set_weights("},
        {EXPORTER_TF2ONNX, TWO_LAYERS(FRESH_KERNEL), "no_dropout? lost_biases ", "\"k2\")"},
        {EXPORTER_TF2ONNX, TWO_LAYERS(TRAINED_KERNEL), "no_dropout? ", "for inference"},
        {EXPORTER_TF2ONNX,
         "<float[2] g = {1, 1}> { a/norm/mul = Mul(x, g) a/norm_1/mul = Mul(a/norm/mul, g) y = Neg(a/norm_1/mul) }",
         "merged_weights no_dropout? ", "model.set_weights("},
        {EXPORTER_TF2ONNX, "<float[2] g> { a/bn/batchnorm/mul_1 = Mul(x, g) y = Neg(a/bn/batchnorm/mul_1) }",
         "folded_batchnorm no_dropout? ", "LayerNormalization"},
        {EXPORTER_TF2ONNX, "<float[2] \"a/add/y:0\"> { y = Add(x, \"a/add/y:0\") }", "no_dropout? baked_constant? ",
         "a/add/y:0"},
        {EXPORTER_TF2ONNX, "<float[1,2] const_fold_opt__7 = {0.1, 0.1}> { y = Add(x, const_fold_opt__7) }",
         "no_dropout? baked_constant ", "may be weights"},
        {EXPORTER_JAX2ONNX, "<float[2,2] const_0, float const_1> { h = MatMul(x, const_0) y = Mul(h, const_1) }",
         "no_dropout? baked_constant? ", "const_1"},
        {EXPORTER_JAX2ONNX, "<float const_0, float[2,2] const_1> { h = MatMul(x, const_1) y = Mul(h, const_0) }",
         "no_dropout? baked_constant ", "const_0"},
        {EXPORTER_JAX2ONNX, "<float[2] const_0, float const_1> { v = Add(const_0, const_1) s = Sqrt(v) y = Div(x, s) }",
         "no_dropout? likely_buffer baked_constant? ", "(\"const_0\")"},
        {EXPORTER_OTHER, "<float[2] b> { k = Constant<value = float[2,2] " TRAINED_KERNEL ">() y = Gemm(x, k, b) }",
         "no_dropout? baked_constant ", "model.trainable"},
        {EXPORTER_TORCHSCRIPT,
         "<float[2] b> { k = Constant<value = float[2,2] " TRAINED_KERNEL ">() y = Gemm(x, k, b) }", "no_dropout? ",
         ""},
        {EXPORTER_TORCHSCRIPT, "<float low = {-inf}> { y = Max(x, low) }", "no_dropout? baked_constant? ", "\"low\""},
        {EXPORTER_TORCHSCRIPT, "<float[2] center, float[2] spread> { d = Sub(x, center) y = Div(d, spread) }",
         "no_dropout? likely_buffer ", "(\"center\", \"spread\")"},
        {EXPORTER_TORCHSCRIPT, "<float[2] out_std> { y = Mul(x, out_std) }", "no_dropout? likely_buffer ",
         "model.frozen"},
        {EXPORTER_TORCHSCRIPT, "<float[3] keep = {1, 0, 1}> { y = Mul(x, keep) }", "no_dropout? likely_buffer ",
         "keep"},
        {EXPORTER_TORCHSCRIPT, "<float[2] log_std, float[2] mask_token> { y = Sum(x, log_std, mask_token) }",
         "no_dropout? ", ""},
        {EXPORTER_TORCHSCRIPT, TABLE_AND_HEAD("{0, 3, 5, 0, 4, 6}"), "anonymous_weights no_dropout ",
         "no longer tied to \"e.weight\""},
        {EXPORTER_TORCHSCRIPT, TABLE_AND_HEAD("{0, 3, 5, 0, 4, 7}"), "anonymous_weights no_dropout ",
         "into the module; export"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text = arena_format(test_arena(), "m (float[N,2] x) => (y) %s", rows[i].body);
        expect_findings(test_exported(rows[i].exporter, text), rows[i].kinds, rows[i].words, i);
    }
}

Test(diagnosis, each_exporter_is_told_how_to_open_the_batch) {
    static const char *const words[] = {
        [EXPORTER_OTHER] = "left open",
        [EXPORTER_TORCHSCRIPT] = "dynamic_axes",
        [EXPORTER_DYNAMO] = "dynamic_shapes",
        [EXPORTER_TF2ONNX] = "tf.TensorSpec",
        [EXPORTER_JAX2ONNX] = "jax2onnx.to_onnx",
        [EXPORTER_SKL2ONNX] = "initial_types",
        [EXPORTER_PADDLE] = "paddle.static.InputSpec",
    };
    for (int i = 0; i < COUNT_OF(words); i++)
        expect_findings(test_exported((Exporter)i, "m (float[1,2] x) => (y) { y = Relu(x) }"),
                        "no_dropout? fixed_batch ", words[i], i);
}

Test(diagnosis, a_recorded_buffer_is_no_finding_and_a_removed_detach_is) {
    Onnx__ModelProto *proto =
        test_exported(EXPORTER_DYNAMO, "m (float[N,2] x) => (y) <float[2] mean> { d = Sub(x, mean) y = Mul(d, d) }");
    ANNOTATE(proto->graph, "pkg.torch.export.ExportedProgram.graph_signature", "b_mean: BUFFER target='mean'");
    expect_findings(proto, "no_dropout? ", "dynamo=True", 0);
    ANNOTATE(proto->graph->node[1], "pkg.torch.onnx.fx_node",
             "%y = call_function[target=mul](args = (%d, %detach), kwargs = {})");
    expect_findings(proto, "no_dropout? lost_detach ", "optimize=False", 1);
}

// The names of those with that role.
static const char *names_with_role(const Model *model, Role role) {
    const char *names = "";
    for (int i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].role == role)
            names = arena_format(test_arena(), "%s%s ", names, model->parameters.items[i].name);
    return names;
}

// The names are those of real exports.
Test(diagnosis, literals_are_told_from_weights) {
    static const struct {
        Exporter exporter;
        const char *type, *name, *op_type;
        Role role;
    } rows[] = {
        {EXPORTER_TF2ONNX, "float", "net/Const:0", "Mul", ROLE_FIXED},
        {EXPORTER_TF2ONNX, "float[2]", "net/Const_1:0", "Mul", ROLE_FIXED},
        {EXPORTER_TF2ONNX, "float", "net/layer_normalization/moments/Cast:0", "Max", ROLE_FIXED},
        {EXPORTER_TF2ONNX, "float[2]", "net/custom/add/y:0", "Add", ROLE_FIXED},
        {EXPORTER_TF2ONNX, "float[1,2]", "ConstantFolding/net/normalization/truediv_recip:0", "Mul", ROLE_FIXED},
        {EXPORTER_TF2ONNX, "float", "net/custom/mul/ReadVariableOp:0", "Mul", ROLE_WEIGHT},
        {EXPORTER_TF2ONNX, "float[2]", "net/layer_normalization/mul/ReadVariableOp:0", "Mul", ROLE_WEIGHT},
        {EXPORTER_TF2ONNX, "float[1]", "net/conv2d/Squeeze:0", "Add", ROLE_WEIGHT},
        {EXPORTER_TF2ONNX, "float[2,2]", "net/attention/query/Reshape:0", "MatMul", ROLE_WEIGHT},
        {EXPORTER_JAX2ONNX, "float", "const_16", "Add", ROLE_FIXED},
        {EXPORTER_JAX2ONNX, "float", "eps_0", "Add", ROLE_FIXED},
        {EXPORTER_JAX2ONNX, "float[1,1]", "const_3", "Pow", ROLE_FIXED},
        {EXPORTER_JAX2ONNX, "float[1]", "const_34", "Add", ROLE_WEIGHT},
        {EXPORTER_JAX2ONNX, "float[1,2]", "const_12", "Mul", ROLE_WEIGHT},
        {EXPORTER_SKL2ONNX, "float", "unity", "Sub", ROLE_FIXED},
        {EXPORTER_SKL2ONNX, "float[2]", "Di_Divcst", "Div", ROLE_FIXED},
        {EXPORTER_SKL2ONNX, "float[1,1]", "intercepts1", "Add", ROLE_WEIGHT},
        {EXPORTER_PADDLE, "float[1]", "p2o.helper.constant.2", "Add", ROLE_FIXED},
        {EXPORTER_PADDLE, "float[1]", "whswish_b_1.w_0", "Mul", ROLE_WEIGHT},
        {EXPORTER_OTHER, "float", "const_16", "Add", ROLE_WEIGHT},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text = arena_format(test_arena(), "m (float[N,2] x) => (y) <%s \"%s\"> { y = %s(x, \"%s\") }",
                                        rows[i].type, rows[i].name, rows[i].op_type, rows[i].name);
        Model model = opened(test_exported(rows[i].exporter, text));
        cr_expect(model.parameters.count == 1 && model.parameters.items[0].role == rows[i].role, "%s", rows[i].name);
        model_close(&model);
    }
}

Test(diagnosis, a_recorded_parameter_that_weighs_a_loss_is_trained_and_named) {
    Onnx__ModelProto *proto = test_exported(
        EXPORTER_DYNAMO,
        "m (float[N,2] x) => (y) <float[2,2] k, float[2] w> { h = MatMul(x, k) s = Abs(h) y = Mul(w, s) }");
    ANNOTATE(proto->graph, "pkg.torch.export.ExportedProgram.graph_signature",
             "p_k: PARAMETER target='k'\np_w: PARAMETER target='w'");
    Model model = opened(proto);
    model_fix_loss_factors(&model, "y");
    cr_expect_str_eq(names_with_role(&model, ROLE_WEIGHT), "k w ");
    Findings findings = model_diagnose(&model, NULL);
    Finding last = findings.items[findings.count - 1];
    cr_expect(last.kind == WARNING_LOSS_WEIGHTS && strstr(last.message, "would be trained (\"w\")"), "%s",
              last.message);
    model_close(&model);
}

Test(diagnosis, what_weighs_a_loss_is_no_weight) {
    static const struct {
        const char *nodes, *fixed, *factors;
    } rows[] = {
        {"y = SoftmaxCrossEntropyLoss(h, c, w)", "w ", ""},
        {"y = NegativeLogLikelihoodLoss(h, c, w)", "w ", ""},
        {"s = Mul(d, d) l = Mul(w, s) y = ReduceMean(l)", "", "w "},
        {"s = Abs(d) v = Unsqueeze(w, c) l = Div(s, v) y = ReduceMean(l)", "", "w "},
        {"s = Abs(d) l = Mul(w, s) a = ReduceSum(l) b = ReduceSum(w) y = Div(a, b)", "", "w "},
        {"l = Mul(w, d) s = Mul(l, l) y = ReduceMean(s)", "", "w "},
        {"l = Mul(w, d) s = Mul(l, d) y = ReduceMean(s)", "", "w "},
        {"p = Sigmoid(h) g = Log(p) a = Mul(t, g) l = Mul(a, w) n = Neg(l) y = ReduceMean(n)", "", "w "},
        {"s = Abs(d) v = Gather(w, c) l = Mul(v, s) y = ReduceMean(l)", "", "w "},
        // A scale of the prediction, a learned uncertainty, and a factor that is not on the way to the loss.
        {"p = Mul(h, w) e = Sub(p, t) s = Mul(e, e) y = ReduceMean(s)", "", ""},
        {"s = Abs(d) l = Div(s, w) g = Log(w) a = Add(l, g) y = ReduceMean(a)", "", ""},
        {"s = Abs(d) l = Mul(w, s) y = ReduceMean(s)", "", ""},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text = arena_format(test_arena(),
                                        "m (float[N,2] x, float[N,2] t, int64[N] c) => (y) <float[2,2] k, float[2] w> "
                                        "{ h = MatMul(x, k) d = Sub(h, t) %s }",
                                        rows[i].nodes);
        Model model = opened(test_exported(EXPORTER_TORCHSCRIPT, text));
        model_fix_loss_factors(&model, "y");
        cr_expect_str_eq(names_with_role(&model, ROLE_FIXED), rows[i].fixed, "%s", rows[i].nodes);
        cr_expect_str_eq(names_with_role(&model, ROLE_LOSS_FACTOR), rows[i].factors, "%s", rows[i].nodes);
        model_close(&model);
    }
}
