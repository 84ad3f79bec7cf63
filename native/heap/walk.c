/* One pass over the heap, which records every container's reference count and references. */
#include "heap.h"

/* Smaller strings are ordinary Python data. */
#define BLOB_BYTES (64 * 1024)

static bool is_owner(Heap *heap, PyTypeObject *type) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(heap->owner_types); at++) {
        if (PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GET_ITEM(heap->owner_types, at))) return true;
    }
    /* Generated families of types, such as autograd nodes, share no base but do share their traversal. */
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(heap->kin_types); at++) {
        traverseproc traverse = ((PyTypeObject *)PyTuple_GET_ITEM(heap->kin_types, at))->tp_traverse;
        if (traverse && type->tp_traverse == traverse) return true;
    }
    return false;
}

/* Written in Python or by an extension. Python's own finalizers close generators and files, which own no buffer. */
static bool has_finalizer(PyTypeObject *type) {
    if (!type->tp_finalize) return false;
    for (; type; type = type->tp_base) {
        if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || !type->tp_dict) continue;
        PyObject *finalizer = PyDict_GetItemString(type->tp_dict, "__del__");
        if (finalizer) return !Py_IS_TYPE(finalizer, &PyWrapperDescr_Type);
    }
    return false;
}

static bool is_blob_type(PyTypeObject *type) {
    return type == &PyBytes_Type || type == &PyByteArray_Type || type == &PyUnicode_Type;
}

static inline const TypeMemo *classify(Heap *heap, PyTypeObject *type) {
    TypeMemo *memo = &heap->memo[((uintptr_t)type >> 4) % Py_ARRAY_LENGTH(heap->memo)];
    if (memo->type == type) return memo;
    uint16_t flags = is_owner(heap, type) ? OWNER : has_finalizer(type) ? FINALIZER : 0;
    bool extension = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || strchr(type->tp_name, '.') || type == &PyCapsule_Type;
    if (!PyType_IS_GC(type)) flags |= DONE | (is_blob_type(type) ? BLOB : extension && !flags ? OPAQUE : 0);
    *memo = (TypeMemo){type, flags, flags != DONE};
    return memo;
}

static bool resize(void *array, size_t count, size_t size) {
    void *moved = realloc(*(void **)array, count * size);
    if (moved) *(void **)array = moved;
    return moved != NULL;
}

static uint32_t add_vertex(Heap *heap, PyObject *object, uint16_t flags) {
    if (heap->count == heap->capacity) {
        size_t capacity = heap->capacity ? (size_t)heap->capacity * 2 : 1 << 16;
        heap->failed |= capacity > INT32_MAX || !resize(&heap->vertices, capacity, sizeof(Vertex)) ||
                        !resize(&heap->refcount, capacity, sizeof(int32_t)) ||
                        !resize(&heap->flags, capacity, sizeof(uint16_t));
        if (heap->failed) return NOWHERE;
        heap->capacity = (uint32_t)capacity;
    }
    if (object && !index_set(&heap->index, object, heap->count + 1)) {
        heap->failed = true;
        return NOWHERE;
    }
    heap->vertices[heap->count] = (Vertex){object, 0, 0};
    heap->refcount[heap->count] = object ? (int32_t)Py_MIN(Py_REFCNT(object), 1 << 30) : 0;
    heap->flags[heap->count] = flags;
    return heap->count++;
}

/* The object's vertex, made on first sight; NOWHERE for one that can hold nothing of interest. */
static inline uint32_t discover(Heap *heap, PyObject *object) {
    if (heap->plain_target && heap->vertices[heap->plain_target].object == object) return heap->plain_target;
    const TypeMemo *memo = classify(heap, Py_TYPE(object));
    if (!memo->wanted) return NOWHERE;
    if (memo->flags & BLOB) {
        Py_ssize_t size = PyUnicode_CheckExact(object) ? ((PyASCIIObject *)object)->length : Py_SIZE(object);
        if (size < BLOB_BYTES) return NOWHERE;
    }
    uint32_t vertex = index_get(&heap->index, object) - 1;
    /* Two tiny objects can share a slot; the second is left out. */
    if (vertex != NOWHERE) return memo->flags & DONE && heap->vertices[vertex].object != object ? NOWHERE : vertex;
    /* Static types and the like have the flag, but no header, and must not be traversed. */
    if (!(memo->flags & DONE) && Py_TYPE(object)->tp_is_gc && !Py_TYPE(object)->tp_is_gc(object)) return NOWHERE;
    return add_vertex(heap, object, memo->flags);
}

