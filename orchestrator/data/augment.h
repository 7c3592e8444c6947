// orchestrator/data/augment.h: random crops, shifts and flips of training samples.
#pragma once

#include "orchestrator/data/dataset.h"
#include "orchestrator/data/image_resize.h"

// All that is random in a sample's augmentation follows from its draw. No stream has a say in the draw, so those with
// the same keys stay aligned.
typedef struct Draw {
    uint64_t key;
} Draw;

Draw augment_draw(int64_t seed, int64_t step, int64_t sample);

// The part of a picture of that height and width that augment.crop takes, stretched to the result's.
Framing augment_crop(const StreamSpec *spec, Draw draw, int64_t height, int64_t width, int64_t result_height,
                     int64_t result_width);

// Augments one stream's finished samples. Starts as {0}.
typedef struct Augmenter {
    const StreamSpec *spec;
    int64_t planes, height, width; // a sample is [planes, height, width] of cells
    int64_t cell_bytes;            // a cell is one value or, in an image with its channels last, one pixel
    bool blends;                   // values are quantities, and not labels
    Pages copy;                    // of a plane
} Augmenter;

// `stored` is a sample's shape after `transpose`, which tells where the rows are if the consumer takes it flat.
Error *augmenter_bind(Augmenter *augmenter, const StreamSpec *spec, Shape stored, const SampleFormat *format);
// Crops, shifts and flips, in that order and in place. An image has been cropped already, at its full size.
void augmenter_run(const Augmenter *augmenter, Draw draw, void *sample);
void augmenter_close(Augmenter *augmenter);
