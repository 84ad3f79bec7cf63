/* Reads of C++ objects for backends. Each is one call, so that no other Python thread runs in the middle of it. */
#include "heap.h"

static PyObject *words_at(const uintptr_t *address, Py_ssize_t count) {
    PyObject *words = PyTuple_New(address ? count : 0);
    for (Py_ssize_t at = 0; words && at < PyTuple_GET_SIZE(words); at++) {
        PyObject *word = PyLong_FromSize_t(address[at]);
        if (word) PyTuple_SET_ITEM(words, at, word);
        else Py_CLEAR(words);
    }
    return words;
}

PyObject *native_peek(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected an address and a number of words");
    const uintptr_t *address = PyLong_AsVoidPtr(args[0]);
    Py_ssize_t length = PyLong_AsSsize_t(args[1]);
    return PyErr_Occurred() ? NULL : words_at(address, length);
}

PyObject *native_blob_address(PyObject *module, PyObject *object) {
    if (!(PyBytes_CheckExact(object) || PyByteArray_CheckExact(object)) || !is_large(object)) return PyLong_FromLong(0);
    return PyLong_FromVoidPtr(PyBytes_CheckExact(object) ? PyBytes_AS_STRING(object) : PyByteArray_AS_STRING(object));
}

PyObject *native_pointees(PyObject *module, PyObject *vector) {
    const uintptr_t ***bounds = PyLong_AsVoidPtr(vector);
    PyObject *heads = PyErr_Occurred() ? NULL : PyList_New(0);
    for (const uintptr_t **item = heads ? bounds[0] : NULL; heads && item < bounds[1]; item++) {
        PyObject *words = words_at(*item, 2);
        if (!words || PyList_Append(heads, words) < 0) Py_CLEAR(heads);
        Py_XDECREF(words);
    }
    return heads;
}
