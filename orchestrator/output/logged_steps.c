#include "orchestrator/output/logged_steps.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/folder.h"

Error *logged_steps_open(LoggedSteps *log, const char *path) {
    *log = (LoggedSteps){.path = path, .file = fopen(path, "re")};
    return log->file ? NULL : file_read_error(path);
}

void logged_steps_close(LoggedSteps *log) {
    if (log->file) fclose(log->file);
    free(log->line);
}

Error *logged_steps_find(LoggedSteps *log, int64_t step, StepReport *report) {
    while (getline(&log->line, &log->capacity, log->file) >= 0) {
        json_t *row = json_loads(log->line, JSON_DECODE_INT_AS_REAL, NULL);
        double logged_step = 0;
        bool is_a_step = !json_unpack(row, "{s:f, s:f, s:f, s:f}", "step", &logged_step, "loss", &report->loss, "lr",
                                      &report->learning_rate, "grad_norm", &report->gradient_norm);
        json_decref(row);
        if (is_a_step && logged_step == (double)step) return NULL;
    }
    if (ferror(log->file)) return file_read_error(log->path);
    return error_failure("step %" PRId64 " cannot be compared, since %s has no whole line for it", step, log->path);
}
