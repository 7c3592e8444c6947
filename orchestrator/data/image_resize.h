// orchestrator/data/image_resize.h: scaling part of a picture to a sample's size. All of it is done in integers.
#pragma once

#include "orchestrator/data/image_decode.h"

// Along one axis: the picture's pixels [first, first + count) are scaled to `scaled` pixels. Of those, the first
// `skipped` are left out, and the next `taken` are the result.
typedef struct Stretch {
    int64_t first, count, scaled, skipped, taken;
} Stretch;

typedef struct Framing {
    Stretch rows, columns;
} Framing;

// Scales a picture, keeping its proportions, until it just covers the result, and takes the centre.
Framing framing_of_centre(const Picture *picture, int64_t height, int64_t width);

// The pixel that lies under the centre of the result's pixel i.
static inline int64_t stretch_nearest(Stretch stretch, int64_t i) {
    return stretch.first + (2 * (stretch.skipped + i) + 1) * stretch.count / (2 * stretch.scaled);
}

// Both write one plane for each of the picture's channels. The first interpolates linearly, with a filter that widens
// as the picture shrinks, which is antialiasing. The second is for labels, which cannot be blended.
void resize_smoothly(const Picture *picture, Framing framing, uint8_t *planes);
void resize_by_nearest(const Picture *picture, Framing framing, uint8_t *planes);
