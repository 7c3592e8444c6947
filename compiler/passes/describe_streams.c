// Records what the graph wants of each stream, so that bad data can be refused by its sample's number.
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"
#include "runtime/kernels/lookup.h"

// The smallest table that the tensor's values, or a view of them, index.
static void find_limit(Arena *arena, const Tensor *tensor, StreamUse *stream) {
    for (int i = 0; i < tensor->uses.count; i++) {
        const Node *node = tensor->uses.items[i].node;
        if (node->op->is_view && tensor_count(node->outputs[0]) >= tensor_count(tensor))
            find_limit(arena, node->outputs[0], stream);
        bool is_index = node->op == &op_gather && tensor->uses.items[i].slot == 1;
        if (!is_index || node->guarded) continue;
        const Tensor *table = without_identities(node->inputs[0]);
        int64_t rows = ((const LookupParams *)node->params)->size;
        if (table->kind != TENSOR_VARIABLE || (stream->limit && stream->limit <= rows)) continue;
        stream->limit = rows;
        stream->counted = arena_format(arena, "rows in %s", table->name);
    }
}

void describe_streams(Builder *b, void *model_work) {
    Compiled *compiled = ((ModelWork *)model_work)->compiled;
    for (int i = 0; i < b->graph->tensors.count; i++) {
        const Tensor *tensor = b->graph->tensors.items[i];
        if (!tensor_is_fed(tensor)) continue;
        StreamUse *stream = &compiled->streams[tensor->index];
        stream->used = tensor->uses.count > 0;
        stream->dtype = tensor->dtype;
        stream->shape = tensor->shape;
        find_limit(&compiled->arena, tensor, stream);
    }
}
