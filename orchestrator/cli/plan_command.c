// `tutti plan`: shows a forecast as text, as JSON, as a program, or as a graph.
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "comm/host.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/plan/forecast.h"

static double megabytes(int64_t bytes) { return (double)bytes / (1 << 20); }

static void print_json(const Forecast *forecast, int ranks, int suggested) {
    json_t *list = json_array();
    for (int i = 0; i < ranks; i++) {
        const RankForecast *rank = &forecast->ranks[i];
        json_t *kinds = json_object();
        for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
            json_object_set_new(kinds, memory_kind_names[kind], json_real(megabytes(rank->memory.host.bytes[kind])));
        json_array_append_new(list, json_pack("{s:i, s:i, s:i, s:I, s:f, s:f, s:o, s:f}", "rank", i, "replica",
                                              rank->replica, "stage", rank->stage, "parameters",
                                              (json_int_t)rank->parameters, "flops", rank->flops, "memory_mb",
                                              megabytes(rank->memory.host.total), "memory_by_kind_mb", kinds,
                                              "gpu_memory_mb", megabytes(rank->memory.gpu.total)));
    }
    json_t *plan = json_pack("{s:i, s:i, s:f, s:i, s:o}", "replicas", forecast->blueprint.layout.replicas, "stages",
                             forecast->blueprint.layout.stages, "bubble", forecast->simulation.idle_share,
                             "suggested_stages", suggested, "ranks", list);
    json_dumpf(plan, stdout, JSON_INDENT(1) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(plan);
}

static void print_memory(const MemoryByKind *memory) {
    printf(" %9.1f  ", megabytes(memory->total));
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        printf(" %*.1f", (int)strlen(memory_kind_names[kind]), megabytes(memory->bytes[kind]));
}

// Neighbouring ranks that are alike share a row.
static void print_ranks(const Forecast *forecast, int ranks) {
    printf("\n%-11s %5s %10s %11s %9s =", "ranks", "stage", "parameters", "FLOPs/step", "memory MB");
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++) printf(" %s", memory_kind_names[kind]);
    for (int first = 0, end = 1; first < ranks; first = end++) {
        const RankForecast *rank = &forecast->ranks[first];
        while (end < ranks && forecast->ranks[end].stage == rank->stage && forecast->ranks[end].flops == rank->flops &&
               forecast->ranks[end].memory.host.total == rank->memory.host.total)
            end++;
        char span[32];
        snprintf(span, sizeof span, end - first > 1 ? "%d-%d" : "%d", first, end - 1);
        printf("\n%-11s %5d %10s %11s", span, rank->stage, brief_count((double)rank->parameters).chars,
               brief_count(rank->flops).chars);
        print_memory(&rank->memory.host);
        if (!rank->memory.gpu.total) continue;
        printf("\n%-40s", "  on its GPU");
        print_memory(&rank->memory.gpu);
    }
    puts("\n");
}

static char letter_of(TimetableEntry turn) { return (turn.micro_batch % 2 ? "fbw" : "FBW")[turn.phase]; }

static void print_timetable(const Forecast *forecast) {
    enum { WIDTH = 96 };
    const Simulation *simulation = &forecast->simulation;
    puts("One step: F forward, B backward, W deferred weight gradients, in lower case for odd micro-batches; . idle");
    for (int s = 0; s < forecast->blueprint.layout.stages; s++) {
        const Timetable *table = &forecast->tables[s];
        printf("stage %-3d", s);
        for (int column = 0, i = 0; column < WIDTH; column++) {
            double time = (column + 0.5) / WIDTH * simulation->seconds;
            while (i < table->turns.count && simulation->turns[s][i].end <= time) i++;
            bool busy = i < table->turns.count && simulation->turns[s][i].start <= time;
            putchar(busy ? letter_of(table->turns.items[i]) : '.');
        }
        putchar('\n');
    }
    printf("idle share: %.1f%%\n\n", 100 * simulation->idle_share);
}

