/* The walk's large arrays. They are mapped, so that they go back to the system at once and leave malloc as it was. */
#include "heap.h"

#include <sys/mman.h>

#define HUGE_FROM (2 << 20) /* page faults would otherwise take a fifth of the walk */
#define HEADER 64

/* AddressSanitizer guards only what comes from malloc. */
#ifdef __SANITIZE_ADDRESS__
static void *map(size_t bytes) { return calloc(1, bytes); }
static void unmap(void *start, size_t bytes) { free(start); }
#else
static void *map(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_FROM) madvise(start, bytes, MADV_HUGEPAGE);
#endif
    return start;
}
static void unmap(void *start, size_t bytes) { munmap(start, bytes); }
#endif

static size_t budget = SIZE_MAX, spent;

void set_budget(size_t bytes) { budget = bytes, spent = 0; }

bool spend(size_t bytes) {
    if (bytes > budget - spent) return false;
    spent += bytes;
    return true;
}

static size_t *header_of(void *array) { return (size_t *)((char *)array - HEADER); }

void *array_new(size_t count, size_t size) {
    size_t *header = spend(count * size) ? map(HEADER + count * size) : NULL;
    if (!header) return NULL;
    *header = count * size;
    return (char *)header + HEADER;
}

void array_free(void *array) {
    if (!array) return;
    spent -= Py_MIN(spent, *header_of(array));
    unmap(header_of(array), HEADER + *header_of(array));
}

/* If there is no room, returns the array as it was and sets `failed`. */
void *array_grow(void *array, size_t count, size_t size, bool *failed) {
    void *larger = *failed ? NULL : array_new(count, size);
    if (!larger) {
        *failed = true;
        return array;
    }
    if (array) memcpy(larger, array, *header_of(array));
    array_free(array);
    return larger;
}
