#include "comm/host.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

// The file may be absent, or say "max".
static int64_t lower_to_limit(int64_t bytes, const char *path) {
    char line[32];
    FILE *file = fopen(path, "re");
    int64_t limit = file && fgets(line, sizeof line, file) ? strtoll(line, NULL, 10) : 0;
    if (file) fclose(file);
    return limit > 0 ? min64(bytes, limit) : bytes;
}

// Slurm and containers set their limit on some ancestor of the process's group, in either version of the interface.
int64_t host_memory_bytes(void) {
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    Arena arena = {0};
    char line[4096];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        bool unified = !strncmp(line, "0::", 3);
        char *path = strchr(line, '/');
        if (!path || (!unified && !strstr(line, ":memory:"))) continue;
        for (char *end = path + strcspn(path, "\n"); end; end = strrchr(path, '/')) {
            *end = '\0';
            const char *file = unified ? arena_format(&arena, "/sys/fs/cgroup%s/memory.max", path)
                                       : arena_format(&arena, "/sys/fs/cgroup/memory%s/memory.limit_in_bytes", path);
            bytes = lower_to_limit(bytes, file);
        }
    }
    if (groups) fclose(groups);
    arena_free(&arena);
    return bytes;
}

enum { MOST_CORES = 4096, WORDS = MOST_CORES / 64 };
typedef uint64_t CoreSet[WORDS];

static bool has_core(const CoreSet set, int core) { return set[core / 64] >> core % 64 & 1; }

// Counts cores and not hardware threads, since two threads on one core multiply no faster than one.
static void find_own_cores(Host *host, CoreSet own) {
    hwloc_topology_t topology;
    hwloc_bitmap_t binding = hwloc_bitmap_alloc();
    hwloc_topology_init(&topology);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    // With no devices wanted, hwloc's plug-ins probe no display and load no OpenCL driver.
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (!hwloc_topology_load(topology) && !hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_THREAD)) {
        int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
        host->cores = min_int((int)hwloc_get_nbobjs_by_depth(topology, depth), MOST_CORES);
        for (int i = 0; i < host->cores; i++)
            if (hwloc_bitmap_intersects(hwloc_get_obj_by_depth(topology, depth, (unsigned)i)->cpuset, binding))
                own[i / 64] |= (uint64_t)1 << i % 64;
        hwloc_bitmap_list_snprintf(host->bound_to, sizeof host->bound_to, binding);
    }
    hwloc_topology_destroy(topology);
    hwloc_bitmap_free(binding);
}

Host host_survey(Group *ranks) {
    Host host = {.ranks = group_size(ranks), .own_turn = group_rank(ranks), .memory_bytes = host_memory_bytes()};
    gethostname(host.name, sizeof host.name - 1);
    CoreSet *sets = allocate((size_t)host.ranks, sizeof *sets);
    uint64_t *own = sets[group_rank(ranks)];
    find_own_cores(&host, own);
    group_merge(ranks, sets, host.ranks * (int64_t)sizeof *sets);
    double share = 0;
    for (int core = 0; core < host.cores; core++) {
        int users = 0, mine = has_core(own, core);
        for (int i = 0; i < host.ranks; i++) users += has_core(sets[i], core);
        host.used_cores += users > 0;
        host.own_cores += mine;
        share += mine ? 1.0 / users : 0;
    }
    host.share = max_int((int)(share + 1e-6), 1);
    free(sets);
    return host;
}
