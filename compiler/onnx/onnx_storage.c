#include "compiler/onnx/onnx_storage.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/folder.h"
#include "base/paths.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/proto.h"

Error *onnx_tensor_layout(const Onnx__TensorProto *proto, DType *dtype, Shape *shape) {
    TRY(onnx_dtype(proto->data_type, dtype));
    if (proto->n_dims > MAX_RANK)
        return error_input("it has %zu dimensions, and at most %d are supported", proto->n_dims, MAX_RANK);
    *shape = (Shape){.rank = (int64_t)proto->n_dims};
    for (size_t i = 0; i < proto->n_dims; i++) shape->dims[i] = proto->dims[i];
    return shape_is_valid(*shape) ? NULL : error_input("its shape %s is impossible", shape_text(*shape).chars);
}

bool onnx_is_on_disk(const Onnx__TensorProto *proto) {
    return proto->data_location == ONNX_LOCATION_EXTERNAL || proto->has_skipped_bytes;
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key) {
    return entry_find(proto->external_data, proto->n_external_data, key);
}

// Leaves `number` alone where the key is absent.
static Error *external_number(const Onnx__TensorProto *proto, const char *key, int64_t *number) {
    const char *text = external_entry(proto, key);
    if (!text) return NULL;
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (isdigit((unsigned char)text[0]) && !*end && !errno) return NULL;
    return error_input("the %s of its external data, \"%s\", is not a count of bytes", key, text);
}

static Error *find_external_file(Arena *arena, const char *model_path, const char *location, const char **path,
                                 int64_t *size) {
    if (!location || !location[0]) return error_input("its external data has no location; export the model again");
    if (path_leaves_folder(location))
        return error_input("its external data \"%s\" is not a relative path inside the model's folder; save the model "
                           "again with its data beside it",
                           location);
    InputFile file;
    *path = path_join(arena, path_folder(arena, model_path), location);
    TRY(error_wrap(input_open(&file, *path), "its external data \"%s\" must be beside the model", location));
    *size = file.size;
    input_close(&file);
    if (path_links_outside(arena, *path, model_path))
        return error_input("its external data \"%s\" is a link to outside the model's folder; put the file itself "
                           "there, or link the model from the same place",
                           location);
    return NULL;
}

const char *onnx_absent_file(Arena *arena, const char *model_path, const Onnx__TensorProto *proto) {
    const char *location = external_entry(proto, "location");
    if (proto->data_location != ONNX_LOCATION_EXTERNAL || !location || path_leaves_folder(location)) return NULL;
    const char *path = path_join(arena, path_folder(arena, model_path), location);
    bool exists = true;
    Error *unknown = path_look_up(path, &exists);
    bool is_absent = !unknown && !exists;
    error_free(unknown); // onnx_locate meets it again
    return is_absent ? path : NULL;
}

Error *onnx_locate(Arena *arena, const char *model_path, const Onnx__TensorProto *proto, int64_t usual_bytes,
                   Extent *extent) {
    if (proto->data_location != ONNX_LOCATION_EXTERNAL) {
        *extent = (Extent){model_path, proto->skipped_offset, proto->skipped_bytes};
        return NULL;
    }
    int64_t size = 0;
    *extent = (Extent){.bytes = usual_bytes};
    TRY(find_external_file(arena, model_path, external_entry(proto, "location"), &extent->path, &size));
    TRY(external_number(proto, "offset", &extent->offset));
    TRY(external_number(proto, "length", &extent->bytes));
    if (extent->bytes < 0) extent->bytes = max64(size - extent->offset, 0);
    if (extent->bytes > size - extent->offset)
        return error_input("%s is cut short: it has %" PRId64 " bytes, and %" PRId64 " are needed from byte %" PRId64
                           "; copy it again, or run `git lfs pull` if it came from Git",
                           extent->path, size, extent->bytes, extent->offset);
    return NULL;
}
