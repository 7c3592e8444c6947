#include "orchestrator/data/image_source.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/background.h"
#include "base/table.h"
#include "orchestrator/data/formats.h"
#include "orchestrator/data/image_folder.h"

// One thread's share of the work. The first decoder's thread is the caller's.
typedef struct Decoder {
    struct Images *images;
    Background *thread;
    Task task;
    Picture picture;
} Decoder;

typedef struct Images {
    const StreamSpec *spec;
    ImageFolder folder;
    int64_t channels, height, width;
    bool has_own_size; // the model gives none, so all must be like the first
    Decoder decoders[MOST_DECODED_AHEAD];
    struct {
        const int64_t *rows;
        const Draw *draws;
        int count;
        atomic_int claimed; // by the decoders
        int fetched;        // by the reads
        Error *errors[MOST_DECODED_AHEAD];
        Pages pixels;
    } ahead;
} Images;

static int64_t sample_bytes(const Images *images) { return images->channels * images->height * images->width; }

static Error *read_picture(const Images *images, int64_t row, Colours colours, Picture *picture) {
    Text path = {0};
    text_add(&path, "%s/%s", images->folder.path, images->folder.images.items[row]);
    Error *error = picture_read(picture, path.chars, colours);
    text_free(&path);
    return error;
}

static Error *decode_row(const Images *images, int64_t row, const Draw *draw, Picture *picture, uint8_t *planes) {
    bool holds_labels = images->spec->images.holds_labels;
    Colours colours = holds_labels ? COLOURS_LABELS : images->channels == 1 ? COLOURS_GREY : COLOURS_AS_STORED;
    int64_t height = images->height, width = images->width;
    TRY(read_picture(images, row, colours, picture));
    if (images->has_own_size && (picture->height != height || picture->width != width))
        return error_input("%s/%s has %" PRId64 " x %" PRId64 " pixels, but the first image has %" PRId64 " x %" PRId64
                           ", and the model gives no size to scale them to; export it with a fixed height and width",
                           images->folder.path, images->folder.images.items[row], picture->width, picture->height,
                           width, height);
    Framing framing = draw ? augment_crop(images->spec, *draw, picture->height, picture->width, height, width)
                           : framing_of_centre(picture, height, width);
    if (holds_labels)
        resize_by_nearest(picture, framing, planes);
    else
        resize_smoothly(picture, framing, planes);
    for (int64_t c = picture->channels; c < images->channels; c++)
        memcpy(planes + c * height * width, planes, (size_t)(height * width));
    return NULL;
}

static Error *decode_share(void *context) {
    Decoder *decoder = context;
    Images *images = decoder->images;
    for (;;) {
        int i = atomic_fetch_add(&images->ahead.claimed, 1);
        if (i >= images->ahead.count) return NULL;
        images->ahead.errors[i] =
            decode_row(images, images->ahead.rows[i], images->ahead.draws ? &images->ahead.draws[i] : NULL,
                       &decoder->picture, (uint8_t *)images->ahead.pixels.data + i * sample_bytes(images));
    }
}

// Returns how many decoders can work. Where the system has no more threads to give, fewer will do.
static int start_decoders(Images *images, int wanted) {
    for (int i = 1; i < wanted; i++) {
        Decoder *decoder = &images->decoders[i];
        if (!decoder->thread) error_free(background_start(&decoder->thread));
        if (!decoder->thread) return i;
    }
    return wanted;
}

void images_decode_ahead(Source *source, const int64_t *rows, const Draw *draws, int count, int threads) {
    Images *images = source->state;
    images->ahead.rows = rows;
    images->ahead.draws = draws;
    images->ahead.count = count;
    atomic_store(&images->ahead.claimed, 0);
    Decoder *decoders = images->decoders;
    int working = start_decoders(images, min_int(threads, count));
    for (int i = 1; i < working; i++) background_post(decoders[i].thread, &decoders[i].task, true);
    decode_share(&decoders[0]);
    for (int i = 1; i < working; i++) background_wait(decoders[i].thread, &decoders[i].task);
}

void images_forget(Source *source) {
    Images *images = source->state;
    for (int i = images->ahead.fetched; i < images->ahead.count; i++) error_free(images->ahead.errors[i]);
    images->ahead.fetched = images->ahead.count = 0;
}

static Error *read_row(Images *images, int64_t row, uint8_t *planes) {
    int next = images->ahead.fetched;
    if (next == images->ahead.count || images->ahead.rows[next] != row)
        return decode_row(images, row, NULL, &images->decoders[0].picture, planes);
    images->ahead.fetched++;
    memcpy(planes, (uint8_t *)images->ahead.pixels.data + next * sample_bytes(images), (size_t)sample_bytes(images));
    return images->ahead.errors[next];
}

static Error *read_pixels(Source *source, int64_t first, int64_t count, void *rows) {
    Images *images = source->state;
    for (int64_t i = 0; i < count; i++) TRY(read_row(images, first + i, (uint8_t *)rows + i * sample_bytes(images)));
    return NULL;
}

