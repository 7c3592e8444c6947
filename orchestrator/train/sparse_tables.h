// orchestrator/train/sparse_tables.h: lookup tables whose gradient is a list of the rows that a step has read.
//
// Such a table takes no part in the gradient stack or the exchange. Each micro-batch hands the host its rows' numbers
// and gradients. Every rank gets all of them, and each that holds the table makes the same sums and the same update. So
// the work follows the rows that were read, and no weights travel. The sums have the order that the dense gradient
// would.
#pragma once

#include "orchestrator/train/share.h"

typedef struct SparseTable {
    int parameter;
    int64_t width;
    // A step's list has `room` entries for each micro-batch. There, each lookup's rows follow those of the one before.
    int64_t room, entries;
    // Where its parts lie, in bytes.
    int64_t sources, values;     // in `gathered`
    int64_t terms, starts, rows; // in `plan`: the operands of runtime/kernels/sparse.h
} SparseTable;

typedef struct SparseTables {
    Rank *rank;
    LIST(SparseTable) all;
    Mirror gathered, plan;
    int64_t gathered_bytes, plan_bytes;
    struct RowEntry *sorted; // room for one table's entries
} SparseTables;

Error *sparse_tables_open(SparseTables *tables, Rank *rank);
// Collective, once the share's results are on the host: uploads the step's rows, and the plan of their sums.
void sparse_tables_gather(SparseTables *tables, const Share *share, const Batch *batch);
