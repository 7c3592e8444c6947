#include "tests/support/exports.h"

#include "compiler/onnx/message.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

void annotate(Onnx__StringStringEntryProto ***entries, size_t *count, char *key, char *value) {
    enum { MOST_ENTRIES = 4 };
    cr_assert_lt(*count, MOST_ENTRIES);
    if (!*count) *entries = ARENA_NEW(test_arena(), Onnx__StringStringEntryProto *, MOST_ENTRIES);
    Onnx__StringStringEntryProto *entry = message_new(test_arena(), &onnx__string_string_entry_proto__descriptor);
    entry->key = key;
    entry->value = value;
    (*entries)[(*count)++] = entry;
}

Onnx__ModelProto *test_exported(Exporter exporter, const char *text) {
    static char *const producers[] = {
        [EXPORTER_OTHER] = "",          [EXPORTER_TORCHSCRIPT] = "pytorch", [EXPORTER_DYNAMO] = "pytorch",
        [EXPORTER_TF2ONNX] = "tf2onnx", [EXPORTER_JAX2ONNX] = "jax2onnx",   [EXPORTER_SKL2ONNX] = "skl2onnx",
        [EXPORTER_PADDLE] = "",
    };
    Onnx__ModelProto *proto = test_model_parse(text);
    proto->producer_name = producers[exporter];
    if (exporter == EXPORTER_PADDLE) proto->graph->name = "Model from PaddlePaddle.";
    for (size_t i = 0; i < proto->graph->n_node; i++) {
        Onnx__NodeProto *node = proto->graph->node[i];
        const char *prefix = exporter == EXPORTER_DYNAMO ? "node_" : "";
        node->name = exporter == EXPORTER_TF2ONNX ? node->output[0]
                                                  : arena_format(test_arena(), "%s%s_%zu", prefix, node->op_type, i);
    }
    return proto;
}
