// tests/support/exports.h: models in the text of onnx_text.h, with the marks that real exporters leave on theirs.
#pragma once

#include "compiler/onnx/clues.h"

// With the producer and the names of nodes that the exporter would give. It lives in the test's arena.
Onnx__ModelProto *test_exported(Exporter exporter, const char *text);

// Adds an entry of metadata to a graph, a node or a value.
#define ANNOTATE(message, key, value) annotate(&(message)->metadata_props, &(message)->n_metadata_props, key, value)
void annotate(Onnx__StringStringEntryProto ***entries, size_t *count, char *key, char *value);
