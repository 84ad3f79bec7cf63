/* Counts the kernels, shapes and streams that the program meets for the first time.

   Libraries load code for each new kernel, and keep a plan for each new shape and a workspace for each new stream.
   Memory that rises with these counts is their caches filling. */
#include "ledger.h"

enum { WORDS = 1 << 17 };

/* One bit for each hash. It takes no lock, and as it fills it only counts too few. */
static _Atomic uint64_t met[WORDS];

static bool is_first(uint64_t key, _Atomic uint64_t *count)
{
    _Atomic uint64_t *word = &met[(key >> 32) % WORDS];
    uint64_t bit = (uint64_t)1 << (key & 63);
    if (atomic_load_explicit(word, memory_order_relaxed) & bit || atomic_fetch_or(word, bit) & bit)
        return false;
    ++*count;
    return true;
}

bool launch_note(uint32_t id, const void *arguments)
{
    books.launches++;
    if (id == CALL_cuGraphLaunch || id == CALL_cuGraphLaunch_ptsz)
        return false;
    const LaunchArguments *plain = arguments;
    const ExtendedLaunchArguments *extended = arguments;
    bool is_extended = id == CALL_cuLaunchKernelEx || id == CALL_cuLaunchKernelEx_ptsz;
    const Launch *launch = is_extended ? extended->launch : &plain->launch;
    if (!launch)
        return false;
    uint64_t kernel = mix(mix(1, (uintptr_t)(is_extended ? extended->kernel : plain->kernel)), 1), shape = kernel;
    for (int axis = 0; axis < 3; axis++)
        shape = mix(shape, (uint64_t)launch->grid[axis] << 32 | launch->block[axis]);
    is_first(shape, &books.firsts.shapes);
    is_first(mix(mix(2, (uintptr_t)launch->stream), 2), &books.firsts.streams);
    return is_first(kernel, &books.firsts.kernels);
}
