#include "runtime/reference/reference.h"

const CpuKernel reference_conv_kernels[] = {
    {0},
};
