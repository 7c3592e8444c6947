// tutti report: several runs, the best step, terms and scores, the scales, and whether a run is alive.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/support/launch.h"

TestSuite(report_runs, .timeout = 300);

#define STEP(step, fields) "{\"step\": " #step ", " fields "}\n"
#define TIMED(step, epoch, ms) STEP(step, "\"epoch\": " #epoch ", \"loss\": 1, \"step_ms\": " #ms)
#define LOSS(step, loss) STEP(step, "\"loss\": " #loss)
#define LAUNCH "rank 0 of 1 on host a: tutti\n"

static void write_in(const char *folder, const char *name, const char *text) {
    assert_ok(folder_create(test_path(path_join(test_arena(), folder, "logs"))));
    test_text_file(path_join(test_arena(), folder, name), text);
}

static void write_run(const char *folder, const char *job, const char *metrics) {
    write_in(folder, "job.cfg", job);
    write_in(folder, "metrics.jsonl", metrics);
}

// With runs of spaces made one, so that a test need not know the columns' widths.
static const char *report(const char *arguments) {
    Outcome outcome = test_run(1, "tutti report %s", arguments);
    assert_status(outcome, 0);
    Text text = {0};
    for (const char *c = outcome.out; *c; c++)
        if (c[0] != ' ' || c[1] != ' ') text_add(&text, "%c", *c);
    return arena_take_text(test_arena(), &text);
}

static const char *page(const char *name) { return test_read(test_path(name), NULL); }

#define expect_in(text, words) cr_expect(strstr(text, words), "no \"%s\" in:\n%.3000s", words, text)

static int count_of(const char *text, const char *words) {
    int count = 0;
    for (const char *at = strstr(text, words); at; at = strstr(at + 1, words)) count++;
    return count;
}

// From the first `start` to the next `end`.
static const char *part_of(const char *text, const char *start, const char *end) {
    const char *from = strstr(text, start), *to = from ? strstr(from, end) : NULL;
    cr_assert(to, "no %s ... %s", start, end);
    return arena_format(test_arena(), "%.*s", (int)(to - from), from);
}

Test(report_runs, compares_real_runs) {
    test_job_files(&PERCEPTRON);
    assert_status(test_run(1, "tutti train job.cfg --set output.dir=slow --set optimizer.lr=0.00125"), 0);
    assert_status(test_run(1, "tutti train job.cfg --set output.dir=fast --set optimizer.lr=0.375"), 0);
    // An older release would not have written a key that was added later.
    assert_status(test_run(1, "sed -i /keep_checkpoints/d slow/job.cfg"), 0);
    const char *printed = report("slow fast --output pages/both.html");
    expect_in(printed, "\nslow complete 4 ");
    expect_in(printed, "Differs slow fast\noptimizer.lr 0.00125 0.375\n\n");
    const char *both = page("pages/both.html");
    expect_in(part_of(both, "Where the jobs differ", "</table>"), "0.00125");
    cr_expect_eq(count_of(part_of(both, "<div class='legend'>", "</div>"), "class='key'"), 2);
    const char *loss = part_of(both, "<h2>Loss, in training", "</figure>");
    expect_in(loss, "<g class='c0 d0'><title>slow</title>");
    expect_in(loss, "<g class='c1 d0'><title>fast</title>");
    cr_expect(!strstr(both, "<script") && !strstr(both, "src=") && !strstr(both, "href="));
    cr_expect(!file_exists(test_path("slow/report.html")));
}

