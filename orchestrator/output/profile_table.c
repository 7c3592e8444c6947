// profile.txt, for people.
#include <inttypes.h>
#include <string.h>

#include "orchestrator/output/profile_formats.h"

const char *stretch_name(const Stretch *stretch) {
    static const char *const activities[ACTIVITY_COUNT] = {"(other compute)", "(communication)", "(data)", "(idle)"};
    return stretch->kernel ? stretch->kernel->name : activities[stretch->activity];
}

const char *stretch_shapes(Arena *arena, const Stretch *stretch) {
    const Kernel *kernel = stretch->kernel;
    Text text = {0};
    for (int i = 0; kernel && i < kernel->input_count + kernel->output_count; i++)
        text_add(&text, "%s%s%s", i ? " " : "", i == kernel->input_count ? "-> " : "",
                 shape_text(kernel->views[i].shape).chars);
    return arena_take_text(arena, &text);
}

typedef struct Row {
    const Stretch *first;
    int64_t calls;
    double seconds;
} Row;

typedef struct Tally {
    Table by_key;
    LIST(Row *) rows;
} Tally;

static void tally_add(Arena *arena, Tally *tally, const void *key, size_t key_size, const Stretch *stretch) {
    Row *row = table_get_bytes(&tally->by_key, key, key_size);
    if (!row) {
        row = arena_copy(arena, &(Row){stretch}, sizeof *row);
        table_put_bytes(arena, &tally->by_key, key, key_size, row);
        LIST_PUSH(arena, tally->rows, row);
    }
    row->calls++;
    row->seconds += stretch->end - stretch->begin;
}

static int slowest_first(const void *a, const void *b) {
    double first = (*(Row *const *)a)->seconds, second = (*(Row *const *)b)->seconds;
    return (first < second) - (first > second);
}

static void tally_sort(Tally *tally) {
    if (tally->rows.count) qsort(tally->rows.items, (size_t)tally->rows.count, sizeof(Row *), slowest_first);
}

// Adds the columns that both tables have.
static void add_row(Text *text, const Row *row, int steps, double all_seconds) {
    text_add(text, "%-20s %10.3f %6.1f%% %11.1f %10.1f", stretch_name(row->first), 1e3 * row->seconds / steps,
             100 * row->seconds / all_seconds, (double)row->calls / steps, 1e6 * row->seconds / (double)row->calls);
}

void profile_table(const Profile *profile, const RankFacts *facts, Text *text) {
    enum { KERNELS_SHOWN = 40 };
    static const char columns[] = "   ms/step   share  calls/step    us/call";
    if (facts->replica) return;
    Arena arena = {0};
    Tally operators = {0}, kernels = {0};
    double seconds = 0;
    const Stretch *stretches = profile->trace.stretches, *end = stretches + profile->starts[profile->steps];
    for (const Stretch *stretch = stretches; stretch < end; stretch++) {
        tally_add(&arena, &operators, stretch_name(stretch), strlen(stretch_name(stretch)), stretch);
        if (stretch->kernel) tally_add(&arena, &kernels, &stretch->kernel, sizeof stretch->kernel, stretch);
        seconds += stretch->end - stretch->begin;
    }
    tally_sort(&operators);
    tally_sort(&kernels);

    text_add(text, "stage %d (rank %d), %ssteps %" PRId64 "-%" PRId64 ": %.3f ms a step\n\n%-20s %s\n", facts->stage,
             facts->rank, end == stretches + profile->trace.capacity ? "only the start of " : "", profile->first_step,
             profile->first_step + profile->steps - 1, 1e3 * seconds / profile->steps, "operator", columns);
    for (int i = 0; i < operators.rows.count; i++) {
        add_row(text, operators.rows.items[i], profile->steps, seconds);
        text_add(text, "\n");
    }
    text_add(text, "\n%-20s %s  shapes, and the first node\n", "slowest kernels", columns);
    for (int i = 0; i < min_int(kernels.rows.count, KERNELS_SHOWN); i++) {
        const Row *row = kernels.rows.items[i];
        add_row(text, row, profile->steps, seconds);
        text_add(text, "  %s  %s\n", stretch_shapes(&arena, row->first), row->first->node);
    }
    text_add(text, "\n");
    arena_free(&arena);
}
