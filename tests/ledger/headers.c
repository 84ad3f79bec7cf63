/* Compiles only if native/ledger/nvidia.h agrees with NVIDIA's headers. */
#include <cuda.h>
#include <cupti.h>
#if __has_include(<nvml.h>)
#include <nvml.h>
#endif

#include "nvidia.h"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours);
#define FIELD(Ours, ours, Theirs, theirs)               \
    SAME(offsetof(Ours, ours), offsetof(Theirs, theirs)) \
    SAME(sizeof(((Ours *)0)->ours), sizeof(((Theirs *)0)->theirs))
#define ID(name, id) SAME(id, CUPTI_DRIVER_TRACE_CBID_##name)
#define TAKES(function, ...) SAME(1, __builtin_types_compatible_p(__typeof__(function), __VA_ARGS__))

ALLOCATING_CALLS(ID) OTHER_MEMORY_CALLS(ID) LAUNCH_CALLS(ID)

SAME(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API)
SAME(DOMAIN_RESOURCE, CUPTI_CB_DOMAIN_RESOURCE)
SAME(RESOURCE_CONTEXT_ENDING, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
SAME(SITE_ENTER, CUPTI_API_ENTER)
SAME(SITE_EXIT, CUPTI_API_EXIT)
SAME(SUBSCRIBER_EXISTS, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
SAME(RESULT_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY)
SAME(LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE)
SAME(MEMORY_HOST, CU_MEMORYTYPE_HOST)
SAME(POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
SAME(POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
SAME(POINTER_POOL, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
SAME(POOL_RESERVED, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
SAME(GRAPH_RESERVED, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)
SAME(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED)
SAME(STREAM_PER_THREAD, (size_t)CU_STREAM_PER_THREAD)
SAME(0, CU_STREAM_CAPTURE_STATUS_NONE)
SAME(16, sizeof(CUuuid))

FIELD(Call, site, CUpti_CallbackData, callbackSite)
FIELD(Call, arguments, CUpti_CallbackData, functionParams)
FIELD(Call, result, CUpti_CallbackData, functionReturnValue)
FIELD(Call, context, CUpti_CallbackData, context)
FIELD(Call, carried, CUpti_CallbackData, correlationData)
FIELD(Resource, context, CUpti_ResourceData, context)

#define ALLOCATES(name, address_, size_)                   \
    FIELD(AllocArguments, address, name##_params, address_) \
    FIELD(AllocArguments, size, name##_params, size_)
#define FREES(name, subject_) FIELD(FreeArguments, subject, name##_params, subject_)
#define ON_STREAM(name, Ours) ALLOCATES(name, dptr, bytesize) FIELD(Ours, stream, name##_params, hStream)

ALLOCATES(cuMemAlloc_v2, dptr, bytesize)
ALLOCATES(cuMemAllocManaged, dptr, bytesize)
ALLOCATES(cuMemAllocHost_v2, pp, bytesize)
ALLOCATES(cuMemHostAlloc, pp, bytesize)
ALLOCATES(cuMemHostRegister_v2, p, bytesize)
ALLOCATES(cuMemCreate, handle, size)
ON_STREAM(cuMemAllocAsync, AsyncArguments)
ON_STREAM(cuMemAllocAsync_ptsz, AsyncArguments)
ON_STREAM(cuMemAllocFromPoolAsync, PoolArguments)
ON_STREAM(cuMemAllocFromPoolAsync_ptsz, PoolArguments)
FIELD(PitchArguments, address, cuMemAllocPitch_v2_params, dptr)
FIELD(PitchArguments, pitch, cuMemAllocPitch_v2_params, pPitch)
FIELD(PitchArguments, width, cuMemAllocPitch_v2_params, WidthInBytes)
FIELD(PitchArguments, height, cuMemAllocPitch_v2_params, Height)
FIELD(CreateArguments, properties, cuMemCreate_params, prop)
FIELD(Properties, location, CUmemAllocationProp, location.type)
FIELD(Properties, device, CUmemAllocationProp, location.id)
FIELD(MapArguments, address, cuMemMap_params, ptr)
FIELD(MapArguments, size, cuMemMap_params, size)
FIELD(MapArguments, handle, cuMemMap_params, handle)
FIELD(RangeArguments, address, cuMemUnmap_params, ptr)
FIELD(RangeArguments, size, cuMemUnmap_params, size)
FIELD(RetainArguments, handle, cuMemRetainAllocationHandle_params, handle)
FREES(cuMemFree_v2, dptr)
FREES(cuMemFreeAsync, dptr)
FREES(cuMemFreeAsync_ptsz, dptr)
FREES(cuMemFreeHost, p)
FREES(cuMemHostUnregister, p)
FREES(cuMemRelease, handle)
FREES(cuMemPoolDestroy, pool)

#define SHAPED(Ours, ours, Theirs)                                                                    \
    FIELD(Ours, ours grid[0], Theirs, gridDimX) FIELD(Ours, ours grid[2], Theirs, gridDimZ)            \
    FIELD(Ours, ours block[0], Theirs, blockDimX) FIELD(Ours, ours block[2], Theirs, blockDimZ)        \
    FIELD(Ours, ours stream, Theirs, hStream)
#define LAUNCHES(name) FIELD(LaunchArguments, kernel, name##_params, f) SHAPED(LaunchArguments, launch., name##_params)
#define LAUNCHES_EX(name) \
    FIELD(ExtendedLaunchArguments, launch, name##_params, config) FIELD(ExtendedLaunchArguments, kernel, name##_params, f)

LAUNCHES(cuLaunchKernel) LAUNCHES(cuLaunchKernel_ptsz)
LAUNCHES(cuLaunchCooperativeKernel) LAUNCHES(cuLaunchCooperativeKernel_ptsz)
LAUNCHES_EX(cuLaunchKernelEx) LAUNCHES_EX(cuLaunchKernelEx_ptsz)
SHAPED(Launch, , CUlaunchConfig)

/* The functions that driver.c and subscription.c look up by name. */
TAKES(cuDeviceGetCount, CUresult(int *))
TAKES(cuDevicePrimaryCtxGetState, CUresult(int, unsigned *, int *))
TAKES(cuDeviceGetUuid_v2, CUresult(CUuuid *, int))
TAKES(cuCtxGetDevice, CUresult(int *))
TAKES(cuStreamIsCapturing, CUresult(CUstream, CUstreamCaptureStatus *))
TAKES(cuThreadExchangeStreamCaptureMode, CUresult(CUstreamCaptureMode *))
TAKES(cuPointerGetAttributes, CUresult(unsigned, CUpointer_attribute *, void **, CUdeviceptr))
TAKES(cuMemPoolGetAttribute, CUresult(CUmemoryPool, CUmemPool_attribute, void *))
TAKES(cuDeviceGetGraphMemAttribute, CUresult(int, CUgraphMem_attribute, void *))
TAKES(cuptiSubscribe, CUptiResult(CUpti_SubscriberHandle *, CUpti_CallbackFunc, void *))
TAKES(cuptiEnableCallback, CUptiResult(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, uint32_t))
TAKES(cuptiUnsubscribe, CUptiResult(CUpti_SubscriberHandle))
TAKES(*(CUpti_CallbackFunc)0, void(void *, CUpti_CallbackDomain, uint32_t, const void *))

#ifdef NVML_API_VERSION
SAME(NVML_MEMORY_VERSION, nvmlMemory_v2)
FIELD(NvmlMemory, total, nvmlMemory_v2_t, total)
FIELD(NvmlMemory, reserved, nvmlMemory_v2_t, reserved)
FIELD(NvmlMemory, free, nvmlMemory_v2_t, free)
SAME(sizeof(NvmlProcess), sizeof(nvmlProcessInfo_v2_t))
FIELD(NvmlProcess, pid, nvmlProcessInfo_v2_t, pid)
FIELD(NvmlProcess, used, nvmlProcessInfo_v2_t, usedGpuMemory)
TAKES(nvmlDeviceGetHandleByUUID, nvmlReturn_t(const char *, nvmlDevice_t *))
TAKES(nvmlDeviceGetMemoryInfo_v2, nvmlReturn_t(nvmlDevice_t, nvmlMemory_v2_t *))
#endif
