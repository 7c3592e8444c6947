#include "runtime/cpu/onednn.h"

#include <dnnl_debug.h>

// Makes the call and keeps its status, unless an earlier one has failed.
#define ATTEMPT(onednn, call) ((onednn)->status = (onednn)->status ? (onednn)->status : (call))

void onednn_open(Onednn *onednn, Cpu *cpu) {
    *onednn = (Onednn){.cpu = cpu, .streams = ARENA_NEW(&cpu->arena, dnnl_stream_t, cpu->threads)};
    ATTEMPT(onednn, dnnl_engine_create(&onednn->engine, dnnl_cpu, 0));
    ATTEMPT(onednn, dnnl_primitive_attr_create(&onednn->attributes));
    // The library's own scratch belongs to the thread that created the primitive.
    ATTEMPT(onednn, dnnl_primitive_attr_set_scratchpad_mode(onednn->attributes, dnnl_scratchpad_mode_user));
    for (int i = 0; i < cpu->threads; i++)
        ATTEMPT(onednn, dnnl_stream_create(&onednn->streams[i], onednn->engine, dnnl_stream_default_flags));
}

void onednn_close(Onednn *onednn) {
    for (int i = 0; i < onednn->memories.count; i++) dnnl_memory_destroy(onednn->memories.items[i]);
    for (int i = 0; i < onednn->primitives.count; i++) dnnl_primitive_destroy(onednn->primitives.items[i]);
    for (int i = 0; i < onednn->descriptions.count; i++) dnnl_primitive_desc_destroy(onednn->descriptions.items[i]);
#if DNNL_VERSION_MAJOR >= 3
    for (int i = 0; i < onednn->layouts.count; i++) dnnl_memory_desc_destroy(*onednn->layouts.items[i]);
#endif
    for (int i = 0; i < onednn->cpu->threads; i++) dnnl_stream_destroy(onednn->streams[i]);
    dnnl_primitive_attr_destroy(onednn->attributes);
    if (onednn->engine) dnnl_engine_destroy(onednn->engine);
}

OnednnLayout onednn_typed_layout(Onednn *onednn, dnnl_data_type_t type, int rank, const dnnl_dims_t dims,
                                 dnnl_format_tag_t format) {
    dnnl_memory_desc_t *layout = ARENA_NEW(&onednn->cpu->arena, dnnl_memory_desc_t, 1);
    LIST_PUSH(&onednn->cpu->arena, onednn->layouts, layout);
#if DNNL_VERSION_MAJOR < 3
    ATTEMPT(onednn, dnnl_memory_desc_init_by_tag(layout, rank, dims, type, format));
    return layout;
#else
    ATTEMPT(onednn, dnnl_memory_desc_create_with_tag(layout, rank, dims, type, format));
    return *layout;
#endif
}

// Gradients take the forward primitive as a hint.
static dnnl_status_t describe(const Onednn *onednn, dnnl_prop_kind_t kind, const OnednnConvolution *c,
                              const_dnnl_primitive_desc_t hint, dnnl_primitive_desc_t *result) {
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
#if DNNL_VERSION_MAJOR < 3
    dnnl_convolution_desc_t plain;
    dnnl_status_t status;
    if (kind == dnnl_backward_data)
        status = dnnl_dilated_convolution_backward_data_desc_init(&plain, direct, c->x, c->w, c->y, c->strides, c->gaps,
                                                                  c->before, c->after);
    else if (kind == dnnl_backward_weights)
        status = dnnl_dilated_convolution_backward_weights_desc_init(&plain, direct, c->x, c->w, NULL, c->y, c->strides,
                                                                     c->gaps, c->before, c->after);
    else
        status = dnnl_dilated_convolution_forward_desc_init(&plain, kind, direct, c->x, c->w, NULL, c->y, c->strides,
                                                            c->gaps, c->before, c->after);
    return status ? status : dnnl_primitive_desc_create(result, &plain, onednn->attributes, onednn->engine, hint);
#else
    if (kind == dnnl_backward_data)
        return dnnl_convolution_backward_data_primitive_desc_create(result, onednn->engine, direct, c->x, c->w, c->y,
                                                                    c->strides, c->gaps, c->before, c->after, hint,
                                                                    onednn->attributes);
    if (kind == dnnl_backward_weights)
        return dnnl_convolution_backward_weights_primitive_desc_create(result, onednn->engine, direct, c->x, c->w, NULL,
                                                                       c->y, c->strides, c->gaps, c->before, c->after,
                                                                       hint, onednn->attributes);
    return dnnl_convolution_forward_primitive_desc_create(result, onednn->engine, kind, direct, c->x, c->w, NULL, c->y,
                                                          c->strides, c->gaps, c->before, c->after, onednn->attributes);
#endif
}

