/* Stops the program's threads while letgo takes a last capture. Without letgo they would have ended by then. */
#include "interrupts.h"

#include <stdatomic.h>
#include <unistd.h>

#define POLL_MICROSECONDS 10000

static _Atomic pid_t parked_in; /* 0 while threads may run */
static unsigned long spared;

static int on_profile_event(PyObject *unused, PyFrameObject *frame, int what, PyObject *argument) {
    if (parked_in != getpid() || PyThread_get_thread_ident() == spared) return 0;
    PyThreadState *thread = PyEval_SaveThread();
    while (parked_in) usleep(POLL_MICROSECONDS);
    PyEval_RestoreThread(thread);
    return 0;
}

/* Each stops at its next call or return. letgo's own threads get no such events. */
PyObject *park_other_threads(PyObject *module, PyObject *unused) {
    spared = PyThread_get_thread_ident();
    parked_in = getpid();
#if PY_VERSION_HEX >= 0x030C0000
    PyEval_SetProfileAllThreads(on_profile_event, NULL);
#else
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        if (!thread->_initialized || thread->c_profilefunc || thread->thread_id == spared) continue;
        thread->c_profilefunc = on_profile_event;
        PyThreadState_EnterTracing(thread); /* the pair makes the interpreter notice */
        PyThreadState_LeaveTracing(thread);
    }
#endif
    Py_RETURN_NONE;
}

PyObject *unpark_threads(PyObject *module, PyObject *unused) {
    parked_in = 0;
    Py_RETURN_NONE;
}
