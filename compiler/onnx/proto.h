// compiler/onnx/proto.h: small questions about ONNX's messages and the names in them.
#pragma once

#include <stdbool.h>

#include "onnx.pb-c.h"

// The newest opset that the operators were checked against: that of ONNX 1.24.
enum { NEWEST_OPSET = 29 };
// Up to here, Dropout and BatchNormalization have an attribute that says whether they train.
enum { LAST_OPSET_WITH_IS_TEST = 6 };

bool onnx_is_default_domain(const char *domain);
// The version of the default domain, or `fallback`.
int64_t default_opset(Onnx__OperatorSetIdProto *const *imports, size_t count, int64_t fallback);
// Whether the node is that operator of the default domain.
bool node_is(const Onnx__NodeProto *node, const char *op_type);
// Its name or, where it has none, its first output's.
const char *node_label(const Onnx__NodeProto *node);

// These give NULL where the name or the key is absent.
const Onnx__AttributeProto *attribute_find(Onnx__AttributeProto *const *attributes, size_t count, const char *name);
const char *entry_find(Onnx__StringStringEntryProto *const *entries, size_t count, const char *key);
#define ATTRIBUTE(node, name) attribute_find((node)->attribute, (node)->n_attribute, name)
#define METADATA(message, key) entry_find((message)->metadata_props, (message)->n_metadata_props, key)

// `patterns` are globs, and end with NULL.
bool name_matches(const char *name, const char *const *patterns);
#define NAME_IS(name, ...) name_matches(name, (const char *const[]){__VA_ARGS__, NULL})
