/* Questions about live objects, for the tracer. The young list is in order of birth, which tells when each was made. */
#include "heap.h"

#define MAX_PATTERN 64
#define MATCH_STEPS 4096

typedef struct {
    Reader reader;
    PyObject *list;
    bool failed;
} Listing;

static void list_reference(Reader *reader, PyObject *child, Name name) {
    Listing *listing = (Listing *)reader;
    PyObject *entry = listing->failed ? NULL : Py_BuildValue("iNO", name.via, name_to_python(name), child);
    listing->failed = !entry || PyList_Append(listing->list, entry) < 0;
    Py_XDECREF(entry);
}

PyObject *live_references(PyObject *module, PyObject *object) {
    int enabled = PyGC_Disable();
    Listing listing = {{list_reference}, PyList_New(0), false};
    if (listing.list) read_references(object, &listing.reader);
    if (listing.failed) Py_CLEAR(listing.list);
    if (enabled) PyGC_Enable();
    return listing.list;
}

/* The tracked objects that `wanted` accepts. A tuple is never given out: another thread may be building it. */
static PyObject *gather(int oldest, Py_ssize_t limit, bool (*wanted)(PyObject *, void *), void *state) {
    int enabled = PyGC_Disable();
    Link *heads[GENERATIONS];
    PyObject *found = find_generations(heads) < 0 ? NULL : PyList_New(0);
    for (int age = YOUNG; found && age <= oldest; age++) {
        for (Link *link = link_previous(heads[age]); found && link != heads[age] && limit--; link = link_previous(link)) {
            PyObject *object = link_object(link);
            if (object == found || PyTuple_CheckExact(object) || !Py_REFCNT(object) || !wanted(object, state)) continue;
            if (PyList_Append(found, object) < 0) Py_CLEAR(found);
        }
    }
    if (enabled) PyGC_Enable();
    return found;
}

/* Puts a description in the place of each object, so that no thread runs while they are held. */
static PyObject *describe_each(PyObject *list, PyCFunction describe) {
    int enabled = PyGC_Disable();
    for (Py_ssize_t at = 0; list && at < PyList_GET_SIZE(list); at++) {
        PyObject *description = describe(NULL, PyList_GET_ITEM(list, at));
        if (description) PyList_SetItem(list, at, description);
        else Py_CLEAR(list);
    }
    if (enabled) PyGC_Enable();
    return list;
}

static bool is_listed(PyObject *object, void *index) { return index_get(index, object); }

PyObject *live_pointers_at(PyObject *module, PyObject *addresses) {
    if (!PyList_Check(addresses)) return PyErr_Format(PyExc_TypeError, "expected a list of addresses");
    Index index;
    bool fine = index_open(&index);
    for (Py_ssize_t at = 0; fine && at < PyList_GET_SIZE(addresses); at++) {
        fine = index_set(&index, PyLong_AsVoidPtr(PyList_GET_ITEM(addresses, at)), 1);
    }
    PyObject *found = PyErr_Occurred() ? NULL : fine ? gather(PERMANENT, -1, is_listed, &index) : PyErr_NoMemory();
    index_close(&index);
    return describe_each(found, probe_pointer);
}

static bool is_exactly(PyObject *object, void *type) { return Py_IS_TYPE(object, type); }

static PyObject *code_in(PyObject *module, PyObject *function) { return Py_NewRef(PyFunction_GET_CODE(function)); }

PyObject *live_codes(PyObject *module, PyObject *unused) { return describe_each(gather(PERMANENT, -1, is_exactly, &PyFunction_Type), code_in); }

/* By name, since a class may be made anew in each call. */
static bool is_named(PyObject *object, const char *name) {
    const char *full = Py_TYPE(object)->tp_name, *dot = strrchr(full, '.');
    size_t known = strcspn(name, "*#"); /* the rest was data, which a capture does not have */
    if (name[known] && !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE)) return false;
    return strncmp(dot ? dot + 1 : full, name, known + !name[known]) == 0;
}

typedef struct {
    const char *names[MAX_PATTERN];
    int length, closed, depth, steps;
    PyObject *start;
} Pattern;

/* Recursion is bounded by MAX_PATTERN. */
static int follow(PyObject *object, void *state) {
    Pattern *pattern = state;
    if (--pattern->steps < 0) return -1;
    if (pattern->depth == pattern->length) return object == pattern->start;
    if (!is_named(object, pattern->names[pattern->depth])) return 0;
    if (pattern->depth + 1 == pattern->length && !pattern->closed) return 1;
    if (!PyObject_IS_GC(object) || !Py_TYPE(object)->tp_traverse) return 0;
    if (!object_link(object)->next && !PyTuple_CheckExact(object) && !PyDict_CheckExact(object)) return 0;
    pattern->depth++;
    int found = Py_TYPE(object)->tp_traverse(object, follow, pattern);
    pattern->depth--;
    return found;
}

