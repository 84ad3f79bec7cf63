/* Finds the heads of the collector's lists, the permanent one included, which gc.get_objects() leaves out. */
#include "heap.h"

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

void move_to_front(Link *from, Link *to) {
    if (link_next(from) == from) return;
    Link *first = link_next(from), *last = link_previous(from), *rest = link_next(to);
    to->next = (to->next & 3) | (uintptr_t)first;
    first->previous = (first->previous & 3) | (uintptr_t)to;
    last->next = (last->next & 3) | (uintptr_t)rest;
    rest->previous = (rest->previous & 3) | (uintptr_t)last;
    from->next = from->previous = (uintptr_t)from;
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
    move_to_front(heads[MIDDLE], heads[YOUNG]);
    Py_RETURN_TRUE;
#endif
}
