#include "runtime/reference/reference.h"

const CpuKernel reference_map_kernels[] = {
    {0},
};
