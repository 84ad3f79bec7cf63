/* A page table from addresses to numbers. Neighbouring objects share a page, which makes it faster than hashing. */
#include "heap.h"

bool index_open(Index *index) {
    *index = (Index){calloc(1024, sizeof(Page)), 1023, 0};
    return index->pages != NULL;
}

static bool grow(Index *index) {
    size_t size = (index->mask + 1) * 2;
    Index larger = {calloc(size, sizeof(Page)), size - 1, index->count};
    if (!larger.pages) return false;
    for (size_t at = 0; at <= index->mask; at++) {
        if (index->pages[at].slots) *index_page(&larger, index->pages[at].number) = index->pages[at];
    }
    free(index->pages);
    *index = larger;
    return true;
}

bool index_set(Index *index, const void *address, uint32_t value) {
    uintptr_t number = (uintptr_t)address >> PAGE_BITS;
    Page *page = index_page(index, number);
    if (!page->slots) {
        if (index->count * 3 > index->mask && !grow(index)) return false;
        page = index_page(index, number);
        *page = (Page){number, calloc(PAGE_SLOTS, sizeof(uint32_t))};
        if (!page->slots) return false;
        index->count++;
    }
    page->slots[((uintptr_t)address >> SLOT_BITS) % PAGE_SLOTS] = value;
    return true;
}

void index_close(Index *index) {
    for (size_t at = 0; index->pages && at <= index->mask; at++) free(index->pages[at].slots);
    free(index->pages);
    index->pages = NULL;
}
