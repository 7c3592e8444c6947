// PNG files, through libpng. Gamma and colour profiles are not applied.
#include <png.h>
#include <string.h>

#include "orchestrator/data/image_decode.h"

typedef struct PngReader {
    png_structp png;
    png_infop info;
    const uint8_t *next;
    size_t left;
    Error *error;
} PngReader;

static void give_up(png_structp png, const char *reason) {
    PngReader *reader = png_get_error_ptr(png);
    reader->error = error_input("the PNG image is damaged (%s); replace or remove it", reason);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png __attribute__((unused)), const char *reason __attribute__((unused))) {}

static void take_bytes(png_structp png, png_bytep data, size_t bytes) {
    PngReader *reader = png_get_io_ptr(png);
    if (bytes > reader->left) png_error(png, "it is cut short");
    memcpy(data, reader->next, bytes);
    reader->next += bytes;
    reader->left -= bytes;
    // libpng would allocate as much as a chunk's header claims, before it finds that the file is shorter.
    if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) && png_get_uint_32(data) > reader->left)
        png_error(png, "it is cut short, or a chunk's length is wrong");
}

// Grey or RGB in 8 bits, but labels keep 16.
static void choose_format(png_structp png, Colours colours) {
    if (colours == COLOURS_LABELS) {
        png_set_packing(png);
    } else {
        png_set_expand(png);
        png_set_scale_16(png);
    }
    png_set_strip_alpha(png);
}

// From big-endian pairs of bytes.
static Error *narrow_labels(Picture *picture) {
    uint8_t *bytes = picture->pixels.data;
    picture->channels /= 2;
    for (int64_t i = 0; i < picture->height * picture->width * picture->channels; i++) {
        if (bytes[2 * i]) return error_input("it holds a label above 255; give such labels as an array");
        bytes[i] = bytes[2 * i + 1];
    }
    return NULL;
}

static Error *read_pixels(png_structp png, png_infop info, Picture *picture, Colours colours, int *orientation) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);         // picture_check_size words it better
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); // texts and profiles may be huge
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    TRY(picture_check_size(height, width));
    choose_format(png, colours);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    int64_t row_bytes = (int64_t)png_get_rowbytes(png, info);
    TRY(picture_reserve(picture, height, width, row_bytes / width));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < height; y++) png_read_row(png, (uint8_t *)picture->pixels.data + y * row_bytes, NULL);
    png_read_end(png, info);
    png_bytep exif;
    png_uint_32 exif_bytes;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) *orientation = exif_orientation(exif, exif_bytes);
    return png_get_bit_depth(png, info) == 16 ? narrow_labels(picture) : NULL;
}

// The reader belongs to the caller, since a jump leaves this function's own variables undefined.
static void run(PngReader *reader, Picture *picture, Colours colours, int *orientation) {
    if (setjmp(png_jmpbuf(reader->png))) return;
    png_set_read_fn(reader->png, reader, take_bytes);
    reader->error = read_pixels(reader->png, reader->info, picture, colours, orientation);
}

Error *decode_png(Picture *picture, const uint8_t *file, size_t bytes, Colours colours, int *orientation) {
    PngReader reader = {.next = file, .left = bytes};
    reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, give_up, ignore_warning);
    reader.info = png_create_info_struct(reader.png);
    if (reader.info)
        run(&reader, picture, colours, orientation);
    else
        reader.error = error_failure("libpng cannot start");
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return reader.error;
}
