#include "orchestrator/output/rank_log.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "orchestrator/output/straggler.h"

static const char WARNING[] = "warning: ";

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

void rank_log_warning(RankLog *log, const char *warning) { rank_log_line(log, "%s%s", WARNING, warning); }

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
                  facts->blueprint->layout.replicas, facts->stage, facts->blueprint->layout.stages,
                  facts->local_replicas);
    if (facts->blueprint->layout.shards > 1)
        rank_log_line(log, "shard %d of %d", facts->shard, facts->blueprint->layout.shards);
    Text kinds = {0};
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        text_add(&kinds, "%s%s %.1f", kind ? ", " : "", memory_kind_names[kind],
                 (double)facts->memory.host.bytes[kind] / (1 << 20));
    rank_log_line(log, "memory: %.1f MB planned (%s)", (double)facts->memory.host.total / (1 << 20), kinds.chars);
    text_free(&kinds);
    rank_log_line(log, "training until step %" PRId64, facts->blueprint->steps);
}

void rank_log_close(RankLog *log) {
    if (log->file) fclose(log->file);
    log->file = NULL;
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
    if (facts->blueprint->layout.replicas > 1) straggler_find(facts, world, spent[TIME_COMPUTE], straggler);
}

// Old logs name a straggler without calling that a warning.
static const char *warning_in(const char *message) {
    if (!strncmp(message, WARNING, strlen(WARNING))) return message + strlen(WARNING);
    return strstr(message, " is a straggler") ? message : NULL;
}

static bool parse_progress(const char *message, LogLine *line) {
    double *spent = line->seconds;
    return sscanf(message,
                  "steps %*[0-9-]: compute %lf s, communication %lf s, data %lf s, idle %lf s; peak memory %lf",
                  &spent[TIME_COMPUTE], &spent[TIME_COMMUNICATION], &spent[TIME_DATA], &spent[TIME_IDLE],
                  &line->peak_mb) == ACTIVITY_COUNT + 1;
}

static double parse_time(const char *text) {
    struct tm parts = {0};
    return strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) ? (double)timegm(&parts) : NAN;
}

LogLine rank_log_parse(const char *text) {
    const char *after_time = strchr(text, ' '), *message = after_time ? after_time + 1 : text;
    LogLine line = {LOGGED_OTHER, parse_time(text), .warning = warning_in(message)};
    if (line.warning)
        line.kind = LOGGED_WARNING;
    else if (sscanf(message, "rank %*d of %9d on host %255[^:]", &line.ranks, line.host) == 2)
        line.kind = LOGGED_LAUNCH;
    else if (sscanf(message, "replica %9d of %*d, stage %9d", &line.replica, &line.stage) == 2)
        line.kind = LOGGED_PLACE;
    else if (parse_progress(message, &line))
        line.kind = LOGGED_PROGRESS;
    else if (sscanf(message, "training until step %18" SCNd64, &line.step) == 1)
        line.kind = LOGGED_GOAL;
    else if (sscanf(message, "resuming after step %18" SCNd64, &line.step) == 1)
        line.kind = LOGGED_RESUME;
    else if (sscanf(message, "checkpoint of step %18" SCNd64, &line.step) == 1)
        line.kind = LOGGED_CHECKPOINT;
    else if (sscanf(message, "stopped after step %18" SCNd64, &line.step) == 1)
        line.kind = LOGGED_STOP;
    return line;
}
