// Lists a model's inputs and outputs, and runs rows of ones through it. It needs no MPI:
//
//     cc infer.c $(pkg-config --cflags --libs tutti) -o infer && ./infer run/model.onnx
#include <stdio.h>
#include <stdlib.h>

#include "tutti_model.h"

enum { ROWS = 2, MOST_PORTS = 16 };

static void print_port(const char *kind, const tutti_port *port) {
    printf("%s %s: rows", kind, port->name);
    for (int axis = 1; axis < port->axes; axis++) printf(" x %lld", (long long)port->shape[axis]);
    printf("\n");
}

// Integers suit inputs of any type. An axis that the model leaves open gets the size 1.
static tutti_array ones_for(const tutti_port *port) {
    tutti_array array = {NULL, TUTTI_UINT8, port->axes, {ROWS}};
    size_t count = ROWS;
    for (int axis = 1; axis < port->axes; axis++) {
        array.shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
        count *= (size_t)array.shape[axis];
    }
    unsigned char *ones = malloc(count);
    for (size_t i = 0; ones && i < count; i++) ones[i] = 1;
    array.values = ones;
    return array;
}

static tutti_buffer room_for(const tutti_port *port) {
    int is_float = port->type == TUTTI_FLOAT32 || port->type == TUTTI_FLOAT64;
    int64_t count = ROWS * port->row_elements;
    return (tutti_buffer){calloc((size_t)count, sizeof(double)), is_float ? TUTTI_FLOAT64 : TUTTI_INT64, count};
}

static void print_first(const char *name, tutti_buffer buffer) {
    if (!buffer.capacity) return;
    double first = buffer.type == TUTTI_FLOAT64 ? *(double *)buffer.values : (double)*(int64_t *)buffer.values;
    printf("%s begins with %g\n", name, first);
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: infer MODEL.onnx [WEIGHTS.safetensors]\n");
        return TUTTI_BAD_INPUT;
    }
    tutti_array inputs[MOST_PORTS];
    tutti_buffer outputs[MOST_PORTS];
    int input_count = 0, output_count = 0;
    tutti_model *model;
    tutti_status status = tutti_model_load(argv[1], argv[2], 1, &model);

    for (; input_count < MOST_PORTS && tutti_model_input(model, input_count); input_count++) {
        print_port("input", tutti_model_input(model, input_count));
        inputs[input_count] = ones_for(tutti_model_input(model, input_count));
    }
    if (!status) status = tutti_model_prepare(model, inputs, input_count);
    for (; output_count < MOST_PORTS && tutti_model_output(model, output_count); output_count++) {
        print_port("output", tutti_model_output(model, output_count));
        outputs[output_count] = room_for(tutti_model_output(model, output_count));
    }

    if (!status) status = tutti_model_run(model, inputs, input_count, outputs, output_count);
    if (status) fprintf(stderr, "%s\n", tutti_model_message(model));
    for (int i = 0; i < output_count && !status; i++) print_first(tutti_model_output(model, i)->name, outputs[i]);

    for (int i = 0; i < input_count; i++) free((void *)inputs[i].values);
    for (int i = 0; i < output_count; i++) free(outputs[i].values);
    tutti_model_free(model);
    return (int)status;
}
