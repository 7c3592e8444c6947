// orchestrator/data/gzip.h: reading a file from start to end, whether or not it is gzipped.
#pragma once

#include <zlib.h>

#include "base/file.h"

typedef struct GzipFile {
    const char *path; // borrowed
    gzFile stream;
} GzipFile;

Error *gzip_open(GzipFile *file, const char *path);
// Gets fewer than `bytes` only at the end of the file.
Error *gzip_read(GzipFile *file, void *data, int bytes, int *got);
void gzip_close(GzipFile *file);
