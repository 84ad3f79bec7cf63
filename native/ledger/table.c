#define _GNU_SOURCE
#include "table.h"

#include <sys/mman.h>

void *reserve(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static size_t home(const Table *table, uint64_t key)
{
    return mix(mix(0, key), 0) & (table->capacity - 1);
}

static Entry *probe(const Table *table, uint64_t key)
{
    size_t at = home(table, key);
    while (table->slots[at].key && table->slots[at].key != key)
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

static int grow(Table *table)
{
    Table larger = {.capacity = table->capacity ? 2 * table->capacity : 256, .count = table->count};
    if (!(larger.slots = reserve(larger.capacity * sizeof(Entry))))
        return 0;
    for (size_t at = 0; at < table->capacity; at++)
        if (table->slots[at].key)
            *probe(&larger, table->slots[at].key) = table->slots[at];
    if (table->slots)
        munmap(table->slots, table->capacity * sizeof(Entry));
    *table = larger;
    return 1;
}

Entry *table_find(const Table *table, uint64_t key)
{
    Entry *entry = key && table->count ? probe(table, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

Entry *table_add(Table *table, uint64_t key)
{
    Entry *entry = table_find(table, key);
    if (entry)
        return entry;
    if (!key || table->count >= MAX_ENTRIES || (2 * table->count >= table->capacity && !grow(table)))
        return NULL;
    entry = probe(table, key);
    *entry = (Entry){.key = key};
    table->count++;
    return entry;
}

/* Later entries move back into the hole, so that a long run leaves no tombstones. */
void table_remove(Table *table, Entry *entry)
{
    size_t mask = table->capacity - 1, hole = (size_t)(entry - table->slots);
    for (size_t at = (hole + 1) & mask; table->slots[at].key; at = (at + 1) & mask)
        if (((at - home(table, table->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    table->slots[hole].key = 0;
    table->count--;
}

void table_clear(Table *table)
{
    if (table->slots)
        munmap(table->slots, table->capacity * sizeof(Entry));
    *table = (Table){0};
}
