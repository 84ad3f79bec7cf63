/* Records every container's reference count and references. */
#include "heap.h"

#define AHEAD 12 /* how many objects to prefetch */

bool make_room(Heap *heap, size_t capacity) {
    heap->failed |= capacity > INT32_MAX;
    heap->objects = array_grow(heap->objects, capacity, sizeof(PyObject *), &heap->failed);
    heap->first = array_grow(heap->first, capacity + 1, sizeof(uint32_t), &heap->failed);
    heap->age = array_grow(heap->age, capacity, sizeof(uint32_t), &heap->failed);
    heap->refcount = array_grow(heap->refcount, capacity, sizeof(int32_t), &heap->failed);
    heap->flags = array_grow(heap->flags, capacity, sizeof(Flags), &heap->failed);
    heap->hidden = array_grow(heap->hidden, capacity, sizeof(uint32_t), &heap->failed);
    heap->weight = array_grow(heap->weight, capacity, sizeof(uint64_t), &heap->failed);
    if (!heap->failed) heap->capacity = (uint32_t)capacity;
    return !heap->failed;
}

/* An untracked object is taken to be as old as the one through which it was found. */
static uint32_t add_untracked(Heap *heap, void *object, Flags unboxed) {
    if (heap->count == heap->capacity && !make_room(heap, (size_t)heap->capacity * 3 / 2)) return 0;
    /* C++ objects lie scattered among their buffers, where the index would need a page for each. */
    if (unboxed) table_default(&heap->unboxed, (uintptr_t)object, heap->count, &heap->failed);
    else heap->failed |= !index_set(&heap->index, object, heap->count);
    if (heap->failed) return 0;
    heap->objects[heap->count] = object;
    heap->flags[heap->count] = unboxed;
    heap->age[heap->count] = heap->age[heap->reading];
    return heap->count++;
}

/* The vertex of an object that is in none of the collector's lists, made on first sight; 0 if it is of no interest. */
static inline uint32_t discover(Heap *heap, PyObject *object) {
    Flags flags = flags_of_type(heap, Py_TYPE(object));
    if ((flags == LEAF || (flags & BLOB && !is_large(object))) && object != heap->plain_target) return 0;
    uint32_t vertex = index_get_set(&heap->index, object);
    if (vertex) return vertex;
    /* Static types and the like have the collector's flag but not its header, and must not be traversed. */
    if (!(flags & LEAF) && Py_TYPE(object)->tp_is_gc && !Py_TYPE(object)->tp_is_gc(object)) return 0;
    return add_untracked(heap, object, 0);
}

static inline bool reserve_edges(Heap *heap, size_t count) {
    if (heap->edge_count + count >= heap->edge_capacity) {
        size_t capacity = heap->edge_capacity ? heap->edge_capacity * 2 : (size_t)heap->count * 4 + BATCH;
        heap->failed |= capacity > UINT32_MAX;
        heap->edges = array_grow(heap->edges, capacity, sizeof(uint32_t), &heap->failed);
        heap->edge_capacity = capacity;
    }
    return !heap->failed;
}

/* Turns the pending references into edges. Each loop fetches what the next will read. */
static void flush(Heap *heap) {
    PyObject **children = heap->pending;
    uint32_t count = heap->pending_count, targets[BATCH];
    const Run *runs[BATCH];
    heap->pending_count = 0;
    if (!reserve_edges(heap, count)) return;
    for (uint32_t at = 0; at < count; at++) __builtin_prefetch(runs[at] = index_run(&heap->index, children[at]));
    for (uint32_t at = 0; at < count; at++) {
        if (!(targets[at] = run_get(runs[at], children[at]))) __builtin_prefetch(children[at]);
    }
    for (uint32_t at = 0; at < count; at++) {
        uint32_t target = targets[at] || !children[at] ? targets[at] : discover(heap, children[at]);
        if (target) heap->edges[heap->edge_count++] = target;
        else if (!children[at]) heap->first[++heap->reading] = (uint32_t)heap->edge_count;
        else if (!PyType_Check(children[at])) heap->weight[heap->reading] += share_of_leaf(heap, children[at]);
    }
}

