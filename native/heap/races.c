/* Reads pointers that other code may be clearing, but only while none is.

   torch frees an object before it resets the pointer to it, and lets other threads and finalizers run in between.
   Nothing in the object says so, but the frames do. */
#include "heap.h"

#include "opcode.h"

#define LOADS_OF_A_CALL 6

typedef struct {
    uint8_t opcode, argument;
} Unit;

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

static bool mentions_a_setter(PyCodeObject *code) {
    static const char *const setters[] = {"setattr", "delattr", "__setattr__", "__delattr__"};
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(code->co_names); at++) {
        for (size_t which = 0; which < Py_ARRAY_LENGTH(setters); which++) {
            if (!PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code->co_names, at), setters[which])) return true;
        }
    }
    return false;
}

static size_t argument_at(const Unit *units, int at) {
    size_t number = units[at].argument;
    for (int shift = 8; at && units[--at].opcode == EXTENDED_ARG; shift += 8) number |= (size_t)units[at].argument << shift;
    return number;
}

static PyObject *loaded_attribute(PyCodeObject *code, const Unit *units, int at) {
#if PY_AT_LEAST(12)
    return units[at].opcode == LOAD_ATTR ? PyTuple_GET_ITEM(code->co_names, argument_at(units, at) >> 1) : Py_None;
#else
    bool loads = units[at].opcode == LOAD_ATTR || units[at].opcode == LOAD_METHOD;
    return loads ? PyTuple_GET_ITEM(code->co_names, argument_at(units, at)) : Py_None;
#endif
}

/* A frame does not show what it is calling, so that is taken from what it loaded last. */
static bool clears_at(PyCodeObject *code, const Unit *units, int at, PyObject *attributes, PyObject *methods) {
    if (units[at].opcode == STORE_ATTR || units[at].opcode == DELETE_ATTR) {
        return has_name(attributes, PyTuple_GET_ITEM(code->co_names, argument_at(units, at)));
    }
    for (int left = LOADS_OF_A_CALL; left && at-- && units[at].opcode != CALL && units[at].opcode != POP_TOP;) {
        if (has_name(methods, loaded_attribute(code, units, at))) return true;
        PyObject *constant = units[at].opcode == LOAD_CONST ? PyTuple_GET_ITEM(code->co_consts, argument_at(units, at)) : Py_None;
        if (has_name(attributes, constant) && mentions_a_setter(code)) return true;
        left -= units[at].opcode != CACHE;
    }
    return false;
}

/* Also true, with an exception, if memory is short. */
static bool is_clearing(Frame *frame, PyObject *attributes, PyObject *methods) {
    PyCodeObject *code = code_of(frame);
    bool named = share_a_name(code->co_names, attributes) || share_a_name(code->co_consts, attributes);
    if (!(named || share_a_name(code->co_names, methods)) || frame_instruction(frame) < 0) return false;
    PyObject *plain = PyCode_GetCode(code); /* neither specialised nor instrumented */
    bool clears = !plain || clears_at(code, (const Unit *)PyBytes_AS_STRING(plain), frame_instruction(frame), attributes, methods);
    Py_XDECREF(plain);
    return clears;
}

static bool is_racing(PyObject *code, int allowed, PyObject *attributes, PyObject *methods) {
    int running = 0;
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        /* This thread's own backward frees nothing while it waits for a hook, but does while it waits for a finalizer. */
        bool own = thread == PyThreadState_Get(), exposed = !own, runs = false;
        for (Frame *frame = thread_frame(thread); frame; frame = caller_frame(frame)) {
            if (is_clearing(frame, attributes, methods)) return true;
            runs |= exposed && (PyObject *)code_of(frame) == code;
            if (own && (exposed = is_finalizer(frame))) allowed = 0;
        }
        running += runs;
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
