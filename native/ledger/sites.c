/* Allocations grouped by stack, and how each group rose and fell. */
#define _GNU_SOURCE
#include <time.h>

#include "ledger.h"

/* Past MAX_SITES, new stacks share one site for each device and kind, so the totals stay right. */
enum { ROOM = MAX_SITES + (MAX_DEVICES + 1) * KINDS * 2 };

static Table known;

uint64_t microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000u + (uint64_t)now.tv_nsec / 1000u;
}

Site *site_of(const Request *request, const NativeStack *stack)
{
    static PythonFrame python[MAX_DEPTH];
    unsigned python_depth = stack->torch ? 0 : python_frames(python), depth = stack->depth;
    uint64_t shared = mix(1, (uint64_t)request->device << 8 | (uint64_t)request->kind << 1 | stack->torch);
    uint64_t pool = request->pool, key = mix(shared, pool + 1);
    for (unsigned at = 0; at < depth; at++)
        key = mix(key, stack->returns[at]);
    for (unsigned at = 0; at < python_depth; at++)
        key = mix(text_hash(text_hash(key, python[at].file), python[at].function), (uint64_t)python[at].line);

    Entry *entry = table_find(&known, key | 1);
    if (!entry && books.site_count >= MAX_SITES) {
        key = shared;
        pool = depth = python_depth = 0;
        entry = table_find(&known, key | 1);
    }
    if (entry)
        return &books.sites[entry->index];
    if (!(books.sites || (books.sites = reserve(ROOM * sizeof(Site)))) || !(entry = table_add(&known, key | 1)))
        return NULL;

    Site *site = &books.sites[entry->index = books.site_count++];
    site->device = request->device;
    site->kind = request->kind;
    site->pool = pool;
    site->framework = site->torch = stack->torch;
    for (unsigned at = 0; at < depth; at++) {
        Frame frame = site->frames[site->depth++] = stack_frame(stack->returns[at]);
        site->framework |= name_contains(frame.place, "/cupy/cuda/memory.") || name_contains(frame.place, "/xla_");
    }
    for (unsigned at = 0; at < python_depth; at++) {
        Frame frame = {name_of(python[at].file), name_of(python[at].function), (uint64_t)python[at].line};
        if (frame.function)
            site->frames[site->depth++] = frame;
    }
    return site;
}

static Period joined(Period first, Period second)
{
    return (Period){second.time, first.low < second.low ? first.low : second.low,
                    first.high > second.high ? first.high : second.high};
}

/* The history keeps its size: when it is full, neighbouring periods merge. */
static Moment record(Site *site)
{
    Moment now = {microseconds() - books.epoch, books.launches};
    if (site->events >> site->stride == MAX_PERIODS) {
        for (unsigned at = 0; at < MAX_PERIODS / 2; at++)
            site->periods[at] = joined(site->periods[2 * at], site->periods[2 * at + 1]);
        site->stride++;
    }
    Period *period = &site->periods[site->events >> site->stride], point = {now.time, site->bytes, site->bytes};
    *period = site->events++ & (((uint64_t)1 << site->stride) - 1) ? joined(*period, point) : point;
    return now;
}

void site_gain(Site *site, uint64_t size)
{
    site->bytes += size;
    site->count++;
    site->allocations++;
    if (!books.filing)
        return;
    Moment now = record(site);
    Pile *pile = &site->pile;
    if (pile->fate != STANDING)
        *pile = (Pile){.began = now, .fate = STANDING};
    pile->allocations++;
    if (site->bytes > pile->bytes) {
        pile->bytes = site->bytes;
        pile->count = site->count;
        pile->topped = now;
    }
}

void site_lose(Site *site, uint64_t size, bool reclaimed)
{
    site->bytes -= size;
    site->count--;
    if (!books.filing)
        return;
    Moment now = record(site);
    Pile *pile = &site->pile;
    if (pile->fate != STANDING || site->bytes > pile->bytes / 2)
        return;
    pile->ended = now;
    pile->fate = reclaimed ? RECLAIMED : FREED;
    if (pile->bytes > site->tallest.bytes)
        site->tallest = *pile;
}
