/* Reads PyTorch's TensorImpl and StorageImpl in place. torch_layout.py finds and checks the offsets. */
#include "heap.h"

#define INLINE_DIMENSIONS 5 /* the sizes of more are kept elsewhere */

typedef struct {
    void *methods;
    uint32_t uses, weak_uses;
    void *data, *deleter, *context; /* the last two in the order of libstdc++ */
    uint16_t device;
    int64_t size; /* it is negative, and a pointer, if it is symbolic */
} Storage;

typedef struct {
    void *methods;
    uint32_t uses, weak_uses;
    const Storage *storage;
    void *autograd;
} Tensor;

/* The context of a storage whose deleter is a std::function, in libstdc++. */
typedef struct {
    void *data;
    PyObject *captured;
    void *unused, *manager; /* each lambda has its own manager */
} Closure;

/* What decides a tensor's description. */
typedef struct {
    void *kind, *methods;
    int64_t dimensions, sizes[INLINE_DIMENSIONS];
    uint64_t dtype_and_device;
} Form;

static inline const void *impl_of(PyObject *owner, Py_ssize_t offset) { return *(void **)((char *)owner + offset); }

/* set_() swaps a tensor's storage without the GIL, so a copy counts only if the tensor has that storage afterwards. */
static const Storage *copy_storage(const Tensor *tensor, Storage *copy) {
    const Storage *storage;
    do {
        storage = tensor ? __atomic_load_n(&tensor->storage, __ATOMIC_ACQUIRE) : NULL;
        *copy = storage ? *storage : (Storage){NULL};
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (storage && storage != __atomic_load_n(&tensor->storage, __ATOMIC_RELAXED));
    return storage;
}

/* Neighbours often have the same value, and then share its object. */
static bool put(PyObject *table, int field, Py_ssize_t row, size_t value, size_t *last) {
    PyObject *column = PyTuple_GET_ITEM(table, field);
    PyObject *number = row && value == last[field] ? Py_NewRef(PyList_GET_ITEM(column, row - 1)) : PyLong_FromSize_t(value);
    last[field] = value;
    PyList_SET_ITEM(column, row, number);
    return number;
}

PyObject *tensor_storages(PyObject *module, PyObject *args) {
    PyObject *owners;
    Py_ssize_t to_impl;
    int are_tensors;
    if (!PyArg_ParseTuple(args, "O!np", &PyList_Type, &owners, &to_impl, &are_tensors)) return NULL;
    Py_ssize_t count = PyList_GET_SIZE(owners);
    size_t last[5];
    PyObject *table = new_table(Py_ARRAY_LENGTH(last), count);
    for (Py_ssize_t row = 0; table && row < count; row++) {
        const void *impl = impl_of(PyList_GET_ITEM(owners, row), to_impl);
        Storage s = impl && !are_tensors ? *(const Storage *)impl : (Storage){NULL};
        const Storage *storage = are_tensors ? copy_storage(impl, &s) : impl;
        /* Meta, fake and wrapper tensors claim a size, but have no address. */
        size_t values[] = {(size_t)storage, (size_t)s.data, s.data && s.size > 0 ? (size_t)s.size : 0, s.device, s.uses};
        for (int field = 0; table && field < (int)Py_ARRAY_LENGTH(values); field++) {
            if (!put(table, field, row, values[field], last)) Py_CLEAR(table);
        }
    }
    return table;
}

/* A lender's deleter needs the GIL, so the closure and the lender outlive this call. */
PyObject *tensor_lenders(PyObject *module, PyObject *args) {
    PyObject *tensors;
    Py_ssize_t to_impl;
    unsigned long long deleter, managers[2];
    if (!PyArg_ParseTuple(args, "O!nKKK", &PyList_Type, &tensors, &to_impl, &deleter, &managers[0], &managers[1])) return NULL;
    PyObject *found = PyList_New(0);
    for (Py_ssize_t row = 0; found && row < PyList_GET_SIZE(tensors); row++) {
        Storage s;
        const Storage *storage = copy_storage(impl_of(PyList_GET_ITEM(tensors, row), to_impl), &s);
        const Closure *closure = (uintptr_t)s.deleter == deleter ? s.context : NULL;
        if (!closure || ((uintptr_t)closure->manager != managers[0] && (uintptr_t)closure->manager != managers[1])) continue;
        PyObject *pair = Py_BuildValue("KN", (unsigned long long)(uintptr_t)storage, Py_NewRef(closure->captured));
        if (!pair || PyList_Append(found, pair) < 0) Py_CLEAR(found);
        Py_XDECREF(pair);
    }
    return found;
}

/* The first row with this form, or -1 with an exception. */
static Py_ssize_t first_with(const Form *form, Py_ssize_t row, PyObject *seen) {
    PyObject *key = PyBytes_FromStringAndSize((const char *)form, sizeof *form), *own = key ? PyLong_FromSsize_t(row) : NULL;
    PyObject *first = own ? PyDict_SetDefault(seen, key, own) : NULL;
    row = first ? PyLong_AsSsize_t(first) : -1;
    Py_XDECREF(key);
    Py_XDECREF(own);
    return row;
}

PyObject *tensor_traits(PyObject *module, PyObject *args) {
    PyObject *tensors;
    Py_ssize_t to_impl, to_sizes, to_dtype, like = 0;
    if (!PyArg_ParseTuple(args, "O!nnn", &PyList_Type, &tensors, &to_impl, &to_sizes, &to_dtype)) return NULL;
    Py_ssize_t count = PyList_GET_SIZE(tensors);
    size_t last[3];
    PyObject *seen = PyDict_New(), *table = seen ? new_table(Py_ARRAY_LENGTH(last), count) : NULL;
    Form previous = {NULL};
    for (Py_ssize_t row = 0; table && row < count; row++) {
        const Tensor *tensor = impl_of(PyList_GET_ITEM(tensors, row), to_impl);
        Form form = {Py_TYPE(PyList_GET_ITEM(tensors, row))};
        if (tensor) {
            const int64_t *sizes = (const int64_t *)((const char *)tensor + to_sizes);
            form.methods = tensor->methods;
            form.dimensions = (uint64_t)sizes[0] <= INLINE_DIMENSIONS ? sizes[0] : -1 - row;
            if (form.dimensions > 0) memcpy(form.sizes, sizes + 1, (size_t)form.dimensions * sizeof *sizes);
            memcpy(&form.dtype_and_device, (const char *)tensor + to_dtype, 4);
        }
        if (memcmp(&form, &previous, sizeof form)) like = first_with(&form, row, seen);
        previous = form;
        bool fine = like >= 0 && put(table, 0, row, (size_t)like, last) && put(table, 1, row, tensor ? tensor->uses : 0, last);
        if (!fine || !put(table, 2, row, tensor && tensor->autograd, last)) Py_CLEAR(table);
    }
    Py_XDECREF(seen);
    return table;
}
