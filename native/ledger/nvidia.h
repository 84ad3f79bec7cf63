/* The little of CUDA, CUPTI and NVML that the ledger uses, so that it builds without a toolkit.
   tests/ledger/headers.c compares every number and offset here with NVIDIA's headers. */
#ifndef LETGO_NVIDIA_H
#define LETGO_NVIDIA_H

#include <stddef.h>
#include <stdint.h>

/* Driver calls, with their CUPTI callback ids. */
#define ALLOCATING_CALLS(X)                                                                                  \
    X(cuMemAlloc_v2, 243) X(cuMemAllocPitch_v2, 244) X(cuMemAllocManaged, 371) X(cuMemAllocAsync, 598)       \
    X(cuMemAllocAsync_ptsz, 599) X(cuMemAllocFromPoolAsync, 611) X(cuMemAllocFromPoolAsync_ptsz, 612)        \
    X(cuMemCreate, 549) X(cuMemAllocHost_v2, 294) X(cuMemHostAlloc, 39) X(cuMemHostRegister_v2, 379)
#define OTHER_MEMORY_CALLS(X)                                                                                \
    X(cuMemFree_v2, 245) X(cuMemFreeAsync, 600) X(cuMemFreeAsync_ptsz, 601) X(cuMemFreeHost, 38)             \
    X(cuMemHostUnregister, 302) X(cuMemRelease, 550) X(cuMemMap, 551) X(cuMemUnmap, 552)                     \
    X(cuMemRetainAllocationHandle, 565) X(cuMemPoolDestroy, 608)
#define LAUNCH_CALLS(X)                                                                                      \
    X(cuLaunchKernel, 307) X(cuLaunchKernel_ptsz, 442) X(cuLaunchKernelEx, 652) X(cuLaunchKernelEx_ptsz, 653) \
    X(cuLaunchCooperativeKernel, 477) X(cuLaunchCooperativeKernel_ptsz, 478) X(cuGraphLaunch, 514)           \
    X(cuGraphLaunch_ptsz, 515)

#define CALL_ID(name, id) CALL_##name = id,
enum { ALLOCATING_CALLS(CALL_ID) OTHER_MEMORY_CALLS(CALL_ID) LAUNCH_CALLS(CALL_ID) };

enum {
    DOMAIN_DRIVER = 1,
    DOMAIN_RESOURCE = 3,
    RESOURCE_CONTEXT_ENDING = 2,
    SITE_ENTER = 0,
    SITE_EXIT = 1,
    SUBSCRIBER_EXISTS = 39,
    RESULT_OUT_OF_MEMORY = 2,
    LOCATION_DEVICE = 1,
    MEMORY_HOST = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_DEVICE = 9,
    POINTER_POOL = 17,
    POOL_RESERVED = 5,
    GRAPH_RESERVED = 2,
    CAPTURE_RELAXED = 2,
    STREAM_PER_THREAD = 2,
};

typedef struct {
    int site;
    const char *name;
    const void *arguments;
    const int *result;
    const char *kernel;
    void *context;
    uint32_t context_id;
    uint64_t *carried; /* from a call's entry to its exit */
} Call;

typedef struct { void *context; } Resource;
typedef void (*Callback)(void *user, int domain, uint32_t id, const void *data);

/* Arguments. A call may have more after these. */
typedef struct { uint64_t *address; size_t size; } AllocArguments;
typedef struct { uint64_t *address; size_t *pitch; size_t width, height; } PitchArguments;
typedef struct { uint64_t *address; size_t size; void *stream; } AsyncArguments;
typedef struct { uint64_t *address; size_t size; void *pool, *stream; } PoolArguments;
typedef struct { int type, handle_types, location, device; } Properties;
typedef struct { uint64_t *handle; size_t size; const Properties *properties; } CreateArguments;
typedef struct { uint64_t address; size_t size; } RangeArguments;
typedef struct { uint64_t address; size_t size, offset; uint64_t handle; } MapArguments;
typedef struct { uint64_t *handle; } RetainArguments;
typedef struct { uint64_t subject; } FreeArguments; /* an address, a handle or a pool */
typedef struct { unsigned grid[3], block[3], shared_bytes; void *stream; } Launch;
typedef struct { void *kernel; Launch launch; } LaunchArguments;
typedef struct { const Launch *launch; void *kernel; } ExtendedLaunchArguments;

typedef struct { unsigned version; unsigned long long total, reserved, free, used; } NvmlMemory;
typedef struct { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; } NvmlProcess;
#define NVML_MEMORY_VERSION ((unsigned)sizeof(NvmlMemory) | 2u << 24)

#endif
