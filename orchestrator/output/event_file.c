#include "orchestrator/output/event_file.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <isa-l/crc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/folder.h"
#include "event.pb-c.h"
#include "orchestrator/output/run_folder.h"

// TensorBoard reads the files that have "tfevents" in their names, in the order of their names, and never goes back.
// So each launch has a file of its own, whose name ends in a later time than any before it.
static const char FOLDER[] = "tensorboard", STEM[] = "events.out.tfevents.tutti";

// A record is a length, its checksum, an Event of that length, and its checksum.
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES, LONGEST_EVENT = 256 };
enum { MOST_SCALARS = 8 };

typedef struct Record {
    uint8_t bytes[HEADER_BYTES + LONGEST_EVENT + CHECKSUM_BYTES];
} Record;

static void append_checksum(uint8_t *data, uint64_t bytes) {
    uint32_t crc32c = ~crc32_iscsi(data, (int)bytes, ~0U), masked = (crc32c >> 15 | crc32c << 17) + 0xa282ead8;
    memcpy(data + bytes, &masked, sizeof masked);
}

// Fills in all around an event that is in place, and returns the record's size.
static size_t frame(Record *record, uint64_t length) {
    memcpy(record->bytes, &length, sizeof length);
    append_checksum(record->bytes, sizeof length);
    append_checksum(record->bytes + HEADER_BYTES, length);
    return HEADER_BYTES + length + CHECKSUM_BYTES;
}

// The size of the record if it is sound and no later than `step`, or else 0. `found` holds `bytes` of the file.
static int64_t kept_record_bytes(const Record *found, int64_t bytes, int64_t step) {
    uint64_t length;
    memcpy(&length, found->bytes, sizeof length);
    if (length > LONGEST_EVENT) return 0;
    Record sound = *found;
    size_t size = frame(&sound, length);
    if (bytes < (int64_t)size || memcmp(found->bytes, sound.bytes, size) != 0) return 0;
    Tensorboard__Event *event = tensorboard__event__unpack(NULL, length, found->bytes + HEADER_BYTES);
    bool kept = event && event->step <= step;
    tensorboard__event__free_unpacked(event, NULL);
    return kept ? (int64_t)size : 0;
}

static Error *measure_kept_records(const InputFile *file, int64_t step, int64_t *kept) {
    for (;;) {
        Record found = {0};
        int64_t bytes = min64(sizeof found.bytes, file->size - *kept);
        TRY(input_read(file, *kept, bytes, found.bytes));
        int64_t size = kept_record_bytes(&found, bytes, step);
        if (!size) return NULL;
        *kept += size;
    }
}

// For readers that know nothing of restarts, so that they too see each step once.
static Error *cut_earlier_file(const char *path, int64_t step) {
    InputFile file;
    int64_t kept = 0;
    TRY(input_open(&file, path));
    Error *error = measure_kept_records(&file, step, &kept);
    input_close(&file);
    if (!error && kept < file.size && truncate(path, kept)) error = file_write_error(path);
    return error;
}

static Error *write_event(const EventFile *file, Tensorboard__Event event) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    event.wall_time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    Record record;
    assert(tensorboard__event__get_packed_size(&event) <= LONGEST_EVENT);
    size_t size = frame(&record, tensorboard__event__pack(&event, record.bytes + HEADER_BYTES));
    return descriptor_write(file->descriptor, file->path, record.bytes, (int64_t)size);
}

// The start of a session has a running TensorBoard forget what it has of that step and later ones.
static Error *write_opening(const EventFile *file, int64_t first_step) {
    enum { SESSION_START = 1 };
    Tensorboard__Event version = TENSORBOARD__EVENT__INIT, start = TENSORBOARD__EVENT__INIT;
    Tensorboard__SessionLog session = TENSORBOARD__SESSION_LOG__INIT;
    version.file_version = "brain.Event:2";
    session.status = SESSION_START;
    start.step = first_step;
    start.session_log = &session;
    TRY(write_event(file, version));
    return write_event(file, start);
}

Error *event_file_open(EventFile *file, const char *run_folder, int64_t step) {
    *file = (EventFile){.descriptor = -1};
    const char *folder = path_join(&file->arena, run_folder, FOLDER);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t microseconds = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    Strings earlier;
    TRY(folder_list(&file->arena, folder, &earlier));
    for (int i = 0; i < earlier.count; i++) {
        if (strncmp(earlier.items[i], STEM, strlen(STEM)) != 0) continue;
        TRY(cut_earlier_file(path_join(&file->arena, folder, earlier.items[i]), step));
        int64_t time = strtoll(strrchr(earlier.items[i], '.') + 1, NULL, 10);
        if (time < INT64_MAX) microseconds = max64(microseconds, time + 1); // another host's clock may have been ahead
    }
    const char *name = arena_format(&file->arena, "%s/%s.%016" PRId64, FOLDER, STEM, microseconds);
    file->path = path_join(&file->arena, run_folder, name);
    TRY(run_folder_claim(run_folder, name));
    TRY(folder_create(folder));
    file->descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file->descriptor < 0 ? file_write_error(file->path) : write_opening(file, step + 1);
}

void event_file_close(EventFile *file) {
    if (file->path && file->descriptor >= 0) close(file->descriptor);
    arena_free(&file->arena);
}

typedef struct Scalar {
    const char *tag;
    double value;
} Scalar;

static Error *write_scalars(const EventFile *file, int64_t step, const Scalar *scalars, int count) {
    if (!file->path) return NULL;
    Tensorboard__Value values[MOST_SCALARS], *list[MOST_SCALARS];
    for (int i = 0; i < count; i++) {
        list[i] = &values[i];
        tensorboard__value__init(list[i]);
        values[i].tag = (char *)scalars[i].tag;
        values[i].simple_value = (float)scalars[i].value;
    }
    Tensorboard__Summary summary = TENSORBOARD__SUMMARY__INIT;
    summary.n_value = (size_t)count;
    summary.value = list;
    Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
    event.step = step;
    event.summary = &summary;
    return write_event(file, event);
}

// Each is an event of its own, so that no event grows past LONGEST_EVENT. "eval_f1" becomes "eval/f1".
static Error *write_extra_fields(const EventFile *file, int64_t step, const char *section, const ExtraFields *extra) {
    for (int i = 0; i < extra->count; i++) {
        const char *field = extra->items[i].field;
        char tag[LONGEST_TERM_NAME + sizeof "train/loss/"];
        snprintf(tag, sizeof tag, "%s/%s", section,
                 !strncmp(field, "eval_", strlen("eval_")) ? field + strlen("eval_") : field);
        TRY(write_scalars(file, step, &(Scalar){.tag = tag, .value = extra->items[i].value}, 1));
    }
    return NULL;
}

Error *event_file_add_step(const EventFile *file, const StepReport *report, double seconds) {
    Scalar scalars[] = {{"train/loss", report->loss},
                        {"train/lr", report->learning_rate},
                        {"train/grad_norm", report->gradient_norm},
                        {"speed/step_ms", 1e3 * seconds},
                        {"speed/samples_per_s", (double)report->samples / fmax(seconds, 1e-9)}};
    TRY(write_scalars(file, report->step, scalars, COUNT_OF(scalars)));
    return write_extra_fields(file, report->step, "train", &report->more);
}

Error *event_file_add_scores(const EventFile *file, int64_t step, const Scores *scores) {
    Scalar scalars[] = {{"eval/loss", scores->loss}, {"eval/accuracy", scores->accuracy}};
    TRY(write_scalars(file, step, scalars, scores->has_accuracy ? 2 : 1));
    return write_extra_fields(file, step, "eval", &scores->more);
}
