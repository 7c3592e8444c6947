// Products with a frozen matrix, which the CPU packs once, against the reference kernel.
#include <string.h>

#include "tests/support/kernels.h"

TestSuite(frozen, .timeout = 120);

enum { GUARD = 16 }; // floats after c, which must stay zero

// Launches twice, since only the first packs.
static float *multiply(const char *set, int threads, const View *views, float *a, float *b) {
    Device *device;
    void *prepared;
    float *c = ARENA_NEW(test_arena(), float, shape_count(views[2].shape) + GUARD);
    assert_ok(cpu_device_create(threads, set, &device));
    DevicePointer operands[] = {device->ops->borrow(device, a), device->ops->borrow(device, b),
                                device->ops->borrow(device, c)};
    device_freeze(device, operands[1], view_bytes(&views[1]));
    assert_ok(device->ops->prepare(device, &(Kernel){"MatMul", NULL, 2, 1, views}, &prepared));
    for (int turn = 0; turn < 2; turn++) device->ops->launch(device, prepared, operands, "test");
    device_destroy(device);
    return c;
}

Test(frozen, products_keep_the_reference_bits) {
    static const struct {
        int64_t rows, depth, columns;
    } sizes[] = {{1, 1, 1},    {1, 0, 5},   {1, 33, 16}, {1, 17, 47},    {1, 9, 115}, {1, 800, 403},
                 {3, 401, 21}, {7, 770, 9}, {40, 20, 1}, {13, 390, 270}, {70, 17, 64}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        for (Layout of_b = 0; of_b <= LAYOUT_LAST_TWO_SWAPPED; of_b++) {
            int64_t rows = sizes[i].rows, depth = sizes[i].depth, columns = sizes[i].columns;
            View views[] = {test_view(DTYPE_F32, SHAPE(rows, depth), test_below(LAYOUT_LAST_TWO_SWAPPED + 1)),
                            test_view(DTYPE_F32, SHAPE(depth, columns), of_b), FLOATS(rows, columns)};
            float *a = test_floats(rows * depth), *b = test_floats(depth * columns);
            const float *expected = multiply("reference", 1, views, a, b);
            bool usable;
            const char *name;
            for (int set = 1; (name = cpu_instruction_set(set, &usable)); set++)
                for (int threads = 1; threads <= 3 && usable; threads += 2)
                    cr_expect(!memcmp(multiply(name, threads, views, a, b), expected,
                                      (size_t)float_bytes(rows * columns + GUARD)),
                              "row %d, layout %d, %s, %d threads", i, of_b, name, threads);
        }
    }
}
