/* The way in for `letgo attach`: starts a thread of letgo's in a process that is under way.
 *
 * A debugger calls letgo_enter() on a thread that it has borrowed, and sys.remote_exec() on the main thread. So it
 * touches nothing of Python's. The new thread waits its turn for the GIL, and runs _launch/attach/arrival.py. */
#include "heap.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#define MAX_SOURCE_BYTES (1 << 16)

typedef struct {
    pid_t process; /* a forked child has none of the threads */
    char script[PATH_MAX], folder[PATH_MAX], source[MAX_SOURCE_BYTES];
} Visit;

static _Atomic(Visit *) waiting; /* for the GIL */
static PyObject *kept;           /* a dict, in which one visit leaves its modules for the next */

static void run(const Visit *visit) {
    if (!kept && !(kept = PyDict_New())) return;
    PyObject *code = Py_CompileString(visit->source, visit->script, Py_file_input);
    PyObject *names = code ? Py_BuildValue("{sOss}", "__builtins__", PyEval_GetBuiltins(), "__name__", "letgo_arrival") : NULL;
    PyObject *ran = names ? PyEval_EvalCode(code, names, names) : NULL;
    PyObject *arrive = ran ? PyDict_GetItemString(names, "arrive") : NULL;
    if (arrive) Py_XDECREF(PyObject_CallFunction(arrive, "yyO", visit->script, visit->folder, kept));
    Py_XDECREF(ran);
    Py_XDECREF(names);
    Py_XDECREF(code);
}

static void *on_new_thread(void *unused) {
    if (!Py_IsInitialized()) return NULL; /* it is exiting */
    PyGILState_STATE state = PyGILState_Ensure();
    Visit *visit = atomic_exchange(&waiting, NULL);
    if (visit && prepare_holds() == 0 && prepare_audit_screen() == 0) {
        begin_own_thread();
        run(visit);
        end_own_thread();
    }
    PyErr_Clear();
    free(visit);
    PyGILState_Release(state);
    return NULL;
}

static int start_thread(void) {
    sigset_t all, before; /* the program's signals must not go to the new thread */
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, on_new_thread, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? error : pthread_detach(thread);
}

static int read_source(Visit *visit) {
    FILE *file = fopen(visit->script, "re");
    if (!file) return errno;
    size_t size = fread(visit->source, 1, MAX_SOURCE_BYTES - 1, file);
    fclose(file);
    return size ? 0 : EIO;
}

/* Returns 0, or an error number. */
__attribute__((visibility("default"))) int letgo_enter(const char *script, const char *folder) {
    if (!Py_IsInitialized()) return ESHUTDOWN;
    if (strlen(script) >= PATH_MAX || strlen(folder) >= PATH_MAX) return ENAMETOOLONG;
    Visit *visit = calloc(1, sizeof *visit);
    if (!visit) return ENOMEM;
    visit->process = getpid();
    strcpy(visit->script, script);
    strcpy(visit->folder, folder);
    int error = read_source(visit);
    if (error) return free(visit), error;

    /* While native code keeps the GIL, attempts do not pile up: the thread that waits takes the newest. */
    Visit *earlier = atomic_exchange(&waiting, visit);
    bool has_thread = earlier && earlier->process == getpid();
    free(earlier);
    if (!has_thread && (error = start_thread())) free(atomic_exchange(&waiting, NULL));
    return error;
}

/* ---- the same for a script. This module has no state, and does not enter sys.modules. ---- */

static PyObject *enter(PyObject *module, PyObject *args) {
    const char *script, *folder;
    return PyArg_ParseTuple(args, "yy", &script, &folder) ? PyLong_FromLong(letgo_enter(script, folder)) : NULL;
}

PyMODINIT_FUNC PyInit_letgo_entry(void) {
    static PyMethodDef functions[] = {{"enter", enter, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "letgo_entry", .m_methods = functions};
    return PyModuleDef_Init(&definition);
}
