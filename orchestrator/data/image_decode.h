// orchestrator/data/image_decode.h: a JPEG or PNG file as upright pixels of 8 bits. Safe from several threads.
#pragma once

#include <stdbool.h>

#include "base/memory.h"

typedef enum Colours {
    COLOURS_AS_STORED, // one channel for a grey file, and three for any other
    COLOURS_GREY,
    COLOURS_LABELS // like grey, but a palette's indices and 16-bit values are not translated
} Colours;

// Starts as {0}, and keeps its memory from one image to the next.
typedef struct Picture {
    int64_t height, width, channels;
    // Channel c of the pixel in row y and column x is corner[y * down + x * across + c].
    const uint8_t *corner;
    int64_t down, across;
    Pages file, pixels;
} Picture;

// Goes by the file's first bytes, and not by its name. Every error names the path.
Error *picture_read(Picture *picture, const char *path, Colours colours);
void picture_release(Picture *picture);

// For the decoders, whose errors are worded to follow the path. They leave rows from the top in `pixels`, with the
// channels of a pixel together, and give EXIF's orientation.
Error *decode_jpeg(Picture *picture, const uint8_t *file, size_t bytes, int *orientation);
Error *decode_png(Picture *picture, const uint8_t *file, size_t bytes, Colours colours, int *orientation);
// Call it as soon as a header gives the size.
Error *picture_check_size(int64_t height, int64_t width);
Error *picture_reserve(Picture *picture, int64_t height, int64_t width, int64_t channels);
// From 1 to 8, given the TIFF structure that EXIF is stored as. Where it tells nothing, 1, which is upright.
int exif_orientation(const uint8_t *tiff, size_t bytes);
