// runtime/cpu/onednn.h: oneDNN's primitives as calls that any of the device's threads can make, in versions 2 and 3.
//
// The first failure stays in `status`, and later calls then do nothing. So a caller checks only once, at the end.
#pragma once

#include <dnnl.h>

#include "runtime/cpu/cpu.h"

#if DNNL_VERSION_MAJOR < 3
typedef const dnnl_memory_desc_t *OnednnLayout;
#else
typedef const_dnnl_memory_desc_t OnednnLayout;
#endif

// Owns everything that is made with it.
typedef struct Onednn {
    Cpu *cpu;
    dnnl_status_t status;
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    dnnl_stream_t *streams; // one for each thread
    int64_t scratch_bytes;  // what a thread needs for any of the calls
    LIST(dnnl_memory_desc_t *) layouts;
    LIST(dnnl_primitive_desc_t) descriptions;
    LIST(dnnl_primitive_t) primitives;
    LIST(dnnl_memory_t) memories;
} Onednn;

void onednn_open(Onednn *onednn, Cpu *cpu);
void onednn_close(Onednn *onednn);

OnednnLayout onednn_typed_layout(Onednn *onednn, dnnl_data_type_t type, int rank, const dnnl_dims_t dims,
                                 dnnl_format_tag_t format);

static inline OnednnLayout onednn_layout(Onednn *onednn, int rank, const dnnl_dims_t dims, dnnl_format_tag_t format) {
    return onednn_typed_layout(onednn, dnnl_f32, rank, dims, format);
}

typedef struct OnednnConvolution {
    OnednnLayout x, w, y;
    dnnl_dims_t strides, gaps, before, after; // gaps are dilations minus one; the last two are padding
} OnednnConvolution;

// `kind` is dnnl_forward_training, dnnl_backward_data or dnnl_backward_weights.
dnnl_primitive_desc_t onednn_describe_convolution(Onednn *onednn, dnnl_prop_kind_t kind, const OnednnConvolution *c);
dnnl_primitive_desc_t onednn_describe_product(Onednn *onednn, OnednnLayout a, OnednnLayout b, OnednnLayout c);
dnnl_primitive_desc_t onednn_describe_reorder(Onednn *onednn, OnednnLayout from, OnednnLayout to);
// The layout that a primitive chose for one of its DNNL_ARG_ operands.
OnednnLayout onednn_chosen_layout(const_dnnl_primitive_desc_t description, int operand);
// The name of the code that it would run, such as "jit:avx2".
const char *onednn_implementation(const_dnnl_primitive_desc_t description);

typedef struct OnednnCall {
    dnnl_primitive_t primitive;
    int count;                  // of operands
    dnnl_exec_arg_t *arguments; // for each thread: the operands, then the scratch
} OnednnCall;

// `operands` are DNNL_ARG_ codes, in the order in which onednn_run is to get their addresses.
OnednnCall onednn_prepare(Onednn *onednn, const_dnnl_primitive_desc_t description, const int *operands, int count);
// Uses the thread's scratch. A failure becomes the launch's fault.
void onednn_run(const Onednn *onednn, const OnednnCall *call, int thread, float *const *operands);