static inline void add_pending(Heap *heap, PyObject *child) {
    heap->pending[heap->pending_count++] = child;
    if (heap->pending_count == BATCH) flush(heap);
}

static int add_edge(PyObject *child, void *heap) {
    if (child) add_pending(heap, child);
    return 0;
}

typedef struct {
    Reader reader;
    Heap *heap;
} EdgeReader;

static void add_root_edge(Reader *reader, PyObject *child, Name name) { add_edge(child, ((EdgeReader *)reader)->heap); }

static void drop_edge(Reader *reader, PyObject *child, Name name) {
    Heap *heap = ((EdgeReader *)reader)->heap;
    flush(heap);
    uint32_t target = index_get(&heap->index, child);
    for (size_t at = heap->edge_count; !heap->failed && at-- > heap->first[heap->reading];) {
        if (heap->edges[at] != target) continue;
        heap->edges[at] = heap->edges[--heap->edge_count];
        return;
    }
}

typedef struct {
    Linker linker;
    Heap *heap;
} EdgeLinker;

static void add_hidden_edge(Linker *linker, void *child, Flags unboxed, Via via, const char *name) {
    Heap *heap = ((EdgeLinker *)linker)->heap;
    if (heap->pending_count) flush(heap);
    uint32_t target = vertex_of(heap, child, unboxed);
    if (!target && unboxed) target = add_untracked(heap, child, unboxed);
    else if (!target && !(flags_of_type(heap, Py_TYPE((PyObject *)child)) & OPAQUE)) target = discover(heap, child);
    if (!target && !unboxed && via == ITEM && !PyType_Check((PyObject *)child)) heap->weight[heap->reading] += share_of_leaf(heap, child);
    if (!target || !is_hidden(heap, heap->reading, target) || !reserve_edges(heap, 1)) return;
    heap->edges[heap->edge_count++] = target;
    heap->hidden[target]++;
}

/* Other untracked objects may be half built. Tuples include struct sequences, such as the result of torch.max. */
static bool is_safe_untracked(PyObject *object) {
    return PyTuple_Check(object) || PyDict_CheckExact(object) || PyFrame_Check(object) || object_link(object)->next;
}

static inline void record(Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    if (heap->flags[vertex] & UNBOXED || !Py_REFCNT(object)) return; /* an extension's destructor is at work on it, and has not untracked it */
    Flags flags = flags_of_type(heap, Py_TYPE(object));
    if (flags & BLOB && !is_large(object)) flags &= ~BLOB;
    heap->refcount[vertex] += (int32_t)Py_MIN(Py_REFCNT(object), 1 << 30);
    heap->flags[vertex] |= flags;
    if (!(flags & LEAF) && vertex >= heap->tracked_end && !is_safe_untracked(object)) {
        heap->flags[vertex] &= ~LAYOUT;
        return;
    }
    heap->weight[vertex] += own_size(heap, object, flags);
    if (heap->flags[vertex] & LEAF || !Py_TYPE(object)->tp_traverse) return;
    Py_TYPE(object)->tp_traverse(object, add_edge, heap);
    if (PY_AT_LEAST(14) && is_generator(object)) read_borrowed(object, &(EdgeReader){{drop_edge}, heap}.reader);
}

/* Tensors come in runs. Those ahead get their family early, so that their C++ objects can be prefetched. */
static void look_ahead(Heap *heap, uint32_t vertex) {
    uint32_t ahead = vertex + 2 * AHEAD;
    if (ahead + AHEAD < heap->tracked_end) __builtin_prefetch(heap->objects[ahead + AHEAD]);
    if (ahead < heap->tracked_end && Py_REFCNT(heap->objects[ahead])) heap->flags[ahead] |= flags_of_type(heap, Py_TYPE(heap->objects[ahead])) & FAMILY;
    prefetch_hidden(heap, NULL, vertex, heap->count);
}

