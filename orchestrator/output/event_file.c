#include "orchestrator/output/event_file.h"

#include <assert.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "event.pb-c.h"
#include "orchestrator/output/run_folder.h"

// TensorBoard reads the files that have "tfevents" in their names.
static const char NAME[] = "tensorboard/events.out.tfevents.tutti";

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

// The size of the record at `offset` if it is sound and no later than `step`, or else 0.
static int64_t kept_record_bytes(const EventFile *file, int64_t offset, int64_t step) {
    Record found = {0};
    uint64_t length;
    ssize_t got = pread(file->descriptor, found.bytes, sizeof found.bytes, offset);
    memcpy(&length, found.bytes, sizeof length);
    if (length > LONGEST_EVENT) return 0;
    Record sound = found;
    size_t size = frame(&sound, length);
    if (got < (ssize_t)size || memcmp(found.bytes, sound.bytes, size) != 0) return 0;
    Tensorboard__Event *event = tensorboard__event__unpack(NULL, length, found.bytes + HEADER_BYTES);
    bool kept = event && event->step <= step;
    tensorboard__event__free_unpacked(event, NULL);
    return kept ? (int64_t)size : 0;
}

static Error *write_event(const EventFile *file, int64_t step, const char *version, Tensorboard__Summary *summary) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
    event.wall_time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    event.step = step;
    event.file_version = (char *)version;
    event.summary = summary;
    Record record;
    assert(tensorboard__event__get_packed_size(&event) <= LONGEST_EVENT);
    size_t size = frame(&record, tensorboard__event__pack(&event, record.bytes + HEADER_BYTES));
    return descriptor_write(file->descriptor, file->path, record.bytes, (int64_t)size);
}

static Error *open_and_rewind(EventFile *file, int64_t step) {
    int64_t kept = 0;
    file->descriptor = open(file->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file->descriptor < 0) return file_write_error(file->path);
    for (int64_t size; (size = kept_record_bytes(file, kept, step));) kept += size;
    if (ftruncate(file->descriptor, kept)) return file_write_error(file->path);
    return kept ? NULL : write_event(file, 0, "brain.Event:2", NULL);
}

Error *event_file_open(EventFile *file, const char *folder, int64_t step) {
    *file = (EventFile){.descriptor = -1};
    file->path = path_join(&file->arena, folder, NAME);
    TRY(run_folder_claim(folder, NAME));
    TRY(folder_create(path_folder(&file->arena, file->path)));
    return open_and_rewind(file, step);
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
    return write_event(file, step, NULL, &summary);
}

Error *event_file_add_step(const EventFile *file, const StepReport *report, double seconds) {
    Scalar scalars[] = {{"train/loss", report->loss},
                        {"train/lr", report->learning_rate},
                        {"train/grad_norm", report->gradient_norm},
                        {"speed/step_ms", 1e3 * seconds},
                        {"speed/samples_per_s", (double)report->samples / fmax(seconds, 1e-9)}};
    return write_scalars(file, report->step, scalars, COUNT_OF(scalars));
}

Error *event_file_add_scores(const EventFile *file, int64_t step, const Scores *scores) {
    Scalar scalars[] = {{"eval/loss", scores->loss}, {"eval/accuracy", scores->accuracy}};
    return write_scalars(file, step, scalars, scores->has_accuracy ? 2 : 1);
}
