#include "runtime/gpu/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/fatal.h"

void driver_lose(const Driver *driver, const char *call, const char *reason) {
    Error *error = error_failure("GPU %d (%s) failed in %s: %s; start again with --resume, from the last checkpoint",
                                 driver->index, driver->name, call, reason);
    if (fatal_handler) fatal_handler(error->message);
    abort();
}

// A library stays loaded, since its threads may outlive any one device.
Error *library_load(const char *file, const char *const *names, void *functions) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) return error_input("%s", dlerror());
    for (int i = 0; names[i]; i++) {
        void *function = dlsym(library, names[i]);
        if (!function) return error_input("%s is too old, since it lacks %s", file, names[i]);
        memcpy((void **)functions + i, &function, sizeof function);
    }
    return NULL;
}
