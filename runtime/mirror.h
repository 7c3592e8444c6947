// runtime/mirror.h: memory that has one side on a device and one on the host, for data that travels between them.
//
// The two sides agree only after an upload or a download. On the CPU they are the same bytes, so transfers cost
// nothing. Code must be right either way: it may neither count on a write showing on the other side, nor on the other
// side staying as it was.
#pragma once

#include "runtime/device.h"

// A pair of pointers. {0} points nowhere.
typedef struct Mirror {
    DevicePointer device;
    void *host;
} Mirror;

// Gives a device side to host memory of the caller's, which must last as long as the device uses it.
static inline Error *mirror_around(Device *device, void *host, int64_t bytes, Mirror *mirror) {
    mirror->host = host;
    if (!device->ops->borrow) return device_reserve(device, bytes, &mirror->device);
    mirror->device = device->ops->borrow(device, host);
    return NULL;
}

// Both sides start as zeros, and last as long as the device.
static inline Error *mirror_reserve(Device *device, int64_t bytes, Mirror *mirror) {
    void *host = NULL;
    TRY(device->ops->reserve_on_host(device, bytes, &host));
    return mirror_around(device, host, bytes, mirror);
}

static inline Mirror mirror_at(Mirror mirror, int64_t bytes) {
    if (!bytes) return mirror;
    return (Mirror){.device = device_at(mirror.device, bytes), .host = (char *)mirror.host + bytes};
}

static inline void mirror_upload(Device *device, Mirror mirror, int64_t bytes) {
    device_upload(device, mirror.device, mirror.host, bytes);
}

static inline void mirror_download(Device *device, Mirror mirror, int64_t bytes) {
    device_download(device, mirror.host, mirror.device, bytes);
}
