// The deferring device must punish each mistake that it exists to catch, or the tests that run on it show nothing.
#include "runtime/deferring/deferring.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/mirror.h"
#include "tests/support/support.h"

static Device *device;
static Mirror pair; // of two floats

static void open_device(void) {
    Device *cpu = NULL;
    assert_ok(cpu_device_create(1, NULL, &cpu));
    device = deferring_device_around(cpu);
    assert_ok(mirror_reserve(device, float_bytes(2), &pair));
}

static void close_device(void) { device_destroy(device); }

static void silence_errors(void) { cr_assert_not_null(freopen("/dev/null", "w", stderr)); }

TestSuite(deferring, .init = open_device, .fini = close_device, .timeout = 60);

Test(deferring, a_download_arrives_only_when_the_host_waits) {
    float *values = pair.host;
    device_fill(device, pair.device, 3, 2);
    device_add(device, pair.device, device_at(pair.device, float_bytes(1)), 1);
    DeviceMark added = device_mark(device);
    mirror_download(device, pair, float_bytes(2));
    device_wait(device, added);
    cr_expect(isnan(values[0]) && isnan(values[1]));
    device_finish(device);
    cr_expect(values[0] == 6 && values[1] == 3);
}

Test(deferring, the_sides_of_a_mirror_are_apart) {
    float *values = pair.host, seen = -1;
    values[0] = 5;
    device_read(device, &seen, pair.device, sizeof seen);
    cr_expect_eq(seen, 0);
    mirror_upload(device, pair, sizeof seen);
    device_read(device, &seen, pair.device, sizeof seen);
    cr_expect_eq(seen, 5);
}

Test(deferring, asking_moves_it_on_by_one_piece_of_work) {
    device_fill(device, pair.device, 1, 2);
    device_fill(device, pair.device, 2, 2);
    DeviceMark end = device_mark(device);
    cr_expect_not(device_has_reached(device, end));
    cr_expect_not(device_has_reached(device, end));
    cr_expect(device_has_reached(device, end));
}

// A system call reports a protected page as an error, where touching it would crash.
static bool is_readable(void *address) {
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    bool was_read = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return was_read;
}

Test(deferring, its_memory_is_closed_to_the_host) {
    device_fill(device, pair.device, 1, 2);
    device_finish(device);
    const Pages *pages = (const Pages *)pair.device.buffer; // a buffer's first member
    cr_expect(is_readable(pair.host));
    cr_expect_not(is_readable(pages->data));
}

Test(deferring, changing_the_source_of_an_upload_aborts, .signal = SIGABRT) {
    silence_errors();
    mirror_upload(device, pair, float_bytes(2));
    *(float *)pair.host = 1;
    device_finish(device);
}

Test(deferring, leaving_a_buffer_aborts, .signal = SIGABRT) {
    silence_errors();
    device_fill(device, pair.device, 0, 3);
}
