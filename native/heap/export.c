/* Turns the chosen vertices into Python data, with names on their edges, long chains folded, and each crowd as one. */
#include "heap.h"

#define CHAIN_END 24 /* links that stay at each end of a folded chain */
enum { VERTEX_FIELDS = 10, EDGE_FIELDS = 4, HIDDEN_FIELDS = 5 };

/* A row of the result: a vertex, or a crowd. */
typedef struct {
    uint32_t example, members; /* the example is the newest member */
    uint32_t exported;         /* how many of the references to the example come from kept vertices */
    uint64_t bytes, bulk, entries;
    PyObject *readings; /* a list, with those of each member */
} Row;

typedef struct {
    Reader reader;
    Linker linker;
    Heap *heap;
    uint32_t *number;  /* vertex to its row */
    uint32_t *unnamed; /* for each vertex, how many references to it the current source has yet to name */
    uint32_t source;
    Row *rows;
    Table joined;                               /* the edges that crowds have already */
    PyObject *vertices, *edges, *native_edges; /* each is a tuple of columns */
    bool failed;
} Export;

static void append(Export *export, PyObject *list, PyObject *item) {
    export->failed |= !item || PyList_Append(list, item) < 0;
    Py_XDECREF(item);
}

static PyObject *new_table(int width) {
    PyObject *table = PyTuple_New(width);
    for (int at = 0; table && at < width; at++) {
        PyObject *column = PyList_New(0);
        if (column) PyTuple_SET_ITEM(table, at, column);
        else Py_CLEAR(table);
    }
    return table;
}

/* Takes over the references. */
static void add_row(Export *export, PyObject *table, PyObject *const *row) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(table); at++) append(export, PyTuple_GET_ITEM(table, at), row[at]);
}

/* ---- edges ---- */

/* Of the like references to or from a crowd, the first stands for all. */
static void add_edge(Export *export, uint32_t target, Name name, bool native) {
    uint32_t from = export->number[export->source], to = export->number[target];
    export->rows[to].exported += export->rows[to].example == target;
    if (export->rows[from].members > 1 || export->rows[to].members > 1) {
        size_t known = export->joined.count;
        table_default(&export->joined, mix((uint64_t)from << 32 | to, name.via), 1, &export->failed);
        if (export->joined.count == known) return;
    }
    if (export->failed) return;
    PyObject *hidden = native ? PyBool_FromLong(is_hidden(export->heap, export->source, target)) : NULL;
    PyObject *row[] = {PyLong_FromLong(from), PyLong_FromLong(to), PyLong_FromLong(name.via), name_to_python(name), hidden};
    add_row(export, native ? export->native_edges : export->edges, row);
}

static bool claim(Export *export, uint32_t target) { return export->unnamed[target] && export->unnamed[target]--; }

static void name_edge(Reader *reader, PyObject *child, Name name) {
    Export *export = (Export *)reader;
    uint32_t target = index_get(&export->heap->index, child);
    PyObject *holder = export->heap->objects[export->source];
    if (name.via == ITEM && holder && PyList_CheckExact(holder)) name.via = LISTED;
    if (claim(export, target)) add_edge(export, target, name, false);
}

static void name_native_edge(Linker *linker, void *child, Flags unboxed, Via via, const char *name) {
    Export *export = (Export *)((char *)linker - offsetof(Export, linker));
    uint32_t target = vertex_of(export->heap, child, unboxed);
    if (target && claim(export, target)) add_edge(export, target, (Name){via, NULL, name, -1}, true);
}

/* The walk says which references exist; the readers only name them. */
static void export_edges(Export *export, uint32_t source) {
    Heap *heap = export->heap;
    bool any = false;
    EACH_TARGET(heap, source, target) {
        if (*target && is_kept(heap, *target)) any = ++export->unnamed[*target];
    }
    if (!any) return;
    export->source = source;
    if (source < heap->root_count) read_root(heap, source, &export->reader);
    else if (object_at(heap, source)) read_references(heap->objects[source], &export->reader);
    read_hidden(heap, source, &export->linker);
    EACH_TARGET(heap, source, target) {
        if (!claim(export, *target)) continue;
        /* One that C++ has dropped since the walk keeps its place in the count, as an unknown holder. */
        if (!((heap->flags[source] | heap->flags[*target]) & UNBOXED)) add_edge(export, *target, (Name){INTERNAL, NULL, NULL, -1}, false);
    }
}

