// Leaves the zeros of a padded batch out of a product.
//
// A row that only pads a sample, or that no label depends on, has a gradient of exactly zero. In dx = dy w it is a row
// of a, and gives a row of zeros. In dw = x' dy it is a term of every chain, and adds nothing. So the product is
// computed for the STRETCHES of rows, or of terms, that lie between long gaps of such zeros:
//
//     rows of a    x x x x x 0 0 0 0 0 0 x x x 0 x x x x 0 0
//     stretches    |-------|             |-------------|
//
// No bit changes, as runtime/kernels/arithmetic.h explains. But 0 times infinity is NaN, so nothing is left out where
// the other factor is not finite.
#include "runtime/cpu/kernels/matmul.h"

enum {
    WORTH_A_SEARCH = 1 << 24, // multiplications
    FEWEST_USES = 128,        // of each zero; with fewer, finding it costs much of what it saves
    SHORTEST_GAP = 48,        // between two stretches, each of which packs b or passes over c anew
    // Rows or terms are searched in groups.
    SMALLEST_GROUP = 4,
    MOST_GROUPS = 1024,
    TASK_GROUPS = 8,
};

typedef struct Search {
    const Product *product;
    Matrix b;
    bool is_for_rows; // or else for terms
    int64_t length, group_size, groups;
    bool *is_idle; // by group
} Search;

static bool any_element(Mask mask) {
    int32_t any = 0;
    for (int i = 0; i < VECTOR_FLOATS; i++) any |= mask[i];
    return any;
}

static bool are_zeros(const float *x, int64_t count) {
    enum { AT_ONCE = 256 };
    if (x[0] != 0) return false;
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        Mask differs = {0};
        for (int64_t i = first; i < min64(first + AT_ONCE, count); i += VECTOR_FLOATS)
            differs |= vec_load_upto(x + i, count - i) != 0;
        if (any_element(differs)) return false;
    }
    return true;
}

static bool are_finite(const float *x, int64_t count) {
    Mask is_not = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) is_not |= ~(vec_abs(vec_load_upto(x + i, count - i)) < INFINITY);
    return !any_element(is_not);
}

static bool is_idle(const Search *search, int64_t index) {
    const Product *product = search->product;
    if (search->is_for_rows) return are_zeros(matrix_from(product->a, index, 0).data, product->depth);
    const float *of_a = matrix_from(product->a, 0, index).data, *of_b = matrix_from(search->b, index, 0).data;
    if (are_zeros(of_a, product->rows)) return are_finite(of_b, product->columns);
    return are_zeros(of_b, product->columns) && are_finite(of_a, product->rows);
}

// It also clears the rows of c that are left out.
static void search_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Search *search = context;
    const Product *product = search->product;
    for (int64_t group = task * TASK_GROUPS; group < min64((task + 1) * TASK_GROUPS, search->groups); group++) {
        const int64_t first = group * search->group_size, end = min64(first + search->group_size, search->length);
        bool all_idle = true;
        for (int64_t i = first; i < end && all_idle; i++) all_idle = is_idle(search, i);
        search->is_idle[group] = all_idle;
        for (int64_t i = first; i < end && all_idle && search->is_for_rows; i++)
            memset(product->c + i * product->c_stride, 0, (size_t)float_bytes(product->columns));
    }
}

// The first stretch from that row or term on, which is empty if there is none.
static Span next_stretch(const Search *search, int64_t from, int64_t shortest_gap) {
    int64_t first = divide_up(from, search->group_size);
    while (first < search->groups && search->is_idle[first]) first++;
    if (first >= search->groups) return (Span){0};
    int64_t last = first;
    for (int64_t next = first + 1; next < search->groups && (next - last - 1) * search->group_size < shortest_gap;
         next++)
        if (!search->is_idle[next]) last = next;
    first *= search->group_size;
    return (Span){first, min64((last + 1) * search->group_size, search->length) - first};
}

static void multiply_rows(Cpu *cpu, const Search *search, Span rows) {
    Product part = *search->product;
    part.rows = rows.count;
    part.a = matrix_from(part.a, rows.first, 0);
    part.c += rows.first * part.c_stride;
    multiply_on_threads(cpu, &part, search->b);
}

// These two return false if the whole product is still to be computed.
static bool multiply_stretches_of_rows(Cpu *cpu, const Search *search) {
    const Product *whole = search->product;
    const Span first = next_stretch(search, 0, SHORTEST_GAP);
    if (!first.count || first.count == search->length) return false;
    multiply_rows(cpu, search, first);
    // Every element of b goes into each row of c, so one finite row shows that b is finite.
    if (!are_finite(whole->c + first.first * whole->c_stride, whole->columns)) return false;
    for (Span rows = first; (rows = next_stretch(search, rows.first + rows.count, SHORTEST_GAP)).count;)
        multiply_rows(cpu, search, rows);
    return true;
}

static bool multiply_stretches_of_terms(Cpu *cpu, const Search *search) {
    Product part = *search->product;
    // A chain that is added to c cannot be set down there halfway.
    const int64_t shortest_gap = part.adds ? INT64_MAX : SHORTEST_GAP;
    Span terms = next_stretch(search, 0, shortest_gap);
    if (!terms.count) return false;
    for (; terms.count; terms = next_stretch(search, terms.first + terms.count, shortest_gap)) {
        part.depth = terms.count;
        part.a = matrix_from(search->product->a, 0, terms.first);
        multiply_on_threads(cpu, &part, matrix_from(search->b, terms.first, 0));
        part.continues = true;
    }
    return true;
}

static bool multiply_stretches(Cpu *cpu, const Product *product, Matrix b) {
    if ((double)product->rows * (double)product->columns * (double)product->depth < WORTH_A_SEARCH) return false;
    const bool is_for_rows = product->a.column_stride == 1 && !product->adds && !product->continues;
    const bool is_for_terms = product->a.row_stride == 1 && b.column_stride == 1 && product->rows >= FEWEST_USES;
    if (product->columns < FEWEST_USES || !(is_for_rows || is_for_terms)) return false;

    bool idle_groups[MOST_GROUPS];
    Search search = {product, b, is_for_rows, is_for_rows ? product->rows : product->depth, .is_idle = idle_groups};
    search.group_size = max64(SMALLEST_GROUP, divide_up(search.length, MOST_GROUPS));
    search.groups = divide_up(search.length, search.group_size);
    pool_run(cpu->pool, divide_up(search.groups, TASK_GROUPS), search_task, &search);
    return is_for_rows ? multiply_stretches_of_rows(cpu, &search) : multiply_stretches_of_terms(cpu, &search);
}

void multiply_without_zeros(Cpu *cpu, const Product *product, Matrix b) {
    if (!multiply_stretches(cpu, product, b)) multiply_on_threads(cpu, product, b);
}
