#include "compiler/ops/families.h"

#include <string.h>

#define LIST_FAMILY(name) {#name, name##_operators},
static const struct {
    const char *name;
    const OnnxOp *operators;
} families[] = {ONNX_FAMILIES(LIST_FAMILY)};

const OnnxOp *onnx_family(int index, const char **name) {
    if (index >= COUNT_OF(families)) return NULL;
    *name = families[index].name;
    return families[index].operators;
}

const OnnxOp *onnx_op_find(const char *domain, const char *name) {
    for (int i = 0; i < COUNT_OF(families) && onnx_is_default_domain(domain); i++)
        for (const OnnxOp *op = families[i].operators; op->name; op++)
            if (!strcmp(op->name, name)) return op;
    return NULL;
}
