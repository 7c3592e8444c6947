#include "tests/support/onnx_text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/shape.h"
#include "compiler/onnx/onnx_enums.h"
#include "tests/support/support.h"

typedef struct Parser {
    const char *at;
    LIST(char *) domains;
} Parser;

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

static void *new_message(const ProtobufCMessageDescriptor *descriptor) {
    void *message = arena_allocate(test_arena(), descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

#define NEW(type) new_message(&onnx__##type##__descriptor)
#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))

// A repeated field has no capacity, so it is taken to be the next power of two.
static void *with_room(void *items, size_t count, size_t item_size) {
    int capacity = (int)count + (count & (count - 1) ? 1 : 0);
    return list_make_room(test_arena(), items, (int)count, &capacity, item_size);
}

#define APPEND(message, field, value)                                                                                  \
    do {                                                                                                               \
        (message)->field = with_room((message)->field, (message)->n_##field, sizeof *(message)->field);                \
        (message)->field[(message)->n_##field++] = (value);                                                            \
    } while (0)

static char peek(Parser *parser) {
    while (isspace((unsigned char)*parser->at)) parser->at++;
    return *parser->at;
}

static bool take(Parser *parser, const char *token) {
    if (peek(parser) != *token || strncmp(parser->at, token, strlen(token)) != 0) return false;
    parser->at += strlen(token);
    return true;
}

static void require(Parser *parser, bool found, const char *what) {
    if (!found) cr_assert_fail("the model's text needs %s before: %.60s", what, parser->at);
}

static void expect(Parser *parser, const char *token) { require(parser, take(parser, token), token); }

// Steps through a list with commas, up to and over its closing token.
static bool has_item(Parser *parser, size_t done, const char *closing) {
    if (take(parser, closing)) return false;
    if (done) expect(parser, ",");
    return true;
}

// Empty where no name follows.
static char *parse_name(Parser *parser) {
    bool quoted = take(parser, "\"");
    const char *start = parser->at, *end = start;
    while (*end && (quoted ? *end != '"' : isalnum((unsigned char)*end) || strchr("_./", *end))) end++;
    parser->at = end;
    if (quoted) expect(parser, "\"");
    return arena_format(test_arena(), "%.*s", (int)(end - start), start);
}

typedef struct Number {
    double real;
    int64_t integer;
    bool is_integer;
} Number;

static bool take_number(Parser *parser, Number *number) {
    char *real_end, *integer_end;
    double real = strtod(parser->at, &real_end);
    int64_t integer = (int64_t)strtoull(parser->at, &integer_end, 10);
    if (real_end == parser->at || isalpha((unsigned char)*real_end) || *real_end == '_') return false;
    *number = (Number){real, integer, integer_end == real_end};
    parser->at = real_end;
    return true;
}

static Number parse_number(Parser *parser) {
    Number number = {0};
    require(parser, take_number(parser, &number), "a number");
    return number;
}

// The number of the element type that comes next, or 0.
static int peek_element_type(Parser parser) {
    const char *name = parse_name(&parser);
    for (int i = 0; i < COUNT_OF(element_types); i++)
        if (element_types[i].name && !strcmp(element_types[i].name, name)) return i;
    return 0;
}

static Onnx__TypeProto__Tensor *parse_type(Parser *parser) {
    Onnx__TypeProto__Tensor *type = NEW(type_proto__tensor);
    SET(type, elem_type, peek_element_type(*parser));
    require(parser, type->elem_type, "an element type");
    parse_name(parser);
    type->shape = NEW(tensor_shape_proto);
    for (bool listed = take(parser, "["); listed && has_item(parser, type->shape->n_dim, "]");) {
        Onnx__TensorShapeProto__Dimension *dim = NEW(tensor_shape_proto__dimension);
        Number size;
        if (take_number(parser, &size))
            SET(dim, dim_value, size.integer);
        else if (!take(parser, "?"))
            dim->dim_param = parse_name(parser);
        APPEND(type->shape, dim, dim);
    }
    return type;
}

static void parse_values(Parser *parser, DType dtype, int64_t count, uint8_t *data) {
    int64_t done = 0;
    for (; has_item(parser, (size_t)done, "}"); done++) {
        require(parser, done < count, "no more values than the shape holds");
        Number number = parse_number(parser);
        if (number.is_integer && !dtype_is_float(dtype))
            dtype_convert(data + done * dtype_size(dtype), dtype, &number.integer, DTYPE_I64, 1);
        else
            dtype_convert(data + done * dtype_size(dtype), dtype, &number.real, DTYPE_F64, 1);
    }
    require(parser, done == count, "as many values as the shape holds");
}

static Onnx__TensorProto *parse_tensor(Parser *parser) {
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
    take(parser, "=");
    if (take(parser, "{"))
        parse_values(parser, dtype, count, data);
    else
        dtype_convert(data, dtype, test_floats(count), DTYPE_F32, count);
    SET(tensor, data_type, type->elem_type);
    SET(tensor, raw_data, ((ProtobufCBinaryData){bytes, data}));
    return tensor;
}

static Onnx__ValueInfoProto *parse_value_info(Parser *parser) {
    Onnx__ValueInfoProto *info = NEW(value_info_proto);
    if (peek_element_type(*parser)) {
        info->type = NEW(type_proto);
        info->type->tensor_type = parse_type(parser);
    }
    info->name = parse_name(parser);
    return info;
}

static ProtobufCBinaryData parse_string(Parser *parser) {
    char *text = parse_name(parser);
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static int parse_attribute_kind(Parser *parser) {
    static const char *const kinds[] = {"", "float", "int", "string", "tensor", "graph", "floats", "ints", "strings"};
    const char *name = parse_name(parser);
    int kind = COUNT_OF(kinds) - 1;
    while (kind && strcmp(kinds[kind], name) != 0) kind--;
    require(parser, kind, "a kind of attribute");
    return kind;
}

static int peek_attribute_kind(Parser parser) {
    Number number;
    if (take(&parser, "[")) {
        if (peek(&parser) == '"') return ONNX_ATTRIBUTE_STRINGS;
        for (; take_number(&parser, &number); take(&parser, ","))
            if (!number.is_integer) return ONNX_ATTRIBUTE_FLOATS;
        return ONNX_ATTRIBUTE_INTS;
    }
    if (peek(&parser) == '"') return ONNX_ATTRIBUTE_STRING;
    if (take_number(&parser, &number)) return number.is_integer ? ONNX_ATTRIBUTE_INT : ONNX_ATTRIBUTE_FLOAT;
    return peek_element_type(parser) ? ONNX_ATTRIBUTE_TENSOR : ONNX_ATTRIBUTE_GRAPH;
}

static void parse_attribute_list(Parser *parser, Onnx__AttributeProto *attribute) {
    expect(parser, "[");
    for (size_t i = 0; has_item(parser, i, "]"); i++) {
        if (attribute->type == ONNX_ATTRIBUTE_INTS) APPEND(attribute, ints, parse_number(parser).integer);
        if (attribute->type == ONNX_ATTRIBUTE_FLOATS) APPEND(attribute, floats, (float)parse_number(parser).real);
        if (attribute->type == ONNX_ATTRIBUTE_STRINGS) APPEND(attribute, strings, parse_string(parser));
    }
}

static Onnx__GraphProto *parse_graph(Parser *parser);

static Onnx__AttributeProto *parse_attribute(Parser *parser, char *name) {
    Onnx__AttributeProto *attribute = NEW(attribute_proto);
    attribute->name = name;
    if (take(parser, ":")) SET(attribute, type, parse_attribute_kind(parser));
    expect(parser, "=");
    if (take(parser, "@")) {
        attribute->ref_attr_name = parse_name(parser);
        return attribute;
    }
    if (!attribute->type) SET(attribute, type, peek_attribute_kind(*parser));
    switch (attribute->type) {
    case ONNX_ATTRIBUTE_FLOAT: SET(attribute, f, (float)parse_number(parser).real); break;
    case ONNX_ATTRIBUTE_INT: SET(attribute, i, parse_number(parser).integer); break;
    case ONNX_ATTRIBUTE_STRING: SET(attribute, s, parse_string(parser)); break;
    case ONNX_ATTRIBUTE_TENSOR: attribute->t = parse_tensor(parser); break;
    case ONNX_ATTRIBUTE_GRAPH: attribute->g = parse_graph(parser); break;
    default: parse_attribute_list(parser, attribute);
    }
    return attribute;
}

static void parse_node_attributes(Parser *parser, Onnx__NodeProto *node) {
    if (!take(parser, "<")) return;
    for (size_t i = 0; has_item(parser, i, ">"); i++)
        APPEND(node, attribute, parse_attribute(parser, parse_name(parser)));
}

static void note_domain(Parser *parser, char *domain) {
    for (int i = 0; i < parser->domains.count; i++)
        if (!strcmp(parser->domains.items[i], domain)) return;
    LIST_PUSH(test_arena(), parser->domains, domain);
}

static Onnx__NodeProto *parse_node(Parser *parser) {
    Onnx__NodeProto *node = NEW(node_proto);
    while (has_item(parser, node->n_output, "=")) APPEND(node, output, parse_name(parser));
    node->name = arena_format(test_arena(), "make_%s", node->n_output ? node->output[0] : "nothing");
    node->op_type = parse_name(parser);
    char *dot = strrchr(node->op_type, '.');
    if (dot) {
        *dot = '\0';
        node->domain = node->op_type;
        node->op_type = dot + 1;
        note_domain(parser, node->domain);
    }
    if (take(parser, ":")) node->overload = parse_name(parser);
    parse_node_attributes(parser, node);
    expect(parser, "(");
    while (has_item(parser, node->n_input, ")")) APPEND(node, input, parse_name(parser));
    parse_node_attributes(parser, node);
    return node;
}

// All of a graph but its name.
static void parse_body(Parser *parser, Onnx__GraphProto *graph) {
    expect(parser, "(");
    while (has_item(parser, graph->n_input, ")")) APPEND(graph, input, parse_value_info(parser));
    expect(parser, "=>");
    expect(parser, "(");
    while (has_item(parser, graph->n_output, ")")) APPEND(graph, output, parse_value_info(parser));
    for (bool listed = take(parser, "<"); listed && has_item(parser, graph->n_initializer, ">");)
        APPEND(graph, initializer, parse_tensor(parser));
    expect(parser, "{");
    while (!take(parser, "}")) APPEND(graph, node, parse_node(parser));
}

static Onnx__GraphProto *parse_graph(Parser *parser) {
    Onnx__GraphProto *graph = NEW(graph_proto);
    graph->name = parse_name(parser);
    parse_body(parser, graph);
    return graph;
}

static void parse_function_header(Parser *parser, Onnx__FunctionProto *function) {
    expect(parser, "<");
    for (size_t i = 0; has_item(parser, i, ">"); i++) {
        bool is_overload = take(parser, "overload");
        if (!is_overload) expect(parser, "domain");
        expect(parser, ":");
        *(is_overload ? &function->overload : &function->domain) = parse_name(parser);
    }
    note_domain(parser, function->domain);
}

static Onnx__FunctionProto *parse_function(Parser *parser) {
    Onnx__FunctionProto *function = NEW(function_proto);
    parse_function_header(parser, function);
    function->name = parse_name(parser);
    bool listed = take(parser, "<");
    for (size_t i = 0; listed && has_item(parser, i, ">"); i++) {
        char *name = parse_name(parser);
        if (peek(parser) == '=' || peek(parser) == ':')
            APPEND(function, attribute_proto, parse_attribute(parser, name));
        else
            APPEND(function, attribute, name);
    }
    Onnx__GraphProto body = ONNX__GRAPH_PROTO__INIT;
    parse_body(parser, &body);
    for (size_t i = 0; i < body.n_input; i++) APPEND(function, input, body.input[i]->name);
    for (size_t i = 0; i < body.n_output; i++) APPEND(function, output, body.output[i]->name);
    function->n_node = body.n_node;
    function->node = body.node;
    return function;
}

// The model and each function import every domain that the text mentions.
static void import_domains(const Parser *parser, Onnx__ModelProto *model, int64_t opset) {
    for (int i = 0; i < parser->domains.count; i++) {
        Onnx__OperatorSetIdProto *import = NEW(operator_set_id_proto);
        import->domain = parser->domains.items[i];
        SET(import, version, !import->domain[0] || !strcmp(import->domain, "ai.onnx") ? opset : 1);
        APPEND(model, opset_import, import);
    }
    for (size_t i = 0; i < model->n_functions; i++) {
        model->functions[i]->n_opset_import = model->n_opset_import;
        model->functions[i]->opset_import = model->opset_import;
    }
}

Onnx__ModelProto *test_model_parse(const char *text) {
    Parser parser = {.at = text};
    Onnx__ModelProto *model = NEW(model_proto);
    int64_t opset = 17;
    if (take(&parser, "<")) {
        expect(&parser, "opset");
        expect(&parser, ":");
        opset = parse_number(&parser).integer;
        expect(&parser, ">");
    }
    note_domain(&parser, "");
    SET(model, ir_version, 10);
    model->graph = parse_graph(&parser);
    while (peek(&parser)) APPEND(model, functions, parse_function(&parser));
    import_domains(&parser, model, opset);
    return model;
}

const char *test_message_file(const char *file_name, const ProtobufCMessage *message) {
    uint8_t *bytes = arena_allocate(test_arena(), protobuf_c_message_get_packed_size(message));
    return test_file(file_name, bytes, protobuf_c_message_pack(message, bytes));
}

const char *test_model(const char *file_name, const char *text) {
    return test_message_file(file_name, &test_model_parse(text)->base);
}
