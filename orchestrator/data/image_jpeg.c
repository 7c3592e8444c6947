// JPEG files, through libjpeg-turbo.
#include <setjmp.h>
#include <stdio.h> // before jpeglib.h, which needs it
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

#include "orchestrator/data/image_decode.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "tutti needs libjpeg-turbo, since other JPEG libraries decode to other pixels"
#endif

enum { EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct JpegReader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Error *error;
} JpegReader;

static _Noreturn void give_up(j_common_ptr jpeg) {
    JpegReader *reader = jpeg->client_data;
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    reader->error = jpeg->err->msg_code == JERR_OUT_OF_MEMORY
                        ? error_failure("no memory is left to decode it")
                        : error_input("the JPEG image is damaged or unusual (%s); replace or remove it", reason);
    longjmp(reader->escape, 1);
}

// The library only warns where pixels are lost, and makes up grey ones. The warnings listed here lose none.
static void judge_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                       code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_harmless) give_up(jpeg);
}

// A scan of a few bytes costs a pass over the whole image, so a small file could take hours.
static void limit_scans(j_common_ptr jpeg) {
    enum { MOST_SCANS = 100 };
    JpegReader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= MOST_SCANS) return;
    reader->error = error_input("the progressive JPEG image has more than %d scans; save it again", MOST_SCANS);
    longjmp(reader->escape, 1);
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg) {
    enum { SIGNATURE_BYTES = 6 };
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > SIGNATURE_BYTES && !memcmp(marker->data, "Exif\0\0", SIGNATURE_BYTES))
            return exif_orientation(marker->data + SIGNATURE_BYTES, marker->data_length - SIGNATURE_BYTES);
    return 1;
}

// Adobe's files hold what each ink leaves of the white, and not the ink.
static void inks_to_rgb(Picture *picture, bool is_adobe) {
    uint8_t *pixels = picture->pixels.data;
    int inversion = is_adobe ? 0 : 255;
    for (int64_t i = 0; i < picture->height * picture->width; i++) {
        int left_by_black = pixels[4 * i + 3] ^ inversion;
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)(((pixels[4 * i + c] ^ inversion) * left_by_black + 127) / 255);
    }
    picture->channels = 3;
}

static Error *read_pixels(struct jpeg_decompress_struct *jpeg, Picture *picture, int *orientation) {
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xFFFF);
    jpeg_read_header(jpeg, TRUE);
    TRY(picture_check_size(jpeg->image_height, jpeg->image_width));
    *orientation = find_orientation(jpeg);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return error_input("the JPEG image has %d channels, which are no known colours", jpeg->num_components);
    jpeg->dct_method = JDCT_ISLOW; // in integers, and the same on every CPU
    jpeg_start_decompress(jpeg);
    TRY(picture_reserve(picture, jpeg->output_height, jpeg->output_width, jpeg->output_components));
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = (uint8_t *)picture->pixels.data + jpeg->output_scanline * picture->width * picture->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (jpeg->out_color_space == JCS_CMYK) inks_to_rgb(picture, jpeg->saw_Adobe_marker);
    return NULL;
}

// The reader belongs to the caller, since a jump leaves this function's own variables undefined.
static void run(JpegReader *reader, Picture *picture, const uint8_t *file, size_t bytes, int *orientation) {
    if (setjmp(reader->escape)) return;
    jpeg_create_decompress(&reader->jpeg);
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, file, bytes);
    reader->error = read_pixels(&reader->jpeg, picture, orientation);
}

Error *decode_jpeg(Picture *picture, const uint8_t *file, size_t bytes, int *orientation) {
    JpegReader reader = {.progress.progress_monitor = limit_scans};
    reader.jpeg.client_data = &reader;
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = judge_message;
    run(&reader, picture, file, bytes, orientation);
    jpeg_destroy_decompress(&reader.jpeg);
    return reader.error;
}
