#include "tests/support/kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/gpu.h"

enum { MOST_SETS = 8, MOST_THREADS = 3, MOST_OPERANDS = 24, REFERENCE_SET = 0 };

TestOperand test_input(View view) {
    int64_t count = shape_count(view.shape);
    TestOperand input = {view, ARENA_NEW(test_arena(), double, count)};
    const float *floats = test_floats(count);
    for (int64_t i = 0; i < count; i++)
        input.values[i] = view.dtype == DTYPE_F32   ? floats[i]
                          : view.dtype == DTYPE_I64 ? truncf(9.9F * floats[i])
                                                    : (float)(floats[i] < 0);
    return input;
}

TestOperand test_output(View view) {
    return (TestOperand){view, .expected = ARENA_NEW(test_arena(), double, shape_count(view.shape))};
}

double test_largest(const TestOperand *output) {
    double largest = 0;
    for (int64_t i = 0, count = shape_count(output->view.shape); i < count; i++)
        if (isfinite(output->expected[i])) largest = fmax(largest, fabs(output->expected[i]));
    return largest;
}

View test_view(DType dtype, Shape shape, Layout layout) {
    AxisOrder order = order_row_major();
    int last = (int)shape.rank - 1;
    if (layout == LAYOUT_LAST_TWO_SWAPPED && last > 0) {
        order.axes[last] = last - 1;
        order.axes[last - 1] = last;
    }
    View view = view_dense(dtype, shape, order);
    for (int i = 0; i <= last; i++) view.strides[i] *= layout == LAYOUT_GAPS ? 2 : layout == LAYOUT_BACKWARD ? -1 : 1;
    return view;
}

static Device *devices[MOST_SETS][MOST_THREADS];

static void destroy_devices(void) {
    for (int set = 0; set < MOST_SETS; set++)
        for (int i = 0; i < MOST_THREADS; i++) device_destroy(devices[set][i]);
}

// A test's cases share devices, so that most of them meet used scratch.
static Device *device_for(int set, const char *name, int threads) {
    static bool registered;
    if (!registered) registered = !atexit(destroy_devices);
    if (!devices[set][threads - 1]) assert_ok(cpu_device_create(threads, name, &devices[set][threads - 1]));
    return devices[set][threads - 1];
}

// An operand's memory, in which all that is no element is NaN.
typedef struct Image {
    char *bytes;
    size_t size;
    int64_t *places; // of the elements, in bytes
    int64_t origin;  // of the first
} Image;

static Image image_of(const TestOperand *operand) {
    const View *view = &operand->view;
    int64_t count = shape_count(view->shape), item = dtype_size(view->dtype), highest = 0;
    Image image = {.places = allocate((size_t)count, sizeof(int64_t))};
    for (int axis = 0; axis < view->shape.rank && count; axis++) {
        int64_t reach = (view->shape.dims[axis] - 1) * view->strides[axis] * item;
        image.origin += max64(-reach, 0);
        highest += max64(reach, 0);
    }
    image.size = count ? (size_t)(image.origin + highest + item) : 0;
    image.bytes = memset(allocate(image.size, 1), 0xFF, image.size);
    for (int64_t i = 0; i < count; i++) {
        image.places[i] = image.origin;
        for (int64_t axis = view->shape.rank - 1, rest = i; axis >= 0; rest /= view->shape.dims[axis--])
            image.places[i] += rest % view->shape.dims[axis] * view->strides[axis] * item;
        if (operand->values)
            dtype_convert(image.bytes + image.places[i], view->dtype, &operand->values[i], DTYPE_F64, 1);
    }
    return image;
}

typedef struct Trial {
    const KernelCase *test;
    const char *row;
    Kernel kernel;
    int count;
    Image images[MOST_OPERANDS];
} Trial;

static int owner_of(const Trial *trial, int index) {
    const TestOperand *base = trial->test->operands[index].lies_on;
    return base ? (int)(base - trial->test->operands) : index;
}

static void expect_fault(const Trial *trial, Device *device) {
    Error *error = device_take_fault(device);
    if (trial->test->fault)
        expect_refusal(error, trial->test->fault);
    else
        assert_ok(error);
}

static void launch_once(const Trial *trial, Device *device, void *prepared, char **blocks) {
    DevicePointer operands[MOST_OPERANDS];
    for (int i = 0; i < trial->count; i++) {
        memcpy(blocks[i], trial->images[i].bytes, trial->images[i].size);
        operands[i] = device_at(device->ops->borrow(device, blocks[owner_of(trial, i)]), trial->images[i].origin);
    }
    device->ops->launch(device, prepared, operands, "test");
    expect_fault(trial, device);
}

