// trace.json, for Perfetto.
#include <jansson.h>
#include <math.h>

#include "orchestrator/output/profile_formats.h"

enum { TRACK_STEPS = 1, TRACK_WORK, TRACK_COUNT };

// Tracks are numbered through all the ranks, as a host's threads are.
static void add_event(Text *text, int rank, int track, json_t *event) {
    json_object_set_new(event, "pid", json_integer(rank + 1));
    json_object_set_new(event, "tid", json_integer(rank * TRACK_COUNT + track));
    char *dump = json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(14));
    text_add(text, "%s\n%s", rank || text->length ? "," : "{\"traceEvents\":[", dump);
    free(dump);
    json_decref(event);
}

// Takes over `name`.
static json_t *naming(const char *what, json_t *name) {
    return json_pack("{s:s, s:s, s:{s:o?}}", "ph", "M", "name", what, "args", "name", name);
}

// In microseconds. It ends a little early, since a reader's rounding could otherwise overlap it with the next.
static json_t *slice(const Profile *profile, const char *name, double begin, double end) {
    enum { GAP_NS = 2 };
    double begin_ns = round(1e9 * (begin - profile->origin)), end_ns = round(1e9 * (end - profile->origin));
    return json_pack("{s:s, s:s, s:f, s:f}", "ph", "X", "name", name, "ts", begin_ns / 1e3, "dur",
                     fmax(end_ns - begin_ns - GAP_NS, 0) / 1e3);
}

static void add_step(const Profile *profile, int rank, int step, Text *text) {
    const Stretch *first = profile->trace.stretches + profile->starts[step];
    const Stretch *end = profile->trace.stretches + profile->starts[step + 1];
    if (first == end) return;
    Arena arena = {0};
    const char *name = arena_format(&arena, "step %lld", (long long)profile->first_step + step);
    add_event(text, rank, TRACK_STEPS, slice(profile, name, first->begin, end[-1].end));
    for (const Stretch *stretch = first; stretch < end; stretch++) {
        json_t *event = slice(profile, stretch_name(stretch), stretch->begin, stretch->end);
        if (stretch->kernel)
            json_object_set_new(event, "args",
                                json_pack("{s:o?, s:s}", "node", json_string(stretch->node), "shapes",
                                          stretch_shapes(&arena, stretch)));
        add_event(text, rank, TRACK_WORK, event);
    }
    arena_free(&arena);
}

void profile_events(const Profile *profile, const RankFacts *facts, Text *text) {
    int rank = facts->rank;
    add_event(text, rank, TRACK_STEPS,
              naming("process_name", json_sprintf("rank %d (replica %d, stage %d) on %s", rank, facts->replica,
                                                  facts->stage, facts->host.name)));
    add_event(text, rank, TRACK_STEPS, naming("thread_name", json_string("steps")));
    add_event(text, rank, TRACK_WORK, naming("thread_name", json_string("work")));
    for (int step = 0; step < profile->steps; step++) add_step(profile, rank, step, text);
    if (rank == facts->ranks - 1) text_add(text, "\n]}\n");
}
