// Which folder may include which, as docs/architecture.md lays it down.
#include <fnmatch.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/support.h"

TestSuite(layers, .timeout = 60);

// `files` may not include `headers`, save for the exceptions. All four are patterns, in which @(a|b) is a or b.
typedef struct Rule {
    const char *files, *headers, *reason;
    const char *excepted_files, *excepted_headers;
} Rule;

#define PRODUCT "@(base|comm|runtime|compiler|orchestrator)/*"

static const Rule rules[] = {
    {"base/*", "@(comm|runtime|compiler|orchestrator)/*", "a folder includes only those below it"},
    {"comm/*", "@(runtime|compiler|orchestrator)/*", "a folder includes only those below it"},
    {"runtime/*", "@(compiler|orchestrator)/*", "a folder includes only those below it"},
    {"compiler/*", "orchestrator/*", "a folder includes only those below it"},
    {"compiler/graph/*", "compiler/*", "the graph is the compiler's lowest layer",
     .excepted_headers = "compiler/graph/*"},
    {PRODUCT, "@(tests|bench|examples)/*", "the product needs none of these"},
    {"@(runtime|compiler)/*", "comm/*", "the compiler and the runtime know nothing of ranks"},
    {PRODUCT, "mpi.h", "only comm/ calls MPI", .excepted_files = "@(comm/*|orchestrator/tutti.h)"},
    {PRODUCT, "*dnnl*", "only runtime/ calls oneDNN", .excepted_files = "runtime/*"},
    {PRODUCT, "runtime/gpu/*", "the rest knows a GPU only as a device", .excepted_files = "runtime/@(gpu/*|device.c)"},
    {PRODUCT, "orchestrator/cli/*", "the library does not depend on the command",
     .excepted_files = "orchestrator/cli/*"},
    {"orchestrator/cli/@(job_commands|console|commands).[ch]", PRODUCT, "the command is a client of the library",
     .excepted_headers = "@(orchestrator/tutti.h|orchestrator/cli/*|comm/launch.h|base/*)"},
    {"*", "*../*", "includes go from the root"},
};

typedef struct Survey {
    int includes;
    Text violations; // a line for each
} Survey;

static bool matches(const char *pattern, const char *name) { return pattern && !fnmatch(pattern, name, FNM_EXTMATCH); }

static const Rule *broken_rule(const char *file, const char *header) {
    for (const Rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (matches(rule->excepted_files, file) || matches(rule->excepted_headers, header)) continue;
        if (matches(rule->files, file) && matches(rule->headers, header)) return rule;
    }
    return NULL;
}

static void survey_file(Survey *survey, const char *path, const char *name) {
    char *rest = test_read(path, NULL), header[256];
    for (int line = 1; rest; line++) {
        if (sscanf(strsep(&rest, "\n"), " # include %*1[\"<]%255[^\">]", header) != 1) continue;
        survey->includes++;
        const Rule *rule = broken_rule(name, header);
        if (rule) text_add(&survey->violations, "%s:%d: includes %s, but %s\n", name, line, header, rule->reason);
    }
}

// Walks the folders of sources by name, since the root may hold builds and runs too.
static Survey survey_tree(const char *root) {
    static const char *const folders[] = {"base",         "comm",  "runtime", "compiler",
                                          "orchestrator", "tests", "bench",   "examples"};
    char *paths[COUNT_OF(folders) + 1] = {0};
    for (int i = 0; i < COUNT_OF(folders); i++) paths[i] = arena_format(test_arena(), "%s/%s", root, folders[i]);
    Survey survey = {0};
    FTS *walk = fts_open(paths, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    cr_assert_not_null(walk);
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && matches("*.[ch]", entry->fts_name))
            survey_file(&survey, entry->fts_path, entry->fts_path + strlen(root) + 1);
    fts_close(walk);
    return survey;
}

Test(layers, the_sources_keep_to_them) {
    Survey survey = survey_tree(TUTTI_SOURCE_DIR);
    cr_expect_gt(survey.includes, 1000, "the walk missed the sources");
    cr_expect(!survey.violations.length, "\n%s", survey.violations.chars);
    text_free(&survey.violations);
}

Test(layers, a_made_up_tree_is_judged_by_file_and_line) {
    static const struct {
        const char *file, *line;
        bool is_allowed;
    } rows[] = {
        {"base/a.c", "#include \"comm/group.h\""},
        {"base/a.h", "  #  include<orchestrator/tutti.h>"},
        {"base/a.c", "// #include \"comm/group.h\"", true},
        {"base/a.c", "#include \"tests/support/support.h\""},
        {"comm/a.c", "#include \"runtime/device.h\""},
        {"comm/a.c", "#include <mpi.h>", true},
        {"runtime/cpu/kernels/a.c", "#include \"compiler/stage.h\""},
        {"runtime/a.c", "#include \"comm/lanes.h\""},
        {"runtime/cpu/a.c", "#include <dnnl.h>", true},
        {"compiler/ops/a.c", "#include \"orchestrator/job/job.h\""},
        {"compiler/a.c", "#include \"comm/lanes.h\""},
        {"compiler/a.c", "#include <mpi.h>"},
        {"compiler/a.c", "#include <oneapi/dnnl/dnnl.h>"},
        {"compiler/a.c", "#include \"runtime/program.h\"", true},
        {"compiler/graph/a.c", "#include \"compiler/evaluate.h\""},
        {"compiler/graph/a.h", "#include \"compiler/ops/emit.h\""},
        {"compiler/graph/a.c", "#include \"compiler/graph/op.h\"", true},
        {"orchestrator/tutti.h", "#include <mpi.h>", true},
        {"orchestrator/train/a.c", "#include <mpi.h>"},
        {"orchestrator/train/a.c", "#include \"orchestrator/cli/console.h\""},
        {"orchestrator/cli/a.c", "#include \"orchestrator/cli/console.h\"", true},
        {"orchestrator/cli/job_commands.c", "#include \"orchestrator/train/trainer.h\""},
        {"orchestrator/cli/console.h", "#include \"comm/group.h\""},
        {"orchestrator/cli/console.c", "#include \"comm/launch.h\"", true},
        {"orchestrator/cli/plan_command.c", "#include \"orchestrator/plan/forecast.h\"", true},
        {"tests/a.c", "#include \"../base/error.h\""},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *name = arena_format(test_arena(), "%d/%s", i, rows[i].file);
        assert_ok(folder_create(path_folder(test_arena(), test_path(name))));
        test_text_file(name, arena_format(test_arena(), "#include \"base/error.h\"\n\n%s\n", rows[i].line));
        Survey survey = survey_tree(test_path(arena_format(test_arena(), "%d", i)));
        const char *found = arena_take_text(test_arena(), &survey.violations);
        const char *place = arena_format(test_arena(), "%s:3: includes ", rows[i].file);
        cr_expect(rows[i].is_allowed ? !*found : strstr(found, place) == found, "row %d: %s", i, found);
    }
}
