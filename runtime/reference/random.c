#include "runtime/reference/reference.h"

const CpuKernel reference_random_kernels[] = {
    {0},
};
