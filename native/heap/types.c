/* Decides, once for each type, what the walk does with its instances. */
#include "heap.h"

/* What to read of this type's instances, from a tuple of (type, readings); NULL if it is not wanted. */
PyObject *readings_for(PyTypeObject *type, PyObject *wanted) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(wanted); at++) {
        PyObject *pair = PyTuple_GET_ITEM(wanted, at);
        if (PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GET_ITEM(pair, 0))) return PyTuple_GET_ITEM(pair, 1);
    }
    return NULL;
}

bool descends_from(PyTypeObject *type, const char *name) {
    while (type && strcmp(type->tp_name, name) != 0) type = type->tp_base;
    return type != NULL;
}

static bool is_a(PyTypeObject *type, PyTypeObject *base) { return base && PyType_IsSubtype(type, base); }

static Flags family_of(const Heap *heap, PyTypeObject *type) {
    const Torch *torch = &heap->torch;
    if (is_a(type, heap->numpy.array)) return NDARRAY;
    if (is_a(type, heap->numpy.row) || is_a(type, heap->numpy.flat)) return ARRAY_PART;
    if (is_a(type, torch->tensor_base)) return TENSOR;
    if (is_a(type, torch->storage)) return TORCH_STORAGE;
    if (!torch->at.edges) return 0;
    if (is_a(type, torch->context)) return FUNCTION_CONTEXT;
    /* The generated types of autograd's nodes share no base, but do share their traversal. */
    return type->tp_traverse && type->tp_traverse == torch->node->tp_traverse ? NODE : 0;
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

static Flags layout_of(PyTypeObject *type) {
    if (is_a(type, &PySet_Type) || is_a(type, &PyFrozenSet_Type)) return AS_SET;
    if (is_a(type, &PyODict_Type)) return AS_ORDERED_DICT;
    while (type->tp_base && type->tp_base != &PyBaseObject_Type) type = type->tp_base;
    if (!PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE)) return 0; /* a class may call itself anything */
    return !strcmp(type->tp_name, "collections.deque") ? AS_DEQUE : !strcmp(type->tp_name, "functools._lru_cache_wrapper") ? AS_CACHE : 0;
}

/* Captures and their analyses are on the heap too. */
static bool is_ours(PyTypeObject *type) {
    static const char prefix[] = "letgo._";
    PyObject *key, *module = NULL;
    for (Py_ssize_t at = 0; PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && type->tp_dict && PyDict_Next(type->tp_dict, &at, &key, &module);) {
        if (!PyUnicode_CheckExact(key) || PyUnicode_CompareWithASCIIString(key, "__module__")) continue;
        return PyUnicode_CheckExact(module) && PyUnicode_IS_COMPACT_ASCII(module) && !strncmp(PyUnicode_DATA(module), prefix, sizeof prefix - 1);
    }
    return false;
}

static Flags classify(Heap *heap, PyTypeObject *type) {
    Flags flags = family_of(heap, type);
    flags |= flags || readings_for(type, heap->owners) ? OWNER : has_finalizer(type) ? FINALIZER : 0;
    if (PyType_IS_GC(type)) return flags | layout_of(type) | (is_ours(type) ? OURS : 0);
    if (type == &PyBytes_Type || type == &PyByteArray_Type || type == &PyUnicode_Type) return flags | LEAF | BLOB;
    bool extension = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || strchr(type->tp_name, '.') || type == &PyCapsule_Type;
    return LEAF | (flags ? flags : extension ? OPAQUE : 0);
}

/* The newest of two types with one hash is in front. */
Flags remember_type(Heap *heap, TypeMemo *pair, PyTypeObject *type) {
    pair[1] = pair[0];
    pair[0] = (TypeMemo){type, classify(heap, type)};
    return pair[0].flags;
}
