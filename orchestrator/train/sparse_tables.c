#include "orchestrator/train/sparse_tables.h"

#include <limits.h>
#include <string.h>

#include "runtime/kernels/sparse.h"

// Where an entry of the list came from. It is all zeros for one that is not used.
typedef struct RowSource {
    int64_t row_plus_one, lookup;
} RowSource;

typedef struct RowEntry {
    int64_t row, entry;
} RowEntry;

static int64_t take(int64_t *end, int64_t bytes) {
    int64_t start = *end;
    *end += round_up(bytes, CACHE_LINE);
    return start;
}

Error *sparse_tables_open(SparseTables *tables, Rank *rank) {
    const Blueprint *blueprint = rank->blueprint;
    *tables = (SparseTables){.rank = rank};
    int64_t most_entries = 0;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        if (!weight->use.is_sparse) continue;
        SparseTable table = {
            .parameter = i, .width = weight->count / weight->shape.dims[0], .room = rows_read_of(blueprint, i)};
        table.entries = table.room * blueprint->tree.micro_batches;
        table.sources = take(&tables->gathered_bytes, table.entries * (int64_t)sizeof(RowSource));
        table.values = take(&tables->gathered_bytes, float_bytes(table.entries * table.width));
        table.terms = take(&tables->plan_bytes, table.entries * (int64_t)sizeof(RowTerm));
        table.starts = take(&tables->plan_bytes, (table.entries + 1) * (int64_t)sizeof(int64_t));
        table.rows = take(&tables->plan_bytes, table.entries * (int64_t)sizeof(int64_t));
        most_entries = max64(most_entries, table.entries);
        LIST_PUSH(&rank->arena, tables->all, table);
    }
    tables->sorted = ARENA_NEW(&rank->arena, RowEntry, 2 * most_entries);
    TRY(mirror_reserve(rank->device, tables->gathered_bytes, &tables->gathered));
    return mirror_reserve(rank->device, tables->plan_bytes, &tables->plan);
}

// Within its micro-batch's room.
static int64_t first_entry_of(const Compiled *compiled, const Result *result) {
    int64_t first = 0;
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *other = &compiled->results.items[i];
        if (other->kind == RESULT_ROW_NUMBERS && other->index == result->index && other->lookup < result->lookup)
            first += shape_count(other->shape);
    }
    return first;
}

// An index outside the table has failed the step already, and is left out.
static void put_sources(RowSource *sources, const Result *result, const int64_t *numbers, int64_t table_rows) {
    for (int64_t i = 0, count = shape_count(result->shape); i < count; i++) {
        int64_t row = numbers[i] < 0 ? numbers[i] + table_rows : numbers[i];
        if (row >= 0 && row < table_rows) sources[i] = (RowSource){.row_plus_one = row + 1, .lookup = result->lookup};
    }
}

static void put_micro_batch(SparseTables *tables, const SparseTable *table, int64_t index, const Compiled *compiled,
                            const char *results) {
    const Rank *rank = tables->rank;
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        bool is_sparse = result->kind == RESULT_ROW_NUMBERS || result->kind == RESULT_ROW_GRADIENTS;
        if (!is_sparse || result->index != table->parameter || result->stage != rank->facts.stage) continue;
        int64_t first = index * table->room + first_entry_of(compiled, result);
        const void *values = results + result->offset;
        if (result->kind == RESULT_ROW_NUMBERS)
            put_sources((RowSource *)mirror_at(tables->gathered, table->sources).host + first, result, values,
                        rank->blueprint->weights[table->parameter].shape.dims[0]);
        else
            memcpy(mirror_at(tables->gathered, table->values + float_bytes(first * table->width)).host, values,
                   (size_t)float_bytes(shape_count(result->shape)));
    }
}

// By row, a digit at a time from the lowest, which keeps each row's entries in their order. `spare` is as long as
// `entries`, and the result is one of the two.
static const RowEntry *sorted_by_row(RowEntry *entries, RowEntry *spare, int64_t count, int64_t table_rows) {
    enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };
    for (int shift = 0; (table_rows - 1) >> shift; shift += DIGIT_BITS) {
        int64_t places[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++) places[(entries[i].row >> shift) % DIGITS + 1]++;
        for (int digit = 0; digit < DIGITS; digit++) places[digit + 1] += places[digit];
        for (int64_t i = 0; i < count; i++) spare[places[(entries[i].row >> shift) % DIGITS]++] = entries[i];
        RowEntry *emptied = entries;
        entries = spare;
        spare = emptied;
    }
    return entries;
}

