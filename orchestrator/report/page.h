// orchestrator/report/page.h: report.html, which has no script and refers to no other file.
#pragma once

#include "orchestrator/report/history.h"

// Both are plain text.
typedef struct DigestLine {
    const char *label, *text;
} DigestLine;

typedef LIST(DigestLine) Digest;

extern const char *const activity_names[ACTIVITY_COUNT];

void page_write(const History *history, const Digest *digest, Text *html);
