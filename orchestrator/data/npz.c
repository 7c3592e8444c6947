// Numpy's .npz: a zip archive of .npy files.
#include <errno.h>
#include <isa-l/crc.h>
#include <stdio.h>
#include <string.h>
#include <zip.h>

#include "base/file.h"

#include "orchestrator/data/formats.h"

typedef struct Archive {
    const char *path;
    zip_t *zip;
    FILE *file; // owned by `zip`
} Archive;

static Error *unreadable(const Archive *archive, zip_error_t *reason) {
    return error_input("%s cannot be read as .npz (%s); write it again with numpy.savez", archive->path,
                       zip_error_strerror(reason));
}

static Error *archive_open(Archive *archive, const char *path) {
    *archive = (Archive){.path = path, .file = fopen(path, "rbe")};
    if (!archive->file) return input_error(path);
    zip_error_t reason;
    zip_error_init(&reason);
    zip_source_t *bytes = zip_source_filep_create(archive->file, 0, -1, &reason);
    if (bytes) archive->zip = zip_open_from_source(bytes, ZIP_RDONLY, &reason);
    Error *error = archive->zip ? NULL : unreadable(archive, &reason);
    if (!bytes) fclose(archive->file);
    if (error) zip_source_free(bytes);
    zip_error_fini(&reason);
    return error;
}

// The members called NAME.npy, by NAME.
static Strings list_arrays(const Archive *archive, Arena *arena) {
    Strings names = {0};
    for (zip_int64_t i = 0, count = zip_get_num_entries(archive->zip, 0); i < count; i++) {
        const char *name = zip_get_name(archive->zip, (zip_uint64_t)i, 0), *dot = name ? strrchr(name, '.') : NULL;
        if (dot && !strcmp(dot, ".npy")) LIST_PUSH(arena, names, arena_format(arena, "%.*s", (int)(dot - name), name));
    }
    return names;
}

// libzip does not say where a member's bytes lie, but reading the first of them leaves the file just past it.
static Error *locate_stored(const Archive *archive, zip_file_t *member, int64_t *offset) {
    char first;
    if (zip_fread(member, &first, 1) < 0) return unreadable(archive, zip_file_get_error(member));
    *offset = ftello(archive->file) - 1;
    return NULL;
}

// Asks for more than `size`, since it is at the member's end that libzip verifies the checksum.
static Error *unpack(const Archive *archive, zip_file_t *member, int64_t size, Scratch *scratch) {
    char buffer[128 << 10];
    TRY(error_wrap(scratch_check_room(scratch, size), "%s", archive->path));
    for (int64_t done = 0, got = 1; got; done += got) {
        got = zip_fread(member, buffer, sizeof buffer);
        if (got < 0) return unreadable(archive, zip_file_get_error(member));
        if (got ? done + got > size : done < size)
            return error_input("%s is damaged: an array's size is not what its entry says", archive->path);
        TRY(error_wrap(scratch_append(scratch, buffer, got), "%s", archive->path));
    }
    return NULL;
}

// A stored member is read in place, where libzip does not see it.
static Error *verify_stored(const InputFile *member, int64_t offset, int64_t size, uint32_t expected) {
    unsigned char buffer[128 << 10];
    uint32_t crc = 0;
    for (int64_t done = 0; done < size; done += (int64_t)sizeof buffer) {
        int64_t bytes = min64(sizeof buffer, size - done);
        TRY(input_read(member, offset + done, bytes, buffer));
        crc = crc32_gzip_refl(crc, buffer, (uint64_t)bytes);
    }
    if (crc == expected) return NULL;
    return error_input("%s is damaged: its CRC is not the one that was saved with it; fetch it again", member->path);
}

static Error *describe_member(Source *source, const Archive *archive, const char *name, const SourceContext *context,
                              Arena *arena) {
    Scratch *scratch = context->scratch;
    zip_stat_t entry;
    zip_file_t *member = zip_stat(archive->zip, name, 0, &entry) ? NULL : zip_fopen_index(archive->zip, entry.index, 0);
    if (!member) return unreadable(archive, zip_get_error(archive->zip));
    bool is_stored = entry.comp_method == ZIP_CM_STORE;
    int64_t offset = scratch->file.size, size = entry.size > INT64_MAX ? INT64_MAX : (int64_t)entry.size;
    Error *error = is_stored ? locate_stored(archive, member, &offset) : unpack(archive, member, size, scratch);
    zip_fclose(member);
    TRY(error);
    InputFile holder = is_stored ? source->file : scratch->file;
    holder.path = arena_format(arena, "%s (%s)", source->path, name);
    if (is_stored && size <= context->allowance->checksums) {
        context->allowance->checksums -= size;
        TRY(verify_stored(&holder, offset, size, entry.crc));
    }
    TRY(npy_read_header(&holder, offset, min64(size, holder.size - offset), &source->array));
    source->array.data_offset += offset;
    if (!is_stored) source->access = &access_scratch;
    return NULL;
}

Error *describe_npz(Source *source, const SourceContext *context) {
    Archive archive;
    TRY(archive_open(&archive, source->path));
    Arena arena = {0};
    Strings names = list_arrays(&archive, &arena);
    const char *chosen;
    Error *error = choose_array(source, context, &names, &chosen);
    if (!error) {
        const char *member = arena_format(&arena, "%s.npy", chosen);
        error = describe_member(source, &archive, member, context, &arena);
    }
    arena_free(&arena);
    zip_discard(archive.zip);
    return error;
}
