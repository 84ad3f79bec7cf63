/* A hash table from 64-bit keys to numbers, with open addressing. */
#include "heap.h"

#define FIRST_SIZE 1024

static size_t place_of(const Table *table, uint64_t key) {
    size_t at = (size_t)mix(0, key) & table->mask;
    while (table->values[at] && table->keys[at] != key) at = (at + 1) & table->mask;
    return at;
}

static bool grow(Table *table) {
    size_t size = table->values ? 2 * (table->mask + 1) : FIRST_SIZE;
    Table larger = {array_new(size, sizeof(uint64_t)), array_new(size, sizeof(uint32_t)), size - 1, table->count};
    if (!larger.keys || !larger.values) {
        table_close(&larger);
        return false;
    }
    for (size_t at = 0; table->values && at <= table->mask; at++) {
        if (!table->values[at]) continue;
        size_t place = place_of(&larger, table->keys[at]);
        larger.keys[place] = table->keys[at];
        larger.values[place] = table->values[at];
    }
    table_close(table);
    *table = larger;
    return true;
}

uint32_t table_get(const Table *table, uint64_t key) { return table->values ? table->values[place_of(table, key)] : 0; }

void table_prefetch(const Table *table, uint64_t key) {
    size_t at = (size_t)mix(0, key) & table->mask;
    if (table->values) __builtin_prefetch(&table->values[at]), __builtin_prefetch(&table->keys[at]);
}

uint32_t table_default(Table *table, uint64_t key, uint32_t value, bool *failed) {
    if (table->count * 3 >= table->mask * 2 && !grow(table)) {
        *failed = true;
        return value;
    }
    size_t at = place_of(table, key);
    if (!table->values[at]) {
        table->keys[at] = key;
        table->values[at] = value;
        table->count++;
    }
    return table->values[at];
}

void table_close(Table *table) {
    array_free(table->keys);
    array_free(table->values);
    *table = (Table){0};
}
