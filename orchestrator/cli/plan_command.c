// `tutti plan`: shows a forecast as text, as JSON, as a program, or as a graph.
#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "comm/host.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/plan/layout_search.h"
#include "orchestrator/plan/pace.h"

static double megabytes(int64_t bytes) { return (double)bytes / (1 << 20); }

typedef struct Advice {
    Arena arena;
    LayoutChoice best;
    Strings keys; // KEY=VALUE for --set, which give `best`
    int stages;   // the best number if no other key changes
} Advice;

static Advice advise(const Forecast *forecast, bool with_stages) {
    Advice advice = {.best = layout_search(forecast, SEARCH_ALL_KEYS)};
    if (with_stages) advice.stages = layout_search(forecast, SEARCH_STAGES).layout.stages;
    const LayoutChoice *best = &advice.best;
    Arena *arena = &advice.arena;
    if (forecast->blueprint.job->parallel.replicas)
        LIST_PUSH(arena, advice.keys, arena_format(arena, "parallel.replicas=%d", best->layout.replicas));
    LIST_PUSH(arena, advice.keys, arena_format(arena, "parallel.stages=%d", best->layout.stages));
    LIST_PUSH(arena, advice.keys, arena_format(arena, "parallel.shards=%d", best->layout.shards));
    LIST_PUSH(arena, advice.keys, best->shard_weights ? "parallel.shard_weights=true" : "parallel.shard_weights=false");
    LIST_PUSH(arena, advice.keys, best->recompute ? "parallel.recompute=true" : "parallel.recompute=false");
    return advice;
}

