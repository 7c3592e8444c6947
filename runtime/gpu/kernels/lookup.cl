// Lookups and scatters in a table [outer, size, inner]. The host defines Value, its type, and IS_FLOAT.
//
// Updates to one entry must apply in order, which atomic additions would not. So the indices are sorted, and the thread
// at the start of each run of equal ones walks through that run.
#include "runtime/kernels/scatter.h"

#define NO_ROW (-1L)

FUNCTION long checked_row(const LookupArguments *a, long index, Faults faults) {
    if (index >= -a->size && index < a->size) return index < 0 ? index + a->size : index;
    report_fault(faults, FAULT_INDEX, index, a->size);
    return NO_ROW;
}

FUNCTION void gather(const LookupArguments a, LOCAL float *shared, GLOBAL const Value *table,
                     GLOBAL const long *indices, GLOBAL Value *y, Faults faults) {
    long outer = thread_number(), column = take_digit(&outer, a.inner), position = take_digit(&outer, a.indices);
    if (thread_number() >= a.count) return;
    long row = checked_row(&a, indices[position], faults);
    y[thread_number()] = row == NO_ROW ? (Value)0 : table[(outer * a.size + row) * a.inner.value + column];
}

FUNCTION void list_rows(const LookupArguments a, LOCAL float *shared, GLOBAL const long *indices,
                        GLOBAL SortEntry *entries, Faults faults) {
    long position = thread_number();
    if (position >= a.indices.value) return;
    SortEntry entry = {checked_row(&a, indices[position], faults), position};
    entries[position] = entry;
}

FUNCTION Value updated(long kind, Value old, Value update) {
    switch (kind) {
#if IS_FLOAT
    case SCATTER_ADD: return old + update;
    case SCATTER_MULTIPLY: return old * update;
    case SCATTER_MAX: return scalar_max(old, update);
    case SCATTER_MIN: return scalar_min(old, update);
#else
    case SCATTER_ADD: return (Value)((uint64_t)old + (uint64_t)update);
    case SCATTER_MULTIPLY: return (Value)((uint64_t)old * (uint64_t)update);
    case SCATTER_MAX: return old > update ? old : update;
    case SCATTER_MIN: return old < update ? old : update;
#endif
    default: return update;
    }
}

FUNCTION void scatter(const LookupArguments a, LOCAL float *shared, GLOBAL const SortEntry *sorted,
                      GLOBAL const Value *updates, GLOBAL Value *table) {
    long outer = thread_number(), column = take_digit(&outer, a.inner), first = take_digit(&outer, a.indices);
    if (thread_number() >= a.count) return;
    long row = sorted[first].key;
    if (row == NO_ROW || (first > 0 && sorted[first - 1].key == row)) return;
    table += (outer * a.size + row) * a.inner.value + column;
    updates += outer * a.indices.value * a.inner.value + column;
    Value value = *table;
    for (long i = first; i < a.indices.value && sorted[i].key == row; i++)
        value = updated(a.kind, value, updates[sorted[i].position * a.inner.value]);
    *table = value;
}
