// Calling libhdf5: one thread at a time, with errors as values and with no locks on files.
#include <pthread.h>
#include <string.h>

#include "orchestrator/data/hdf5_parts.h"

// Not every build of the library is thread-safe.
static pthread_mutex_t library = PTHREAD_MUTEX_INITIALIZER;
// A program that calls tutti may use HDF5 too, so its error printing is only put aside.
static H5E_auto2_t callers_printer;
static void *callers_stream;

void hdf5_enter(void) {
    pthread_mutex_lock(&library);
    H5Eget_auto2(H5E_DEFAULT, &callers_printer, &callers_stream);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
}

void hdf5_leave(void) {
    H5Eclear2(H5E_DEFAULT);
    H5Eset_auto2(H5E_DEFAULT, callers_printer, callers_stream);
    pthread_mutex_unlock(&library);
}

// Keeps the innermost reason, passing over those of the search for a plug-in, which hide the filter's name.
static herr_t keep_reason(unsigned depth __attribute__((unused)), const H5E_error2_t *entry, void *text) {
    if (!((Text *)text)->length && entry->desc && entry->maj_num != H5E_PLUGIN) text_add(text, "%.200s", entry->desc);
    return 0;
}

static const char *advice_for(const char *reason) {
    static const struct {
        const char *words, *advice;
    } known[] = {
        {"is not registered", "; set HDF5_PLUGIN_PATH to a folder with that filter, or write it again with gzip"},
        {"already open for write", "; wait until the program that writes it has closed it"},
        {"unable to lock", "; set HDF5_USE_FILE_LOCKING=FALSE"},
        {"truncated", "; it is cut short, so fetch it again"},
        {"version", "; it is damaged, or it needs a newer libhdf5"},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strstr(reason, known[i].words)) return known[i].advice;
    return "";
}

Error *hdf5_error(const char *path) {
    Text reason = {0};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_reason, &reason);
    Error *error =
        error_input("%s cannot be read as HDF5 (%s)%s", path, text_chars(&reason), advice_for(text_chars(&reason)));
    text_free(&reason);
    return error;
}

// Many clusters' file systems have no locks, and a lock would shut out a file that a notebook has open. A file that
// really changes is noticed without one: see watch.h.
static void forgo_locks(hid_t file_access __attribute__((unused))) {
#if H5_VERSION_GE(1, 10, 7) && !(H5_VERS_MINOR == 12 && H5_VERS_RELEASE == 0)
    H5Pset_file_locking(file_access, false, true);
#endif
}

Error *hdf5_open_file(const char *path, hid_t *file) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    forgo_locks(access);
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    Error *error = *file < 0 ? hdf5_error(path) : NULL;
    if (error) *file = H5Fopen(path, H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access); // its writer may allow readers
    H5Pclose(access);
    if (*file < 0) return error;
    error_free(error);
    return NULL;
}

#define UNUSED __attribute__((unused))
static herr_t before_external_link(const char *parent UNUSED, const char *group UNUSED, const char *file UNUSED,
                                   const char *object UNUSED, unsigned *flags UNUSED, hid_t file_access,
                                   void *context UNUSED) {
    forgo_locks(file_access);
    return 0;
}

// Not H5Pset_elink_fapl, with which HDF5 1.10 crashes at exit if a data set has failed to open.
hid_t hdf5_data_access(void) {
    hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_elink_cb(access, before_external_link, NULL);
    return access;
}

const char *hdf5_holder(Arena *arena, hid_t object) {
    size_t bytes = (size_t)max64(H5Fget_name(object, NULL, 0), 0) + 1;
    char *path = arena_allocate(arena, bytes);
    H5Fget_name(object, path, bytes);
    return path;
}
