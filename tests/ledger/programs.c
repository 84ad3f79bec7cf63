/* Small CUDA programs, chosen by the first argument. They use the driver's API, so that they need no toolkit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef uint64_t U;
typedef void *P;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(P *, int), cuCtxSetCurrent(P), cuCtxCreate_v2(P *, unsigned, int),
    cuCtxDestroy_v2(P), cuCtxSynchronize(void), cuMemAlloc_v2(U *, U), cuMemFree_v2(U),
    cuMemAllocPitch_v2(U *, U *, U, U, unsigned), cuMemAllocManaged(U *, U, unsigned), cuMemAllocAsync(U *, U, P),
    cuMemAllocAsync_ptsz(U *, U, P), cuMemAllocFromPoolAsync(U *, U, P, P), cuMemFreeAsync(U, P),
    cuMemPoolCreate(P *, P), cuMemPoolDestroy(P), cuMemAllocHost_v2(U *, U), cuMemHostAlloc(U *, U, unsigned),
    cuMemFreeHost(U), cuMemHostRegister_v2(P, U, unsigned), cuMemHostUnregister(P), cuMemCreate(U *, U, P, U),
    cuMemRelease(U), cuMemAddressReserve(U *, U, U, U, U), cuMemMap(U, U, U, U, U), cuMemUnmap(U, U),
    cuMemRetainAllocationHandle(U *, U), cuStreamCreate(P *, unsigned), cuStreamBeginCapture_v2(P, int),
    cuStreamEndCapture(P, P *), cuModuleLoadData(P *, const char *), cuModuleGetFunction(P *, P, const char *),
    cuLaunchKernel(P, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, P, P, P);
U allocate_tensor(U);

#define KIB ((U)1 << 10)
#define MIB ((U)1 << 20)
#define OK(call) do { int error = call; if (error) { fprintf(stderr, "%s: %d\n", #call, error); _exit(99); } } while (0)
#define REPEAT(count) for (int i = 0; i < (count); i++)

static P context, kernel;
static U kept[10000];
static int count;
static int on_device[32] = {1, 0, 1, 0}; /* page-locked, on device 0: a pool's properties, or an allocation's */

