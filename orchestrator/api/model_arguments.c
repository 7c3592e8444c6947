// Checks what a caller hands to a model.
#include <inttypes.h>

#include "orchestrator/api/model.h"

static Error *wrong_count(const char *kind, int given, const tutti_port *ports, int count) {
    Text names = {0};
    for (int i = 0; i < count; i++) text_add(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    Error *error = error_input("it was given %d %s%s, and the model has %d: %s", given, kind, given == 1 ? "" : "s",
                               count, names.chars);
    text_free(&names);
    return error;
}

static bool row_fits(const ModelInput *input, Shape row) {
    if (!input->has_shape) return true;
    if (row.rank + 1 != input->shape.rank) return false;
    for (int i = 0; i < row.rank; i++)
        if (input->shape.dims[i + 1] >= 0 && input->shape.dims[i + 1] != row.dims[i]) return false;
    return true;
}

static Error *take_input(tutti_model *model, int index, const tutti_array *array, int64_t rows) {
    const ModelInput *input = &model->onnx.inputs.items[index];
    RowArray *taken = &model->input_arrays[index];
    Shape *row = &model->input_rows[index];
    taken->values = (void *)array->values;
    TRY(caller_type(array->type, &taken->type));
    TRY(caller_rows(array, "rows", row));
    if (dtype_is_float(taken->type) && !dtype_is_float(input->dtype))
        return error_input("the array holds %s, and the model takes %s; give it integers", dtype_name(taken->type),
                           dtype_name(input->dtype));
    if (!row_fits(input, *row))
        return error_input("the array is %s, and the model takes %s, where -1 is any size and the first axis counts "
                           "the rows (Fortran's axes are the other way round)",
                           shape_text(shape_insert(*row, 0, array->shape[0])).chars,
                           shape_text(shape_insert(shape_remove(input->shape, 0), 0, -1)).chars);
    if (array->shape[0] == rows) return NULL;
    return error_input("it has %" PRId64 " rows, and \"%s\" has %" PRId64 "; all inputs need the same number",
                       array->shape[0], model->inputs[0].name, rows);
}

Error *model_take_inputs(tutti_model *model, const tutti_array *inputs, int count, int64_t *rows) {
    if (count != model->onnx.inputs.count) return wrong_count("input", count, model->inputs, model->onnx.inputs.count);
    if (!inputs) return error_input("the list of inputs is NULL");
    *rows = inputs[0].shape[0];
    for (int i = 0; i < count; i++)
        TRY(error_wrap(take_input(model, i, &inputs[i], *rows), "input \"%s\"", model->inputs[i].name));
    return NULL;
}

static bool holds_all_of(DType wide, DType narrow) {
    if (narrow == DTYPE_BOOL || wide == narrow) return true;
    bool loses_sign = dtype_holds(narrow, -1) && !dtype_holds(wide, -1);
    return !loses_sign && dtype_size(wide) > dtype_size(narrow);
}

// Programs compute narrow integers in 64 bits, and count on their being in range.
static Error *check_values(RowArray array, DType declared, int64_t rows, int64_t row_elements) {
    if (!array.values && rows && row_elements)
        return error_input("its values are NULL (or, in Fortran, not contiguous)");
    if (dtype_computed(declared) != DTYPE_I64 || holds_all_of(declared, array.type)) return NULL;
    for (int64_t i = 0; i < rows * row_elements; i++) {
        int64_t value;
        dtype_convert(&value, DTYPE_I64, (const char *)array.values + i * dtype_size(array.type), array.type, 1);
        if (!dtype_holds(declared, (double)value))
            return error_input("row %" PRId64 " has %" PRId64 ", and the model takes %s", i / row_elements, value,
                               dtype_name(declared));
    }
    return NULL;
}

Error *model_check_values(const tutti_model *model, int64_t rows) {
    for (int i = 0; i < model->onnx.inputs.count; i++) {
        const ModelInput *input = &model->onnx.inputs.items[i];
        TRY(error_wrap(check_values(model->input_arrays[i], input->dtype, rows, shape_count(model->input_rows[i])),
                       "input \"%s\"", input->name));
    }
    return NULL;
}

static Error *take_output(const tutti_buffer *buffer, const RowOutput *output, int64_t rows, RowArray *taken) {
    *taken = (RowArray){.values = buffer->values};
    if (!buffer->values && !buffer->capacity) return NULL;
    if (!buffer->values) return error_input("its buffer is NULL (or, in Fortran, not contiguous)");
    TRY(caller_type(buffer->type, &taken->type));
    bool is_float = dtype_is_float(output->type);
    if (is_float != dtype_is_float(taken->type) ||
        (!is_float && taken->type != DTYPE_I64 && !holds_all_of(taken->type, output->type)))
        return error_input("it is %s, which does not go into a buffer of %s", dtype_name(output->type),
                           dtype_name(taken->type));
    int64_t row_elements = shape_count(output->row);
    if (!row_elements || (buffer->capacity >= 0 && rows <= buffer->capacity / row_elements)) return NULL;
    return error_input("its buffer has room for %" PRId64 " elements, and there are %" PRId64 " rows of %" PRId64,
                       buffer->capacity, rows, row_elements);
}

static bool overlap(RowArray a, int64_t a_elements, RowArray b, int64_t b_elements) {
    if (!a.values || !b.values) return false;
    uintptr_t a_start = (uintptr_t)a.values, a_end = a_start + (uintptr_t)(a_elements * dtype_size(a.type));
    uintptr_t b_start = (uintptr_t)b.values, b_end = b_start + (uintptr_t)(b_elements * dtype_size(b.type));
    return a_start < b_end && b_start < a_end;
}

// Rows go through in pieces, so an output could overwrite rows that are yet to be read. It may lie exactly on an input.
static Error *check_overlap(const tutti_model *model, int index, int64_t rows) {
    const RowOutput *outputs = model->current->programs.outputs.items;
    RowArray output = model->output_arrays[index];
    int64_t elements = shape_count(outputs[index].row);
    for (int i = 0; i < model->onnx.inputs.count; i++) {
        RowArray input = model->input_arrays[i];
        int64_t input_elements = shape_count(model->input_rows[i]);
        bool is_in_place = input.values == output.values &&
                           input_elements * dtype_size(input.type) == elements * dtype_size(output.type);
        if (!is_in_place && overlap(output, rows * elements, input, rows * input_elements))
            return error_input("its buffer overlaps the input \"%s\"", model->inputs[i].name);
    }
    for (int i = 0; i < index; i++)
        if (overlap(output, rows * elements, model->output_arrays[i], rows * shape_count(outputs[i].row)))
            return error_input("its buffer overlaps that of \"%s\"", model->current->outputs[i].name);
    return NULL;
}

Error *model_take_outputs(tutti_model *model, const tutti_buffer *outputs, int count, int64_t rows) {
    const Prepared *prepared = model->current;
    if (count != prepared->programs.outputs.count)
        return wrong_count("output", count, prepared->outputs, prepared->programs.outputs.count);
    if (!outputs) return error_input("the list of outputs is NULL");
    for (int i = 0; i < count; i++) {
        Error *error = take_output(&outputs[i], &prepared->programs.outputs.items[i], rows, &model->output_arrays[i]);
        if (!error) error = check_overlap(model, i, rows);
        if (error) return error_wrap(error, "output \"%s\"", prepared->outputs[i].name);
    }
    return NULL;
}
