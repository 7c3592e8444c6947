// tests/support/image_files.h: PNG and JPEG files. Each function makes the folders on the way, and returns the path.
#pragma once

#include <stdbool.h>

#include "tests/support/support.h"

typedef struct TestImage {
    int height, width, channels; // a palette has one channel, and CMYK four
    const uint8_t *rows;         // as the format stores them; NULL for noise
    int bits;                    // of a PNG's values; 0 means 8
    const char *palette;         // of a PNG: four RGB colours
    bool is_progressive;         // of a JPEG
    int orientation;             // EXIF's, unless 0
} TestImage;

// Written without libpng.
const char *test_png(const char *name, TestImage image);
const char *test_jpeg(const char *name, TestImage image);
const char *test_nested_file(const char *name, const void *data, size_t bytes);
