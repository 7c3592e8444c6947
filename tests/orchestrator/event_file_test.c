// TensorBoard's event files, against a bitwise CRC-32C and against metrics.jsonl.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "event.pb-c.h"
#include "orchestrator/output/event_file.h"
#include "tests/support/launch.h"

TestSuite(event_file, .timeout = 300);

// In the order in which TensorBoard reads them.
static Strings event_files(void) {
    Strings files;
    assert_ok(folder_list(test_arena(), test_path("run/tensorboard"), &files));
    for (int i = 0; i < files.count; i++)
        files.items[i] = path_join(test_arena(), test_path("run/tensorboard"), files.items[i]);
    return files;
}

static void expect_checksum_after(const uint8_t *data, uint64_t bytes) {
    uint32_t crc = ~0U, stated;
    for (uint64_t i = 0; i < bytes; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    memcpy(&stated, data + bytes, sizeof stated);
    cr_expect_eq(stated, (~crc >> 15 | ~crc << 17) + 0xa282ead8);
}

// "STEP:VALUE " for each scalar with that tag, or for the tag "start", "STEP " for each start of a session.
static const char *scalars_in(const char *file, const char *tag) {
    size_t size;
    const uint8_t *start = (const uint8_t *)test_read(file, &size);
    const char *found = "";
    for (uint64_t at = 0, length; at < size; at += length + 16) {
        memcpy(&length, start + at, sizeof length);
        cr_assert_leq(at + length + 16, size);
        expect_checksum_after(start + at, 8);
        expect_checksum_after(start + at + 12, length);
        Tensorboard__Event *event = tensorboard__event__unpack(NULL, length, start + at + 12);
        cr_assert(event && (event->file_version != NULL) == (at == 0));
        if (event->session_log && event->session_log->status == 1 && !strcmp(tag, "start"))
            found = arena_format(test_arena(), "%s%d ", found, (int)event->step);
        for (size_t i = 0; event->summary && i < event->summary->n_value; i++)
            if (!strcmp(event->summary->value[i]->tag, tag))
                found = arena_format(test_arena(), "%s%d:%.9g ", found, (int)event->step,
                                     event->summary->value[i]->simple_value);
        tensorboard__event__free_unpacked(event, NULL);
    }
    return found;
}

static const char *scalars(const char *tag) {
    Strings files = event_files();
    const char *found = "";
    for (int i = 0; i < files.count; i++)
        found = arena_format(test_arena(), "%s%s", found, scalars_in(files.items[i], tag));
    return found;
}

static const char *metrics(const char *key) {
    const char *found = "";
    char *rest = test_read(test_path("run/metrics.jsonl"), NULL);
    for (const char *line; (line = strtok_r(rest, "\n", &rest));) {
        json_t *row = json_loads(line, 0, NULL), *value = json_object_get(row, key);
        if (value)
            found =
                arena_format(test_arena(), "%s%d:%.9g ", found, (int)json_integer_value(json_object_get(row, "step")),
                             (float)json_number_value(value));
        json_decref(row);
    }
    cr_assert_str_not_empty(found);
    return found;
}

Test(event_file, holds_the_metrics_until_it_is_overwritten) {
    static const char *const pairs[][2] = {{"train/loss", "loss"},
                                           {"train/lr", "lr"},
                                           {"train/grad_norm", "grad_norm"},
                                           {"eval/loss", "eval_loss"},
                                           {"eval/accuracy", "eval_accuracy"}};
    test_job_files(&PERCEPTRON);
    assert_status(test_run(2, "tutti train job.cfg --set output.tensorboard=true"), 0);
    assert_status(test_run(1, "tutti train job.cfg --set output.tensorboard=true --set train.steps=7 --resume"), 0);
    for (int i = 0; i < COUNT_OF(pairs); i++) cr_expect_str_eq(scalars(pairs[i][0]), metrics(pairs[i][1]));
    cr_expect_str_eq(scalars("start"), "1 5 ");
    Strings before = event_files();
    cr_assert_eq(before.count, 2, "each launch has a file");
    assert_status(test_run(1, "tutti train job.cfg --set output.tensorboard=true --overwrite"), 0);
    cr_expect(event_files().count == 1 && strcmp(event_files().items[0], before.items[1]) > 0);
    assert_status(test_run(1, "tutti train job.cfg --overwrite"), 0);
    cr_expect_not(file_exists(test_path("run/tensorboard")));
}

static void write_steps(int64_t after, int64_t last, double loss) {
    EventFile file;
    assert_ok(event_file_open(&file, test_path("run"), after));
    for (int64_t step = after + 1; step <= last; step++)
        assert_ok(event_file_add_step(&file, &(StepReport){step, .loss = loss}, 1));
    event_file_close(&file);
}

Test(event_file, each_step_stands_once_after_resuming) {
    static const struct {
        int64_t resumed_after, bytes_lost;
        const char *expected;
    } rows[] = {
        {3, 0, "1:1 2:1 3:1 4:2 "},
        {1, 0, "1:1 2:2 3:2 4:2 "},
        {2, 5, "1:1 2:1 3:2 4:2 "},
        {3, 1, "1:1 2:1 4:2 "},
    };
    assert_ok(folder_create(test_path("run")));
    for (int i = 0; i < COUNT_OF(rows); i++) {
        size_t size;
        write_steps(0, 3, 1);
        const char *newest = event_files().items[event_files().count - 1];
        test_read(newest, &size);
        cr_assert_eq(truncate(newest, (off_t)size - rows[i].bytes_lost), 0);
        write_steps(rows[i].resumed_after, 4, 2);
        cr_expect_str_eq(scalars("train/loss"), rows[i].expected, "row %d", i);
    }
}
