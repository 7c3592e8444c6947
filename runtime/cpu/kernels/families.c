#include "runtime/cpu/kernels/families.h"

#define LIST_FAMILY(name) KERNEL_FAMILY(name),
static const CpuKernel *const families[] = {KERNEL_FAMILIES(LIST_FAMILY) NULL};

const CpuKernelSet FOR_THIS_SET(kernel_set) = {families, add_arrays};