Test(report_runs, keys_that_differ) {
    static const struct {
        const char *a, *b, *expected;
    } rows[] = {
        {"output = {dir = \"a\";}; n = 1;", "n = 1.0; output = {dir = \"b\";};", "differ in no key"},
        {"g = {n = 1; m = 2;};", "g = {n = 1; k = true;};", "a b\ng.m 2 (not set)\ng.k (not set) true\n\n"},
        {"n = 0.1000000001;", "n = 0.1;", "n 0.1000000001 0.1\n"},
        {"n = 9007199254740993L;", "n = 9007199254740992L;", "n 9007199254740993 9007199254740992\n"},
        {"l = [\"x\", \"y\"];", "l = [];", "l [\"x\", \"y\"] []\n"},
        {"l = ({name = \"x\"; n = 1;}, {name = \"y\";});", "l = ({name = \"y\";}, {name = \"x\"; n = 2;});",
         "a b\nl.x.n 1 2\n\n"},
        {"l = ({n = 1;}, {n = 2;});", "l = ({n = 1;}, {n = 3;});", "a b\nl.1.n 2 3\n\n"},
        {"n = 1;", "n = {", "b: its job.cfg is absent or unreadable"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        write_run("a", rows[i].a, LOSS(1, 3));
        write_run("b", rows[i].b, "");
        const char *printed = report("a b");
        expect_in(printed, rows[i].expected);
    }
    expect_in(page("report.html"), "<h1>2 runs</h1>");
}

static const char EVALUATED[] = STEP(1, "\"loss\": 3, \"loss/kl\": 0.5")
    STEP(1, "\"eval_loss\": 5, \"eval_loss/kl\": 0.25, \"eval_f1\": 0.5, \"eval_auc\": null, \"eval_mae\": 9")
        STEP(2, "\"eval_loss\": 2, \"eval_loss/kl\": 0.75, \"eval_f1\": 0.25, \"eval_auc\": 0.5, \"eval_mae\": 8") STEP(
            3, "\"eval_loss\": 2, \"eval_loss/kl\": 0.5, \"eval_f1\": 0.75, \"eval_auc\": 0.5, \"eval_mae\": 7")
            STEP(4, "\"loss\": 1, \"loss/kl\": 0.125") STEP(
                4, "\"eval_loss\": 4, \"eval_loss/kl\": 0.625, \"eval_f1\": 0.75, \"eval_auc\": 0.25, \"eval_mae\": 6");

Test(report_runs, the_best_step_follows_the_job) {
    static const struct {
        const char *field;
        int step, eval_loss;
    } rows[] = {{"eval_loss", 2, 2}, {"eval_f1", 3, 2}, {"eval_auc", 2, 2}, {"eval_mae", 4, 4}, {"eval_loss/kl", 1, 5}};
    write_run("plain", "n = 1;", EVALUATED);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        write_run("run", arena_format(test_arena(), "train = {best = \"%s\";};", rows[i].field), EVALUATED);
        const char *best = arena_format(test_arena(), "%d, by %s", rows[i].step, rows[i].field);
        const char *alone = report("run"), *both = report("run plain");
        expect_in(alone, best);
        expect_in(both, arena_format(test_arena(), "run %s %d ", best, rows[i].eval_loss));
        expect_in(both, "plain 2, by eval_loss 2 0.75 0.25 8 0.5\n");
        const char *chart = part_of(page("run/report.html"), "<h2>Loss ", "</figure>");
        expect_in(chart, arena_format(test_arena(), ": %d at the best step, %d<", rows[i].eval_loss, rows[i].step));
        // The upright line stands over that step's label.
        double x = strtod(part_of(chart, "class='best' d='M", " 16") + strlen("class='best' d='M"), NULL);
        expect_in(chart, arena_format(test_arena(), "x='%.1f' y='249' text-anchor='middle'>%d<", x, rows[i].step));
    }
}

Test(report_runs, terms_and_scores_have_their_curves) {
    write_run("run", "train = {steps = 10; patience = 2;};", EVALUATED);
    write_in("run", "summary.json", "{\"steps\": 4, \"fingerprint\": \"abc\"}");
    const char *printed = report("run"), *html = page("run/report.html");
    expect_in(printed, "complete at step 4 of 10, fingerprint abc; train.patience ended it");
    expect_in(printed, "kl: 0.125, from 0.5; 0.625 in the last evaluation");
    expect_in(printed, "F1 0.75 at step 4; best 0.75 at step 3");
    const char *term = part_of(html, "<h2>Loss term kl", "</figure>");
    cr_expect(strstr(term, "step 4: 0.125<") && strstr(term, "step 4: 0.625<"), "%s", term);
    expect_in(part_of(html, "<h2>Evaluation MAE", "</figure>"), "step 3: 7<");
    cr_expect_eq(count_of(part_of(html, "<h2>Evaluation AUC", "</figure>"), "<title>step"), 3);
    cr_expect_null(strstr(html, "RMSE"));
}

