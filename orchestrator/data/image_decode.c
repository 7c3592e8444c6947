#include "orchestrator/data/image_decode.h"

#include <inttypes.h>
#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/data/formats.h"

enum { MOST_PIXELS = 1 << 27, LONGEST_SIDE = 0xFFFF, MOST_FILE_BYTES = 1 << 30 };

static Error *make_room(Pages *pages, int64_t bytes) {
    if (pages->data && pages->bytes >= (size_t)bytes) return NULL;
    pages_release(pages);
    return pages_reserve(pages, (size_t)bytes);
}

Error *picture_check_size(int64_t height, int64_t width) {
    if (max64(height, width) <= LONGEST_SIDE && height * width <= MOST_PIXELS) return NULL;
    return error_input("it has %" PRId64 " x %" PRId64
                       " pixels, and the most is %d on a side and %d in all; scale it down or remove it",
                       width, height, LONGEST_SIDE, MOST_PIXELS);
}

Error *picture_reserve(Picture *picture, int64_t height, int64_t width, int64_t channels) {
    picture->height = height;
    picture->width = width;
    picture->channels = channels;
    return make_room(&picture->pixels, height * width * channels);
}

int exif_orientation(const uint8_t *tiff, size_t bytes) {
    static const uint8_t signature[] = {'E', 'x', 'i', 'f', 0, 0};
    enum { MOST_BYTES = 0xFFFF }; // libexif looks no further
    ExifData *exif = exif_data_new();
    if (!exif) return 1;
    size_t kept = (size_t)min64((int64_t)bytes, MOST_BYTES);
    uint8_t *block = allocate(sizeof signature + kept, 1);
    memcpy(mempcpy(block, signature, sizeof signature), tiff, kept);
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION); // which would add and drop entries
    exif_data_load_data(exif, block, (unsigned)(sizeof signature + kept));
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int64_t value = 1;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        value = exif_get_short(entry->data, exif_data_get_byte_order(exif));
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        value = exif_get_long(entry->data, exif_data_get_byte_order(exif));
    exif_data_unref(exif);
    free(block);
    return value >= 1 && value <= 8 ? (int)value : 1;
}

// No pixel moves: the picture is only walked in another way.
static void turn_upright(Picture *picture, int orientation) {
    static const struct {
        bool swaps_axes, reverses_rows, reverses_columns; // in this order
    } turns[] = {[2] = {.reverses_columns = true},
                 [3] = {.reverses_rows = true, .reverses_columns = true},
                 [4] = {.reverses_rows = true},
                 [5] = {.swaps_axes = true},
                 [6] = {.swaps_axes = true, .reverses_columns = true},
                 [7] = {.swaps_axes = true, .reverses_rows = true, .reverses_columns = true},
                 [8] = {.swaps_axes = true, .reverses_rows = true}};
    int64_t height = picture->height, width = picture->width;
    picture->corner = picture->pixels.data;
    picture->down = width * picture->channels;
    picture->across = picture->channels;
    if (turns[orientation].swaps_axes) {
        picture->height = width;
        picture->width = height;
        picture->across = picture->down;
        picture->down = picture->channels;
    }
    if (turns[orientation].reverses_rows) {
        picture->corner += (picture->height - 1) * picture->down;
        picture->down = -picture->down;
    }
    if (turns[orientation].reverses_columns) {
        picture->corner += (picture->width - 1) * picture->across;
        picture->across = -picture->across;
    }
}

// The luma of ITU-R BT.601, in 16 bits of fraction.
static void make_grey(Picture *picture) {
    enum { RED = 19595, GREEN = 38470, BLUE = 7471, HALF = 1 << 15 };
    uint8_t *pixels = picture->pixels.data;
    for (int64_t i = 0; i < picture->height * picture->width; i++) {
        const uint8_t *rgb = pixels + 3 * i;
        pixels[i] = (uint8_t)((RED * rgb[0] + GREEN * rgb[1] + BLUE * rgb[2] + HALF) >> 16);
    }
    picture->channels = 1;
}

static Error *decode(Picture *picture, const InputFile *file, Colours colours) {
    if (!file->size) return error_input("%s is empty; remove it", file->path);
    if (file->size > MOST_FILE_BYTES)
        return error_input("%s has %" PRId64 " bytes, and the most for an image is %d", file->path, file->size,
                           MOST_FILE_BYTES);
    FileStart start = {.path = file->path, .count = (size_t)min64(file->size, sizeof start.bytes)};
    TRY(input_read(file, 0, (int64_t)start.count, start.bytes));
    bool is_jpeg = starts_with_magic(&start, MAGIC("\xFF\xD8\xFF"));
    if (!is_jpeg && !starts_with_magic(&start, MAGIC("\x89PNG")))
        return error_input("%s is neither a JPEG nor a PNG image, whatever its name says; convert or remove it",
                           file->path);
    TRY(make_room(&picture->file, file->size));
    TRY(input_read(file, 0, file->size, picture->file.data));
    int orientation = 1;
    Error *error = is_jpeg ? decode_jpeg(picture, picture->file.data, (size_t)file->size, &orientation)
                           : decode_png(picture, picture->file.data, (size_t)file->size, colours, &orientation);
    TRY(error_wrap(error, "%s", file->path));
    if (colours != COLOURS_AS_STORED && picture->channels == 3) make_grey(picture);
    turn_upright(picture, orientation);
    return NULL;
}

Error *picture_read(Picture *picture, const char *path, Colours colours) {
    InputFile file;
    TRY(input_open(&file, path));
    Error *error = decode(picture, &file, colours);
    input_close(&file);
    return error;
}

void picture_release(Picture *picture) {
    pages_release(&picture->file);
    pages_release(&picture->pixels);
}
