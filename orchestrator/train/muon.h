// orchestrator/train/muon.h: deals Muon's matrices over the replicas.
//
// Muon orthogonalizes each weight's direction as a whole matrix, which takes fifteen products. Each matrix goes to one
// member of its team, which gathers the others' slices, does that work, and hands their slices back.
#pragma once

#include "comm/message.h"
#include "orchestrator/train/gradient_stack.h"

typedef struct DealtMatrix {
    int parameter;
    int member; // of the weight's team
} DealtMatrix;

typedef struct Muon {
    Rank *rank;
    const GradientStack *gradients; // the directions lie where the gradients did
    LIST(DealtMatrix) matrices;     // all that this stage updates
    Request *requests;
    int request_count;
} Muon;

void muon_open(Muon *muon, const GradientStack *gradients);
bool muon_is_own(const Muon *muon, const DealtMatrix *matrix);

// Both are collective. After the first, this replica's own matrices are whole on its device.
void muon_gather(Muon *muon);
// After the second, it has the slices that it updates of all of them.
void muon_scatter(Muon *muon);
