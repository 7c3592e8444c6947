// Parts are anonymous files that the other ranks open through /proc. Unlike an MPI window, that does not depend on the
// size of /dev/shm, fails without hanging, and leaves nothing behind after a crash.
#include "comm/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Offer {
    int64_t process, descriptor, bytes;
    int64_t device, inode;
} Offer;

static Error *cannot_share(void) { return error_failure("cannot share memory between ranks: %s", strerror(errno)); }

static Error *make_offer(Offer *offer, int64_t bytes) {
    struct stat status;
    *offer = (Offer){getpid(), memfd_create("tutti", MFD_CLOEXEC), max64(bytes, 1)};
    int descriptor = (int)offer->descriptor;
    if (descriptor < 0 || ftruncate(descriptor, offer->bytes) || fstat(descriptor, &status)) return cannot_share();
    offer->device = (int64_t)status.st_dev;
    offer->inode = (int64_t)status.st_ino;
    return NULL;
}

static Error *accept_offer(const Offer *offer, Pages *part) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%" PRId64 "/fd/%" PRId64, offer->process, offer->descriptor);
    if (stat(path, &status)) return cannot_share();
    if ((int64_t)status.st_dev != offer->device || (int64_t)status.st_ino != offer->inode)
        return error_failure("cannot share memory between ranks that are in different containers");
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return cannot_share();
    void *data = mmap(NULL, (size_t)offer->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    Error *error = data == MAP_FAILED ? cannot_share() : NULL;
    close(descriptor);
    if (error) return error;
    madvise(data, (size_t)offer->bytes, MADV_HUGEPAGE); // only a hint
    *part = (Pages){data, (size_t)offer->bytes};
    return NULL;
}

Error *shared_open(SharedMemory *memory, Group *local, int64_t bytes) {
    int count = group_size(local);
    *memory = (SharedMemory){count, allocate((size_t)count, sizeof(Pages))};
    if (count == 1) return pages_reserve(memory->parts, (size_t)bytes);
    Offer *offers = allocate((size_t)count, sizeof *offers), *own = &offers[group_rank(local)];
    Error *error = group_agree(local, make_offer(own, bytes));
    group_merge(local, offers, count * (int64_t)sizeof *offers);
    for (int i = 0; i < count && !error; i++) error = accept_offer(&offers[i], &memory->parts[i]);
    error = group_agree(local, error);
    if (own->descriptor >= 0) close((int)own->descriptor);
    free(offers);
    return error;
}

void shared_close(SharedMemory *memory) {
    for (int i = 0; i < memory->count; i++) pages_release(&memory->parts[i]);
    free(memory->parts);
    *memory = (SharedMemory){0};
}

// The lowest rank of `world` that this one can share memory with.
static int64_t find_host(Group *world) {
    Group *host = group_split_by_host(world);
    SharedMemory trial;
    Error *error = shared_open(&trial, host, 1);
    int64_t lowest = group_rank(world);
    if (!error) group_broadcast(host, 0, &lowest, sizeof lowest);
    error_free(error);
    shared_close(&trial);
    group_free(host);
    return lowest;
}

int count_local_replicas(Group *world, Group *group) {
    int size = group_size(group), most = size;
    if (size == 1) return 1;
    const char *limit = getenv("TUTTI_SHARING_RANKS");
    if (limit) most = (int)min64(strtol(limit, NULL, 10), size);
    int64_t *hosts = allocate((size_t)size, sizeof *hosts), *refused = allocate((size_t)size + 1, sizeof *refused);
    hosts[group_rank(group)] = find_host(world);
    group_merge(group, hosts, size * (int64_t)sizeof *hosts);
    for (int run = 2, own = group_rank(group); run <= size; run++)
        refused[run] = run > most || size % run || hosts[own] != hosts[own / run * run];
    group_merge(world, refused, (size + 1) * (int64_t)sizeof *refused);
    int local = size;
    while (refused[local]) local--;
    free(hosts);
    free(refused);
    return local;
}
