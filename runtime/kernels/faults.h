// runtime/kernels/faults.h: the words for bad data that a kernel meets, on any device.
#pragma once

#include <inttypes.h>

#include "base/error.h"

static inline Error *fault_of_index(int64_t index, int64_t size) {
    return error_input("index %" PRId64 " is outside an axis of %" PRId64, index, size);
}

static inline Error *fault_of_label(int64_t label, int64_t classes) {
    return error_input("label %" PRId64 " is not one of %" PRId64 " classes", label, classes);
}
