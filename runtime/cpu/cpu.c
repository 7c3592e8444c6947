#include "runtime/cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/onednn.h"

#if defined __x86_64__
#include <xmmintrin.h>
enum { FLUSH_DENORMALS = 0x8040 }; // MXCSR's FTZ, for results, and DAZ, for operands
static unsigned get_float_control(void) { return _mm_getcsr(); }
static void set_float_control(unsigned control) { _mm_setcsr(control); }
#elif defined __aarch64__
#include <fpu_control.h>
enum { FLUSH_DENORMALS = 1 << 24 }; // FPCR's FZ, for both
static unsigned get_float_control(void) {
    fpu_control_t control;
    _FPU_GETCW(control);
    return control;
}
static void set_float_control(unsigned control) { _FPU_SETCW(control); }
#else
enum { FLUSH_DENORMALS = 0 };
static unsigned get_float_control(void) { return 0; }
static void set_float_control(unsigned control) { (void)control; }
#endif

// Per-thread state that decides bits: denormal numbers, which are very slow, count as zero.
typedef struct ThreadMode {
    unsigned float_control;
} ThreadMode;

static ThreadMode enter_kernel_mode(void) {
    ThreadMode before = {.float_control = get_float_control()};
    set_float_control(before.float_control | FLUSH_DENORMALS);
    return before;
}

static void leave_kernel_mode(ThreadMode before) { set_float_control(before.float_control); }

static void start_worker(void) { enter_kernel_mode(); }

static Error *grow(Pages *pages, size_t bytes) {
    if (bytes <= pages->bytes) return NULL;
    pages_release(pages);
    return pages_reserve(pages, bytes);
}

Error *cpu_reserve_scratch(Cpu *cpu, int64_t bytes_per_thread, int64_t shared_bytes) {
    cpu->scratch_per_thread = (size_t)max64((int64_t)cpu->scratch_per_thread, round_up(bytes_per_thread, CACHE_LINE));
    TRY(grow(&cpu->thread_scratch, cpu->scratch_per_thread * (size_t)cpu->threads));
    return grow(&cpu->shared_scratch, (size_t)shared_bytes);
}

void cpu_report_fault(Cpu *cpu, Error *error) {
    Error *none = NULL;
    if (!atomic_compare_exchange_strong(&cpu->fault, &none, error)) error_free(error);
}

static const CpuKernel *find_kernel(const Cpu *cpu, const char *name) {
    for (const CpuKernel *const *family = cpu->kernels->families; *family; family++)
        for (const CpuKernel *code = *family; code->name; code++)
            if (!strcmp(code->name, name)) return code;
    return NULL;
}

static Error *cpu_prepare(Device *device, const Kernel *kernel, void **prepared) {
    Cpu *cpu = (Cpu *)device;
    const CpuKernel *code = find_kernel(cpu, kernel->name);
    if (!code) return error_failure("the CPU has no such kernel");
    *prepared = NULL;
    if (!kernel_has_work(kernel)) return NULL;
    CpuLaunch *launch = ARENA_NEW(&cpu->arena, CpuLaunch, 1);
    *launch = (CpuLaunch){.cpu = cpu,
                          .code = code,
                          .views = kernel->views,
                          .input_count = kernel->input_count,
                          .output_count = kernel->output_count,
                          .params = kernel->params,
                          .data = ARENA_NEW(&cpu->arena, void *, kernel->input_count + kernel->output_count),
                          .guarded = kernel->guarded};
    LIST_PUSH(&cpu->arena, cpu->launches, launch);
    *prepared = launch;
    ThreadMode before = enter_kernel_mode();
    Error *error = code->prepare ? code->prepare(launch) : NULL;
    leave_kernel_mode(before);
    return error;
}

static void cpu_launch(Device *device, void *prepared, const DevicePointer *operands, const char *label) {
    Cpu *cpu = (Cpu *)device;
    CpuLaunch *launch = prepared;
    if (!launch) return;
    int count = launch->input_count + launch->output_count;
    if (launch->guarded && !*(const uint8_t *)cpu_address(operands[count])) return;
    for (int i = 0; i < count; i++) launch->data[i] = cpu_address(operands[i]);
    ThreadMode before = enter_kernel_mode();
    launch->code->run(launch);
    leave_kernel_mode(before);
    Error *fault = atomic_exchange(&cpu->fault, NULL);
    if (fault) cpu->first_fault = error_first(cpu->first_fault, error_wrap(fault, "node \"%s\"", label));
}

static Error *cpu_take_fault(Device *device) {
    Cpu *cpu = (Cpu *)device;
    Error *fault = cpu->first_fault;
    cpu->first_fault = NULL;
    return fault;
}

static void cpu_add_on_host(Device *device, float *sum, const float *a, const float *b, int64_t count) {
    Cpu *cpu = (Cpu *)device;
    ThreadMode before = enter_kernel_mode();
    cpu->kernels->add(cpu, sum, a, b, count);
    leave_kernel_mode(before);
}

static void cpu_add(Device *device, DevicePointer sum, DevicePointer term, int64_t count) {
    cpu_add_on_host(device, cpu_address(sum), cpu_address(sum), cpu_address(term), count);
}

static void cpu_destroy(Device *device) {
    Cpu *cpu = (Cpu *)device;
    pool_destroy(cpu->pool);
    for (int i = 0; i < cpu->launches.count; i++) {
        const CpuLaunch *launch = cpu->launches.items[i];
        if (launch->code->release && launch->state) launch->code->release(launch->state);
    }
    for (int i = 0; i < cpu->reserved.count; i++) pages_release(&cpu->reserved.items[i]);
    error_free(cpu->first_fault);
    pages_release(&cpu->thread_scratch);
    pages_release(&cpu->shared_scratch);
    arena_free(&cpu->arena);
    free(cpu);
}

Error *cpu_device_create(int threads, const char *instruction_set, Device **device) {
    static const DeviceOps ops = {.reserve = cpu_reserve,
                                  .reserve_on_host = cpu_reserve_on_host,
                                  .borrow = cpu_borrow,
                                  .freeze = cpu_freeze,
                                  .prepare = cpu_prepare,
                                  .upload = cpu_upload,
                                  .download = cpu_download,
                                  .fill = cpu_fill,
                                  .add = cpu_add,
                                  .launch = cpu_launch,
                                  .mark = cpu_mark,
                                  .has_reached = cpu_has_reached,
                                  .wait = cpu_wait,
                                  .take_fault = cpu_take_fault,
                                  .add_on_host = cpu_add_on_host,
                                  .destroy = cpu_destroy};
    const CpuKernelSet *kernels = NULL;
    Pool *pool = NULL;
    TRY(instruction_set_choose(&instruction_set, &kernels));
    TRY(pool_create(threads, start_worker, &pool));
    Cpu *cpu = allocate(1, sizeof *cpu);
    const char *onednn = !strcmp(instruction_set, "avx512") ? onednn_describe(&cpu->arena) : NULL;
    cpu->device.ops = &ops;
    cpu->device.description =
        arena_format(&cpu->arena, "%s kernels%s%s", instruction_set, onednn ? ", " : "", onednn ? onednn : "");
    cpu->device.multiplies_bf16 = onednn != NULL;
    cpu->pool = pool;
    cpu->threads = threads;
    cpu->kernels = kernels;
    *device = &cpu->device;
    return NULL;
}
