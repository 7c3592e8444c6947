// A resumed run refuses a model whose unchanging values have changed, and names the one.
#include <string.h>

#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(constants, .timeout = 600);

enum { LONG = 70000 }; // more than is hashed at once, and too long to be held in the model's messages

// Each is the last value of something.
typedef enum Place { NOWHERE, NODE, LIST_OF_FLOATS, INITIALIZER, FROZEN, ATTRIBUTE, SUBGRAPH, DEFAULT, PLACES } Place;

static const char *model_changed_at(Place place) {
    int last[PLACES] = {0};
    last[place] = 1;
    Text text = {0};
    for (int i = 0; i < LONG - 1; i++) text_add(&text, "1, ");
    const char *ones = arena_take_text(test_arena(), &text);
    return arena_format(
        test_arena(),
        "g (float[N,3] x) => (y) <float[3,3] w = {1, 0, 0, 0, 1, 0, 0, 0, 1}, float[%d] still = {%s %d},"
        "                         int64[3] order = {2, 1, %d}, bool yes = {1}> {"
        "  table = Constant<value = float[%d] {%s %d}>()  listed = Constant<value_floats = [1.0, 2.0, %d.0]>()"
        "  both = Mul(table, still)  mean = ReduceMean(both)  h = MatMul(x, w)  picked = Gather<axis = 1>(h, order)"
        "  leaky = LeakyRelu<alpha = 0.%d>(picked)  soft = local.Soft(leaky)"
        "  chosen = If<then_branch = t () => (a) <float inner = {%d}> { a = Neg(inner) },"
        "              else_branch = e () => (b) { b = Neg(mean) }>(yes)"
        "  y = Sum(soft, mean, listed, chosen) }"
        "<domain: \"local\"> Soft <slope = 1.%d> (x) => (y) { y = Elu<alpha = @slope>(x) }",
        LONG, ones, last[FROZEN], last[INITIALIZER], LONG, ones, last[NODE], last[LIST_OF_FLOATS], last[ATTRIBUTE],
        last[SUBGRAPH], last[DEFAULT]);
}

#define RESUME "tutti train job.cfg --resume" SET("model.frozen=[\"still\"]")

Test(constants, a_change_is_named_on_any_layout) {
    static const char *const words[PLACES] = {
        [NODE] = "constant \"table\"",
        [LIST_OF_FLOATS] = "constant \"listed\"",
        [INITIALIZER] = "constant \"order\"",
        [FROZEN] = "frozen weight \"still\"",
        [ATTRIBUTE] = "attribute alpha of the LeakyRelu that gives \"leaky\"",
        [SUBGRAPH] = "constant \"inner\"",
        [DEFAULT] = "default slope of the function Soft",
    };
    test_job_files(
        &(TestJob){model_changed_at(NOWHERE), {{"x", SHAPE(3)}, {"t", SHAPE(3)}}, "kind = \"mse\"; target = \"t\";"});
    assert_status(test_run(3, RESUME), 0);
    for (Place place = NODE; place < PLACES; place++) {
        test_model("other.onnx", model_changed_at(place));
        expect_one_error(test_run(place == FROZEN ? 2 : 1, RESUME SET("model.file=other.onnx")), 2, words[place],
                         "has changed", "step-000000004");
    }
    float *values = (float *)test_initializer("still").values;
    test_save_weight("same.safetensors", "still", SHAPE(LONG), values);
    values[LONG - 1] = 2;
    test_save_weight("other.safetensors", "still", SHAPE(LONG), values);
    expect_one_error(test_run(1, RESUME SET("model.weights=other.safetensors")), 2, words[FROZEN], "model.weights");
    assert_status(test_run(2, RESUME SET("model.weights=same.safetensors") SET("train.steps=5")), 0);
    cr_expect_eq(test_metric("run", "loss").count, 5);
}
