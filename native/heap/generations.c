/* Finds the heads of the collector's lists, the permanent one included, which gc.get_objects() leaves out. */
#include "heap.h"

typedef struct {
    Link head;
    int threshold, count;
} Generation;

/* The interpreter's state moves between patch releases, so start from a new object, which links to the young head.
 * The caller has turned the collector off. */
int find_generations(Link *heads[GENERATIONS]) {
    PyObject *probe = PyList_New(0);
    if (!probe) return -1;
    Generation *young = (Generation *)link_next(object_link(probe));
    Py_DECREF(probe);
    for (int age = YOUNG; age <= OLD; age++) heads[age] = &young[age].head;
    /* Up to 3.13, a pointer to the young head lies before the permanent generation. */
    void **after = (void **)&young[OLD + 1];
    heads[PERMANENT] = (Link *)(*after == young ? after + 1 : after);
    for (int age = YOUNG; age < GENERATIONS; age++) {
        if (!heads[age]->next || link_previous(link_next(heads[age])) != heads[age]) {
            PyErr_SetString(PyExc_RuntimeError, "this Python's collector is not laid out as letgo expects");
            return -1;
        }
    }
    return 0;
}

/* Moves the middle generation to the front of the young one. Says whether this collector has such generations. */
PyObject *keep_young(PyObject *module, PyObject *unused) {
#if PY_AT_LEAST(14)
    Py_RETURN_FALSE;
#else
    Link *heads[GENERATIONS];
    int enabled = PyGC_Disable(), status = find_generations(heads);
    if (enabled) PyGC_Enable();
    if (status < 0) return NULL;
    Link *young = heads[YOUNG], *middle = heads[MIDDLE];
    if (link_next(middle) != middle) {
        Link *first = link_next(middle), *last = link_previous(middle), *rest = link_next(young);
        young->next = (uintptr_t)first;
        first->previous = (first->previous & 3) | (uintptr_t)young;
        last->next = (uintptr_t)rest;
        rest->previous = (rest->previous & 3) | (uintptr_t)last;
        middle->next = middle->previous = (uintptr_t)middle;
    }
    Py_RETURN_TRUE;
#endif
}
