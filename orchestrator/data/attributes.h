// orchestrator/data/attributes.h: NetCDF's attributes for packed and missing values, in whichever format holds them.
#pragma once

#include "orchestrator/data/source.h"

enum { MOST_ATTRIBUTE_NUMBERS = 1 << 16 };

typedef struct Attributes {
    void *owner;
    bool (*has)(void *owner, const char *name);
    Numbers (*numbers)(void *owner, const char *name); // none where it is absent, or holds something else
    bool is_unsigned;                                  // as _Unsigned says
    // The format's own fill value, or NaN: one that is missing wherever it stands, and one that is missing where a row
    // holds nothing else.
    double missing_fill, blank_fill;
} Attributes;

// Sets source->conventions, and the sign of source->array.dtype. `name` is the array's.
void attributes_apply(Source *source, const Attributes *attributes, const char *name, const SourceContext *context);
// What _Unsigned makes of the type.
DType dtype_without_sign(DType dtype);
