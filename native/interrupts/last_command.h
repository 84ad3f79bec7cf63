/* A command that runs as the process ends. Python's exit hooks come too early, and are not told the exit status. */
#include <spawn.h>
#include <sys/wait.h>

extern char **environ;

#define MAX_WORDS 14
static char *last_words[MAX_WORDS + 2];
static int last_count;
static _Atomic pid_t last_owner; /* a forked child inherits the exit hook */

static void run_last(int status) {
    if (!last_count || atomic_exchange(&last_owner, 0) != getpid()) return;
    char word[16];
    snprintf(word, sizeof word, "%d", status);
    last_words[last_count] = word;
    last_words[last_count + 1] = NULL;
    pid_t child;
    if (posix_spawn(&child, last_words[0], NULL, NULL, last_words, environ)) return;
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
}

#ifdef __GLIBC__
static void on_exit_status(int status, void *unused) { run_last(status & 0xff); }
#endif

static PyObject *set_last_command(PyObject *module, PyObject *words) {
    if (!PyList_Check(words) || PyList_GET_SIZE(words) > MAX_WORDS)
        return PyErr_Format(PyExc_ValueError, "expected a list of at most %d words", MAX_WORDS);
    while (last_count) free(last_words[--last_count]);
    last_owner = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(words); i++) {
        PyObject *encoded;
        if (!PyUnicode_FSConverter(PyList_GET_ITEM(words, i), &encoded)) return NULL;
        char *word = strdup(PyBytes_AS_STRING(encoded));
        Py_DECREF(encoded);
        if (!word) return PyErr_NoMemory();
        last_words[last_count++] = word;
    }
    last_owner = getpid();
#ifdef __GLIBC__
    if (last_count) on_exit(on_exit_status, NULL);
#endif
    Py_RETURN_NONE;
}

static PyObject *run_last_command(PyObject *module, PyObject *status) {
    long number = PyLong_AsLong(status);
    if (PyErr_Occurred()) return NULL;
    run_last(number);
    Py_RETURN_NONE;
}
