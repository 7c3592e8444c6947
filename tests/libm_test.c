// tutti takes from the C library's mathematics only what has one right answer. The last bit of its exp, sin or pow
// changes with the library's version and with the CPU. Looking at the linked program covers every layer at once.
#include <dlfcn.h>
#include <fnmatch.h>
#include <gnu/lib-names.h>
#include <string.h>

#include "tests/support/launch.h"

TestSuite(libm, .timeout = 2 * LAUNCH_SECONDS);

static bool is_exact(const char *function) {
    static const char pattern[] = "@(ceil|copysign|fabs|fe[gs]etenv|floor|fma|fmax|fmin|fmod|frexp|ilogb|ldexp|modf|"
                                  "nearbyint|nextafter|*(l)rint|*(l)round|scalbn|sqrt|trunc)?(f)";
    return !fnmatch(pattern, function, FNM_EXTMATCH);
}

// dlsym also searches the libraries that libm itself needs.
static bool is_in_libm(void *libm, const char *function) {
    Dl_info home;
    void *address = dlsym(libm, function);
    return address && dladdr(address, &home) && strstr(home.dli_fname, LIBM_SO);
}

// Each is preceded and followed by a space.
static const char *inexact_imports(const char *program) {
    Outcome imports = test_run(1, "nm --dynamic --undefined-only --portability '%s/%s'", TUTTI_BINARY_DIR, program);
    assert_status(imports, 0);
    void *libm = dlopen(LIBM_SO, RTLD_LAZY);
    cr_assert_not_null(libm);
    const char *found = "";
    char *rest = arena_format(test_arena(), "%s", imports.out);
    while (rest) {
        char *line = strsep(&rest, "\n");
        const char *function = strsep(&line, "@ ");
        if (is_in_libm(libm, function) && !is_exact(function))
            found = arena_format(test_arena(), "%s %s ", found, function);
    }
    dlclose(libm);
    return found;
}

Test(libm, tutti_links_no_inexact_function) {
    static const char *const programs[] = {"tutti", "libtutti.so"};
    for (int i = 0; i < COUNT_OF(programs); i++) {
        const char *found = inexact_imports(programs[i]);
        cr_expect_str_empty(found, "%s calls%s; use base/elementary.h or runtime/kernels/functions.h", programs[i],
                            found);
    }
}

// The tests call them, to have something to compare with.
Test(libm, inexact_functions_are_found) {
    const char *found = inexact_imports("tests/unit_tests");
    cr_expect(strstr(found, " erfc ") && strstr(found, " pow "), "%s", found);
    cr_expect(!strstr(found, " fmod ") && !strstr(found, " strlen "), "%s", found);
}
