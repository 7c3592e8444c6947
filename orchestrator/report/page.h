// orchestrator/report/page.h: report.html, which has no script and refers to no other file.
#pragma once

#include "orchestrator/report/differences.h"

// Both are plain text.
typedef struct DigestLine {
    const char *label, *text;
} DigestLine;

typedef LIST(DigestLine) Digest;

// A table of plain text: a row of headings, then a row for each run, which starts with its name.
typedef LIST(Strings) Rows;

typedef struct Comparison {
    Rows progress;
    Rows best; // none if no run has evaluated
    Differences differences;
    Digest warnings; // labelled with their run
} Comparison;

extern const char *const activity_names[ACTIVITY_COUNT];

// The first is for one run, and the second for several.
void page_write(const Runs *runs, const Digest *digest, Text *html);
void page_write_comparison(const Runs *runs, const Comparison *comparison, Text *html);