static bool starts_pattern(PyObject *object, void *state) {
    Pattern *pattern = state;
    pattern->start = object, pattern->depth = 0, pattern->steps = MATCH_STEPS;
    return follow(object, pattern) == 1;
}

PyObject *live_young(PyObject *module, PyObject *args) {
    PyObject *names;
    Pattern pattern;
    Py_ssize_t window;
    if (!PyArg_ParseTuple(args, "O!pn", &PyTuple_Type, &names, &pattern.closed, &window)) return NULL;
    if (!Py_SIZE(names) || Py_SIZE(names) > MAX_PATTERN) return PyList_New(0);
    for (pattern.length = 0; pattern.length < Py_SIZE(names); pattern.length++) {
        if (!(pattern.names[pattern.length] = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, pattern.length)))) return NULL;
    }
    return describe_each(gather(YOUNG, window, starts_pattern, &pattern), probe_pointer);
}

PyObject *live_newborn(PyObject *module, PyObject *args) {
    PyTypeObject *mark_type, *type;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &mark_type, &PyType_Type, &type)) return NULL;
    int enabled = PyGC_Disable();
    Link *heads[GENERATIONS];
    PyObject *found = find_generations(heads) < 0 ? NULL : PyList_New(0);
    for (Link *link = found ? link_previous(heads[YOUNG]) : NULL; found && link != heads[YOUNG]; link = link_previous(link)) {
        PyObject *object = link_object(link);
        if (Py_IS_TYPE(object, mark_type)) break;
        if (object == found || PyTuple_CheckExact(object) || !Py_REFCNT(object) || !PyObject_TypeCheck(object, type)) continue;
        if (PyList_Append(found, object) < 0) Py_CLEAR(found);
    }
    if (enabled) PyGC_Enable();
    return found;
}

PyObject *live_newborn_pointers(PyObject *module, PyObject *args) { return describe_each(live_newborn(module, args), probe_pointer); }

typedef struct {
    Reader reader;
    Index index; /* address to 1 + the references to it that are still unexplained */
} Strays;

static int explain(PyObject *child, void *state) {
    Index *index = &((Strays *)state)->index;
    uint32_t left = child && PyType_IS_GC(Py_TYPE(child)) ? index_get(index, child) : 0;
    if (left > 1) index_set(index, child, left - 1);
    return 0;
}

static void explain_local(Reader *reader, PyObject *child, Name name) { explain(child, reader); }

/* {address: references} for young objects of this type that something besides young objects and frames refers to. */
PyObject *live_strays(PyObject *module, PyObject *type_name) {
    const char *name = PyUnicode_AsUTF8(type_name);
    Strays strays = {{explain_local}, {0}};
    if (!name) return NULL;
    int enabled = PyGC_Disable();
    Link *heads[GENERATIONS], *link;
    PyObject *counts = find_generations(heads) < 0 ? NULL : index_open(&strays.index) ? PyDict_New() : PyErr_NoMemory();
    if (counts) {
        for (link = link_next(heads[YOUNG]); link != heads[YOUNG]; link = link_next(link)) {
            PyObject *object = link_object(link);
            if (object != counts && is_named(object, name)) index_set(&strays.index, object, (uint32_t)Py_REFCNT(object) + 1);
        }
        for (link = link_next(heads[YOUNG]); strays.index.count && link != heads[YOUNG]; link = link_next(link)) {
            Py_TYPE(link_object(link))->tp_traverse(link_object(link), explain, &strays);
        }
        PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
        for (; thread; thread = PyThreadState_Next(thread)) {
            for (Frame *frame = thread_frame(thread); frame; frame = caller_frame(frame)) read_frame(frame, &strays.reader);
        }
        for (link = link_next(heads[YOUNG]); counts && link != heads[YOUNG]; link = link_next(link)) {
            uint32_t left = index_get(&strays.index, link_object(link));
            if (left <= 1) continue;
            PyObject *address = PyLong_FromVoidPtr(link_object(link)), *count = PyLong_FromUnsignedLong(left - 1);
            if (!address || !count || PyDict_SetItem(counts, address, count) < 0) Py_CLEAR(counts);
            Py_XDECREF(address);
            Py_XDECREF(count);
        }
    }
    index_close(&strays.index);
    if (enabled) PyGC_Enable();
    return counts;
}
