/* Decides, once for each type, what the walk does with its instances. */
#include "heap.h"

bool is_any_of(PyTypeObject *type, PyObject *bases) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(bases); at++) {
        if (PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GET_ITEM(bases, at))) return true;
    }
    return false;
}

static bool is_owner(Heap *heap, PyTypeObject *type) {
    /* Generated families of types, such as autograd nodes, share no base but do share their traversal. */
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(heap->kin_types); at++) {
        traverseproc traverse = ((PyTypeObject *)PyTuple_GET_ITEM(heap->kin_types, at))->tp_traverse;
        if (traverse && type->tp_traverse == traverse) return true;
    }
    return is_any_of(type, heap->owner_types);
}

/* Written in Python or by an extension. Python's own finalizers close generators and files, which own no buffer. */
static bool has_finalizer(PyTypeObject *type) {
    for (Py_ssize_t at = 0; type->tp_finalize && type->tp_mro && at < PyTuple_GET_SIZE(type->tp_mro); at++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, at);
        PyObject *finalizer = PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE) ? find_by_name(base->tp_dict, "__del__") : NULL;
        if (finalizer) return !Py_IS_TYPE(finalizer, &PyWrapperDescr_Type);
    }
    return false;
}

static uint16_t classify(Heap *heap, PyTypeObject *type) {
    uint16_t flags = is_owner(heap, type) ? OWNER : has_finalizer(type) ? FINALIZER : 0;
    if (PyType_IS_GC(type)) return flags;
    if (type == &PyBytes_Type || type == &PyByteArray_Type || type == &PyUnicode_Type) return flags | LEAF | BLOB;
    bool extension = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || strchr(type->tp_name, '.') || type == &PyCapsule_Type;
    return LEAF | (flags ? flags : extension ? OPAQUE : 0);
}

/* The newest of two types with one hash is in front. */
uint16_t remember_type(Heap *heap, TypeMemo *pair, PyTypeObject *type) {
    pair[1] = pair[0];
    pair[0] = (TypeMemo){type, classify(heap, type)};
    return pair[0].flags;
}
