// The bits of a set of jobs that between them use every kernel. tests/cross checks other builds against the same
// values.
//
// The other tests show that the results are right; these show that they do not move. If a change must move one, raise
// ARITHMETIC_VERSION, and pin the new values.
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/kernels/map.h"
#include "runtime/reference/reference.h"
#include "tests/support/gpu.h"
#include "tests/support/runs.h"

TestSuite(fingerprints, .timeout = 900);

_Static_assert(ARITHMETIC_VERSION == 2, "the pinned values are of this version");

#define FITS_T "kind = \"mse\"; target = \"t\";"

// Winograd's algorithm, then depthwise, grouped, dilated, transposed and 1x1 convolutions, between poolings.
static const TestJob IMAGES = {
    "g (float[N,3,12,12] x) => (y)"
    "<float[32,3,5,5] first, float[32,32,3,3] square, float[32,1,3,3] depthwise, float[8,8,3,3] grouped,"
    " float[8,4,2,2] up, float[2,4,1,1] head> {"
    "  c1 = Conv<pads = [2, 2, 2, 2]>(x, first)  a1 = Tanh(c1)"
    "  c2 = Conv<pads = [1, 1, 1, 1]>(a1, square)  a2 = Softsign(c2)"
    "  c3 = Conv<group = 32, strides = [2, 2], pads = [1, 1, 1, 1]>(a2, depthwise)"
    "  p1 = MaxPool<kernel_shape = [2, 2]>(c3)"
    "  c4 = Conv<group = 4, dilations = [2, 2], pads = [1, 1, 1, 1]>(p1, grouped)  a4 = Softsign(c4)"
    "  c5 = ConvTranspose<strides = [2, 2]>(a4, up)"
    "  p2 = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>(c5)  y = Conv(p2, head)"
    "}",
    {{"x", {3, {3, 12, 12}}}, {"t", {3, {2, 2, 2}}}},
    FITS_T,
};

// Winograd's algorithm over three axes.
static const TestJob VOLUMES = {
    "g (float[N,1,3,4,4] x) => (y) <float[16,1,1,1,1] first, float[16,16,3,3,3] cube> {"
    "  h = Conv(x, first)  c = Conv<pads = [1, 1, 1, 1, 1, 1]>(h, cube)  y = GlobalAveragePool(c)"
    "}",
    {{"x", {4, {1, 3, 4, 4}}}, {"t", {4, {16, 1, 1, 1}}}},
    FITS_T,
};

// Its sums are longer than a block.
static const TestJob LONG_ROWS = {
    "g (float[N,2500] x) => (y) <float[2500] gain, float[2500] bias, float[2500,3] w> {"
    "  n = LayerNormalization(x, gain, bias)  p = Softmax(n)  mean = ReduceMean<axes = [1]>(n)"
    "  h = Add(p, mean)  y = MatMul(h, w)"
    "}",
    {{"x", {1, {2500}}}, {"t", {1, {3}}}},
    FITS_T,
};

static const TestJob INDEXING = {
    "g (float[N,7] x) => (y) <float[7,9] v, float[13,3] w, int64[1] k = {4}, int64 axis = {1}> {"
    "  h = MatMul(x, v)  top, places = TopK(h, k)  running = CumSum(top, axis)"
    "  put = ScatterElements<axis = 1>(h, places, running)  both = Concat<axis = 1>(put, top)  y = MatMul(both, w)"
    "}",
    {{"x", {1, {7}}}, {"t", {1, {3}}}},
    "kind = \"l1\"; target = \"t\";",
};

// Every elementwise function, each on values for which it is defined.
static const TestJob FUNCTIONS = {
    "<opset: 20> g (float[N,4] x) => (y) <float[4,5] v, float[180,3] w, int64 three = {3}> {"
    "two = Constant<value = float {2}>() h = MatMul(x, v) u = Softsign(h) above_one = Add(u, two) "
    "less = Less(u, h) most = LessOrEqual(h, above_one) same = Equal(u, h) nan = IsNaN(h) both = And(less, most) "
    "either = Or(both, same) one = Xor(either, nan) not = Not(one) chosen = Where(not, u, h) "
    "large = Exp(above_one) whole = Cast<to = 7>(large) rest = Mod(whole, three) remainder = Cast<to = 1>(rest) "
    "f0 = Neg(u) f1 = Abs(u) f2 = Sign(u) f3 = Relu(u) f4 = Exp(u) f5 = Tanh(u) f6 = Sigmoid(u) f7 = Softplus(u) "
    "f8 = Erf(u) f9 = HardSwish(u) f10 = Floor(u) f11 = Ceil(u) f12 = Round(u) f13 = Sin(u) f14 = Cos(u) "
    "f15 = Tan(u) f16 = Asin(u) f17 = Acos(u) f18 = Atan(u) f19 = Sinh(u) f20 = Cosh(u) f21 = Asinh(u) "
    "f22 = Atanh(u) f23 = Sqrt(above_one) f24 = Log(above_one) f25 = Acosh(above_one) f26 = Pow(above_one, u) "
    "f27 = Div(u, above_one) f28 = Min(u, h) f29 = Max(u, h) f30 = Sub(u, h) f31 = Gelu(h) "
    "f32 = Gelu<approximate = \"tanh\">(h) f33 = Mod<fmod = 1>(h, above_one) all = Concat<axis = 1>(f0, f1, f2, "
    "f3, f4, f5, f6, f7, f8, f9, f10, f11, f12, f13, f14, f15, f16, f17, f18, f19, f20, f21, f22, f23, f24, f25, "
    "f26, f27, f28, f29, f30, f31, f32, f33, chosen, remainder) "
    "y = MatMul(all, w) }",
    {{"x", {1, {4}}}, {"t", {1, {3}}}},
    FITS_T,
};

