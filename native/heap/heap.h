/* The heap walker. One call holds the GIL from the first object to the last name, and runs no Python code. */
#ifndef LETGO_HEAP_H
#define LETGO_HEAP_H

#define PY_SSIZE_T_CLEAN
#define Py_BUILD_CORE_MODULE /* frames and inline attributes have no public reader that leaves them unchanged */
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef Py_GIL_DISABLED
#error "letgo needs the GIL to hold the heap still: free-threaded Python is not supported"
#endif
#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x030F0000
#error "letgo supports CPython 3.11 to 3.14"
#endif

#define PY_AT_LEAST(minor) (PY_MINOR_VERSION >= (minor))
#define NOWHERE UINT32_MAX

/* ---- generations.c: the collector's lists ---- */

typedef struct Link {
    uintptr_t next, previous; /* the low bits are the collector's flags */
} Link;

enum { YOUNG, MIDDLE, OLD, PERMANENT, GENERATIONS };

static inline Link *link_next(const Link *link) { return (Link *)(link->next & ~(uintptr_t)3); }
static inline Link *link_previous(const Link *link) { return (Link *)(link->previous & ~(uintptr_t)3); }
static inline PyObject *link_object(Link *link) { return (PyObject *)(link + 1); }
static inline Link *object_link(PyObject *object) { return (Link *)object - 1; }

int find_generations(Link *heads[GENERATIONS]);

/* ---- index.c: address to number, as a page table ---- */

#define PAGE_BITS 16
#define SLOT_BITS 5 /* tracked objects start at least 32 bytes apart */
#define PAGE_SLOTS (1 << (PAGE_BITS - SLOT_BITS))

typedef struct {
    uintptr_t number;
    uint32_t *slots;
} Page;

typedef struct {
    Page *pages;
    size_t mask, count;
} Index;

static inline Page *index_page(const Index *index, uintptr_t number) {
    size_t at = (size_t)((number * 0x9E3779B97F4A7C15ull) >> 40) & index->mask;
    while (index->pages[at].slots && index->pages[at].number != number) at = (at + 1) & index->mask;
    return &index->pages[at];
}

/* Returns 0 for an address that has no entry. */
static inline uint32_t index_get(const Index *index, const void *address) {
    const uint32_t *slots = index_page(index, (uintptr_t)address >> PAGE_BITS)->slots;
    return slots ? slots[((uintptr_t)address >> SLOT_BITS) % PAGE_SLOTS] : 0;
}

bool index_open(Index *index);
bool index_set(Index *index, const void *address, uint32_t value);
void index_close(Index *index);

/* ---- references.c and frames.c: what an object refers to, by name ---- */

/* In the order of VIAS in letgo/_capture/naming.py. */
typedef enum { PLUMBING, ATTRIBUTE, LOCAL, CONTEXT, ITEM, VALUE, KEY, MEMBER, FIELD, INTERNAL } Via;

typedef struct {
    Via via;
    PyObject *text;      /* the name is a str, */
    const char *literal; /* or a C string, */
    Py_ssize_t position; /* or an index; or it is absent, as -1 */
} Name;

typedef struct Reader {
    void (*offer)(struct Reader *, PyObject *child, Name name);
} Reader;

static inline void offer(Reader *reader, PyObject *child, Via via, const char *literal) {
    if (child) reader->offer(reader, child, (Name){via, NULL, literal, -1});
}

static inline void offer_named(Reader *reader, PyObject *child, Via via, PyObject *text) {
    if (child) reader->offer(reader, child, (Name){via, text && PyUnicode_CheckExact(text) ? text : NULL, NULL, -1});
}

typedef struct _PyInterpreterFrame Frame;

void read_references(PyObject *object, Reader *reader);
PyObject *name_to_python(Name name);
Frame *thread_frame(PyThreadState *thread);
Frame *caller_frame(Frame *frame);
Frame *frame_of(PyObject *object);
PyObject *generator_of(Frame *frame);
PyCodeObject *code_of(Frame *frame);
PyObject *frame_position(Frame *frame);
void read_frame(Frame *frame, Reader *reader);

/* ---- roots.c: what C holds ---- */

typedef enum { RUNNING, THREAD, ATEXIT, SIGNALS } RootKind;

typedef struct {
    RootKind kind;
    void *subject;
} Root;

void read_root(Root root, Reader *reader);

/* ---- walk.c, selection.c, export.c: the heap as a graph ---- */

enum {
    /* These five go to Python, as Node.flags. */
    FROZEN = 1, NEW = 2, FINALIZER = 4, TARGET = 8, OPAQUE = 16,
    OWNER = 1 << 5,  /* a backend wants it */
    BLOB = 1 << 6,   /* a large bytes, bytearray or str */
    DONE = 1 << 7,   /* its references are recorded, or it has none */
    ANCHOR = 1 << 8, /* a root, or a module's dict: who else refers to it is of no interest */
    ROOTED = 1 << 9, /* a named root reaches it */
    HELD = 1 << 10,  /* only an object with unexplained references reaches it */
    CHOSEN = 1 << 11,
    FOLDED = 1 << 12, /* inside a long chain */
};
#define SEED (FINALIZER | TARGET | OWNER | BLOB)

typedef struct {
    PyObject *object; /* NULL for a root held from C; those come first, in the order of Heap.roots */
    uint32_t first, count; /* its references, in Heap.edges */
} Vertex;

typedef struct {
    PyTypeObject *type;
    uint16_t flags;
    bool wanted;
} TypeMemo;

typedef struct {
    Index index; /* address to vertex + 1 */
    Vertex *vertices;
    int32_t *refcount;
    uint16_t *flags;
    uint32_t count, capacity;
    uint32_t *edges;
    size_t edge_count, edge_capacity;
    Root *roots;
    uint32_t root_count;
    uint32_t *indegree, *parent, *chosen;
    uint32_t chosen_count;
    uint32_t plain_target; /* a target of a kind that is otherwise passed over, such as a short str; or 0 */
    size_t garbage_bytes;
    bool truncated, failed;
    PyObject *owner_types, *kin_types;
    TypeMemo memo[1024];
} Heap;

static inline uint32_t vertex_of(const Heap *heap, PyObject *object) {
    uint32_t vertex = index_get(&heap->index, object) - 1;
    return vertex != NOWHERE && heap->vertices[vertex].object == object ? vertex : NOWHERE;
}

static inline uint32_t type_stamp(PyObject *object) { return (uint32_t)((uintptr_t)Py_TYPE(object) >> 3) | 1; }

int list_roots(Heap *heap);
int walk_heap(Heap *heap, PyObject *targets, PyObject *finalized);
int select_vertices(Heap *heap);
PyObject *export_graph(Heap *heap, PyObject *described_types, const Index *baseline);
void close_heap(Heap *heap);

/* ---- native.c: for backends ---- */

PyObject *native_peek(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *native_pointees(PyObject *module, PyObject *vector);
PyObject *native_drain_unless_running(PyObject *module, PyObject *args);

/* ---- live.c and tracer.c: for finding the line ---- */

PyObject *live_references(PyObject *module, PyObject *object);
PyObject *live_objects_at(PyObject *module, PyObject *addresses);
PyObject *live_instances(PyObject *module, PyObject *type);
PyObject *live_newborn(PyObject *module, PyObject *args);
PyObject *live_young(PyObject *module, PyObject *args);
PyObject *live_strays(PyObject *module, PyObject *type_name);
PyObject *set_tracer(PyObject *module, PyObject *callback);

#endif
