#include "base/error.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

Error *error_new(Status status, const char *format, va_list arguments) {
    Text text = {0};
    text_add_list(&text, format, arguments);
    Error *error = allocate(1, sizeof *error);
    *error = (Error){status, text.chars};
    return error;
}

Error *error_input(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Error *error = error_new(STATUS_BAD_INPUT, format, arguments);
    va_end(arguments);
    return error;
}

Error *error_failure(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Error *error = error_new(STATUS_FAILURE, format, arguments);
    va_end(arguments);
    return error;
}

Error *error_wrap(Error *error, const char *format, ...) {
    if (!error) return NULL;
    Text text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    text_add(&text, ": %s", error->message);
    free(error->message);
    error->message = text.chars;
    return error;
}

Error *error_first(Error *first, Error *second) {
    if (!first) return second;
    error_free(second);
    return first;
}

void error_free(Error *error) {
    if (!error) return;
    free(error->message);
    free(error);
}
