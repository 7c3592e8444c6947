// Warnings about tables that nobody has prepared, and about evaluating other weights than were meant.
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(pitfalls, .timeout = 600);

// Sorted by `kind`. `year` has mean 2000 and deviation 50, `rate` 0.03 and 0.01, and `price` 3e5 and 1e5.
static void write_table_job(void) {
    Text table = {0};
    text_add(&table, "year,rate,flat,price,kind,mixed\n");
    for (int i = 0; i < 120; i++)
        text_add(&table, i % 2 ? "1950,0.02,7,2e5,%d,%d\n" : "2050,0.04,7,4e5,%d,%d\n", i / 40, i % 3);
    test_text_file("table.csv", arena_take_text(test_arena(), &table));
    test_model("model.onnx", "m (float[N,3] x) => (y, amount) <float[3,3] w, float[3,1] v> {"
                             "  y = MatMul(x, w)  amount = MatMul(x, v) }");
    test_text_file("job.cfg",
                   "model = { file = \"model.onnx\"; };\n"
                   "data = { eval_fraction = 0.1; streams = (\n"
                   "  { name = \"x\"; train = \"table.csv\"; columns = [\"year\", \"rate\", \"flat\"]; },\n"
                   "  { name = \"t\"; train = \"table.csv\"; columns = [\"mixed\"]; }); };\n"
                   "loss = { kind = \"cross_entropy\"; target = \"t\"; }; optimizer = { kind = \"adam\"; };\n"
                   "batch = { global = 8; }; train = { steps = 1; }; \n"
                   "output = { dir = \"run\"; ignore_warnings = [\"unused_weights\"]; };\n"); // of the other output
}

// NULL expects no warning at all.
static void expect_warning(Outcome outcome, const char *words) {
    assert_status(outcome, 0);
    cr_expect(words ? strstr(outcome.err, words) != NULL : !*outcome.err, "%s: %s", outcome.command, outcome.err);
}

#define SCALED SET("data.streams.x.scale=[0.02, 100, 1]") SET("data.streams.x.shift=[-40.00, -3.00, -7.00]")
#define SORTED SET("data.streams.t.columns=kind")

Test(pitfalls, unprepared_tables) {
    static const char *const rows[][2] = {
        {"", "`scale = [0.02, 100, 1]; shift = [-40.00, -3.00, -7.00];`, or"},
        {SCALED},
        {SET("data.streams.x.scale=1")},
        {SET("data.streams.x.columns=[\"rate\", \"flat\", \"kind\"]")},
        {SCALED SET("loss.kind=mse") SET("loss.output=amount") SET("data.streams.t.columns=price"),
         "`scale = [1e-05]; shift = [-3.00];` (predictions are then scaled too)"},
        {SCALED SORTED, "all to be of class 2"},
        {SCALED SORTED SET("data.eval_fraction=0.5")},
        {SCALED SORTED SET("data.eval_fraction=0")},
    };
    write_table_job();
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_warning(test_run(1, "tutti plan job.cfg %s", rows[i][0]), rows[i][1]);
}

#define BEST SET("model.weights=run/best.safetensors")

Test(pitfalls, other_weights_than_were_meant) {
    test_job_files(&PERCEPTRON);
    expect_warning(test_run(1, "tutti eval job.cfg"), NULL);
    test_train(1, "run", "");
    expect_warning(test_run(1, "tutti eval job.cfg"), NULL);
    expect_warning(test_run(1, "tutti predict job.cfg" BEST), "run/weights.safetensors comes before model.weights");
    expect_warning(test_run(1, "tutti predict job.cfg" BEST SET("output.dir=best")), NULL);
    cr_assert_eq(unlink(test_path("run/weights.safetensors")), 0); // as a stop leaves the folder
    Outcome newest = test_run(1, "tutti eval job.cfg"), best = test_run(1, "tutti eval job.cfg" BEST);
    expect_warning(newest, NULL);
    expect_warning(best, NULL);
    cr_expect(strstr(newest.out, "checkpoints/step-000000004") && strstr(best.out, "best.safetensors"));
    assert_status(test_run(1, "rm -r run/checkpoints"), 0); // as a crash before the first checkpoint leaves it
    expect_warning(test_run(1, "tutti eval job.cfg"), "none of its training counts");
}
