#include "orchestrator/train/constants.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "comm/liveness.h"
#include "compiler/onnx/message.h"

typedef struct Constant {
    const char *description;
    uint64_t seed;    // a hash of whatever it has besides `values`
    TensorRef values; // for a Constant with no tensor, an empty one
} Constant;

typedef struct Inventory {
    Arena arena;
    const Blueprint *blueprint;
    LIST(Constant) constants;
    int64_t elements;
} Inventory;

static void add_constant(Inventory *inventory, Constant constant) {
    LIST_PUSH(&inventory->arena, inventory->constants, constant);
    inventory->elements += shape_count(constant.values.shape);
}

static void add_tensor(Inventory *inventory, const char *description, const Onnx__TensorProto *proto) {
    TensorRef values;
    Error *unreadable = onnx_file_tensor(inventory->blueprint->model.file, proto, &values);
    if (!unreadable) add_constant(inventory, (Constant){.description = description, .values = values});
    error_free(unreadable); // the model has compiled, so training does not read this one
}

static void add_attribute(Inventory *inventory, const char *description, const Onnx__AttributeProto *attribute) {
    uint64_t hash = XXH3_64bits(&attribute->f, sizeof attribute->f);
    hash = XXH3_64bits_withSeed(&attribute->i, sizeof attribute->i, hash);
    hash = XXH3_64bits_withSeed(attribute->s.data, attribute->s.len, hash);
    hash = XXH3_64bits_withSeed(attribute->floats, attribute->n_floats * sizeof *attribute->floats, hash);
    hash = XXH3_64bits_withSeed(attribute->ints, attribute->n_ints * sizeof *attribute->ints, hash);
    hash = XXH3_64bits_withSeed(attribute->ref_attr_name, strlen(attribute->ref_attr_name), hash);
    for (size_t i = 0; i < attribute->n_strings; i++)
        hash = XXH3_64bits_withSeed(attribute->strings[i].data, attribute->strings[i].len, hash);
    if (attribute->t)
        add_tensor(inventory, description, attribute->t);
    else
        add_constant(inventory, (Constant){.description = description, .seed = hash, .values = {.shape = SHAPE(0)}});
}

// Nodes need not have names, so a node is known by its first output.
static Error *add_node(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Inventory *inventory = context;
    const char *output = "";
    for (size_t i = 0; i < node->n_output && !output[0]; i++) output = node->output[i];
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = node->attribute[i];
        const char *description = node_is(node, "Constant")
                                      ? arena_format(&inventory->arena, "constant \"%s\"", output)
                                      : arena_format(&inventory->arena, "attribute %s of the %s that gives \"%s\"",
                                                     attribute->name, node->op_type, output);
        add_attribute(inventory, description, attribute);
    }
    return NULL;
}

static Error *add_initializers(void *message, void *context) {
    const Onnx__GraphProto *graph = message;
    Inventory *inventory = context;
    const Model *model = &inventory->blueprint->model;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__TensorProto *proto = graph->initializer[i];
        bool is_weight = graph == model->file->model->graph && model_parameter(model, proto->name) >= 0;
        if (!is_weight) add_tensor(inventory, arena_format(&inventory->arena, "constant \"%s\"", proto->name), proto);
    }
    return NULL;
}

static void add_defaults(Inventory *inventory, const Onnx__FunctionProto *function) {
    for (size_t i = 0; i < function->n_attribute_proto; i++) {
        const Onnx__AttributeProto *attribute = function->attribute_proto[i];
        add_attribute(inventory,
                      arena_format(&inventory->arena, "default %s of the function %s", attribute->name, function->name),
                      attribute);
    }
}

static void take_inventory(Inventory *inventory) {
    const Blueprint *blueprint = inventory->blueprint;
    Onnx__ModelProto *model = blueprint->model.file->model;
    message_visit(&model->base, &onnx__graph_proto__descriptor, add_initializers, inventory);
    message_visit(&model->base, &onnx__node_proto__descriptor, add_node, inventory);
    for (size_t i = 0; i < model->n_functions; i++) add_defaults(inventory, model->functions[i]);
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        if (weight_is_trained(weight) || weight->start.drawing) continue; // the job itself fixes drawn values
        const char *description = arena_format(&inventory->arena, "frozen weight \"%s\"", weight->name);
        add_constant(inventory, (Constant){.description = description, .values = weight->start});
    }
}

// Hashes the values as training sees them, so that how a file stores them does not matter.
static Error *hash_constant(const Constant *constant, uint64_t *hash) {
    enum { CHUNK = 1 << 16 };
    const TensorRef *tensor = &constant->values;
    DType dtype = dtype_computed(tensor->dtype);
    int64_t all = shape_count(tensor->shape);
    size_t size = (size_t)dtype_size(dtype);
    void *values = allocate((size_t)min64(all, CHUNK), size);
    Error *error = NULL;
    *hash = XXH3_64bits_withSeed(tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t), constant->seed);
    for (int64_t first = 0; first < all && !error; first += CHUNK) {
        int64_t count = min64(CHUNK, all - first);
        error = tensor_ref_read(tensor, first, count, dtype, values);
        *hash = XXH3_64bits_withSeed(values, (size_t)count * size, *hash);
        liveness_poll();
    }
    free(values);
    return error;
}

// The constants are laid end to end and cut into equal shares. Each goes to the rank in whose share it starts.
static Error *hash_own_share(const Inventory *inventory, Group *world, uint64_t *hashes) {
    int64_t share = inventory->elements / group_size(world) + 1, start = 0;
    for (int i = 0; i < inventory->constants.count; i++) {
        const Constant *constant = &inventory->constants.items[i];
        if (start / share == group_rank(world)) TRY(hash_constant(constant, &hashes[i]));
        start += shape_count(constant->values.shape);
    }
    return NULL;
}

static json_t *describe(const Inventory *inventory, const uint64_t *hashes) {
    json_t *object = json_object();
    for (int i = 0; i < inventory->constants.count; i++) {
        json_t *text = json_string(inventory->constants.items[i].description);
        const char *key = text ? json_string_value(text) : "constant whose name is not UTF-8";
        // Subgraphs and functions may use the same names, and then one hash covers all who share the description.
        const char *earlier = json_string_value(json_object_get(object, key));
        uint64_t hash = earlier ? XXH3_64bits_withSeed(earlier, strlen(earlier), hashes[i]) : hashes[i];
        json_object_set_new(object, key, json_sprintf("%016" PRIx64, hash));
        json_decref(text);
    }
    return object;
}

static Error *check_same_count(const Inventory *inventory, Group *world) {
    int first = inventory->constants.count;
    group_broadcast(world, 0, &first, sizeof first);
    if (first == inventory->constants.count) return NULL;
    return error_input("rank %d sees another %s than rank 0 does; give every host the same files", group_rank(world),
                       inventory->blueprint->job->model.file);
}

Error *constants_hash(const Blueprint *blueprint, Group *world, json_t **hashes) {
    Inventory inventory = {.blueprint = blueprint};
    take_inventory(&inventory);
    uint64_t *numbers = ARENA_NEW(&inventory.arena, uint64_t, inventory.constants.count);
    Error *error = check_same_count(&inventory, world);
    if (!error) error = hash_own_share(&inventory, world, numbers);
    error = group_agree(world, error);
    if (!error) group_merge(world, numbers, inventory.constants.count * (int64_t)sizeof *numbers);
    if (!error && !group_rank(world)) *hashes = describe(&inventory, numbers);
    arena_free(&inventory.arena);
    return error;
}
