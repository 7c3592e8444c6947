#include "orchestrator/plan/pace.h"

#include "base/clock.h"
#include "runtime/device.h"

static Error *time_product(Device *device, double *flops_per_second) {
    enum { SIDE = 512, OPERANDS = 3 };
    static const double MEASURING_SECONDS = 0.05;
    const View matrix = view_row_major(DTYPE_F32, SHAPE(SIDE, SIDE)), views[OPERANDS] = {matrix, matrix, matrix};
    DevicePointer operands[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        TRY(device_reserve(device, view_bytes(&matrix), &operands[i]));
        device_fill(device, operands[i], 1, (int64_t)SIDE * SIDE);
    }
    const Kernel kernel = {.name = "MatMul", .input_count = 2, .output_count = 1, .views = views};
    void *prepared;
    TRY(device->ops->prepare(device, &kernel, &prepared));
    device->ops->launch(device, prepared, operands, kernel.name); // warms the caches
    device_finish(device);
    const double start = clock_seconds();
    int products = 0;
    do {
        device->ops->launch(device, prepared, operands, kernel.name);
        device_finish(device);
        products++;
    } while (clock_seconds() - start < MEASURING_SECONDS);
    *flops_per_second = 2.0 * SIDE * SIDE * SIDE * products / (clock_seconds() - start);
    return NULL;
}

Error *pace_measure_flops(double *flops_per_second) {
    Device *device = NULL;
    Error *error = host_device_create(1, &device);
    if (!error) error = time_product(device, flops_per_second);
    device_destroy(device);
    return error;
}

// The compiler's time is for a core of nominal speed. Its part for memory stays, and that for arithmetic is replaced.
double pace_computing(const Stage *programs, Phase phase, double flops_per_second) {
    return programs->seconds[phase] + programs->flops[phase] * (1 / flops_per_second - 1 / NOMINAL_FLOPS_PER_SECOND);
}

double pace_sending(Traffic traffic, Link link) {
    static const struct {
        double bytes_per_second, message_seconds;
    } links[] = {[LINK_IN_HOST] = {4e9, 1e-5}, [LINK_BETWEEN_HOSTS] = {3e9, 2e-5}};
    return (double)traffic.bytes / links[link].bytes_per_second +
           (double)traffic.messages * links[link].message_seconds;
}

double pace_updating(int64_t weights) {
    static const double UPDATES_PER_SECOND = 6e8;
    return (double)weights / UPDATES_PER_SECOND;
}
