#include "orchestrator/data/gzip.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"

Error *gzip_open(GzipFile *file, const char *path) {
    enum { BUFFER_BYTES = 64 << 10 };
    *file = (GzipFile){path, gzopen(path, "rbe")};
    if (!file->stream) return input_error(path);
    gzbuffer(file->stream, BUFFER_BYTES);
    return NULL;
}

Error *gzip_read(GzipFile *file, void *data, int bytes, int *got) {
    int code;
    *got = gzread(file->stream, data, (unsigned)bytes);
    const char *message = gzerror(file->stream, &code); // starts with the path
    if (code == Z_OK) return NULL;
    return error_input("%s%s", message, code == Z_ERRNO ? "" : "; it is damaged or cut short, so fetch it again");
}

void gzip_close(GzipFile *file) {
    if (file->stream) gzclose(file->stream);
    file->stream = NULL;
}