static uint32_t mark(Heap *heap, PyObject *object, Flags flags) {
    uint32_t vertex = object ? index_get(&heap->index, object) : 0;
    if (object && !vertex) vertex = discover(heap, object);
    if (vertex) heap->flags[vertex] |= flags;
    return vertex;
}

/* The list is letgo's own, so its references do not count. */
static void mark_targets(Heap *heap, PyObject *list) {
    mark(heap, list, LEAF);
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(list); at++) {
        PyObject *member = PyList_GET_ITEM(list, at);
        uint32_t vertex = mark(heap, member, TARGET);
        if (!vertex && (vertex = add_untracked(heap, member, 0))) {
            heap->flags[vertex] = TARGET | LEAF;
            heap->plain_target = member;
        }
        if (vertex) heap->refcount[vertex]--;
    }
}

/* The objects that weakref.finalize watches: their callbacks may free native memory. */
static void mark_finalized(Heap *heap, PyObject *registry) {
    PyObject *entry;
    for (Py_ssize_t at = 0; PyDict_Next(registry, &at, NULL, &entry);) {
        PyObject *reference = find_attribute(entry, "weakref");
        PyObject *subject = reference && PyWeakref_CheckRef(reference) ? ((PyWeakReference *)reference)->wr_object : Py_None;
        if (subject != Py_None && Py_REFCNT(subject)) mark(heap, subject, FINALIZER);
    }
}

static void mark_modules(Heap *heap) {
    PyObject *modules = PySys_GetObject("modules"), *module;
    uint32_t age = 1;
    for (Py_ssize_t at = 0; modules && PyDict_Check(modules) && PyDict_Next(modules, &at, NULL, &module);) {
        uint32_t vertex = PyModule_Check(module) ? mark(heap, module, ANCHOR | ROOTED) : 0;
        if (!vertex) continue;
        heap->age[vertex] = Py_MIN(heap->age[vertex], age);
        age++;
        mark(heap, PyModule_GetDict(module), ANCHOR);
    }
}

int walk_heap(Heap *heap, PyObject *targets, PyObject *finalizers) {
    Link *heads[GENERATIONS];
    if (find_generations(heads) < 0) return -1;
    heap->failed = !list_roots(heap) || !index_open(&heap->index);
    if (!heap->failed) number_tracked(heap, heads);
    if (!heap->failed) {
        mark_targets(heap, targets);
        mark_finalized(heap, finalizers);
        mark_modules(heap);
    }
    for (uint32_t vertex = 0; vertex < heap->count && !heap->failed; vertex++) {
        if (vertex >= heap->root_count) {
            if (vertex + AHEAD < heap->count) __builtin_prefetch(heap->objects[vertex + AHEAD]);
            record(heap, vertex);
            if ((heap->flags[vertex] & FAMILY) >= TENSOR) look_ahead(heap, vertex);
            if (heap->flags[vertex] & FAMILY) read_hidden(heap, vertex, &(EdgeLinker){{add_hidden_edge}, heap}.linker);
        } else {
            heap->flags[vertex] = ANCHOR | ROOTED;
            /* A running generator's locals are counted once, as its frame's. */
            if (heap->roots[vertex].kind == RUNNING) mark(heap, generator_of(heap->roots[vertex].subject), LEAF);
            read_root(heap, vertex, &(EdgeReader){{add_root_edge}, heap}.reader);
        }
        add_pending(heap, NULL);
        if (vertex + 1 == heap->count) flush(heap); /* which may find more */
    }
    if (heap->failed) PyErr_NoMemory();
    return heap->failed ? -1 : 0;
}

void close_heap(Heap *heap) {
    index_close(&heap->index);
    table_close(&heap->unboxed);
    table_close(&heap->entries);
    Py_XDECREF(heap->bulks);
    void *arrays[] = {heap->objects, heap->first,    heap->age,    heap->refcount, heap->flags,
                      heap->edges,   heap->indegree, heap->parent, heap->chosen,   heap->hidden, heap->weight};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(arrays); at++) array_free(arrays[at]);
    free(heap->roots);
    free(heap);
}
