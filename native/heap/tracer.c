/* Line events on Python 3.11, which has no sys.monitoring. Each thread's trace function is wrapped, not replaced,
 * so coverage.py and debuggers keep their events and sys.gettrace() its answer. */
#include "heap.h"

#if PY_AT_LEAST(12)

PyObject *set_tracer(PyObject *module, PyObject *callback) {
    return PyErr_Format(PyExc_NotImplementedError, "use sys.monitoring");
}

#else

#define MAX_THREADS 1024

static PyObject *listener;
static struct {
    uint64_t thread;
    Py_tracefunc function;
} wrapped[MAX_THREADS];
static int wrapped_count;

static int on_event(PyObject *, PyFrameObject *, int, PyObject *);

static int find_thread(PyThreadState *thread) {
    int at = 0;
    while (at < wrapped_count && wrapped[at].thread != thread->id) at++;
    return at;
}

static void install(PyThreadState *thread, Py_tracefunc function) {
    thread->c_tracefunc = function;
    PyThreadState_EnterTracing(thread); /* the pair makes the interpreter notice */
    PyThreadState_LeaveTracing(thread);
}

static void wrap(PyThreadState *thread) {
    if (!thread->_initialized) return; /* a native thread is in the list before it is set up */
    int at = find_thread(thread);
    if (thread->c_tracefunc == on_event || at == MAX_THREADS) return;
    if (at == wrapped_count) wrapped_count++;
    wrapped[at].thread = thread->id;
    wrapped[at].function = thread->c_tracefunc;
    install(thread, on_event);
}

static int on_event(PyObject *tracer, PyFrameObject *frame, int what, PyObject *argument) {
    PyThreadState *thread = PyThreadState_Get();
    if (listener && (what == PyTrace_CALL || what == PyTrace_LINE || what == PyTrace_RETURN)) {
        wrap(PyInterpreterState_ThreadHead(thread->interp)); /* the newest thread */
        PyObject *callback = Py_NewRef(listener);
        PyObject *result = PyObject_CallFunction(callback, "Oi", frame, what);
        Py_DECREF(callback);
        if (!result) return -1;
        Py_DECREF(result);
    }
    int at = find_thread(thread);
    Py_tracefunc inner = at < wrapped_count ? wrapped[at].function : NULL;
    int status = inner ? inner(tracer, frame, what, argument) : 0;
    if (listener) wrap(thread); /* the inner function may have installed itself again */
    return status;
}

PyObject *set_tracer(PyObject *module, PyObject *callback) {
    if (callback != Py_None && !listener) wrapped_count = 0;
    Py_XSETREF(listener, callback == Py_None ? NULL : Py_NewRef(callback));
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        if (listener) wrap(thread);
        else if (thread->c_tracefunc == on_event) install(thread, wrapped[find_thread(thread)].function);
    }
    Py_RETURN_NONE;
}

#endif