dnnl_primitive_desc_t onednn_describe_convolution(Onednn *onednn, dnnl_prop_kind_t kind, const OnednnConvolution *c) {
    dnnl_primitive_desc_t hint = NULL, description = NULL;
    if (kind != dnnl_forward_training) hint = onednn_describe_convolution(onednn, dnnl_forward_training, c);
    ATTEMPT(onednn, describe(onednn, kind, c, hint, &description));
    LIST_PUSH(&onednn->cpu->arena, onednn->descriptions, description);
    return description;
}

dnnl_primitive_desc_t onednn_describe_product(Onednn *onednn, OnednnLayout a, OnednnLayout b, OnednnLayout c) {
    dnnl_primitive_desc_t description = NULL;
#if DNNL_VERSION_MAJOR < 3
    dnnl_matmul_desc_t plain;
    ATTEMPT(onednn, dnnl_matmul_desc_init(&plain, a, b, NULL, c));
    ATTEMPT(onednn, dnnl_primitive_desc_create(&description, &plain, onednn->attributes, onednn->engine, NULL));
#else
    ATTEMPT(onednn, dnnl_matmul_primitive_desc_create(&description, onednn->engine, a, b, NULL, c, onednn->attributes));
#endif
    LIST_PUSH(&onednn->cpu->arena, onednn->descriptions, description);
    return description;
}

dnnl_primitive_desc_t onednn_describe_reorder(Onednn *onednn, OnednnLayout from, OnednnLayout to) {
    dnnl_primitive_desc_t description = NULL;
    dnnl_engine_t engine = onednn->engine;
    ATTEMPT(onednn, dnnl_reorder_primitive_desc_create(&description, from, engine, to, engine, onednn->attributes));
    LIST_PUSH(&onednn->cpu->arena, onednn->descriptions, description);
    return description;
}

OnednnLayout onednn_chosen_layout(const_dnnl_primitive_desc_t description, int operand) {
    return dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, operand);
}

const char *onednn_implementation(const_dnnl_primitive_desc_t description) {
    const char *name = "";
    dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name);
    return name;
}

OnednnCall onednn_prepare(Onednn *onednn, const_dnnl_primitive_desc_t description, const int *operands, int count) {
    Arena *arena = &onednn->cpu->arena;
    int arguments = onednn->cpu->threads * (count + 1);
    OnednnCall call = {.count = count, .arguments = ARENA_NEW(arena, dnnl_exec_arg_t, arguments)};
    ATTEMPT(onednn, dnnl_primitive_create(&call.primitive, description));
    if (onednn->status) return call;
    LIST_PUSH(arena, onednn->primitives, call.primitive);
    for (int i = 0; i < arguments; i++) {
        dnnl_exec_arg_t *argument = &call.arguments[i];
        int position = i % (count + 1);
        argument->arg = position < count ? operands[position] : DNNL_ARG_SCRATCHPAD;
        OnednnLayout layout = onednn_chosen_layout(description, argument->arg);
        ATTEMPT(onednn, dnnl_memory_create(&argument->memory, layout, onednn->engine, DNNL_MEMORY_NONE));
        LIST_PUSH(arena, onednn->memories, argument->memory);
    }
    size_t scratch_bytes = dnnl_memory_desc_get_size(onednn_chosen_layout(description, DNNL_ARG_SCRATCHPAD));
    onednn->scratch_bytes = max64(onednn->scratch_bytes, (int64_t)scratch_bytes);
    return call;
}

void onednn_run(const Onednn *onednn, const OnednnCall *call, int thread, float *const *operands) {
    const dnnl_exec_arg_t *arguments = call->arguments + thread * (call->count + 1);
    void *scratch = cpu_thread_scratch(onednn->cpu, thread);
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < call->count; i++)
        if (!status) status = dnnl_memory_set_data_handle(arguments[i].memory, operands[i]);
    if (!status) status = dnnl_memory_set_data_handle(arguments[call->count].memory, scratch);
    if (!status) status = dnnl_primitive_execute(call->primitive, onednn->streams[thread], call->count + 1, arguments);
    if (!status) status = dnnl_stream_wait(onednn->streams[thread]);
    if (status) cpu_report_fault(onednn->cpu, error_failure("oneDNN failed: %s", dnnl_status2str(status)));
}
