// orchestrator/api/caller.h: the border between the calling program and the library: its thread's state, and its
// arrays.
#pragma once

#include <fenv.h>
#include <locale.h>

#include "base/error.h"
#include "base/shape.h"
#include "orchestrator/tutti_model.h"

// What the calling thread had set. A simulation may trap on infinities, which masks are made of, or round upward, or
// write decimal commas; none of that may reach a result.
typedef struct CallerState {
    fenv_t floats;
    locale_t locale;
} CallerState;

static inline void caller_set_aside(CallerState *caller, locale_t plain_locale) {
    fegetenv(&caller->floats);
    fesetenv(FE_DFL_ENV);
    caller->locale = uselocale(plain_locale);
}

static inline void caller_restore(const CallerState *caller) {
    uselocale(caller->locale);
    fesetenv(&caller->floats);
}

// These two refuse what no type or no array can be. The first axis of an array counts `counted`, for the message.
Error *caller_type(tutti_type type, DType *dtype);
Error *caller_rows(const tutti_array *array, const char *counted, Shape *row);
// The narrowest that holds the type's values. Of uint64, that is only the lower half.
tutti_type nearest_caller_type(DType dtype);
