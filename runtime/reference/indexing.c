#include "runtime/reference/reference.h"

const CpuKernel reference_indexing_kernels[] = {
    {0},
};