/* ---- vertices ---- */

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

/* What Python needs to label the object: plain data, a class or a code object, and never the program's data. */
static PyObject *describe(const Heap *heap, uint32_t vertex, Py_ssize_t *size) {
    Flags family = heap->flags[vertex] & FAMILY;
    if (family) return family >= TENSOR ? torch_describe(heap, vertex) : numpy_describe(heap, vertex, size);
    PyObject *object = heap->objects[vertex], *detail = NULL;
    if (PyDict_Check(object)) *size = PyDict_GET_SIZE(object);
    else if (PyAnySet_Check(object)) *size = PySet_GET_SIZE(object);
    else if (PyList_Check(object) || PyTuple_Check(object)) *size = Py_SIZE(object);
    Frame *frame = frame_of(object);
    if (frame) return frame_position(frame);
    if (PyMethod_Check(object)) object = PyMethod_GET_FUNCTION(object);
    if (PyType_Check(object)) detail = object;
    else if (PyFunction_Check(object)) detail = PyFunction_GET_CODE(object);
    else if (PyCFunction_Check(object)) return PyUnicode_FromString(((PyCFunctionObject *)object)->m_ml->ml_name);
    else if (PyModule_Check(object) && PyModule_GetDict(object)) detail = module_name(PyModule_GetDict(object));
    else if (PyDict_Check(object)) detail = module_name(object);
    return Py_NewRef(detail ? detail : Py_None);
}

static void export_row(Export *export, Row *row) {
    static const char *const roots[] = {"running", "thread", "atexit", "signal"};
    Heap *heap = export->heap;
    uint32_t vertex = row->example;
    void *address = heap->objects[vertex];
    Py_ssize_t size = 0;
    PyObject *kind, *detail;
    if (vertex < heap->root_count) {
        Root root = heap->roots[vertex];
        address = root.kind == RUNNING || root.kind == THREAD ? root.subject : NULL;
        kind = PyUnicode_FromString(roots[root.kind]);
        detail = root.kind == RUNNING ? frame_position(root.subject) : Py_NewRef(Py_None);
    } else {
        kind = Py_NewRef(object_at(heap, vertex) ? (PyObject *)Py_TYPE(heap->objects[vertex]) : torch_kind(heap, vertex));
        detail = describe(heap, vertex, &size);
        if (detail && row->readings) Py_SETREF(detail, Py_NewRef(row->readings));
    }
    long outside = Py_MAX(0, (long)heap->refcount[vertex] - (long)row->exported);
    long excess = Py_MAX(0, (long)heap->refcount[vertex] - (long)heap->indegree[vertex]);
    PyObject *fields[VERTEX_FIELDS] = {
        PyLong_FromVoidPtr(address), kind, detail, PyLong_FromLong(outside), PyLong_FromLong(excess),
        PyLong_FromUnsignedLong(heap->flags[vertex] | (is_new(heap, vertex) ? NEW : 0)), PyLong_FromSsize_t(size),
        PyLong_FromUnsignedLong(row->members), PyLong_FromSize_t(span_of(heap, vertex).start), PyLong_FromUnsignedLongLong(row->bytes),
    };
    add_row(export, export->vertices, fields);
    if (heap->flags[vertex] & BULK) append(export, heap->bulks, describe_bulk(heap, vertex, export->number[vertex], row->bulk, row->entries));
}

static void add_member(Export *export, Row *row, uint32_t vertex) {
    Heap *heap = export->heap;
    Flags flags = heap->flags[vertex];
    if (row->members == 1 || !(flags & COVERED)) row->bytes += span_of(heap, vertex).bytes;
    if (flags & BULK) row->bulk += heap->weight[vertex], row->entries += bulk_entries(heap, vertex);
    PyObject *object = flags & FAMILY ? NULL : heap->objects[vertex];
    if (!object || (!(flags & OWNER) && vertex != row->example)) return;
    PyObject *readings = readings_for(Py_TYPE(object), flags & OWNER ? heap->owners : heap->described);
    if (!readings) return;
    if (!row->readings) row->readings = PyList_New(0);
    if (row->readings) append(export, row->readings, take_readings(object, readings));
    else export->failed = true;
}

