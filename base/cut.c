#include "base/cut.h"

#include <string.h>

Cut cut_evenly(int64_t axis, int64_t period, int shards, const int64_t *units) {
    static const double MOST_EXCESS = 1.13; // of the largest part over an even one
    if (period < shards) return (Cut){0};
    for (;; units++) {
        Cut cut = {.axis = (int)axis, .shards = shards, .period = period, .unit = *units};
        bool is_even = (double)(cut_entries(cut, 0).count * shards) <= MOST_EXCESS * (double)period;
        if (*units == 1 || (is_even && divide_up(period, *units) >= shards)) return cut;
    }
}

static int64_t start_of(Cut cut, int shard) {
    int64_t units = divide_up(cut.period, cut.unit);
    return min64((units / cut.shards * shard + min64(shard, units % cut.shards)) * cut.unit, cut.period);
}

Stripes cut_entries(Cut cut, int shard) {
    return (Stripes){cut.period, start_of(cut, shard), start_of(cut, shard + 1) - start_of(cut, shard)};
}

bool cut_equal(Cut a, Cut b) {
    if (a.shards != b.shards || a.axis != b.axis || a.period != b.period) return false;
    for (int shard = 1; shard < a.shards; shard++)
        if (start_of(a, shard) != start_of(b, shard)) return false;
    return true;
}

bool cut_reshape(Cut cut, Shape from, Shape to, Cut *result) {
    int64_t entry = shape_span(from, cut.axis + 1, from.rank), period = cut.period * entry;
    for (int axis = 0; axis < to.rank; axis++) {
        int64_t new_entry = shape_span(to, axis + 1, to.rank);
        if (!new_entry || period % new_entry || period == new_entry || new_entry * to.dims[axis] % period) continue;
        // Where the units are too fine for that axis, its own entries may still give the same parts.
        int64_t unit = cut.unit * entry % new_entry ? 1 : cut.unit * entry / new_entry;
        *result = (Cut){.axis = axis, .shards = cut.shards, .period = period / new_entry, .unit = unit};
        for (int shard = 1; shard < cut.shards; shard++)
            if (start_of(*result, shard) * new_entry != start_of(cut, shard) * entry) return false;
        return true;
    }
    return false;
}

Stripes cut_elements(Cut cut, Shape shape, int shard) {
    int64_t all = max64(shape_count(shape), 1);
    if (cut_is_whole(cut)) return (Stripes){.period = all, .count = all};
    int64_t entry = shape_span(shape, cut.axis + 1, shape.rank);
    Stripes entries = cut_entries(cut, shard);
    return (Stripes){entries.period * entry, entries.first * entry, entries.count * entry};
}

Shape cut_shape(Cut cut, Shape shape, int shard) {
    if (!cut_is_whole(cut)) shape.dims[cut.axis] = shape.dims[cut.axis] / cut.period * cut_entries(cut, shard).count;
    return shape;
}

// The floats from that element of the part to the end of its stripe, or of the span.
static int64_t run_from(Stripes stripes, Span span, int64_t element) {
    return min64(stripes.count - element % stripes.count, span.first + span.count - element);
}

void stripes_spread(Stripes stripes, Span span, const float *part, float *whole, int64_t whole_first) {
    for (int64_t i = span.first; i < span.first + span.count; i += run_from(stripes, span, i))
        memcpy(whole + (stripes_place(stripes, i) - whole_first), part + (i - span.first),
               (size_t)run_from(stripes, span, i) * sizeof *part);
}

void stripes_pick(Stripes stripes, Span span, float *part, const float *whole, int64_t whole_first) {
    for (int64_t i = span.first; i < span.first + span.count; i += run_from(stripes, span, i))
        memcpy(part + (i - span.first), whole + (stripes_place(stripes, i) - whole_first),
               (size_t)run_from(stripes, span, i) * sizeof *part);
}
