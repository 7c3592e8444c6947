// One round of a merge sort. A thread finds where its entry belongs by bisecting the other runs that are merged.

// How many entries from `first` up to `end` have a key below this one, or with `counts_equal`, not above it.
FUNCTION long count_before(GLOBAL const SortEntry *entries, long first, long end, long key, bool counts_equal) {
    long low = first, high = end;
    while (low < high) {
        long middle = low + (high - low) / 2, other = entries[middle].key;
        if (other < key || (counts_equal && other == key))
            low = middle + 1;
        else
            high = middle;
    }
    return low - first;
}

FUNCTION void merge_runs(const MergeArguments a, LOCAL float *shared, GLOBAL const SortEntry *from,
                         GLOBAL SortEntry *to) {
    long stretch = thread_number(), own = take_digit(&stretch, a.length);
    if (thread_number() >= a.count) return;
    from += stretch * a.length.value;
    SortEntry entry = from[own];
    long own_run = own >> a.run_bits, first_run = own_run / MERGED_RUNS * MERGED_RUNS;
    long place = own - ((own_run - first_run) << a.run_bits);
    for (long run = first_run; run < first_run + MERGED_RUNS; run++)
        if (run != own_run)
            place += count_before(from, run << a.run_bits, least((run + 1) << a.run_bits, a.length.value), entry.key,
                                  run < own_run);
    to[stretch * a.length.value + place] = entry;
}
