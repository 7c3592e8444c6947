#include "runtime/reference/reference.h"

const CpuKernel reference_attention_kernels[] = {
    {0},
};
