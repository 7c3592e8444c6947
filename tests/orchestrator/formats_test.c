// The binary formats: .npy's rarer layouts, IDX and .npz, and those that are only named.
#include <string.h>
#include <zip.h>
#include <zlib.h>

#include "tests/support/data_files.h"

TestSuite(formats, .timeout = 60);

static const char *gzip_file(const char *name, const void *data, size_t bytes) {
    gzFile file = gzopen(test_path(name), "wb");
    cr_assert(file && gzwrite(file, data, (unsigned)bytes) == (int)bytes && gzclose(file) == Z_OK);
    return test_path(name);
}

Test(formats, fortran_order) {
    enum { ROWS = 3000 };
    static float stored[3][2][ROWS];
    for (int i = 0; i < 6 * ROWS; i++) stored[i % 3][i / 3 % 2][i / 6] = (float)i;
    const char *dictionary = "{'descr':'<f4','fortran_order':True,'shape':(3000,2,3)}";
    StreamSpec spec = {.files = {test_npy_file("x.npy", dictionary, stored, sizeof stored)}};
    expect_stream(spec, test_counting(6 * ROWS, 0), 6 * ROWS);
}

Test(formats, idx) {
    const uint8_t shorts[] = {0, 0, 0x0B, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 1, 0, 0xFF, 0xFE, 0, 4};
    const uint8_t huge[] = {0, 0, 0x08, 2, 0x7F, 0, 0, 0, 0, 1, 0, 0};
    const char *plain = test_file("a-idx2", shorts, sizeof shorts), *packed = gzip_file("b.gz", shorts, sizeof shorts);
    expect_stream((StreamSpec){.files = {plain}}, (float[]){1, 256, -2, 4}, 4);
    expect_stream((StreamSpec){.files = {packed}}, (float[]){1, 256, -2, 4}, 4);
    const char *const refused[][2] = {
        {test_cut_copy(plain, 1), "takes 8 bytes, and it holds 7"},
        {test_cut_copy(packed, 3), "cut short"},
        {gzip_file("short.gz", shorts, sizeof shorts - 2), "takes 8 bytes, and it holds 6"},
        {gzip_file("header.gz", shorts, 6), "inside its header"},
        {gzip_file("huge.gz", huge, sizeof huge), "limit"},
        {gzip_file("text.gz", "some text", 9), "not an IDX file"},
    };
    for (int i = 0; i < COUNT_OF(refused); i++)
        expect_refusal(stream_error((StreamSpec){.files = {refused[i][0]}}), refused[i][0], refused[i][1]);
}

