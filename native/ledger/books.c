/* Which blocks are live. */
#include "ledger.h"

Books books = {.lock = PTHREAD_MUTEX_INITIALIZER};

static Table blocks;   /* by address; link: the context whose end frees it */
static Table physical; /* by birth, since a handle's value is reused while its memory is still mapped; link: handle */
static Table handles;  /* link: physical */
static Table mappings; /* by address; link: physical */
static Table edges;    /* by page, the pages in which plain blocks begin or end; size: how many do */
static Table contexts; /* index: device */

static void lock(void) { pthread_mutex_lock(&books.lock); }
static void unlock(void) { pthread_mutex_unlock(&books.lock); }

static void count_edge(Device *device, uint64_t page, bool gain)
{
    Entry *edge = gain ? table_add(&edges, page + 1) : table_find(&edges, page + 1);
    if (edge && gain) {
        device->pages += edge->size++ == 0;
    } else if (edge && --edge->size == 0) {
        device->pages--;
        table_remove(&edges, edge);
    }
}

/* Small blocks share a page, and a page is taken whole. */
static void count_pages(Device *device, const Entry *block, bool gain)
{
    uint64_t first = block->key / PAGE, last = (block->key + block->size - 1) / PAGE;
    count_edge(device, first, gain);
    if (last > first) {
        count_edge(device, last, gain);
        device->pages += gain ? last - first - 1 : -(last - first - 1);
    }
    device->plain += gain ? block->size : -block->size;
}

static void count(const Entry *block, bool gain)
{
    Site *site = &books.sites[block->index];
    Device *device = &books.devices[site->device];
    device->bytes += gain ? block->size : -block->size;
    if (!site->framework)
        device->native += gain ? block->size : -block->size;
    if (site->kind == PLAIN)
        count_pages(device, block, gain);
}

static void retire(Table *table, Entry *block, bool reclaimed)
{
    count(block, false);
    site_lose(&books.sites[block->index], block->size, reclaimed);
    table_remove(table, block);
}

/* Physical memory lives until it has neither a handle nor a mapping. */
static void settle(Entry *block)
{
    if (block->handles || block->mappings)
        return;
    Entry *handle = table_find(&handles, block->link);
    if (handle && handle->link == block->key)
        table_remove(&handles, handle);
    retire(&physical, block, false);
}

static Entry *behind(const Entry *reference)
{
    return reference ? table_find(&physical, reference->link) : NULL;
}

static void unmap(Entry *mapping)
{
    Entry *block = behind(mapping);
    table_remove(&mappings, mapping);
    if (block && block->mappings) {
        block->mappings--;
        settle(block);
    }
}

/* A key that is given out again was freed, though the call that freed it may not have returned yet. */
static Entry *enter(const Request *request, uint64_t born)
{
    Entry *block;
    if (request->kind != PHYSICAL) {
        if ((block = table_find(&blocks, request->key)))
            retire(&blocks, block, false);
        if ((block = table_add(&blocks, request->key)))
            block->link = request->context;
        return block;
    }
    if ((block = behind(table_find(&handles, request->key)))) {
        block->handles = 0;
        settle(block);
    }
    Entry *handle = table_add(&handles, request->key);
    if (!handle || !(block = table_add(&physical, born)))
        return NULL;
    handle->link = born;
    block->link = request->key;
    block->handles = 1;
    return block;
}

static void note_pool(Device *device, uint64_t pool)
{
    for (unsigned at = 0; at < device->pool_count; at++)
        if (device->pools[at] == pool)
            return;
    if (device->pool_count < MAX_POOLS)
        device->pools[device->pool_count++] = pool;
}

void books_allocate(const Request *request, const NativeStack *stack)
{
    lock();
    Device *device = &books.devices[request->device];
    uint64_t born = ++books.clock;
    Site *site = site_of(request, stack);
    Entry *block = site ? enter(request, born) : NULL;
    if (block) {
        block->size = request->size;
        block->born = born;
        block->index = (uint32_t)(site - books.sites);
        count(block, true);
        site_gain(site, request->size);
    } else {
        books.dropped++;
    }
    if (request->pool)
        note_pool(device, request->pool);
    if (block && request->pool && stack->torch && !books.filing)
        device->torch_pooled = true;
    device->seen = true;
    device->refused = NULL;
    unlock();
}

void books_refuse(const Request *request, const NativeStack *stack)
{
    lock();
    Site *site = site_of(request, stack);
    if (site) {
        site->failures++;
        site->failed_size = request->size;
    }
    books.devices[request->device].seen = true;
    books.devices[request->device].refused = site;
    books.clock++;
    unlock();
}

