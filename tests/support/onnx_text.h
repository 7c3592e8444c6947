// tests/support/onnx_text.h: small ONNX models, written as text that is modelled on ONNX's own textual syntax.
//
//     <opset: 13>                                            optional; the default is 17
//     name (float[N,6] x, int64 i) => (float[N,?] y, z)      a type is optional, and a scalar without dimensions
//     <float[6,3] w, int64[2] s = {2, 3}>                    optional initializers
//     {
//         h = Gemm<transB = 1, alpha = 0.5>(x, w)            this node is named make_h
//         a, , b = local.Block<slope = 0.1>(h, , s)          a domain; an output and an input left out
//     }
//     <domain: "local">                                      any number of functions; `overload: "v2"` is optional
//     Block <alpha = 0.3, slope> (x, w, s) => (a, m, b) { a = LeakyRelu<alpha = @slope>(x) ... }
//
// Types       float, double, float16, bfloat16, bool, int8 to int64, uint8 to uint64.
// Names       Letters, digits and _./ or anything in double quotes.
// Values      {1, -2.5, inf, -inf, nan}. Without them a tensor gets test_floats, which suits only float types.
// Attributes  1 is an int and 1.0 a float; "text"; lists such as [1, 2], [1.0, 2] and ["a", "b"]; a tensor,
//             `int64[2] {6, 6}`; a graph, `name (...) => (...) { ... }`; a function's attribute, `@slope`.
//             `alpha: float = 1` states the kind: int, float, string, tensor, graph, ints, floats or strings.
// Nodes       Attributes may also follow the inputs. `local.Block:v2(x)` calls an overload.
#pragma once

#include "onnx.pb-c.h"

// Writes the model into the test's folder and returns its path. A mistake in the text ends the test.
const char *test_model(const char *file_name, const char *text);

// The two halves of test_model, for a test that changes the model in between. It lives in the test's arena.
Onnx__ModelProto *test_model_parse(const char *text);
const char *test_message_file(const char *file_name, const ProtobufCMessage *message);