static void print_buckets(const Blueprint *blueprint) {
    Text sizes = {0};
    buckets_describe(&blueprint->buckets[SPLIT_TRAIN], &sizes);
    if (sizes.length) printf("buckets: %s rows; the work below is that of the largest\n", sizes.chars);
    text_free(&sizes);
}

static void print_text(const Forecast *forecast, int ranks, int suggested) {
    const Blueprint *blueprint = &forecast->blueprint;
    const Job *job = blueprint->job;
    printf("layout: replicas %d x stages %d\n", blueprint->layout.replicas, blueprint->layout.stages);
    printf("%" PRId64 " steps, each of %" PRId64 " micro-batches of %" PRId64 " in %" PRId64 " lanes\n",
           blueprint->steps, blueprint->tree.micro_batches, job->batch.micro, blueprint->tree.lanes);
    print_buckets(blueprint);
    print_ranks(forecast, ranks);
    if (blueprint->layout.stages > 1) print_timetable(forecast);
    if (suggested)
        printf("suggested for --ranks %d: parallel.stages = %d, with replicas %d%s\n", ranks, suggested,
               ranks / suggested, suggested == blueprint->layout.stages ? ", as planned" : "");
}

static Error *print_programs(const Forecast *forecast) {
    for (int s = 0; s < forecast->blueprint.layout.stages; s++) {
        const Stage *stage = plan_main_programs(&forecast->stages[s]);
        Text text = {0};
        TRY(stage_plan_print(&forecast->stages[s], &text));
        printf("\nstage %d: %d kernels, %d routines\n%s", s, stage->executable.kernels.count,
               stage->executable.routines.count, strchr(text.chars, '\n') + 1);
        text_free(&text);
    }
    return NULL;
}

// In place, and not by renaming, since the path may be a pipe or /dev/stdout.
static Error *write_graph(const Forecast *forecast, const char *path) {
    fflush(stdout);
    FILE *file = fopen(path, "we");
    if (!file) return file_write_error(path);
    Text dot = {0};
    compiled_print_dot(blueprint_main(&forecast->blueprint), &dot);
    bool is_written = fputs(dot.chars, file) != EOF;
    text_free(&dot);
    return fclose(file) || !is_written ? file_write_error(path) : NULL;
}

static Error *show(const Arguments *arguments, Forecast *forecast, int ranks) {
    const Warnings *warnings = &forecast->warnings;
    for (int i = 0; i < warnings->list.count; i++)
        if (!job_ignores(forecast->blueprint.job, warnings->list.items[i].kind))
            console_warn(&(Console){.speaks = true}, warnings->list.items[i].line);
    // A layout is judged as if its hosts were like this one, with a rank on each core.
    int64_t rank_bytes = host_memory_bytes() / min64(ranks, sysconf(_SC_NPROCESSORS_ONLN));
    int suggested = ranks == 1 ? 1 : suggest_stages(forecast->blueprint.job, ranks, rank_bytes);
    (arguments->json ? print_json : print_text)(forecast, ranks, suggested);
    if (arguments->program) TRY(print_programs(forecast));
    return arguments->dot ? write_graph(forecast, arguments->dot) : NULL;
}

Error *plan_command(const Arguments *arguments) {
    enum { MOST_RANKS = 1 << 20 };
    char *end = "";
    long ranks = arguments->ranks ? strtol(arguments->ranks, &end, 10) : 1;
    if (*end || ranks < 1 || ranks > MOST_RANKS)
        return error_input("--ranks is \"%s\"; give a number from 1 to %d", arguments->ranks, MOST_RANKS);
    if (arguments->json && arguments->program) return error_input("give --json or --program, not both");
    const Job *job = NULL;
    Forecast forecast = {0};
    Error *error =
        job_read(arguments->subject, arguments->overrides.items, arguments->overrides.count, PURPOSE_TRAIN, &job);
    if (!error && !arguments->ranks)
        ranks = (long)min64(job->parallel.stages * max64(job->parallel.replicas, 1), MOST_RANKS);
    if (!error) error = forecast_open(&forecast, job, (int)ranks);
    if (!error) error = show(arguments, &forecast, (int)ranks);
    forecast_close(&forecast);
    job_free(job);
    return error;
}