// What the model leaves open, the first image decides.
static Error *settle_size(Images *images) {
    Shape wanted = images->spec->images.shape;
    bool has_rows = wanted.rank == 2 || wanted.rank == 3;
    images->channels = wanted.rank == 3 ? wanted.dims[0] : wanted.rank == 2 ? 1 : -1;
    images->height = has_rows ? wanted.dims[wanted.rank - 2] : -1;
    images->width = has_rows ? wanted.dims[wanted.rank - 1] : -1;
    images->has_own_size = images->height < 0 || images->width < 0;
    if (images->channels > 0 && !images->has_own_size) return NULL;
    Picture *first = &images->decoders[0].picture;
    TRY(read_picture(images, 0, COLOURS_AS_STORED, first));
    if (images->has_own_size) {
        images->height = first->height;
        images->width = first->width;
    }
    if (wanted.rank == 1 && wanted.dims[0] > 0)
        images->channels = wanted.dims[0] == 3 * first->height * first->width ? 3 : 1;
    if (images->channels < 0) images->channels = first->channels;
    return NULL;
}

static Error *describe_pixels(Source *source, const SourceContext *context, const ImageFolder *folder) {
    static const Access access = {.read = read_pixels};
    Images *images = source->state = ARENA_NEW(context->arena, Images, 1);
    images->spec = context->spec;
    images->folder = *folder;
    for (Decoder *decoder = images->decoders; decoder < images->decoders + MOST_DECODED_AHEAD; decoder++)
        *decoder = (Decoder){.images = images, .task = {.run = decode_share, .context = decoder}};
    TRY(settle_size(images));
    Shape shape = SHAPE(folder->images.count, images->channels, images->height, images->width);
    source->access = &access;
    source->array = (NpyHeader){.dtype = DTYPE_U8, .shape = shape};
    if (context->spec->images.shape.rank == 2) source->array.shape = shape_remove(shape, 1);
    return pages_reserve(&images->ahead.pixels, (size_t)(MOST_DECODED_AHEAD * sample_bytes(images)));
}

typedef struct Classes {
    int count;       // of the folder's
    int64_t *firsts; // by those: the first image
    int64_t *numbers;
} Classes;

static Error *read_classes(Source *source, int64_t first, int64_t count, void *rows) {
    const Classes *classes = source->state;
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)rows)[i] = classes->numbers[part_holding(classes->firsts, classes->count, first + i)];
    return NULL;
}

static Error *unknown_class(const ImageFolder *folder, const char *name, Strings known) {
    Text names = {0};
    list_names(&names, known.items, known.count);
    Error *error = error_input("%s/%s is a class that the training images lack; theirs are %s", folder->path, name,
                               text_chars(&names));
    text_free(&names);
    return error;
}

static Error *describe_classes(Source *source, const SourceContext *context, const ImageFolder *folder) {
    static const Access access = {.read = read_classes};
    if (!folder->classes.count)
        return error_input("%s has no subfolders with images, so its images have no classes; give each class a "
                           "subfolder (only `tutti predict` needs none)",
                           folder->path);
    Strings known = context->spec->images.classes.count ? context->spec->images.classes : folder->classes;
    Table places = {0};
    for (int i = 0; i < known.count; i++) table_put(context->arena, &places, known.items[i], (void *)&known.items[i]);
    Classes *classes = source->state = ARENA_NEW(context->arena, Classes, 1);
    *classes = (Classes){folder->classes.count, folder->firsts};
    classes->numbers = ARENA_NEW(context->arena, int64_t, classes->count);
    bool is_for_training =
        context->spec->files[SPLIT_TRAIN] && !strcmp(source->path, context->spec->files[SPLIT_TRAIN]);
    for (int i = 0; i < classes->count; i++) {
        const char *name = folder->classes.items[i], **place = table_get(&places, name);
        bool is_empty = folder->firsts[i] == folder->firsts[i + 1];
        if (!place && !is_empty) return unknown_class(folder, name, known);
        if (place) classes->numbers[i] = place - known.items;
        if (place && is_empty && is_for_training)
            source_warn(context, WARNING_EMPTY_CLASS,
                        "%s/%s holds no images, but still takes the class number %" PRId64
                        "; if it is no class, remove it",
                        folder->path, name, classes->numbers[i]);
    }
    source->access = &access;
    source->array = (NpyHeader){.dtype = DTYPE_I64, .shape = SHAPE(folder->images.count)};
    return NULL;
}

Error *describe_image_folder(Source *source, const SourceContext *context) {
    ImageFolder folder;
    TRY(image_folder_list(context->arena, source->path, &folder));
    if (folder.skipped.count)
        source_warn(context, WARNING_SKIPPED_IMAGES,
                    "%s/%s is left out (%d such in all); an image must be a JPEG or PNG file and, where the classes "
                    "have subfolders, lie in one",
                    folder.path, folder.skipped.items[0], folder.skipped.count);
    if (context->spec->image == IMAGE_CLASS) return describe_classes(source, context, &folder);
    return describe_pixels(source, context, &folder);
}

const char *images_name(const Source *source, int64_t row) {
    return ((const Images *)source->state)->folder.images.items[row];
}

void images_close(Source *source) {
    Images *images = source->state;
    if (!images) return;
    for (int i = 0; i < MOST_DECODED_AHEAD; i++) {
        background_stop(images->decoders[i].thread);
        picture_release(&images->decoders[i].picture);
    }
    pages_release(&images->ahead.pixels);
}
