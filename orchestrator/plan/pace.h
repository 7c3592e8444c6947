// orchestrator/plan/pace.h: how many seconds one thread takes over a piece of work. These are estimates for a CPU.
#pragma once

#include "base/error.h"
#include "compiler/stage.h"

typedef enum Link { LINK_IN_HOST, LINK_BETWEEN_HOSTS } Link;

// Times a matrix product on one thread of this machine, for a few hundredths of a second.
Error *pace_measure_flops(double *flops_per_second);

double pace_computing(const Stage *programs, Phase phase, double flops_per_second);
double pace_sending(Traffic traffic, Link link);
double pace_updating(int64_t weights);
