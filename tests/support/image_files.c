#include "tests/support/image_files.h"

#include <arpa/inet.h>
#include <stdio.h> // before jpeglib.h, which needs it
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include <jpeglib.h>

#include "base/file.h"

const char *test_nested_file(const char *name, const void *data, size_t bytes) {
    assert_ok(folder_create(path_folder(test_arena(), test_path(name))));
    return test_file(name, data, bytes);
}

static size_t row_bytes(TestImage image) {
    return (size_t)divide_up((int64_t)image.width * image.channels * (image.bits ? image.bits : 8), 8);
}

static const uint8_t *rows_of(TestImage image) {
    if (image.rows) return image.rows;
    uint8_t *noise = arena_allocate(test_arena(), image.height * row_bytes(image));
    for (size_t i = 0; i < image.height * row_bytes(image); i++) noise[i] = (uint8_t)test_below(256);
    return noise;
}

typedef struct Exif {
    uint8_t signature[6], tiff[26];
} Exif;

static Exif exif_of(int orientation) {
    return (Exif){"Exif", {'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, (uint8_t)orientation}};
}

static uint8_t *add_chunk(uint8_t *next, const char *kind, const void *data, size_t bytes) {
    uint8_t *summed = mempcpy(next, &(uint32_t){htonl((uint32_t)bytes)}, 4);
    next = mempcpy(mempcpy(summed, kind, 4), data, bytes);
    return mempcpy(next, &(uint32_t){htonl((uint32_t)crc32(0, summed, (unsigned)bytes + 4))}, 4);
}

const char *test_png(const char *name, TestImage image) {
    static const uint8_t colour_types[] = {[1] = 0, [2] = 4, [3] = 2, [4] = 6};
    const uint8_t *rows = rows_of(image);
    size_t row = row_bytes(image), plain_bytes = image.height * (row + 1);
    uLongf packed_bytes = compressBound(plain_bytes);
    uint8_t *plain = arena_allocate(test_arena(), plain_bytes), *packed = arena_allocate(test_arena(), packed_bytes);
    for (int y = 0; y < image.height; y++) memcpy(plain + y * (row + 1) + 1, rows + y * row, row);
    cr_assert_eq(compress(packed, &packed_bytes, plain, plain_bytes), Z_OK);
    struct {
        uint32_t width, height;
        uint8_t bits, colour_type, methods[3];
    } header = {htonl(image.width), htonl(image.height), image.bits ? image.bits : 8,
                image.palette ? 3 : colour_types[image.channels]};
    Exif exif = exif_of(image.orientation);
    uint8_t *file = arena_allocate(test_arena(), packed_bytes + 256);
    uint8_t *next = add_chunk(mempcpy(file, "\x89PNG\r\n\x1a\n", 8), "IHDR", &header, 13);
    if (image.palette) next = add_chunk(next, "PLTE", image.palette, 12);
    if (image.orientation) next = add_chunk(next, "eXIf", exif.tiff, sizeof exif.tiff);
    next = add_chunk(add_chunk(next, "IDAT", packed, packed_bytes), "IEND", "", 0);
    return test_nested_file(name, file, (size_t)(next - file));
}

const char *test_jpeg(const char *name, TestImage image) {
    static const J_COLOR_SPACE spaces[] = {[1] = JCS_GRAYSCALE, [3] = JCS_RGB, [4] = JCS_CMYK};
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *file = NULL;
    unsigned long bytes = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file, &bytes);
    jpeg.image_height = image.height;
    jpeg.image_width = image.width;
    jpeg.input_components = image.channels;
    jpeg.in_color_space = spaces[image.channels];
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (image.is_progressive) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    Exif exif = exif_of(image.orientation);
    if (image.orientation) jpeg_write_marker(&jpeg, JPEG_APP0 + 1, (const uint8_t *)&exif, sizeof exif);
    const uint8_t *rows = rows_of(image);
    for (int y = 0; y < image.height; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){(uint8_t *)rows + y * row_bytes(image)}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    const char *path = test_nested_file(name, file, bytes);
    free(file);
    return path;
}