static const TestJob NOISE = {
    "g (float[N,4] x) => (y) <float[4,4] w1, float[4,3] w2> { h = MatMul(x, w1) normal = RandomNormalLike(h) "
    "uniform = RandomUniform<shape = [4]>() chance = Sigmoid(h) coin = Bernoulli(chance) "
    "label = Multinomial<sample_size = 4>(h) number = Cast<to = 1>(label) "
    "all = Sum(h, normal, uniform, coin, number) y = MatMul(all, w2) }",
    {{"x", {1, {4}}}, {"t", {1, {3}}}},
    FITS_T,
};

static const TestJob LARGE_TABLE = {
    "g (int64[N,3] ids) => (y) <float[4000,5] table> { rows = Gather(table, ids)  y = Tanh(rows) }",
    {{"ids", SHAPE(3), .classes = 20}, {"t", SHAPE(3, 5)}},
    "kind = \"mse\"; target = \"t\";"};

// Enough logits to be made in blocks.
static const TestJob MANY_CLASSES = {"g (float[N,130,2] x) => (y) <float[2,8200] w> { y = MatMul(x, w) }",
                                     {{"x", SHAPE(130, 2)}, {"label", SHAPE(130), .classes = 8200}},
                                     "kind = \"cross_entropy\"; target = \"label\";"};

typedef struct PinnedJob {
    const char *name;
    const TestJob *job;
    const char *flags, *bits;
} PinnedJob;

#define OPTIMIZER(kind) SET("optimizer.kind=" kind) SET("optimizer.weight_decay=0.01")

// Each draws its weights and samples after those before it, so add a new one at the end.
static const PinnedJob pinned[] = {
    {"sgd", &PERCEPTRON, OPTIMIZER("sgd") SET("optimizer.momentum=0.9") SET("optimizer.nesterov=true"),
     "e5573483807cb795"},
    {"adam", &PERCEPTRON, OPTIMIZER("adam") SET("optimizer.schedule.kind=cosine") SET("optimizer.schedule.warmup=1"),
     "973623f077483f77"},
    {"lamb", &PERCEPTRON, OPTIMIZER("lamb") SET("optimizer.clip_norm=0.1") SET("loss.label_smoothing=0.1"),
     "04006fc65761db92"},
    {"rmsprop", &PERCEPTRON, OPTIMIZER("rmsprop") SET("batch.lanes=3"), "5e1f973bcc40e0bf"},
    {"adagrad", &PERCEPTRON, OPTIMIZER("adagrad") SET("optimizer.schedule.kind=linear"), "ea72d658be387ddf"},
    {"bfloat16", &PERCEPTRON, SET("train.precision=bf16"), "7f2e55fbdf558c38"},
    {"normalized", &NORMALIZED_NETWORK, "", "af5b2412ff6e775c"},
    {"transformer", &TRANSFORMER, "", "498a01ee94ada1f3"},
    {"images", &IMAGES, SET("batch.global=4"), "d4afc45eb931cce0"},
    {"long_rows", &LONG_ROWS, "", "b7eb5c3c1b4b5a2f"},
    {"indexing", &INDEXING, "", "4c210f20e8aefa84"},
    {"functions", &FUNCTIONS, "", "9a8e10c1899ba377"},
    {"noise", &NOISE, "", "665e766a5bf4887a"},
    {"drawn", &PERCEPTRON,
     SET("model.init=({weights=[\"w*\"]; kind=\"normal\"; scale=0.3;}, {weights=[\"b*\"]; kind=\"uniform\"; "
         "scale=0.1;})"),
     "e25169139cf872b7"},
    {"muon", &PERCEPTRON,
     SET("optimizer.groups=({weights=[\"w*\"]; kind=\"muon\";})") SET("optimizer.ema=0.5")
         SET("loss.class_weights=[0.3, 1.0, 2.0]") SET("optimizer.schedule={kind=\"exponential\"; min_lr=1e-4;}"),
     "4754036a3398717d"},
    {"sparse", &LARGE_TABLE, SET("optimizer.kind=adagrad"), "5ec53221d7cfaf99"},
    {"blocks", &MANY_CLASSES, SET("batch.global=2") SET("train.steps=2"), "ed8f93af86f5abe0"},
    {"volumes", &VOLUMES, SET("train.steps=2"), "714fd74cef4327f2"},
};