// One thread gets blocks of the exact size, for the sanitizer. More threads get guard bytes after each, since it does
// not see masked stores. The most threads launch twice, in case a launch spoils what was prepared.
static char **launch(const Trial *trial, int set, const char *name, int threads) {
    Device *device = device_for(set, name, threads);
    size_t margin = threads > 1 ? CACHE_LINE : 0;
    char **blocks = ARENA_NEW(test_arena(), char *, trial->count);
    for (int i = 0; i < trial->count; i++) {
        blocks[i] = allocate(trial->images[i].size + margin, 1);
        memset(blocks[i] + trial->images[i].size, 0xFF, margin);
    }
    void *prepared = NULL;
    assert_ok(device->ops->prepare(device, &trial->kernel, &prepared));
    if (trial->test->inspect && set != REFERENCE_SET) trial->test->inspect(trial->test, prepared, trial->row);
    launch_once(trial, device, prepared, blocks);
    if (threads == MOST_THREADS) launch_once(trial, device, prepared, blocks);
    for (int i = 0; i < trial->count; i++)
        for (size_t at = trial->images[i].size; at < trial->images[i].size + margin; at++)
            if (blocks[i][at] != (char)0xFF) cr_assert_fail("%s: operand %d is overrun", trial->row, i);
    return blocks;
}

static bool is_near(const KernelCase *test, double got, double expected) {
    if (test->only_bits) return true;
    if (!isfinite(expected)) return isnan(expected) ? isnan(got) : got == expected;
    return fabs(got - expected) <= test->tolerance * fmax(test->scale, fabs(expected));
}

// Puts back what the elements held before, so that any other change is left to be seen.
static void check_and_undo(const Trial *trial, int index, char **blocks, const char *set) {
    const TestOperand *operand = &trial->test->operands[index];
    const Image *image = &trial->images[owner_of(trial, index)];
    char *block = blocks[owner_of(trial, index)];
    bool reported = false;
    for (int64_t i = 0, count = shape_count(operand->view.shape); i < count; i++) {
        double got;
        dtype_convert(&got, DTYPE_F64, block + image->places[i], operand->view.dtype, 1);
        memcpy(block + image->places[i], image->bytes + image->places[i], (size_t)dtype_size(operand->view.dtype));
        if (reported || is_near(trial->test, got, operand->expected[i])) continue;
        cr_expect_fail("%s on %s: element %ld of operand %d is %.9g, not %.9g", trial->row, set, (long)i, index, got,
                       operand->expected[i]);
        reported = true;
    }
}

static double element_at(const char *block, size_t at, DType dtype) {
    double value;
    dtype_convert(&value, DTYPE_F64, block + at, dtype, 1);
    return value;
}

// The bits of a NaN differ from one CPU to another, and are no part of the arithmetic.
static void compare_with_reference(const Trial *trial, int index, const char *block, const char *reference,
                                   const char *set) {
    const Image *image = &trial->images[index];
    if (!memcmp(block, reference, image->size)) return;
    DType dtype = trial->test->operands[index].view.dtype;
    size_t item = (size_t)dtype_size(dtype);
    for (size_t at = 0; at < image->size; at += item) {
        double got = element_at(block, at, dtype), expected = element_at(reference, at, dtype);
        if (!memcmp(block + at, reference + at, item) || (isnan(got) && isnan(expected))) continue;
        cr_expect_fail("%s on %s: element %zu of operand %d is %a, and the reference's %a", trial->row, set, at / item,
                       index, got, expected);
        return;
    }
}

// `reference` is what the reference kernel left in the operands.
static void check_on(const Trial *trial, int set, const char *name, char **reference) {
    char **blocks = launch(trial, set, name, 1);
    // A CPU's own instructions for bfloat16 are outside the arithmetic.
    if (!strcmp(trial->test->name, "MatMulBf16") && device_for(set, name, 1)->multiplies_bf16) reference = NULL;
    for (int i = 0; i < trial->count && reference; i++) compare_with_reference(trial, i, blocks[i], reference[i], name);
    for (int threads = 2; threads <= MOST_THREADS; threads++) {
        char **others = launch(trial, set, name, threads);
        for (int i = 0; i < trial->count; i++) {
            if (trial->test->only_bits && reference) // where NaNs of many kinds meet, any of them may come out
                compare_with_reference(trial, i, others[i], reference[i], name);
            else if (memcmp(blocks[i], others[i], trial->images[i].size) != 0)
                cr_expect_fail("%s on %s: operand %d differs on %d threads", trial->row, name, i, threads);
            free(others[i]);
        }
    }
    for (int i = 0; i < trial->count; i++)
        if (trial->test->operands[i].expected) check_and_undo(trial, i, blocks, name);
    for (int i = 0; i < trial->count; i++) {
        cr_expect(!memcmp(blocks[i], trial->images[i].bytes, trial->images[i].size),
                  "%s on %s: a stray write to operand %d", trial->row, name, i);
        free(blocks[i]);
    }
}

