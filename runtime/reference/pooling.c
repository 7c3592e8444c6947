#include "runtime/reference/reference.h"

const CpuKernel reference_pooling_kernels[] = {
    {0},
};
