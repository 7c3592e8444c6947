#include "runtime/cpu/onednn.h"

#include <stdlib.h>
#include <string.h>

#ifdef HAVE_ONEDNN
#include <dnnl.h>
#include <dnnl_debug.h>

// From the OpenMP library that oneDNN uses, whose header is not where every compiler looks. oneDNN sums in another
// order when it threads, so it never may.
void omp_set_num_threads(int threads);
int omp_get_max_threads(void);

enum { A, B, C, SCRATCH, OPERANDS };

// oneDNN's memories hold addresses, so each thread needs its own.
typedef struct Caller {
    dnnl_stream_t stream;
    dnnl_exec_arg_t arguments[OPERANDS];
} Caller;

struct OnednnProduct {
    Cpu *cpu;
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    dnnl_memory_desc_t layouts[SCRATCH];
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    Caller *callers;
};

// Returns the status of a call that fails.
#define ATTEMPT(call)                                                                                                  \
    do {                                                                                                               \
        dnnl_status_t status_ = (call);                                                                                \
        if (status_) return status_;                                                                                   \
    } while (0)

const char *onednn_describe(Arena *arena) {
    bool has_instructions = false;
#ifdef __x86_64__
    has_instructions = __builtin_cpu_supports("avx512bf16");
#endif
    if (!has_instructions) return NULL;
    const dnnl_version_t *version = dnnl_version();
    return arena_format(arena, "oneDNN %d.%d.%d for CPU type %#x", version->major, version->minor, version->patch,
                        (unsigned)dnnl_get_effective_cpu_isa());
}

static dnnl_status_t describe_product(OnednnProduct *product, OnednnShape shape) {
    const dnnl_dims_t dims[] = {
        [A] = {shape.rows, shape.depth}, [B] = {shape.depth, shape.columns}, [C] = {shape.rows, shape.columns}};
    const dnnl_data_type_t types[] = {[A] = dnnl_bf16, [B] = dnnl_bf16, [C] = dnnl_f32};
    const dnnl_format_tag_t formats[] = {
        [A] = shape.a_is_row_major ? dnnl_ab : dnnl_ba, [B] = shape.b_is_row_major ? dnnl_ab : dnnl_ba, [C] = dnnl_ab};
    dnnl_memory_desc_t *layouts = product->layouts;
#if DNNL_VERSION_MAJOR < 3
    for (int i = A; i <= C; i++) ATTEMPT(dnnl_memory_desc_init_by_tag(&layouts[i], 2, dims[i], types[i], formats[i]));
    dnnl_matmul_desc_t plain;
    ATTEMPT(dnnl_matmul_desc_init(&plain, &layouts[A], &layouts[B], NULL, &layouts[C]));
    return dnnl_primitive_desc_create(&product->description, &plain, product->attributes, product->engine, NULL);
#else
    for (int i = A; i <= C; i++)
        ATTEMPT(dnnl_memory_desc_create_with_tag(&layouts[i], 2, dims[i], types[i], formats[i]));
    return dnnl_matmul_primitive_desc_create(&product->description, product->engine, layouts[A], layouts[B], NULL,
                                             layouts[C], product->attributes);
#endif
}

static dnnl_status_t create_caller(const OnednnProduct *product, Caller *caller) {
    static const int codes[] = {
        [A] = DNNL_ARG_SRC, [B] = DNNL_ARG_WEIGHTS, [C] = DNNL_ARG_DST, [SCRATCH] = DNNL_ARG_SCRATCHPAD};
    for (int i = 0; i < OPERANDS; i++) {
        caller->arguments[i].arg = codes[i];
        ATTEMPT(dnnl_memory_create(&caller->arguments[i].memory,
                                   dnnl_primitive_desc_query_md(product->description, dnnl_query_exec_arg_md, codes[i]),
                                   product->engine, DNNL_MEMORY_NONE));
    }
    return dnnl_stream_create(&caller->stream, product->engine, dnnl_stream_default_flags);
}

