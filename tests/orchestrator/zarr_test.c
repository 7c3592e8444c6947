// Zarr: stores that zarr-python and xarray wrote (tests/fixtures/zarr_stores.py), and ones that are wrong or damaged.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "tests/support/data_files.h"

TestSuite(zarr, .timeout = 300);

enum { STORE_VALUES = 7 * 3 * 5, STORE_FILL = 120 };

static const char *file_in_folder(const char *name, const void *data, size_t bytes) {
    assert_ok(folder_create(path_folder(test_arena(), test_path(name))));
    return test_file(name, data, bytes);
}

// Those files whose names start so.
static void unpack(const char *start) {
    zip_t *archive = zip_open(TUTTI_SOURCE_DIR "/tests/fixtures/zarr_stores.zip", ZIP_RDONLY, NULL);
    cr_assert_not_null(archive);
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        const char *name = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (strncmp(name, start, strlen(start)) != 0) continue;
        char data[1 << 14];
        zip_file_t *member = zip_fopen_index(archive, (zip_uint64_t)i, 0);
        file_in_folder(name, data, (size_t)zip_fread(member, data, sizeof data));
        zip_fclose(member);
    }
    zip_discard(archive);
}

static float *stored_values(void) {
    float *values = test_counting(STORE_VALUES, 0);
    for (int i = 0; i < STORE_VALUES; i++) {
        int row = i / 15, column = i / 5 % 3;
        if (row >= 4 || (row >= 2 && column < 2)) values[i] = STORE_FILL;
    }
    return values;
}

static StreamSpec stream_of(const char *name, const char *key) {
    return (StreamSpec){.files = {test_path(name)}, .key = key};
}

Test(zarr, what_zarr_python_writes) {
    static const char *const arrays[][2] = {
        {"v2.zarr", "group/raw"},          {"v2.zarr", "group/zstd"},          {"v2.zarr/", "/group/zlib_big"},
        {"v2.zarr", "group/gzip_fortran"}, {"v2.zarr", "group/blosc_nested"},  {"v2.zarr/group", "blosc_bits"},
        {"v2.zarr", "group/filters"},      {"v2.zarr/group/by_row", NULL},     {"v3.zarr", "group/zstd"},
        {"v3.zarr", "group/gzip_big"},     {"v3.zarr", "group/blosc_dots"},    {"v3.zarr/group/turned/", NULL},
        {"v3.zarr", "group/shards"},       {"v3.zarr", "group/shards_turned"}, {"v3.zarr", "group/turned_shards"},
        {"v3.zarr", "group/bare_shards"}};
    unpack("v");
    for (int i = 0; i < COUNT_OF(arrays); i++) {
        unsetenv("TUTTI_CACHE_MB");
        expect_stream(stream_of(arrays[i][0], arrays[i][1]), stored_values(), STORE_VALUES);
        setenv("TUTTI_CACHE_MB", "0", 1); // so that reads start and end inside chunks
        expect_stream(stream_of(arrays[i][0], arrays[i][1]), stored_values(), STORE_VALUES);
    }
    float twice[2 * STORE_VALUES];
    for (int i = 0; i < 2 * STORE_VALUES; i++) twice[i] = stored_values()[i % STORE_VALUES];
    expect_stream(stream_of("v?.zarr/", "group/zstd"), twice, COUNT_OF(twice));
    expect_refusal(stream_error(stream_of("v2.zarr", "group/delta")), "delta/.zarray", "codec \"delta\"");
    expect_refusal(stream_error(stream_of("v2.zarr", "group/lzma")), "codec \"lzma\"");
    expect_refusal(stream_error(stream_of("v2.zarr", "group")), "no array \"group\"", "\"group/raw\"");
    expect_refusal(stream_error(stream_of("v3.zarr", NULL)), "no array \"x\"", "\"group/shards\"");
    expect_refusal(stream_error(stream_of("v3.zarr", "../v2.zarr/group/raw")), "no array");
    expect_refusal(stream_error(stream_of("v3.zarr/group/zstd", "other")), "one array", "`key`");
    expect_refusal(stream_error(stream_of("v3.zarr/group/zstd/c", NULL)), "is a folder", "Zarr");
}

