// tutti report: on a real run, on folders with the wording of old runs, and the thinning of long series.
#include <string.h>

#include "base/file.h"
#include "orchestrator/output/rank_log.h"
#include "orchestrator/report/page.h"
#include "tests/support/launch.h"

TestSuite(report, .timeout = 300);

#define STEP(step, loss) "{\"step\": " #step ", \"loss\": " #loss ", \"step_ms\": 500, \"samples_per_s\": 8}\n"
#define LAUNCH(rank, ranks, host) "T rank " #rank " of " #ranks " on host " host ": tutti\n"
#define PROGRESS(compute)                                                                                              \
    "T steps 1-2: compute " #compute " s, communication 1.0 s, data 0.0 s, idle 2.0 s; peak memory 7.5 MB\n"

static void write_run(const char *metrics, const char *log) {
    assert_ok(folder_create(test_path("run/logs")));
    test_text_file("run/metrics.jsonl", metrics);
    test_text_file("run/logs/rank-0.log", log);
}

Test(report, of_a_real_run) {
    test_job_files(&PERCEPTRON);
    assert_status(test_run(2, "tutti train job.cfg --set parallel.stages=2"), 0);
    Outcome reported = test_run(1, "tutti report run");
    assert_status(reported, 0);
    cr_expect(strstr(reported.out, "complete at step 4") && strstr(reported.out, "Accuracy"), "%s", reported.out);
    const char *page = test_read(test_path("run/report.html"), NULL);
    cr_expect(strstr(page, "<svg") && strstr(page, "Learning rate") && strstr(page, "model.onnx"));
    cr_expect(!strstr(page, "<script") && !strstr(page, "src=") && !strstr(page, "href="));

    History *history = NULL;
    assert_ok(history_read(test_path("run"), &history));
    cr_assert_eq(history->ranks.count, 2);
    cr_expect_eq(history->ranks.items[1].stage, 1);
    cr_expect_gt(history->ranks.items[1].peak_mb, 0);
    history_free(history);
}

Test(report, reads_back_what_a_rank_logs) {
    Blueprint blueprint = {.layout = {.replicas = 1, .stages = 2}};
    RankFacts facts = {&blueprint, .ranks = 2, .stage = 1, .host = {"node-7.site"}, .device = "kernels"};
    RankLog log;
    write_run(STEP(1, 3), "");
    rank_log_open(&log, test_path("run"), &facts);
    rank_log_warning(&log, "a thing");
    facts.step = 12;
    for (Activity a = 0; a < ACTIVITY_COUNT; a++) facts.seconds[a] = a + 0.25;
    rank_log_progress(&log, &facts, NULL, &(Text){0});
    rank_log_close(&log);

    History *history = NULL;
    assert_ok(history_read(test_path("run"), &history));
    cr_assert(history->ranks.count == 2 && history->warnings.count == 1);
    const RankHistory *rank = &history->ranks.items[0];
    cr_expect_str_eq(rank->host, "node-7.site");
    cr_expect(rank->replica == 0 && rank->stage == 1 && rank->peak_mb > 0);
    cr_expect_arr_eq(rank->seconds, facts.seconds, sizeof facts.seconds);
    cr_expect_str_eq(history->warnings.items[0], "a thing");
    history_free(history);
}

