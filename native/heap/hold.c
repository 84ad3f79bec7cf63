/* Holds automatic collection off without touching the collector's settings, which are the program's.
 *
 * A collection starts when a generation's count passes its threshold, so a hold moves the counts far below zero. */
#include "heap.h"

#include <pthread.h>

#include "internal/pycore_interp.h"

#define HELD_COUNT (-2000000000)

/* 3.12 lets any thread run a collection that another has scheduled, of whichever generation is due. */
#define LAST_HELD (PY_MINOR_VERSION == 12 ? OLD : YOUNG)

static Generation *generations;
static PyObject *callbacks, *callback; /* gc.callbacks, and the entry that is in it during a hold */
static int holds, true_counts[OLD + 1];
static _Thread_local int thread_holds;
static Link hidden[OLD + 1];

static bool is_armed(void) { return generations[YOUNG].count < 0; }

static void arm(void) {
    for (int age = YOUNG; age <= LAST_HELD; age++) {
        if (generations[age].count < 0) continue;
        true_counts[age] = generations[age].count;
        generations[age].count = HELD_COUNT;
    }
}

static int count_young(int limit) {
    Link *head = &generations[YOUNG].head;
    int count = 0;
    for (Link *link = link_previous(head); link != head && count < limit; link = link_previous(link)) count++;
    return count;
}

static void disarm(void) {
    /* A negative count is not lowered when an object is freed. After many allocations, count the survivors. */
    int threshold = generations[YOUNG].threshold;
    if (is_armed() && generations[YOUNG].count - HELD_COUNT > threshold) {
        int survivors = count_young(threshold + 1);
        true_counts[YOUNG] = Py_MAX(true_counts[YOUNG], survivors);
    }
    for (int age = YOUNG; age <= LAST_HELD; age++) {
        if (generations[age].count < 0) generations[age].count = true_counts[age];
    }
}

static void hide_objects(void) {
    for (int age = YOUNG; age <= OLD; age++) move_to_front(&generations[age].head, &hidden[age]);
}

static void show_objects(void) {
    for (int age = YOUNG; age <= OLD; age++) move_to_front(&hidden[age], &generations[age].head);
}

static bool is_due(void) {
    return PyGC_IsEnabled() && generations[YOUNG].threshold && generations[YOUNG].count > generations[YOUNG].threshold;
}

/* An explicit gc.collect() goes ahead. It needs the true counts, and resets them. gc.freeze() resets them too, and
 * calls nobody, so an automatic collection can follow it. That one is given no objects. */
static PyObject *on_collection(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (!holds || !count || !PyUnicode_Check(args[0])) Py_RETURN_NONE;
    if (PyUnicode_CompareWithASCIIString(args[0], "start") == 0) {
        if (is_due()) hide_objects();
        disarm();
    } else {
        show_objects();
        arm();
    }
    Py_RETURN_NONE;
}

static Py_ssize_t find_callback(void) {
    Py_ssize_t at = PyList_GET_SIZE(callbacks) - 1;
    while (at >= 0 && PyList_GET_ITEM(callbacks, at) != callback) at--;
    return at;
}

/* The other threads are gone, and will never end their holds. */
static void after_fork_in_child(void) {
    holds = thread_holds;
    show_objects();
    if (!holds) disarm();
}

/* A new instance of the module, since an import would run the program's finders, and let other threads run. */
static PyObject *collector_callbacks(void) {
    struct _inittab *entry = PyImport_Inittab;
    while (entry->name && strcmp(entry->name, "gc")) entry++;
    if (!entry->name) return PyErr_Format(PyExc_ImportError, "this Python has no gc module");
    PyModuleDef *definition = (PyModuleDef *)entry->initfunc();
    PyObject *spec = PyModule_New("spec"), *gc = NULL, *list = NULL;
    if (spec && PyModule_AddStringConstant(spec, "name", "gc") == 0) gc = PyModule_FromDefAndSpec(definition, spec);
    if (gc && PyModule_ExecDef(gc, definition) == 0) list = PyObject_GetAttrString(gc, "callbacks");
    Py_XDECREF(spec);
    Py_XDECREF(gc);
    return list;
}

static int find_collector(void) {
    static PyMethodDef definition = {"letgo_hold", (PyCFunction)(void (*)(void))on_collection, METH_FASTCALL, NULL};
    Link *heads[GENERATIONS];
    if (find_generations(heads) < 0) return -1;
    generations = (Generation *)heads[YOUNG];
    for (int age = YOUNG; age <= OLD; age++) hidden[age].next = hidden[age].previous = (uintptr_t)&hidden[age];
    callbacks = collector_callbacks();
    if (!callbacks) return -1;
    if (!PyList_Check(callbacks)) return PyErr_SetString(PyExc_TypeError, "gc.callbacks is not a list"), -1;
    if (!(callback = PyCFunction_New(&definition, NULL))) return -1;
    pthread_atfork(NULL, NULL, after_fork_in_child);
    return 0;
}

int prepare_holds(void) {
    if (callback) return 0;
    int enabled = PyGC_Disable(), status = find_collector();
    if (enabled) PyGC_Enable();
    return status;
}

/* The collector goes through its callbacks by index, so none may move while it runs. */
static bool is_collecting(void) { return PyInterpreterState_Get()->gc.collecting; }

/* Neither of these makes an object that the collector counts, so neither can start a collection. */

void begin_hold(void) {
    holds++, thread_holds++;
    arm();
    /* The entry goes first, since the program may pop() its own. With no memory for it, the hold still lasts until an
     * explicit collection. */
    Py_ssize_t at = is_collecting() ? PyList_GET_SIZE(callbacks) : 0;
    if (find_callback() < 0 && PyList_Insert(callbacks, at, callback) < 0) PyErr_Clear();
}

void end_hold(void) {
    if (thread_holds) thread_holds--;
    if (!holds || --holds) return;
    show_objects();
    disarm();
    Py_ssize_t at = find_callback();
    if (at < 0 || (is_collecting() && at < PyList_GET_SIZE(callbacks) - 1)) return; /* left for the next hold */
    if (PyList_SetSlice(callbacks, at, at + 1, NULL) < 0) PyErr_Clear();
}

/* A context manager. In Python, a signal handler could raise between the hold and the `try` that ends it. */

static PyObject *enter_hold(PyObject *self, PyObject *unused) {
    begin_hold();
    Py_RETURN_NONE;
}

static PyObject *exit_hold(PyObject *self, PyObject *const *exception, Py_ssize_t count) {
    end_hold();
    Py_RETURN_NONE;
}

static PyMethodDef hold_methods[] = {
    {"__enter__", enter_hold, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))exit_hold, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject hold_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "letgo._capture._heap.CollectorHold",
    .tp_basicsize = sizeof(PyObject),
    .tp_methods = hold_methods,
    .tp_new = PyType_GenericNew,
};
