// orchestrator/api/model.h: the inside of a tutti_model, for the files that implement tutti_model.h.
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include "orchestrator/api/caller.h"
#include "orchestrator/infer/row_programs.h"
#include "orchestrator/plan/blueprint.h"

// The model for one shape of each input's rows.
typedef struct Prepared {
    RowPrograms programs;
    tutti_port *outputs;
} Prepared;

enum { MOST_PREPARED = 32 };

struct tutti_model {
    Arena arena;
    pthread_mutex_t turn; // held during a call
    locale_t plain_locale;
    CallerState caller; // during a call
    Error *outcome;     // of the last call
    Warnings warnings;
    int warnings_given;
    bool is_loaded;
    Model onnx;
    struct stat file_when_loaded;
    Runner runner;
    float **weights; // by parameter, the runner's; only in a model that a run has made
    tutti_port *inputs;
    Prepared prepared[MOST_PREPARED];
    int prepared_count, failed_count; // failures leave their kernels with the device too
    const Prepared *current;
    // Room for the arguments of one call.
    Shape *input_rows;
    RowArray *input_arrays, *output_arrays;
};

// Checks a call's inputs, and notes them in input_rows and input_arrays. It reads no values.
Error *model_take_inputs(tutti_model *model, const tutti_array *inputs, int count, int64_t *rows);
// Once `current` is for those inputs: checks their values and the outputs, which it notes in output_arrays.
Error *model_check_values(const tutti_model *model, int64_t rows);
Error *model_take_outputs(tutti_model *model, const tutti_buffer *outputs, int count, int64_t rows);

// For tutti_copy_model: a model like the run's, whose weights are yet to come. Free it even after an error.
Error *model_create_like(const Blueprint *blueprint, int threads, tutti_model **result);
Error *model_check_is_like(const tutti_model *model, const Blueprint *blueprint);
// Between these two the model runs nothing, and its weights, which are returned by parameter, may be written.
float *const *model_begin_change(tutti_model *model);
Error *model_end_change(tutti_model *model);
