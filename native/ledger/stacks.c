/* Native stacks. Unwinding stops at the Python interpreter and at torch's allocator. */
#define _GNU_SOURCE
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include "ledger.h"

enum { MAX_SHORTCUTS = 16, MAX_SHORTCUT_DEPTH = 24 };

typedef struct { _Atomic uintptr_t start, end; } Range;

static Range interpreter, torch;

typedef struct {
    uintptr_t address; /* the module sought holds this address, */
    const char *name;  /* or has this in its path */
    uintptr_t base, start, end;
    const char *path;
} Module;

static int match_module(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    Module *module = data;
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (const ElfW(Phdr) *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++)
        if (header->p_type == PT_LOAD) {
            uintptr_t first = info->dlpi_addr + header->p_vaddr;
            start = first < start ? first : start;
            end = first + header->p_memsz > end ? first + header->p_memsz : end;
        }
    if (module->name ? !strstr(info->dlpi_name, module->name) : module->address < start || module->address >= end)
        return 0;
    *module = (Module){.base = info->dlpi_addr, .start = start, .end = end, .path = info->dlpi_name};
    return 1;
}

static void find_range(Range *range, Module module)
{
    if (dl_iterate_phdr(match_module, &module)) {
        range->start = module.start;
        range->end = module.end;
    }
}

static bool within(Range *range, uintptr_t address)
{
    return address < range->end && address >= range->start;
}

void stack_stop_at(const void *address)
{
    find_range(&interpreter, (Module){.address = (uintptr_t)address});
}

Frame stack_frame(uintptr_t address)
{
    static char path[PATH_MAX];
    Module module = {.address = address};
    if (!dl_iterate_phdr(match_module, &module))
        return (Frame){0, 0, address}; /* compiled at run time */
    bool relative = module.path[0] != '/' && realpath(module.path[0] ? module.path : "/proc/self/exe", path);
    return (Frame){name_of_module(relative ? path : module.path), 0, address - module.base};
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

static void look_for_torch(void)
{
    static _Atomic unsigned long long searched;
    unsigned long long loads = 0;
    if (torch.end || (dl_iterate_phdr(count_loads, &loads), loads == searched))
        return;
    find_range(&torch, (Module){.name = "libc10_cuda"});
    searched = loads;
}

/* With cudaMallocAsync every tensor is a driver call, and unwinding each would slow a step. So remember where the
   return addresses lay on the way up to torch's allocator: a call that has the same ones there came the same way. */
typedef struct {
    _Atomic unsigned depth; /* set last */
    uintptr_t offsets[MAX_SHORTCUT_DEPTH], returns[MAX_SHORTCUT_DEPTH];
} Shortcut;

static Shortcut shortcuts[MAX_SHORTCUTS];
static _Atomic unsigned shortcut_count;

/* Each match proves that the next frame exists, so no read leaves the stack. */
__attribute__((no_sanitize("address", "thread"))) static bool follows(const Shortcut *way, unsigned depth,
                                                                     uintptr_t origin)
{
    for (unsigned at = 0; at < depth; at++)
        if (*(const uintptr_t *)(origin + way->offsets[at]) != way->returns[at])
            return false;
    return depth > 0;
}

typedef struct {
    NativeStack *stack;
    uintptr_t origin;
    Shortcut way;
} Walk;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *data)
{
    Walk *walk = data;
    NativeStack *stack = walk->stack;
    uintptr_t address = _Unwind_GetIP(frame), slot = _Unwind_GetCFA(frame) - sizeof(uintptr_t);
    if (!address || within(&interpreter, address))
        return _URC_END_OF_STACK;
    if (slot < walk->origin)
        return _URC_NO_REASON;
    if (stack->depth < MAX_SHORTCUT_DEPTH) {
        walk->way.offsets[stack->depth] = slot - walk->origin;
        walk->way.returns[stack->depth] = address;
    }
    stack->returns[stack->depth++] = address;
    stack->torch = within(&torch, address);
    return stack->torch || stack->depth == MAX_DEPTH ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void remember(const Walk *walk, unsigned depth)
{
    /* This also refuses processors that keep the return address elsewhere. */
    if (depth > MAX_SHORTCUT_DEPTH || shortcut_count >= MAX_SHORTCUTS || !follows(&walk->way, depth, walk->origin))
        return;
    unsigned index = shortcut_count++;
    if (index < MAX_SHORTCUTS) {
        memcpy(shortcuts[index].offsets, walk->way.offsets, sizeof walk->way.offsets);
        memcpy(shortcuts[index].returns, walk->way.returns, sizeof walk->way.returns);
        shortcuts[index].depth = depth;
    }
}

__attribute__((noinline)) void stack_capture(NativeStack *stack)
{
    uintptr_t origin = (uintptr_t)__builtin_frame_address(0);
    stack->depth = 0;
    stack->torch = true;
    for (unsigned index = 0; index < shortcut_count && index < MAX_SHORTCUTS; index++)
        if (follows(&shortcuts[index], shortcuts[index].depth, origin))
            return;
    look_for_torch();
    stack->torch = false;
    Walk walk = {.stack = stack, .origin = origin};
    _Unwind_Backtrace(visit, &walk);
    if (stack->torch) {
        remember(&walk, stack->depth);
        stack->depth = 0;
    }
}
