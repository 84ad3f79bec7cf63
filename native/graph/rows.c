/* Makes nodes and edges from columns, and sorts them into groups. */
#include "graph.h"

/* Nodes and edges hold only numbers and names, so the collector need never look at them or at a tuple of them. */
static PyObject *untracked(PyObject *tuple) {
    if (tuple) PyObject_GC_UnTrack(tuple);
    return tuple;
}

PyObject *graph_rows(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2 || !PyType_Check(args[0]) || !PyType_IsSubtype((PyTypeObject *)args[0], &PyTuple_Type) || !PyList_Check(args[1])) {
        return PyErr_Format(PyExc_TypeError, "expected a kind of tuple, and a list");
    }
    PyTypeObject *kind = (PyTypeObject *)args[0];
    PyObject *const *columns = args + 1;
    Py_ssize_t width = count - 1, length = PyList_GET_SIZE(columns[0]);
    for (Py_ssize_t column = 0; column < width; column++) {
        if (PyList_Check(columns[column]) && PyList_GET_SIZE(columns[column]) != length) {
            return PyErr_Format(PyExc_ValueError, "the columns differ in length");
        }
    }
    PyObject *rows = untracked(PyTuple_New(length));
    for (Py_ssize_t at = 0; rows && at < length; at++) {
        PyObject *row = untracked(kind->tp_alloc(kind, width));
        if (!row) {
            Py_DECREF(rows);
            return NULL;
        }
#if PY_VERSION_HEX >= 0x030E0000
        ((PyTupleObject *)row)->ob_hash = -1; /* not yet computed */
#endif
        for (Py_ssize_t column = 0; column < width; column++) {
            PyObject *values = columns[column];
            PyTuple_SET_ITEM(row, column, Py_NewRef(PyList_Check(values) ? PyList_GET_ITEM(values, at) : values));
        }
        PyTuple_SET_ITEM(rows, at, row);
    }
    return rows;
}

PyObject *graph_adjacency(PyObject *module, PyObject *args) {
    PyObject *nodes, *edges;
    int incoming;
    if (!PyArg_ParseTuple(args, "O!O!p", &PyTuple_Type, &nodes, &PyTuple_Type, &edges, &incoming)) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(nodes), edge_count = PyTuple_GET_SIZE(edges);
    Py_ssize_t *degrees = PyMem_Calloc(count + edge_count + 1, sizeof(Py_ssize_t));
    if (!degrees) return PyErr_NoMemory();
    Py_ssize_t *ends = degrees + count;
    PyObject *result = untracked(PyTuple_New(count));
    for (Py_ssize_t at = 0; result && at < edge_count; at++) {
        ends[at] = index_below(field(PyTuple_GET_ITEM(edges, at), incoming ? TARGET : SOURCE), count);
        if (ends[at] < 0) Py_CLEAR(result);
        else degrees[ends[at]]++;
    }
    for (Py_ssize_t at = 0; result && at < count; at++) {
        PyObject *own = untracked(PyTuple_New(degrees[at]));
        if (own) PyTuple_SET_ITEM(result, at, own);
        else Py_CLEAR(result);
    }
    for (Py_ssize_t at = edge_count; result && at--;) {
        PyTuple_SET_ITEM(PyTuple_GET_ITEM(result, ends[at]), --degrees[ends[at]], Py_NewRef(PyTuple_GET_ITEM(edges, at)));
    }
    PyMem_Free(degrees);
    return result;
}

typedef struct {
    PyObject *first, *members; /* a node, and a list of numbers that the result owns */
    long long size;            /* of the members since the result last had the total */
    Py_ssize_t place;          /* in the result */
} Group;

/* Adds the group's size to its [first node, members, total size] in the result. */
static bool settle(Group *group, PyObject *result) {
    if (!group->first) return true;
    PyObject *entry = PyList_GET_ITEM(result, group->place), *size = PyLong_FromLongLong(group->size);
    PyObject *total = size ? PyNumber_Add(PyList_GET_ITEM(entry, 2), size) : NULL;
    Py_XDECREF(size);
    group->size = 0;
    return total && PyList_SetItem(entry, 2, total) == 0;
}

/* Makes it the group of this node's label and flags, which `places` has if the result does. */
static bool turn_to(Group *group, PyObject *node, PyObject *places, PyObject *result) {
    PyObject *key = Py_BuildValue("NO", PyLong_FromVoidPtr(PyTuple_GET_ITEM(node, LABEL)), PyTuple_GET_ITEM(node, FLAGS));
    PyObject *end = key ? PyLong_FromSsize_t(PyList_GET_SIZE(result)) : NULL, *found = end ? PyDict_SetDefault(places, key, end) : NULL;
    Py_ssize_t place = found ? PyLong_AsSsize_t(found) : -1;
    Py_XDECREF(key);
    Py_XDECREF(end);
    if (place == PyList_GET_SIZE(result)) {
        PyObject *entry = Py_BuildValue("[O[]i]", node, 0);
        if (!entry || PyList_Append(result, entry) < 0) place = -1;
        Py_XDECREF(entry);
    }
    if (place >= 0) *group = (Group){node, PyList_GET_ITEM(PyList_GET_ITEM(result, place), 1), 0, place};
    return place >= 0;
}

static inline bool belongs(PyObject *node, const Group *group) {
    return group->first && PyTuple_GET_ITEM(group->first, LABEL) == PyTuple_GET_ITEM(node, LABEL) &&
           PyObject_RichCompareBool(PyTuple_GET_ITEM(group->first, FLAGS), PyTuple_GET_ITEM(node, FLAGS), Py_EQ) > 0;
}

PyObject *graph_alike(PyObject *module, PyObject *args) {
    PyObject *nodes, *chosen, *number;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &nodes, &chosen)) return NULL;
    PyObject *numbers = PyObject_GetIter(chosen), *places = numbers ? PyDict_New() : NULL, *result = places ? PyList_New(0) : NULL;
    Group recent[61] = {{NULL}};
    bool fine = result;
    while (fine && (number = PyIter_Next(numbers))) {
        PyObject *node = node_at(nodes, number);
        long long size = field(node, SIZE) ? PyLong_AsLongLong(PyTuple_GET_ITEM(node, SIZE)) : -1, total;
        if ((fine = size != -1 || !PyErr_Occurred())) {
            Group *group = &recent[(uintptr_t)PyTuple_GET_ITEM(node, LABEL) % Py_ARRAY_LENGTH(recent)];
            if (!belongs(node, group)) fine = settle(group, result) && turn_to(group, node, places, result);
            else if (__builtin_add_overflow(group->size, size, &total)) fine = settle(group, result);
            if ((fine = fine && PyList_Append(group->members, number) == 0)) group->size += size;
        }
        Py_DECREF(number);
    }
    for (size_t at = 0; at < Py_ARRAY_LENGTH(recent) && !PyErr_Occurred(); at++) settle(&recent[at], result);
    if (PyErr_Occurred()) Py_CLEAR(result);
    Py_XDECREF(places);
    Py_XDECREF(numbers);
    return result;
}
