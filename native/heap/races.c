/* Reads pointers that other code may be clearing, but only while none is.

   torch frees an object before it resets the pointer to it, and lets other threads and finalizers run in between.
   Nothing in the object says so, but the frames do. */
#include "heap.h"

static bool has_name(PyObject *names, PyObject *name) {
    for (Py_ssize_t at = 0; PyUnicode_CheckExact(name) && at < PyTuple_GET_SIZE(names); at++) {
        PyObject *item = PyTuple_GET_ITEM(names, at);
        if (PyUnicode_CheckExact(item) && !PyUnicode_Compare(item, name)) return true;
    }
    return false;
}

static bool share_a_name(PyObject *names, PyObject *wanted) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(wanted); at++) {
        if (has_name(names, PyTuple_GET_ITEM(wanted, at))) return true;
    }
    return false;
}

static bool is_assigning(Frame *frame, PyObject *attributes) {
    if (!share_a_name(code_of(frame)->co_names, attributes)) return false;
    PyObject *name = assigned_attribute(frame);
    return name && has_name(attributes, name);
}

/* A frame does not show which C function it is calling, so this goes by the names in its code. */
static bool may_be_calling(Frame *frame, PyObject *attributes, PyObject *methods) {
    PyCodeObject *code = code_of(frame);
    if (share_a_name(code->co_names, methods)) return true;
    if (!share_a_name(code->co_consts, attributes)) return false;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(code->co_names); at++) {
        static const char *const setters[] = {"setattr", "delattr", "__setattr__", "__delattr__"};
        for (size_t which = 0; which < Py_ARRAY_LENGTH(setters); which++) {
            if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code->co_names, at), setters[which])) return true;
        }
    }
    return false;
}

static bool is_racing(PyObject *code, int allowed, PyObject *attributes, PyObject *methods) {
    int running = 0;
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        /* A frame may be freeing something if it is in C: at the top of another thread, or under a finalizer. */
        bool exposed = thread != PyThreadState_Get();
        for (Frame *frame = thread_frame(thread); frame; frame = caller_frame(frame)) {
            running += exposed && (PyObject *)code_of(frame) == code;
            if (exposed && may_be_calling(frame, attributes, methods)) return true;
            if (is_assigning(frame, attributes) || PyErr_Occurred()) return true;
            exposed = is_finalizer(frame);
            if (exposed && thread == PyThreadState_Get()) allowed = 0;
        }
    }
    return running > allowed;
}

PyObject *drain_unless_racing(PyObject *module, PyObject *args) {
    PyObject *iterator, *code, *attributes, *methods;
    int allowed;
    if (!PyArg_ParseTuple(args, "OOiO!O!", &iterator, &code, &allowed, &PyTuple_Type, &attributes, &PyTuple_Type, &methods)) {
        return NULL;
    }
    if (is_racing(code, allowed, attributes, methods)) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    int enabled = PyGC_Disable(); /* a collection would let other threads run */
    PyObject *items = PySequence_List(iterator);
    if (enabled) PyGC_Enable();
    return items;
}
