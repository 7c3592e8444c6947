// Logarithms of functions that overflow on their own, and Log1p and Expm1.
#include <stdlib.h>

#include "tests/support/operator_rows.h"
#include "tests/support/rig.h"

#define ONE "one = Constant<value_float = 1.0>() "

TestSuite(logarithms, .timeout = 120);

// So far from 0 each function is linear, or flat, to the last bit.
Test(logarithms, stay_finite_in_value_and_gradient) {
    static const struct {
        const char *nodes, *loss_and_gradient;
    } rows[] = {
        {"s = Sigmoid(w) l = Log(s)", "-200 1 0"},
        {"s = Sigmoid(w) r = Sub(one, s) l = Log(r)", "-300 0 -1"},
        {"s = Sigmoid(w) n = Neg(s) l = Log1p(n)", "-300 0 -1"},
        {"e = Exp(w) r = Add(e, one) l = Log(r)", "300 0 1"},
        {"e = Exp(w) l = Log1p(e)", "300 0 1"},
        {"e = Exp(w) r = Add(one, e) s = Reciprocal(r) l = Log(s)", "-300 0 -1"},
        {"s = Softmax<axis = 0>(w) l = Log(s)", "-500 1 -1"},
        {"s = Softmax<axis = 0>(w) p = Gather(s, first) f = Flatten(p) l = Log(f)", "-500 1 -1"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *head = "g () => (y) <float[2,1] w = {-200, 300}, int64[1] first = {0}> { " ONE;
        const char *tail = "y = ReduceSum(l) }";
        Rig rig;
        rig_run(&rig, arena_format(test_arena(), "%s %s %s", head, rows[i].nodes, tail),
                (RigSetup){.mode = MODE_TRAIN});
        char *rest = (char *)rig_training_values(&rig), *rest_wanted = (char *)rows[i].loss_and_gradient;
        while (*rest_wanted) { // as numbers, since a zero may have either sign
            double got = strtod(rest, &rest), wanted = strtod(rest_wanted, &rest_wanted);
            cr_expect_eq(got, wanted, "%s gives %s", rows[i].nodes, rig_training_values(&rig));
        }
        rig_close(&rig);
    }
}

Test(logarithms, the_tensor_in_between_can_be_anchored) {
    Rig rig;
    rig_run(&rig, "g () => (y) <float w = {0}> { s = Sigmoid(w) y = Log(s) }",
            (RigSetup){.mode = MODE_TRAIN, .anchors = {"s", "grad:s"}});
    expect_values(&rig, "s", "0.5");
    expect_values(&rig, "grad:s", "2");
    rig_close(&rig);
}

Test(logarithms, values_and_gradients) {
    static const OperatorRow rows[] = {
        {"float[2,3] x", "s = Sigmoid(x) t = Transpose(s) y = Log(t)"},
        {"float[2,3] x", ONE "s = Sigmoid(x) r = Sub(one, s) y = Log(r)"},
        {"float[2,3,2] x", "s = Softmax<axis = 1>(x) y = Log(s)"},
        // A weight that happens to be 1, another number, and a 1 that adds an axis.
        {"float[3] x, float w = {1}", "e = Exp(x) r = Add(w, e) y = Log(r)"},
        {"float x = {0}", "two = Constant<value_float = 2.0>() e = Exp(x) r = Add(two, e) y = Log(r)", "[]",
         "1.098612"},
        {"float x = {0}", "one = Constant<value_floats = [1.0]>() e = Exp(x) r = Add(one, e) y = Log(r)", "[1]",
         "0.693147"},
        {"float x = {0}", ONE "s = Sigmoid(x) r = Add(one, s) y = Log(r)", "[]", "0.405465"},
        {"float[5] x = {-1, -2, inf, 0.25, 3}", "y = Log1p(x)", "[5]", "-inf nan inf 0.223144 1.386294"},
        {"float[4] x = {-inf, inf, 0.25, 2}", "y = Expm1(x)", "[4]", "-1 inf 0.284025 6.389056"},
        {"float x = {1e-10}", "l = Log1p(x) y = Div(l, x)", "[]", "1"},
        {"float x = {1e-10}", "e = Expm1(x) y = Div(e, x)", "[]", "1"},
        {"float[4] x = {-0.7, -0.1, 0.3, 1.5}", "l = Log1p(x) e = Expm1(x) y = Add(l, e)"},
    };
    check_operator_rows(29, rows, COUNT_OF(rows));
}