// How late the dense gradient would add two entries of one row, of which `a` comes just before `b`. It adds those of
// one lookup first, then the lookups, then a lane's micro-batches, and then the lanes by their tree.
static int lateness(const SparseTable *table, LaneTree tree, const RowSource *sources, int64_t a, int64_t b) {
    enum { IN_LOOKUP, IN_MICRO_BATCH, IN_LANE };
    int64_t first = a / table->room, second = b / table->room;
    if (first == second) return sources[a].lookup == sources[b].lookup ? IN_LOOKUP : IN_MICRO_BATCH;
    int result = IN_LANE;
    for (int64_t differing = (first * tree.lanes / tree.micro_batches) ^ (second * tree.lanes / tree.micro_batches);
         differing; differing /= 2)
        result++;
    return result;
}

// As an expression is turned into postfix form: an addition waits until the next one is no earlier than itself.
static void plan_row(const SparseTable *table, LaneTree tree, const RowSource *sources, const RowEntry *entries,
                     int64_t count, RowTerm *terms) {
    int waiting[DEEPEST_ROW_STACK], depth = 0;
    for (int64_t i = 0; i < count; i++) {
        int next = i + 1 < count ? lateness(table, tree, sources, entries[i].entry, entries[i + 1].entry) : INT_MAX;
        terms[i] = (RowTerm){.value = entries[i].entry};
        while (depth && waiting[depth - 1] <= next) {
            depth--;
            terms[i].merges++;
        }
        waiting[depth++] = next;
    }
}

static void plan_sums(SparseTables *tables, const SparseTable *table) {
    const Blueprint *blueprint = tables->rank->blueprint;
    const RowSource *sources = mirror_at(tables->gathered, table->sources).host;
    int64_t count = 0;
    for (int64_t i = 0; i < table->entries; i++)
        if (sources[i].row_plus_one)
            tables->sorted[count++] = (RowEntry){.row = sources[i].row_plus_one - 1, .entry = i};
    const RowEntry *sorted = sorted_by_row(tables->sorted, tables->sorted + count, count,
                                           blueprint->weights[table->parameter].shape.dims[0]);

    RowTerm *terms = mirror_at(tables->plan, table->terms).host;
    int64_t *starts = mirror_at(tables->plan, table->starts).host, *rows = mirror_at(tables->plan, table->rows).host;
    for (int64_t sum = 0; sum < table->entries; sum++) {
        int64_t first = starts[sum], end = first;
        rows[sum] = first < count ? sorted[first].row : -1;
        while (end < count && sorted[end].row == rows[sum]) end++;
        plan_row(table, blueprint->tree, sources, sorted + first, end - first, terms + first);
        starts[sum + 1] = end;
    }
}

void sparse_tables_gather(SparseTables *tables, const Share *share, const Batch *batch) {
    Rank *rank = tables->rank;
    if (!tables->all.count) return;
    memset(tables->gathered.host, 0, (size_t)tables->gathered_bytes);
    for (int own = 0; own < share_count(share, batch); own++) {
        const Compiled *compiled = &share_micro_batch(share, batch, own).variant->compiled;
        for (int i = 0; i < tables->all.count; i++)
            put_micro_batch(tables, &tables->all.items[i], share_index(share, own), compiled,
                            share_results(share, own));
    }
    group_merge(rank->world, tables->gathered.host, tables->gathered_bytes);
    Activity before = rank_switch_activity(rank, TIME_COMPUTE);
    for (int i = 0; i < tables->all.count; i++)
        if (rank->plan->places[tables->all.items[i].parameter].offset >= 0) plan_sums(tables, &tables->all.items[i]);
    mirror_upload(rank->device, tables->gathered, tables->gathered_bytes);
    mirror_upload(rank->device, tables->plan, tables->plan_bytes);
    rank_switch_activity(rank, before);
}
