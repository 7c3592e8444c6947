// JPEG and PNG files: their decoding, their orientation and their scaling.
#include "orchestrator/data/image_resize.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { HEIGHT = 5, WIDTH = 7 };
    static const Colours ways[] = {COLOURS_AS_STORED, COLOURS_GREY, COLOURS_LABELS};
    uint8_t planes[3 * HEIGHT * WIDTH];
    Picture picture = {0};
    Error *error = picture_read(&picture, fuzz_file("input.png", data, size), ways[size % COUNT_OF(ways)]);
    if (!error) {
        resize_smoothly(&picture, framing_of_centre(&picture, HEIGHT, WIDTH), planes);
        resize_by_nearest(&picture, framing_of_centre(&picture, HEIGHT, WIDTH), planes);
    }
    error_free(error);
    picture_release(&picture);
    return 0;
}
