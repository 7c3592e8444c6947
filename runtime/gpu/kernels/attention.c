// Attention and its gradient.
#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/product.h"

enum { MOST_ATTENTION_OPERANDS = 10 };

// What the dispatches of both kernels share.
typedef struct Attention {
    AttentionArguments arguments;
    int64_t heads;
    DispatchOperand operands[MOST_ATTENTION_OPERANDS]; // q, k, v, the mask and the dropout mask
    int operand_count;
} Attention;

// The inputs of "Attention" start at operand `first`. The queries stand in for those that are absent.
static Attention attention_of(const Kernel *kernel, int first) {
    const AttentionParams *params = kernel->params;
    const int query = first + ATTENTION_QUERY, key = first + ATTENTION_KEY, value = first + ATTENTION_VALUE;
    const int mask = params->masked ? first + ATTENTION_MASK : query;
    const int dropout_mask = params->dropout_scale != 0 ? kernel->input_count - 1 : query;
    const View *views = kernel->views;
    const int64_t rank = views[query].shape.rank;
    return (Attention){.arguments = {.queries = views[query].shape.dims[rank - 2],
                                     .keys = views[key].shape.dims[rank - 2],
                                     .key_width = views[key].shape.dims[rank - 1],
                                     .value_width = views[value].shape.dims[rank - 1],
                                     .scale = params->scale,
                                     .dropout_scale = params->dropout_scale,
                                     .causal = params->causal,
                                     .masked = params->masked,
                                     .heads = batch_shape_of(&views[query]),
                                     .q = matrix_strides_of(&views[query]),
                                     .k = matrix_strides_of(&views[key]),
                                     .v = matrix_strides_of(&views[value]),
                                     .mask = matrix_strides_of(&views[mask])},
                       .heads = shape_span(views[query].shape, 0, rank - 2),
                       .operands = {{query}, {key}, {value}, {mask}, {dropout_mask}},
                       .operand_count = 5};
}

static void add_operand(Attention *attention, DispatchOperand operand) {
    attention->operands[attention->operand_count++] = operand;
}

// Its results have that many rows and columns for each head.
static void add_tiles(Dispatches *dispatches, Attention attention, const char *file, const char *function, int64_t rows,
                      int64_t columns) {
    if (!rows) return;
    int chunks = columns > SMALL_TILE ? 2 : 1;
    attention.arguments.tiles = tile_grid(rows, columns, SMALL_TILE, chunks * SMALL_TILE);
    dispatch_add(dispatches, (Dispatch){file, function, arena_format(dispatches->arena, "#define CHUNKS %d\n", chunks),
                                        ARGUMENTS(AttentionArguments, &attention.arguments),
                                        .groups = attention.heads * tiles_of(attention.arguments.tiles),
                                        .operands = attention.operands, .operand_count = attention.operand_count});
}

static void attention(const Kernel *kernel, Dispatches *dispatches) {
    Attention forward = attention_of(kernel, 0);
    const int y = kernel->input_count + ATTENTION_OUTPUT_Y;
    forward.arguments.result = matrix_strides_of(&kernel->views[y]);
    add_operand(&forward, operand_of(y));
    add_operand(&forward, operand_of(kernel->input_count + ATTENTION_OUTPUT_STATISTICS));
    add_tiles(dispatches, forward, "attention_forward.cl", "attend", forward.arguments.queries,
              forward.arguments.value_width);
}

static void attention_gradient(const Kernel *kernel, Dispatches *dispatches) {
    Attention of_queries = attention_of(kernel, ATTENTION_GRADIENT_INPUTS);
    const AttentionArguments *sizes = &of_queries.arguments;
    DispatchOperand means = dispatch_take_scratch(dispatches, float_bytes(of_queries.heads * sizes->queries));
    add_row_dots(dispatches, strided_operand(kernel, ATTENTION_GRADIENT_DY),
                 strided_operand(kernel, ATTENTION_GRADIENT_Y), means);
    of_queries.arguments.dy = matrix_strides_of(&kernel->views[ATTENTION_GRADIENT_DY]);
    add_operand(&of_queries, operand_of(ATTENTION_GRADIENT_DY));
    add_operand(&of_queries, operand_of(ATTENTION_GRADIENT_STATISTICS));
    add_operand(&of_queries, means);
    Attention of_keys = of_queries;

    const int dq = kernel->input_count + ATTENTION_GRADIENT_OUTPUT_DQ;
    of_queries.arguments.result = matrix_strides_of(&kernel->views[dq]);
    add_operand(&of_queries, operand_of(dq));
    add_tiles(dispatches, of_queries, "attention_gradient.cl", "query_gradient", sizes->queries, sizes->key_width);

    const int dk = kernel->input_count + ATTENTION_GRADIENT_OUTPUT_DK;
    const int dv = kernel->input_count + ATTENTION_GRADIENT_OUTPUT_DV;
    of_keys.arguments.result = matrix_strides_of(&kernel->views[dk]);
    of_keys.arguments.second_result = matrix_strides_of(&kernel->views[dv]);
    add_operand(&of_keys, operand_of(dk));
    add_operand(&of_keys, operand_of(dv));
    add_tiles(dispatches, of_keys, "attention_gradient.cl", "key_value_gradient", sizes->keys,
              max64(sizes->key_width, sizes->value_width));
}

const GpuKernel gpu_attention_kernels[] = {{"Attention", attention}, {"AttentionGradient", attention_gradient}, {0}};
