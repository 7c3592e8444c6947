#include "runtime/reference/reference.h"

const CpuKernel reference_product_kernels[] = {
    {0},
};
