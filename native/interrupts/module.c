/* letgo._capture._interrupts. The functions are documented in _interrupts.pyi.
 *
 * A handler in Python would show in signal.getsignal(), and would never run while the main thread hangs in C, so that
 * SIGTERM could no longer end the job. */
#include "interrupts.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "last_command.h"

static _Atomic pid_t doomed; /* the process that got SIGTERM, which a child that it forks is not */
static pid_t owner;          /* a forked child inherits the handler, but not the thread that answers it */
static int grace_seconds;

static bool is_handled_by(void (*handler)(int)) {
    struct sigaction now;
    return !sigaction(SIGTERM, NULL, &now) && now.sa_handler == handler;
}

static void die(void) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGTERM);
    signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(SIGTERM);
}

/* Raw calls, since older C libraries keep these in librt and allocate in them. */
static bool raise_later(int number, int seconds) {
#ifdef __linux__
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
    struct itimerspec when = {.it_value = {seconds, 0}};
    int timer;
    return !syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) && !syscall(SYS_timer_settime, timer, 0, &when, NULL);
#else
    return false;
#endif
}

/* Without letgo the program would be dead by now, so it must not go on. */
static int stand_still(void *unused) {
    Py_XDECREF(park_other_threads(NULL, NULL));
    PyEval_SaveThread();
    for (;;) pause();
    return 0;
}

/* Crash reporters such as faulthandler put this handler back, raise the signal, and then install their own again. So
 * the default action may be gone by the end of the grace period, and only SIGKILL is sure. */
static void on_sigterm(int number) {
    int saved = errno;
    if (!is_handled_by(on_sigterm)) {
        /* A later handler is calling the one that it replaced, which would have been none. */
    } else if (getpid() == owner && doomed != owner && raise_later(SIGTERM, grace_seconds)) {
        raise_later(SIGKILL, grace_seconds + 1);
        signal(SIGTERM, SIG_DFL);
        doomed = owner;
        Py_AddPendingCall(stand_still, NULL); /* it takes a lock; should that hang, the timer still ends the process */
    } else {
        die();
    }
    errno = saved;
}

static PyObject *catch_sigterm(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "i", &grace_seconds)) return NULL;
    owner = getpid();
    struct sigaction action = {.sa_handler = on_sigterm, .sa_flags = SA_RESTART | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    if (is_handled_by(SIG_DFL)) sigaction(SIGTERM, &action, NULL);
    Py_RETURN_NONE;
}

static PyObject *release_sigterm(PyObject *module, PyObject *unused) {
    if (is_handled_by(on_sigterm)) signal(SIGTERM, SIG_DFL);
    Py_RETURN_NONE;
}

static PyObject *got_sigterm(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(doomed == getpid());
}

static PyObject *die_of_sigterm(PyObject *module, PyObject *unused) {
    run_last(-SIGTERM);
    die();
    Py_RETURN_NONE;
}

/* Trace events are off meanwhile. With them, 3.11 loops for ever at a function's start if another call is queued. */
static int call_pending(void *callback) {
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_CallNoArgs(callback);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    Py_DECREF(callback);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *call_soon(PyObject *module, PyObject *callback) {
    bool queued = !Py_AddPendingCall(call_pending, Py_NewRef(callback));
    if (!queued) Py_DECREF(callback);
    return PyBool_FromLong(queued);
}

static PyMethodDef functions[] = {
    {"catch_sigterm", catch_sigterm, METH_VARARGS, NULL},
    {"release_sigterm", release_sigterm, METH_NOARGS, NULL},
    {"got_sigterm", got_sigterm, METH_NOARGS, NULL},
    {"die_of_sigterm", die_of_sigterm, METH_NOARGS, NULL},
    {"set_last_command", set_last_command, METH_O, NULL},
    {"run_last_command", run_last_command, METH_O, NULL},
    {"call_soon", call_soon, METH_O, NULL},
    {"raising_later", raising_later, METH_O, NULL},
    {"park_other_threads", park_other_threads, METH_NOARGS, NULL},
    {"unpark_threads", unpark_threads, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__interrupts(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_interrupts", .m_size = -1, .m_methods = functions};
    return PyModule_Create(&definition);
}
