#include "compiler/onnx/proto.h"

#include <fnmatch.h>
#include <string.h>

bool onnx_is_default_domain(const char *domain) { return !domain[0] || !strcmp(domain, "ai.onnx"); }

int64_t default_opset(Onnx__OperatorSetIdProto *const *imports, size_t count, int64_t fallback) {
    for (size_t i = 0; i < count; i++)
        if (onnx_is_default_domain(imports[i]->domain)) return imports[i]->version;
    return fallback;
}

bool node_is(const Onnx__NodeProto *node, const char *op_type) {
    return !strcmp(node->op_type, op_type) && onnx_is_default_domain(node->domain);
}

const char *node_label(const Onnx__NodeProto *node) {
    return node->name[0] || !node->n_output ? node->name : node->output[0];
}

const Onnx__AttributeProto *attribute_find(Onnx__AttributeProto *const *attributes, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(attributes[i]->name, name)) return attributes[i];
    return NULL;
}

const char *entry_find(Onnx__StringStringEntryProto *const *entries, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(entries[i]->key, key)) return entries[i]->value;
    return NULL;
}

bool name_matches(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (!fnmatch(*patterns, name, 0)) return true;
    return false;
}
