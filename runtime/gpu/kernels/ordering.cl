// "TopK" and "CumSum".
#define SHARED_FLOATS (GROUP_THREADS * sizeof(SortEntry) / sizeof(float))
#define HIGHEST_KEY 0x7FFFFFFFFFFFFFFFL

// Better elements have lower keys, and equal ones the same.
FUNCTION SortEntry entry_of(const OrderingArguments *a, GLOBAL const uint8_t *x, long row, long position) {
    long at = row * a->length.value + position, key;
    if (a->is_float) {
        float value = ((GLOBAL const float *)x)[at];
        long size = bits_of_float(scalar_flush(value)) & 0x7FFFFFFF;
        key = value < 0 ? -size : size;
        if (value != value) key = HIGHEST_KEY;
    } else {
        key = ((GLOBAL const long *)x)[at];
    }
    SortEntry entry = {a->largest ? ~key : key, position};
    return entry;
}

FUNCTION bool comes_before(SortEntry a, SortEntry b) {
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// For a small k. A warp goes through its row k times, each time for the best entry after the one found before.
FUNCTION void select_best(const OrderingArguments a, LOCAL float *shared, GLOBAL const uint8_t *x,
                          GLOBAL long *indices) {
    long row = thread_number() / WARP_THREADS, n = row < a.rows ? a.length.value : 0;
    int member = THREAD % WARP_THREADS;
    LOCAL SortEntry *candidates = (LOCAL SortEntry *)shared + THREAD - member;
    SortEntry found = {-HIGHEST_KEY - 1, -1};
    for (long place = 0; place < a.k.value; place++) {
        SortEntry best = {HIGHEST_KEY, HIGHEST_KEY};
        for (long position = member; position < n; position += WARP_THREADS) {
            SortEntry entry = entry_of(&a, x, row, position);
            if (comes_before(found, entry) && comes_before(entry, best)) best = entry;
        }
        candidates[member] = best;
        BARRIER();
        for (int i = 0; i < WARP_THREADS; i++)
            if (comes_before(candidates[i], best)) best = candidates[i];
        found = best;
        if (n > 0 && member == 0) indices[row * a.k.value + place] = found.position;
        BARRIER();
    }
}

// For a larger k, these two come before and after a sort.
FUNCTION void list_entries(const OrderingArguments a, LOCAL float *shared, GLOBAL const uint8_t *x,
                           GLOBAL SortEntry *entries) {
    long row = thread_number(), position = take_digit(&row, a.length);
    if (row < a.rows) entries[thread_number()] = entry_of(&a, x, row, position);
}

FUNCTION void take_first(const OrderingArguments a, LOCAL float *shared, GLOBAL const SortEntry *sorted,
                         GLOBAL long *indices) {
    long row = thread_number(), place = take_digit(&row, a.k);
    if (row < a.rows) indices[thread_number()] = sorted[row * a.length.value + place].position;
}

// Each sum needs the one before it, so a row has one thread.
FUNCTION void running_sums(const OrderingArguments a, LOCAL float *shared, GLOBAL const uint8_t *x, GLOBAL uint8_t *y) {
    if (thread_number() >= a.rows) return;
    double float_sum = 0;
    uint64_t integer_sum = 0;
    for (long i = 0; i < a.length.value; i++) {
        long at = thread_number() * a.length.value + (a.reverse ? a.length.value - 1 - i : i);
        if (a.is_float) {
            double before = float_sum;
            float_sum += ((GLOBAL const float *)x)[at];
            ((GLOBAL float *)y)[at] = (float)(a.exclusive ? before : float_sum);
        } else {
            uint64_t before = integer_sum;
            integer_sum += ((GLOBAL const uint64_t *)x)[at];
            ((GLOBAL uint64_t *)y)[at] = a.exclusive ? before : integer_sum;
        }
    }
}
