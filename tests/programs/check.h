// tests/programs/check.h: what the programs that run under mpirun share. They say nothing unless a check fails.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

// mpirun then ends the other ranks.
#define CHECK(condition, ...)                                                                                          \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        fprintf(stderr, "%s:%d: %s: ", __FILE__, __LINE__, #condition);                                                \
        fprintf(stderr, __VA_ARGS__);                                                                                  \
        fputc('\n', stderr);                                                                                           \
        exit(1);                                                                                                       \
    } while (0)

static inline void check_ok(const Error *error) { CHECK(!error, "%s", error->message); }
