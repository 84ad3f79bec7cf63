/* Questions for the driver and NVML. None initialises CUDA, makes a context or waits for the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "ledger.h"

enum { MAX_PROCESSES = 1024 };

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    int (*cuDeviceGetCount)(int *);
    int (*cuDevicePrimaryCtxGetState)(int, unsigned *, int *);
    int (*cuDeviceGetUuid_v2)(unsigned char *, int);
    int (*cuCtxGetDevice)(int *);
    int (*cuStreamIsCapturing)(void *, int *);
    int (*cuThreadExchangeStreamCaptureMode)(int *);
    int (*cuPointerGetAttributes)(unsigned, int *, void **, uint64_t);
    int (*cuMemPoolGetAttribute)(void *, int, void *);
    int (*cuDeviceGetGraphMemAttribute)(int, int, void *);
} cuda;

static struct {
    int (*nvmlInit_v2)(void);
    int (*nvmlDeviceGetHandleByUUID)(const char *, void **);
    int (*nvmlDeviceGetMemoryInfo_v2)(void *, NvmlMemory *);
    int (*nvmlDeviceGetComputeRunningProcesses_v2)(void *, unsigned *, NvmlProcess *);
} nvml;

#define BIND(table, name) (*(void **)&table.name = dlsym(library, #name))

static _Atomic bool opened;

bool driver_open(bool load)
{
    if (opened)
        return true;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
    if (!library)
        return false;
    pthread_mutex_lock(&driver_lock);
    opened = opened || (BIND(cuda, cuDeviceGetCount) && BIND(cuda, cuDevicePrimaryCtxGetState) &&
                        BIND(cuda, cuDeviceGetUuid_v2) && BIND(cuda, cuCtxGetDevice) &&
                        BIND(cuda, cuStreamIsCapturing) && BIND(cuda, cuThreadExchangeStreamCaptureMode) &&
                        BIND(cuda, cuPointerGetAttributes) && BIND(cuda, cuMemPoolGetAttribute) &&
                        BIND(cuda, cuDeviceGetGraphMemAttribute));
    pthread_mutex_unlock(&driver_lock);
    return opened;
}

int driver_device_count(void)
{
    int count = 0;
    if (!opened || cuda.cuDeviceGetCount(&count))
        return 0;
    return count < MAX_DEVICES ? count : MAX_DEVICES;
}

bool driver_has_context(int device)
{
    unsigned flags;
    int active = 0;
    return !cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) && active;
}

int driver_current_device(void)
{
    int device;
    return cuda.cuCtxGetDevice(&device) || device >= MAX_DEVICES ? -1 : device;
}

bool driver_is_capturing(void *stream)
{
    int status = 0;
    return !cuda.cuStreamIsCapturing(stream, &status) && status;
}

/* A pool need not be on the current device, or on a device at all. */
void driver_locate(Request *request)
{
    int questions[] = {POINTER_MEMORY_TYPE, POINTER_DEVICE, POINTER_POOL}, type = 0, device = -1;
    void *answers[] = {&type, &device, &request->pool};
    if (cuda.cuPointerGetAttributes(3, questions, answers, request->key))
        return;
    if (type == MEMORY_HOST)
        request->device = HOST;
    else if (device >= 0 && device < MAX_DEVICES)
        request->device = device;
}

/* Outside the driver's lock: a library's constructor may be allocating, with the loader's lock held. */
static bool nvml_open(void)
{
    static _Atomic int usable; /* 0 until it has been tried */
    if (usable)
        return usable > 0;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    __typeof__(nvml) found;
    bool bound = library && BIND(found, nvmlInit_v2) && BIND(found, nvmlDeviceGetHandleByUUID) &&
                 BIND(found, nvmlDeviceGetMemoryInfo_v2) && BIND(found, nvmlDeviceGetComputeRunningProcesses_v2) &&
                 !found.nvmlInit_v2();
    pthread_mutex_lock(&driver_lock);
    if (bound)
        nvml = found;
    usable = bound ? 1 : -1;
    pthread_mutex_unlock(&driver_lock);
    return bound;
}

