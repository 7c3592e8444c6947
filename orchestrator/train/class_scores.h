// orchestrator/train/class_scores.h: F1 and AUC, which are not means, and so need more than a sum from each
// micro-batch. Both are found in whole numbers, so their order does not matter.
#pragma once

#include "orchestrator/train/rank.h"

typedef struct ClassScores {
    const Rank *rank;
    int term;
    int64_t classes;
    int64_t per_sample;         // the most items that one has
    struct ClassCounts *counts; // by class, for F1
    uint64_t *ranked;           // by item, for AUC
} ClassScores;

// For one evaluation. It keeps only what the job's metrics need.
ClassScores class_scores_open(const Rank *rank);
void class_scores_close(ClassScores *scores);
void class_scores_add(ClassScores *scores, MicroBatch micro, const char *results);

// Both are collective, may be called once, and give NaN where the score is undefined.
// The mean over the classes that occur as a label or as a prediction.
double class_scores_f1(ClassScores *scores);
// The chance that an item of class 1 has a larger margin than one of class 0. A tie counts half.
double class_scores_auc(ClassScores *scores);
