// tutti_model.h: runs a trained ONNX model inside your own program. It needs no MPI, job file or run folder.
//
//     tutti_model *model;
//     tutti_status status = tutti_model_load("run/model.onnx", NULL, 1, &model);
//     tutti_array input = {x, TUTTI_FLOAT32, 2, {rows, 17}};
//     tutti_buffer output = {y, TUTTI_FLOAT32, rows};
//     if (!status) status = tutti_model_run(model, &input, 1, &output, 1);
//     if (status) fprintf(stderr, "%s\n", tutti_model_message(model));
//     tutti_model_free(model);
//
// Any thread may call these. Models run at the same time, while the calls on one model take turns.
#ifndef TUTTI_MODEL_H
#define TUTTI_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The numbers are the command's exit statuses.
typedef enum tutti_status { TUTTI_OK = 0, TUTTI_FAILURE = 1, TUTTI_BAD_INPUT = 2, TUTTI_STOPPED = 75 } tutti_status;
typedef enum tutti_type { TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_INT32, TUTTI_INT64, TUTTI_UINT8 } tutti_type;

enum { TUTTI_MAX_AXES = 9 };

// Dense and row-major.
typedef struct tutti_array {
    const void *values;
    tutti_type type;
    int axes;
    int64_t shape[TUTTI_MAX_AXES];
} tutti_array;

// Your memory for one output.
typedef struct tutti_buffer {
    void *values; // NULL, with a capacity of 0, for an output that you do not want
    tutti_type type;
    int64_t capacity; // in elements
} tutti_buffer;

// An input or an output of a model. Later releases add fields at the end only.
typedef struct tutti_port {
    const char *name;
    tutti_type type; // the nearest to the model's own
    int axes;        // 0 where the model does not say
    // The first axis counts the rows, and is -1. So is any other that the model leaves open.
    int64_t shape[TUTTI_MAX_AXES];
    int64_t row_elements; // or -1, where an axis of a row is open
} tutti_port;

typedef struct tutti_model tutti_model;

// `weights_file` is a safetensors file that replaces the model's weights, or NULL. With 0 `threads`, there is one for
// each core that the calling thread may use. It makes a model even if it fails, for its message; free that too.
tutti_status tutti_model_load(const char *onnx_file, const char *weights_file, int threads, tutti_model **model);
void tutti_model_free(tutti_model *model);

// Each in the model's order, from 0, and NULL past the last. Outputs last until rows of another shape are given.
const tutti_port *tutti_model_input(tutti_model *model, int index);
const tutti_port *tutti_model_output(tutti_model *model, int index);

// Only a model whose rows have an open axis needs this, and has no outputs before it. It compiles the model for rows of
// these shapes, and lists the outputs that they give. It reads no values.
tutti_status tutti_model_prepare(tutti_model *model, const tutti_array *inputs, int input_count);
// Runs any number of rows, which the inputs' first axis counts. Inputs and outputs are in the order of their lists.
tutti_status tutti_model_run(tutti_model *model, const tutti_array *inputs, int input_count,
                             const tutti_buffer *outputs, int output_count);

// Why the last call that returned a status did not return TUTTI_OK, or "".
const char *tutti_model_message(const tutti_model *model);
// Each warning once, then NULL.
const char *tutti_model_next_warning(tutti_model *model);

const char *tutti_version(void);

#ifdef __cplusplus
}
#endif

#endif