/* By UUID, since CUDA_VISIBLE_DEVICES renumbers devices for CUDA and not for NVML. */
static void *nvml_device(int device)
{
    static void *handles[MAX_DEVICES];
    unsigned char uuid[16];
    if (handles[device] || cuda.cuDeviceGetUuid_v2(uuid, device))
        return handles[device];
    char name[48] = "GPU", *end = name + 3;
    for (int at = 0; at < 16; at++)
        end += sprintf(end, at == 0 || (at >= 4 && at <= 10 && at % 2 == 0) ? "-%02x" : "%02x", uuid[at]);
    if (nvml.nvmlDeviceGetHandleByUUID(name, &handles[device]) &&
        nvml.nvmlDeviceGetHandleByUUID(memcpy(name, "MIG", 3), &handles[device]))
        handles[device] = NULL;
    return handles[device];
}

static uint64_t process_bytes(void *handle, bool has_context)
{
    static NvmlProcess processes[MAX_PROCESSES];
    static unsigned alias; /* in a container NVML may give the host's process ids */
    unsigned count = MAX_PROCESSES, pid = (unsigned)getpid();
    if (nvml.nvmlDeviceGetComputeRunningProcesses_v2(handle, &count, processes))
        return 0;
    if (count == 1 && has_context)
        alias = processes[0].pid;
    for (unsigned at = 0; at < count; at++)
        if (processes[at].pid == (alias ? alias : pid))
            return processes[at].used == ~0ull ? 0 : processes[at].used;
    return 0;
}

static void read_pools(int device, Reading *reading)
{
    int mode = CAPTURE_RELAXED; /* or a question could spoil a graph that is being captured */
    if (cuda.cuThreadExchangeStreamCaptureMode(&mode))
        return;
    for (Pool *pool = reading->pools; pool < reading->pools + reading->pool_count; pool++)
        cuda.cuMemPoolGetAttribute((void *)(uintptr_t)pool->handle, POOL_RESERVED, &pool->reserved);
    cuda.cuDeviceGetGraphMemAttribute(device, GRAPH_RESERVED, &reading->graphs);
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

static void enter_context(int index, const Reading *reading)
{
    Device *device = &books.devices[index];
    uint64_t known = device->pages * PAGE + reading->graphs;
    for (unsigned at = 0; at < reading->pool_count; at++)
        known += reading->pools[at].reserved;
    for (unsigned at = 0; at < books.site_count; at++)
        if (books.sites[at].device == index && (books.sites[at].kind == PHYSICAL || books.sites[at].kind == MANAGED))
            known += books.sites[at].bytes;
    if (!books.late && reading->process > known + device->context)
        device->context = reading->process - known;
}

static void enter_reading(int index, Reading *reading)
{
    Device *device = &books.devices[index];
    for (unsigned at = 0; at < books.site_count; at++)
        if (books.sites[at].device == index) {
            books.sites[at].read_bytes = books.sites[at].bytes;
            books.sites[at].read_count = books.sites[at].count;
        }
    reading->context = device->context;
    reading->bytes = device->bytes;
    reading->rounding = device->pages * PAGE > device->plain ? device->pages * PAGE - device->plain : 0;
    device->reading = *reading;
    device->seen = true;
}

void driver_read(int index, bool new_context)
{
    static Reading reading;
    bool has_nvml = nvml_open();
    pthread_mutex_lock(&driver_lock);
    pthread_mutex_lock(&books.lock);
    const Device *device = &books.devices[index];
    bool has_context = device->contexts > 0;
    reading = (Reading){.pool_count = device->pool_count};
    for (unsigned at = 0; at < device->pool_count; at++)
        reading.pools[at].handle = device->pools[at];
    pthread_mutex_unlock(&books.lock);

    if ((has_context = has_context || driver_has_context(index)))
        read_pools(index, &reading);
    void *handle = has_nvml ? nvml_device(index) : NULL;
    NvmlMemory memory = {.version = NVML_MEMORY_VERSION};
    if (handle && !nvml.nvmlDeviceGetMemoryInfo_v2(handle, &memory)) {
        reading.total = memory.total - memory.reserved;
        reading.used = reading.total - memory.free;
        reading.process = process_bytes(handle, has_context);
    }

    pthread_mutex_lock(&books.lock);
    if (new_context)
        enter_context(index, &reading);
    if (!books.filing || device->bytes >= device->reading.bytes) /* a file keeps its peak */
        enter_reading(index, &reading);
    pthread_mutex_unlock(&books.lock);
    pthread_mutex_unlock(&driver_lock);
}
