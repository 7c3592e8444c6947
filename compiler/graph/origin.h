// compiler/graph/origin.h: where a node comes from, and what it inherits from there.
//
// One node of the model becomes several nodes of the graph: its primitives, their gradients, and any copies that their
// layouts need. They all share its origin.
#pragma once

#include "runtime/program.h"

typedef enum NodeRole {
    NODE_OF_LOSS,   // added after the model's own: the loss, and the stores of results and gradients
    NODE_OF_MODEL,  // made for a node of the model
    NODE_OF_STREAM, // loads a stream from the host
} NodeRole;

// Among nodes that are ready, early ones run first, and late ones wait until they are needed.
typedef enum Priority { PRIORITY_NORMAL, PRIORITY_EARLY, PRIORITY_LATE } Priority;

typedef struct Origin {
    // Names are for people: messages, profiles and parallel.placement. Random numbers come from them too.
    const char *name; // of the model's node; inside a call, "site/node"
    const char *site; // of the outermost call that it was inlined from, or NULL
    // Tells the model's nodes apart, even where a name such as "f/a" could mean two. Every compilation of one model
    // gives a node the same id. It is 0 for the other roles.
    uint64_t id;
    NodeRole role;
    Phase phase;
    Priority priority;
    bool is_urgent;        // it stays in the backward phase, even if no other stage waits for it
    int stage, site_stage; // -1 until placed; before that, what the model's attributes ask for
} Origin;

// For a node that no node of the model stands behind.
static inline Origin origin_unplaced(const char *name, Phase phase) {
    return (Origin){.name = name, .role = NODE_OF_LOSS, .phase = phase, .stage = -1, .site_stage = -1};
}

// The id of one part of something, such as a node of a graph or a trip of a loop.
uint64_t origin_part_id(uint64_t whole, uint64_t part);
// The origin of a callee's node, once it has been inlined at a call.
Origin origin_inside(Arena *arena, const Origin *call, const Origin *inner);
