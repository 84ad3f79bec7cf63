/* Turns the chosen vertices into Python data, with names on their edges and long chains folded. */
#include "heap.h"

#define CHAIN_END 24 /* links that stay at each end of a folded chain */
#define CHAIN (INTERNAL + 1)

typedef struct {
    Reader reader;
    Heap *heap;
    uint32_t *number;  /* vertex to its place in the result */
    uint32_t *unnamed; /* for each vertex, how many references to it the current source has yet to name */
    uint32_t source;
    PyObject *edges;
    bool failed;
} Export;

static inline bool is_kept(const Heap *heap, uint32_t vertex) { return (heap->flags[vertex] & (CHOSEN | FOLDED)) == CHOSEN; }

static void append(Export *export, PyObject *list, PyObject *item) {
    export->failed |= !item || PyList_Append(list, item) < 0;
    Py_XDECREF(item);
}

static void add_edge(Export *export, uint32_t source, uint32_t target, int via, PyObject *name) {
    append(export, export->edges, Py_BuildValue("IIiN", source, target, via, name));
}

static void name_edge(Reader *reader, PyObject *child, Name name) {
    Export *export = (Export *)reader;
    uint32_t target = index_get(&export->heap->index, child);
    if (!export->unnamed[target] || export->failed) return;
    export->unnamed[target]--;
    add_edge(export, export->number[export->source], export->number[target], name.via, name_to_python(name));
}

/* The traversal says which references exist; the readers only name them. */
static void export_edges(Export *export, uint32_t source) {
    Heap *heap = export->heap;
    bool any = false;
    EACH_TARGET(heap, source, target) {
        if (is_kept(heap, *target)) any = ++export->unnamed[*target];
    }
    if (!any) return;
    export->source = source;
    if (heap->objects[source]) read_references(heap->objects[source], &export->reader);
    else read_root(heap, source, &export->reader);
    EACH_TARGET(heap, source, target) {
        if (export->unnamed[*target]) name_edge(&export->reader, heap->objects[*target], (Name){INTERNAL, NULL, NULL, -1});
    }
}

/* The module whose globals are in this dict, if it has them. Found by scanning, since a lookup may compare keys. */
static PyObject *module_name(PyObject *dict) {
    PyObject *key, *value, *name = NULL;
    bool globals = false;
    for (Py_ssize_t at = 0; at < 64 && PyDict_Next(dict, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key)) continue;
        if (PyUnicode_CompareWithASCIIString(key, "__name__") == 0 && PyUnicode_CheckExact(value)) name = value;
        globals |= PyUnicode_CompareWithASCIIString(key, "__spec__") == 0;
        globals |= PyUnicode_CompareWithASCIIString(key, "__builtins__") == 0;
    }
    return globals ? name : NULL;
}

/* What Python needs to label the object. Never a tuple of the program's: another thread may be building it. */
static PyObject *describe(PyObject *object, uint16_t flags, PyObject *described_types) {
    Frame *frame = frame_of(object);
    if (frame) return frame_position(frame);
    PyObject *detail = NULL;
    if (PyMethod_Check(object)) object = PyMethod_GET_FUNCTION(object);
    if (flags & OWNER || PyType_Check(object) || is_any_of(Py_TYPE(object), described_types)) detail = object;
    else if (PyFunction_Check(object)) detail = PyFunction_GET_CODE(object);
    else if (PyCFunction_Check(object)) return PyUnicode_FromString(((PyCFunctionObject *)object)->m_ml->ml_name);
    else if (PyModule_Check(object) && PyModule_GetDict(object)) detail = module_name(PyModule_GetDict(object));
    else if (PyDict_Check(object)) detail = module_name(object);
    else if (flags & BLOB) {
        if (PyUnicode_CheckExact(object)) return PyLong_FromVoidPtr(PyUnicode_DATA(object));
        return PyLong_FromVoidPtr(PyBytes_CheckExact(object) ? PyBytes_AS_STRING(object) : PyByteArray_AS_STRING(object));
    }
    return Py_NewRef(detail ? detail : Py_None);
}

static Py_ssize_t size_of(PyObject *object, uint16_t flags) {
    if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
    if (PyAnySet_Check(object)) return PySet_GET_SIZE(object);
    if (flags & BLOB && PyUnicode_CheckExact(object)) return PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
    return flags & BLOB || PyList_Check(object) || PyTuple_Check(object) ? Py_SIZE(object) : 0;
}

