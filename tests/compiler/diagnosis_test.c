// What exporters do to a model: which initializers are weights, which were merged, and what is reported.
#include "compiler/onnx/diagnosis.h"

#include <string.h>

#include "base/text.h"
#include "compiler/onnx/message.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(diagnosis, .timeout = 30);

static void annotate(Onnx__StringStringEntryProto ***entries, size_t *count, char *key, char *value) {
    if (!*count) *entries = ARENA_NEW(test_arena(), Onnx__StringStringEntryProto *, 2);
    Onnx__StringStringEntryProto *entry = message_new(test_arena(), &onnx__string_string_entry_proto__descriptor);
    entry->key = key;
    entry->value = value;
    (*entries)[(*count)++] = entry;
}

#define ANNOTATE(message, key, value) annotate(&(message)->metadata_props, &(message)->n_metadata_props, key, value)

// With the producer and the names of Identity nodes that the exporter would give.
static Onnx__ModelProto *exported(Exporter exporter, const char *text) {
    Onnx__ModelProto *proto = test_model_parse(text);
    if (exporter != EXPORTER_OTHER) proto->producer_name = "pytorch";
    for (size_t i = 0; i < proto->graph->n_node; i++) {
        Onnx__NodeProto *node = proto->graph->node[i];
        node->name =
            arena_format(test_arena(), "%s%s_%zu", exporter == EXPORTER_DYNAMO ? "node_" : "", node->op_type, i);
    }
    return proto;
}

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
        expect_parameters(exported(rows[i].exporter, text), rows[i].is_weight ? rows[i].name : "", i);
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
        exported(EXPORTER_DYNAMO, "m (float[N,2] x) => (y) <float scale = {1}, float[2] mean, float val_1 = {2},"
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
            exported(rows[i].exporter,
                     arena_format(test_arena(), "m (float[N,2] x) => (y) <float[2,2] w> { %s }", rows[i].nodes)),
            rows[i].parameters, i);
}

Test(diagnosis, a_module_called_twice_keeps_one_weight) {
    static char *const rows[][2] = {{"/fc_1/MatMul", "onnx::MatMul_1"},
                                    {"/other/MatMul", "onnx::MatMul_1 onnx::MatMul_2"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto =
            exported(EXPORTER_TORCHSCRIPT, "m (float[N,2] x) => (y) <float[2,2] \"onnx::MatMul_1\"> { "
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
        Onnx__ModelProto *proto = exported(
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
        exported(EXPORTER_DYNAMO, "m (float[N,2] x) => (y) <float[2,2] fc.weight> { y = Gemm(x, fc.weight) }");
    ANNOTATE(proto->graph, "pkg.torch.export.ExportedProgram.graph_signature",
             "p_fc_weight: PARAMETER target='fc.weight'\np_fc_bias: PARAMETER target='fc.bias'");
    Model model = opened(proto);
    Finding first = model_diagnose(&model).items[0];
    cr_expect(first.kind == WARNING_MERGED_WEIGHTS && strstr(first.message, "\"fc.bias\""), "%s", first.message);
    model_close(&model);
}

#define BATCH_NORM(mode)                                                                                               \
    "m (float[N,2] x) => (y) <float[2] s, float[2] b, float[2] m, float[2] v> { y = BatchNormalization<training_mode " \
    "= " mode ">(x, s, b, m, v) }"

Test(diagnosis, findings_name_the_export_call) {
    static const char *const rows[][2] = {
        {"m (float[N,2] x) => (y) { y = Relu(x) }", "no_dropout? "},
        {"m (float[4,2] x) => (y) <bool on = {1}> { y = Dropout(x, , on) }", "fixed_batch "},
        {"m (float[N,2] x) => (y) { on = Constant<value = bool {0}>() y = Dropout(x, , on) }", "no_dropout "},
        {BATCH_NORM("1"), ""},
        {BATCH_NORM("0"), "no_dropout "},
        {"m (float[N,2] x) => (y) <float[1,1,1] \"onnx::Conv_1\", float[1] \"onnx::Conv_2\"> { y = Conv(x, "
         "\"onnx::Conv_1\", \"onnx::Conv_2\") }",
         "folded_batchnorm anonymous_weights no_dropout "},
        {"m (float[N,2] x) => (y) <float[2] a> { b = Identity(a) y = Sum(x, a, b) }", "merged_weights no_dropout "},
        {"m (float[N,2] x) => (y) <float low = {-inf}> { y = Max(x, low) }", "no_dropout? baked_constant "},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *proto = exported(EXPORTER_TORCHSCRIPT, rows[i][0]);
        Model model = opened(proto);
        Findings findings = model_diagnose(&model);
        Text kinds = {0};
        for (int j = 0; j < findings.count; j++) {
            text_add(&kinds, "%s%s ", warning_kind_name(findings.items[j].kind),
                     findings.items[j].is_doubtful ? "?" : "");
            cr_expect(strstr(findings.items[j].message, "torch.onnx.export("), "row %d", i);
        }
        cr_expect_str_eq(text_chars(&kinds), rows[i][1], "row %d: %s", i, text_chars(&kinds));
        text_free(&kinds);
        model_close(&model);
    }
}
