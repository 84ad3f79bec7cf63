/* Reads PyTorch's tensors, storages and autograd graphs in place. torch_layout.py finds the offsets.
 *
 * Any of these may be freed at any moment, by a thread that does not hold the GIL. So they are read only through
 * fetch(), a pointer counts only if it leads to an object of the expected class, and no reference is ever taken. The
 * worst that a race can do is to add or drop an edge in one capture. */
#include "heap.h"

#define WORD sizeof(void *)
#define CACHE_LINE 64
#define INLINE_DIMENSIONS 5 /* the sizes of more are kept elsewhere */
#define MAX_DIMENSIONS 64
#define MAX_ITEMS (1 << 20) /* a longer vector is nonsense */
#define PARTS_WITHIN 8      /* words after a tensor's own fields, in which a sparse one keeps its indices and values */
#define BASE_ENGAGED 48     /* from a view's base to the flag of the std::optional that it is in */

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
    void *storage, *autograd;
} Tensor;

typedef struct {
    int64_t numel;
    uint16_t dtype, device;
} Elements;

/* The context of a storage whose deleter is a std::function, in libstdc++. */
typedef struct {
    void *data;
    PyObject *captured;
    void *unused, *manager; /* each lambda has its own manager */
} Closure;

typedef struct {
    char *next, *end;
} Vector;

static inline char *field(const void *object, size_t offset) { return (char *)((uintptr_t)object + offset); }

/* ---- copies that are checked ---- */

static bool fetch_tensor(const void *impl, Tensor *tensor) {
    Role role = class_of(impl)->role;
    return role >= DENSE_TENSOR && role <= OPAQUE_TENSOR && fetch(tensor, impl, sizeof *tensor) && tensor->uses;
}

/* False too for meta, fake and wrapper tensors' storages, which claim a size but have no address. */
static bool fetch_storage(const void *impl, Storage *storage) {
    bool read = fetch(storage, impl, sizeof *storage) && class_of(impl)->role == STORAGE_IMPL;
    return read && storage->uses && storage->data && storage->size > 0;
}

static Vector fetch_vector(const void *object, size_t offset, size_t item_size) {
    Vector vector;
    if (!object || !offset || !item_size || !fetch(&vector, field(object, offset), sizeof vector)) return (Vector){NULL, NULL};
    size_t bytes = (uintptr_t)vector.end - (uintptr_t)vector.next;
    return bytes % item_size == 0 && bytes / item_size <= MAX_ITEMS ? vector : (Vector){NULL, NULL};
}

static const void *autograd_of(const Tensor *tensor) {
    Role role = class_of(tensor->autograd)->role;
    return role == AUTOGRAD_META || role == VIEW_META ? tensor->autograd : NULL;
}

/* ---- between Python objects and C++ objects ---- */

static size_t offset_of_impl(const Layout *at, Flags family) {
    return family == TENSOR ? at->impl : family == TORCH_STORAGE ? at->storage_impl : family == NODE ? sizeof(PyObject) : at->context_node;
}

static void *impl_at(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    size_t offset = offset_of_impl(&heap->torch.at, heap->flags[vertex] & FAMILY);
    return heap->flags[vertex] & UNBOXED ? (void *)object : offset ? *(void **)field(object, offset) : NULL;
}

/* The object at this address, if the walk has it already, which proves that it is alive. */
static PyObject *known_object(const Heap *heap, void *address) {
    PyObject *object = address ? heap->objects[index_get(&heap->index, address)] : NULL;
    return object && object == address && Py_REFCNT(object) ? object : NULL;
}

/* The Python object in this slot of a C++ object, if it points back. The slot's lowest bit is a flag. */
static PyObject *box_of(Heap *heap, void *impl, size_t slot, Flags family) {
    PyObject *box = slot ? known_object(heap, (void *)((uintptr_t)fetch_pointer(impl, slot) & ~(uintptr_t)1)) : NULL;
    if (!box || (flags_of_type(heap, Py_TYPE(box)) & FAMILY) != family) return NULL;
    return *(void **)field(box, offset_of_impl(&heap->torch.at, family)) == impl ? box : NULL;
}

/* ---- links ---- */

