// orchestrator/report/page.h: report.html, which has no script and refers to no other file.
#pragma once

#include "orchestrator/report/history.h"

// A line of the digest, as plain text.
typedef struct Finding {
    const char *label, *text;
} Finding;

typedef LIST(Finding) Digest;

extern const char *const activity_names[ACTIVITY_COUNT];

void page_write(const History *history, const Digest *digest, Text *html);