Test(zarr, what_xarray_writes) {
    unpack("xarray");
    float *field = stored_values();
    for (int i = 0; i < STORE_VALUES; i++) field[i] = field[i] / 2 + 270;
    const char *const stores[] = {"xarray2.zarr", "xarray3.zarr"};
    for (int i = 0; i < COUNT_OF(stores); i++) {
        expect_stream(stream_of(stores[i], "plain"), field, STORE_VALUES);
        expect_stream(stream_of(stores[i], "packed"), field, STORE_VALUES);
        expect_refusal(stream_error(stream_of(stores[i], "packed_gap")), "sample 2", "-999", "missing");
        expect_refusal(stream_error(stream_of(stores[i], "float_gap")), "sample 2", "e+30", "missing");
    }
}

// A store of one array, with no chunks. Later fields replace earlier ones, and ' stands for ".
static StreamSpec array_with(int version, const char *fields) {
    static const char *const usual[] = {
        [2] = "'zarr_format':2,'shape':[2,2],'chunks':[1,2],'dtype':'<f4','compressor':null,'fill_value':0",
        [3] = ("'zarr_format':3,'node_type':'array','shape':[2,2],'data_type':'float32','fill_value':0,"
               "'chunk_grid':{'name':'regular','configuration':{'chunk_shape':[1,2]}},"
               "'chunk_key_encoding':{'name':'default'},'codecs':['bytes']")};
    char *text = arena_format(test_arena(), "{%s,%s}", usual[version], fields);
    for (char *c = text; *c; c++)
        if (*c == '\'') *c = '"';
    file_in_folder(version == 2 ? "a2/.zarray" : "a3/zarr.json", text, strlen(text));
    return stream_of(version == 2 ? "a2" : "a3", NULL);
}

