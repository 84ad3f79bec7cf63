/* Gives each tracked object its vertex and its age.
 *
 * The collector's lists are in no useful order, and following them misses the cache at each step. So they are only
 * used to mark the objects, which are then numbered, and later read, in the order of their addresses. */
#include "heap.h"

typedef struct {
    PyObject **objects;
    size_t count, capacity;
} Tracked;

static inline void note(Heap *heap, Tracked *tracked, Link *link) {
    if (tracked->count == tracked->capacity) {
        tracked->objects = array_grow(tracked->objects, tracked->capacity * 4, sizeof(PyObject *), &heap->failed);
        if (heap->failed) return;
        tracked->capacity *= 4;
    }
    tracked->objects[tracked->count++] = link_object(link);
    heap->failed |= !index_mark(&heap->index, link_object(link));
}

/* From both ends in turn, so that two cache misses overlap. */
static void note_generation(Heap *heap, Tracked *tracked, Link *head) {
    for (Link *front = link_next(head), *back = link_previous(head); front != head && !heap->failed;) {
        Link *next = link_next(front), *previous = link_previous(back);
        __builtin_prefetch(next);
        __builtin_prefetch(previous);
        note(heap, tracked, front);
        if (front == back) break;
        note(heap, tracked, back);
        if (next == back) break;
        front = next, back = previous;
    }
}

static void place_generation(Heap *heap, PyObject **objects, size_t start, size_t end, Flags flags) {
    const Run *runs[BATCH];
    for (size_t batch = start; batch < end; batch += BATCH) {
        size_t stop = Py_MIN(end, batch + BATCH);
        for (size_t at = batch; at < stop; at++) __builtin_prefetch(runs[at - batch] = index_run(&heap->index, objects[at]));
        for (size_t at = batch; at < stop; at++) {
            uint32_t vertex = run_get(runs[at - batch], objects[at]);
            size_t turn = at - start; /* they were noted from both ends */
            heap->objects[vertex] = objects[at];
            heap->age[vertex] = FIRST_AGE + (uint32_t)(turn % 2 ? end - 1 - turn / 2 : start + turn / 2);
            if (flags) heap->flags[vertex] = flags;
        }
    }
}

void number_tracked(Heap *heap, Link *heads[GENERATIONS]) {
    Tracked tracked = {array_new(1 << 19, sizeof(PyObject *)), 0, 1 << 19};
    size_t ends[GENERATIONS + 1] = {0};
    heap->failed |= !tracked.objects;
    for (int generation = PERMANENT; generation >= YOUNG; generation--) {
        note_generation(heap, &tracked, heads[generation]);
        ends[generation] = tracked.count;
    }
    size_t count = heap->root_count + tracked.count;
    heap->failed = heap->failed || !index_number_marks(&heap->index, heap->root_count);
    make_room(heap, count + count / 2);
    for (int generation = PERMANENT; generation >= YOUNG && !heap->failed; generation--) {
        place_generation(heap, tracked.objects, ends[generation + 1], ends[generation], generation == PERMANENT ? FROZEN : 0);
    }
    if (!heap->failed) heap->count = heap->tracked_end = (uint32_t)count;
    array_free(tracked.objects);
}
