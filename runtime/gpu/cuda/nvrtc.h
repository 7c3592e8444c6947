// runtime/gpu/cuda/nvrtc.h: compiles CUDA C into a cubin, NVIDIA's machine code. It needs no GPU and no driver.
#pragma once

#include "base/arena.h"

typedef struct Nvrtc Nvrtc;

// The newest one that is installed, up to that major version of CUDA. Free it with `free`.
Error *nvrtc_open(int newest_version, Nvrtc **result);

typedef struct Cubin {
    const char *data;
    size_t bytes;
    const char *report; // the compiler's, on registers and spills; NULL where the cubin was kept from before
} Cubin;

// `architecture` is 90 for an H100.
Error *nvrtc_compile(const Nvrtc *nvrtc, const char *source, int architecture, Arena *arena, Cubin *cubin);
// The same through a cache in $XDG_CACHE_HOME/tutti, or else ~/.cache/tutti. Trouble there only costs time.
Error *nvrtc_compile_once(const Nvrtc *nvrtc, const char *source, int architecture, Arena *arena, Cubin *cubin);
