/* letgo._capture._interrupts. The functions are documented in _interrupts.pyi.
 *
 * A handler in Python would show in signal.getsignal(), and would never run while the main thread hangs in C, so that
 * SIGTERM could no longer end the job. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

static atomic_bool arrived[NSIG];
static pid_t owner; /* a forked child inherits the handler, but not the thread that answers it */
static int grace_seconds;

static void on_signal(int number);

static bool is_handled_by(int number, void (*handler)(int)) {
    struct sigaction now;
    return !sigaction(number, NULL, &now) && now.sa_handler == handler;
}

static void die_by(int number) {
    signal(number, SIG_DFL);
    kill(getpid(), number);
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
    PyEval_SaveThread();
    for (;;) pause();
    return 0;
}

static void on_signal(int number) {
    int saved = errno;
    if (!is_handled_by(number, on_signal)) {
        /* A later handler is calling the one that it replaced, which would have been none. */
    } else if (getpid() != owner) {
        die_by(number);
    } else if (number != SIGTERM) {
        arrived[number] = true;
    } else if (raise_later(number, grace_seconds)) {
        signal(number, SIG_DFL);
        arrived[number] = true;
        Py_AddPendingCall(stand_still, NULL); /* it takes a lock; should that hang, the timer still ends the process */
    } else {
        die_by(number);
    }
    errno = saved;
}

static bool is_signal(long number) {
    if (number > 0 && number < NSIG) return true;
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "no such signal");
    return false;
}

static PyObject *catch_signal(PyObject *module, PyObject *args) {
    int number;
    if (!PyArg_ParseTuple(args, "ii", &number, &grace_seconds) || !is_signal(number)) return NULL;
    owner = getpid();
    arrived[number] = false;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    if (is_handled_by(number, SIG_DFL)) sigaction(number, &action, NULL);
    Py_RETURN_NONE;
}

static PyObject *release_signal(PyObject *module, PyObject *argument) {
    long number = PyLong_AsLong(argument);
    if (!is_signal(number)) return NULL;
    if (is_handled_by((int)number, on_signal)) signal((int)number, SIG_DFL);
    Py_RETURN_NONE;
}

static PyObject *take_signal(PyObject *module, PyObject *argument) {
    long number = PyLong_AsLong(argument);
    return is_signal(number) ? PyBool_FromLong(atomic_exchange(&arrived[number], false)) : NULL;
}

static int call_pending(void *callback) {
    PyObject *result = PyObject_CallNoArgs(callback);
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
    {"catch_signal", catch_signal, METH_VARARGS, NULL},
    {"release_signal", release_signal, METH_O, NULL},
    {"take_signal", take_signal, METH_O, NULL},
    {"call_soon", call_soon, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__interrupts(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_interrupts", .m_size = -1, .m_methods = functions};
    return PyModule_Create(&definition);
}
