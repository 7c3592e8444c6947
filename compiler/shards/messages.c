#include "compiler/shards/messages.h"

#include "compiler/ops/events.h"

static void send_to(Shard shard, int peer, Tensor *x) {
    emit_event(shard.b, (Event){EVENT_SEND, peer, view_bytes(&x->view)}, &x, 1, NULL);
}

static Tensor *receive_from(Shard shard, int peer, View view) {
    return emit_event(shard.b, (Event){EVENT_RECEIVE, peer, view_bytes(&view)}, NULL, 0, &view);
}

// Until here, their memory is taken.
static void finish_sending(Shard shard, Tensors sent) {
    if (sent.count) emit_event(shard.b, (Event){.kind = EVENT_SENT}, sent.items, sent.count, NULL);
}

// With an axis for the periods before that of the cut.
static Shape by_periods(Shape shape, int axis, int64_t periods) {
    shape.dims[axis] /= periods;
    return shape_insert(shape, axis, periods);
}

Tensor *emit_part(Shard shard, Tensor *whole, Cut cut) {
    Builder *b = shard.b;
    Stripes own = cut_entries(cut, shard.own);
    int64_t periods = tensor_dim(whole, cut.axis) / cut.period;
    if (periods == 1) return emit_slice(b, whole, cut.axis, own.first, own.count, 1);
    Tensor *stripes = emit_slice(b, emit_reshape(b, whole, by_periods(whole->shape, cut.axis, periods)), cut.axis + 1,
                                 own.first, own.count, 1);
    return emit_reshape(b, stripes, cut_shape(cut, whole->shape, shard.own));
}

// For a row-major whole.
static Tensor *gather_parts(Shard shard, Tensor *part, Cut cut, Shape whole) {
    Builder *b = shard.b;
    int64_t periods = whole.dims[cut.axis] / cut.period;
    // The host reaches only the program's own memory.
    Tensor *flat = emit_reshape(b, part, SHAPE(tensor_count(part)));
    if (tensor_viewed(part)->kind != TENSOR_ACTIVATION) flat = MAP(b, COPY, flat);
    Tensor **parts = SCRATCH_NEW(b, Tensor *, shard.count);
    Tensors sent = {0};
    LIST_PUSH(b->scratch, sent, flat);
    for (int distance = 1; distance < shard.count; distance++)
        send_to(shard, (shard.own + distance) % shard.count, flat);
    for (int distance = 0; distance < shard.count; distance++) {
        int peer = (shard.own + shard.count - distance) % shard.count;
        Shape shape = by_periods(cut_shape(cut, whole, peer), cut.axis, periods);
        parts[peer] =
            distance ? receive_from(shard, peer, view_row_major(part->dtype, shape)) : emit_reshape(b, flat, shape);
    }
    Tensor *joined = emit_concat(b, parts, shard.count, cut.axis + 1);
    finish_sending(shard, sent);
    return emit_reshape(b, joined, whole);
}

// Parts travel with their axes in the order that the whole has in memory, so that nothing is transposed.
Tensor *emit_whole(Shard shard, Tensor *part, Cut cut, const View *whole) {
    AxisOrder order = view_order(whole), back = order_row_major();
    Shape in_memory = whole->shape;
    for (int place = 0; place < whole->shape.rank; place++) {
        in_memory.dims[place] = whole->shape.dims[order.axes[place]];
        back.axes[order.axes[place]] = place;
    }
    Tensor *ordered = emit_transpose(shard.b, part, order);
    return emit_transpose(shard.b, gather_parts(shard, ordered, cut_on_axis(cut, back.axes[cut.axis]), in_memory),
                          back);
}

Tensor **emit_relay(Shard shard, const Relay *relay) {
    const int last = shard.count - 1, before = (shard.own + last) % shard.count, next = (shard.own + 1) % shard.count;
    Tensor **blocks = SCRATCH_NEW(shard.b, Tensor *, relay->blocks);
    Tensors sent = {0};
    for (int round = 0; round < relay->rounds; round++) {
        for (int i = 0; i < relay->blocks; i++) {
            Tensor *so_far = round == 0 && shard.own == 0 ? NULL : receive_from(shard, before, relay->block_views[i]);
            blocks[i] = relay->add(relay->context, round, i, so_far);
            send_to(shard, next, blocks[i]);
            LIST_PUSH(shard.b->scratch, sent, blocks[i]);
        }
    }
    for (int i = 0; i < relay->blocks && shard.own != last; i++) {
        blocks[i] = receive_from(shard, before, relay->block_views[i]);
        if (next == last) continue;
        send_to(shard, next, blocks[i]);
        LIST_PUSH(shard.b->scratch, sent, blocks[i]);
    }
    finish_sending(shard, sent);
    return blocks;
}
