// orchestrator/data/image_source.h: a folder of images as an array, of their pixels or of their classes.
#pragma once

#include "orchestrator/data/augment.h"
#include "orchestrator/data/source.h"

Error *describe_image_folder(Source *source, const SourceContext *context);

// The rest is for sources of pixels.

enum { MOST_DECODED_AHEAD = 64 };

// Decodes those rows side by side, and keeps them for the reads that follow, which report any error. With `draws`, each
// is cropped as augment.crop says.
void images_decode_ahead(Source *source, const int64_t *rows, const Draw *draws, int count, int threads);
// Call it after those reads.
void images_forget(Source *source);
// The file's path, relative to the folder.
const char *images_name(const Source *source, int64_t row);
void images_close(Source *source);
