// runtime/deferring/deferring.h: a device for tests, which is as strict with the host as a GPU may ever be.
//
// - It has memory of its own, which is protected except while the device works. Touching it crashes.
// - It does its work as late as it may: when the host waits, or one piece each time that the host asks how far it is.
// - It fills the target of a download with NaN at once. So a host that reads it without waiting gets wrong results.
// - It aborts if the source of an upload has changed by the time that it is read, or a transfer leaves its buffer.
//
// Only a build with tests has it. There, TUTTI_DEVICE=deferring runs a job on it.
#pragma once

#include "runtime/device.h"

// The CPU does the arithmetic, and is destroyed with the result.
Device *deferring_device_around(Device *cpu);