Test(zarr, fill_values) {
    static const struct {
        int version;
        float expected;
        const char *fields;
    } cases[] = {
        {2, 0, "'fill_value':null"},
        {2, -3, "'dtype':'>i2','fill_value':-3"},
        {2, 1, "'dtype':'|b1','fill_value':true"},
        {2, 0x1p64F, "'dtype':'<u8','fill_value':18446744073709551615"},
        {3, -0x1p63F, "'data_type':'int64','fill_value':-9223372036854775808"},
        {3, 1.5F, "'fill_value':'0x3fc00000'"},
        {3, 1.5F, "'data_type':'float16','fill_value':1.5,'more':{'must_understand':false}"},
        {3, 255, "'data_type':'int8','fill_value':-1,'attributes':{'_Unsigned':'true','a':[NaN,'\\' NaN']}"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        float value = cases[i].expected;
        expect_stream(array_with(cases[i].version, cases[i].fields), (float[]){value, value, value, value}, 4);
    }
    expect_stream_warning(array_with(2, "'fill_value':1"), NULL, "has no chunks");
}

#define SHARDING(chunk, codecs, index)                                                                                 \
    "{'name':'sharding_indexed','configuration':{'chunk_shape':" chunk ",'codecs':[" codecs "],'index_codecs':[" index \
    "]}}"
#define GRID(chunk) "'chunk_grid':{'name':'regular','configuration':{'chunk_shape':" chunk "}},"

Test(zarr, refusals_name_their_cause) {
    static const struct {
        int version;
        const char *fields, *words;
    } cases[] = {
        {2, "'dtype':'<M8[ns]'", "<M8[ns]"},
        {2, "'zarr_format':1", "zarr_format is 1"},
        {2, "'order':'K'", "order is \"K\""},
        {2, "'chunks':[0,2]", "chunks is [0, 2]"},
        {2, "'chunks':[2]", "chunks is [2]"},
        {2, "'shape':[],'chunks':[]", "a single number"},
        {2, "'shape':[4000000000,4000000000]", "2^48"},
        {2, "'chunks':[100000,100000]", "1 GiB"},
        {2, "'shape':[2,100000000]", "use larger chunks"},
        {2, "'dtype':'|u1','fill_value':256", "no value of uint8"},
        {2, "'dtype':'<i4','fill_value':'NaN'", "no value of int32"},
        {2, "'fill_value':'NaN'", "sample 0"},
        {2, "oops", ".zarray:1: this is not JSON"},
        {3, "'data_type':'complex64'", "complex64"},
        {3, "'node_type':'other'", "node_type"},
        {3, "'more':{}", "extension \"more\""},
        {3, "'storage_transformers':[{'name':'manifest'}]", "manifest"},
        {3, "'chunk_grid':{'name':'rectilinear'}", "rectilinear"},
        {3, "'chunk_key_encoding':'hashed'", "hashed"},
        {3, "'codecs':['numcodecs.pcodec']", "numcodecs.pcodec"},
        {3, "'codecs':['gzip','bytes']", "before any compressor"},
        {3, "'codecs':[{'name':'transpose','configuration':{'order':[0,0]}},'bytes']", "each axis once"},
        {3, "'codecs':[" SHARDING("[1,3]", "'bytes'", "'bytes'") "]", "do not divide"},
        {3, "'codecs':[" SHARDING("[1,1]", "'bytes'", "'bytes','gzip'") "]", "index_codecs"},
        {3, "'codecs':[" SHARDING("[1,1]", "'bytes'", "'bytes'") ",'gzip']", "\"gzip\" over a whole shard"},
        {3, "'codecs':[" SHARDING("[1,1]", "'sharding_indexed'", "'bytes'") "]", "inside a shard"},
        {3, GRID("[100000,100000]") "'codecs':[" SHARDING("[1,1]", "'bytes'", "'bytes'") "]", "smaller shards"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(stream_error(array_with(cases[i].version, cases[i].fields)), cases[i].words);
}

Test(zarr, damaged_chunks_are_named) {
    enum { CUT = 0 };
    static const struct {
        const char *array, *file;
        int flipped; // the byte that is changed, counted from the end
        const char *words;
    } cases[] = {
        {"v2.zarr/group/raw", "0.1.0", CUT, "starts at [0,2,0]"},
        {"v2.zarr/group/zstd", "0.0.0", CUT, "zstd:"},
        {"v2.zarr/group/zlib_big", "0.0.0", CUT, "cut short"},
        {"v2.zarr/group/zlib_big", "0.0.1", 1, "zlib:"},
        {"v2.zarr/group/blosc_bits", "0.0.0", CUT, "blosc"},
        {"v3.zarr/group/zstd", "c/0/0/0", 1, "checksum"},
        {"v3.zarr/group/gzip_big", "c/0/0/0", 1, "crc32c"},
        {"v3.zarr/group/shards", "c/0/0/0", 40, "index is damaged: its crc32c"},
        {"v3.zarr/group/shards", "c/0/0/0", CUT, "index is damaged"},
        {"v3.zarr/group/bare_shards", "c/0/0/0", 1, "entry 7 points outside"},
        {"v3.zarr/group/bare_shards", "c/0/0/0", 9, "entry 7 points outside"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        unpack(cases[i].array);
        const char *name = path_join(test_arena(), cases[i].array, cases[i].file);
        size_t bytes;
        char *data = test_read(test_path(name), &bytes);
        if (cases[i].flipped == CUT)
            bytes--;
        else
            data[bytes - (size_t)cases[i].flipped] ^= 0x40;
        test_file(name, data, bytes);
        expect_refusal(stream_error(stream_of(cases[i].array, NULL)), name, "damaged", cases[i].words);
    }
}

static void expect_error(Error *error, const char *words) {
    cr_assert_not_null(error, "%s", words);
    cr_expect_not_null(strstr(error->message, words), "%s", error->message);
    error_free(error);
}

Test(zarr, only_what_is_absent_is_filled) {
    StreamSpec spec = array_with(3, "'fill_value':1");
    const char *chunk = test_path("a3/c/1/0"), *folder = test_path("a3/c/1");
    file_in_folder("a3/c/1/0", "", 0);
    expect_error(stream_error(spec), "c/1/0: the chunk");
    cr_assert(!unlink(chunk) && !symlink("unmounted", chunk));
    expect_error(stream_error(spec), "c/1/0 is a link");
    cr_assert(!unlink(chunk) && !mkdir(chunk, 0700));
    expect_error(stream_error(spec), "c/1/0 is a folder");
    cr_assert(!rmdir(chunk) && !rmdir(folder) && !symlink("unmounted", folder));
    expect_error(stream_error(spec), "c/1 is a link");
    cr_assert(!unlink(folder));
    test_text_file("a3/c/1", "");
    expect_error(stream_error(spec), "c/1/0: Not a directory");
    cr_assert(!unlink(folder));
    expect_stream(spec, (float[]){1, 1, 1, 1}, 4);

    Dataset *dataset;
    float row[2];
    assert_ok(dataset_open(TEST_JOB(spec), SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32, SHAPE(2)}));
    cr_assert(!rename(test_path("a3"), test_path("moved")));
    expect_error(dataset_read(dataset, 0, (int64_t[]){1}, 1, row), "a3/zarr.json");
    dataset_close(dataset);
}
