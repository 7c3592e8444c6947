#include "runtime/reference/reference.h"

const CpuKernel reference_rows_kernels[] = {
    {0},
};
