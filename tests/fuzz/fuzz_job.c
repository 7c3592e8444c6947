// Job files. One that is accepted must come through being written and read again unchanged.
#include <sanitizer/lsan_interface.h>
#include <string.h>

#include "orchestrator/job/job.h"
#include "tests/fuzz/harness.h"

// libconfig 1.5 drops the string token at which it finds a syntax error, out of its caller's reach.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
const char *__lsan_default_suppressions(void) { return "leak:strbuf_append\nleak:libconfig_yylex"; }

static Error *resolve(const char *path, Text *resolved) {
    const Job *job = NULL;
    Error *error = job_read(path, NULL, 0, PURPOSE_TRAIN, &job);
    Job settled;
    if (!error) error = job_settle_batch(job, 0, &settled);
    if (!error) job_write(&settled, resolved);
    if (job) job_free(job);
    return error;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text first = {0}, second = {0};
    Error *error = resolve(fuzz_file("input.cfg", data, size), &first);
    if (!error) fuzz_require(resolve(fuzz_file("resolved.cfg", first.chars, first.length), &second));
    if (strcmp(text_chars(&first), text_chars(&second)) != 0)
        fuzz_require(error_failure("this job:\n%s\nbecame:\n%s", first.chars, second.chars));
    error_free(error);
    text_free(&first);
    text_free(&second);
    return 0;
}
