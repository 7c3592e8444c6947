#include "compiler/onnx/clues.h"

#include <string.h>

#include "compiler/onnx/message.h"
#include "compiler/ops/families.h"

Reading use_reading(NodeInput use) {
    const OnnxOp *op = onnx_op_find(use.node->domain, use.node->op_type);
    return op && use.input < COUNT_OF(op->reads) ? op->reads[use.input] : 0;
}

typedef struct Tracing {
    Clues *clues;
    Table aliases; // the outputs of Identity, Cast and Constant nodes
} Tracing;

static Error *note_readings(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Tracing *tracing = context;
    for (size_t i = 0; i < node->n_input; i++) {
        Initializer *read = table_get(&tracing->clues->initializers, node->input[i]);
        if (!read) read = table_get(&tracing->aliases, node->input[i]);
        if (!read) continue;
        read->readings |= use_reading((NodeInput){.node = node, .input = i});
        read->is_read = true;
        if (node->n_output && (node_is(node, "Identity") || node_is(node, "Cast")))
            table_put(&tracing->clues->file->arena, &tracing->aliases, node->output[0], read);
    }
    return NULL;
}

// Its lines are like "p_head_bias: PARAMETER target='head.bias'".
static void read_signature(Clues *clues, const char *signature) {
    Arena *arena = &clues->file->arena;
    for (char *rest = arena_format(arena, "%s", signature); rest;) {
        char *line = strsep(&rest, "\n");
        if (!strcmp(line, "# outputs")) break;
        const char *placeholder = strsep(&line, ":"), *kind = strsep(&line, "'"), *name = strsep(&line, "'");
        if (name && strstr(kind, " target="))
            LIST_PUSH(arena, clues->members, (Member){name, placeholder, strstr(kind, "PARAMETER") != NULL});
    }
    for (int i = 0; i < clues->members.count; i++)
        table_put(arena, &clues->members_by_name, clues->members.items[i].name, &clues->members.items[i]);
}

// The sources are like "['head.weight', 'val_3']".
static void read_folding(Clues *clues, const Onnx__ValueInfoProto *info) {
    Initializer *initializer = table_get(&clues->initializers, info->name);
    const char *sources = METADATA(info, "pkg.onnxscript.optimizer.folded_from");
    if (!initializer || !sources) return;
    initializer->is_folded = true;
    for (char *rest = arena_format(&clues->file->arena, "%s", sources); rest;) {
        Member *member = table_get(&clues->members_by_name, strsep(&rest, "'"));
        if (!member || !member->is_parameter) continue;
        member->is_folded = true;
        initializer->origin = member;
    }
}

static Exporter guess_exporter(const Clues *clues) {
    const Onnx__ModelProto *model = clues->file->model;
    if (NAME_IS(model->producer_name, "tutti.export")) return EXPORTER_TUTTI;
    if (clues->members.count) return EXPORTER_DYNAMO;
    if (NAME_IS(model->producer_name, "tf2onnx") || NAME_IS(model->graph->name, "tf2onnx")) return EXPORTER_TF2ONNX;
    if (NAME_IS(model->producer_name, "jax2onnx")) return EXPORTER_JAX2ONNX;
    if (NAME_IS(model->producer_name, "skl2onnx")) return EXPORTER_SKL2ONNX;
    // Paddle2ONNX has named no producer since version 1.
    if (NAME_IS(model->producer_name, "[Pp]addle*") || NAME_IS(model->graph->name, "*PaddlePaddle*"))
        return EXPORTER_PADDLE;
    if (strcmp(model->producer_name, "pytorch") != 0) return EXPORTER_OTHER;
    for (size_t i = 0; i < model->graph->n_node; i++)
        if (NAME_IS(model->graph->node[i]->name, "node_*")) return EXPORTER_DYNAMO;
    return EXPORTER_TORCHSCRIPT;
}

// A tensor of a type that tutti lacks, such as the names of classes, counts as empty here. The importer refuses it
// where it is needed.
static Error *locate_values(OnnxFile *file, Initializer *initializer) {
    Error *unusual = onnx_dtype(initializer->proto->data_type, &initializer->value.dtype);
    if (!unusual) return onnx_file_tensor(file, initializer->proto, &initializer->value);
    error_free(unusual);
    initializer->value = (TensorRef){.dtype = DTYPE_U8, .shape = SHAPE(0), .data = ""};
    return NULL;
}

