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

static PyObject *find_built_in(const char *module_name, const char *name) {
    PyObject *module = find_by_name(PySys_GetObject("modules"), module_name);
    PyObject *function = module && PyModule_Check(module) ? find_by_name(PyModule_GetDict(module), name) : NULL;
    return function && PyCFunction_Check(function) ? function : NULL;
}

/* A wheel runs on other patch releases than it was built for, where atexit's state may have moved. So nothing is
 * followed before it is recognised. */
#if PY_AT_LEAST(14)

#define ATEXIT_DRIFT 32 /* words; it moved by 3 between 3.14.0 and 3.14.8 */

static bool is_callback_list(const Heap *heap, PyObject *list) {
    if (!list || heap->objects[index_get(&heap->index, list)] != list || !PyList_CheckExact(list)) return false;
    for (Py_ssize_t at = 0; at < Py_SIZE(list); at++) {
        PyObject *entry = PyList_GET_ITEM(list, at);
        if (!entry || !PyTuple_CheckExact(entry) || Py_SIZE(entry) != 3) return false;
        if (!PyCallable_Check(PyTuple_GET_ITEM(entry, 0)) || !PyTuple_Check(PyTuple_GET_ITEM(entry, 1))) return false;
    }
    return Py_SIZE(list) > 0;
}

static void read_atexit(const Heap *heap, PyObject *count_callbacks, Reader *reader) {
    PyObject **expected = &PyInterpreterState_Get()->atexit.callbacks;
    for (int step = 0; step <= 2 * ATEXIT_DRIFT; step++) {
        PyObject *candidate = expected[step % 2 ? (step + 1) / 2 : -step / 2];
        if (!is_callback_list(heap, candidate)) continue;
        offer(reader, candidate, PLUMBING, NULL);
        return;
    }
}

#else

static void read_atexit(const Heap *heap, PyObject *count_callbacks, Reader *reader) {
    struct atexit_state *state = &PyInterpreterState_Get()->atexit;
    PyObject *answer = count_callbacks ? PyObject_CallNoArgs(count_callbacks) : NULL;
    long count = answer ? PyLong_AsLong(answer) : -1;
    Py_XDECREF(answer);
    if (count < 0 && count_callbacks) PyErr_Clear();
    bool recognised = state->ncallbacks == count && state->callback_len >= count && state->callback_len % 16 == 0;
    for (int at = 0; recognised && at < state->ncallbacks; at++) {
        if (!state->callbacks[at]) continue;
        offer(reader, state->callbacks[at]->func, ITEM, NULL);
        offer(reader, state->callbacks[at]->args, ITEM, NULL);
        offer(reader, state->callbacks[at]->kwargs, ITEM, NULL);
    }
}

#endif

static void read_signal_handlers(PyObject *getsignal, Reader *reader) {
    for (int number = 1; getsignal && number < NSIG; number++) {
        PyObject *handler = PyObject_CallFunction(getsignal, "i", number);
        if (!handler) {
            PyErr_Clear();
            continue;
        }
        Py_DECREF(handler); /* the interpreter keeps it, and this reference must not be counted */
        reader->offer(reader, handler, (Name){ITEM, NULL, NULL, number});
    }
}

void read_root(const Heap *heap, uint32_t vertex, Reader *reader) {
    Root root = heap->roots[vertex];
    switch (root.kind) {
    case RUNNING: read_frame(root.subject, reader); break;
    case THREAD: read_thread(root.subject, reader); break;
    case ATEXIT: read_atexit(heap, root.subject, reader); break;
    case SIGNALS: read_signal_handlers(root.subject, reader); break;
    }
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

bool list_roots(Heap *heap) {
    /* A native thread joins the list without the GIL, and on 3.11 is its head before it is linked to the rest. */
    for (bool whole = false; !whole;) {
        heap->root_count = 0;
        if (!add_root(heap, ATEXIT, find_built_in("atexit", "_ncallbacks"))) return false;
        if (!add_root(heap, SIGNALS, find_built_in("_signal", "getsignal"))) return false;
        PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
        for (; thread; thread = PyThreadState_Next(thread)) {
            whole |= thread == PyThreadState_Get();
            if (!add_root(heap, THREAD, thread)) return false;
            for (Frame *frame = thread_frame(thread); frame; frame = caller_frame(frame)) {
                if (!add_root(heap, RUNNING, frame)) return false;
            }
        }
    }
    return true;
}
