/* A bounded hash table from non-zero 64-bit keys to entries. It does no locking. */
#ifndef LETGO_TABLE_H
#define LETGO_TABLE_H

#include <stddef.h>
#include <stdint.h>

#ifndef MAX_ENTRIES
#define MAX_ENTRIES (1u << 20)
#endif

typedef struct {
    uint64_t key, size;
    uint64_t born; /* the books' clock when it was entered */
    uint64_t link; /* a key of another table */
    uint32_t index;
    uint16_t handles, mappings;
} Entry;

typedef struct {
    Entry *slots;
    size_t capacity, count;
} Table;

/* An Entry pointer is good until the table's next add or remove. */
Entry *table_find(const Table *table, uint64_t key);
Entry *table_add(Table *table, uint64_t key); /* finds or makes; NULL when full */
void table_remove(Table *table, Entry *entry);
void table_clear(Table *table);

/* Zeroed pages, or NULL. They are not malloc's, whose total letgo watches. */
void *reserve(size_t size);

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

#endif
