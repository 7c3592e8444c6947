// Makes each transfer from the host an ordinary node, which the scheduler and the memory plan can see.
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

static bool needs_load(const Tensor *tensor) {
    return tensor_is_fed(tensor) && tensor->uses.count && tensor->uses.items[0].node->op != &op_host_load;
}

static void load_stream(Builder *b, Tensor *stream) {
    int count = stream->uses.count;
    const Use *uses = arena_copy(b->scratch, stream->uses.items, (size_t)count * sizeof *uses);
    b->origin.name = stream->name ? stream->name : LOSS_NODE;
    Tensor *loaded = emit_host_load(b, stream);
    for (int i = 0; i < count; i++) {
        Node *reader = uses[i].node;
        node_set_input(reader, uses[i].slot, loaded);
        if (reader->op->is_view && reader->outputs[0]->base == stream) reader->outputs[0]->base = loaded;
    }
}

void load_streams(Builder *b, void *unused) {
    (void)unused;
    b->before = b->graph->first;
    b->origin.role = NODE_OF_STREAM;
    for (int i = 0; i < b->graph->tensors.count; i++)
        if (needs_load(b->graph->tensors.items[i])) load_stream(b, b->graph->tensors.items[i]);
}
