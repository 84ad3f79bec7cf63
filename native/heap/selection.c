/* Chooses the vertices that bear on buffers: all that leads to one among the unrooted, and a bounded share of the
 * rooted, which always includes a shortest path to a root. */
#include "heap.h"

#define HUB_INDEGREE 16       /* a rooted object with more referrers is shared by design; one path to it will do */
#define ROOTED_BUDGET 2048    /* referrers that are looked at, beside */
#define BUDGET_PER_SEED 16    /* this many for each seed */
#define UNROOTED_BUDGET (1 << 22)
#define BULK_BUDGET 4096      /* referrers that are looked at for all holders of ordinary objects */

static int ascending(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Addresses differ from run to run; ages do not. */
bool sort_by_age(const Heap *heap, uint32_t *vertices, uint32_t count) {
    uint64_t *keys = array_new(count, sizeof(uint64_t));
    if (!keys) return false;
    for (uint32_t at = 0; at < count; at++) keys[at] = (uint64_t)heap->age[vertices[at]] << 32 | vertices[at];
    qsort(keys, count, sizeof(uint64_t), ascending);
    for (uint32_t at = 0; at < count; at++) vertices[at] = (uint32_t)keys[at];
    array_free(keys);
    return true;
}

/* Breadth first from queue[head:tail]. Returns the new tail. */
static uint32_t spread(Heap *heap, uint32_t *queue, uint32_t head, uint32_t tail, Flags flag) {
    for (; head < tail; head++) {
        if (head + 24 < tail) __builtin_prefetch(&heap->first[queue[head + 24]]);
        if (head + 16 < tail) __builtin_prefetch(heap->edges + heap->first[queue[head + 16]]);
        if (head + 8 < tail) __builtin_prefetch(&heap->flags[heap->edges[heap->first[queue[head + 8]]]]);
        EACH_TARGET(heap, queue[head], target) {
            if (heap->flags[*target] & (ROOTED | HELD)) continue;
            heap->flags[*target] |= flag;
            heap->parent[*target] = queue[head];
            queue[tail++] = *target;
        }
    }
    return tail;
}

static bool find_reachable(Heap *heap, uint32_t *queue) {
    uint32_t tail = 0;
    memset(heap->parent, 0xFF, heap->count * sizeof(uint32_t)); /* NOWHERE */
    /* Modules go first, so that a module, and not a frame that runs in it, is the parent of its dict. */
    for (uint32_t vertex = heap->root_count; vertex < heap->count; vertex++) {
        if (heap->flags[vertex] & ROOTED) queue[tail++] = vertex;
    }
    if (!sort_by_age(heap, queue, tail)) return false;
    for (uint32_t root = heap->root_count; root--;) queue[tail++] = root;
    uint32_t rooted = tail = spread(heap, queue, 0, tail, ROOTED);
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        if (heap->flags[vertex] & ROOTED || heap->refcount[vertex] <= (int64_t)heap->indegree[vertex]) continue;
        heap->flags[vertex] |= HELD;
        queue[tail++] = vertex;
    }
    find_bulk(heap, queue, spread(heap, queue, rooted, tail, HELD));
    return !heap->failed;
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

/* An old, rooted object that only has a finalizer. Libraries make hundreds at import, and one path to each will do. */
static bool is_fixture(const Heap *heap, uint32_t vertex) {
    return (heap->flags[vertex] & (SEED | ROOTED)) == (FINALIZER | ROOTED) && !is_new(heap, vertex);
}

/* Returns how many are Python objects. */
static uint32_t choose_seeds(Heap *heap) {
    uint32_t unboxed = 0;
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        Flags flags = heap->flags[vertex];
        bool garbage = !(flags & (ROOTED | HELD));
        unboxed += !!(flags & UNBOXED);
        if (garbage && heap->refcount[vertex] && !(flags & UNBOXED)) {
            heap->garbage_bytes += malloc_size(heap->objects[vertex]);
            heap->has_garbage = true;
        }
        if (flags & SEED ? !is_fixture(heap, vertex) : garbage && flags & (OPAQUE | BULK)) choose(heap, vertex);
    }
    return heap->chosen_count - unboxed;
}