static double height_of_dot(const char *figure, int step) {
    const char *at = strstr(figure, arena_format(test_arena(), "<title>step %d:", step));
    cr_assert(at, "step %d has no dot", step);
    while (strncmp(at, "cy='", 4) != 0) at--;
    return -strtod(at + 4, NULL);
}

Test(report_runs, the_log_scale) {
    write_run("run", "", LOSS(1, 100) LOSS(2, 10) LOSS(3, 0) LOSS(4, -2) LOSS(5, 1));
    report("run");
    const char *html = page("run/report.html"), *log = part_of(html, "<figure class='log'>", "</figure>");
    const char *linear = part_of(html, "<figure class='linear automatic'>", "</figure>");
    cr_expect_float_eq(height_of_dot(log, 1) - height_of_dot(log, 2), height_of_dot(log, 2) - height_of_dot(log, 5),
                       0.2);
    cr_expect_float_eq(height_of_dot(linear, 1) - height_of_dot(linear, 2),
                       9 * (height_of_dot(linear, 2) - height_of_dot(linear, 3)), 1);
    cr_expect_eq(count_of(log, "<circle"), 3);
    cr_expect_eq(count_of(part_of(log, "class='line'", "/>"), "M"), 2, "the line has a gap");
    cr_expect_eq(count_of(part_of(log, "class='floor'", "/>"), "M"), 2);
    expect_in(log, "marked under the chart: 2");

    write_run("run", "", LOSS(1, 100) LOSS(2, 1));
    report("run");
    expect_in(page("run/report.html"), "<figure class='log automatic'>");
    write_run("run", "", LOSS(1, 0) LOSS(2, -1));
    report("run");
    expect_in(page("run/report.html"), "no value is above 0");
}

Test(report_runs, text_stays_text) {
    static const char metrics[] = STEP(1, "\"loss\": 1, \"loss/</svg><i>\\\"term\": 1")
        STEP(1, "\"eval_loss\": 1, \"eval_loss/</svg><i>\\\"term\": 1");
    write_run("<i>a", "train = {best = \"eval_loss/</svg><i>\\\"term\";}; l = ({name = \"<i>key\";});", metrics);
    write_run("<i>b", "value = \"<i>value\";", metrics);
    write_run("<i>c", "<i>", metrics);
    static const char *const arguments[] = {"'<i>a'", "'<i>a' '<i>b' '<i>c'", "'<i>a' '<i>b' '<i>b' '<i>b'"};
    for (int i = 0; i < COUNT_OF(arguments); i++) {
        report(arena_format(test_arena(), "%s --output page.html", arguments[i]));
        const char *html = page("page.html");
        cr_expect_null(strstr(html, "<i>"), "row %d", i);
        expect_in(html, "Loss term &#60;/svg&#62;&#60;i&#62;&#34;term");
        expect_in(html, "&#60;i&#62;key");
    }
}

Test(report_runs, refusals) {
    write_run("run", "", LOSS(1, 3));
    expect_one_error(test_run(1, "tutti report run nowhere"), 2, "nowhere", "metrics.jsonl");
    expect_one_error(test_run(1, "tutti report run --output run"), 2, "--output", "plain file");
    expect_one_error(test_run(1, "tutti report run --output new/"), 2, "--output", "plain file");
    expect_one_error(test_run(1, "tutti report run --output run/job.cfg/page.html"), 2, "--output", "job.cfg");
    cr_expect(!file_exists(test_path("report.html")) && !file_exists(test_path("run/report.html")));
}

static void write_log(const char *lines, int seconds_ago) {
    time_t then = time(NULL) - seconds_ago;
    char stamp[32], *rest = arena_format(test_arena(), "%s", lines);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S.000Z", gmtime_r(&then, &(struct tm){0}));
    Text log = {0};
    while (*rest) text_add(&log, "%s %s\n", stamp, strsep(&rest, "\n"));
    write_in("run", "logs/rank-0.log", arena_take_text(test_arena(), &log));
}

