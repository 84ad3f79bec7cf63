/* Calls Python back after a new peak. An allocator's hook cannot: the call waits for a point between two bytecodes. */
#include "lifetimes.h"

#include <sys/syscall.h>
#include <unistd.h>

static PyObject *callback;
static unsigned due;
static bool queued;

void set_alarm(PyObject *function) {
    Py_XSETREF(callback, Py_XNewRef(function));
    due = 0;
}

static int ring(void) {
    if (!callback || !recording() || in_backward() || thread.operator) return 0; /* it stays due */
    unsigned reasons = __atomic_exchange_n(&due, 0, __ATOMIC_RELAXED);
    if (!reasons) return 0;
    PyObject *function = Py_NewRef(callback);
    thread.muted++;
    PyObject *result = PyObject_CallFunction(function, "I", reasons);
    thread.muted--;
    Py_DECREF(function);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int on_pending_call(void *unused) {
    queued = false;
    PyThreadState_EnterTracing(PyThreadState_Get()); /* as in call_pending() of native/interrupts */
    int status = ring();
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return status;
}

static int on_profile_event(PyObject *unused, PyFrameObject *frame, int what, PyObject *argument) {
    if (what == PyTrace_C_EXCEPTION) return 0;
    PyEval_SetProfile(NULL, NULL);
    return ring();
}

/* Python makes pending calls on the main thread only. Any other gets a profile function for one event. */
void deliver_alarm(bool may_take_gil) {
    if (!due || in_backward()) return;
    if (syscall(SYS_gettid) == getpid()) {
        if (!queued) queued = !Py_AddPendingCall(on_pending_call, NULL);
        return;
    }
    PyThreadState *state = may_take_gil ? PyGILState_GetThisThreadState() : NULL;
    if (!state || state->c_profilefunc) return;
    PyGILState_STATE held = PyGILState_Ensure();
    if (!PyErr_Occurred()) PyEval_SetProfile(on_profile_event, NULL);
    PyGILState_Release(held);
}

void raise_alarm(unsigned reasons) {
    __atomic_or_fetch(&due, reasons, __ATOMIC_RELAXED);
    deliver_alarm(false);
}
