/* What the walk needs to know of any owner of a buffer, whichever library it belongs to. */
#include "heap.h"

#define PREFETCH_STAGES 3
#define PREFETCH_LEAD 6 /* vertices, from one stage to the next */

static bool is_torch(Flags flags) { return (flags & FAMILY) >= TENSOR; }

void read_hidden(Heap *heap, uint32_t vertex, Linker *linker) {
    if (is_torch(heap->flags[vertex])) torch_read(heap, vertex, linker);
    else if (heap->flags[vertex] & FAMILY) numpy_read(heap, vertex, linker);
}

/* For a loop that is at `at`, and reads the vertices in this order. Without one, it reads them by number. */
void prefetch_hidden(const Heap *heap, const uint32_t *order, uint32_t at, uint32_t end) {
    for (int stage = 0; stage < PREFETCH_STAGES; stage++) {
        uint32_t ahead = at + (PREFETCH_STAGES - stage) * PREFETCH_LEAD, vertex = ahead >= end ? 0 : order ? order[ahead] : ahead;
        if (is_torch(heap->flags[vertex])) torch_prefetch(heap, vertex, stage);
    }
}

uint32_t vertex_of(const Heap *heap, void *target, Flags unboxed) {
    return unboxed ? table_get(&heap->unboxed, (uintptr_t)target) : index_get(&heap->index, target);
}

static int is_same(PyObject *child, void *wanted) { return child == wanted; }

/* torch shows the collector a grad_fn or a table of hooks, but only while it has a single holder. */
bool is_hidden(const Heap *heap, uint32_t source, uint32_t target) {
    PyObject *holder = object_at(heap, source), *held = object_at(heap, target);
    if (!holder || !held || !is_torch(heap->flags[source]) || PyObject_TypeCheck(held, heap->torch.tensor_base)) return true;
    return !PyObject_IS_GC(holder) || !Py_TYPE(holder)->tp_traverse(holder, is_same, held);
}

Span span_of(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    Flags flags = heap->flags[vertex];
    if (flags & FAMILY) return is_torch(flags) ? torch_span(heap, vertex) : numpy_span(heap, vertex);
    if (!(flags & BLOB)) return (Span){0};
    if (PyUnicode_CheckExact(object)) return (Span){(uintptr_t)PyUnicode_DATA(object), (size_t)PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object)};
    char *data = PyBytes_CheckExact(object) ? PyBytes_AS_STRING(object) : PyByteArray_AS_STRING(object);
    return (Span){(uintptr_t)data, (size_t)Py_SIZE(object)};
}

static PyObject *take_step(PyObject *value, PyObject *step) {
    if (PyLong_CheckExact(step)) return PyLong_FromSsize_t(*(Py_ssize_t *)((char *)value + PyLong_AsSsize_t(step)));
    if (!PyUnicode_CheckExact(step)) return PyObject_CallOneArg(step, value);
    const char *name = PyUnicode_AsUTF8(step);
    return name ? Py_XNewRef(find_attribute(value, name)) : NULL;
}

/* A tuple with the result of each reading, or None where it failed. _heap.pyi says what a reading is. */
PyObject *take_readings(PyObject *object, PyObject *readings) {
    PyObject *results = PyTuple_New(PyTuple_GET_SIZE(readings));
    for (Py_ssize_t at = 0; results && at < PyTuple_GET_SIZE(readings); at++) {
        PyObject *steps = PyTuple_GET_ITEM(readings, at), *value = PyTuple_Check(steps) ? Py_NewRef(object) : NULL;
        for (Py_ssize_t step = 0; value && step < PyTuple_GET_SIZE(steps); step++) {
            Py_SETREF(value, take_step(value, PyTuple_GET_ITEM(steps, step)));
        }
        if (!value && PyErr_ExceptionMatches(PyExc_MemoryError)) {
            Py_DECREF(results);
            return NULL;
        }
        PyErr_Clear();
        PyTuple_SET_ITEM(results, at, value ? value : Py_NewRef(Py_None));
    }
    return results;
}