static PyObject *export_root(Root root) {
    static const char *const kinds[] = {"running", "thread", "atexit", "signal"};
    PyObject *detail = root.kind == RUNNING ? frame_position(root.subject) : Py_NewRef(Py_None);
    void *address = root.kind == RUNNING || root.kind == THREAD ? root.subject : NULL;
    return Py_BuildValue("NsNiiii", PyLong_FromVoidPtr(address), kinds[root.kind], detail, 0, 0, ROOTED | ANCHOR, 0);
}

/* (address, type, detail, refcount, excess, flags, size) */
static PyObject *export_vertex(Heap *heap, uint32_t vertex, PyObject *described_types) {
    PyObject *object = heap->objects[vertex];
    if (!object) return export_root(heap->roots[vertex]);
    int flags = heap->flags[vertex];
    if (is_new(heap, object)) flags |= NEW;
    long long excess = Py_MAX(0, (long long)heap->refcount[vertex] - heap->indegree[vertex]);
    return Py_BuildValue("NONiLin", PyLong_FromVoidPtr(object), Py_TYPE(object), describe(object, flags, described_types),
                         heap->refcount[vertex], excess, flags, size_of(object, flags));
}

/* A link has one referrer and leads to one chosen vertex. Returns that vertex, or NOWHERE if this is no link. */
static uint32_t next_in_chain(const Heap *heap, uint32_t vertex) {
    if (heap->flags[vertex] & (SEED | ANCHOR) || heap->refcount[vertex] != 1 || heap->indegree[vertex] != 1) return NOWHERE;
    uint32_t next = NOWHERE;
    EACH_TARGET(heap, vertex, target) {
        if (!(heap->flags[*target] & CHOSEN) || PyType_Check(heap->objects[*target])) continue;
        if (next != NOWHERE) return NOWHERE;
        next = *target;
    }
    return next;
}

/* Folds the middle of each long run of links. Gives [(vertex before, vertex after, length)]. */
static PyObject *fold_chains(Export *export) {
    Heap *heap = export->heap;
    uint32_t *next = export->number, *follows_link = export->unnamed;
    PyObject *folds = PyList_New(0);
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        uint32_t vertex = heap->chosen[at];
        if ((next[vertex] = next_in_chain(heap, vertex)) != NOWHERE) follows_link[next[vertex]] = true;
    }
    for (uint32_t at = 0; folds && at < heap->chosen_count; at++) {
        uint32_t head = heap->chosen[at], length = 0;
        if (follows_link[head]) continue;
        for (uint32_t link = head; next[link] != NOWHERE; link = next[link]) length++;
        if (length <= 3 * CHAIN_END) continue;
        for (int kept = 1; kept < CHAIN_END; kept++) head = next[head];
        uint32_t tail = next[head];
        for (uint32_t folded = 2 * CHAIN_END; folded < length; folded++, tail = next[tail]) heap->flags[tail] |= FOLDED;
        append(export, folds, Py_BuildValue("III", head, tail, length - 2 * CHAIN_END));
    }
    for (uint32_t at = 0; at < heap->chosen_count; at++) follows_link[heap->chosen[at]] = 0;
    return folds;
}

/* (vertices, edges). Older vertices come first, and an edge is (source, target, via, name). */
PyObject *export_graph(Heap *heap, PyObject *described_types) {
    Export export = {{name_edge}, heap, heap->parent, array_new(heap->count, sizeof(uint32_t)), 0, PyList_New(0), false};
    PyObject *vertices = PyList_New(0);
    PyObject *folds = export.unnamed && export.edges && vertices ? fold_chains(&export) : NULL;
    export.failed |= !folds;
    uint32_t *kept = heap->chosen, count = 0;
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        if (is_kept(heap, heap->chosen[at])) kept[count++] = heap->chosen[at];
    }
    export.failed |= !sort_by_age(heap, kept, count);
    for (uint32_t at = 0; at < count && !export.failed; at++) {
        export.number[kept[at]] = at;
        append(&export, vertices, export_vertex(heap, kept[at], described_types));
    }
    for (uint32_t at = 0; at < count && !export.failed; at++) export_edges(&export, kept[at]);
    for (Py_ssize_t at = 0; !export.failed && at < PyList_GET_SIZE(folds); at++) {
        unsigned head, tail, length;
        export.failed |= !PyArg_ParseTuple(PyList_GET_ITEM(folds, at), "III", &head, &tail, &length);
        if (!export.failed) add_edge(&export, export.number[head], export.number[tail], CHAIN, PyLong_FromLong(length));
    }
    PyObject *result = export.failed ? NULL : PyTuple_Pack(2, vertices, export.edges);
    if (!result && !PyErr_Occurred()) PyErr_NoMemory();
    array_free(export.unnamed);
    Py_XDECREF(folds);
    Py_XDECREF(vertices);
    Py_XDECREF(export.edges);
    return result;
}
