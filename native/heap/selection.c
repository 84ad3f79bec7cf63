/* Chooses the vertices that bear on buffers: all that leads to one among the unrooted, and a bounded share of the
 * rooted, which always includes a shortest path to a root. */
#include "heap.h"

#define HUB_INDEGREE 16       /* a rooted object with more referrers is shared by design; one path to it will do */
#define ROOTED_BUDGET 2048    /* referrers that are looked at, beside */
#define BUDGET_PER_SEED 16    /* this many for each seed */
#define UNROOTED_BUDGET (1 << 22)

#define EACH_TARGET(heap, vertex, at) \
    for (const uint32_t *at = (heap)->edges + (heap)->vertices[vertex].first, *end_ = at + (heap)->vertices[vertex].count; \
         at < end_; at++)

/* Breadth first from queue[head:tail]. Returns the new tail. */
static uint32_t spread(Heap *heap, uint32_t *queue, uint32_t head, uint32_t tail, uint16_t flag) {
    for (; head < tail; head++) {
        if (head + 8 < tail) __builtin_prefetch(&heap->vertices[queue[head + 8]]);
        if (head + 4 < tail) __builtin_prefetch(heap->edges + heap->vertices[queue[head + 4]].first);
        EACH_TARGET(heap, queue[head], target) {
            if (heap->flags[*target] & (ROOTED | HELD)) continue;
            heap->flags[*target] |= flag;
            heap->parent[*target] = queue[head];
            queue[tail++] = *target;
        }
    }
    return tail;
}

static void find_reachable(Heap *heap, uint32_t *queue) {
    uint32_t tail = 0;
    /* Modules go first, so that a module, and not a frame that runs in it, is the parent of its dict. */
    for (uint32_t step = 0; step < heap->count; step++) {
        uint32_t vertex = step < heap->count - heap->root_count ? step + heap->root_count : heap->count - 1 - step;
        heap->parent[vertex] = NOWHERE;
        if (heap->flags[vertex] & ROOTED) queue[tail++] = vertex;
    }
    uint32_t rooted = tail = spread(heap, queue, 0, tail, ROOTED);
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        if (heap->flags[vertex] & ROOTED || heap->refcount[vertex] <= (int64_t)heap->indegree[vertex]) continue;
        heap->flags[vertex] |= HELD;
        queue[tail++] = vertex;
    }
    spread(heap, queue, rooted, tail, HELD);
}

/* Roughly what the object has from malloc. Blocks up to 512 bytes come from Python's own arenas. */
static size_t malloc_size(PyObject *object) {
    size_t size = (size_t)Py_TYPE(object)->tp_basicsize;
    if (PyDict_Check(object)) size = (size_t)PyDict_GET_SIZE(object) * 96;
    else if (PyList_Check(object)) size = (size_t)((PyListObject *)object)->allocated * sizeof(PyObject *);
    else if (PyTuple_Check(object)) size = (size_t)Py_SIZE(object) * sizeof(PyObject *);
    else if (PyAnySet_Check(object)) size = (size_t)((PySetObject *)object)->mask * sizeof(setentry);
    else if (PyType_Check(object) || PyFrame_Check(object)) size = 2048;
    return size > 512 ? size : 0;
}

static void choose(Heap *heap, uint32_t vertex) {
    if (heap->flags[vertex] & CHOSEN) return;
    heap->flags[vertex] |= CHOSEN;
    heap->chosen[heap->chosen_count++] = vertex;
}

static void choose_seeds(Heap *heap) {
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        uint16_t flags = heap->flags[vertex];
        bool garbage = !(flags & (ROOTED | HELD));
        if (garbage) heap->garbage_bytes += malloc_size(heap->vertices[vertex].object);
        if (flags & SEED || (garbage && flags & OPAQUE)) choose(heap, vertex);
    }
}

static bool needs_referrers(const Heap *heap, uint32_t vertex) {
    if (!(heap->flags[vertex] & ROOTED)) return true;
    if (heap->flags[vertex] & ANCHOR) return false;
    return heap->indegree[vertex] > 1 && (heap->indegree[vertex] <= HUB_INDEGREE || heap->flags[vertex] & TARGET);
}

static int choose_referrers(Heap *heap) {
    /* ends[v] is where the list of v's referrers ends, once filled; NOWHERE if it has none. */
    uint32_t *ends = malloc(heap->count * sizeof(uint32_t)), total = 0;
    for (uint32_t vertex = 0; ends && vertex < heap->count; vertex++) {
        ends[vertex] = needs_referrers(heap, vertex) ? total : NOWHERE;
        if (ends[vertex] != NOWHERE) total += heap->indegree[vertex];
    }
    uint32_t *referrers = ends ? malloc(((size_t)total + 1) * sizeof(uint32_t)) : NULL;
    if (!referrers) {
        free(ends);
        return -1;
    }
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        EACH_TARGET(heap, vertex, target) {
            if (ends[*target] != NOWHERE) referrers[ends[*target]++] = vertex;
        }
    }
    int64_t budgets[2] = {UNROOTED_BUDGET, ROOTED_BUDGET + (int64_t)BUDGET_PER_SEED * heap->chosen_count};
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        uint32_t vertex = heap->chosen[at], before = heap->chosen_count;
        bool rooted = heap->flags[vertex] & ROOTED;
        if (budgets[rooted] <= 0) {
            heap->truncated |= !rooted;
            continue;
        }
        if (heap->parent[vertex] != NOWHERE) choose(heap, heap->parent[vertex]);
        for (uint32_t back = 1; ends[vertex] != NOWHERE && back <= heap->indegree[vertex]; back++) {
            uint32_t referrer = referrers[ends[vertex] - back];
            /* Garbage keeps nothing alive that a root reaches. */
            if (!rooted || heap->flags[referrer] & (ROOTED | HELD) || heap->flags[vertex] & TARGET) choose(heap, referrer);
        }
        budgets[rooted] -= heap->chosen_count - before;
    }
    free(ends);
    free(referrers);
    return 0;
}

int select_vertices(Heap *heap) {
    heap->indegree = calloc(heap->count, sizeof(uint32_t));
    heap->parent = malloc(heap->count * sizeof(uint32_t));
    heap->chosen = malloc(heap->count * sizeof(uint32_t));
    bool fine = heap->indegree && heap->parent && heap->chosen;
    if (fine) {
        for (size_t at = 0; at < heap->edge_count; at++) heap->indegree[heap->edges[at]]++;
        find_reachable(heap, heap->chosen);
        choose_seeds(heap);
        fine = choose_referrers(heap) == 0;
    }
    if (!fine) {
        PyErr_NoMemory();
        return -1;
    }
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        if (heap->parent[heap->chosen[at]] != NOWHERE) choose(heap, heap->parent[heap->chosen[at]]);
    }
    return 0;
}
