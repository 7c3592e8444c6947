// orchestrator/infer/row_programs.h: a model for any number of rows, each of which has the same shape.
//
// A program's shapes are static. So there are programs for a few numbers of rows, and a call's rows go through them in
// pieces, the last of which may be padded. That changes no bit, as long as the model keeps its rows apart.
#pragma once

#include "base/warnings.h"
#include "orchestrator/infer/runner.h"

// An output that has a row for each row of the inputs.
typedef struct RowOutput {
    int index; // among the model's outputs
    DType type;
    Shape row;
} RowOutput;

typedef struct RowProgram {
    int64_t rows;
    Forward forward;
    const Result **results; // by RowOutput
} RowProgram;

typedef struct RowPrograms {
    Arena arena;
    Shape *input_rows; // by input: the shape of one row
    LIST(RowOutput) outputs;
    LIST(RowProgram *) programs; // by rising rows
} RowPrograms;

// Compiles them all. A model that mixes its rows is bad input. Free them even after an error.
Error *row_programs_compile(RowPrograms *all, Runner *runner, const Shape *input_rows, Warnings *warnings);
void row_programs_free(RowPrograms *all);

// The caller's rows of one input or output, one after another.
typedef struct RowArray {
    void *values; // NULL for an output that is not wanted
    DType type;
} RowArray;

// Allocates nothing, unless it fails.
Error *row_programs_run(const RowPrograms *all, Runner *runner, int64_t rows, const RowArray *inputs,
                        const RowArray *outputs);
