// The masks of stochastic depth, as PyTorch exports them.
#include <string.h>

#include "tests/support/graphs.h"

TestSuite(stochastic_depth, .timeout = 60);

static const char *model_with(const char *attributes, const char *last_node) {
    return arena_format(
        test_arena(),
        "g () => (y) <float[3] t = {1, 2, 3}> { p = Constant<value_float = 0.8>() r = RandomUniformLike<%s>(t) "
        "keep = CastLike(p, r) l = Less(r, keep) m = CastLike(l, t) s = %s(m, keep) y = Mul(t, s) }",
        attributes, last_node);
}

Test(stochastic_depth, a_mask_is_drawn_only_in_training) {
    const char *model = model_with("low = 0.0, high = 1.0", "Div");
    expect_output(model, "[3]", "1 2 3");
    cr_expect(strstr(test_training_listing(model), "Keep"));
}

Test(stochastic_depth, other_random_numbers_stay_as_they_are) {
    const char *models[] = {model_with("high = 2.0", "Div"), model_with("high = 1.0", "Add")};
    for (int i = 0; i < COUNT_OF(models); i++) {
        const char *listing = test_training_listing(models[i]);
        cr_expect(strstr(listing, "Uniform") && !strstr(listing, "Keep"), "%s", listing);
    }
}