static dnnl_status_t create_product(OnednnProduct *product, OnednnShape shape) {
    ATTEMPT(dnnl_engine_create(&product->engine, dnnl_cpu, 0));
    ATTEMPT(dnnl_primitive_attr_create(&product->attributes));
    // The library's own scratch belongs to the thread that created the primitive.
    ATTEMPT(dnnl_primitive_attr_set_scratchpad_mode(product->attributes, dnnl_scratchpad_mode_user));
    ATTEMPT(describe_product(product, shape));
    // oneDNN's reference code for bfloat16 is far slower than float32, so it counts as having none.
    const char *code = "";
    ATTEMPT(dnnl_primitive_desc_query(product->description, dnnl_query_impl_info_str, 0, (void *)&code));
    if (!strncmp(code, "ref", 3)) return dnnl_unimplemented;
    ATTEMPT(dnnl_primitive_create(&product->primitive, product->description));
    for (int i = 0; i < product->cpu->threads; i++) ATTEMPT(create_caller(product, &product->callers[i]));
    return dnnl_success;
}

Error *onednn_prepare(Cpu *cpu, OnednnShape shape, OnednnProduct **result) {
    OnednnProduct *product = ARENA_NEW(&cpu->arena, OnednnProduct, 1);
    *product = (OnednnProduct){.cpu = cpu, .callers = ARENA_NEW(&cpu->arena, Caller, cpu->threads)};
    const int openmp_threads = omp_get_max_threads();
    omp_set_num_threads(1);
    const dnnl_status_t status = create_product(product, shape);
    omp_set_num_threads(openmp_threads);
    *result = status ? NULL : product;
    if (!status) return NULL;
    onednn_release(product);
    return status == dnnl_unimplemented ? NULL : error_failure("oneDNN: %s", dnnl_status2str(status));
}

int64_t onednn_scratch_bytes(const OnednnProduct *product) {
    return (int64_t)dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(product->description, dnnl_query_scratchpad_md, 0));
}

static dnnl_status_t execute(const OnednnProduct *product, const Caller *caller, void *const operands[OPERANDS]) {
    for (int i = 0; i < OPERANDS; i++) ATTEMPT(dnnl_memory_set_data_handle(caller->arguments[i].memory, operands[i]));
    ATTEMPT(dnnl_primitive_execute(product->primitive, caller->stream, OPERANDS, caller->arguments));
    return dnnl_stream_wait(caller->stream);
}

void onednn_multiply(const OnednnProduct *product, void *a, void *b, float *c, int thread) {
    void *operands[] = {[A] = a, [B] = b, [C] = c, [SCRATCH] = cpu_thread_scratch(product->cpu, thread)};
    const int openmp_threads = omp_get_max_threads();
    omp_set_num_threads(1);
    const dnnl_status_t status = execute(product, &product->callers[thread], operands);
    omp_set_num_threads(openmp_threads);
    if (status) cpu_report_fault(product->cpu, error_failure("oneDNN failed: %s", dnnl_status2str(status)));
}

void onednn_release(OnednnProduct *product) {
    if (!product) return;
    for (const Caller *caller = product->callers; caller < product->callers + product->cpu->threads; caller++) {
        for (int i = 0; i < OPERANDS; i++) dnnl_memory_destroy(caller->arguments[i].memory);
        dnnl_stream_destroy(caller->stream);
    }
    dnnl_primitive_destroy(product->primitive);
    dnnl_primitive_desc_destroy(product->description);
#if DNNL_VERSION_MAJOR >= 3
    for (int i = A; i <= C; i++) dnnl_memory_desc_destroy(product->layouts[i]);
#endif
    dnnl_primitive_attr_destroy(product->attributes);
    if (product->engine) dnnl_engine_destroy(product->engine);
}

#else // Without oneDNN no product is prepared, and so none is ever used.

const char *onednn_describe(Arena *arena) {
    (void)arena;
    return NULL;
}

Error *onednn_prepare(Cpu *cpu, OnednnShape shape, OnednnProduct **result) {
    (void)cpu, (void)shape;
    *result = NULL;
    return NULL;
}

int64_t onednn_scratch_bytes(const OnednnProduct *product) {
    (void)product;
    abort();
}

void onednn_multiply(const OnednnProduct *product, void *a, void *b, float *c, int thread) {
    (void)product, (void)a, (void)b, (void)c, (void)thread;
    abort();
}

void onednn_release(OnednnProduct *product) { (void)product; }

#endif