static json_t *rank_as_json(const RankForecast *rank, int number) {
    json_t *kinds = json_object();
    for (MemoryKind kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        json_object_set_new(kinds, memory_kind_names[kind], json_real(megabytes(rank->memory.host.bytes[kind])));
    return json_pack("{s:i, s:i, s:i, s:i, s:I, s:f, s:f, s:f, s:o, s:f}", "rank", number, "replica", rank->replica,
                     "stage", rank->stage, "shard", rank->shard, "parameters", (json_int_t)rank->parameters, "flops",
                     rank->flops, "shard_bytes", rank->shard_bytes, "memory_mb", megabytes(rank->memory.host.total),
                     "memory_by_kind_mb", kinds, "gpu_memory_mb", megabytes(rank->memory.gpu.total));
}

static void print_json(const Forecast *forecast, int ranks, const Advice *advice) {
    const RankLayout layout = forecast->blueprint.layout;
    json_t *list = json_array(), *keys = json_array();
    for (int i = 0; i < ranks; i++) json_array_append_new(list, rank_as_json(&forecast->ranks[i], i));
    for (int i = 0; i < advice->keys.count; i++) json_array_append_new(keys, json_string(advice->keys.items[i]));
    json_t *plan = json_pack(
        "{s:i, s:i, s:i, s:I, s:f, s:f, s:b, s:o, s:i, s:o}", "replicas", layout.replicas, "stages", layout.stages,
        "shards", layout.shards, "trained_parameters", (json_int_t)forecast_trained_parameters(forecast), "bubble",
        forecast->simulation.idle_share, "step_s", forecast->step_seconds, "fits", forecast_fits(forecast), "suggested",
        keys, "suggested_stages", advice->stages, "ranks", list);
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

static void print_costs(const Forecast *forecast, double step_seconds, int64_t host_bytes) {
    bool fits = host_bytes <= forecast->hosts.memory_bytes;
    printf("about %.3g s a step; %s: the fullest host needs %.1f GB of its %.1f\n", step_seconds,
           fits ? "it fits" : "it does not fit", megabytes(host_bytes) / 1024,
           megabytes(forecast->hosts.memory_bytes) / 1024);
}

static void print_verdict(const Forecast *forecast, int ranks) {
    double shard_bytes = 0;
    int64_t most = 0, spare = forecast_bytes_of_spare_lanes(forecast);
    for (int i = 0; i < ranks; i++) {
        shard_bytes = fmax(shard_bytes, forecast->ranks[i].shard_bytes);
        most = max64(most, forecast->ranks[i].memory.host.total + forecast->ranks[i].memory.gpu.total);
    }
    if (shard_bytes > 0) printf("a shard sends the others up to %.3g MB a step\n", megabytes((int64_t)shard_bytes));
    printf("on CPUs like this one, %d ranks to a host: ", min_int(forecast->hosts.ranks, ranks));
    print_costs(forecast, forecast->step_seconds, forecast->fullest_host_bytes);
    if (spare > most / 20)
        printf(
            "batch.lanes = %d would save %.0f MB a rank; it rounds the sums differently, and allows no more replicas\n",
            forecast->blueprint.layout.replicas, megabytes(spare));
}

// So that a shell reads it back as it is.
static void print_shell_word(const char *word) {
    bool is_plain = *word;
    for (const char *c = word; *c; c++) is_plain &= isalnum((unsigned char)*c) || strchr("_-./=:,", *c);
    fputs(is_plain ? " " : " '", stdout);
    for (const char *c = word; *c; c++) {
        if (*c == '\'') fputs("'\\'", stdout);
        putchar(*c);
    }
    if (!is_plain) putchar('\'');
}

static void print_settings(const Strings *settings) {
    for (int i = 0; i < settings->count; i++) {
        print_shell_word("--set");
        print_shell_word(settings->items[i]);
    }
}

static void print_advice(const Arguments *arguments, const Forecast *forecast, int ranks, const Advice *advice) {
    const LayoutChoice *best = &advice->best;
    printf("\nsuggested for --ranks %d: %s", ranks, layout_text(best->layout).chars);
    printf("%s%s\n  ", best->shard_weights ? ", sharded weights" : "", best->recompute ? ", recomputation" : "");
    print_costs(forecast, best->step_seconds, best->fullest_host_bytes);
    printf("  mpirun -n %d tutti train", ranks);
    print_shell_word(arguments->subject);
    print_settings(&arguments->overrides);
    print_settings(&advice->keys);
    putchar('\n');
}

static void print_text(const Forecast *forecast, int ranks) {
    const Blueprint *blueprint = &forecast->blueprint;
    printf("layout: %s\n", layout_text(blueprint->layout).chars);
    printf("%" PRId64 " steps, each of %" PRId64 " micro-batches of %" PRId64 " in %" PRId64 " lanes\n",
           blueprint->steps, blueprint->tree.micro_batches, blueprint->job->batch.micro, blueprint->tree.lanes);
    print_buckets(blueprint);
    print_ranks(forecast, ranks);
    if (blueprint->layout.stages > 1) print_timetable(forecast);
    print_verdict(forecast, ranks);
}

static Error *print_programs(const Forecast *forecast) {
    for (int s = 0; s < forecast->blueprint.layout.stages; s++) {
        const Stage *stage = plan_main_programs(forecast_plan(forecast, s, 0));
        Text text = {0};
        TRY(stage_plan_print(forecast_plan(forecast, s, 0), &text));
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
    Advice advice = advise(forecast, arguments->json);
    if (arguments->json) {
        print_json(forecast, ranks, &advice);
    } else {
        print_text(forecast, ranks);
        print_advice(arguments, forecast, ranks, &advice);
    }
    arena_free(&advice.arena);
    if (arguments->program) TRY(print_programs(forecast));
    return arguments->dot ? write_graph(forecast, arguments->dot) : NULL;
}

enum { MOST_RANKS = 1 << 20 };

// Leaves the count as it is where the flag was not given.
static Error *read_count(const char *flag, const char *text, int *count) {
    if (!text) return NULL;
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > MOST_RANKS)
        return error_input("%s is \"%s\"; give a number from 1 to %d", flag, text, MOST_RANKS);
    *count = (int)number;
    return NULL;
}

// What the flags do not say is as on this machine, with a rank on each core.
static Error *describe_hosts(const Arguments *arguments, const Job *job, int ranks, Hosts *hosts) {
    enum { MOST_GB = 1 << 20 };
    const int cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
    *hosts = (Hosts){.ranks = min_int(ranks, cores),
                     .memory_bytes = host_memory_bytes(),
                     .share_memory = arguments->ranks_per_host || ranks <= cores};
    TRY(read_count("--ranks-per-host", arguments->ranks_per_host, &hosts->ranks));
    hosts->threads =
        job->parallel.threads ? (int)job->parallel.threads : max_int(cores / min_int(hosts->ranks, ranks), 1);
    if (arguments->host_memory) {
        char *end;
        double gigabytes = strtod(arguments->host_memory, &end);
        if (*end || !(gigabytes > 0 && gigabytes <= MOST_GB))
            return error_input("--host-memory is \"%s\"; give a number of GB, such as 192", arguments->host_memory);
        hosts->memory_bytes = (int64_t)(gigabytes * (1 << 30));
    }
    return pace_measure_flops(&hosts->flops_per_second);
}

static Error *plan_job(const Arguments *arguments, const Job *job) {
    enum { MOST_PLANS = 64 }; // beyond that, a stage's first shard stands for the others
    const int64_t replica_ranks = job->parallel.stages * job->parallel.shards;
    int ranks = (int)min64(replica_ranks * max64(job->parallel.replicas, 1), MOST_RANKS);
    Hosts hosts;
    TRY(read_count("--ranks", arguments->ranks, &ranks));
    TRY(describe_hosts(arguments, job, ranks, &hosts));
    Forecast forecast;
    Error *error = forecast_open(&forecast, job, ranks, hosts, replica_ranks <= MOST_PLANS);
    if (!error) error = show(arguments, &forecast, ranks);
    forecast_close(&forecast);
    return error;
}

Error *plan_command(const Arguments *arguments) {
    if (arguments->json && arguments->program) return error_input("give --json or --program, not both");
    const Job *job = NULL;
    Error *error =
        job_read(arguments->subject, arguments->overrides.items, arguments->overrides.count, PURPOSE_TRAIN, &job);
    if (!error) error = plan_job(arguments, job);
    job_free(job);
    return error;
}
