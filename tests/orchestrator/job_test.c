// The job file: what is read, what is refused and how, --set, and the job written back.
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "orchestrator/job/job.h"
#include "orchestrator/job/schedule.h"
#include "tests/support/support.h"

TestSuite(job, .timeout = 30);

static const char plain[] = "model = { file = \"m.onnx\"; };\n"
                            "data = { streams = (\n"
                            "  { name = \"input.1\"; train = \"x.npy\"; scale = 0.5; },\n"
                            "  { name = \"y\"; train = \"y.npy\"; }\n"
                            "); };\n"
                            "loss = { kind = \"cross_entropy\"; target = \"y\"; };\n"
                            "optimizer = { kind = \"sgd\"; lr = 1; };\n"
                            "batch = { global = 24; };\n"
                            "train = { steps = 8; };\n"
                            "output = { dir = \"run\"; };\n";

#define SETS(...) ((const char *const[]){__VA_ARGS__, NULL})

// The plain job, with the first `from` replaced.
static const char *edited(const char *from, const char *to) {
    const char *at = strstr(plain, from);
    cr_assert_not_null(at, "%s", from);
    return arena_format(test_arena(), "%.*s%s%s", (int)(at - plain), plain, to, at + strlen(from));
}

static Error *read_file(const char *path, const char *const *sets, Purpose purpose, const Job **job) {
    int count = 0;
    while (sets && sets[count]) count++;
    return job_read(path, sets, count, purpose, job);
}

static const Job *good_job(const char *text, const char *const *sets) {
    const Job *job;
    assert_ok(read_file(test_text_file("job.cfg", text), sets, PURPOSE_TRAIN, &job));
    return job;
}

static Error *outcome_of(const char *text, const char *const *sets, Purpose purpose) {
    const Job *job;
    Error *error = read_file(test_text_file("job.cfg", text), sets, purpose, &job);
    job_free(job);
    return error;
}

// Frees the job.
static const char *written(const Job *job) {
    Text text = {0};
    job_write(job, &text);
    job_free(job);
    return arena_take_text(test_arena(), &text);
}

Test(job, fields_and_defaults) {
    const Job *job = good_job(plain, NULL);
    cr_expect_str_eq(job->model.file, test_path("m.onnx"));
    cr_assert_eq(job->data.streams.count, 2);
    const StreamSpec *x = &job->data.streams.items[0];
    cr_expect_str_eq(x->files[SPLIT_TRAIN], test_path("x.npy"));
    cr_expect(!x->files[SPLIT_EVAL] && x->scale.count == 1 && x->scale.items[0] == 0.5 && !x->shift.count);
    cr_expect(job->data.shuffle && job->data.drop_last && job->parallel.shard_optimizer && job->compiler.inplace);
    cr_expect(job->loss.plain.axis == -1 && job->loss.plain.ignore_index == -100 && !job->loss.plain.output);
    cr_expect(job->optimizer.base.lr == 1 && job->optimizer.base.weight_decay == 0 && job->optimizer.clip_norm == 0);
    cr_expect(job->train.steps == 8 && !job->train.epochs && job->train.precision == PRECISION_FP32);
    cr_expect(job->parallel.stages == 1 && job->parallel.timeout == 600 && job->output.keep_checkpoints == 2);
    job_free(job);
}

Test(job, optimizer_defaults_are_pytorchs) {
    static const struct {
        const char *set;
        OptimizerKind kind;
        double lr, eps;
    } cases[] = {{"optimizer.kind=adam", OPTIMIZER_ADAM, 1e-3, 1e-8},
                 {"optimizer.kind=AdamW", OPTIMIZER_ADAMW, 1e-3, 1e-8},
                 {"optimizer.kind=rmsprop", OPTIMIZER_RMSPROP, 1e-2, 1e-8},
                 {"optimizer.kind=adagrad", OPTIMIZER_ADAGRAD, 1e-2, 1e-10}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Job *job = good_job(edited("lr = 1;", "momentum = 0;"), SETS(cases[i].set));
        cr_expect_eq(job->optimizer.base.kind, cases[i].kind, "%s", cases[i].set);
        cr_expect(job->optimizer.base.lr == cases[i].lr && job->optimizer.base.eps == cases[i].eps, "%s", cases[i].set);
        cr_expect(job->optimizer.base.beta1 == 0.9 && job->optimizer.base.beta2 == 0.999 &&
                  job->optimizer.base.alpha == 0.99);
        job_free(job);
    }
}

