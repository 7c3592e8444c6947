// The programs that end a step, over pieces of weights that lie among padding.
#include "compiler/update.h"

#include <math.h>

#include "runtime/executor.h"
#include "tests/support/support.h"

TestSuite(update, .timeout = 60);

enum { WEIGHTS = SLOT_FIRST_NAMED, GRADIENTS, SQUARES, SLOTS };

static UpdatePiece piece_at(int64_t block, int64_t count) {
    int64_t offset = block * NORM_BLOCK * (int64_t)sizeof(float);
    return (UpdatePiece){"w",
                         count,
                         {WEIGHTS, offset},
                         {GRADIENTS, offset},
                         .settings = {SLOT_SETTINGS},
                         .params = {OPTIMIZER_SGD, .gradient_scale = 1},
                         .measured_count = count,
                         .gradient_squares = {SQUARES, block * (int64_t)sizeof(double)}};
}

Test(update, padding_between_weights_is_neither_measured_nor_written) {
    enum { COUNT = 10, ALL = 2 * NORM_BLOCK };
    static float weights[ALL], gradients[ALL];
    double squares[2];
    for (int i = 0; i < ALL; i++) gradients[i] = i % NORM_BLOCK < COUNT ? 1 : NAN;
    UpdatePrograms programs;
    UpdatePiece pieces[] = {piece_at(0, COUNT), piece_at(1, COUNT)};
    update_begin(&programs, SLOTS);
    for (int i = 0; i < COUNT_OF(pieces); i++) update_add_piece(&programs, &pieces[i]);
    Device *device;
    Executor executor;
    assert_ok(cpu_device_create(1, NULL, &device));
    assert_ok(executor_open(&executor, device, &programs.executable));
    UpdateSettings settings = {.rate = 0.5F, .clip = 1};
    executor.slots[SLOT_SETTINGS] = device->ops->borrow(device, &settings);
    executor.slots[WEIGHTS] = device->ops->borrow(device, weights);
    executor.slots[GRADIENTS] = device->ops->borrow(device, gradients);
    executor.slots[SQUARES] = device->ops->borrow(device, squares);
    executor_run(&executor, &programs.sum_squares);
    executor_run(&executor, &programs.apply);
    cr_expect(squares[0] == COUNT && squares[1] == COUNT, "%g and %g", squares[0], squares[1]);
    for (int i = 0; i < ALL; i++)
        if (weights[i] != (i % NORM_BLOCK < COUNT ? -0.5F : 0)) cr_assert_fail("element %d is %g", i, weights[i]);
    executor_close(&executor);
    device_destroy(device);
    arena_free(&programs.executable.arena);
}

Test(update, a_weight_may_exceed_four_gibibytes) {
    const int64_t half = (int64_t)1 << 32;
    UpdatePiece piece = piece_at(0, 2 * half);
    piece.measured_first = piece.measured_count = half;
    UpdatePrograms programs;
    update_begin(&programs, SLOTS);
    update_add_piece(&programs, &piece);
    const Instruction *measure = programs.sum_squares.instructions.items;
    const Instruction *apply = programs.apply.instructions.items;
    cr_expect_eq(measure->operands[0].offset, 4 * half);
    cr_expect_eq(view_bytes(&programs.executable.kernels.items[apply->kernel].views[2]), 8 * half);
    arena_free(&programs.executable.arena);
}
