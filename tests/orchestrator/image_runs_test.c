// Training on folders of images, and scoring and predicting with the run.
#include <string.h>

#include "tests/support/image_files.h"
#include "tests/support/runs.h"

TestSuite(image_runs, .timeout = 300);

#define PIXELS "{ name = \"x\"; image = \"pixels\"; train = \"train\"; scale = 0.004; "
#define AUGMENT "augment = { flip = true; pad = 1; crop = [0.5, 1.0]; }; "

static void write_job(const char *model, const char *streams, const char *loss_keys) {
    test_job_files(&(TestJob){model, {{"x", {1, {1}}}}, ""});
    test_text_file("job.cfg",
                   arena_format(test_arena(),
                                "model = { file = \"model.onnx\"; }; data = { streams = (%s); };\n"
                                "loss = { kind = \"cross_entropy\"; target = \"label\"; %s };\n"
                                "optimizer = { kind = \"sgd\"; lr = 0.1; }; batch = { global = 4; micro = 2; };\n"
                                "train = { steps = 4; }; parallel = { threads = 1; }; output = { dir = \"run\"; };\n",
                                streams, loss_keys));
}

static void write_classifier(void) {
    static const char *const names[] = {"train/ant/1.jpg", "train/ant/2.jpg", "train/bee/1.jpg", "train/bee/2.jpg",
                                        "train/cat/1.jpg", "train/cat/2.jpg", "train/cat/3.jpg", "train/cat/4.jpg",
                                        "eval/cat/1.jpg",  "new/b.jpg",       "new/a.jpg"};
    for (int i = 0; i < COUNT_OF(names); i++) test_jpeg(names[i], (TestImage){6 + i, 12, 3});
    // Its bias makes it answer class 2.
    write_job("g (float[N,3,4,4] x) => (float[N,3] y) <float[48,5] w1, float[5,3] w2, float[3] b = {0, 0, 50}> {"
              "  flat = Flatten(x)  h = MatMul(flat, w1)  a = Tanh(h)  y = Gemm(a, w2, b) }",
              PIXELS AUGMENT "eval = \"eval\"; }, { name = \"label\"; image = \"class\"; train = \"train\"; "
                             "eval = \"eval\"; }",
              "");
}

Test(image_runs, layouts_and_resuming_change_no_bit) {
    write_classifier();
    EXPECT_SAME_ON("", {2, SET("parallel.threads=2")}, {2, STAGES(2)});
    test_train(1, "resumed", SET("train.steps=1") SET("train.eval_every=2"));
    expect_one_error(
        test_run(1, "tutti train job.cfg --resume" SET("output.dir=resumed") SET("data.streams.x.augment.pad=2")), 2,
        "data.streams.x.augment", "pad = 2", "pad = 1");
    test_train(1, "resumed", " --resume");
    cr_expect(test_same_files("alone/weights.safetensors", "resumed/weights.safetensors"));
    test_train(1, "unflipped", SET("data.streams.x.augment.flip=false"));
    cr_expect_not(test_same_files("alone/weights.safetensors", "unflipped/weights.safetensors"));
}

Test(image_runs, the_run_keeps_the_classes_and_names_the_predicted_files) {
    write_classifier();
    test_train(1, "run", SET("optimizer.lr=0"));
    cr_expect_eq(test_metric("run", "eval_accuracy").items[0], 1, "the eval folder's only class is number 2");
    cr_expect_str_eq(test_read(test_path("run/classes.json"), NULL),
                     "{\n  \"label\": [\n    \"ant\",\n    \"bee\",\n    \"cat\"\n  ]\n}\n");
    cr_assert_not(rename(test_path("train"), test_path("gone")));
    assert_status(test_run(1, "tutti eval run"), 0);
    cr_expect_eq(test_json_number("run/eval.json", "eval_accuracy"), 1);
    assert_status(test_run(1, "tutti predict run" SET("data.streams.x.eval=new")), 0);
    cr_expect_str_eq(test_read(test_path("run/predictions/files.txt"), NULL), "a.jpg\nb.jpg\n");
    cr_expect(shape_equal(test_array("run/predictions/y.npy").shape, SHAPE(2, 3)));
    test_jpeg("eval/dog/1.jpg", (TestImage){4, 4, 3});
    expect_one_error(test_run(1, "tutti eval run"), 2, "eval/dog", "\"ant\", \"bee\", \"cat\"");
}

Test(image_runs, masks_are_scaled_to_the_scored_output) {
    for (int i = 0; i < 4; i++) {
        test_jpeg(arena_format(test_arena(), "train/%d.jpg", i), (TestImage){8, 8 + i, 3});
        test_png(arena_format(test_arena(), "masks/%d.png", i),
                 (TestImage){8, 8 + i, 1, .bits = 2, .palette = "redtanskyink"});
    }
    write_job("g (float[N,3,6,6] x) => (float[N,4,3,3] y) <float[4,3,2,2] w> { y = Conv<strides = [2, 2]>(x, w) }",
              PIXELS AUGMENT "}, { name = \"label\"; image = \"pixels\"; train = \"masks\"; " AUGMENT "}", "axis = 1;");
    test_train(1, "run", "");
    cr_expect_eq(test_metric("run", "loss").count, 4);
}

Test(image_runs, keys_that_cannot_work_are_refused) {
    static const struct {
        const char *flags, *words[3];
    } cases[] = {
        {SET("data.streams.x.key=a"), {"data.streams.x.image", "data.streams.x.key"}},
        {SET("data.streams.x.offset=1"), {"data.streams.x.image", "data.streams.x.offset"}},
        {SET("data.streams.x.transpose=[0,2,1]"), {"data.streams.x.transpose", "[1, 2, 0]"}},
        {SET("data.streams.x.transpose=[1,2,0]"), {"data.streams.x.image", "1 or 3 channels"}},
        {SET("data.streams.x.augment.crop=[0.9,0.1]"), {"data.streams.x.augment.crop", "least"}},
        {SET("data.streams.x.augment.crop=0.5"), {"data.streams.x.augment.crop", "least"}},
        {SET("data.streams.label.augment.flip=true"), {"data.streams.label.augment", "data.streams.label.image"}},
    };
    write_classifier();
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error(test_run(1, "tutti plan job.cfg --ranks 1%s", cases[i].flags), 2, cases[i].words[0],
                         cases[i].words[1]);
}
