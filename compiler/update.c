#include "compiler/update.h"

#include "runtime/kernels/map.h"
#include "runtime/kernels/product.h"
#include "runtime/kernels/sparse.h"

// Of Muon's Newton-Schulz iteration: X = a X + (b A + c A A) X, where A = X X'.
enum { COEFFICIENT_A, COEFFICIENT_B, COEFFICIENT_C, ITERATIONS = 5 };
static const float coefficients[] = {[COEFFICIENT_A] = 3.4445F, [COEFFICIENT_B] = -4.775F, [COEFFICIENT_C] = 2.0315F};

typedef struct Operand {
    Address address;
    View view;
} Operand;

static Operand tensor_at(Address address, int64_t first, Shape shape) {
    address.offset += first * (int64_t)sizeof(float);
    return (Operand){.address = address, .view = view_row_major(DTYPE_F32, shape)};
}

static Operand floats(Address address, int64_t first, int64_t count) { return tensor_at(address, first, SHAPE(count)); }
static Operand flat(Operand x) { return floats(x.address, 0, shape_count(x.view.shape)); }

// One float, as every element of a flat operand like x.
static Operand repeated(Address address, int64_t index, Operand x) {
    Operand result = floats(address, index, shape_count(x.view.shape));
    result.view.strides[0] = 0;
    return result;
}

static Operand transposed(Operand x) {
    x.view.shape = SHAPE(x.view.shape.dims[1], x.view.shape.dims[0]);
    x.view.strides[1] = x.view.strides[0];
    x.view.strides[0] = 1;
    return x;
}

// `kernel` lacks only its views.
static Instruction make_launch(Executable *executable, const char *label, Kernel kernel, const Operand *operands) {
    Arena *arena = &executable->arena;
    int count = kernel_operand_count(&kernel);
    View *views = ARENA_NEW(arena, View, count);
    Address *addresses = ARENA_NEW(arena, Address, count);
    for (int i = 0; i < count; i++) {
        views[i] = operands[i].view;
        addresses[i] = operands[i].address;
    }
    kernel.views = views;
    LIST_PUSH(arena, executable->kernels, kernel);
    return (Instruction){.kind = INSTRUCTION_LAUNCH,
                         .kernel = executable->kernels.count - 1,
                         .operand_count = count,
                         .operands = addresses,
                         .labels = arena_copy(arena, &label, sizeof label)};
}

static void append(UpdatePrograms *programs, Program *program, Instruction instruction) {
    LIST_PUSH(&programs->executable.arena, program->instructions, instruction);
}

static void add_squares(UpdatePrograms *programs, Program *program, const UpdatePiece *piece, Address values,
                        Address sums) {
    if (!piece->measured_count) return;
    Operand operands[] = {
        [BLOCK_SQUARES_X] = floats(values, piece->measured_first, piece->measured_count),
        [BLOCK_SQUARES_SUMS] = {
            .address = sums, .view = view_row_major(DTYPE_F64, SHAPE(divide_up(piece->measured_count, NORM_BLOCK)))}};
    Kernel kernel = {.name = "BlockSquares", .input_count = 1, .output_count = 1};
    append(programs, program, make_launch(&programs->executable, piece->name, kernel, operands));
}

int optimizer_state_count(const UpdateParams *params) {
    if (params->kind == OPTIMIZER_SGD) return params->momentum != 0 ? 1 : 0;
    bool has_two = params->kind == OPTIMIZER_ADAM || params->kind == OPTIMIZER_ADAMW || params->kind == OPTIMIZER_LAMB;
    return has_two ? 2 : 1;
}

void update_begin(UpdatePrograms *programs, int slot_count) {
    *programs = (UpdatePrograms){
        .executable = {.slot_count = slot_count, .constants = coefficients, .constant_bytes = sizeof coefficients}};
}

