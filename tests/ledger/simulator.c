/* Feeds the ledger its events where there is no GPU: one library that answers as libcuda, libcupti and NVML.
   The tests that use it also run on the real driver, which keeps it honest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nvidia.h"

#define MIB (1ull << 20)
#define TOTAL (81920 * MIB)
enum { INVALID = 1, NOT_INITIALISED = 3, BLOCKS = 1 << 16 };

static _Atomic Callback callback;
static bool enabled[1024], initialised, capturing;
static _Atomic int contexts;
static _Thread_local void *current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { uint64_t address, size, pool; bool live, resident; } blocks[BLOCKS];
static unsigned block_count, last_freed;
static uint64_t next_address = 1ull << 46, resident, pooled[3];

int cuptiSubscribe(void **handle, Callback function, void *user)
{
    if (callback)
        return SUBSCRIBER_EXISTS;
    *handle = enabled;
    callback = function;
    return 0;
}
int cuptiUnsubscribe(void *handle) { callback = NULL; return 0; }
int cuptiEnableCallback(uint32_t on, void *handle, int domain, uint32_t id) { enabled[id] = on; return 0; }

/* Other threads get their turn between a call's effect and its exit, as they do in the driver. */
#define TRACED(name, effect, ...)                                                            \
    {                                                                                        \
        uint64_t arguments[6] = {__VA_ARGS__}, carried = 0;                                  \
        int result = 0;                                                                      \
        Call call = {SITE_ENTER, #name, arguments, &result, NULL, current, 1, &carried};     \
        Callback function = enabled[CALL_##name] ? callback : NULL;                          \
        if (function)                                                                        \
            function(NULL, DOMAIN_DRIVER, CALL_##name, &call);                               \
        pthread_mutex_lock(&lock);                                                           \
        result = effect;                                                                     \
        pthread_mutex_unlock(&lock);                                                         \
        if (getenv("SIMULATED_RACES"))                                                       \
            sched_yield();                                                                   \
        call.site = SITE_EXIT;                                                               \
        if (function)                                                                        \
            function(NULL, DOMAIN_DRIVER, CALL_##name, &call);                               \
        return result;                                                                       \
    }

typedef uint64_t U;

static int find(U address)
{
    unsigned low = 0, high = block_count;
    while (low < high)
        if (blocks[(low + high) / 2].address < address)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    return low < block_count && blocks[low].address == address && blocks[low].live ? (int)low : -1;
}

static U footprint(U size, U pool) { return size > MIB && !pool ? size + -size % (2 * MIB) : size; }

static int take(U out, U size, bool on_device, U pool)
{
    if (size > TOTAL - resident)
        return RESULT_OUT_OF_MEMORY;
    unsigned at = last_freed;
    if (!size || block_count == BLOCKS)
        return INVALID;
    if (!block_count || blocks[at].live || blocks[at].size != size) {
        U unit = size > MIB ? 2 * MIB : 512;
        blocks[at = block_count++].address = (next_address + unit - 1) / unit * unit;
        next_address = blocks[at].address + size;
    }
    blocks[at].size = size, blocks[at].pool = pool, blocks[at].live = true, blocks[at].resident = on_device;
    resident += on_device ? footprint(size, pool) : 0;
    pooled[pool] += size;
    *(U *)out = blocks[at].address;
    return 0;
}

static int give(U address)
{
    int at = find(address);
    if (at < 0)
        return INVALID;
    blocks[last_freed = (unsigned)at].live = false;
    resident -= blocks[at].resident ? footprint(blocks[at].size, blocks[at].pool) : 0;
    pooled[blocks[at].pool] -= blocks[at].size;
    return 0;
}

static int take_pitched(U out, U pitch, U width, U height)
{
    return take(out, (*(U *)pitch = (width + 511) / 512 * 512) * height, true, 0);
}

static U handle_at[64];
#define SLOT(address) handle_at[(address) / (2 * MIB) % 64]

int cuMemAlloc_v2(U out, U size) TRACED(cuMemAlloc_v2, take(out, size, true, 0), out, size)
int cuMemAllocPitch_v2(U o, U p, U w, U h) TRACED(cuMemAllocPitch_v2, take_pitched(o, p, w, h), o, p, w, h)
int cuMemAllocManaged(U out, U size) TRACED(cuMemAllocManaged, take(out, size, false, 0), out, size)
int cuMemAllocAsync(U out, U size, U s) TRACED(cuMemAllocAsync, take(out, size, true, 1), out, size, s)
int cuMemAllocAsync_ptsz(U out, U size, U s) TRACED(cuMemAllocAsync_ptsz, take(out, size, true, 1), out, size, s)
int cuMemAllocFromPoolAsync(U o, U n, U p, U s) TRACED(cuMemAllocFromPoolAsync, take(o, n, true, p), o, n, p, s)
int cuMemAllocHost_v2(U out, U size) TRACED(cuMemAllocHost_v2, take(out, size, false, 0), out, size)
int cuMemHostAlloc(U out, U size) TRACED(cuMemHostAlloc, take(out, size, false, 0), out, size)
int cuMemHostRegister_v2(U address, U size) TRACED(cuMemHostRegister_v2, 0, address, size)
int cuMemHostUnregister(U address) TRACED(cuMemHostUnregister, 0, address)
int cuMemFree_v2(U address) TRACED(cuMemFree_v2, give(address), address)
int cuMemFreeAsync(U address, U stream) TRACED(cuMemFreeAsync, give(address), address, stream)
int cuMemFreeHost(U address) TRACED(cuMemFreeHost, give(address), address)
int cuMemCreate(U out, U size, U where) TRACED(cuMemCreate, take(out, size, true, 0), out, size, where)
int cuMemRelease(U handle) TRACED(cuMemRelease, (give(handle), 0), handle)
int cuMemMap(U at, U size, U offset, U handle) TRACED(cuMemMap, (SLOT(at) = handle, 0), at, size, offset, handle)
int cuMemUnmap(U address, U size) TRACED(cuMemUnmap, 0, address, size)
int cuMemRetainAllocationHandle(U out, U at) TRACED(cuMemRetainAllocationHandle, (*(U *)out = SLOT(at), 0), out, at)
int cuMemPoolDestroy(U pool) TRACED(cuMemPoolDestroy, 0, pool)
int cuLaunchKernel(U kernel, unsigned grid) TRACED(cuLaunchKernel, 0, kernel, grid)

int cuInit(unsigned flags)
{
    const char *path = initialised ? NULL : getenv("CUDA_INJECTION64_PATH");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    if (library)
        ((int (*)(void))dlsym(library, "InitializeInjection"))();
    initialised = true;
    return 0;
}

int cuCtxCreate_v2(void **context) { current = *context = (void *)(0x1000 * (size_t)++contexts); return 0; }
int cuDevicePrimaryCtxRetain(void **context) { return cuCtxCreate_v2(context); }
int cuCtxSetCurrent(void *context) { current = context; return 0; }
int cuCtxDestroy_v2(void *context)
{
    if (callback && enabled[RESOURCE_CONTEXT_ENDING])
        callback(NULL, DOMAIN_RESOURCE, RESOURCE_CONTEXT_ENDING, &(Resource){context});
    contexts--;
    return 0;
}
int cuCtxGetDevice(int *device) { *device = 0; return !current; }
int cuDeviceGetCount(int *count) { *count = 1; return initialised ? 0 : NOT_INITIALISED; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = contexts > 0; return 0; }
int cuDeviceGetUuid_v2(unsigned char *uuid) { for (int at = 0; at < 16; at++) uuid[at] = at * 17; return 0; }
int cuStreamBeginCapture_v2(void) { capturing = true; return 0; }
int cuStreamEndCapture(void) { capturing = false; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = capturing; return 0; }
int cuMemPoolCreate(U *pool) { *pool = 2; return 0; }
int cuMemAddressReserve(U *address) { *address = 1ull << 45; return 0; }
int cuDeviceGetGraphMemAttribute(int device, int attribute, U *value) { *value = 0; return 0; }

#define LOCKED(statement) pthread_mutex_lock(&lock); statement; pthread_mutex_unlock(&lock); return 0;
static U slack(U pool) { return -pooled[pool] % (32 * MIB); }
static U process_bytes(void) { return (contexts ? 500 * MIB : 0) + resident + slack(1) + slack(2); }
static U others(void) { return getenv("SIMULATED_NEIGHBOUR") ? 70000 * MIB : 0; }

int cuArrayCreate_v2(U *array, const U *shape) { LOCKED(resident += shape[0] * shape[1]) }
int cuMemPoolGetAttribute(U pool, int attribute, U *value) { LOCKED(*value = pooled[pool] + slack(pool)) }
int cuPointerGetAttributes(unsigned count, int *questions, void **answers, U address)
{
    LOCKED(*(int *)answers[1] = 0; *(U *)answers[2] = find(address) < 0 ? 0 : blocks[find(address)].pool)
}

int nvmlDeviceGetHandleByUUID(const char *name, void **device)
{
    *device = blocks;
    return strcmp(name, "GPU-00112233-4455-6677-8899-aabbccddeeff") != 0;
}
int nvmlDeviceGetMemoryInfo_v2(void *device, NvmlMemory *memory)
{
    LOCKED(memory->total = TOTAL; memory->free = TOTAL - process_bytes() - others())
}
int nvmlDeviceGetComputeRunningProcesses_v2(void *device, unsigned *count, NvmlProcess *processes)
{
    *count = others() ? 2 : 1;
    processes[1] = (NvmlProcess){1, others()};
    LOCKED(processes[0] = ((NvmlProcess){getpid() + !!getenv("SIMULATED_CONTAINER"), process_bytes()}))
}

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(nvmlInit_v2) SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuStreamCreate) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleGetFunction)
