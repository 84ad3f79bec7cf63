/* Reads live objects for the tracer without keeping them. To Python an object is a pointer: (address, type).
 *
 * A reference would put off the object's finalizer, and move it to another thread. A weak one would not do either:
 * lists, dicts and frames take none, and NumPy and torch refuse to resize or swap what has one. */
#include "heap.h"

#define MAX_REFERENCES (1 << 30)

/* The object, if one of this type is alive at the address. Only the collector's types can be told from freed memory:
 * their neighbour in its list points back, or, if they are in none, their link is blank. */
static PyObject *find_alive(void *address, PyTypeObject *type) {
    struct {
        Link link;
        PyObject head;
    } copy;
    Link next;
    if (!address || !PyType_IS_GC(type) || !fetch(&copy, object_link(address), sizeof copy)) return NULL;
    if (copy.head.ob_type != type || Py_REFCNT(&copy.head) <= 0) return NULL;
    if (copy.link.next) return fetch(&next, link_next(&copy.link), sizeof next) && link_previous(&next) == object_link(address) ? address : NULL;
    bool may_be_untracked = type == &PyDict_Type || type == &PyTuple_Type || type == &PyFrame_Type;
    return may_be_untracked && !link_previous(&copy.link) && Py_REFCNT(&copy.head) < MAX_REFERENCES ? address : NULL;
}

PyObject *probe_pointer(PyObject *module, PyObject *object) { return Py_BuildValue("NO", PyLong_FromVoidPtr(object), Py_TYPE(object)); }

PyObject *probe_read(PyObject *module, PyObject *requests) {
    if (!PyList_CheckExact(requests)) return PyErr_Format(PyExc_TypeError, "expected a list of (address, type, reading)");
    int enabled = PyGC_Disable();
    Py_ssize_t count = PyList_GET_SIZE(requests);
    PyObject *results = PyList_New(count), *steps;
    /* All are found before any is read, so that faults are guarded against only once. */
    for (Py_ssize_t at = 0; results && at < count; at++) {
        unsigned long long address;
        PyTypeObject *type;
        if (PyArg_ParseTuple(PyList_GET_ITEM(requests, at), "KO!O!", &address, &PyType_Type, &type, &PyTuple_Type, &steps)) {
            PyObject *object = find_alive((void *)(uintptr_t)address, type);
            PyList_SET_ITEM(results, at, Py_NewRef(object ? object : Py_None));
        } else {
            Py_CLEAR(results);
        }
    }
    end_fetching();
    for (Py_ssize_t at = 0; results && at < count; at++) {
        if (PyList_GET_ITEM(results, at) == Py_None) continue;
        PyObject *readings = PyTuple_Pack(1, PyTuple_GET_ITEM(PyList_GET_ITEM(requests, at), 2));
        PyObject *result = readings ? take_readings(PyList_GET_ITEM(results, at), readings) : NULL;
        Py_XDECREF(readings);
        if (result) PyList_SetItem(results, at, result);
        else Py_CLEAR(results);
    }
    if (enabled) PyGC_Enable();
    return results;
}

/* ---- steps of readings ---- */

static int count_part(PyObject *part, void *count) {
    *(Py_ssize_t *)count += 1 + (PyDict_CheckExact(part) ? PyDict_GET_SIZE(part) : 0);
    return 0;
}

PyObject *probe_length(PyObject *module, PyObject *object) {
    Py_ssize_t count = 0;
    if (PyDict_Check(object)) count = PyDict_GET_SIZE(object);
    else if (PySet_Check(object)) count = PySet_GET_SIZE(object);
    else if (PyList_Check(object) || descends_from(Py_TYPE(object), "collections.deque")) count = Py_SIZE(object);
    else if (PyObject_IS_GC(object) && Py_TYPE(object)->tp_traverse) Py_TYPE(object)->tp_traverse(object, count_part, &count);
    return PyLong_FromSsize_t(count);
}

typedef struct {
    Reader reader;
    PyObject *name, *registries, *found, *in_table;
} Lookup;

/* Only the first is kept. */
static void look_in(Lookup *lookup, PyObject *table) {
    if (!lookup->in_table && table && PyDict_CheckExact(table)) lookup->in_table = PyDict_GetItem(table, lookup->name);
}

static bool is_called(Name name, PyObject *text) {
    return name.text ? PyUnicode_Compare(name.text, text) == 0 : name.literal && PyUnicode_CompareWithASCIIString(text, name.literal) == 0;
}

static void match(Reader *reader, PyObject *child, Name name) {
    Lookup *lookup = (Lookup *)reader;
    bool is_namespace = name.via == PLUMBING && PyDict_CheckExact(child);
    if (is_namespace) look_in(lookup, child);
    else if (!lookup->found && is_called(name, lookup->name)) lookup->found = name.via == LOCAL && PyCell_Check(child) ? PyCell_GET(child) : child;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(lookup->registries); at++) {
        PyObject *registry = PyTuple_GET_ITEM(lookup->registries, at);
        look_in(lookup, is_namespace ? PyDict_GetItem(child, registry) : is_called(name, registry) ? child : NULL);
    }
}