void update_add_piece(UpdatePrograms *programs, const UpdatePiece *piece) {
    Executable *executable = &programs->executable;
    int states = optimizer_state_count(&piece->params);
    Operand weight = floats(piece->weight, 0, piece->count), gradient = floats(piece->gradient, 0, piece->count);
    Operand update[] = {[UPDATE_SETTINGS] = floats(piece->settings, 0, sizeof(UpdateSettings) / sizeof(float)),
                        [UPDATE_GRADIENT] = gradient,
                        [UPDATE_WEIGHT] = weight,
                        [UPDATE_FIRST_STATE] = floats(piece->states[0], 0, states > 0 ? piece->count : 0),
                        [UPDATE_SECOND_STATE] = floats(piece->states[1], 0, states > 1 ? piece->count : 0)};
    Kernel kernel = {.name = "Update",
                     .params = arena_copy(&executable->arena, &piece->params, sizeof piece->params),
                     .input_count = 2,
                     .output_count = 3};
    add_squares(programs, &programs->sum_squares, piece, piece->gradient, piece->gradient_squares);
    append(programs, &programs->apply, make_launch(executable, piece->name, kernel, update));
    if (!optimizer_finds_direction(piece->params.kind)) return;

    if (piece->params.kind == OPTIMIZER_LAMB)
        add_squares(programs, &programs->apply, piece, piece->weight, piece->weight_squares);
    add_squares(programs, &programs->apply, piece, piece->gradient, piece->direction_squares);
    Operand descend[] = {
        [DESCEND_RATE] = floats(piece->rate, 0, 1), [DESCEND_DIRECTION] = gradient, [DESCEND_WEIGHT] = weight};
    append(programs, &programs->descend,
           make_launch(executable, piece->name, (Kernel){.name = "Descend", .input_count = 2, .output_count = 1},
                       descend));
}

static Operand typed(Address address, DType dtype, Shape shape) {
    return (Operand){.address = address, .view = view_row_major(dtype, shape)};
}

void update_add_table(UpdatePrograms *programs, const SparsePiece *piece) {
    Executable *executable = &programs->executable;
    Shape list = SHAPE(piece->most_rows, piece->width), table = SHAPE(piece->table_rows, piece->width);
    Operand sums = tensor_at(piece->sums, 0, list), rows = typed(piece->rows, DTYPE_I64, SHAPE(piece->most_rows));
    Operand sum[] = {[SUM_ROWS_VALUES] = tensor_at(piece->values, 0, list),
                     [SUM_ROWS_TERMS] = typed(piece->terms, DTYPE_I64, SHAPE(piece->most_rows, 2)),
                     [SUM_ROWS_STARTS] = typed(piece->starts, DTYPE_I64, SHAPE(piece->most_rows + 1)),
                     [SUM_ROWS_SUMS] = sums};
    Operand squares[] = {[ROW_SQUARES_SUMS] = sums,
                         [ROW_SQUARES_ROWS] = rows,
                         [ROW_SQUARES_TOTAL] = typed(piece->squares, DTYPE_F64, SHAPE(1))};
    Operand update[] = {[UPDATE_ROWS_SETTINGS] = floats(piece->settings, 0, sizeof(UpdateSettings) / sizeof(float)),
                        [UPDATE_ROWS_SUMS] = sums,
                        [UPDATE_ROWS_ROWS] = rows,
                        [UPDATE_ROWS_WEIGHT] = tensor_at(piece->weight, 0, table),
                        [UPDATE_ROWS_STATE] =
                            tensor_at(piece->state, 0, optimizer_state_count(&piece->params) ? table : SHAPE(0))};
    Kernel updating = {.name = "UpdateRows",
                       .params = arena_copy(&executable->arena, &piece->params, sizeof piece->params),
                       .input_count = 3,
                       .output_count = 2};
    append(programs, &programs->sum_squares,
           make_launch(executable, piece->name, (Kernel){.name = "SumRows", .input_count = 3, .output_count = 1}, sum));
    append(programs, &programs->sum_squares,
           make_launch(executable, piece->name, (Kernel){.name = "RowSquares", .input_count = 2, .output_count = 1},
                       squares));
    append(programs, &programs->apply, make_launch(executable, piece->name, updating, update));
}

