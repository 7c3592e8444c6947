#include "runtime/cpu/instruction_sets.h"

#include <strings.h>

extern const CpuKernelSet kernel_set_reference, kernel_set_baseline, kernel_set_avx2, kernel_set_avx512,
    kernel_set_neon, kernel_set_wide;

typedef enum Needs { NEEDS_NOTHING, NEEDS_AVX2, NEEDS_AVX512 } Needs;

static const struct {
    const char *name;
    const CpuKernelSet *kernels;
    Needs needs;
} sets[] = {
    {"reference", &kernel_set_reference, NEEDS_NOTHING},
#ifdef HAVE_WIDE // for tests: AVX-512's vector width and tile sizes, on CPUs without it
#ifdef __x86_64__
    {"wide", &kernel_set_wide, NEEDS_AVX2},
#else
    {"wide", &kernel_set_wide, NEEDS_NOTHING},
#endif
#endif
#ifdef HAVE_BASELINE
    {"baseline", &kernel_set_baseline, NEEDS_NOTHING},
#endif
#ifdef HAVE_NEON // every aarch64 CPU has it
    {"neon", &kernel_set_neon, NEEDS_NOTHING},
#endif
#ifdef HAVE_AVX2
    {"avx2", &kernel_set_avx2, NEEDS_AVX2},
#endif
#ifdef HAVE_AVX512
    {"avx512", &kernel_set_avx512, NEEDS_AVX512},
#endif
};

static bool cpu_has(Needs needs) {
#ifdef __x86_64__
    if (needs == NEEDS_AVX2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (needs == NEEDS_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#endif
    return needs == NEEDS_NOTHING;
}

const char *cpu_instruction_set(int index, bool *usable) {
    if (index >= COUNT_OF(sets)) return NULL;
    *usable = cpu_has(sets[index].needs);
    return sets[index].name;
}

static Error *none_fits(const char *wanted) {
    Text usable = {0};
    for (int i = 0; i < COUNT_OF(sets); i++)
        if (cpu_has(sets[i].needs)) text_add(&usable, "%s\"%s\"", usable.length ? ", " : "", sets[i].name);
    if (!usable.length)
        return error_input(
            "this CPU can run none of this build's kernels; build with baseline in TUTTI_INSTRUCTION_SETS");
    Error *error = error_input("this build and this CPU have no instruction set \"%s\" in common; unset "
                               "TUTTI_INSTRUCTION_SET, or choose from %s",
                               wanted, usable.chars);
    text_free(&usable);
    return error;
}

Error *instruction_set_choose(const char **name, const CpuKernelSet **kernels) {
    // The best set is the last.
    for (int i = COUNT_OF(sets) - 1; i >= 0; i--) {
        if (!cpu_has(sets[i].needs) || (*name && strcasecmp(*name, sets[i].name) != 0)) continue;
        *name = sets[i].name;
        *kernels = sets[i].kernels;
        return NULL;
    }
    return none_fits(*name);
}