Test(formats, strangers_are_named) {
    static const char *const cases[][3] = {
        {"a.txt", "Once upon a time", "`window`"},
        {"a.npy", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"a.nc", "CDF\1", "nccopy"},
        {"a.npz", "nothing", "numpy.savez"},
        {"a.h5", "nothing", "HDF5"},
        {"a.csv", "", "empty"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(stream_error((StreamSpec){.files = {test_text_file(cases[i][0], cases[i][1])}}), cases[i][0],
                       cases[i][2]);
    expect_refusal(stream_error((StreamSpec){.files = {test_counting_file("b.npy", DTYPE_F32, (Shape){0}, 0)}}),
                   "single number");
}

enum { NPZ_VALUES = 60000 };

// Array i counts up from i.
static const char *npz_file(const char *name, int method, const char *const *members, int count) {
    zip_t *zip = zip_open(test_path(name), ZIP_CREATE | ZIP_TRUNCATE, NULL);
    for (int i = 0; i < count; i++) {
        const char *array = test_counting_file(members[i], DTYPE_F32, SHAPE(NPZ_VALUES / 100, 100), i);
        cr_assert_eq(zip_file_add(zip, members[i], zip_source_file(zip, array, 0, 0), 0), i);
        cr_assert_not(zip_set_file_compression(zip, (zip_uint64_t)i, method, method == ZIP_CM_DEFLATE));
    }
    cr_assert_not(zip_close(zip));
    return test_path(name);
}

Test(formats, npz) {
    const char *const members[] = {"other.npy", "x.npy"};
    for (int method = ZIP_CM_STORE; method <= ZIP_CM_DEFLATE; method += ZIP_CM_DEFLATE) {
        const char *two = npz_file("two.npz", method, members, 2), *one = npz_file("ONE.NPZ", method, members, 1);
        expect_stream((StreamSpec){.files = {two}}, test_counting(NPZ_VALUES, 1), NPZ_VALUES);
        expect_stream((StreamSpec){.files = {two}, .key = "other"}, test_counting(NPZ_VALUES, 0), NPZ_VALUES);
        expect_stream((StreamSpec){.files = {one}}, test_counting(NPZ_VALUES, 0), NPZ_VALUES);
        expect_refusal(stream_error((StreamSpec){.files = {one}, .key = "z"}), "ONE.NPZ", "\"z\"", "\"other\"");
        expect_refusal(stream_error((StreamSpec){"y", {two}}), "two.npz", "`key`", "\"other\", \"x\"");
        expect_refusal(stream_error((StreamSpec){.files = {test_cut_copy(two, 30)}}), "cut-two.npz");
    }
}

Test(formats, an_input_that_falls_back_on_the_targets_array_is_named) {
    static const struct {
        const char *member, *stream, *key;
        bool is_named;
    } rows[] = {
        {"label.npy", "x", NULL, true},
        {"label.npy", "x", "label", false},
        {"label.npy", "label", NULL, false},
        {"x.npy", "label", NULL, false}, // an autoencoder
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *file = npz_file("one.npz", ZIP_CM_STORE, &rows[i].member, 1);
        Job *job = TEST_JOB({.name = rows[i].stream, .files = {file}, .key = rows[i].key});
        LIST_PUSH(test_arena(), job->loss.terms, (LossSpec){.target = "label"});
        Samples samples;
        cr_assert_null(test_read_stream(job, SPLIT_TRAIN, 0, NULL, &samples));
        cr_expect_eq(strstr(samples.warnings, "target_as_input") != NULL, rows[i].is_named, "row %d", i);
    }
}

Test(formats, a_flipped_bit_in_an_npz) {
    for (int method = ZIP_CM_STORE; method <= ZIP_CM_DEFLATE; method += ZIP_CM_DEFLATE) {
        size_t bytes;
        char *damaged = test_read(npz_file("a.npz", method, (const char *[]){"x.npy"}, 1), &bytes);
        damaged[bytes / 4 * 3] ^= 1;
        expect_refusal(stream_error((StreamSpec){.files = {test_file("damaged.npz", damaged, bytes)}}), "damaged.npz",
                       method == ZIP_CM_STORE ? "CRC" : NULL);
    }
}

#define BYTES(literal) literal, sizeof(literal) - 1

Test(formats, other_programs_files_are_named_whatever_the_stream_expects) {
    static const struct {
        const char *name, *start;
        size_t bytes;
        const char *words;
    } cases[] = {
        {"a.parquet", BYTES("PAR1\x15\x04"), "Parquet"},
        {"a.feather", BYTES("ARROW1\0\0"), "Feather"},
        {"a.arrow", BYTES("\xFF\xFF\xFF\xFF\x10\x01"), "Arrow"},
        {"a.mat", BYTES("MATLAB 5.0 MAT-file, Platform: posix"), "MATLAB v5"},
        {"a.pkl", BYTES("\x80\x04\x95"), "pickle"},
        {"a.pt", BYTES("PK\3\4\0\0\x08\x08"), "PyTorch"},
        {"a.bin",
         BYTES("PK\3\4\0\0\x08\x08"
               "a/data.pkl"),
         "PyTorch"},
        {"old.pth", BYTES("\x80\x02\x8A\x0A\x6C\xFC\x9C"), "PyTorch"},
        {"a.XLSX", BYTES("PK\3\4\x14\0"), "Excel"},
        {"a.xls", BYTES("\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1"), "Excel"},
        {"a.nc", BYTES("CDF\2\0"), "classic NetCDF"},
        {"a.zst", BYTES("\x28\xB5\x2F\xFD\x04"), "Zstandard"},
        {"a.db", BYTES("SQLite format 3\0\x10"), "SQLite"},
        {"train-00000-of-00016", BYTES("\x18\0\0\0\0\0\0\0\xA3\x7F\x4B\x22"), "TFRecord"},
        {"a.csv", BYTES("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = test_file(cases[i].name, cases[i].start, cases[i].bytes);
        const StreamSpec specs[] = {{.files = {path}},
                                    {.files = {path}, .columns = {(const char *[]){"a"}, 1}},
                                    {.files = {path}, .window = 1, .token_dtype = DTYPE_U8}};
        for (int j = 0; j < COUNT_OF(specs); j++) expect_refusal(stream_error(specs[j]), cases[i].name, cases[i].words);
    }
}

Test(formats, a_table_or_tokens_may_start_like_another_format) {
    StreamSpec table = {.files = {test_text_file("a.txt", "PAR1,CDF\n1,2\n")}, .columns = {(const char *[]){"CDF"}, 1}};
    expect_stream(table, (float[]){2}, 1);
    StreamSpec tokens = {.files = {test_file("a.bin", "\x80\x04", 2)}, .window = 2, .token_dtype = DTYPE_U8};
    expect_stream(tokens, (float[]){128, 4}, 2);
    tokens.files[SPLIT_TRAIN] = test_file("a.zip", "PK\3\4", 4);
    expect_refusal(stream_error(tokens), "a.zip", "unzip");
}
