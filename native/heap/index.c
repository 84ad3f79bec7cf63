/* A page table from addresses to numbers. Neighbouring objects share a page, which makes it faster than hashing. */
#include "heap.h"

#define LOAD 4 /* entries for each page that there is room for */

static bool make(Index *index, size_t size) {
    *index = (Index){array_new(size, sizeof(Page)), size - 1, 0, array_new(size / LOAD * PAGE_RUNS, sizeof(Run))};
    if (index->pages && index->runs) return true;
    index_close(index);
    return false;
}

bool index_open(Index *index) { return make(index, 1024); }

static bool grow(Index *index) {
    Index larger;
    if (!make(&larger, (index->mask + 1) * 2)) return false;
    memcpy(larger.runs, index->runs, index->count * PAGE_RUNS * sizeof(Run));
    larger.count = index->count;
    for (const Page *page = index->pages; page <= index->pages + index->mask; page++) {
        if (!page->number) continue;
        Page moved = {page->number, larger.runs + (page->runs - index->runs), page->slots};
        *index_page(&larger, (void *)((page->number - 1) << PAGE_BITS)) = moved;
    }
    array_free(index->pages);
    array_free(index->runs);
    *index = larger;
    return true;
}

Page *index_add_page(Index *index, const void *address) {
    if (index->count * LOAD > index->mask && !grow(index)) return NULL;
    Page *page = index_page(index, address);
    *page = (Page){page_number(address), index->runs + index->count++ * PAGE_RUNS, NULL};
    return page;
}

static int by_number(const void *left, const void *right) {
    uintptr_t a = ((const Page *)left)->number, b = ((const Page *)right)->number;
    return (a > b) - (a < b);
}

bool index_number_marks(Index *index, uint32_t next) {
    Page *sorted = array_new(index->count, sizeof(Page));
    if (!sorted) return false;
    for (size_t at = 0, count = 0; at <= index->mask; at++) {
        if (index->pages[at].number) sorted[count++] = index->pages[at];
    }
    qsort(sorted, index->count, sizeof(Page), by_number);
    for (size_t at = 0; at < index->count; at++) {
        for (Run *run = sorted[at].runs; run < sorted[at].runs + PAGE_RUNS; run++) {
            run->first = next;
            next += count_bits(run->marks);
        }
    }
    array_free(sorted);
    return true;
}

bool index_set(Index *index, const void *address, uint32_t value) {
    Page *page = index_page(index, address);
    if (!page->number && !(page = index_add_page(index, address))) return false;
    if (!page->slots && spend(PAGE_SLOTS * sizeof(uint32_t))) page->slots = calloc(PAGE_SLOTS, sizeof(uint32_t));
    if (!page->slots) return false;
    page->slots[slot_of(address)] = value;
    return true;
}

void index_close(Index *index) {
    for (size_t at = 0; index->pages && at <= index->mask; at++) free(index->pages[at].slots);
    array_free(index->pages);
    array_free(index->runs);
    *index = (Index){0};
}
