/* Python runs signal handlers in whatever code comes next, and discards the exceptions of a collector's callback or a
 * fork's hook. So a Ctrl-C during a collection would be lost in letgo's callback. It is raised afterwards instead. */
#include "interrupts.h"

#include <pthread.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

/* All of these are the main thread's. */
static PyObject *kind, *error, *traceback;
static pid_t raised_in; /* a child that is forked meanwhile has had no signal */
static int depth;
static bool is_queued;

static bool is_main_thread(void) {
#ifdef __linux__
    return syscall(SYS_gettid) == getpid();
#else
    return pthread_main_np();
#endif
}

static int raise_now(void *unused) {
    is_queued = false;
    if (depth || !kind) return 0; /* the callback that is running queues it again */
    PyErr_Restore(kind, error, traceback);
    kind = error = traceback = NULL;
    if (raised_in == getpid()) return -1;
    PyErr_Clear();
    return 0;
}

static void put_off_error(void) {
    if (kind) return PyErr_Clear();
    PyErr_Fetch(&kind, &error, &traceback);
    raised_in = getpid();
}

static PyObject *call(PyObject *callback, PyObject *const *arguments, Py_ssize_t count) {
    if (!is_main_thread()) return PyObject_Vectorcall(callback, arguments, (size_t)count, NULL);
    depth++;
    if (PyErr_CheckSignals() < 0) put_off_error(); /* first, so that the callback is not cut short */
    PyObject *result = PyObject_Vectorcall(callback, arguments, (size_t)count, NULL);
    if (!result) put_off_error();
    Py_XDECREF(result);
    if (!--depth && kind && !is_queued) is_queued = !Py_AddPendingCall(raise_now, NULL);
    Py_RETURN_NONE;
}

PyObject *raising_later(PyObject *module, PyObject *callback) {
    static PyMethodDef method = {"letgo_hook", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL};
    return PyCFunction_New(&method, callback);
}
