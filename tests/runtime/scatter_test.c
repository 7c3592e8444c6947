// The scatter kernel against a plain loop, on tables large enough to be shared among threads.
#include "runtime/kernels/scatter.h"

#include <string.h>

#include "runtime/device.h"
#include "tests/support/support.h"

TestSuite(scatter_kernel, .timeout = 60);

Test(scatter_kernel, adds_in_order_on_any_number_of_threads) {
    static const struct {
        int64_t size, inner, count;
        int threads;
    } cases[] = {{1000, 7, 5000, 1}, {1000, 7, 5000, 3}, {2, 1, 40000, 5}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int64_t size = cases[i].size, inner = cases[i].inner, count = cases[i].count;
        size_t bytes = (size_t)(size * inner) * sizeof(float);
        float *table = test_floats(size * inner), *updates = test_floats(count * inner), *y = test_floats(size * inner);
        float *expected = arena_copy(test_arena(), table, bytes);
        int64_t *rows = ARENA_NEW(test_arena(), int64_t, count);
        for (int64_t j = 0; j < count; j++) rows[j] = test_below(size);
        for (int64_t j = 0; j < count * inner; j++) expected[rows[j / inner] * inner + j % inner] += updates[j];

        View whole = view_row_major(DTYPE_F32, SHAPE(size, inner));
        View views[] = {whole, view_row_major(DTYPE_I64, SHAPE(count)), view_row_major(DTYPE_F32, SHAPE(count, inner)),
                        whole};
        Kernel kernel = {"Scatter", &(ScatterParams){SCATTER_ADD}, 3, 1, views};
        Device *device;
        void *prepared;
        assert_ok(cpu_device_create(cases[i].threads, NULL, &device));
        assert_ok(device->ops->prepare(device, &kernel, &prepared));
        assert_ok(device->ops->launch(device, prepared, (void *[]){table, rows, updates, y}));
        cr_expect(!memcmp(y, expected, bytes), "row %d", i);
        device_destroy(device);
    }
}
