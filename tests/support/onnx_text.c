#include "tests/support/onnx_text.h"

#include <string.h>

#include "compiler/onnx/onnx_enums.h"
#include "tests/support/onnx_values.h"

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
    parser_require(parser, kind, "a kind of attribute");
    return kind;
}

static int peek_attribute_kind(Parser parser) {
    Number number;
    if (parser_take(&parser, "[")) {
        if (parser_peek(&parser) == '"') return ONNX_ATTRIBUTE_STRINGS;
        for (; parser_take_number(&parser, &number); parser_take(&parser, ","))
            if (!number.is_integer) return ONNX_ATTRIBUTE_FLOATS;
        return ONNX_ATTRIBUTE_INTS;
    }
    if (parser_peek(&parser) == '"') return ONNX_ATTRIBUTE_STRING;
    if (parser_take_number(&parser, &number)) return number.is_integer ? ONNX_ATTRIBUTE_INT : ONNX_ATTRIBUTE_FLOAT;
    return peek_element_type(parser) ? ONNX_ATTRIBUTE_TENSOR : ONNX_ATTRIBUTE_GRAPH;
}

static void parse_attribute_list(Parser *parser, Onnx__AttributeProto *attribute) {
    parser_expect(parser, "[");
    for (size_t i = 0; parser_has_item(parser, i, "]"); i++) {
        if (attribute->type == ONNX_ATTRIBUTE_INTS) APPEND(attribute, ints, parse_number(parser).integer);
        if (attribute->type == ONNX_ATTRIBUTE_FLOATS) APPEND(attribute, floats, (float)parse_number(parser).real);
        if (attribute->type == ONNX_ATTRIBUTE_STRINGS) APPEND(attribute, strings, parse_string(parser));
    }
}

static Onnx__GraphProto *parse_graph(Parser *parser);

static Onnx__AttributeProto *parse_attribute(Parser *parser, char *name) {
    Onnx__AttributeProto *attribute = NEW(attribute_proto);
    attribute->name = name;
    if (parser_take(parser, ":")) SET(attribute, type, parse_attribute_kind(parser));
    parser_expect(parser, "=");
    if (parser_take(parser, "@")) {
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
    if (!parser_take(parser, "<")) return;
    for (size_t i = 0; parser_has_item(parser, i, ">"); i++)
        APPEND(node, attribute, parse_attribute(parser, parse_name(parser)));
}

static void note_domain(Parser *parser, char *domain) {
    for (int i = 0; i < parser->domains.count; i++)
        if (!strcmp(parser->domains.items[i], domain)) return;
    LIST_PUSH(test_arena(), parser->domains, domain);
}

static Onnx__NodeProto *parse_node(Parser *parser) {
    Onnx__NodeProto *node = NEW(node_proto);
    while (parser_has_item(parser, node->n_output, "=")) APPEND(node, output, parse_name(parser));
    node->name = arena_format(test_arena(), "make_%s", node->n_output ? node->output[0] : "nothing");
    node->op_type = parse_name(parser);
    char *dot = strrchr(node->op_type, '.');
    if (dot) {
        *dot = '\0';
        node->domain = node->op_type;
        node->op_type = dot + 1;
        note_domain(parser, node->domain);
    }
    if (parser_take(parser, ":")) node->overload = parse_name(parser);
    parse_node_attributes(parser, node);
    parser_expect(parser, "(");
    while (parser_has_item(parser, node->n_input, ")")) APPEND(node, input, parse_name(parser));
    parse_node_attributes(parser, node);
    return node;
}

// All of a graph but its name.
static void parse_body(Parser *parser, Onnx__GraphProto *graph) {
    parser_expect(parser, "(");
    while (parser_has_item(parser, graph->n_input, ")")) APPEND(graph, input, parse_value_info(parser));
    parser_expect(parser, "=>");
    parser_expect(parser, "(");
    while (parser_has_item(parser, graph->n_output, ")")) APPEND(graph, output, parse_value_info(parser));
    for (bool listed = parser_take(parser, "<"); listed && parser_has_item(parser, graph->n_initializer, ">");)
        APPEND(graph, initializer, parse_tensor(parser));
    parser_expect(parser, "{");
    while (!parser_take(parser, "}")) APPEND(graph, node, parse_node(parser));
}

static Onnx__GraphProto *parse_graph(Parser *parser) {
    Onnx__GraphProto *graph = NEW(graph_proto);
    graph->name = parse_name(parser);
    parse_body(parser, graph);
    return graph;
}

static void parse_function_header(Parser *parser, Onnx__FunctionProto *function) {
    parser_expect(parser, "<");
    for (size_t i = 0; parser_has_item(parser, i, ">"); i++) {
        bool is_overload = parser_take(parser, "overload");
        if (!is_overload) parser_expect(parser, "domain");
        parser_expect(parser, ":");
        *(is_overload ? &function->overload : &function->domain) = parse_name(parser);
    }
    note_domain(parser, function->domain);
}

static Onnx__FunctionProto *parse_function(Parser *parser) {
    Onnx__FunctionProto *function = NEW(function_proto);
    parse_function_header(parser, function);
    function->name = parse_name(parser);
    bool listed = parser_take(parser, "<");
    for (size_t i = 0; listed && parser_has_item(parser, i, ">"); i++) {
        char *name = parse_name(parser);
        if (parser_peek(parser) == '=' || parser_peek(parser) == ':')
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
    if (parser_take(&parser, "<")) {
        parser_expect(&parser, "opset");
        parser_expect(&parser, ":");
        opset = parse_number(&parser).integer;
        parser_expect(&parser, ">");
    }
    note_domain(&parser, "");
    SET(model, ir_version, 10);
    model->graph = parse_graph(&parser);
    while (parser_peek(&parser)) APPEND(model, functions, parse_function(&parser));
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
