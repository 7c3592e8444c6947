#include "runtime/reference/reference.h"

const CpuKernel reference_optimizer_kernels[] = {
    {0},
};