static int add_edge(PyObject *child, void *state) {
    Heap *heap = state;
    uint32_t target = child ? discover(heap, child) : NOWHERE;
    if (target == NOWHERE) return 0;
    if (heap->edge_count == heap->edge_capacity) {
        size_t capacity = heap->edge_capacity ? heap->edge_capacity * 2 : 1 << 18;
        heap->failed |= capacity > UINT32_MAX || !resize(&heap->edges, capacity, sizeof(uint32_t));
        if (heap->failed) return -1;
        heap->edge_capacity = capacity;
    }
    heap->edges[heap->edge_count++] = target;
    return 0;
}

typedef struct {
    Reader reader;
    Heap *heap;
} RootReader;

static void add_root_edge(Reader *reader, PyObject *child, Name name) { add_edge(child, ((RootReader *)reader)->heap); }

static inline void record(Heap *heap, uint32_t vertex) {
    PyObject *object = heap->vertices[vertex].object;
    uint32_t first = (uint32_t)heap->edge_count;
    if (!object) read_root(heap->roots[vertex], &(RootReader){{add_root_edge}, heap}.reader);
    else if (Py_TYPE(object)->tp_traverse) Py_TYPE(object)->tp_traverse(object, add_edge, heap);
    heap->vertices[vertex].first = first;
    heap->vertices[vertex].count = (uint32_t)heap->edge_count - first;
    heap->flags[vertex] |= DONE;
}

static void mark(Heap *heap, PyObject *object, uint16_t flags) {
    uint32_t vertex = object ? discover(heap, object) : NOWHERE;
    if (vertex != NOWHERE) heap->flags[vertex] |= flags;
}

/* The list is letgo's own, so its references do not count. */
static void mark_members(Heap *heap, PyObject *list, uint16_t flags) {
    mark(heap, list, DONE);
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(list); at++) {
        PyObject *member = PyList_GET_ITEM(list, at);
        uint32_t vertex = vertex_of(heap, member);
        if (vertex == NOWHERE) vertex = discover(heap, member);
        if (vertex == NOWHERE && flags & TARGET) {
            vertex = add_vertex(heap, member, DONE);
            if (vertex != NOWHERE) heap->plain_target = vertex;
        }
        if (vertex == NOWHERE) continue;
        heap->flags[vertex] |= flags;
        heap->refcount[vertex]--;
    }
}

static void mark_modules(Heap *heap) {
    PyObject *modules = PySys_GetObject("modules"), *module;
    for (Py_ssize_t at = 0; modules && PyDict_Check(modules) && PyDict_Next(modules, &at, NULL, &module);) {
        if (!PyModule_Check(module)) continue;
        mark(heap, module, ANCHOR | ROOTED);
        mark(heap, PyModule_GetDict(module), ANCHOR);
    }
}

int walk_heap(Heap *heap, PyObject *targets, PyObject *finalized) {
    Link *heads[GENERATIONS];
    if (find_generations(heads) < 0 || list_roots(heap) < 0) return -1;
    heap->failed = !index_open(&heap->index);
    for (uint32_t root = 0; root < heap->root_count && !heap->failed; root++) add_vertex(heap, NULL, ANCHOR | ROOTED);
    if (!heap->failed) {
        mark_members(heap, targets, TARGET);
        mark_members(heap, finalized, FINALIZER);
        mark_modules(heap);
    }
    for (uint32_t root = 0; root < heap->root_count && !heap->failed; root++) {
        /* A running generator's locals are counted once, as its frame's. */
        if (heap->roots[root].kind == RUNNING) mark(heap, generator_of(heap->roots[root].subject), DONE);
        record(heap, root);
    }
    for (int age = PERMANENT; age >= YOUNG; age--) {
        for (Link *link = link_next(heads[age]); link != heads[age] && !heap->failed; link = link_next(link)) {
            __builtin_prefetch(link_next(link));
            uint32_t vertex = discover(heap, link_object(link));
            if (vertex == NOWHERE) continue;
            if (age == PERMANENT) heap->flags[vertex] |= FROZEN;
            if (!(heap->flags[vertex] & DONE)) record(heap, vertex);
        }
    }
    /* What is left was found through a reference alone. Other untracked objects may be half built. */
    for (uint32_t vertex = 0; vertex < heap->count && !heap->failed; vertex++) {
        if (heap->flags[vertex] & DONE) continue;
        PyObject *object = heap->vertices[vertex].object;
        if (PyTuple_CheckExact(object) || PyDict_CheckExact(object) || object_link(object)->next) record(heap, vertex);
    }
    if (heap->failed) PyErr_NoMemory();
    return heap->failed ? -1 : 0;
}

void close_heap(Heap *heap) {
    index_close(&heap->index);
    void *arrays[] = {heap->vertices, heap->refcount, heap->flags,  heap->edges,
                      heap->roots,    heap->indegree, heap->parent, heap->chosen};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(arrays); at++) free(arrays[at]);
    free(heap);
}