PyObject *probe_named(PyObject *module, PyObject *args) {
    Lookup lookup = {{match}};
    PyObject *holder;
    if (!PyArg_ParseTuple(args, "O!UO", &PyTuple_Type, &lookup.registries, &lookup.name, &holder)) return NULL;
    if (PyCell_Check(holder)) lookup.found = PyCell_GET(holder);
    else if (PyDict_Check(holder)) lookup.found = PyDict_GetItem(holder, lookup.name);
    if (!lookup.found && !PyDict_CheckExact(holder)) read_references(holder, &lookup.reader);
    return Py_NewRef(lookup.found ? lookup.found : lookup.in_table ? lookup.in_table : Py_None);
}

typedef struct {
    Reader reader;
    PyObject *list;
    bool failed;
} Parts;

static int list_part(PyObject *part, void *state) {
    Parts *parts = state;
    PyObject *pointer = parts->failed ? NULL : probe_pointer(NULL, part);
    parts->failed = !pointer || PyList_Append(parts->list, pointer) < 0;
    Py_XDECREF(pointer);
    return 0;
}

static void list_local(Reader *reader, PyObject *child, Name name) {
    if (PyCell_Check(child)) child = PyCell_GET(child);
    if (name.via == LOCAL && child) list_part(child, reader);
}

PyObject *probe_parts(PyObject *module, PyObject *object) {
    Parts parts = {{list_local}, PyList_New(0), false};
    if (parts.list && PyFrame_Check(object)) read_frame(frame_of(object), &parts.reader);
    else if (parts.list && PyObject_IS_GC(object) && Py_TYPE(object)->tp_traverse) Py_TYPE(object)->tp_traverse(object, list_part, &parts);
    if (parts.failed) Py_CLEAR(parts.list);
    return parts.list;
}

/* ---- frames ---- */

/* A running frame owns its frame object, which therefore lasts without another reference. */
PyObject *probe_running_frame(PyObject *module, PyObject *args) {
    PyObject *file, *name;
    if (!PyArg_ParseTuple(args, "UU", &file, &name)) return NULL;
    int enabled = PyGC_Disable();
    void *found = NULL;
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread && !found; thread = PyThreadState_Next(thread)) {
        PyFrameObject *frame = thread_frame(thread) ? PyThreadState_GetFrame(thread) : NULL;
        while (frame) {
            PyCodeObject *code = code_of(frame_of((PyObject *)frame));
            if (PyUnicode_Compare(code->co_filename, file) == 0 && PyUnicode_Compare(code->co_qualname, name) == 0) found = frame;
            Py_SETREF(frame, found ? NULL : PyFrame_GetBack(frame));
        }
    }
    if (enabled) PyGC_Enable();
    return PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(found);
}

static PyObject *module_name(PyObject *globals) {
    PyObject *name = find_by_name(globals, "__name__");
    return name && PyUnicode_CheckExact(name) ? Py_NewRef(name) : PyUnicode_FromString("");
}

static PyObject *stack_of(PyThreadState *thread) {
    PyObject *rows = PyList_New(0);
    bool was_seen = has_frame_object(thread_frame(thread));
    PyFrameObject *frame = rows ? PyThreadState_GetFrame(thread) : NULL;
    while (frame) {
        PyObject *globals = PyFrame_GetGlobals(frame);
        PyObject *row = Py_BuildValue("NiNN(NO)N", PyFrame_GetCode(frame), Py_MAX(0, PyFrame_GetLineNumber(frame)), module_name(globals),
                                      PyLong_FromVoidPtr(frame), PyLong_FromVoidPtr(globals), Py_TYPE(globals), PyBool_FromLong(was_seen));
        Py_DECREF(globals);
        if (!row || PyList_Append(rows, row) < 0) Py_CLEAR(rows);
        Py_XDECREF(row);
        was_seen = has_frame_object(caller_frame(frame_of((PyObject *)frame)));
        Py_SETREF(frame, rows ? PyFrame_GetBack(frame) : NULL);
    }
    return rows;
}

PyObject *probe_stacks(PyObject *module, PyObject *unused) {
    int enabled = PyGC_Disable(); /* a finalizer could let another thread run */
    PyObject *stacks = PyDict_New();
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; stacks && thread; thread = PyThreadState_Next(thread)) {
        if (!thread_frame(thread)) continue;
        PyObject *rows = stack_of(thread), *ident = rows ? PyLong_FromUnsignedLong(thread->thread_id) : NULL;
        if (!ident || PyErr_Occurred() || PyDict_SetItem(stacks, ident, rows) < 0) Py_CLEAR(stacks);
        Py_XDECREF(rows);
        Py_XDECREF(ident);
    }
    if (enabled) PyGC_Enable();
    return stacks;
}
