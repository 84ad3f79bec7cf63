/* letgo's threads, on which none of the program's code may run: no finalizer, callback, trace function or audit hook.
 *
 * Such a thread holds the collector off whenever it runs Python, and lets go only while it waits in here. */
#include "heap.h"

#include "internal/pycore_ceval.h"

static _Thread_local bool is_own;

bool is_own_thread(void) { return is_own; }

static void begin_work(void) {
    begin_hold();
    begin_audit_screen();
}

static void end_work(void) {
    end_audit_screen();
    end_hold();
}

/* ---- calls for whichever of the program's threads runs next ---- */

static PyObject *errands; /* a list, or NULL */

static int run_errands(void) {
    PyObject *taken = errands;
    int status = 0;
    errands = NULL;
    for (Py_ssize_t at = 0; taken && !status && at < PyList_GET_SIZE(taken); at++) {
        PyObject *result = PyObject_CallNoArgs(PyList_GET_ITEM(taken, at));
        status = result ? 0 : -1;
        Py_XDECREF(result);
    }
    Py_XDECREF(taken);
    return status;
}

#if PY_AT_LEAST(12)

static bool is_queued;

static int on_pending_call(void *unused) {
    is_queued = false;
    return is_own ? 0 : run_errands(); /* letgo's thread asks again when it next waits */
}

static void ask_other_threads(void) {
    if (!is_queued) is_queued = _PyEval_AddPendingCall(PyInterpreterState_Get(), on_pending_call, NULL, 0) == 0;
}

#else

/* Only the main thread runs pending calls on 3.11, so the others get a profile function for one event. */
static void swap_profilers(Py_tracefunc old, Py_tracefunc new) {
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        if (!thread->_initialized || thread->c_profilefunc != old) continue;
        thread->c_profilefunc = new;
        PyThreadState_EnterTracing(thread); /* the pair makes the interpreter notice */
        PyThreadState_LeaveTracing(thread);
    }
}

static int on_profile_event(PyObject *profiler, PyFrameObject *frame, int what, PyObject *argument) {
    swap_profilers(on_profile_event, NULL);
    return run_errands();
}

static void ask_other_threads(void) { swap_profilers(NULL, on_profile_event); }

#endif

PyObject *call_on_program_thread(PyObject *module, PyObject *callback) {
    if (!errands && !(errands = PyList_New(0))) return NULL;
    return PyList_Append(errands, callback) < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *drop(PyObject *module, PyObject *list) {
    if (!PyList_CheckExact(list)) return PyErr_Format(PyExc_TypeError, "drop() takes a list");
    bool has_last = false;
    for (Py_ssize_t at = 0; is_own && at < PyList_GET_SIZE(list); at++) {
        if (Py_REFCNT(PyList_GET_ITEM(list, at)) == 1) has_last = true;
        else PyList_SetItem(list, at, Py_NewRef(Py_None));
    }
    PyObject *clear = PyObject_GetAttrString(list, "clear");
    PyObject *result = !clear ? NULL : has_last ? call_on_program_thread(module, clear) : PyObject_CallNoArgs(clear);
    Py_XDECREF(clear);
    return result;
}

/* ---- the thread ---- */

void begin_own_thread(void) {
    is_own = true;
    PyThreadState_EnterTracing(PyThreadState_Get()); /* as inside a trace function, no events are sent */
    begin_work();
}

void end_own_thread(void) {
    PyErr_Clear(); /* sys.unraisablehook is the program's */
    end_work();
}

PyObject *run_own_thread(PyObject *module, PyObject *function) {
    begin_own_thread();
    Py_XDECREF(PyObject_CallNoArgs(function));
    end_own_thread();
    Py_RETURN_NONE;
}

/* ---- a wake-up call. Python's locks will not do: calling one makes a tuple, which can start a collection. ---- */

#define EVENT "letgo.event" /* a capsule of a lock, which is free while the event is set */

static void free_event(PyObject *capsule) { PyThread_free_lock(PyCapsule_GetPointer(capsule, EVENT)); }

PyObject *new_event(PyObject *module, PyObject *unused) {
    PyThread_type_lock lock = PyThread_allocate_lock();
    if (!lock) return PyErr_NoMemory();
    PyThread_acquire_lock(lock, NOWAIT_LOCK);
    PyObject *capsule = PyCapsule_New(lock, EVENT, free_event);
    if (!capsule) PyThread_free_lock(lock);
    return capsule;
}

PyObject *set_event(PyObject *module, PyObject *event) {
    PyThread_type_lock lock = PyCapsule_GetPointer(event, EVENT);
    if (!lock) return NULL;
    PyThread_acquire_lock(lock, NOWAIT_LOCK); /* it may be set already */
    PyThread_release_lock(lock);
    Py_RETURN_NONE;
}

PyObject *await_event(PyObject *module, PyObject *args) {
    PyObject *event;
    double seconds;
    if (!PyArg_ParseTuple(args, "Od", &event, &seconds)) return NULL;
    PyThread_type_lock lock = PyCapsule_GetPointer(event, EVENT);
    if (!lock) return NULL;
    if (errands) ask_other_threads();
    if (is_own) end_work();
    PyThreadState *thread = PyEval_SaveThread();
    PyLockStatus status = PyThread_acquire_lock_timed(lock, (PY_TIMEOUT_T)(Py_MAX(seconds, 0) * 1e6), 0);
    PyEval_RestoreThread(thread);
    if (is_own) begin_work();
    return PyBool_FromLong(status == PY_LOCK_ACQUIRED);
}
