#include "orchestrator/report/differences.h"

#include <string.h>

static const char *value_in(const History *run, const char *key) {
    if (!run->settings.keys.count) return "(unknown)";
    const char *value = settings_text(&run->settings, key);
    return value ? value : "(not set)";
}

static bool differs(const Runs *runs, const char *key, const char *value) {
    for (int i = 0; i < runs->count; i++)
        if (runs->items[i]->settings.keys.count && strcmp(value_in(runs->items[i], key), value) != 0) return true;
    return false;
}

Differences runs_differences(Arena *arena, const Runs *runs) {
    Differences differences = {0};
    Table seen = {0};
    for (int i = 0; i < runs->count; i++) {
        History *run = runs->items[i];
        for (int k = 0; k < run->settings.keys.count; k++) {
            const char *key = run->settings.keys.items[k];
            if (!strcmp(key, "output.dir") || table_get(&seen, key)) continue;
            table_put(arena, &seen, key, run);
            if (!differs(runs, key, value_in(run, key))) continue;
            const char **values = ARENA_NEW(arena, const char *, runs->count);
            for (int other = 0; other < runs->count; other++) values[other] = value_in(runs->items[other], key);
            LIST_PUSH(arena, differences, (Difference){key, values});
        }
    }
    return differences;
}
