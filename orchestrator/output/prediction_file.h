// orchestrator/output/prediction_file.h: one output's predictions, written as they come and named only when whole.
//
// NAME.npy has a row for each sample. For samples of different sizes, NAME.npz has `values`, with their rows end to
// end, and `lengths`.
#pragma once

#include "base/npy.h"

// Starts as {0}, which prediction_file_close accepts.
typedef struct PredictionFile {
    const char *path, *values_path, *lengths_path;
    NpyWriter *values, *lengths; // the second only for an .npz
} PredictionFile;

Error *prediction_file_open(PredictionFile *file, Arena *arena, const char *path, DType dtype, Shape row,
                            bool has_lengths);
// For a .npy, any number of samples. For an .npz, the rows of one.
Error *prediction_file_add(PredictionFile *file, const void *values, int64_t rows);
// Gives the file its name or, after an error, removes it. Returns the first error.
Error *prediction_file_close(PredictionFile *file, Error *error);
