// Zarr's compressors and checksums, under their names in either version.
#include <blosc.h>
#include <isa-l/crc.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "orchestrator/data/zarr_parts.h"

#define UNUSED __attribute__((unused))

static Error *too_long(void) { return error_input("it unpacks to more bytes than a chunk has"); }

static Error *decode_blosc(const ZarrCodec *codec UNUSED, ZarrBytes from, ZarrBytes *to) {
    size_t bytes = 0;
    if (blosc_cbuffer_validate(from.data, (size_t)from.count, &bytes))
        return error_input("blosc: its header is wrong, or it is cut short");
    if (bytes > (size_t)to->room) return too_long();
    to->count = blosc_decompress_ctx(from.data, to->data, bytes, 1);
    if (to->count == (int64_t)bytes) return NULL;
    const char *library = blosc_cbuffer_complib(from.data);
    return error_input("blosc cannot unpack it with %s", library ? library : "an unknown compressor");
}

static Error *decode_zstd(const ZarrCodec *codec UNUSED, ZarrBytes from, ZarrBytes *to) {
    size_t outcome = ZSTD_decompress(to->data, (size_t)to->room, from.data, (size_t)from.count);
    if (ZSTD_isError(outcome)) return error_input("zstd: %s", ZSTD_getErrorName(outcome));
    to->count = (int64_t)outcome;
    return NULL;
}

static Error *decode_deflate(const ZarrCodec *codec UNUSED, ZarrBytes from, ZarrBytes *to) {
    enum { ZLIB_OR_GZIP = MAX_WBITS + 32 };
    z_stream stream = {
        .next_in = from.data, .avail_in = (uInt)from.count, .next_out = to->data, .avail_out = (uInt)to->room};
    if (inflateInit2(&stream, ZLIB_OR_GZIP) != Z_OK) return error_failure("zlib has no memory");
    int outcome = inflate(&stream, Z_FINISH);
    while (outcome == Z_STREAM_END && stream.avail_in) { // gzip's members may follow one another
        inflateReset(&stream);
        outcome = inflate(&stream, Z_FINISH);
    }
    to->count = to->room - stream.avail_out;
    Error *error = NULL;
    if (outcome != Z_STREAM_END)
        error = stream.avail_out ? error_input("zlib: %s", stream.msg ? stream.msg : "it is cut short") : too_long();
    inflateEnd(&stream);
    return error;
}

Error *zarr_check_crc(const unsigned char *data, int64_t count) {
    uint32_t saved;
    if (count < ZARR_CHECKSUM_BYTES) return error_input("it is too short to have a crc32c");
    int64_t covered = count - ZARR_CHECKSUM_BYTES;
    memcpy(&saved, data + covered, sizeof saved);
    uint32_t found = ~crc32_iscsi((unsigned char *)data, (int)covered, ~0U);
    return saved == found ? NULL : error_input("its crc32c does not match");
}

static Error *decode_crc32c(const ZarrCodec *codec UNUSED, ZarrBytes from, ZarrBytes *to) {
    TRY(zarr_check_crc(from.data, from.count));
    to->count = from.count - ZARR_CHECKSUM_BYTES;
    memcpy(to->data, from.data, (size_t)to->count);
    return NULL;
}

// The writer put all elements' first bytes first, then their second bytes, and so on.
static Error *decode_shuffle(const ZarrCodec *codec, ZarrBytes from, ZarrBytes *to) {
    int64_t width = codec->element_bytes, elements = from.count / width;
    if (from.count % width) return error_input("shuffle: it is not a whole number of elements");
    for (int64_t byte = 0; byte < width; byte++)
        for (int64_t i = 0; i < elements; i++) to->data[i * width + byte] = from.data[byte * elements + i];
    to->count = from.count;
    return NULL;
}

static Error *configure(ZarrCodec *codec, const json_t *configuration) {
    enum { USUAL_ELEMENT_BYTES = 4, MOST_ELEMENT_BYTES = 256 };
    if (codec->decode == decode_crc32c && !strcmp(zarr_json_text(json_object_get(configuration, "location")), "start"))
        return error_input("tutti lacks the codec \"crc32c\" with the location \"start\"");
    if (codec->decode != decode_shuffle) return NULL;
    const json_t *given = json_object_get(configuration, "elementsize");
    codec->element_bytes = given ? max64(json_integer_value(given), 1) : USUAL_ELEMENT_BYTES;
    if ((!given || json_is_integer(given)) && codec->element_bytes <= MOST_ELEMENT_BYTES) return NULL;
    return error_input("the elementsize of \"shuffle\" must be an integer of at most %d", MOST_ELEMENT_BYTES);
}

Error *zarr_add_codec(ZarrCodecs *codecs, const char *name, const json_t *configuration) {
    static const char prefix[] = "numcodecs."; // how version 3 names those of version 2
    static const struct {
        const char *name;
        ZarrCodec codec;
    } known[] = {{"blosc", {decode_blosc}},  {"zstd", {decode_zstd}},     {"gzip", {decode_deflate}},
                 {"zlib", {decode_deflate}}, {"crc32c", {decode_crc32c}}, {"shuffle", {decode_shuffle}}};
    const char *bare = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
    if (!strcmp(bare, "bitround")) return NULL; // it rounds when writing, and leaves nothing to undo
    if (codecs->count == ZARR_MOST_CODECS) return error_input("there are more than %d codecs", ZARR_MOST_CODECS);
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(bare, known[i].name) != 0) continue;
        ZarrCodec *codec = &codecs->items[codecs->count++];
        *codec = known[i].codec;
        return configure(codec, configuration);
    }
    return error_input("tutti lacks the codec \"%.80s\"; store the array with blosc, zstd, gzip or zlib, and no filter",
                       name);
}

Error *zarr_decode(const ZarrCodecs *codecs, ZarrBytes *bytes, ZarrBytes *spare) {
    for (int i = codecs->count - 1; i >= 0; i--) {
        const ZarrCodec *codec = &codecs->items[i];
        TRY(codec->decode(codec, *bytes, spare));
        ZarrBytes decoded = *spare;
        *spare = *bytes;
        *bytes = decoded;
    }
    return NULL;
}
