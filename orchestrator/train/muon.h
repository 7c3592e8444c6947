// orchestrator/train/muon.h: deals Muon's matrices over the replicas.
//
// Muon orthogonalizes each weight's direction as a whole matrix, which takes fifteen products. Each matrix goes to one
// member of its team, which gathers the others' slices, does that work, and hands their slices back. A divided weight
// goes to any rank of its stage, and into memory of its own, since the gradient has no room for all of it.
#pragma once

#include "comm/message.h"
#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/pieces.h"

typedef struct DealtMatrix {
    int parameter;
    int member;     // of the weight's team, or for a divided weight, of its stage
    int64_t offset; // of a divided one in `whole`, in floats
} DealtMatrix;

typedef struct Muon {
    Rank *rank;
    const GradientStack *gradients; // the directions lie where the gradients did
    LIST(DealtMatrix) matrices;     // all that this stage updates
    const Pieces *pieces;
    Mirror whole; // this rank's divided matrices
    Request *requests;
    int request_count;
} Muon;

Error *muon_open(Muon *muon, const GradientStack *gradients, const Pieces *pieces);
bool muon_is_own(const Muon *muon, const DealtMatrix *matrix);

// Both are collective. After the first, this replica's own matrices are whole on its device.
void muon_gather(Muon *muon);
// After the second, it has the slices that it updates of all of them.
void muon_scatter(Muon *muon);
