#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fatal.h"

static void *or_die(void *memory) {
    if (memory) return memory;
    if (fatal_handler) fatal_handler("out of memory");
    abort();
}

void *allocate(size_t count, size_t size) { return or_die(calloc(count ? count : 1, size ? size : 1)); }

void *reallocate(void *memory, size_t bytes) { return or_die(realloc(memory, bytes ? bytes : 1)); }

Error *pages_reserve(Pages *pages, size_t bytes) {
    enum { HUGE_PAGES_FROM = 4 << 20 };
    bytes = bytes ? bytes : 1;
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return error_failure("cannot allocate %.0f MB: %s", (double)bytes / 1e6, strerror(errno));
    if (bytes >= HUGE_PAGES_FROM) madvise(data, bytes, MADV_HUGEPAGE); // only a hint
    *pages = (Pages){data, bytes};
    return NULL;
}

void pages_release(Pages *pages) {
    if (pages->data) munmap(pages->data, pages->bytes);
    *pages = (Pages){0};
}