static void link_tensor(Heap *heap, Linker *linker, void *impl, const char *name) {
    Tensor tensor;
    if (!fetch_tensor(impl, &tensor)) return;
    PyObject *box = box_of(heap, impl, heap->torch.at.tensor_object, TENSOR);
    linker->link(linker, box ? (void *)box : impl, box ? 0 : UNBOXED | OWNER | TENSOR, NATIVE, name);
}

static void link_node(Heap *heap, Linker *linker, void *node, const char *name) {
    const Layout *at = &heap->torch.at;
    if (class_of(node)->role != AUTOGRAD_NODE) return;
    PyObject *box = box_of(heap, node, at->node_object, NODE);
    if (!box) box = box_of(heap, node, at->context_object, FUNCTION_CONTEXT);
    linker->link(linker, box ? (void *)box : node, box ? 0 : UNBOXED | OWNER | NODE, NATIVE, name);
}

static void link_storage(Linker *linker, void *impl) {
    Storage storage;
    if (fetch_storage(impl, &storage)) linker->link(linker, impl, UNBOXED | OWNER | TORCH_STORAGE, STORAGE, "");
}

/* Dropping a Python object takes the GIL, so one that a live C++ object points to is alive. The collector does not
 * list arrays and bytes, which must then also look the part: a freed object has no plausible count. */
static void link_object_in(Heap *heap, Linker *linker, PyObject *address, const char *name) {
    PyObject head;
    bool alive = known_object(heap, address);
    if (!alive && fetch(&head, address, sizeof head) && Py_REFCNT(&head) > 0 && Py_REFCNT(&head) < MAX_ITEMS) {
        PyTypeObject *type = head.ob_type;
        alive = type && (type == heap->numpy.array || type == &PyBytes_Type || type == &PyByteArray_Type || type == &PyTuple_Type);
    }
    if (alive) linker->link(linker, address, 0, NATIVE, name);
}

/* ---- what each kind of object refers to ---- */

static void read_storage(Heap *heap, void *impl, Linker *linker) {
    const Layout *at = &heap->torch.at;
    Storage storage;
    Closure closure;
    if (!at->deleter || !fetch_storage(impl, &storage) || (uintptr_t)storage.deleter != at->deleter) return;
    if (!fetch(&closure, storage.context, sizeof closure) || closure.data != storage.data) return;
    if ((uintptr_t)closure.manager == at->managers[0] || (uintptr_t)closure.manager == at->managers[1]) {
        link_object_in(heap, linker, closure.captured, "lender");
    }
}

/* Its parts are the first run of tensors after the fields that every tensor has. The values come last. */
static void read_sparse(Heap *heap, void *impl, Linker *linker) {
    void *words[PARTS_WITHIN + 1] = {NULL};
    Tensor part;
    if (!fetch(words, field(impl, heap->torch.at.numel + sizeof(Elements)), PARTS_WITHIN * WORD)) return;
    int at = 0;
    while (at < PARTS_WITHIN && !fetch_tensor(words[at], &part)) at++;
    for (bool more = at < PARTS_WITHIN; more; at++) {
        more = fetch_tensor(words[at + 1], &part);
        link_tensor(heap, linker, words[at], more ? "indices" : "values");
    }
}

static void read_tensor(Heap *heap, void *impl, Linker *linker) {
    const Layout *at = &heap->torch.at;
    Tensor tensor;
    if (!fetch_tensor(impl, &tensor)) return;
    link_storage(linker, tensor.storage);
    if (class_of(impl)->role == SPARSE_TENSOR) read_sparse(heap, impl, linker);
    const void *autograd = at->edges ? autograd_of(&tensor) : NULL;
    if (!autograd) return;
    if (class_of(autograd)->role == VIEW_META && (uint8_t)(uintptr_t)fetch_pointer(autograd, at->base + BASE_ENGAGED)) {
        link_tensor(heap, linker, fetch_pointer(autograd, at->base), "_base");
    }
    link_tensor(heap, linker, fetch_pointer(autograd, at->grad), "grad");
    link_node(heap, linker, fetch_pointer(autograd, at->grad_fn), "grad_fn");
}