static void launch(void)
{
    P module;
    if (!kernel) {
        OK(cuModuleLoadData(&module, ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }"));
        OK(cuModuleGetFunction(&kernel, module, "k"));
    }
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static U make_plan(U size)
{
    U workspace;
    OK(cuMemAlloc_v2(&workspace, size)); /* the allocating line */
    return workspace;
}

static void keep(U size) { kept[count++] = make_plan(size); }
static void free_down_to(int left) { while (count > left) OK(cuMemFree_v2(kept[--count])); }
static void finalize(void) { free_down_to(0); }

static void allocate_kinds(int and_free)
{
    U at[8], pitch;
    P pool, page = aligned_alloc(4096, 8 * MIB);
    OK(cuMemPoolCreate(&pool, on_device));
    OK(cuMemAlloc_v2(&at[0], 1 * MIB));
    OK(cuMemAllocPitch_v2(&at[1], &pitch, 1000, 2048, 4));
    OK(cuMemAllocManaged(&at[2], 3 * MIB, 1));
    OK(cuMemAllocAsync(&at[3], 4 * MIB, NULL));
    OK(cuMemAllocAsync_ptsz(&at[4], 5 * MIB, NULL));
    OK(cuMemAllocFromPoolAsync(&at[5], 9 * MIB, pool, NULL));
    OK(cuMemAllocHost_v2(&at[6], 6 * MIB));
    OK(cuMemHostAlloc(&at[7], 7 * MIB, 0));
    OK(cuMemHostRegister_v2(page, 8 * MIB, 0));
    OK(cuCtxSynchronize());
    if (!and_free)
        return;
    REPEAT(4) OK(cuMemFree_v2(at[i]));
    REPEAT(2) OK(cuMemFreeAsync(at[4 + i], NULL));
    REPEAT(2) OK(cuMemFreeHost(at[6 + i]));
    OK(cuMemHostUnregister(page));
    OK(cuMemPoolDestroy(pool));
    keep(64 * MIB); /* a new peak, so the driver is read after the pool has gone */
}
static void kinds(void) { allocate_kinds(0); }
static void kinds_freed(void) { allocate_kinds(1); }

/* Leaves 8 MiB mapped without a handle, 16 MiB retained without a mapping, and 32 MiB that was never mapped. */
static void virtual(void)
{
    U base, handle, again, at = 0;
    OK(cuMemAddressReserve(&base, 64 * MIB, 0, 0, 0));
    for (U size = 2 * MIB; size <= 16 * MIB; at += size, size *= 2) {
        OK(cuMemCreate(&handle, size, on_device, 0));
        OK(cuMemMap(base + at, size, 0, handle, 0));
        OK(cuMemRelease(handle));
    }
    OK(cuMemRetainAllocationHandle(&again, base + 14 * MIB));
    OK(cuMemUnmap(base + 14 * MIB, 16 * MIB));
    OK(cuMemUnmap(base, 6 * MIB));
    OK(cuMemCreate(&handle, 32 * MIB, on_device, 0));
    OK(cuMemCreate(&handle, 64 * MIB, on_device, 0));
    OK(cuMemRelease(handle));
}

static void failures(void)
{
    U address = 0;
    keep(4 * MIB);
    address = kept[0];
    if (!cuMemAlloc_v2(&address, MIB << 24) || !cuMemAlloc_v2(&address, 0) || !cuMemFree_v2(kept[0] + 256))
        _exit(99);
}
static void out_of_memory(void) { failures(); exit(7); }
static void recovers(void) { failures(); keep(MIB); exit(7); }

static void contexts(void)
{
    P other;
    U pooled;
    keep(2 * MIB);
    OK(cuCtxCreate_v2(&other, 0, 0));
    REPEAT(50) make_plan(4 * MIB);
    OK(cuMemAllocAsync(&pooled, 8 * MIB, NULL));
    OK(cuCtxSynchronize());
    OK(cuCtxDestroy_v2(other));
}

static void graph(void)
{
    P stream, captured;
    U inside;
    OK(cuStreamCreate(&stream, 1));
    OK(cuStreamBeginCapture_v2(stream, 2));
    OK(cuMemAllocAsync(&inside, 4 * MIB, stream));
    keep(2 * MIB);
    OK(cuStreamEndCapture(stream, &captured));
}

static P churn(P unused)
{
    U address;
    OK(cuCtxSetCurrent(context));
    REPEAT(1000) {
        address = make_plan(64 * KIB);
        if (i % 10)
            OK(cuMemFree_v2(address));
        OK(cuMemFreeAsync(allocate_tensor(KIB), NULL));
        launch();
    }
    return unused;
}

static void read_as_a_capture_does(void)
{
    P ledger = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY | RTLD_NOLOAD);
    U everything[] = {0, ~(U)0}, covered[2] = {0}, totals[130];
    ((void (*)(P))dlsym(ledger, "letgo_ledger_discard"))(((P (*)(void))dlsym(ledger, "letgo_ledger_snapshot"))());
    ((void (*)(U *, U, U *, U))dlsym(ledger, "letgo_ledger_cover"))(everything, 1, covered, 2);
    ((int (*)(U *))dlsym(ledger, "letgo_ledger_totals"))(totals);
}

static void threads(void)
{
    pthread_t workers[4];
    launch();
    REPEAT(4) pthread_create(&workers[i], NULL, churn, NULL);
    REPEAT(20) read_as_a_capture_does();
    REPEAT(4) pthread_join(workers[i], NULL);
}

static void tensors(void)
{
    U address;
    REPEAT(100) {
        allocate_tensor(MIB);
        OK(cuMemAllocAsync(&address, 2 * MIB, NULL));
    }
}

static void branch(int depth, int path)
{
    if (!depth)
        keep(KIB);
    else if (path & 1)
        branch(depth - 1, path >> 1);
    else
        branch(depth - 1, path / 2), count += 0;
}
static void many_stacks(void) { REPEAT(9000) branch(14, i); }

static void forks(void)
{
    keep(2 * MIB);
    if (!fork())
        exit(0);
    wait(NULL);
    keep(4 * MIB);
}

static void never_freed(void) { REPEAT(2000) keep(128 * KIB), launch(); }
static void late_finalizer(void) { atexit(finalize); never_freed(); }
static void late_without_kernels(void) { REPEAT(2000) keep(128 * KIB); usleep(300000); finalize(); }
static void collected_now_and_then(void) { REPEAT(6000) keep(128 * KIB), launch(), i % 150 == 149 ? finalize() : (void)0; }
static void error_path(void) { REPEAT(4000) keep(128 * KIB), launch(), free_down_to(count - (i % 20 != 0)); }
static void killed(void) { never_freed(); sleep(2); raise(SIGKILL); }

static void freed_at_once(void) { REPEAT(2000) keep(128 * KIB), launch(), finalize(); }
static void weights(void) { REPEAT(500) keep(MIB); REPEAT(20) launch(); }
static void weights_initialised(void) { REPEAT(500) keep(MIB), launch(); REPEAT(1000) launch(); finalize(); }
static void bounded_cache(void) { REPEAT(3000) free_down_to(199), keep(128 * KIB), launch(); }
static void batches(void)
{
    REPEAT(10) {
        REPEAT(200) keep(128 * KIB);
        REPEAT(200) launch();
        finalize();
    }
}
static void forward_and_backward(void)
{
    REPEAT(10) {
        REPEAT(200) keep(128 * KIB), launch();
        REPEAT(200) launch(), free_down_to(count - 1);
    }
}
/* Weights and activations share one stack, as under a JIT that cannot be unwound. The last batch is the largest. */
static void one_stack(void)
{
    REPEAT(500 + 50 * 100) {
        keep(128 * KIB + (i >= 5400) * KIB);
        if (i >= 500)
            launch();
        if (i >= 500 && i % 100 == 99)
            free_down_to(500);
    }
    finalize();
}

int main(int argc, char **argv)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
#define CHOOSE(name) if (argc > 1 && !strcmp(argv[1], #name)) return name(), 0;
    CHOOSE(kinds) CHOOSE(kinds_freed) CHOOSE(virtual) CHOOSE(failures) CHOOSE(out_of_memory) CHOOSE(recovers)
    CHOOSE(contexts) CHOOSE(graph) CHOOSE(threads) CHOOSE(tensors) CHOOSE(many_stacks) CHOOSE(forks)
    CHOOSE(never_freed) CHOOSE(late_finalizer) CHOOSE(late_without_kernels) CHOOSE(collected_now_and_then)
    CHOOSE(error_path) CHOOSE(killed) CHOOSE(freed_at_once) CHOOSE(weights) CHOOSE(weights_initialised)
    CHOOSE(bounded_cache) CHOOSE(batches) CHOOSE(forward_and_backward) CHOOSE(one_stack)
    return 98;
}
