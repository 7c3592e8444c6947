// Chooses the device.
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/deferring/deferring.h"

Error *host_device_create(int threads, Device **device) {
    return cpu_device_create(threads, getenv("TUTTI_INSTRUCTION_SET"), device);
}

Error *device_create(int threads, Device **device) {
    TRY(host_device_create(threads, device));
#ifdef HAVE_DEFERRING_DEVICE
    const char *name = getenv("TUTTI_DEVICE");
    if (name && !strcmp(name, "deferring")) *device = deferring_device_around(*device);
#endif
    return NULL;
}