static void read_saved(Heap *heap, const char *saved, const SavedField *names, Linker *linker) {
    link_tensor(heap, linker, fetch_pointer(saved, 0), names->name);
    const Layout *at = &heap->torch.at;
    void *hooks = at->saved_hooks ? fetch_pointer(saved, at->saved_hooks) : NULL;
    if (!hooks || class_of(hooks)->role != SAVED_HOOKS) return;
    link_object_in(heap, linker, fetch_pointer(hooks, at->packed), names->packed_name);
    link_object_in(heap, linker, fetch_pointer(hooks, at->unpack), "unpack_hook");
    link_object_in(heap, linker, fetch_pointer(hooks, at->pack), "pack_hook");
}

static void read_saved_list(Heap *heap, const void *holder, const SavedField *list, Linker *linker) {
    size_t size = heap->torch.at.saved_size;
    for (Vector items = fetch_vector(holder, list->offset, size); items.next != items.end; items.next = field(items.next, size)) {
        read_saved(heap, items.next, list, linker);
    }
}

static void read_node(Heap *heap, void *node, Linker *linker) {
    const Layout *at = &heap->torch.at;
    const Class *class = node_class(&heap->torch, node);
    if (class->role != AUTOGRAD_NODE) return;
    for (Vector edges = fetch_vector(node, at->edges, at->edge_size); edges.next != edges.end; edges.next = field(edges.next, at->edge_size)) {
        link_node(heap, linker, fetch_pointer(edges.next, 0), "next_functions");
    }
    if (class->type == (PyObject *)heap->torch.node) link_tensor(heap, linker, fetch_pointer(node, at->variable), "variable");
    for (const SavedField *saved = class->saved; saved && saved < class->saved + class->saved_count; saved++) {
        if (saved->is_list) read_saved_list(heap, node, saved, linker);
        else read_saved(heap, field(node, saved->offset), saved, linker);
    }
    for (size_t list = 0; list < Py_ARRAY_LENGTH(at->hooks); list++) {
        for (Vector hooks = fetch_vector(node, at->hooks[list], WORD); hooks.next != hooks.end; hooks.next = field(hooks.next, WORD)) {
            void *hook = fetch_pointer(hooks.next, 0);
            if (class_of(hook)->role == PYTHON_HOOK) link_object_in(heap, linker, fetch_pointer(hook, WORD), "hooks");
        }
    }
}

/* The `ctx` of a custom Function keeps what was saved, and may have outlived its node. */
static void read_context(Heap *heap, PyObject *context, void *node, Linker *linker) {
    const Layout *at = &heap->torch.at;
    if (at->context_object && box_of(heap, node, at->context_object, FUNCTION_CONTEXT) == context) read_node(heap, node, linker);
    read_saved_list(heap, context, &(SavedField){at->context_saved, true, "saved_tensors", "saved_tensors (packed)"}, linker);
}

void torch_read(Heap *heap, uint32_t vertex, Linker *linker) {
    void *impl = impl_at(heap, vertex);
    switch (heap->flags[vertex] & FAMILY) {
    case TENSOR: read_tensor(heap, impl, linker); break;
    case NODE: read_node(heap, impl, linker); break;
    case FUNCTION_CONTEXT: read_context(heap, heap->objects[vertex], impl, linker); break;
    default:
        if (heap->flags[vertex] & UNBOXED) read_storage(heap, impl, linker);
        else link_storage(linker, impl);
    }
}

/* C++ objects lie scattered among their buffers, so each is a cache miss. Each stage uses what the one before fetched. */
void torch_prefetch(const Heap *heap, uint32_t vertex, int stage) {
    const Layout *at = &heap->torch.at;
    Flags family = heap->flags[vertex] & FAMILY;
    void *impl = stage ? impl_at(heap, vertex) : heap->objects[vertex];
    if (stage < 2) {
        size_t read = !stage ? 0 : family == TENSOR ? at->numel : family == NODE ? at->hooks[2] : sizeof(Storage);
        for (size_t line = 0; line < read + CACHE_LINE; line += CACHE_LINE) __builtin_prefetch(field(impl, line));
    } else if (family == NODE) {
        __builtin_prefetch(fetch_pointer(impl, at->edges));
    } else if (family == TENSOR) {
        void *storage = fetch_pointer(impl, offsetof(Tensor, storage));
        __builtin_prefetch(storage), __builtin_prefetch(field(storage, sizeof(Storage) - 1));
        table_prefetch(&heap->unboxed, (uintptr_t)storage);
    }
}

