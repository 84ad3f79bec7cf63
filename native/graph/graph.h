/* The loops that run once for each node or edge of a Graph. They work on the tuples of letgo/_model/graph.py.
 * A graph may come from a file, so every type and index is checked. */
#ifndef LETGO_GRAPH_H
#define LETGO_GRAPH_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

enum { LABEL, ADDRESS, REFCOUNT, EXCESS, FLAGS, SIZE, BOUND }; /* the fields of a Node */
enum { SOURCE, TARGET, VIA };                                  /* the first fields of an Edge */

/* These return borrowed references. NULL, or -1, comes with an exception, and passes through the others. */

static inline PyObject *field(PyObject *row, Py_ssize_t which) {
    if (!row) return NULL;
    if (PyTuple_Check(row) && which < PyTuple_GET_SIZE(row)) return PyTuple_GET_ITEM(row, which);
    return PyErr_Format(PyExc_TypeError, "expected a Node or an Edge");
}

static inline Py_ssize_t index_below(PyObject *number, Py_ssize_t count) {
    Py_ssize_t at = number ? PyLong_AsSsize_t(number) : -1;
    if (at >= 0 && at < count) return at;
    if (!PyErr_Occurred()) PyErr_Format(PyExc_IndexError, "there is no node %zd", at);
    return -1;
}

static inline PyObject *node_at(PyObject *nodes, PyObject *number) {
    Py_ssize_t at = index_below(number, PyTuple_GET_SIZE(nodes));
    return at < 0 ? NULL : PyTuple_GET_ITEM(nodes, at);
}

static inline PyObject *edges_at(PyObject *adjacency, PyObject *number) {
    PyObject *edges = node_at(adjacency, number);
    return !edges || PyTuple_Check(edges) ? edges : PyErr_Format(PyExc_TypeError, "expected a tuple of edges");
}

/* ---- rows.c: making and grouping ---- */

PyObject *graph_rows(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *graph_adjacency(PyObject *module, PyObject *args);
PyObject *graph_alike(PyObject *module, PyObject *args);

/* ---- walks.c: following edges ---- */

PyObject *graph_spread(PyObject *module, PyObject *args);
PyObject *graph_beneath(PyObject *module, PyObject *args);
PyObject *graph_freed_by(PyObject *module, PyObject *args);

#endif