Test(report, digests) {
    static const struct {
        const char *metrics, *log, *expected;
    } rows[] = {
        {"", "", "unfinished, after step 0"},
        {STEP(1, 3) STEP(2, 2) "{\"step\": 3, \"lo", "", "unfinished, after step 2"},
        {STEP(1, 3) STEP(2, 2), "", "8 samples/s over 1.0 s"},
        {STEP(1, 3) STEP(2, null), "", "3, from 3"},
        {STEP(1, 0), "", "0, from 0"},
        {STEP(1, -1e300) STEP(2, 1e-320) STEP(3, 1e99), "", "1e+99, from"},
        {STEP(1, 3) "[[[\n" STEP(2, 2), "", "metrics.jsonl:2: this line is damaged"},
        {STEP(1, 3) "{\"step\": 1, \"eval_loss\": 2}\n" STEP(2, 2) "{\"step\": 2, \"eval_loss\": 4}\n", "",
         "4 at step 2; best 2 at step 1"},
        {STEP(1, 3), "T warning: a thing\nT the disk is full\n", "T the disk is full"},
        {STEP(1, 3), "T warning: a thing\nT done\n", "Warning      a thing"},
        {STEP(1, 3), "T rank 1 on a is a straggler: it\nT done\n", "Warning      rank 1 on a is a straggler"},
        {STEP(1, 3), LAUNCH(0, 1, "a") PROGRESS(1.0) PROGRESS(3.0),
         "compute 40%, communication 20%, data 0%, idle 40%"},
        {STEP(1, 3), LAUNCH(0, 4, "a") PROGRESS(9.0) LAUNCH(0, 2, "a") PROGRESS(1.0) LAUNCH(0, 3, "a"),
         "compute 25%, communication 25%, data 0%, idle 50%, on 2 ranks"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        write_run(rows[i].metrics, rows[i].log);
        Outcome outcome = test_run(1, "tutti report run");
        assert_status(outcome, 0);
        cr_expect(strstr(outcome.out, rows[i].expected), "row %d: %s", i, outcome.out);
        const char *page = test_read(test_path("run/report.html"), NULL);
        cr_expect(!strstr(page, "nan") && !strstr(page, "inf,") && !strstr(page, "inf "), "row %d: %s", i, page);
    }
}

Test(report, an_old_summary_does_not_complete_a_longer_run) {
    write_run(STEP(1, 3) STEP(2, 2), "");
    test_text_file("run/summary.json", "{\"steps\": 1, \"fingerprint\": \"abc\"}");
    cr_expect(strstr(test_run(1, "tutti report run").out, "unfinished"));
}

Test(report, text_stays_text) {
    write_run(STEP(1, 3), LAUNCH(0, 1, "<i>host") PROGRESS(1.0) "T warning: <i>warning\n");
    test_text_file("run/job.cfg", "file = \"</pre><i>&amp;\";");
    assert_status(test_run(1, "ln -s run '<i>run'"), 0);
    assert_status(test_run(1, "tutti report '<i>run'"), 0);
    const char *page = test_read(test_path("run/report.html"), NULL);
    cr_expect_null(strstr(page, "<i>"));
    cr_expect(strstr(page, "&#60;i&#62;host") && strstr(page, "&#60;/pre&#62;&#60;i&#62;&#38;amp;"));
}

Test(report, refuses_what_is_no_run) {
    expect_one_error(test_run(1, "tutti report nowhere"), 2, "nowhere", "metrics.jsonl", "output.dir");
    assert_status(test_run(1, "mkfifo metrics.jsonl"), 0);
    expect_one_error(test_run(1, "tutti report ."), 2, "metrics.jsonl");
}

Test(report, a_long_series_keeps_its_mean_and_its_spike) {
    enum { STEPS = 1000000, SPIKE = 612345 };
    Series *series = ARENA_NEW(test_arena(), Series, 1);
    for (int64_t step = 1; step <= STEPS; step++) series_add(series, (StepValue){step, step == SPIKE ? -1 : step});
    cr_assert(series->count > SERIES_POINTS / 2 && series->count <= SERIES_POINTS);
    cr_expect_eq(series->lowest.step, SPIKE);
    int64_t before = 0;
    for (const SeriesPoint *point = series->points; point < series->points + series->count; point++) {
        bool has_spike = before < SPIKE && SPIKE <= before + point->count;
        double middle = (double)before + (double)(point->count + 1) / 2;
        cr_expect_float_eq(point->step, middle, 1e-4);
        cr_expect_float_eq(point->mean, middle - (has_spike ? (SPIKE + 1.0) / (double)point->count : 0), 1e-4);
        cr_expect_eq(point->lowest, has_spike ? -1 : (double)before + 1);
        before += point->count;
    }
    cr_expect_eq(before, STEPS);
}