static bool needs_referrers(const Heap *heap, uint32_t vertex) {
    if (!(heap->flags[vertex] & ROOTED)) return true;
    if (heap->flags[vertex] & ANCHOR) return false;
    return heap->indegree[vertex] > 1 && (heap->indegree[vertex] <= HUB_INDEGREE || heap->flags[vertex] & TARGET);
}

typedef struct {
    const uint32_t *ends, *referrers;
} Referrers;

/* A few other ways to each holder of ordinary objects: the shortest may run through a frame that happens to have it. */
static void choose_bulk(Heap *heap, Referrers all) {
    int budget = BULK_BUDGET;
    for (uint32_t holder = 0; holder < heap->count; holder++) {
        if (!(heap->flags[holder] & BULK) || !(heap->flags[holder] & (ROOTED | HELD))) continue;
        uint32_t at = heap->chosen_count;
        choose(heap, holder);
        for (int others = 0; at < heap->chosen_count; at++) {
            uint32_t vertex = heap->chosen[at];
            if (heap->parent[vertex] != NOWHERE) choose(heap, heap->parent[vertex]);
            for (uint32_t back = 1; all.ends[vertex] != NOWHERE && back <= heap->indegree[vertex] && others < BUDGET_PER_SEED && budget > 0; back++) {
                uint32_t referrer = all.referrers[all.ends[vertex] - back];
                bool leads_on = heap->flags[referrer] & (ROOTED | HELD) && heap->parent[referrer] != vertex;
                if (!leads_on || heap->flags[referrer] & CHOSEN) continue;
                choose(heap, referrer);
                others++, budget--;
            }
        }
    }
}

static bool choose_referrers(Heap *heap, uint32_t seeds) {
    /* ends[v] is where the list of v's referrers ends, once filled; NOWHERE if it has none. */
    uint32_t *ends = array_new(heap->count, sizeof(uint32_t)), total = 0;
    for (uint32_t vertex = 0; ends && vertex < heap->count; vertex++) {
        ends[vertex] = needs_referrers(heap, vertex) ? total : NOWHERE;
        if (ends[vertex] != NOWHERE) total += heap->indegree[vertex];
    }
    uint32_t *referrers = ends ? array_new(total, sizeof(uint32_t)) : NULL;
    if (!referrers) {
        array_free(ends);
        return false;
    }
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        EACH_TARGET(heap, vertex, target) {
            if (ends[*target] != NOWHERE) referrers[ends[*target]++] = vertex;
        }
    }
    int64_t budgets[2] = {UNROOTED_BUDGET, ROOTED_BUDGET + (int64_t)BUDGET_PER_SEED * seeds};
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
    choose_bulk(heap, (Referrers){ends, referrers});
    array_free(ends);
    array_free(referrers);
    return true;
}

int select_vertices(Heap *heap) {
    heap->indegree = array_new(heap->count, sizeof(uint32_t));
    heap->parent = array_new(heap->count, sizeof(uint32_t));
    heap->chosen = array_new(heap->count, sizeof(uint32_t));
    bool fine = heap->indegree && heap->parent && heap->chosen;
    if (fine) {
        for (size_t at = 0; at < heap->edge_count; at++) heap->indegree[heap->edges[at]]++;
        for (uint32_t vertex = 0; heap->torch.tensor && vertex < heap->count; vertex++) {
            if ((heap->flags[vertex] & FAMILY) < TENSOR) continue;
            prefetch_hidden(heap, NULL, vertex, heap->count);
            torch_settle(heap, vertex);
        }
        fine = find_reachable(heap, heap->chosen);
    }
    uint32_t seeds = fine ? choose_seeds(heap) : 0;
    if (!fine || !sort_by_age(heap, heap->chosen, heap->chosen_count) || !choose_referrers(heap, seeds)) {
        PyErr_NoMemory();
        return -1;
    }
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        if (heap->flags[vertex] & FINALIZER) choose(heap, vertex);
    }
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        if (heap->parent[heap->chosen[at]] != NOWHERE) choose(heap, heap->parent[heap->chosen[at]]);
    }
    return 0;
}
