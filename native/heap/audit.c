/* Keeps the hooks of sys.addaudithook(), which are the program's code, off letgo's threads. Hooks in C see everything.
 *
 * The interpreter iterates over its list of hooks at each event, so it is given a list that is empty to those threads. */
#include "heap.h"

#include "internal/pycore_interp.h"

static int screens; /* letgo's threads that are running Python */

static PyObject *iterate(PyObject *hooks) {
    if (!is_own_thread()) return PyList_Type.tp_iter(hooks);
    PyObject *none = PyTuple_New(0), *iterator = none ? PyObject_GetIter(none) : NULL;
    Py_XDECREF(none);
    return iterator;
}

static PyTypeObject Hooks = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "letgo.audit_hooks",
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_iter = iterate,
};

int prepare_audit_screen(void) {
    Hooks.tp_base = &PyList_Type;
    return PyType_Ready(&Hooks);
}

/* There is a list even with no hooks, since the program may add its first meanwhile. */
void begin_audit_screen(void) {
    PyObject **hooks = &PyInterpreterState_Get()->audit_hooks;
    screens++;
    if (*hooks && Py_IS_TYPE(*hooks, &Hooks)) return;
    PyObject *screened = PyType_GenericAlloc(&Hooks, 0);
    if (screened && (!*hooks || PyList_SetSlice(screened, 0, 0, *hooks) == 0)) {
        PyObject_GC_UnTrack(screened);
        Py_XSETREF(*hooks, screened);
    } else {
        Py_XDECREF(screened);
        PyErr_Clear();
    }
}

/* An empty list would still have every event's arguments built. */
void end_audit_screen(void) {
    PyObject **hooks = &PyInterpreterState_Get()->audit_hooks;
    if (!--screens && *hooks && !PyList_GET_SIZE(*hooks)) Py_CLEAR(*hooks);
}
