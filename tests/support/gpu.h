// tests/support/gpu.h: the GPU that tests run on.
//
// TUTTI_TEST_GPU is "opencl", "cuda" or "none". The default is "opencl", for which PoCL will do. tests/oclgrind
// sets it to "oclgrind".
#pragma once

#include "runtime/gpu/gpu.h"

// That variable's value. Skips the test on "none".
const char *test_gpu_kind(void);

// Whether the GPU is Oclgrind, which is too slow for large cases and keeps denormal numbers. So its results are not
// compared.
bool test_gpu_is_simulated(void);

// NULL on "none". One device serves the whole test. With `is_strained`, what is prepared from now on takes the ways
// that are meant for large tensors, however small it is.
Device *test_gpu(bool is_strained);

// Where NVRTC is installed, all of the kernel's programs must compile for an H100, and keep their values in registers.
// Each cubin stays in the build's folder `cubins`, with the compiler's report, and is not compiled again.
void expect_cuda_compiles(const Kernel *kernel, bool is_strained);
