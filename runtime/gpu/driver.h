// runtime/gpu/driver.h: the little that the GPU device needs of CUDA or of OpenCL.
//
// Their libraries are loaded at run time, so that one binary starts on any machine and the build needs neither.
#pragma once

#include "runtime/device.h"
#include "runtime/kernels/map.h"

typedef struct Driver Driver;

enum { MOST_CALL_OPERANDS = MAP_MAX_INPUTS + MAP_MAX_OUTPUTS + 1 }; // with a guard

typedef struct DriverCall {
    void *function;
    int64_t groups;
    const void *arguments;
    size_t argument_bytes;
    int32_t node;
    const DevicePointer *operands;
    int operand_count;
} DriverCall;

// All work goes into one queue. An error there means that the GPU is lost, so it goes to driver_lose.
typedef struct DriverOps {
    Error *(*allocate)(Driver *driver, int64_t bytes, struct DeviceBuffer **buffer); // zeros; `bytes` is above 0
    void (*release)(Driver *driver, struct DeviceBuffer *buffer);
    // Optional: has the system keep those pages in place, for transfers that overlap other work. False if it would not.
    bool (*pin)(Driver *driver, Pages pages);
    void (*unpin)(Driver *driver, Pages pages);

    // Compiles the source, or finds it compiled, and gives its entry.
    Error *(*build)(Driver *driver, const char *source, void **function);

    void (*upload)(Driver *driver, DevicePointer to, const void *from, int64_t bytes);
    void (*download)(Driver *driver, void *to, DevicePointer from, int64_t bytes);
    void (*call)(Driver *driver, const DriverCall *call);

    // An event stands for the present end of the queue. Once it is reported done, or waited for, it is gone.
    void *(*record)(Driver *driver);
    bool (*is_done)(Driver *driver, void *event);
    void (*wait)(Driver *driver, void *event);

    void (*close)(Driver *driver); // with an empty queue, and no buffer left
} DriverOps;

struct Driver {
    const DriverOps *ops;
    char name[256];
    int index, count; // which of the host's GPUs this is, and how many there are
    int64_t free_bytes;
    bool divides_exactly; // and takes square roots so
};

// They take GPU number `turn`, counting round and round. One that is absent or unfit is bad input.
Error *cuda_open(int turn, Driver **driver);
Error *opencl_open(int turn, Driver **driver);

// Ends the process. Nothing that a failed GPU holds can be trusted, so not even a checkpoint is written.
_Noreturn void driver_lose(const Driver *driver, const char *call, const char *reason);

// Fills a struct of function pointers from a library, in the order of `names`, which ends with NULL.
Error *library_load(const char *file, const char *const *names, void *functions);
// For lists of X(result, name, parameters).
#define FUNCTION_POINTER(result, name, parameters) __typeof__(result parameters) *(name);
#define FUNCTION_NAME(result, name, parameters) #name,