/* ---- reference counts ---- */

static int64_t uses_of(const void *impl) { return (uint32_t)(uintptr_t)fetch_pointer(impl, WORD) & INT32_MAX; }

/* Once made, a storage's Python object lives as long as the storage. If nobody refers to it, it holds nothing. */
static void dismiss_wrapper(Heap *heap, uint32_t vertex) {
    heap->flags[vertex] &= ~(OWNER | FAMILY);
    for (uint32_t *edge = heap->edges + heap->first[vertex]; edge < heap->edges + heap->first[vertex + 1]; edge++) {
        if (!(heap->flags[*edge] & UNBOXED)) continue;
        heap->indegree[*edge]--; /* it still counts as hidden, and so explains one use */
        heap->indegree[*edge = 0]++;
    }
}

/* Gives a C++ object and its Python object, which are one vertex, the references of both. A wrapper is settled before
 * its storage, since the collector tracks it. */
void torch_settle(Heap *heap, uint32_t vertex) {
    Flags family = heap->flags[vertex] & FAMILY;
    bool boxed = !(heap->flags[vertex] & UNBOXED), is_node = family == NODE || family == FUNCTION_CONTEXT;
    int64_t hidden = heap->hidden[vertex], uses = is_node ? 0 : uses_of(impl_at(heap, vertex));
    int64_t unexplained = Py_MAX(0, heap->refcount[vertex] - ((int64_t)heap->indegree[vertex] - hidden)) * boxed;
    /* While C++ uses the object, it keeps the Python object with one reference. Before torch 2.10 it takes only the last
     * one, and the Python object then gives up its own use. */
    size_t flag = is_node ? 0 : heap->torch.at.borrow_flag;
    bool borrows = flag && boxed && *(bool *)field(heap->objects[vertex], flag);
    int64_t native = family == TORCH_STORAGE ? uses * !boxed : family == TENSOR && heap->torch.at.counts_uses ? uses - boxed + borrows : 0;
    if (unexplained && (is_node || (flag ? borrows : family == TENSOR ? native > 0 : uses != 1))) unexplained--;
    if (native > 0 && !unexplained) heap->flags[vertex] |= CPP_HELD;
    heap->refcount[vertex] = (int32_t)Py_MIN(1 << 30, heap->indegree[vertex] + Py_MAX(0, unexplained + native - hidden));
    if (heap->refcount[vertex] || heap->flags[vertex] & TARGET) return;
    if (family == TORCH_STORAGE && boxed) {
        dismiss_wrapper(heap, vertex);
    } else {
        heap->refcount[vertex] = 1;
        heap->flags[vertex] |= CPP_HELD;
    }
}

/* ---- descriptions ---- */

Span torch_span(const Heap *heap, uint32_t vertex) {
    Storage storage;
    if ((heap->flags[vertex] & (UNBOXED | FAMILY)) != (UNBOXED | TORCH_STORAGE) || !fetch_storage(heap->objects[vertex], &storage)) return (Span){0};
    uint16_t device = storage.device & 0xFF ? storage.device : 0; /* the host's index is of no account */
    return (Span){(uintptr_t)storage.data, (size_t)storage.size, device, storage.context != storage.data};
}

static Elements elements_of(const Layout *at, const void *impl) {
    Elements elements;
    return fetch(&elements, field(impl, at->numel), sizeof elements) ? elements : (Elements){0};
}

/* Equal for objects that differ in no more than their shape. */
uint64_t torch_form(const Heap *heap, uint32_t vertex) {
    void *impl = impl_at(heap, vertex);
    Elements elements = (heap->flags[vertex] & FAMILY) == TENSOR ? elements_of(&heap->torch.at, impl) : (Elements){0};
    return mix((uintptr_t)class_of(impl), (uint64_t)elements.dtype << 16 | elements.device);
}

