// Elementwise chains and copies. A chain on floats becomes source code of its own.
#include "runtime/kernels/map.h"

#include <string.h>

#include "runtime/gpu/kernels/families.h"
#include "runtime/map_axes.h"

typedef struct Map {
    const MapParams *params;
    int input_count, operand_count;
    Strided operands[MAP_MAX_OPERANDS];
    int axis_count;
    MapAxis axes[MOST_MAP_AXES]; // from the innermost
} Map;

static void find_axes(Map *map) {
    View views[MAP_MAX_OPERANDS];
    for (int i = 0; i < map->operand_count; i++) views[i] = map->operands[i].view;
    map->axis_count = map_find_axes(views, map->operand_count, map->input_count, map->axes);
    if (!map->axis_count) map->axes[map->axis_count++] = (MapAxis){.length = 1};
}

// The axis along which some operand is contiguous although it is not along the innermost, or 0.
static int transposed_axis(const Map *map) {
    for (int i = 0; i < map->operand_count; i++)
        for (int axis = 1; axis < map->axis_count; axis++)
            if (map->axes[0].strides[i] > 1 && map->axes[axis].strides[i] == 1) return axis;
    return 0;
}

// For a transposition, a warp takes a patch of PATCH_WIDTH elements by 8, so that it uses all it loads on both sides.
static void walk_in_patches(Map *map) {
    enum { PATCH_WIDTH = 16 };
    int other = transposed_axis(map);
    MapAxis *axes = map->axes, across = axes[0];
    if (!other || across.length % PATCH_WIDTH || across.length == PATCH_WIDTH) return;
    across.length /= PATCH_WIDTH;
    for (int i = 0; i < map->operand_count; i++) across.strides[i] *= PATCH_WIDTH;
    axes[0].length = PATCH_WIDTH;
    axes[map->axis_count++] = axes[1];
    axes[1] = axes[other];
    axes[other == 1 ? map->axis_count - 1 : other] = across;
}

static ElementType element_type(DType dtype) {
    if (dtype == DTYPE_I64) return ELEMENT_INTEGER;
    return dtype == DTYPE_F32 ? ELEMENT_FLOAT : ELEMENT_BOOL;
}

static void add_integer_map(Dispatches *dispatches, const Map *map) {
    const MapOperation *operation = map->params->operations;
    IntegerMapArguments arguments = {.count = 1, .code = operation->code, .axes = map->axis_count};
    DispatchOperand places[INTEGER_MAP_OPERANDS];
    for (int i = 0; i < INTEGER_MAP_OPERANDS; i++) {
        int operand = operation->operands[i < map_arity(operation->code) ? i : 0];
        if (i == INTEGER_MAP_INPUTS) operand = map->input_count;
        places[i] = map->operands[operand].place;
        arguments.types[i] = element_type(map->operands[operand].view.dtype);
        for (int axis = 0; axis < map->axis_count; axis++)
            arguments.strides[i][axis] = map->axes[axis].strides[operand];
    }
    for (int axis = 0; axis < map->axis_count; axis++) {
        arguments.lengths[axis] = divisor_of(map->axes[axis].length);
        arguments.count *= map->axes[axis].length;
    }
    dispatch_add(dispatches, (Dispatch){"integer_map.cl", "integer_map", ARGUMENTS(IntegerMapArguments, &arguments),
                                        .groups = groups_for(arguments.count), .operands = places,
                                        .operand_count = INTEGER_MAP_OPERANDS});
}

static const char *type_name(const Map *map, int operand) {
    return map->operands[operand].view.dtype == DTYPE_F32 ? "float" : "uint8_t";
}

// With operand i at pointer p<i> and its quad in q<i>, and the chain's values in v0, v1 and so on.
static const char *write_function(Arena *arena, const Map *map) {
#define NAME_OF_CODE(name, arity) #name,
    static const char *const names[] = {MAP_CODES(NAME_OF_CODE)};
    const int inputs = map->input_count;
    Text text = {0};
    text_add(&text, "FUNCTION void map(const MapArguments a, LOCAL float *shared");
    for (int i = 0; i < map->operand_count; i++) text_add(&text, ", GLOBAL %s *p%d", type_name(map, i), i);
    text_add(&text, ") {\n    if (thread_number() >= a.quads) return;\n    Quad quad = own_quad(&a);\n");
    for (int i = 0; i < inputs; i++)
        text_add(&text, "    Four q%d = load_%s(p%d, &quad, a.strides[%d]);\n", i, type_name(map, i), i, i);
    for (int i = inputs; i < map->operand_count; i++) text_add(&text, "    Four q%d;\n", i);

    text_add(&text, "    UNROLL for (int i = 0; i < 4; i++) {\n");
    for (int i = 0; i < inputs; i++) text_add(&text, "        float v%d = q%d.at[i];\n", i, i);
    for (int i = 0; i < map->params->operation_count; i++) {
        const MapOperation *operation = &map->params->operations[i];
        text_add(&text, "        float v%d = map_%s(", inputs + i, names[operation->code]);
        for (int j = 0; j < map_arity(operation->code); j++)
            text_add(&text, j ? ", v%d" : "v%d", operation->operands[j]);
        text_add(&text, ");\n");
    }
    for (int i = inputs; i < map->operand_count; i++)
        text_add(&text, "        q%d.at[i] = v%d;\n", i, inputs + map->params->results[i - inputs]);
    text_add(&text, "    }\n");

    for (int i = inputs; i < map->operand_count; i++)
        text_add(&text, "    store_%s(p%d, &quad, a.strides[%d], q%d);\n", type_name(map, i), i, i, i);
    text_add(&text, "}\n");
    return arena_take_text(arena, &text);
}

