// base/error.h: errors as values. NULL is success; only the command prints one.
#pragma once

#include <stdarg.h>

#define PRINTF_LIKE(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

// The numbers are the command's exit statuses.
typedef enum Status { STATUS_OK = 0, STATUS_FAILURE = 1, STATUS_BAD_INPUT = 2, STATUS_STOPPED = 75 } Status;

typedef struct Error {
    Status status;
    char *message;
} Error;

// A mistake in the job, the model, the data or the flags.
Error *error_input(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
// Something that went wrong while running.
Error *error_failure(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
Error *error_new(Status status, const char *format, va_list arguments) PRINTF_LIKE(2, 0)
    __attribute__((returns_nonnull));

// Puts "context: " before the message. NULL passes through.
Error *error_wrap(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
// Keeps the earlier of two outcomes and frees the other, for clean-up that may itself fail.
Error *error_first(Error *first, Error *second);
void error_free(Error *error);

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        Error *tried = (call);                                                                                         \
        if (tried) return tried;                                                                                       \
    } while (0)
