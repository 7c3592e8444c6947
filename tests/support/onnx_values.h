// tests/support/onnx_values.h: the lower half of onnx_text.h's parser: tokens, names, numbers, types and tensors.
// A mistake in the text ends the test.
#pragma once

#include "compiler/onnx/message.h"
#include "onnx.pb-c.h"
#include "tests/support/support.h"

// Messages in the test's arena, and their fields.
#define NEW(type) message_new(test_arena(), &onnx__##type##__descriptor)
#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
void *field_with_room(void *items, size_t count, size_t item_size);
#define APPEND(message, field, value)                                                                                  \
    do {                                                                                                               \
        (message)->field = field_with_room((message)->field, (message)->n_##field, sizeof *(message)->field);          \
        (message)->field[(message)->n_##field++] = (value);                                                            \
    } while (0)

typedef struct Parser {
    const char *at;
    LIST(char *) domains; // that the text has mentioned
} Parser;

typedef struct Number {
    double real;
    int64_t integer;
    bool is_integer;
} Number;

// These skip white space first. Those that take say whether they found it, and the others insist.
char parser_peek(Parser *parser);
bool parser_take(Parser *parser, const char *token);
bool parser_take_number(Parser *parser, Number *number);
void parser_expect(Parser *parser, const char *token);
// Ends the test unless `found`, saying that the text needs `what` here.
void parser_require(Parser *parser, bool found, const char *what);
// Steps through a list with commas, of which `done` items are read, up to and over its closing token.
bool parser_has_item(Parser *parser, size_t done, const char *closing);

char *parse_name(Parser *parser); // empty where no name follows
Number parse_number(Parser *parser);
// The number of the element type that comes next, or 0.
int peek_element_type(Parser parser);
Onnx__TypeProto__Tensor *parse_type(Parser *parser);
Onnx__TensorProto *parse_tensor(Parser *parser);