// The last operand is the output.
static Instruction make_map(Executable *executable, const char *label, const MapParams *params, const Operand *operands,
                            int count) {
    return make_launch(executable, label,
                       (Kernel){.name = "Map", .params = params, .input_count = count - 1, .output_count = 1},
                       operands);
}
#define MAKE_MAP(executable, label, params, ...)                                                                       \
    make_map(executable, label, params, (Operand[]){__VA_ARGS__},                                                      \
             (int)(sizeof((Operand[]){__VA_ARGS__}) / sizeof(Operand)))

static Instruction make_product(Executable *executable, const char *label, Operand a, Operand b, Operand c) {
    return make_launch(executable, label, (Kernel){.name = "MatMul", .input_count = 2, .output_count = 1},
                       (Operand[]){[MATMUL_A] = a, [MATMUL_B] = b, [MATMUL_C] = c});
}

static int64_t square_floats(int64_t rows, int64_t columns) {
    return round_up(min64(rows, columns) * min64(rows, columns), CACHE_LINE / sizeof(float));
}

int64_t muon_scratch_floats(int64_t rows, int64_t columns) { return 2 * square_floats(rows, columns) + rows * columns; }

// A tall matrix is to be treated as its transpose. A and its square are symmetric, so that only swaps the factors.
void update_add_matrix(UpdatePrograms *programs, const MuonMatrix *matrix) {
    // With the inputs x, p, y, q: x / p; x p + y q; and x p + y.
    static const MapParams quotient = {.operation_count = 1, .operations = {{MAP_DIV, {0, 1}}}, .results = {0}};
    static const MapParams blend = {
        .operation_count = 3, .operations = {{MAP_MUL, {0, 1}}, {MAP_MUL, {2, 3}}, {MAP_ADD, {4, 5}}}, .results = {2}};
    static const MapParams scaled_sum = {
        .operation_count = 2, .operations = {{MAP_MUL, {0, 1}}, {MAP_ADD, {3, 2}}}, .results = {1}};
    Executable *executable = &programs->executable;
    const char *name = matrix->name;
    const Address constants = {.slot = SLOT_CONSTANTS};
    bool is_tall = matrix->rows > matrix->columns;
    int64_t side = min64(matrix->rows, matrix->columns), square = square_floats(matrix->rows, matrix->columns);
    Operand x = tensor_at(matrix->values, 0, SHAPE(matrix->rows, matrix->columns));
    Operand gram = tensor_at(matrix->scratch, 0, SHAPE(side, side)); // A, and then b A + c A A
    Operand gram_squared = tensor_at(matrix->scratch, square, SHAPE(side, side));
    Operand product = tensor_at(matrix->scratch, 2 * square, x.view.shape);

    append(programs, &programs->orthogonalize,
           MAKE_MAP(executable, name, &quotient, flat(x), repeated(matrix->norm, 0, x), flat(x)));
    Instruction iteration[] = {
        is_tall ? make_product(executable, name, transposed(x), x, gram)
                : make_product(executable, name, x, transposed(x), gram),
        make_product(executable, name, gram, gram, gram_squared),
        MAKE_MAP(executable, name, &blend, flat(gram), repeated(constants, COEFFICIENT_B, gram), flat(gram_squared),
                 repeated(constants, COEFFICIENT_C, gram), flat(gram)),
        is_tall ? make_product(executable, name, x, gram, product) : make_product(executable, name, gram, x, product),
        MAKE_MAP(executable, name, &scaled_sum, flat(x), repeated(constants, COEFFICIENT_A, x), flat(product), flat(x)),
    };
    for (int round = 0; round < ITERATIONS; round++)
        for (int i = 0; i < COUNT_OF(iteration); i++) append(programs, &programs->orthogonalize, iteration[i]);
}

void update_add_average(UpdatePrograms *programs, const AveragedPiece *piece) {
    // With the inputs weight, average and share.
    static const MapParams toward = {
        .operation_count = 3, .operations = {{MAP_SUB, {0, 1}}, {MAP_MUL, {3, 2}}, {MAP_ADD, {1, 4}}}, .results = {2}};
    Operand weight = floats(piece->weight, 0, piece->count), average = floats(piece->average, 0, piece->count);
    append(programs, &programs->average,
           MAKE_MAP(&programs->executable, piece->name, &toward, weight, average, repeated(piece->share, 0, weight),
                    average));
}
