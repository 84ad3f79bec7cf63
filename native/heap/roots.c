/* Roots that the collector does not see: running frames, thread states, atexit and signal handlers. */
#include "heap.h"

#include <signal.h>

#include "internal/pycore_interp.h"

static void read_thread(PyThreadState *thread, Reader *reader) {
    offer(reader, thread->context, PLUMBING, NULL);
    offer(reader, thread->dict, FIELD, "<thread state>");
    offer(reader, thread->c_traceobj, FIELD, "<trace function>");
    offer(reader, thread->c_profileobj, FIELD, "<profile function>");
    for (_PyErr_StackItem *handled = thread->exc_info; handled; handled = handled->previous_item) {
        offer(reader, handled->exc_value, FIELD, "<exception being handled>");
    }
}

static void read_atexit(Reader *reader) {
    /* Its place in the interpreter's state is known only for the patch release that this was built for. */
    if (Py_Version != PY_VERSION_HEX) return;
    struct atexit_state *state = &PyInterpreterState_Get()->atexit;
#if PY_AT_LEAST(14)
    offer(reader, state->callbacks, PLUMBING, NULL);
#else
    for (int at = 0; at < state->ncallbacks; at++) {
        if (!state->callbacks[at]) continue;
        offer(reader, state->callbacks[at]->func, ITEM, NULL);
        offer(reader, state->callbacks[at]->args, ITEM, NULL);
        offer(reader, state->callbacks[at]->kwargs, ITEM, NULL);
    }
#endif
}

static void read_signal_handlers(PyObject *getsignal, Reader *reader) {
    for (int number = 1; number < NSIG; number++) {
        PyObject *handler = PyObject_CallFunction(getsignal, "i", number);
        if (!handler) {
            PyErr_Clear();
            continue;
        }
        Py_DECREF(handler); /* the interpreter keeps it, and this reference must not be counted */
        reader->offer(reader, handler, (Name){ITEM, NULL, NULL, number});
    }
}

void read_root(Root root, Reader *reader) {
    switch (root.kind) {
    case RUNNING: read_frame(root.subject, reader); break;
    case THREAD: read_thread(root.subject, reader); break;
    case ATEXIT: read_atexit(reader); break;
    case SIGNALS: read_signal_handlers(root.subject, reader); break;
    }
}

static PyObject *find_getsignal(void) {
    PyObject *modules = PySys_GetObject("modules");
    PyObject *module = modules && PyDict_Check(modules) ? PyDict_GetItemString(modules, "_signal") : NULL;
    if (!module || !PyModule_Check(module)) return NULL;
    PyObject *function = PyDict_GetItemString(PyModule_GetDict(module), "getsignal");
    return function && PyCFunction_Check(function) ? function : NULL;
}

static bool add_root(Heap *heap, RootKind kind, void *subject) {
    if (heap->root_count % 256 == 0) {
        Root *roots = realloc(heap->roots, (heap->root_count + 256) * sizeof(Root));
        if (!roots) return false;
        heap->roots = roots;
    }
    heap->roots[heap->root_count++] = (Root){kind, subject};
    return true;
}

int list_roots(Heap *heap) {
    bool fine = add_root(heap, ATEXIT, NULL);
    PyObject *getsignal = find_getsignal();
    if (getsignal) fine &= add_root(heap, SIGNALS, getsignal);
    PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        fine &= add_root(heap, THREAD, thread);
        for (Frame *frame = thread_frame(thread); frame; frame = caller_frame(frame)) fine &= add_root(heap, RUNNING, frame);
    }
    if (!fine) PyErr_NoMemory();
    return fine ? 0 : -1;
}
