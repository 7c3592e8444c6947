#include "base/shape.h"
#include "tests/support/support.h"

TestSuite(shape, .timeout = 20);

enum { TRIALS = 3000 };

Test(shape, impossible_shapes_are_invalid) {
    const struct {
        Shape shape;
        bool valid;
    } cases[] = {
        {{0}, true},
        {SHAPE(0, 5), true},
        {SHAPE(MAX_ELEMENTS), true},
        {SHAPE(MAX_ELEMENTS, 2), false},
        {SHAPE(2, -1), false},
        {SHAPE(INT64_MAX, INT64_MAX), false},
        {SHAPE(0, INT64_MAX, 4), false},
        {{MAX_RANK + 1}, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_eq(shape_is_valid(cases[i].shape), cases[i].valid, "row %d", i);
}

Test(shape, broadcasting_follows_numpy) {
    const struct {
        Shape a, b;
        const char *expected;
    } cases[] = {
        {SHAPE(4, 1), SHAPE(3), "[4,3]"}, {SHAPE(0, 5), SHAPE(1, 5), "[0,5]"},
        {{0}, SHAPE(2, 3), "[2,3]"},      {{0}, {0}, "[]"},
        {SHAPE(2), SHAPE(3), "none"},     {SHAPE(0), SHAPE(2), "none"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Shape both;
        bool fits = shape_broadcast(cases[i].a, cases[i].b, &both);
        ShapeText text = fits ? shape_text(both) : (ShapeText){"none"};
        cr_expect_str_eq(text.chars, cases[i].expected, "row %d", i);
    }
}

Test(shape, equal_shapes_are_equal_bytes) {
    Shape inserted = shape_insert(SHAPE(2, 3), 1, 7), removed = shape_remove(inserted, 0);
    cr_expect_arr_eq(&inserted, &SHAPE(2, 7, 3), sizeof(Shape));
    cr_expect_arr_eq(&removed, &SHAPE(7, 3), sizeof(Shape));
    cr_expect_eq(shape_span(inserted, 1, 3), 21);
    cr_expect_not(shape_equal(SHAPE(2), SHAPE(2, 1)));
}

// Where the element that is `index`th in row-major order lies.
static int64_t offset_of(const View *view, int64_t index) {
    int64_t offset = 0;
    for (int64_t i = view->shape.rank - 1; i >= 0; index /= view->shape.dims[i--])
        offset += index % view->shape.dims[i] * view->strides[i];
    return offset;
}

static bool same_places(const View *a, const View *b) {
    for (int64_t i = 0; i < shape_count(a->shape); i++)
        if (offset_of(a, i) != offset_of(b, i)) return false;
    return true;
}

// Transposed, sliced, reversed or broadcast, each now and then.
static View random_view(void) {
    Shape shape = {.rank = test_below(5)};
    AxisOrder order = order_row_major();
    bool transposed = test_below(2);
    for (int i = 0; i < shape.rank; i++) {
        int other = transposed ? (int)test_below(i + 1) : i;
        shape.dims[i] = 1 + test_below(4);
        order.axes[i] = order.axes[other];
        order.axes[other] = i;
    }
    View view = view_dense(DTYPE_F32, shape, order);
    for (int i = 0; i < shape.rank; i++)
        if (!test_below(4)) view.strides[i] *= test_below(4) - 1;
    return view;
}

static Shape random_shape_of(int64_t count) {
    Shape shape = {.rank = 1 + test_below(5)};
    for (int i = 0; i + 1 < shape.rank; count /= shape.dims[i++]) {
        do shape.dims[i] = 1 + test_below(min64(count, 8));
        while (count % shape.dims[i]);
    }
    shape.dims[shape.rank - 1] = count;
    return shape;
}

Test(shape, reshape_succeeds_exactly_where_strides_exist) {
    int successes = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        View view = random_view(), reshaped;
        // If any strides work, they are the offsets of each axis's second element.
        View only = view_row_major(DTYPE_F32, random_shape_of(shape_count(view.shape)));
        for (int i = 0; i < only.shape.rank; i++) only.strides[i] = offset_of(&view, only.strides[i]);
        bool done = view_reshape(&view, only.shape, &reshaped);
        if (done != same_places(&view, &only) || (done && !view_equal(&reshaped, &only)))
            cr_assert_fail("trial %d: %s to %s", trial, shape_text(view.shape).chars, shape_text(only.shape).chars);
        successes += done;
    }
    cr_expect(successes > TRIALS / 10 && successes < TRIALS * 9 / 10, "%d", successes);
}

static bool fills_a_block(const View *view) {
    bool seen[256] = {0};
    for (int64_t i = 0, count = shape_count(view->shape); i < count; i++) {
        int64_t offset = offset_of(view, i);
        if (offset < 0 || offset >= count || seen[offset]) return false;
        seen[offset] = true;
    }
    return true;
}

Test(shape, a_dense_view_is_rebuilt_from_its_order) {
    int dense_views = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        View view = random_view(), rebuilt = view_dense(DTYPE_F32, view.shape, view_order(&view));
        bool dense = fills_a_block(&view);
        if (!fills_a_block(&rebuilt) || view_has_order(&view, view_order(&view)) != dense ||
            same_places(&view, &rebuilt) != dense)
            cr_assert_fail("trial %d: %s", trial, shape_text(view.shape).chars);
        dense_views += dense;
    }
    cr_expect(dense_views > TRIALS / 10 && dense_views < TRIALS * 9 / 10, "%d", dense_views);
}

Test(shape, channels_last_broadcast_and_empty_views) {
    View image = view_dense(DTYPE_F32, SHAPE(2, 3, 4, 5), order_channels_last(4));
    cr_expect_arr_eq(image.strides, ((int64_t[]){60, 1, 15, 3}), 4 * sizeof(int64_t));
    cr_expect_eq(view_bytes(&image), 480);

    View column = view_row_major(DTYPE_F32, SHAPE(3, 1)), repeated = view_broadcast(&column, SHAPE(2, 3, 4));
    cr_expect_arr_eq(repeated.strides, ((int64_t[]){0, 1, 0}), 3 * sizeof(int64_t));

    View empty = view_row_major(DTYPE_F32, SHAPE(0, 3)), reshaped;
    cr_expect(view_reshape(&empty, SHAPE(5, 0), &reshaped) && view_has_order(&reshaped, order_row_major()));
}
