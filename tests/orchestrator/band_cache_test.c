// How often shuffled reads unpack a chunk. A filter counts that for HDF5, and the kernel's notices of opened files for
// Zarr.
#include <hdf5.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/file.h"
#include "orchestrator/data/shuffle.h"
#include "tests/support/data_files.h"

TestSuite(band_cache, .timeout = 300);

// An array of 1.5 MiB, with two chunks in each band.
enum { ROWS = 96, COLUMNS = 4096, CHUNK_COLUMNS = COLUMNS / 2, EPOCHS = 3, COUNTING_FILTER = 300 };

static int unpacked;

static void read_shuffled(const char *path) {
    static float row[COLUMNS];
    Dataset *dataset;
    assert_ok(dataset_open(TEST_JOB({.files = {path}}), SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32, SHAPE(COLUMNS)}));
    int wrong = 0;
    for (int i = 0; i < EPOCHS * ROWS; i++) {
        int64_t sample = shuffled_sample(1, i / ROWS, ROWS, i % ROWS);
        assert_ok(dataset_read(dataset, 0, &sample, 1, row));
        for (int column = 0; column < COLUMNS; column++) wrong += row[column] != (float)(sample * COLUMNS + column);
    }
    cr_expect_eq(wrong, 0);
    dataset_close(dataset);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library chooses the parameters
static size_t count_unpacking(unsigned flags, size_t count, const unsigned *values, size_t bytes, size_t *room,
                              void **buffer) {
    (void)count, (void)values, (void)room, (void)buffer;
    if (flags & H5Z_FLAG_REVERSE) unpacked++;
    return bytes;
}

static int count_for_hdf5(int band_rows) {
    H5Z_class2_t filter = {H5Z_CLASS_T_VERS, COUNTING_FILTER, 1, 1, "counting", .filter = count_unpacking};
    hid_t file = H5Fcreate(test_path("a.h5"), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    cr_assert(H5Zregister(&filter) >= 0 &&
              H5Pset_chunk(layout, 2, (hsize_t[]){(hsize_t)band_rows, CHUNK_COLUMNS}) >= 0 &&
              H5Pset_filter(layout, COUNTING_FILTER, H5Z_FLAG_MANDATORY, 0, NULL) >= 0);
    hid_t data = H5Dcreate2(file, "x", H5T_IEEE_F32LE, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, test_counting(ROWS * COLUMNS, 0)), 0);
    cr_assert(H5Dclose(data) >= 0 && H5Pclose(layout) >= 0 && H5Sclose(space) >= 0 && H5Fclose(file) >= 0);
    unpacked = 0;
    read_shuffled(test_path("a.h5"));
    return unpacked;
}

static const char *write_zarr(int band_rows) {
    Arena *arena = test_arena();
    const char *store = arena_format(arena, "%d.zarr", band_rows);
    assert_ok(folder_create(test_path(store)));
    test_text_file(path_join(arena, store, ".zarray"),
                   arena_format(arena,
                                "{\"zarr_format\": 2, \"shape\": [%d, %d], \"chunks\": [%d, %d], \"dtype\": \"<f4\", "
                                "\"compressor\": null}",
                                ROWS, COLUMNS, band_rows, CHUNK_COLUMNS));
    float *chunk = ARENA_NEW(arena, float, (int64_t)band_rows *CHUNK_COLUMNS);
    for (int number = 0; number < 2 * ROWS / band_rows; number++) {
        int band = number / 2, half = number % 2;
        for (int i = 0; i < band_rows * CHUNK_COLUMNS; i++) {
            int row = band * band_rows + i / CHUNK_COLUMNS, column = half * CHUNK_COLUMNS + i % CHUNK_COLUMNS;
            chunk[i] = (float)(row * COLUMNS + column);
        }
        test_file(arena_format(arena, "%s/%d.%d", store, band, half), chunk,
                  sizeof *chunk * (size_t)band_rows * CHUNK_COLUMNS);
    }
    return test_path(store);
}

static int count_for_zarr(int band_rows) {
    const char *store = write_zarr(band_rows);
    int notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC), opened = 0;
    cr_assert_geq(inotify_add_watch(notices, store, IN_OPEN | IN_CLOSE), 0); // equal notices in a row would merge
    read_shuffled(store);
    enum { ROOM = 1 << 20 };
    char *events = arena_allocate(test_arena(), ROOM);
    ssize_t bytes = read(notices, events, ROOM), at = 0;
    while (at < bytes) {
        const struct inotify_event *event = (const void *)(events + at);
        if (event->mask & IN_OPEN && event->len && event->name[0] != '.') opened++;
        at += (ssize_t)(sizeof *event + event->len);
    }
    close(notices);
    return opened;
}

static void check_counts(int (*count)(int band_rows)) {
    const int bands[] = {1, 3, 32, ROWS};
    for (int i = 0; i < COUNT_OF(bands); i++) {
        int counted = count(bands[i]);
        cr_expect_eq(counted, 2 * ROWS / bands[i], "%d for bands of %d rows", counted, bands[i]);
    }
    // 1 MiB holds 64 of the rows, and the others are unpacked in every epoch. Zarr's last two rows may be in memory.
    enum { KEPT = 64, EXPECTED = 2 * (KEPT + EPOCHS * (ROWS - KEPT)) };
    setenv("TUTTI_CACHE_MB", "1", 1);
    int partly = count(1), in_bands = count(4);
    cr_expect(partly <= EXPECTED && partly >= EXPECTED - 4 * EPOCHS, "%d", partly);
    cr_expect_leq(in_bands, 2 * (KEPT / 4 + EPOCHS * (ROWS - KEPT)));
    setenv("TUTTI_CACHE_MB", "0", 1);
    cr_expect_geq(count(1), 2 * EPOCHS * (ROWS - 2));
}

Test(band_cache, hdf5_chunks_are_unpacked_once) { check_counts(count_for_hdf5); }
Test(band_cache, zarr_chunks_are_unpacked_once) { check_counts(count_for_zarr); }

Test(band_cache, reads_go_on_without_a_temporary_folder) {
    const char *store = write_zarr(1);
    setenv("TMPDIR", test_path("absent"), 1);
    read_shuffled(store);
}

Test(band_cache, a_wrong_budget_is_refused) {
    const char *store = write_zarr(ROWS), *const budgets[] = {"2GB", "-1", "60001"};
    for (int i = 0; i < COUNT_OF(budgets); i++) {
        setenv("TUTTI_CACHE_MB", budgets[i], 1);
        expect_refusal(stream_error((StreamSpec){.files = {store}}), "TUTTI_CACHE_MB", budgets[i]);
    }
}
