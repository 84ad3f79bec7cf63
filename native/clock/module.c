/* letgo._model._clock. The functions are documented in _clock.pyi. */
#include <Python.h>
#include <time.h>

static PyObject *read_clock(clockid_t clock) {
    struct timespec now;
    if (clock_gettime(clock, &now)) return PyErr_SetFromErrno(PyExc_OSError);
    return PyFloat_FromDouble((double)now.tv_sec + (double)now.tv_nsec * 1e-9);
}

static PyObject *monotonic(PyObject *module, PyObject *unused) { return read_clock(CLOCK_MONOTONIC); }
static PyObject *thread_time(PyObject *module, PyObject *unused) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
static PyObject *wall_time(PyObject *module, PyObject *unused) { return read_clock(CLOCK_REALTIME); }

static PyMethodDef functions[] = {
    {"monotonic", monotonic, METH_NOARGS, NULL},
    {"thread_time", thread_time, METH_NOARGS, NULL},
    {"time", wall_time, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__clock(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_clock", .m_size = -1, .m_methods = functions};
    return PyModule_Create(&definition);
}
