// Makes each transfer from the host an ordinary node, which the scheduler and the memory plan can see.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

static bool needs_load(const Tensor *tensor) {
    return tensor_is_fed(tensor) && tensor->uses.count && tensor->uses.items[0].node->op != &op_host_load;
}

// Whether all its readers copy it into one other layout, as convolutions do with images. The load can then do that.
static bool is_only_rearranged(const Tensor *stream) {
    const View *layout = &stream->uses.items[0].node->outputs[0]->view;
    for (int i = 0; i < stream->uses.count; i++) {
        const Node *reader = stream->uses.items[i].node;
        if (!map_behind(reader->outputs[0], MAP_COPY) || !view_equal(&reader->outputs[0]->view, layout)) return false;
    }
    return layout->dtype == stream->dtype;
}

static void load_stream(Builder *b, Tensor *stream) {
    int count = stream->uses.count;
    const Use *uses = arena_copy(b->scratch, stream->uses.items, (size_t)count * sizeof *uses);
    b->before = b->graph->first;
    b->origin.name = stream->name ? stream->name : LOSS_NODE;
    const bool rearranges = is_only_rearranged(stream);
    Tensor *loaded = emit_host_load(b, stream, rearranges ? &uses[0].node->outputs[0]->view : &stream->view);
    for (int i = 0; i < count; i++) {
        Node *reader = uses[i].node;
        if (rearranges) {
            replace_with_views(reader->outputs[0], loaded);
            graph_remove_node(b->graph, reader);
            continue;
        }
        node_set_input(reader, uses[i].slot, loaded);
        if (reader->op->is_view && reader->outputs[0]->base == stream) reader->outputs[0]->base = loaded;
    }
}

void load_streams(Builder *b, void *unused) {
    (void)unused;
    b->origin.role = NODE_OF_STREAM;
    for (int i = 0; i < b->graph->tensors.count; i++)
        if (needs_load(b->graph->tensors.items[i])) load_stream(b, b->graph->tensors.items[i]);
}