/* Gives each kept vertex its row, in order of age. Returns how many rows there are. */
static uint32_t number_rows(Export *export, const uint32_t *kept, uint32_t count, uint32_t fold_above) {
    uint32_t *leader = export->unnamed, *number = export->number, rows = 0;
    if (count > fold_above) export->failed |= !find_crowds(export->heap, kept, count, fold_above / 2, leader);
    for (uint32_t at = 0; count <= fold_above && at < count; at++) leader[kept[at]] = kept[at];
    if (export->failed) return 0;
    for (uint32_t at = 0; at < count; at++) {
        if (leader[kept[at]] == kept[at]) number[kept[at]] = rows++;
    }
    export->failed = !(export->rows = array_new(rows, sizeof(Row)));
    for (uint32_t at = 0; at < count && !export->failed; at++) {
        Row *row = &export->rows[number[kept[at]] = number[leader[kept[at]]]];
        row->example = kept[at];
        row->members++;
        leader[kept[at]] = 0;
    }
    return export->failed ? 0 : rows;
}

/* ---- chains ---- */

/* A link has one referrer and leads to one chosen vertex. Returns that vertex, or NOWHERE if this is no link. */
static uint32_t next_in_chain(const Heap *heap, uint32_t vertex) {
    if (heap->flags[vertex] & (SEED | BULK | ANCHOR) || heap->refcount[vertex] != 1 || heap->indegree[vertex] != 1) return NOWHERE;
    uint32_t next = NOWHERE;
    EACH_TARGET(heap, vertex, target) {
        if (!(heap->flags[*target] & CHOSEN) || (object_at(heap, *target) && PyType_Check(heap->objects[*target]))) continue;
        if (next != NOWHERE) return NOWHERE;
        next = *target;
    }
    return next;
}

/* Folds the middle of each long run of links. Gives [(vertex before, vertex after, length)]. */
static PyObject *fold_chains(Export *export) {
    Heap *heap = export->heap;
    uint32_t *next = array_new(heap->count, sizeof(uint32_t)), *follows_link = export->unnamed;
    PyObject *folds = next ? PyList_New(0) : NULL;
    for (uint32_t at = 0; folds && at < heap->chosen_count; at++) {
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
    array_free(next);
    return folds;
}

/* The columns of the vertices, older ones first, of the edges, and of the native edges. _heap.pyi names them. */
PyObject *export_graph(Heap *heap, uint32_t fold_above, uint32_t refuse_above) {
    Export export = {{name_edge}, {name_native_edge}, heap, heap->parent, array_new(heap->count, sizeof(uint32_t)),
                     .vertices = new_table(VERTEX_FIELDS), .edges = new_table(EDGE_FIELDS), .native_edges = new_table(HIDDEN_FIELDS)};
    PyObject *folds = export.unnamed && export.vertices && export.edges && export.native_edges ? fold_chains(&export) : NULL;
    export.failed |= !folds || !(heap->bulks = PyList_New(0));
    uint32_t *kept = heap->chosen, count = 0;
    for (uint32_t at = 0; at < heap->chosen_count; at++) {
        if (is_kept(heap, heap->chosen[at])) kept[count++] = heap->chosen[at];
    }
    export.failed |= !sort_by_age(heap, kept, count);
    uint32_t rows = export.failed ? 0 : number_rows(&export, kept, count, fold_above);
    export.failed |= rows > refuse_above;
    for (uint32_t at = 0; at < count && !export.failed; at++) {
        prefetch_hidden(heap, kept, at, count);
        add_member(&export, &export.rows[export.number[kept[at]]], kept[at]);
        export_edges(&export, kept[at]);
    }
    for (Py_ssize_t at = 0; !export.failed && at < PyList_GET_SIZE(folds); at++) {
        unsigned tail, length;
        export.failed |= !PyArg_ParseTuple(PyList_GET_ITEM(folds, at), "III", &export.source, &tail, &length);
        if (!export.failed) add_edge(&export, tail, (Name){CHAIN, NULL, NULL, length}, false);
    }
    for (uint32_t at = 0; at < rows; at++) {
        if (!export.failed) export_row(&export, &export.rows[at]);
        Py_XDECREF(export.rows[at].readings);
    }
    PyObject *result = export.failed ? NULL : PyTuple_Pack(3, export.vertices, export.edges, export.native_edges);
    if (!result && !PyErr_Occurred()) PyErr_NoMemory();
    array_free(export.unnamed);
    array_free(export.rows);
    table_close(&export.joined);
    Py_XDECREF(folds);
    Py_XDECREF(export.vertices);
    Py_XDECREF(export.edges);
    Py_XDECREF(export.native_edges);
    return result;
}
