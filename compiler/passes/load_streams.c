// Makes each transfer from the host an ordinary node, which the scheduler and the memory plan can see.
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

void load_streams(Builder *b, void *unused) {
    (void)unused;
    b->before = b->graph->first;
    for (int i = 0, count = b->graph->tensors.count; i < count; i++) {
        Tensor *stream = b->graph->tensors.items[i];
        if (!tensor_is_fed(stream) || !stream->uses.count || stream->uses.items[0].node->op == &op_host_load) continue;
        b->origin.name = stream->name ? stream->name : LOSS_NODE;
        Tensor *loaded = emit_host_load(b, stream);
        while (stream->uses.count > 1) {
            Use use = stream->uses.items[0];
            node_set_input(use.node, use.slot, loaded);
            if (use.node->op->is_view) use.node->outputs[0]->base = loaded;
        }
    }
}
