/* Reads NumPy's arrays in place. They change only under the GIL, and their fields are part of NumPy's ABI. */
#include "heap.h"

#include "structmember.h"

#define MAX_NESTING 16 /* of structured dtypes */
enum { C_CONTIGUOUS = 1, F_CONTIGUOUS = 2, OWNS_DATA = 4, OBJECT_TYPE = 17 };

typedef struct {
    PyObject_HEAD
    PyTypeObject *scalar;
    char kind, letter, order, old_flags;
    int number;
} Dtype; /* what NumPy 1 and 2 have in common */

typedef struct {
    PyObject_HEAD
    char *data;
    int dimensions;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    Dtype *dtype;
    int flags;
} Array;

/* Through the type's own getter, which is C and which no subclass can intercept. NULL on failure. */
static PyObject *get(PyTypeObject *type, PyObject *object, const char *name) {
    for (; type; type = type->tp_base) {
        for (PyGetSetDef *getter = type->tp_getset; getter && getter->name; getter++) {
            if (strcmp(getter->name, name) != 0) continue;
            PyObject *value = getter->get(object, getter->closure);
            if (!value) PyErr_Clear();
            return value;
        }
        for (PyMemberDef *member = type->tp_members; member && member->name; member++) {
            if (strcmp(member->name, name) == 0) return PyMember_GetOne((const char *)object, member);
        }
    }
    return NULL;
}

static Py_ssize_t as_size(PyObject *number) {
    Py_ssize_t size = number ? PyLong_AsSsize_t(number) : -1;
    Py_XDECREF(number);
    if (size < 0) PyErr_Clear();
    return Py_MAX(0, size);
}

static size_t item_size(PyObject *dtype) { return (size_t)as_size(PyObject_GetAttrString(dtype, "itemsize")); }

static size_t count_of(const Array *array) {
    size_t count = 1;
    for (int axis = 0; axis < array->dimensions; axis++) count *= (size_t)array->shape[axis];
    return count;
}

static size_t bytes_of(const Heap *heap, PyObject *object) {
    return (size_t)as_size(get(heap->numpy.array, object, "nbytes"));
}

static bool is_dense(const Array *array) { return array->data && array->flags & (C_CONTIGUOUS | F_CONTIGUOUS | OWNS_DATA); }

/* The objects in `count` items of this dtype, which lie `stride` bytes apart. */
static void read_items(PyObject *dtype, const char *first, size_t count, size_t stride, int depth, Linker *linker) {
    for (size_t at = 0; ((Dtype *)dtype)->number == OBJECT_TYPE && at < count; at++) {
        PyObject *item;
        memcpy(&item, first + at * stride, sizeof item); /* a field need not be aligned */
        if (item) linker->link(linker, item, 0, ITEM, "");
    }
    if (((Dtype *)dtype)->kind != 'V' || depth == MAX_NESTING || !as_size(get(Py_TYPE(dtype), dtype, "hasobject"))) return;
    PyObject *names = get(Py_TYPE(dtype), dtype, "names"), *fields = get(Py_TYPE(dtype), dtype, "fields");
    PyObject *inner = get(Py_TYPE(dtype), dtype, "base");
    for (Py_ssize_t at = 0; fields && names && PyTuple_Check(names) && at < PyTuple_GET_SIZE(names); at++) {
        PyObject *name = PyTuple_GET_ITEM(names, at), *entry = PyUnicode_CheckExact(name) ? PyObject_GetItem(fields, name) : NULL;
        if (entry) read_items(PyTuple_GET_ITEM(entry, 0), first + as_size(Py_NewRef(PyTuple_GET_ITEM(entry, 1))), count, stride, depth + 1, linker);
        else PyErr_Clear();
        Py_XDECREF(entry);
    }
    size_t step = inner && inner != dtype ? item_size(inner) : 0; /* a field that is an array itself */
    for (size_t offset = 0, size = step ? item_size(dtype) : 0; offset < size; offset += step) {
        read_items(inner, first + offset, count, stride, depth + 1, linker);
    }
    Py_XDECREF(names);
    Py_XDECREF(fields);
    Py_XDECREF(inner);
}

/* Borrowed. A row of a structured array is a view of it, unlike every other scalar, and so is `.flat`. */
static PyObject *base_of(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    if ((heap->flags[vertex] & FAMILY) == NDARRAY) return ((Array *)object)->base;
    PyObject *base = get(PyObject_TypeCheck(object, heap->numpy.row) ? heap->numpy.row : heap->numpy.flat, object, "base");
    Py_XDECREF(base);
    return base == Py_None ? NULL : base;
}

/* The object whose memory a base stands for. Only its address may be used. */
static PyObject *lender_of(PyObject *base) {
    if (!base || !PyMemoryView_Check(base)) return base;
    return ((PyMemoryViewObject *)base)->flags & _Py_MEMORYVIEW_RELEASED ? NULL : PyMemoryView_GET_BASE(base);
}

void numpy_read(Heap *heap, uint32_t vertex, Linker *linker) {
    PyObject *base = base_of(heap, vertex);
    const Array *array = (Array *)heap->objects[vertex];
    if (base) {
        linker->link(linker, base, 0, NATIVE, "base");
    } else if ((heap->flags[vertex] & FAMILY) == NDARRAY && is_dense(array) && strchr("OV", array->dtype->kind)) {
        read_items((PyObject *)array->dtype, array->data, count_of(array), item_size((PyObject *)array->dtype), 0, linker);
    }
}

/* None for a view of another owner, for a mapped file, and for a strided window on memory whose extent is unknown. */
Span numpy_span(const Heap *heap, uint32_t vertex) {
    const Array *array = (Array *)heap->objects[vertex];
    if ((heap->flags[vertex] & FAMILY) != NDARRAY || !is_dense(array)) return (Span){0};
    uint32_t holder = array->base ? index_get(&heap->index, array->base) : 0;
    if (holder && (heap->flags[holder] & (CHOSEN | OPAQUE)) == CHOSEN) return (Span){0};
    PyObject *lender = lender_of(array->base);
    if (lender && descends_from(Py_TYPE(lender), "mmap.mmap")) return (Span){0};
    return (Span){(uintptr_t)array->data, bytes_of(heap, heap->objects[vertex]), 0, !(array->flags & OWNS_DATA)};
}

uint64_t numpy_form(const Heap *heap, uint32_t vertex) {
    return (heap->flags[vertex] & FAMILY) == NDARRAY ? (uintptr_t)((Array *)heap->objects[vertex])->dtype->scalar : 0;
}

/* For an array (its scalar type, its shape, the address of what lends it memory). */
PyObject *numpy_describe(const Heap *heap, uint32_t vertex, Py_ssize_t *size) {
    PyObject *object = heap->objects[vertex];
    if ((heap->flags[vertex] & FAMILY) != NDARRAY) {
        *size = PyObject_TypeCheck(object, heap->numpy.row) ? as_size(get(heap->numpy.row, object, "nbytes")) : 0;
        Py_RETURN_NONE;
    }
    const Array *array = (Array *)object;
    *size = (Py_ssize_t)bytes_of(heap, object);
    PyObject *shape = get(heap->numpy.array, object, "shape");
    return shape ? Py_BuildValue("ONN", array->dtype->scalar, shape, PyLong_FromVoidPtr(lender_of(array->base))) : NULL;
}