// With no margin, a buffer has the exact size, for a checker of bounds. With one, there are guard bytes on both sides.
static void check_on_gpu(const Trial *trial, Device *gpu, int64_t margin, char **reference) {
    void *prepared = NULL;
    assert_ok(gpu->ops->prepare(gpu, &trial->kernel, &prepared));
    DevicePointer buffers[MOST_OPERANDS], operands[MOST_OPERANDS];
    char *blocks[MOST_OPERANDS];
    for (int i = 0; i < trial->count; i++) {
        const Image *image = &trial->images[i];
        int64_t bytes = (int64_t)image->size + 2 * margin;
        blocks[i] = memset(allocate((size_t)bytes, 1), 0xFF, (size_t)bytes);
        memcpy(blocks[i] + margin, image->bytes, image->size);
        assert_ok(device_reserve(gpu, bytes, &buffers[i]));
        device_upload(gpu, buffers[i], blocks[i], bytes);
        operands[i] = device_at(buffers[owner_of(trial, i)], margin + image->origin);
    }
    gpu->ops->launch(gpu, prepared, operands, "test");
    for (int i = 0; i < trial->count; i++) {
        size_t size = trial->images[i].size;
        device_read(gpu, blocks[i], buffers[i], (int64_t)size + 2 * margin);
        if (!test_gpu_is_simulated())
            compare_with_reference(trial, i, blocks[i] + margin, reference[i], gpu->description);
        for (int64_t at = 0; at < margin; at++)
            if (blocks[i][at] != (char)0xFF || blocks[i][(size_t)(margin + at) + size] != (char)0xFF)
                cr_assert_fail("%s on %s: operand %d is overrun", trial->row, gpu->description, i);
        free(blocks[i]);
    }
    expect_fault(trial, gpu);
}

// Other values would take the same ways through the code.
static bool suits_simulation(const Trial *trial) {
    enum { MOST_CASES = 12, MOST_BYTES = 48 << 10 };
    static int cases;
    size_t bytes = 0;
    for (int i = 0; i < trial->count; i++) bytes += trial->images[i].size;
    return !trial->test->only_bits && bytes <= MOST_BYTES && cases++ < MOST_CASES;
}

static void check_on_gpu_both_ways(const Trial *trial, char **reference) {
    enum { SPOILS_WIDE_LOADS = 72, ONE_IN = 6 };
    static int cases;
    if (trial->test->is_one_of_many && !getenv("TUTTI_TEST_GPU") && cases++ % ONE_IN) return;
    expect_cuda_compiles(&trial->kernel, /* is_strained = */ false);
    expect_cuda_compiles(&trial->kernel, /* is_strained = */ true);
    if (!test_gpu(/* is_strained = */ false) || (test_gpu_is_simulated() && !suits_simulation(trial))) return;
    check_on_gpu(trial, test_gpu(/* is_strained = */ false), 0, reference);
    check_on_gpu(trial, test_gpu(/* is_strained = */ true), SPOILS_WIDE_LOADS, reference);
}

void expect_kernel(const KernelCase *test, const char *row, ...) {
    Text label = {0};
    va_list arguments;
    va_start(arguments, row);
    text_add(&label, "%s, ", test->name);
    text_add_list(&label, row, arguments);
    va_end(arguments);
    View views[MOST_OPERANDS];
    Trial trial = {test,
                   label.chars,
                   {test->name, test->params, test->input_count, test->output_count, views},
                   test->input_count + test->output_count};
    cr_assert_leq(trial.count, MOST_OPERANDS);
    for (int i = 0; i < trial.count; i++) {
        views[i] = test->operands[i].view;
        trial.images[i] = image_of(&test->operands[i]);
    }
    bool usable = false;
    const char *name = NULL;
    char **reference = launch(&trial, REFERENCE_SET, "reference", 1);
    for (int set = REFERENCE_SET + 1; (name = cpu_instruction_set(set, &usable)); set++)
        if (usable) check_on(&trial, set, name, reference);
    check_on_gpu_both_ways(&trial, reference);
    for (int i = 0; i < trial.count; i++) {
        free(reference[i]);
        free(trial.images[i].bytes);
        free(trial.images[i].places);
    }
    text_free(&label);
}