/* The type that the Python object of a C++ one would have; None if there is no such type. Borrowed. */
PyObject *torch_kind(const Heap *heap, uint32_t vertex) {
    Flags family = heap->flags[vertex] & FAMILY;
    PyObject *type = family == TENSOR ? (PyObject *)heap->torch.tensor : family == NODE ? class_of(heap->objects[vertex])->type : NULL;
    return type ? type : Py_None;
}

static PyObject *shape_of(const Layout *at, const void *impl) {
    int64_t sizes[MAX_DIMENSIONS];
    size_t count = (size_t)fetch_pointer(impl, at->sizes);
    const void *start = count > INLINE_DIMENSIONS ? fetch_pointer(impl, at->sizes + WORD) : field(impl, at->sizes + WORD);
    if (class_of(impl)->role == NESTED_TENSOR || count > MAX_DIMENSIONS || !fetch(sizes, start, count * sizeof *sizes)) Py_RETURN_NONE;
    PyObject *shape = PyTuple_New((Py_ssize_t)count);
    for (size_t axis = 0; shape && axis < count; axis++) {
        PyObject *size = PyLong_FromLongLong(sizes[axis]);
        if (size) PyTuple_SET_ITEM(shape, axis, size);
        else Py_CLEAR(shape);
    }
    return shape;
}

/* For a tensor (dtype, device, shape, whether its memory is opaque), and for a storage its device. */
PyObject *torch_describe(const Heap *heap, uint32_t vertex) {
    void *impl = impl_at(heap, vertex);
    Tensor tensor;
    if ((heap->flags[vertex] & FAMILY) == TORCH_STORAGE) return PyLong_FromLong(torch_span(heap, vertex).device);
    if ((heap->flags[vertex] & FAMILY) != TENSOR || !fetch_tensor(impl, &tensor)) Py_RETURN_NONE;
    Elements elements = elements_of(&heap->torch.at, impl);
    PyObject *opaque = class_of(impl)->role == OPAQUE_TENSOR ? Py_True : Py_False;
    return Py_BuildValue("iiNO", elements.dtype, elements.device, shape_of(&heap->torch.at, impl), opaque);
}

/* ---- from Python ---- */

bool parse_torch(PyObject *description, Torch *torch) {
    PyObject *offsets;
    PyTypeObject *type = &PyType_Type;
    if (description == Py_None) return true;
    if (!PyArg_ParseTuple(description, "O!O!O!O!O!O!O!", type, &torch->tensor_base, type, &torch->tensor, type, &torch->storage, type,
                          &torch->context, type, &torch->node, &PyDict_Type, &torch->node_types, &PyTuple_Type, &offsets)) {
        return false;
    }
    size_t words[sizeof(Layout) / sizeof(size_t)];
    if (PyTuple_GET_SIZE(offsets) != Py_ARRAY_LENGTH(words)) PyErr_SetString(PyExc_ValueError, "that is no layout");
    for (size_t at = 0; at < Py_ARRAY_LENGTH(words) && !PyErr_Occurred(); at++) words[at] = PyLong_AsSize_t(PyTuple_GET_ITEM(offsets, at));
    if (PyErr_Occurred()) return false;
    memcpy(&torch->at, words, sizeof words);
    return true;
}

static uint64_t version_of(const Layout *at, const void *impl) {
    return at->version ? (uint32_t)(uintptr_t)fetch_pointer(fetch_pointer(impl, at->version), 2 * WORD) : 0;
}

PyObject *tensor_revision(PyObject *module, PyObject *args) {
    PyObject *description, *object;
    Torch torch = {NULL};
    Tensor tensor;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &description, &object) || !parse_torch(description, &torch)) return NULL;
    if (!PyObject_TypeCheck(object, torch.tensor_base)) Py_RETURN_NONE;
    void *impl = *(void **)field(object, torch.at.impl);
    void *grad = torch.at.grad && fetch_tensor(impl, &tensor) ? fetch_pointer(autograd_of(&tensor), torch.at.grad) : NULL;
    uint64_t revision = mix(mix(version_of(&torch.at, impl), (uintptr_t)grad), version_of(&torch.at, grad));
    end_fetching();
    return PyLong_FromUnsignedLongLong(revision);
}
