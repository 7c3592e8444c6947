#include "orchestrator/output/rank_log.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/file.h"

void rank_log_line(RankLog *log, const char *format, ...) {
    if (!log->file) return;
    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(log->file, "%s.%03ldZ ", stamp, now.tv_nsec / 1000000);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(log->file, format, arguments);
    va_end(arguments);
    fputc('\n', log->file);
    fflush(log->file);
}

// getrusage would do, but its figure starts from the launcher's.
double peak_megabytes(void) {
    static const char key[] = "VmHWM:";
    char line[256];
    double kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (!strncmp(line, key, sizeof key - 1)) kilobytes = strtod(line + sizeof key - 1, NULL);
    if (status) fclose(status);
    return kilobytes / 1024;
}

void rank_log_open(RankLog *log, const char *folder, const RankFacts *facts) {
    Arena arena = {0};
    error_free(folder_create(path_join(&arena, folder, "logs"))); // on a host that does not share rank 0's disk
    *log = (RankLog){fopen(arena_format(&arena, "%s/logs/rank-%d.log", folder, facts->rank), "ae"), facts->step};
    arena_free(&arena);
    memcpy(log->seconds, facts->seconds, sizeof log->seconds);
    rank_log_line(log, "rank %d of %d on host %s: tutti %s, %s", facts->rank, facts->ranks, facts->host.name,
                  TUTTI_VERSION, facts->device);
    rank_log_line(log, "cores: %d of the host's %d (CPUs %s); threads: %d", facts->host.own_cores, facts->host.cores,
                  facts->host.bound_to, facts->threads);
    rank_log_line(log, "replica %d of %d, stage %d of %d; replicas that share memory: %d", facts->replica,
                  facts->blueprint->replicas, facts->stage, facts->blueprint->stages, facts->neighbours);
    Text kinds = {0};
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        text_add(&kinds, "%s%s %.1f", kind ? ", " : "", memory_kind_names[kind],
                 (double)facts->memory.bytes[kind] / (1 << 20));
    rank_log_line(log, "memory: %.1f MB planned (%s)", (double)facts->memory.total / (1 << 20), kinds.chars);
    text_free(&kinds);
}

void rank_log_close(RankLog *log) {
    if (log->file) fclose(log->file);
    log->file = NULL;
}

typedef struct Pace {
    double seconds; // of computing, for each micro-batch of a step
    char host[56];
} Pace;

static void find_straggler(const RankFacts *facts, Group *world, double computing, Text *straggler) {
    static const double SLOW = 1.3, WORTH_SAYING_SECONDS = 0.5;
    const Blueprint *blueprint = facts->blueprint;
    Pace *paces = allocate((size_t)facts->ranks, sizeof *paces);
    paces[facts->rank].seconds = computing / (double)replica_share(blueprint, facts->replica).count;
    memcpy(paces[facts->rank].host, facts->host.name, sizeof paces->host - 1);
    group_merge(world, paces, facts->ranks * (int64_t)sizeof *paces);
    for (int stage = 0; stage < blueprint->stages && !straggler->length; stage++) {
        const Pace *first = &paces[rank_of(blueprint, 0, stage)], *slowest = first;
        double total = 0;
        for (const Pace *pace = first; pace < first + blueprint->replicas; pace++) {
            total += pace->seconds;
            if (pace->seconds > slowest->seconds) slowest = pace;
        }
        double others = (total - slowest->seconds) / (blueprint->replicas - 1);
        double lost = (slowest->seconds - others) * (double)replica_share(blueprint, (int)(slowest - first)).count;
        if (slowest->seconds > SLOW * others && lost > WORTH_SAYING_SECONDS)
            text_add(straggler,
                     "rank %d on %s is a straggler: it computes %.1f times as long as the other replicas of its stage",
                     (int)(slowest - paces), slowest->host, slowest->seconds / others);
    }
    free(paces);
}

void rank_log_progress(RankLog *log, const RankFacts *facts, Group *world, Text *straggler) {
    double spent[ACTIVITY_COUNT];
    if (facts->step == log->step) return;
    for (Activity a = 0; a < ACTIVITY_COUNT; a++) spent[a] = facts->seconds[a] - log->seconds[a];
    rank_log_line(log,
                  "steps %" PRId64 "-%" PRId64
                  ": compute %.3f s, communication %.3f s, data %.3f s, idle %.3f s; peak memory %.1f MB",
                  log->step + 1, facts->step, spent[TIME_COMPUTE], spent[TIME_COMMUNICATION], spent[TIME_DATA],
                  spent[TIME_IDLE], peak_megabytes());
    log->step = facts->step;
    memcpy(log->seconds, facts->seconds, sizeof log->seconds);
    if (facts->blueprint->replicas > 1) find_straggler(facts, world, spent[TIME_COMPUTE], straggler);
}
