/* Stamps objects with a number as they are allocated. No other way dates those that the collector does not track. */
#include "heap.h"

#define SMALLEST 48  /* that may have anything before it; numbers, which are most of what is allocated, have not */
#define PREHEADER 32 /* the most that lies between a block and its object: the collector's links, and a managed dict */

#if !PY_AT_LEAST(13)
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

static PyMemAllocatorEx inner;
static PyInterpreterState *home;
static Index stamps;
static uint32_t current;
static size_t seen;

static inline void *stamped(void *block, size_t size) {
    if (!block || !stamps.pages) return block;
#if PY_AT_LEAST(12)
    PyThreadState *thread = PyThreadState_GetUnchecked();
    if (!thread || thread->interp != home) return block; /* another interpreter may have a GIL of its own */
#endif
    seen++;
    uint32_t *slots = index_page(&stamps, block)->slots;
    if (slots && size < SMALLEST) return slots[slot_of(block)] = current, block;
    if (slots && slot_of(block) + PREHEADER / sizeof(PyObject) < PAGE_SLOTS) {
        for (size_t at = 0; at <= PREHEADER / sizeof(PyObject); at++) slots[slot_of(block) + at] = current;
        return block;
    }
    for (char *at = block; at <= (char *)block + (size < SMALLEST ? 0 : PREHEADER); at += sizeof(PyObject)) {
        if (index_get_set(&stamps, at) != current) index_set(&stamps, at, current); /* stamp 0 takes no memory */
    }
    return block;
}

static void *allocate(void *context, size_t size) { return stamped(inner.malloc(context, size), size); }

static void *allocate_zeros(void *context, size_t count, size_t size) {
    return stamped(inner.calloc(context, count, size), count * size);
}

static void *reallocate(void *context, void *block, size_t size) {
    return stamped(inner.realloc(context, block, size), size);
}

/* The hook stays for good, since tracemalloc may have wrapped it. Stopping tracemalloc may also have removed it. */
static void hook(void) {
    size_t before = seen;
    PyObject_Free(PyObject_Malloc(SMALLEST));
    if (seen != before) return;
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &inner);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &(PyMemAllocatorEx){inner.ctx, allocate, allocate_zeros, reallocate, inner.free});
}

PyObject *set_stamp(PyObject *module, PyObject *number) {
    if (number == Py_None) {
        index_close(&stamps);
        Py_RETURN_NONE;
    }
    unsigned long wanted = PyLong_AsUnsignedLong(number);
    if (PyErr_Occurred()) return NULL;
    if (!stamps.pages && !index_open(&stamps)) return PyErr_NoMemory();
    home = PyInterpreterState_Get();
    current = (uint32_t)wanted;
    hook();
    Py_RETURN_NONE;
}

uint32_t stamp_of(const void *object) { return stamps.pages ? index_get_set(&stamps, object) : 0; }

PyObject *stamp_at(PyObject *module, PyObject *address) {
    void *object = PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLong(stamp_of(object));
}
