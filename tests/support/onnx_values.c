#include "tests/support/onnx_values.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/shape.h"

static const struct {
    const char *name;
    DType dtype;
} element_types[] = {
    [1] = {"float", DTYPE_F32},      [2] = {"uint8", DTYPE_U8},    [3] = {"int8", DTYPE_I8},
    [4] = {"uint16", DTYPE_U16},     [5] = {"int16", DTYPE_I16},   [6] = {"int32", DTYPE_I32},
    [7] = {"int64", DTYPE_I64},      [9] = {"bool", DTYPE_BOOL},   [10] = {"float16", DTYPE_F16},
    [11] = {"double", DTYPE_F64},    [12] = {"uint32", DTYPE_U32}, [13] = {"uint64", DTYPE_U64},
    [16] = {"bfloat16", DTYPE_BF16},
};

// A repeated field has no capacity, so it is taken to be the next power of two.
void *field_with_room(void *items, size_t count, size_t item_size) {
    int capacity = (int)count + (count & (count - 1) ? 1 : 0);
    return list_make_room(test_arena(), items, (int)count, &capacity, item_size);
}

char parser_peek(Parser *parser) {
    while (isspace((unsigned char)*parser->at)) parser->at++;
    return *parser->at;
}

bool parser_take(Parser *parser, const char *token) {
    if (parser_peek(parser) != *token || strncmp(parser->at, token, strlen(token)) != 0) return false;
    parser->at += strlen(token);
    return true;
}

void parser_require(Parser *parser, bool found, const char *what) {
    if (!found) cr_assert_fail("the model's text needs %s before: %.60s", what, parser->at);
}

void parser_expect(Parser *parser, const char *token) { parser_require(parser, parser_take(parser, token), token); }

bool parser_has_item(Parser *parser, size_t done, const char *closing) {
    if (parser_take(parser, closing)) return false;
    if (done) parser_expect(parser, ",");
    return true;
}

char *parse_name(Parser *parser) {
    bool quoted = parser_take(parser, "\"");
    const char *start = parser->at, *end = start;
    while (*end && (quoted ? *end != '"' : isalnum((unsigned char)*end) || strchr("_./", *end))) end++;
    parser->at = end;
    if (quoted) parser_expect(parser, "\"");
    return arena_format(test_arena(), "%.*s", (int)(end - start), start);
}

bool parser_take_number(Parser *parser, Number *number) {
    char *real_end, *integer_end;
    double real = strtod(parser->at, &real_end);
    int64_t integer = (int64_t)strtoull(parser->at, &integer_end, 10);
    if (real_end == parser->at || isalpha((unsigned char)*real_end) || *real_end == '_') return false;
    *number = (Number){real, integer, integer_end == real_end};
    parser->at = real_end;
    return true;
}

Number parse_number(Parser *parser) {
    Number number = {0};
    parser_require(parser, parser_take_number(parser, &number), "a number");
    return number;
}

int peek_element_type(Parser parser) {
    const char *name = parse_name(&parser);
    for (int i = 0; i < COUNT_OF(element_types); i++)
        if (element_types[i].name && !strcmp(element_types[i].name, name)) return i;
    return 0;
}

Onnx__TypeProto__Tensor *parse_type(Parser *parser) {
    Onnx__TypeProto__Tensor *type = NEW(type_proto__tensor);
    SET(type, elem_type, peek_element_type(*parser));
    parser_require(parser, type->elem_type, "an element type");
    parse_name(parser);
    type->shape = NEW(tensor_shape_proto);
    for (bool listed = parser_take(parser, "["); listed && parser_has_item(parser, type->shape->n_dim, "]");) {
        Onnx__TensorShapeProto__Dimension *dim = NEW(tensor_shape_proto__dimension);
        Number size;
        if (parser_take_number(parser, &size))
            SET(dim, dim_value, size.integer);
        else if (!parser_take(parser, "?"))
            dim->dim_param = parse_name(parser);
        APPEND(type->shape, dim, dim);
    }
    return type;
}

static void parse_values(Parser *parser, DType dtype, int64_t count, uint8_t *data) {
    int64_t done = 0;
    for (; parser_has_item(parser, (size_t)done, "}"); done++) {
        parser_require(parser, done < count, "no more values than the shape holds");
        Number number = parse_number(parser);
        if (number.is_integer && !dtype_is_float(dtype))
            dtype_convert(data + done * dtype_size(dtype), dtype, &number.integer, DTYPE_I64, 1);
        else
            dtype_convert(data + done * dtype_size(dtype), dtype, &number.real, DTYPE_F64, 1);
    }
    parser_require(parser, done == count, "as many values as the shape holds");
}

Onnx__TensorProto *parse_tensor(Parser *parser) {
    Onnx__TensorProto *tensor = NEW(tensor_proto);
    const Onnx__TypeProto__Tensor *type = parse_type(parser);
    DType dtype = element_types[type->elem_type].dtype;
    int64_t count = 1;
    for (size_t i = 0; i < type->shape->n_dim; i++) {
        APPEND(tensor, dims, type->shape->dim[i]->dim_value);
        count *= tensor->dims[i];
    }
    tensor->name = parse_name(parser);
    size_t bytes = (size_t)(count * dtype_size(dtype));
    uint8_t *data = arena_allocate(test_arena(), bytes);
    parser_take(parser, "=");
    if (parser_take(parser, "{"))
        parse_values(parser, dtype, count, data);
    else
        dtype_convert(data, dtype, test_floats(count), DTYPE_F32, count);
    SET(tensor, data_type, type->elem_type);
    SET(tensor, raw_data, ((ProtobufCBinaryData){bytes, data}));
    return tensor;
}
