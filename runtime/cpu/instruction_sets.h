// runtime/cpu/instruction_sets.h: picks one of the builds of kernels/.
#pragma once

#include "runtime/cpu/cpu.h"

// A NULL name becomes that of the best set that this CPU has.
Error *instruction_set_choose(const char **name, const CpuKernelSet **kernels);