// The length of map.cl's MapArguments depends on the chain, so they are put together here word by word.
static void add_float_map(Dispatches *dispatches, const Map *map) {
    enum { QUADS, ROW_LENGTH, FIRST_LENGTH, DIVISOR_WORDS = sizeof(Divisor) / sizeof(int64_t) };
    enum { FEW_AXES = 2, SOME_AXES = 4 }; // with only three counts, few programs are needed
    int axes = map->axis_count <= SOME_AXES ? SOME_AXES : MOST_MAP_AXES;
    if (map->axis_count <= FEW_AXES) axes = FEW_AXES;
    int64_t words[FIRST_LENGTH + (DIVISOR_WORDS + MAP_MAX_OPERANDS) * MOST_MAP_AXES] = {
        [QUADS] = 1, [ROW_LENGTH] = map->axes[0].length};
    int64_t *strides = words + FIRST_LENGTH + DIVISOR_WORDS * axes;
    DispatchOperand places[MAP_MAX_OPERANDS];
    for (int axis = 0; axis < axes; axis++) {
        Divisor length = divisor_of(axis ? map->axes[axis].length : divide_up(map->axes[0].length, 4));
        memcpy(words + FIRST_LENGTH + DIVISOR_WORDS * axis, &length, sizeof length);
        words[QUADS] *= length.value;
        for (int i = 0; i < map->operand_count; i++) strides[i * axes + axis] = map->axes[axis].strides[i];
    }
    for (int i = 0; i < map->operand_count; i++) places[i] = map->operands[i].place;
    Arena *arena = dispatches->arena;
    dispatch_add(
        dispatches,
        (Dispatch){"map.cl", "map",
                   .before = arena_format(arena, "#define AXES %d\n#define OPERANDS %d\n", axes, map->operand_count),
                   .after = write_function(arena, map), .arguments_type = "MapArguments",
                   .groups = groups_for(words[QUADS]), .arguments = words,
                   .argument_bytes = (size_t)(strides + map->operand_count * axes - words) * sizeof *words,
                   .operands = places, .operand_count = map->operand_count});
}

static void add_map(Dispatches *dispatches, Map *map) {
    if (!shape_count(map->operands[map->input_count].view.shape)) return;
    find_axes(map);
    walk_in_patches(map);
    bool has_integers = false;
    for (int i = 0; i < map->operand_count; i++) has_integers |= map->operands[i].view.dtype == DTYPE_I64;
    if (has_integers)
        add_integer_map(dispatches, map);
    else
        add_float_map(dispatches, map);
}

void add_copy(Dispatches *dispatches, Strided from, Strided to) {
    static const MapParams copy = {.operation_count = 1, .operations = {{MAP_COPY}}};
    add_map(dispatches, &(Map){.params = &copy, .input_count = 1, .operand_count = 2, .operands = {from, to}});
}

void add_clear(Dispatches *dispatches, DispatchOperand place, int64_t bytes) {
    dispatch_add(dispatches, (Dispatch){"flat.cl", "clear", ARGUMENTS(FlatArguments, &(FlatArguments){.count = bytes}),
                                        .groups = groups_for(divide_up(bytes, float_bytes(4))), OPERANDS(place)});
}

void add_flat(Dispatches *dispatches, const char *function, const Kernel *kernel, int64_t count) {
    dispatch_add(dispatches, (Dispatch){"flat.cl", function, ARGUMENTS(FlatArguments, &(FlatArguments){.count = count}),
                                        .groups = groups_for(divide_up(count, 4)), KERNEL_OPERANDS(kernel)});
}

static void map(const Kernel *kernel, Dispatches *dispatches) {
    Map map = {.params = kernel->params,
               .input_count = kernel->input_count,
               .operand_count = kernel->input_count + kernel->output_count};
    for (int i = 0; i < map.operand_count; i++) map.operands[i] = strided_operand(kernel, i);
    add_map(dispatches, &map);
}

static void copy(const Kernel *kernel, Dispatches *dispatches) {
    add_copy(dispatches, strided_operand(kernel, kernel->input_count - 1),
             strided_operand(kernel, kernel->input_count));
}

static void assemble(const Kernel *kernel, Dispatches *dispatches) {
    const Strided whole = strided_operand(kernel, kernel->input_count);
    if (assemble_leaves_gaps(kernel->params, kernel->views, kernel->input_count))
        add_clear(dispatches, whole.place, view_bytes(&whole.view));
    for (int i = 0; i < kernel->input_count; i++) {
        const PiecePlace place = assemble_place(kernel->params, kernel->views, kernel->input_count, i);
        add_copy(dispatches, strided_operand(kernel, i),
                 (Strided){operand_past(whole.place, place.offset), place.view});
    }
}

const GpuKernel gpu_map_kernels[] = {{"Assemble", assemble}, {"Copy", copy}, {"Map", map}, {0}};
