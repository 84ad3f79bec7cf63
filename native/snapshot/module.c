/* The functions are documented in _reader.pyi. */
#include "snapshot.h"

static PyObject *load(PyObject *module, PyObject *args) {
    static const unsigned char nothing[1];
    Reader reader = {.next = nothing, .end = nothing};
    if (!PyArg_ParseTuple(args, "OO", &reader.stream, &reader.on_global)) return NULL;
    PyObject *data = unpickle(&reader);
    close_reader(&reader);
    return data;
}

static PyMethodDef functions[] = {{"load", load, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

PyMODINIT_FUNC PyInit__reader(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_size = -1, .m_methods = functions};
    PyObject *module = prepare_records() < 0 ? NULL : PyModule_Create(&definition);
    if (module && PyModule_AddType(module, event_type) < 0) Py_CLEAR(module);
    return module;
}
