/* Remembers which objects there were, and of what type, so that a later walk can tell the new ones. */
#include "heap.h"

#define CAPSULE "letgo.census"

struct Census {
    Index index;
    uint32_t *stamps; /* by vertex */
};

static uint32_t type_stamp(PyObject *object) { return (uint32_t)((uintptr_t)Py_TYPE(object) >> 3) | 1; }

static void drop_census(PyObject *capsule) {
    Census *census = PyCapsule_GetPointer(capsule, CAPSULE);
    index_close(&census->index);
    array_free(census->stamps);
    free(census);
}

/* Takes the walk's index away from it. */
PyObject *take_census(Heap *heap) {
    Census *census = malloc(sizeof(Census));
    uint32_t *stamps = array_new(heap->count, sizeof(uint32_t));
    PyObject *capsule = census && stamps ? PyCapsule_New(census, CAPSULE, drop_census) : PyErr_NoMemory();
    if (!capsule) {
        free(census);
        array_free(stamps);
        return NULL;
    }
    *census = (Census){heap->index, stamps};
    heap->index = (Index){0};
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) {
        if (object_at(heap, vertex)) stamps[vertex] = type_stamp(heap->objects[vertex]);
    }
    return capsule;
}

const Census *open_census(PyObject *capsule) { return PyCapsule_GetPointer(capsule, CAPSULE); }

bool is_new(const Heap *heap, uint32_t vertex) {
    PyObject *object = object_at(heap, vertex);
    const Census *census = heap->baseline;
    return census && object && census->stamps[index_get(&census->index, object)] != type_stamp(object);
}