Test(job, ordinary_typing_changes_nothing) {
    static const char *const cases[][2] = {
        {"model", "\xEF\xBB\xBFmodel"},
        {"\ndata", " # it's {\r\ndata"},
        {"\ndata", " // 99999999999\rdata"},
        {"\"run\"; };\n", "\"run\"; }; /* @ \" */ # gr\xC3\xB6\xC3\x9F"},
        {"\"sgd\"", "\"SGD\""},
        {"lr = 1;", "lr: 1.0, momentum = 0; beta1 = 0.9;"},
        {"steps = 8", "steps = 8e0"},
        {"0.5", "[0.5]"},
        {"}\n)", "},\n)"},
    };
    const char *expected = written(good_job(plain, NULL));
    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_str_eq(written(good_job(edited(cases[i][0], cases[i][1]), NULL)), expected, "row %d", i);
}

Test(job, mistakes_in_the_file) {
    static const struct {
        const char *from, *to, *words[4];
    } cases[] = {
        {"lr = 1", "momentun = 1", {"job.cfg:7: optimizer.momentun", "did you mean optimizer.momentum?"}},
        {"steps = 8", "steps = 8; lr = 1", {"job.cfg:9: train.lr", "did you mean optimizer.lr?"}},
        {"lr = 1", "learning_rate = 1", {"optimizer.learning_rate", "did you mean optimizer.lr?"}},
        {"steps = 8", "batch_size = 8", {"train.batch_size", "did you mean batch.global?"}},
        {"steps = 8", "num_epochs = 8", {"train.num_epochs", "did you mean train.epochs?"}},
        {"lr = 1", "amsgrad = true", {"optimizer.amsgrad: unknown key. The keys of optimizer are kind, lr"}},
        {"steps = 8", "kind = 8", {"train.kind: unknown key. The keys"}},
        {"scale", "sclae", {"job.cfg:3: data.streams.input.1.sclae", "input.1.scale?"}},
        {"batch", "bacth", {"job.cfg:8: bacth", "batch?"}},
        {"\"sgd\"", "\"adanw\"", {"\"adanw\"", "did you mean \"adamw\"?"}},
        {"lr = 1", "lr = \"fast\"", {"optimizer.lr", "a number", "\"fast\""}},
        {"lr = 1", "lr = -0.1", {"optimizer.lr", "at least 0", "-0.1"}},
        {"lr = 1", "lr = 1e999", {"optimizer.lr", "finite"}},
        {"lr = 1", "lr = 0,5", {"job.cfg:7:", "lr = 0,5"}},
        {"lr = 1", "lr = 1; lr = 2", {"job.cfg:7:", "twice"}},
        {"lr = 1", "beta1 = 0.8", {"optimizer.beta1", "\"adam\"", "\"sgd\""}},
        {"lr = 1", "nesterov = true", {"optimizer.nesterov", "optimizer.momentum"}},
        {"lr = 1", "schedule = \"cosine\"", {"optimizer.schedule", "a group"}},
        {"lr = 1", "schedule = { kind = \"linear\"; min_lr = 2; }", {"min_lr", "optimizer.lr"}},
        {"lr = 1", "schedule = { kind = \"linear\"; warmup = 9; steps = 5; }", {"warmup", "9", "5"}},
        {"24", "0", {"batch.global", "at least 1"}},
        {"24", "2.5", {"batch.global", "whole", "2.5"}},
        {"24", "4294967320", {"job.cfg:8:", "4294967320L"}},
        {"24", "0x100000018", {"job.cfg:8:", "32 bits"}},
        {"24", "4294967320L", {"batch.global", "4294967320"}},
        {"24", "99999999999999999999L", {"job.cfg:8:", "too large"}},
        {"24", "24; micro = 5", {"batch.micro", "24", "4 would"}},
        {"24", "24; micro = 3; lanes = 9", {"batch.lanes", "9", "8"}},
        {"steps = 8", "steps = 8; epochs = 2", {"train.epochs", "train.steps"}},
        {"steps = 8;", "", {"train.epochs", "train.steps"}},
        {"model = { file = \"m.onnx\"; };", "", {"job.cfg: model.file", "missing"}},
        {"m.onnx", "", {"model.file", "empty"}},
        {"x.npy", "data\\train.npy", {"input.1.train", "/ between"}},
        {"target = \"y\"", "target = \"labl\"", {"loss.target", "\"labl\"", "\"input.1\", \"y\""}},
        {"target = \"y\";", "", {"job.cfg:6: loss.target", "missing"}},
        {"\"cross_entropy\"", "\"output\"", {"loss.target", "\"output\""}},
        {"input.1", "y", {"job.cfg:4: data.streams.1.name", "two streams"}},
        {"name = \"y\";", "", {"job.cfg:4: data.streams.1.name", "missing"}},
        {"scale = 0.5", "fill = 1", {"input.1.fill", "input.1.train"}},
        {"scale = 0.5", "fill = \"ones\"", {"input.1.fill", "\"positions\""}},
        {"scale = 0.5", "dtype = \"uint16\"", {"input.1.dtype", "window"}},
        {"scale = 0.5", "eval = \"e.npy\"", {"job.cfg:4: data.streams.y.eval", "\"input.1\""}},
        {"0.5", "[1, 2]; shift = [1, 2, 3]", {"input.1.shift", "3", "2"}},
        {"0.5", "[1, [2]]", {"input.1.scale", "a list"}},
        {"output", "anchors = { name = \"h\"; }; output", {"anchors", "a list of groups"}},
        {"output", "anchors = (\"h\"); output", {"anchors.0", "a group"}},
        {"output", "anchors = ({ name = \"h\"; kind = \"every\"; }); output", {"anchors.0.every", "missing"}},
        {"output", "anchors = ({ name = \"h\"; kind = \"sum\"; every = 2; }); output", {"anchors.0.every", "\"sum\""}},
        {"output",
         "anchors = ({ name = \"a/b\"; kind = \"all\"; }, { name = \"a/b\"; kind = \"sum\"; }); output",
         {"anchors.1.name", "a/b"}},
        {"output",
         "parallel = { placement = ({ nodes = \"*\"; stage = 1; }); }; output",
         {"parallel.placement.0.stage", "parallel.stages"}},
        {"};\ndata", "\ndata", {"job.cfg:1:", "never closed"}},
        {"}\n)", "\n)", {"job.cfg:5:", "line 4"}},
        {"model", "} model", {"job.cfg:1:", "closes nothing"}},
        {"\"sgd\"", "\"sgd", {"job.cfg:7:", "not closed"}},
        {"\"sgd\"", "'sgd'", {"job.cfg:7:", "double quotes"}},
        {"\"sgd\"", "\xE2\x80\x9Csgd\xE2\x80\x9D", {"job.cfg:7:", "curly"}},
        {"optimizer", "\x1B[1moptimizer", {"job.cfg:7:", "control character \\x1B"}},
        {"\"sgd\"", "sgd", {"job.cfg:7:", "kind = sgd"}},
        {"output", "/* output", {"job.cfg:10:", "*/"}},
        {"output", "@include \".\"\noutput", {"job.cfg:10:", "--set"}},
        {"24", "((((((((((((((((((((", {"job.cfg:8:", "nested"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal_with(outcome_of(edited(cases[i].from, cases[i].to), NULL, PURPOSE_TRAIN), cases[i].words);
}

Test(job, files_that_are_no_jobs) {
    enum { LARGE = 2 << 20 };
    const Job *job;
    expect_refusal(read_file(test_path("absent.cfg"), NULL, PURPOSE_TRAIN, &job), "absent.cfg");
    expect_refusal(read_file(test_path("."), NULL, PURPOSE_TRAIN, &job), "folder");
    expect_refusal(read_file(test_file("wide.cfg", "\xFF\xFEm\0o\0", 6), NULL, PURPOSE_TRAIN, &job), "UTF-8");
    char *large = arena_allocate(test_arena(), LARGE);
    expect_refusal(read_file(test_file("large.cfg", large, LARGE), NULL, PURPOSE_TRAIN, &job), "at most");
    memset(large, '=', LARGE / 4);
    expect_refusal(outcome_of(large, NULL, PURPOSE_TRAIN), "at most", "keys");
}

Test(job, an_override_equals_an_edit) {
    static const struct {
        const char *set, *from, *to;
    } cases[] = {
        {"optimizer.lr=2.5e-1", "lr = 1", "lr = 0.25"},
        {"optimizer.lr=", "lr = 1;", ""},
        {" optimizer.kind = \"adam\"", "sgd", "adam"},
        {"optimizer.no_decay=[\"*.bias\", \"a,b\"]", "lr = 1", "lr = 1; no_decay = [\"*.bias\", \"a,b\"]"},
        {"optimizer.no_decay=[*.bias, '0']", "lr = 1", "lr = 1; no_decay = [\"*.bias\", \"0\"]"},
        {"optimizer.no_decay=[ab]*", "lr = 1", "lr = 1; no_decay = \"[ab]*\""},
        {"optimizer.no_decay=[]", "", ""},
        {"optimizer.schedule.warmup=3", "lr = 1", "lr = 1; schedule = { warmup = 3; }"},
        {"optimizer.schedule={ warmup = 3; }", "lr = 1", "lr = 1; schedule = { warmup = 3; }"},
        {"data.shuffle=False", "streams", "shuffle = false; streams"},
        {"data.streams.input.1.scale=[1,0.5]", "0.5", "[1, 0.5]"},
        {"data.streams.0.key=2024", "0.5", "0.5; key = \"2024\""},
        {"loss.output=a=\"b\";", "target", "output = \"a=\\\"b\\\";\"; target"},
        {"train.epochs=2", "steps = 8", "epochs = 2"},
        {"train.seed=9007199254740993", "steps = 8", "steps = 8; seed = 9007199254740993L"},
        {"anchors=({name=\"h\"; kind=\"sum\";})", "output", "anchors = ({ name = \"h\"; kind = \"sum\"; }); output"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *expected = written(good_job(edited(cases[i].from, cases[i].to), NULL));
        cr_expect_str_eq(written(good_job(plain, SETS(cases[i].set))), expected, "%s", cases[i].set);
    }
}

Test(job, mistakes_in_overrides) {
    static const struct {
        const char *sets[3], *words[3];
    } cases[] = {
        {{"optimizer.rl=1"}, {"--set optimizer.rl:", "optimizer.lr?"}},
        {{"lr=1"}, {"--set lr:", "optimizer.lr?"}},
        {{"optimizer.lr"}, {"KEY=VALUE"}},
        {{"optimizer.lr=fast"}, {"--set optimizer.lr:", "\"fast\""}},
        {{"optimizer.lr=nan"}, {"--set optimizer.lr:", "finite"}},
        {{"optimizer.lr.x=1"}, {"optimizer.lr=VALUE"}},
        {{"batch.global=4294967320"}, {"--set batch.global:", "4294967320"}},
        {{"data.shuffle=1"}, {"true or false"}},
        {{"data.streams.z.eval=a"}, {"--set data.streams.z.eval:", "\"input.1\", \"y\""}},
        {{"data.streams.y=a"}, {"whole entry"}},
        {{"data.streams=()"}, {"empty"}},
        {{"anchors.0.kind=all"}, {"none"}},
        {{"anchors=(); x=1"}, {"more than one value"}},
        {{"model.frozen=[\"a\""}, {"--set model.frozen:", "never closed"}},
        {{"train.steps=1", "train.epochs=1"}, {"train.steps", "train.epochs"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal_with(outcome_of(plain, cases[i].sets, PURPOSE_TRAIN), cases[i].words);
}

Test(job, each_purpose_asks_for_what_it_uses) {
    static const char bare[] = "model = { file = \"m.onnx\"; }; output = { dir = \"run\"; };"
                               "data = { streams = ({ name = \"x\"; eval = \"x.npy\"; }); };";
    assert_ok(outcome_of(bare, NULL, PURPOSE_PREDICT));
    expect_refusal(outcome_of(bare, NULL, PURPOSE_EVAL), "loss.kind");
    assert_ok(outcome_of(bare, SETS("loss.kind=output"), PURPOSE_EVAL));
    expect_refusal(outcome_of(bare, SETS("loss.kind=output"), PURPOSE_TRAIN), "optimizer.kind");
    expect_refusal(outcome_of(plain, NULL, PURPOSE_EVAL), "input.1.eval", "data.eval_fraction");
    assert_ok(outcome_of(plain, SETS("data.eval_fraction=0.1"), PURPOSE_EVAL));
    assert_ok(outcome_of(plain, SETS("data.streams.input.1.eval=new.npy"), PURPOSE_PREDICT));
    expect_refusal(outcome_of(plain, SETS("data.streams.input.1.eval=new.npy"), PURPOSE_EVAL), "data.streams.y.eval");
}

Test(job, the_jobs_folder_stays_literal_in_patterns) {
    assert_ok(folder_create(test_path("a[1]*")));
    const char *part = test_text_file("a[1]*/x-0.npy", ""), *odd = test_text_file("a[1]*/[e].npy", "");
    const char *path = test_text_file("a[1]*/job.cfg", edited("\"x.npy\"", "\"x-*.npy\"; eval = \"[e].npy\""));
    const Job *job;
    assert_ok(read_file(path, SETS("data.streams.y.eval=here.npy"), PURPOSE_TRAIN, &job));
    const StreamSpec *x = &job->data.streams.items[0], *y = x + 1;
    glob_t matches;
    cr_assert_eq(glob(x->files[SPLIT_TRAIN], 0, NULL, &matches), 0);
    cr_expect_str_eq(matches.gl_pathv[0], part);
    cr_expect_str_eq(x->files[SPLIT_EVAL], odd);
    cr_expect_str_eq(y->files[SPLIT_TRAIN], test_path("a[1]*/y.npy"));
    cr_expect_str_eq(y->files[SPLIT_EVAL], "here.npy");
    globfree(&matches);
    job_free(job);
}

Test(job, a_tilde_is_the_home_folder) {
    cr_assert_not(setenv("HOME", "/home/a[1]", 1));
    const Job *job = good_job(edited("m.onnx", "~/m.onnx"),
                              SETS("output.dir=~//runs/b", "data.streams.y.train=~/y-*.npy", "model.weights=~w"));
    cr_expect_str_eq(job->model.file, "/home/a[1]/m.onnx");
    cr_expect_str_eq(job->output.dir, "/home/a[1]/runs/b");
    cr_expect_str_eq(job->data.streams.items[1].files[SPLIT_TRAIN], "/home/a\\[1]/y-*.npy");
    cr_expect_str_eq(job->model.weights, "~w");
    job_free(job);
    cr_assert_not(unsetenv("HOME"));
    expect_refusal(outcome_of(plain, SETS("output.dir=~/b"), PURPOSE_TRAIN), "output.dir", "\"~/b\"", "HOME");
}

Test(job, the_written_job_reads_back_the_same) {
    cr_assert_eq(chdir(test_path(".")), 0);
    const Job *job = good_job(
        plain, SETS("optimizer.lr=0.30000000000000004", "train.seed=-9007199254740993", "loss.output=a\"\\\n\xC3\xA9",
                    "output.dir=elsewhere", "data.streams.y.train=", "data.streams.y.fill=positions",
                    "data.streams.0.shift=[1e20,-3]", "model.grouped=({ name = \"w*\"; size = 2; })"));
    Job settled;
    assert_ok(job_settle_batch(job, 0, &settled));
    settled.parallel.replicas = settled.parallel.threads = 2;
    Text first = {0};
    job_write(&settled, &first);
    job_free(job);
    const char *text = arena_take_text(test_arena(), &first);
    job = good_job(text, NULL);
    cr_expect(job->optimizer.base.lr == 0.1 + 0.2 && job->train.seed == -9007199254740993);
    cr_expect_str_eq(job->loss.plain.output, "a\"\\\n\xC3\xA9");
    cr_expect(job->output.dir[0] == '/' && job->batch.micro == 6 && !job->parallel.replicas && !job->parallel.threads);
    cr_expect(job->data.streams.items[1].fill == FILL_POSITIONS && job->data.streams.items[0].shift.items[0] == 1e20);
    cr_expect(job->model.grouped.count == 1 && job->model.grouped.items[0].stride == 1);
    cr_expect_str_eq(written(job), text);
}

Test(job, errors_from_elsewhere_point_at_the_key) {
    const Job *job = good_job(plain, SETS("output.dir=b"));
    expect_refusal(job_error(job, "data.streams.y.train", "%d", 7), "job.cfg:4: data.streams.y.train: 7");
    expect_refusal(job_error(job, "parallel.stages", "odd"), "job.cfg: parallel.stages: odd");
    expect_refusal(job_blame(job, "output.dir", error_input("full")), "--set output.dir: full");
    cr_expect_null(job_blame(job, "output.dir", NULL));
    job_free(job);
}

Test(job, batches_and_replicas) {
    static const struct {
        const char *sets[3];
        int fixed, ranks, micro, replicas;
        const char *refusal[3];
    } cases[] = {
        {{"batch.global=24"}, 0, 4, 6, 4},
        {{"batch.global=3"}, 0, 3, 1, 3},
        {{"batch.global=1000"}, 0, 1, 25, 1},
        {{"batch.global=4096", "parallel.stages=2"}, 0, 6, 32, 3},
        {{"batch.global=24"}, 8, 3, 8, 3},
        {{"batch.global=24"}, 5, 1, .refusal = {"batch.global", "5"}},
        {{"batch.micro=4"}, 8, 1, .refusal = {"batch.micro", "8"}},
        {{"batch.lanes=5"}, 0, 1, .refusal = {"batch.lanes", "4 micro-batches"}},
        {{"batch.micro=12"}, 0, 3, .refusal = {"batch.micro = 8", "parallel.stages = 3"}},
        {{"batch.lanes=2"}, 0, 4, .refusal = {"batch.lanes = 4", "parallel.stages = 2"}},
        {{"batch.global=24"}, 8, 4, .refusal = {"batch.global = 32"}},
        {{"parallel.stages=2"}, 0, 3, .refusal = {"parallel.stages", "3"}},
        {{"parallel.replicas=3"}, 0, 2, .refusal = {"parallel.replicas", "-n 3"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Job *job = good_job(plain, cases[i].sets);
        int replicas = 0;
        Job settled;
        Error *error = job_settle_batch(job, cases[i].fixed, &settled);
        if (!error) error = job_count_replicas(&settled, cases[i].ranks, &replicas);
        if (!error) error = job_check_lanes(&settled, cases[i].ranks, false, &(Warnings){0});
        if (cases[i].refusal[0])
            expect_refusal_with(error, cases[i].refusal);
        else
            cr_expect(!error && settled.batch.micro == cases[i].micro && replicas == cases[i].replicas, "row %d", i);
        job_free(job);
    }
}

Test(job, learning_rates) {
    static const struct {
        const char *schedule;
        double rates[6];
    } cases[] = {
        {"warmup = 4", {0.25, 0.5, 0.75, 1, 1, 1}},
        {"kind = \"linear\"; warmup = 2; min_lr = 0.2", {0.5, 1, 1, 0.8, 0.6, 0.4}},
        {"kind = \"cosine\"; steps = 3", {1, 0.75, 0.25, 0, 0, 0}},
        {"kind = \"cosine\"; warmup = 2; steps = 2", {0.5, 1, 0, 0, 0, 0}},
        {"kind = \"wsd\"; warmup = 2; decay = 2; steps = 5; min_lr = 0.2", {0.5, 1, 1, 1, 0.6, 0.2}},
        {"kind = \"exponential\"; warmup = 1; steps = 4; min_lr = 0.001", {1, 1, 0.1, 0.01, 0.001, 0.001}},
        {"kind = \"plateau\"; factor = 0.5; min_lr = 0.2", {1, 0.5, 0.5, 0.25, 0.25, 0.2}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Job *job =
            good_job(plain, SETS(arena_format(test_arena(), "optimizer.schedule={ %s }", cases[i].schedule)));
        for (int step = 1; step <= 6; step++)
            cr_expect(fabs(schedule_rate(job, &job->optimizer.base,
                                         (SchedulePoint){.step = step, .steps = 6, .reductions = step / 2}) -
                           cases[i].rates[step - 1]) < 1e-12,
                      "row %d", i);
        job_free(job);
    }
}

Test(job, the_manual_lists_todays_keys) {
    Text keys = {0};
    job_describe_keys(true, &keys);
    const char *reference = strstr(test_read(TUTTI_SOURCE_DIR "/docs/job.md", NULL), "### model");
    bool is_current = reference && !strcmp(reference, text_chars(&keys));
    const char *fresh = TUTTI_BINARY_DIR "/job-keys.md";
    if (!is_current) assert_ok(file_write_whole(fresh, keys.chars, (int64_t)keys.length));
    cr_expect(is_current, "docs/job.md is stale: replace its tables with %s", fresh);
    text_free(&keys);
}

Test(job, the_examples_are_valid) {
    glob_t examples;
    cr_assert_eq(chdir(TUTTI_SOURCE_DIR), 0);
    cr_assert_eq(glob("configs/*/*.cfg", 0, NULL, &examples), 0);
    for (size_t i = 0; i < examples.gl_pathc; i++) {
        const Job *job;
        assert_ok(read_file(examples.gl_pathv[i], NULL, PURPOSE_TRAIN, &job));
        // An example either brings its model, or has a README that says how to make it.
        const char *readme = path_join(test_arena(), path_folder(test_arena(), examples.gl_pathv[i]), "README.md");
        cr_expect(file_exists(job->model.file) || strstr(test_read(readme, NULL), ".py"), "%s", job->model.file);
        job_free(job);
    }
    globfree(&examples);
}
