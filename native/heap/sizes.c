/* What an ordinary Python object takes, read in place: __sizeof__ may be the program's code. */
#include "heap.h"

#include "internal/pycore_dict.h"

#define LARGEST_POOLED 512 /* larger blocks come from malloc, and not from Python's own arenas */
#define FRAME_BYTES 128    /* for the locals of a frame or generator, whose number it does not store */
#define ORDER_BYTES 48     /* for each entry of an OrderedDict */
#define DEQUE_BLOCK 64     /* entries */

/* As with tensors, a holder is charged what was asked for. The allocator's rounding shows only in the account. */
static inline size_t rounding(size_t bytes) { return -bytes & 15; }

static inline size_t block(Heap *heap, size_t bytes) {
    heap->object_bytes += rounding(bytes);
    if (bytes > LARGEST_POOLED) heap->malloc_bytes += bytes;
    return bytes;
}

static inline size_t digits_of(PyObject *number) {
#if PY_AT_LEAST(12)
    return ((PyLongObject *)number)->long_value.lv_tag >> _PyLong_NON_SIZE_BITS;
#else
    return (size_t)Py_ABS(Py_SIZE(number));
#endif
}

static inline size_t text_size(PyObject *text) {
    PyASCIIObject *head = (PyASCIIObject *)text;
    return (head->state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject)) + ((size_t)head->length + 1) * head->state.kind;
}

static inline size_t leaf_size(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (PyUnicode_Check(object)) return text_size(object);
    if (PyLong_Check(object)) return (size_t)type->tp_basicsize + digits_of(object) * sizeof(digit);
    if (PyBytes_Check(object)) return (size_t)(type->tp_basicsize + Py_SIZE(object));
    if (type == &PyCode_Type) return (size_t)(type->tp_basicsize + Py_SIZE(object) * type->tp_itemsize);
    if (type == &PyByteArray_Type) return (size_t)(type->tp_basicsize + ((PyByteArrayObject *)object)->ob_alloc);
    return (size_t)type->tp_basicsize;
}

/* Each holder of a number or string gets an equal part, so the parts add up. Interned strings are the interpreter's. */
size_t share_of_leaf(Heap *heap, PyObject *object) {
    Py_ssize_t holders = Py_REFCNT(object);
    if (holders < 1 || holders > MOST_SHARERS || (PyUnicode_CheckExact(object) && PyUnicode_CHECK_INTERNED(object))) return 0;
    size_t bytes = leaf_size(object), share = holders == 1 ? bytes : (uint32_t)bytes / (uint32_t)holders;
    if (holders == 1) heap->object_bytes += rounding(bytes);
    if (bytes > LARGEST_POOLED) heap->malloc_bytes += share;
    return share;
}

/* With its keys if all are strings, which the collector passes over. */
static size_t table_size(Heap *heap, PyDictObject *dict) {
    PyDictKeysObject *keys = dict->ma_keys;
    if (dict->ma_values) return block(heap, ((size_t)dict->ma_used + 2) * sizeof(PyObject *));
    if (keys->dk_refcnt != 1) return 0; /* the one that all empty dicts share */
    size_t entry = DK_IS_UNICODE(keys) ? sizeof(PyDictUnicodeEntry) : sizeof(PyDictKeyEntry);
    size_t bytes = block(heap, sizeof *keys + ((size_t)1 << keys->dk_log2_index_bytes) + ((size_t)2 << keys->dk_log2_size) / 3 * entry);
    for (Py_ssize_t at = 0; DK_IS_UNICODE(keys) && at < keys->dk_nentries; at++) {
        PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
        if (at + 8 < keys->dk_nentries) __builtin_prefetch(entries[at + 8].me_key);
        if (entries[at].me_key) bytes += share_of_leaf(heap, entries[at].me_key);
    }
    return bytes;
}

/* Without what it refers to. A buffer's owner has none: the buffer is counted, and the rest is malloc's. */
size_t own_size(Heap *heap, PyObject *object, Flags flags) {
    if (flags & (OWNER | BLOB)) return 0;
    if (!PyType_IS_GC(Py_TYPE(object))) return block(heap, leaf_size(object));
    PyTypeObject *type = Py_TYPE(object);
    size_t bytes = sizeof(Link) + (size_t)type->tp_basicsize, beside = 0;
    if (PyTuple_Check(object)) bytes += (size_t)Py_SIZE(object) * sizeof(PyObject *);
    else if (PyList_Check(object)) beside = block(heap, (size_t)Py_MAX(0, ((PyListObject *)object)->allocated) * sizeof(PyObject *));
    else if (PyDict_Check(object)) beside = table_size(heap, (PyDictObject *)object);
    else if (PyUnicode_Check(object) || PyLong_Check(object) || PyBytes_Check(object)) bytes = sizeof(Link) + leaf_size(object);
    else if (type->tp_itemsize) bytes += FRAME_BYTES;
    switch (flags & LAYOUT) {
    case AS_ORDERED_DICT: beside += (size_t)PyDict_GET_SIZE(object) * ORDER_BYTES; break;
    case AS_DEQUE: beside = block(heap, ((size_t)Py_SIZE(object) / DEQUE_BLOCK + 1) * (DEQUE_BLOCK + 2) * sizeof(PyObject *)); break;
    case AS_SET: {
        PySetObject *set = (PySetObject *)object;
        if (set->table != set->smalltable) beside = block(heap, ((size_t)set->mask + 1) * sizeof(setentry));
    }
    }
    if (PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT)) {
        PyDictKeysObject *names = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) ? ((PyHeapTypeObject *)type)->ht_cached_keys : NULL;
        bytes += (2 + (names ? (size_t)names->dk_nentries + 2 : 0)) * sizeof(PyObject *);
    }
    return block(heap, bytes) + beside;
}