const char *exporter_name(Exporter exporter) {
    static const char *const names[] = {
        [EXPORTER_OTHER] = "unknown",         [EXPORTER_TORCHSCRIPT] = "pytorch-torchscript",
        [EXPORTER_DYNAMO] = "pytorch-dynamo", [EXPORTER_TF2ONNX] = "tf2onnx",
        [EXPORTER_JAX2ONNX] = "jax2onnx",     [EXPORTER_SKL2ONNX] = "skl2onnx",
        [EXPORTER_PADDLE] = "paddle2onnx",    [EXPORTER_TUTTI] = "tutti",
    };
    return names[exporter];
}

// One that cannot be read is left out here; importing its node reports the cause.
static void describe_constant_node(Tracing *tracing, const Onnx__NodeProto *node) {
    Clues *clues = tracing->clues;
    Arena *arena = &clues->file->arena;
    const Onnx__AttributeProto *value = node_is(node, "Constant") ? ATTRIBUTE(node, "value") : NULL;
    if (!value || !value->t || node->n_output != 1) return;
    char *name = node->output[0];
    if (wiring_producer(&clues->wiring, name) != node || table_get(&clues->initializers, name)) return;
    TensorRef tensor;
    Error *error = onnx_file_tensor(clues->file, value->t, &tensor);
    bool is_float = !error && dtype_is_float(tensor.dtype);
    error_free(error);
    if (!is_float) return;
    Initializer *constant = ARENA_NEW(arena, Initializer, 1);
    *constant = (Initializer){.proto = arena_copy(arena, value->t, sizeof *value->t),
                              .value = tensor,
                              .uses = wiring_uses(&clues->wiring, name)};
    constant->proto->name = name;
    LIST_PUSH(arena, clues->constant_nodes, constant);
    table_put(arena, &tracing->aliases, name, constant);
}

Error *clues_gather(OnnxFile *file, Clues *clues) {
    Onnx__GraphProto *graph = file->model->graph;
    *clues = (Clues){.file = file, .wiring = wiring_trace(&file->arena, graph)};
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Initializer *initializer = ARENA_NEW(&file->arena, Initializer, 1);
        const char *name = graph->initializer[i]->name;
        if (table_get(&clues->initializers, name)) return error_input("two initializers are named \"%s\"", name);
        table_put(&file->arena, &clues->initializers, name, initializer);
        initializer->proto = graph->initializer[i];
        initializer->uses = wiring_uses(&clues->wiring, name);
        TRY(locate_values(file, initializer));
    }
    const char *signature = METADATA(graph, "pkg.torch.export.ExportedProgram.graph_signature");
    if (signature) read_signature(clues, signature);
    for (size_t i = 0; i < graph->n_value_info && clues->members.count; i++) read_folding(clues, graph->value_info[i]);
    clues->exporter = guess_exporter(clues);
    Tracing tracing = {.clues = clues};
    for (size_t i = 0; i < graph->n_node; i++) describe_constant_node(&tracing, graph->node[i]);
    return message_visit(&graph->base, &onnx__node_proto__descriptor, note_readings, &tracing);
}

bool clues_is_anonymous(const Clues *clues, const char *name) {
    if (clues->exporter == EXPORTER_TUTTI) return name[0] == '/';
    if (clues->members.count) return !table_get(&clues->members_by_name, name);
    if (exporter_is_pytorch(clues->exporter) && !name[strspn(name, "0123456789")]) return true;
    return NAME_IS(name, "onnx::*", "val_[0-9]*", "_v_[0-9]*", "*_output_[0-9]*", "*lifted_tensor_[0-9]*",
                   "scalar_tensor*", "const_fold_opt__*", "*/[xy]:0");
}

// The scopes are like "['', 'blocks.0', 'blocks.0.norm', 'layer_norm']", whose last but one is the module.
const char *node_dynamo_module(Arena *arena, const Onnx__NodeProto *node) {
    const char *scopes = METADATA(node, "pkg.torch.onnx.name_scopes"), *module = NULL, *last = NULL;
    for (char *rest = arena_format(arena, "%s", scopes ? scopes : ""); strsep(&rest, "'") && rest;) {
        module = last;
        last = strsep(&rest, "'");
    }
    return module;
}

Error *initializer_is_uniform(const Initializer *initializer, bool *uniform) {
    *uniform = false;
    if (initializer->value.is_absent) return NULL;
    float head[4096];
    int64_t count = min64(shape_count(initializer->value.shape), COUNT_OF(head));
    TRY(tensor_ref_read(&initializer->value, 0, count, DTYPE_F32, head));
    *uniform = true;
    for (int64_t i = 1; i < count; i++) *uniform &= head[i] == head[0];
    return NULL;
}
