#include "runtime/reference/reference.h"

const CpuKernel reference_reduce_kernels[] = {
    {0},
};