// A hash of the trained weights, and of all the losses and norms on the way.
static const char *bits_of_run(void) {
    static const char *const metrics[] = {"loss", "grad_norm", "lr", "eval_loss"};
    size_t bytes = 0;
    const char *weights = test_read(test_path("run/weights.safetensors"), &bytes);
    uint64_t hash = XXH3_64bits(weights, bytes);
    for (int i = 0; i < COUNT_OF(metrics); i++) {
        Series series = test_metric("run", metrics[i]);
        cr_assert_gt(series.count, 0, "%s", metrics[i]);
        hash = XXH3_64bits_withSeed(series.items, (size_t)series.count * sizeof *series.items, hash);
    }
    return arena_format(test_arena(), "%016" PRIx64, hash);
}

// `set` is NULL for the CPU's best instruction set.
static void expect_pinned_bits(const char *set, int threads, const char *device) {
    const char *environment = set ? arena_format(test_arena(), "TUTTI_INSTRUCTION_SET=%s", set) : "";
    for (const PinnedJob *p = pinned; p < pinned + COUNT_OF(pinned); p++) {
        test_job_files(p->job);
        if (!set && strstr(p->flags, "bf16")) continue; // a CPU's own bfloat16 instructions round otherwise
        assert_status(
            test_run(1, "%s tutti train job.cfg --overwrite --set parallel.threads=%d --set parallel.device=%s%s",
                     environment, threads, device, p->flags),
            0);
        const char *bits = bits_of_run();
        cr_expect(!strcmp(bits, p->bits), "%s gives %s, not %s", p->name, bits, p->bits);
    }
}

Test(fingerprints, of_the_reference_kernels) { expect_pinned_bits("reference", 1, "cpu"); }
#ifdef __x86_64__
Test(fingerprints, of_the_baseline_kernels) { expect_pinned_bits("baseline", 2, "cpu"); }
#endif
Test(fingerprints, of_the_best_kernels) { expect_pinned_bits(NULL, 3, "cpu"); }

TestSuite(gpu_fingerprints, .timeout = 900);

Test(gpu_fingerprints, are_those_of_the_cpu) {
    if (!getenv("TUTTI_TEST_GPU")) cr_skip_test("this takes minutes on PoCL, so it runs only if TUTTI_TEST_GPU is set");
    expect_pinned_bits(NULL, 1, test_gpu_kind());
}

// Whether a listing has a chain such as Map<add(0,1) relu(2)> with that operation in it.
static bool lists_operation(const char *listing, const char *name) {
    for (const char *chain = strstr(listing, "Map<"); chain; chain = strstr(chain + 1, "Map<")) {
        char *words = arena_format(test_arena(), "%.*s", (int)strcspn(chain, ">"), chain);
        while (words)
            if (!strcasecmp(strsep(&words, "< ("), name)) return true;
    }
    return false;
}

#define FAMILY(name) reference_##name##_kernels,
#define NAME_OF_CODE(name, arity) #name,

Test(fingerprints, the_jobs_cover_every_kernel_and_function) {
    static const CpuKernel *const families[] = {REFERENCE_FAMILIES(FAMILY)};
    static const char *const operations[] = {MAP_CODES(NAME_OF_CODE)};
    Text seen = {0};
    for (const PinnedJob *p = pinned; p < pinned + COUNT_OF(pinned); p++) {
        test_job_files(p->job);
        assert_status(test_run(1, "tutti train job.cfg --overwrite --set output.profile=true%s", p->flags), 0);
        text_add(&seen, "%s%s", test_read(test_path("run/trace.json"), NULL),
                 test_run(1, "tutti plan job.cfg --program%s", p->flags).out);
    }
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const CpuKernel *kernel = families[i]; kernel->name; kernel++)
            cr_expect(strstr(seen.chars, arena_format(test_arena(), "\"%s\"", kernel->name)), "no job launches %s",
                      kernel->name);
    for (int i = 0; i < COUNT_OF(operations); i++)
        cr_expect(lists_operation(seen.chars, operations[i]), "no job computes %s", operations[i]);
    cr_expect(strstr(seen.chars, " winograd"));
    text_free(&seen);
}
