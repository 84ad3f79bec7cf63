/* Turns the chosen vertices into Python data, with names on their edges and long chains folded. */
#include "heap.h"

#define CHAIN_END 24 /* links that stay at each end of a folded chain */
enum { CHAIN = INTERNAL + 1, LISTED }; /* vias that only the export makes; LISTED is an item of a plain list */
enum { VERTEX_FIELDS = 7, EDGE_FIELDS = 4 };

typedef struct {
    Reader reader;
    Heap *heap;
    uint32_t *number;  /* vertex to its place in the result */
    uint32_t *unnamed; /* for each vertex, how many references to it the current source has yet to name */
    uint32_t source;
    PyObject *vertices, *edges; /* each is a tuple of columns */
    bool failed;
} Export;

static inline bool is_kept(const Heap *heap, uint32_t vertex) { return (heap->flags[vertex] & (CHOSEN | FOLDED)) == CHOSEN; }

static void append(Export *export, PyObject *list, PyObject *item) {
    export->failed |= !item || PyList_Append(list, item) < 0;
    Py_XDECREF(item);
}

/* A tuple of lists, which have yet to be filled. */
PyObject *new_table(int width, Py_ssize_t length) {
    PyObject *table = PyTuple_New(width);
    for (int at = 0; table && at < width; at++) {
        PyObject *column = PyList_New(length);
        if (column) PyTuple_SET_ITEM(table, at, column);
        else Py_CLEAR(table);
    }
    return table;
}

/* Takes over the references. */
static void add_row(Export *export, PyObject *table, PyObject *const *row) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(table); at++) append(export, PyTuple_GET_ITEM(table, at), row[at]);
}

static void add_edge(Export *export, uint32_t source, uint32_t target, int via, PyObject *name) {
    add_row(export, export->edges, (PyObject *[]){PyLong_FromLong(source), PyLong_FromLong(target), PyLong_FromLong(via), name});
}

static void name_edge(Reader *reader, PyObject *child, Name name) {
    Export *export = (Export *)reader;
    uint32_t target = index_get(&export->heap->index, child);
    if (!export->unnamed[target] || export->failed) return;
    export->unnamed[target]--;
    PyObject *holder = export->heap->objects[export->source];
    int via = name.via == ITEM && holder && PyList_CheckExact(holder) ? LISTED : (int)name.via;
    add_edge(export, export->number[export->source], export->number[target], via, name_to_python(name));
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
    else if (flags & BLOB && PyUnicode_CheckExact(object)) return PyLong_FromVoidPtr(PyUnicode_DATA(object));
    else if (flags & BLOB) return native_blob_address(NULL, object);
    return Py_NewRef(detail ? detail : Py_None);
}

static Py_ssize_t size_of(PyObject *object, uint16_t flags) {
    if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
    if (PyAnySet_Check(object)) return PySet_GET_SIZE(object);
    if (flags & BLOB && PyUnicode_CheckExact(object)) return PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
    return flags & BLOB || PyList_Check(object) || PyTuple_Check(object) ? Py_SIZE(object) : 0;
}

static void add_vertex(Export *export, void *address, PyObject *kind, PyObject *detail, long refcount, long excess, int flags,
                       Py_ssize_t size) {
    PyObject *row[VERTEX_FIELDS] = {PyLong_FromVoidPtr(address), kind, detail, PyLong_FromLong(refcount),
                                    PyLong_FromLong(excess), PyLong_FromLong(flags), PyLong_FromSsize_t(size)};
    add_row(export, export->vertices, row);
}

static void export_root(Export *export, Root root) {
    static const char *const kinds[] = {"running", "thread", "atexit", "signal"};
    PyObject *detail = root.kind == RUNNING ? frame_position(root.subject) : Py_NewRef(Py_None);
    void *address = root.kind == RUNNING || root.kind == THREAD ? root.subject : NULL;
    add_vertex(export, address, PyUnicode_FromString(kinds[root.kind]), detail, 0, 0, ROOTED | ANCHOR, 0);
}

static void export_object(Export *export, uint32_t vertex, PyObject *described_types) {
    Heap *heap = export->heap;
    PyObject *object = heap->objects[vertex];
    int flags = heap->flags[vertex] | (is_new(heap, object) ? NEW : 0);
    long excess = Py_MAX(0, (long)heap->refcount[vertex] - (long)heap->indegree[vertex]);
    add_vertex(export, object, Py_NewRef(Py_TYPE(object)), describe(object, flags, described_types), heap->refcount[vertex], excess,
               flags, size_of(object, flags));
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

/* The columns of the vertices, older ones first, and those of the edges. _heap.pyi names them. */
PyObject *export_graph(Heap *heap, PyObject *described_types) {
    Export export = {{name_edge}, heap, heap->parent, array_new(heap->count, sizeof(uint32_t)), 0, new_table(VERTEX_FIELDS, 0),
                     new_table(EDGE_FIELDS, 0), false};
    PyObject *folds = export.unnamed && export.edges && export.vertices ? fold_chains(&export) : NULL;
    export.failed |= !folds;
    uint32_t *kept = heap->chosen, count = 0;
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        if (is_kept(heap, heap->chosen[at])) kept[count++] = heap->chosen[at];
    }
    export.failed |= !sort_by_age(heap, kept, count);
    for (uint32_t at = 0; at < count && !export.failed; at++) {
        export.number[kept[at]] = at;
        if (heap->objects[kept[at]]) export_object(&export, kept[at], described_types);
        else export_root(&export, heap->roots[kept[at]]);
    }
    for (uint32_t at = 0; at < count && !export.failed; at++) export_edges(&export, kept[at]);
    for (Py_ssize_t at = 0; !export.failed && at < PyList_GET_SIZE(folds); at++) {
        unsigned head, tail, length;
        export.failed |= !PyArg_ParseTuple(PyList_GET_ITEM(folds, at), "III", &head, &tail, &length);
        if (!export.failed) add_edge(&export, export.number[head], export.number[tail], CHAIN, PyLong_FromLong(length));
    }
    PyObject *result = export.failed ? NULL : PyTuple_Pack(2, export.vertices, export.edges);
    if (!result && !PyErr_Occurred()) PyErr_NoMemory();
    array_free(export.unnamed);
    Py_XDECREF(folds);
    Py_XDECREF(export.vertices);
    Py_XDECREF(export.edges);
    return result;
}
