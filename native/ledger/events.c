/* CUPTI's callback: turns driver calls into entries in the books. */
#include <errno.h>

#include "ledger.h"

#define CASE(name, id) case id:

/* A file's account is of the peak. The driver is asked only as the peak grows by a share, so a few hundred times. */
enum { SHARE_WHILE_RISING = 16, SHARE_AT_A_TURN = 256 };

static void read_peak(int index, unsigned share)
{
    if (index < 0 || index == HOST)
        return;
    pthread_mutex_lock(&books.lock);
    const Device *device = &books.devices[index];
    uint64_t read = device->reading.bytes;
    bool due = device->bytes > read + read / share && (!read || device->bytes >= read + PAGE / 2);
    pthread_mutex_unlock(&books.lock);
    if (due)
        driver_read(index, false);
}

/* Before a context's first allocation, all that the process has gained on the device is the context. */
static int device_of(const Call *call)
{
    uint64_t context = (uintptr_t)call->context;
    int device = books_device_of_context(context);
    if (device < 0 && (device = driver_current_device()) >= 0 && books_add_context(context, device))
        driver_read(device, true);
    return device;
}

/* False for memory that a graph will allocate when it is launched. */
static bool describe_pooled(Request *request, void *stream, bool per_thread)
{
    if (driver_is_capturing(!stream && per_thread ? (void *)STREAM_PER_THREAD : stream))
        return false;
    request->kind = POOLED;
    request->context = 0;
    if (request->key)
        driver_locate(request);
    return true;
}

/* A call that failed has set none of its results. */
static bool describe(Request *request, uint32_t id, const void *arguments, bool succeeded)
{
    const AllocArguments *common = arguments;
    if (id == CALL_cuMemHostRegister_v2)
        request->key = ((const RangeArguments *)arguments)->address;
    else if (succeeded && common->address)
        request->key = *common->address;
    request->size = common->size;
    switch (id) {
    case CALL_cuMemAllocPitch_v2: {
        const PitchArguments *pitched = arguments;
        request->size = (succeeded ? *pitched->pitch : pitched->width) * pitched->height;
        return true;
    }
    case CALL_cuMemAllocManaged:
        request->kind = MANAGED;
        return true;
    case CALL_cuMemAllocAsync:
    case CALL_cuMemAllocAsync_ptsz:
        return describe_pooled(request, ((const AsyncArguments *)arguments)->stream, id != CALL_cuMemAllocAsync);
    case CALL_cuMemAllocFromPoolAsync:
    case CALL_cuMemAllocFromPoolAsync_ptsz:
        return describe_pooled(request, ((const PoolArguments *)arguments)->stream, id != CALL_cuMemAllocFromPoolAsync);
    case CALL_cuMemCreate: {
        const Properties *properties = ((const CreateArguments *)arguments)->properties;
        request->kind = PHYSICAL;
        request->device = properties->location == LOCATION_DEVICE ? properties->device : HOST;
        return true;
    }
    case CALL_cuMemAllocHost_v2:
    case CALL_cuMemHostAlloc:
    case CALL_cuMemHostRegister_v2:
        request->kind = PINNED;
        request->device = HOST;
        return true;
    default:
        return true;
    }
}

static void on_allocation(uint32_t id, const Call *call)
{
    int device = device_of(call);
    if (call->site == SITE_ENTER || (*call->result && *call->result != RESULT_OUT_OF_MEMORY))
        return;
    bool succeeded = *call->result == 0;
    Request request = {.device = device, .kind = PLAIN, .context = (uintptr_t)call->context};
    NativeStack stack;
    stack_capture(&stack);
    if (stack.torch && device >= 0 && books.devices[device].torch_pooled)
        return;
    if (!describe(&request, id, call->arguments, succeeded) || request.device < 0 || request.device > HOST)
        return;
    if (!request.size || (succeeded && !request.key))
        return;
    if (succeeded)
        books_allocate(&request, &stack);
    else
        books_refuse(&request, &stack);
    if (books.filing)
        read_peak(request.device, succeeded ? SHARE_WHILE_RISING : SHARE_AT_A_TURN);
}

/* A context grows at its first launch, by code and the kernels' own memory. */
static void on_launch(uint32_t id, const Call *call)
{
    if (call->site == SITE_ENTER || *call->result || !launch_note(id, call->arguments))
        return;
    int device = device_of(call);
    if (device >= 0 && books_add_launch(device))
        driver_read(device, true);
}

static void before_release(uint32_t id, const Call *call)
{
    uint64_t subject = ((const FreeArguments *)call->arguments)->subject;
    *call->carried = books.clock;
    if (id == CALL_cuMemPoolDestroy) {
        pthread_mutex_lock(&driver_lock); /* no reading may be using its handle */
        books_end_pool(subject);
        pthread_mutex_unlock(&driver_lock);
    } else if (books.filing) {
        int device = books_device_of_block(subject);
        read_peak(device < 0 ? books_device_of_context((uintptr_t)call->context) : device, SHARE_AT_A_TURN);
    }
}

static void after_release(uint32_t id, const Call *call)
{
    const MapArguments *map = call->arguments;
    const RangeArguments *range = call->arguments;
    uint64_t subject = ((const FreeArguments *)call->arguments)->subject;
    if (id == CALL_cuMemMap)
        books_map(map->address, map->size, map->handle);
    else if (id == CALL_cuMemUnmap)
        books_unmap(range->address, range->size, *call->carried);
    else if (id == CALL_cuMemRetainAllocationHandle)
        books_retain(*((const RetainArguments *)call->arguments)->handle);
    else if (id == CALL_cuMemRelease)
        books_release(subject, *call->carried);
    else if (id != CALL_cuMemPoolDestroy)
        books_free(subject, *call->carried);
}

void on_event(void *user, int domain, uint32_t id, const void *data)
{
    (void)user;
    const Call *call = data;
    int saved = errno;
    if (domain == DOMAIN_RESOURCE && id == RESOURCE_CONTEXT_ENDING)
        books_end_context((uintptr_t)((const Resource *)data)->context);
    if (domain == DOMAIN_DRIVER)
        switch (id) {
            LAUNCH_CALLS(CASE)
            on_launch(id, call);
            break;
            ALLOCATING_CALLS(CASE)
            on_allocation(id, call);
            break;
            OTHER_MEMORY_CALLS(CASE)
            if (call->site == SITE_ENTER)
                before_release(id, call);
            else if (*call->result == 0)
                after_release(id, call);
        }
    errno = saved;
}