Test(report_runs, states_and_time_left) {
    typedef enum Lock { HELD, FREE, ON_ANOTHER_HOST } Lock;
#define GOAL LAUNCH "training until step 10\n"
    static const struct {
        Lock lock;
        int seconds_ago;
        const char *job, *log, *expected;
    } rows[] = {
        {HELD, 0, "", GOAL, "after step 4 of 10; running, about 15.0 s left"},
        {HELD, 0, "train = {patience = 2;};", GOAL, "running, up to 15.0 s left"},
        {HELD, 0, "", LAUNCH "stopped after step 2\n" GOAL "resuming after step 2\n", "about 6.0 s left"},
        {HELD, 0, "", GOAL "resuming after step 4\n", "about 15.0 s left"},
        {HELD, 0, "train = {steps = 6;};", LAUNCH, "4 of 6; running, about 5.0 s left"},
        {HELD, 0, "train = {epochs = 4;};", LAUNCH, "4 of 12; running, about 20.0 s left"},
        {HELD, 0, "", LAUNCH, "after step 4; running\n"},
        {HELD, 7200, "", GOAL, "locked, but silent for 2h00m\n"},
        {FREE, 0, "", GOAL, "failed or killed\n"},
        {FREE, 0, "", GOAL "stopped after step 4 with a checkpoint\n", "stopped on request\n"},
        {ON_ANOTHER_HOST, 0, "", GOAL "checkpoint of step 4\n", "running, about 15.0 s left"},
        {ON_ANOTHER_HOST, 7200, "", GOAL, "failed or killed\n"},
        {ON_ANOTHER_HOST, 0, "", GOAL "the disk is full\n", "failed or killed\n"},
    };
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        write_run("run", rows[i].job, TIMED(1, 1, 4000) TIMED(2, 1, 4000) TIMED(3, 1, 1000) TIMED(4, 2, 1000));
        write_log(rows[i].log, rows[i].seconds_ago);
        write_in("run", ".lock",
                 arena_format(test_arena(), "process 1 on %s%s\n", host, rows[i].lock == ON_ANOTHER_HOST ? "-2" : ""));
        int lock = open(test_path("run/.lock"), O_RDWR | O_CLOEXEC);
        cr_assert_geq(lock, 0);
        if (rows[i].lock == HELD) cr_assert_eq(flock(lock, LOCK_EX), 0);
        const char *printed = report("run");
        cr_expect(strstr(printed, rows[i].expected), "row %d: %s", i, printed);
        close(lock);
    }
}

Test(report_runs, a_real_run_lives_stops_and_dies) {
    static const char train[] = "tutti train job.cfg --set train.epochs=100000000";
    test_job_files(&PERCEPTRON);
    Started first = test_start(1, NULL, "%s", train);
    test_await("run/metrics.jsonl", "\"step\": 2,");
    Outcome live = test_run(1, "tutti report run");
    test_text_file("run/STOP", "");
    assert_status(test_finish(first), 75);
    expect_in(live.out, " of 300000000; running, about ");
    const char *stopped = report("run");
    expect_in(stopped, "; stopped on request\n");

    Started second = test_start(1, NULL, "%s --resume", train);
    test_await("run/logs/rank-0.log", "resuming");
    kill(test_rank_process(second, 0), SIGKILL);
    test_finish(second);
    const char *killed = report("run");
    expect_in(killed, "; failed or killed\n");
}

Test(report_runs, a_long_run_makes_a_small_page) {
    enum { STEPS = 100000, BEST = 61234 };
    Text metrics = {0};
    for (int step = 1; step <= STEPS; step++)
        text_add(&metrics, "{\"step\": %d, \"loss\": %d}\n{\"step\": %d, \"eval_loss\": %d}\n", step, step % 97, step,
                 step == BEST ? 1 : 5);
    write_run("run", "", arena_take_text(test_arena(), &metrics));
    report("run");
    const char *html = page("run/report.html");
    cr_expect_lt(strlen(html), 100000);
    expect_in(html, ": 1 at the best step, 61234<");
}