void books_free(uint64_t address, uint64_t ticket)
{
    lock();
    Entry *block = table_find(&blocks, address);
    if (block && block->born <= ticket)
        retire(&blocks, block, false);
    books.clock++;
    unlock();
}

void books_release(uint64_t handle, uint64_t ticket)
{
    lock();
    Entry *block = behind(table_find(&handles, handle));
    if (block && block->born <= ticket && block->handles) {
        block->handles--;
        settle(block);
    }
    books.clock++;
    unlock();
}

void books_retain(uint64_t handle)
{
    lock();
    Entry *block = behind(table_find(&handles, handle));
    if (block && block->handles < UINT16_MAX)
        block->handles++;
    unlock();
}

void books_map(uint64_t address, uint64_t size, uint64_t handle)
{
    lock();
    Entry *mapping = table_find(&mappings, address);
    if (mapping)
        unmap(mapping);
    Entry *block = behind(table_find(&handles, handle));
    if (block && block->mappings < UINT16_MAX && (mapping = table_add(&mappings, address))) {
        *mapping = (Entry){.key = address, .size = size, .born = ++books.clock, .link = block->key};
        block->mappings++;
    }
    unlock();
}

/* One call may end many mappings, with others between them that the ledger never saw. */
void books_unmap(uint64_t address, uint64_t size, uint64_t ticket)
{
    lock();
    for (uint64_t done = 0; done < size && mappings.count;) {
        Entry *mapping = table_find(&mappings, address + done);
        bool known = mapping && mapping->born <= ticket;
        done += known && mapping->size ? mapping->size : PAGE;
        if (known)
            unmap(mapping);
    }
    books.clock++;
    unlock();
}

int books_device_of_context(uint64_t context)
{
    lock();
    Entry *entry = table_find(&contexts, context);
    int device = entry ? (int)entry->index : -1;
    unlock();
    return device;
}

int books_device_of_block(uint64_t address)
{
    lock();
    Entry *block = table_find(&blocks, address);
    int device = block ? books.sites[block->index].device : -1;
    unlock();
    return device;
}

bool books_add_context(uint64_t context, int device)
{
    lock();
    Entry *entry = table_find(&contexts, context) ? NULL : table_add(&contexts, context);
    if (entry) {
        entry->index = (uint32_t)device;
        books.devices[device].contexts++;
        books.devices[device].seen = true;
    }
    unlock();
    return entry != NULL;
}

bool books_add_launch(int device)
{
    lock();
    bool first = !books.devices[device].launched;
    books.devices[device].launched = true;
    unlock();
    return first;
}

void books_end_context(uint64_t context)
{
    lock();
    Entry *entry = table_find(&contexts, context);
    if (entry) {
        Device *device = &books.devices[entry->index];
        device->context -= device->context / device->contexts--;
        device->pool_count = 0; /* their handles may die with it; the next allocation names a live one again */
        table_remove(&contexts, entry);
        for (size_t at = 0; at < blocks.capacity; at++)
            while (blocks.slots[at].key && blocks.slots[at].link == context)
                retire(&blocks, &blocks.slots[at], true);
        books.clock++;
    }
    unlock();
}

void books_end_pool(uint64_t pool)
{
    lock();
    for (Device *device = books.devices; device <= &books.devices[HOST]; device++)
        for (unsigned at = 0; at < device->pool_count; at++)
            if (device->pools[at] == pool)
                device->pools[at] = device->pools[--device->pool_count];
    unlock();
}

static uint64_t overlap(const Entry *block, const Span *spans, size_t count)
{
    size_t low = 0;
    for (size_t high = count; low < high;)
        if (spans[(low + high) / 2].end <= block->key)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    uint64_t bytes = 0, end = block->key + block->size;
    for (const Span *span = spans + low; span < spans + count && span->start < end; span++)
        bytes += (span->end < end ? span->end : end) - (span->start > block->key ? span->start : block->key);
    return bytes;
}

/* Adds to covered[site] the site's bytes that lie in the spans, which are sorted and apart. */
EXPORT void letgo_ledger_cover(const Span *spans, size_t count, uint64_t *covered, size_t sites)
{
    lock();
    for (size_t at = 0; at < blocks.capacity; at++)
        if (blocks.slots[at].key && blocks.slots[at].index < sites)
            covered[blocks.slots[at].index] += overlap(&blocks.slots[at], spans, count);
    for (size_t at = 0; at < mappings.capacity; at++) {
        Entry *block = mappings.slots[at].key ? behind(&mappings.slots[at]) : NULL;
        if (block && block->index < sites)
            covered[block->index] += overlap(&mappings.slots[at], spans, count);
    }
    unlock();
}
