#include "runtime/reference/reference.h"

const CpuKernel reference_accumulate_kernels[] = {
    {0},
};
