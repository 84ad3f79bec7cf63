/* The heap walker. One call holds the GIL from the first object to the last name, runs no Python code, and gives out
 * descriptions of the program's objects rather than the objects. */
#ifndef LETGO_HEAP_H
#define LETGO_HEAP_H

#define PY_SSIZE_T_CLEAN
#define Py_BUILD_CORE_MODULE /* frames and inline attributes have no public reader that leaves them unchanged */
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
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

typedef struct {
    Link head;
    int threshold, count;
} Generation;

enum { YOUNG, MIDDLE, OLD, PERMANENT, GENERATIONS };

static inline Link *link_next(const Link *link) { return (Link *)(link->next & ~(uintptr_t)3); }
static inline Link *link_previous(const Link *link) { return (Link *)(link->previous & ~(uintptr_t)3); }
static inline PyObject *link_object(Link *link) { return (PyObject *)(link + 1); }
static inline Link *object_link(PyObject *object) { return (Link *)object - 1; }

int find_generations(Link *heads[GENERATIONS]);
void move_to_front(Link *from, Link *to);
PyObject *keep_young(PyObject *module, PyObject *unused);

/* ---- hold.c: no automatic collection for a while ---- */

int prepare_holds(void);
void begin_hold(void);
void end_hold(void);
extern PyTypeObject hold_type;

/* ---- audit.c: no audit hooks on letgo's threads ---- */

int prepare_audit_screen(void);
void begin_audit_screen(void);
void end_audit_screen(void);

/* ---- threads.c: letgo's threads ---- */

bool is_own_thread(void);
void begin_own_thread(void);
void end_own_thread(void);
PyObject *run_own_thread(PyObject *module, PyObject *function);
PyObject *call_on_program_thread(PyObject *module, PyObject *callback);
PyObject *drop(PyObject *module, PyObject *list);
PyObject *new_event(PyObject *module, PyObject *unused);
PyObject *set_event(PyObject *module, PyObject *event);
PyObject *await_event(PyObject *module, PyObject *args);

/* ---- arrays.c: large arrays, filled with zeros ---- */

void *array_new(size_t count, size_t size);
void *array_grow(void *array, size_t count, size_t size, bool *failed);
void array_free(void *array);
void set_budget(size_t bytes); /* for all that is allocated from now on */
bool spend(size_t bytes);

/* ---- table.c: a hash table from keys to numbers; 0 stands for none ---- */

typedef struct {
    uint64_t *keys;
    uint32_t *values;
    size_t mask, count;
} Table;

/* Both may be small numbers, so `hash` is spread before they meet. */
static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash * 0xD6E8FEB86659FD93ull ^ value) * 0x9E3779B97F4A7C15ull;
    return hash ^ hash >> 29;
}

uint32_t table_get(const Table *table, uint64_t key);
void table_prefetch(const Table *table, uint64_t key);
uint32_t table_default(Table *table, uint64_t key, uint32_t value, bool *failed); /* as dict.setdefault */
void table_close(Table *table);

/* ---- fetch.c: reading memory that may have been freed ---- */

bool fetch(void *copy, const void *address, size_t bytes);
void end_fetching(void); /* due before the GIL is released */
PyObject *peek(PyObject *module, PyObject *args);

/* The pointer at this offset of an object, or NULL. */
static inline void *fetch_pointer(const void *object, size_t offset) {
    void *pointer;
    return object && fetch(&pointer, (const char *)((uintptr_t)object + offset), sizeof pointer) ? pointer : NULL;
}

/* ---- index.c: address to number, as a page table ----
 *
 * An address gets its number in one of two ways. Many are marked, with a bit each, and then numbered in order; such
 * an index is small enough to stay in the cache. Any other is set by itself. */

#define PAGE_BITS 16
#define PAGE_SLOTS ((1 << PAGE_BITS) / sizeof(PyObject)) /* no two objects start in one slot */
#define PAGE_RUNS (PAGE_SLOTS / 32)

typedef struct {
    uint32_t marks, first; /* 32 slots, and the number of the first that is marked */
} Run;

typedef struct {
    uintptr_t number; /* 0 in a free entry */
    Run *runs;
    uint32_t *slots; /* the numbers that were set, if any were */
} Page;

typedef struct {
    Page *pages; /* a hash table */
    size_t mask, count;
    Run *runs; /* of all pages, side by side */
} Index;

bool index_open(Index *index);
Page *index_add_page(Index *index, const void *address);
bool index_number_marks(Index *index, uint32_t first);
bool index_set(Index *index, const void *address, uint32_t value);
void index_close(Index *index);

/* Compilers make one instruction of this where there is one. Without it, their built-in is a call. */
static inline uint32_t count_bits(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24;
}

static inline uintptr_t page_number(const void *address) { return ((uintptr_t)address >> PAGE_BITS) + 1; }
static inline size_t slot_of(const void *address) { return (uintptr_t)address / sizeof(PyObject) % PAGE_SLOTS; }

/* The address's page, or the free entry where it would be. */
static inline Page *index_page(const Index *index, const void *address) {
    uintptr_t number = page_number(address);
    size_t at = (size_t)((number * 0x9E3779B97F4A7C15ull) >> 40) & index->mask;
    while (index->pages[at].number != number && index->pages[at].number) at = (at + 1) & index->mask;
    return &index->pages[at];
}

static inline bool index_mark(Index *index, const void *address) {
    Page *page = index_page(index, address);
    if (!page->number && !(page = index_add_page(index, address))) return false;
    page->runs[slot_of(address) / 32].marks |= 1u << slot_of(address) % 32;
    return true;
}

static inline const Run *index_run(const Index *index, const void *address) {
    const Run *runs = index_page(index, address)->runs;
    return runs ? &runs[slot_of(address) / 32] : NULL;
}

/* These return 0 for an address that has no number. */

static inline uint32_t run_get(const Run *run, const void *address) {
    uint32_t bit = 1u << slot_of(address) % 32;
    return run && run->marks & bit ? run->first + count_bits(run->marks & (bit - 1)) : 0;
}

static inline uint32_t index_get_set(const Index *index, const void *address) {
    const uint32_t *slots = index_page(index, address)->slots;
    return slots ? slots[slot_of(address)] : 0;
}

static inline uint32_t index_get(const Index *index, const void *address) {
    uint32_t number = run_get(index_run(index, address), address);
    return number ? number : index_get_set(index, address);
}

/* ---- references.c and frames.c: what an object refers to, by name ---- */

/* In the order of VIAS in letgo/_capture/naming.py. */
typedef enum {
    PLUMBING, ATTRIBUTE, LOCAL, CONTEXT, ITEM, VALUE, KEY, MEMBER, FIELD, INTERNAL,
    CHAIN, LISTED, /* only the export makes these; LISTED is an item of a plain list */
    NATIVE, STORAGE,
} Via;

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

static inline bool is_generator(PyObject *object) {
    return PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object);
}

PyObject *find_by_name(PyObject *dict, const char *name);
PyObject *find_attribute(PyObject *object, const char *name);
void read_references(PyObject *object, Reader *reader);
PyObject *name_to_python(Name name);
Frame *thread_frame(PyThreadState *thread);
bool has_frame_object(Frame *frame);
Frame *caller_frame(Frame *frame);
Frame *frame_of(PyObject *object);
PyObject *generator_of(Frame *frame);
PyCodeObject *code_of(Frame *frame);
PyObject *frame_position(Frame *frame);
void read_frame(Frame *frame, Reader *reader);
void read_borrowed(PyObject *generator, Reader *reader);

/* ---- the heap as a graph: walk.c records it, selection.c chooses a part, and export.c gives that to Python ---- */

typedef enum { RUNNING, THREAD, ATEXIT, SIGNALS } RootKind;

typedef struct {
    RootKind kind;
    void *subject;
} Root;

enum {
    /* These five go to Python, as Node.flags. */
    FROZEN = 1, NEW = 2, FINALIZER = 4, TARGET = 8, OPAQUE = 16,
    OWNER = 1 << 5,  /* a backend wants it */
    BLOB = 1 << 6,   /* a large bytes, bytearray or str */
    LEAF = 1 << 7,   /* it has no references to record */
    ANCHOR = 1 << 8, /* a root, or a module's dict: who else refers to it is of no interest */
    ROOTED = 1 << 9, /* a named root reaches it */
    HELD = 1 << 10,  /* only an object with unexplained references reaches it */
    CHOSEN = 1 << 11,
    FOLDED = 1 << 12,   /* inside a long chain */
    UNBOXED = 1 << 13,  /* a C++ object that has no Python object: `objects` has an address that only fetch() may read */
    CPP_HELD = 1 << 14, /* the references that nothing explains are C++ ones */
    COVERED = 1 << 15,  /* its buffer lies within another */
    /* The owners that are read in place. These are values of one field, and not bits. */
    NDARRAY = 1 << 16, ARRAY_PART = 2 << 16, TENSOR = 3 << 16, TORCH_STORAGE = 4 << 16, NODE = 5 << 16, FUNCTION_CONTEXT = 6 << 16,
    FAMILY = 7 << 16,
    BULK = 1 << 19,   /* it holds enough ordinary objects to be exported for their sake */
    OURS = 1 << 20,   /* an instance of one of letgo's classes */
    OPENED = 1 << 21, /* bulk.c has been here */
    /* The containers that their type's flags do not tell. These too are values of one field. */
    AS_SET = 1 << 22, AS_DEQUE = 2 << 22, AS_ORDERED_DICT = 3 << 22, AS_CACHE = 4 << 22, LAYOUT = 7 << 22,
};
typedef uint32_t Flags;
#define SEED (FINALIZER | TARGET | OWNER | BLOB)

#define FIRST_AGE (1 << 20) /* those below are for roots: 0 for C's, and then the modules in order of import */
#define MEMO_BITS 11
#define BATCH 256 /* addresses that are looked up together, so that their cache misses overlap */

typedef struct {
    PyTypeObject *type;
    Flags flags;
} TypeMemo;

typedef struct Census Census;

/* Where things are in PyTorch's objects, in bytes. It mirrors Layout in torch_layout.py; 0 stands for unknown. */
typedef struct {
    size_t impl, storage_impl, tensor_object, sizes, numel, version, counts_uses, borrow_flag, deleter, managers[2];
    size_t grad, grad_fn, base, edges, edge_size, node_object, variable, hooks[3];
    size_t context_object, context_node, context_saved, saved_size, saved_hooks, pack, unpack, packed;
} Layout;

typedef struct {
    PyTypeObject *tensor_base, *tensor, *storage, *context, *node; /* NULL without torch */
    PyObject *node_types;                                          /* by name */
    Layout at;
} Torch;

typedef struct {
    PyTypeObject *array, *row, *flat; /* NULL without NumPy */
} NumPy;

/* The vertices are the roots held from C, then the tracked objects, then those found through a reference.
 * Vertex 0 is always a root, so 0 also stands for an object that has no vertex. */
typedef struct {
    Index index;
    Table unboxed; /* the vertices of C++ objects, by address */
    uint32_t root_count, tracked_end, count, capacity;
    Root *roots;
    PyObject **objects; /* NULL for a root */
    uint32_t *first;    /* a vertex's references are edges[first[vertex]:first[vertex + 1]] */
    uint32_t *age;      /* lower for older objects */
    int32_t *refcount;
    Flags *flags;
    uint32_t *hidden; /* how many of the edges to a vertex the collector does not see */
    uint64_t *weight; /* its bytes and its share of the numbers and strings that it refers to; later, its bulk */
    uint32_t *edges;
    size_t edge_count, edge_capacity;
    PyObject *plain_target; /* a target of a kind that is otherwise passed over, such as a short str */
    PyObject *pending[BATCH]; /* references that are not yet edges; a NULL ends each vertex's */
    uint32_t pending_count;
    uint32_t reading; /* the vertex that the first of them belongs to */
    uint32_t *indegree, *parent, *chosen;
    uint32_t chosen_count;
    size_t garbage_bytes;
    uint64_t min_bulk;                   /* 0 if none is wanted */
    uint64_t object_bytes, malloc_bytes; /* of all ordinary objects, and the part of that which malloc gave */
    Table entries;                       /* by vertex, those of all the collections that it stands for */
    PyObject *bulks;                     /* the export's table of them */
    bool has_garbage;
    bool truncated, failed;
    PyObject *owners, *described; /* tuples of (type, readings); see _heap.pyi */
    Torch torch;
    NumPy numpy;
    const Census *baseline; /* or NULL */
    TypeMemo memo[1 << MEMO_BITS][2];
} Heap;

#define EACH_TARGET(heap, vertex, at)                                                                                  \
    for (const uint32_t *at = (heap)->edges + (heap)->first[vertex], *end_ = (heap)->edges + (heap)->first[(vertex) + 1]; \
         at < end_; at++)

/* NULL for a root or a C++ object. */
static inline PyObject *object_at(const Heap *heap, uint32_t vertex) { return heap->flags[vertex] & UNBOXED ? NULL : heap->objects[vertex]; }
static inline bool is_kept(const Heap *heap, uint32_t vertex) { return (heap->flags[vertex] & (CHOSEN | FOLDED)) == CHOSEN; }

int walk_heap(Heap *heap, PyObject *targets, PyObject *finalizers);
int select_vertices(Heap *heap);
bool sort_by_age(const Heap *heap, uint32_t *vertices, uint32_t count);
PyObject *export_graph(Heap *heap, uint32_t fold_above, uint32_t refuse_above);
void close_heap(Heap *heap);
bool make_room(Heap *heap, size_t capacity);
void number_tracked(Heap *heap, Link *heads[GENERATIONS]);

/* ---- roots.c: what C holds ---- */

bool list_roots(Heap *heap);
void read_root(const Heap *heap, uint32_t vertex, Reader *reader);

/* ---- types.c: what a type's instances are to the walk ---- */

PyObject *readings_for(PyTypeObject *type, PyObject *wanted);
bool descends_from(PyTypeObject *type, const char *name);
Flags remember_type(Heap *heap, TypeMemo *pair, PyTypeObject *type);

static inline Flags flags_of_type(Heap *heap, PyTypeObject *type) {
    TypeMemo *pair = heap->memo[((uintptr_t)type * 0x9E3779B97F4A7C15ull) >> (64 - MEMO_BITS)];
    return pair[0].type == type ? pair[0].flags : pair[1].type == type ? pair[1].flags : remember_type(heap, pair, type);
}

/* Of a bytes, bytearray or str. Smaller ones are ordinary Python data. */
static inline bool is_large(PyObject *blob) {
    return (PyUnicode_CheckExact(blob) ? ((PyASCIIObject *)blob)->length : Py_SIZE(blob)) >= 64 * 1024;
}

/* ---- sizes.c and bulk.c: ordinary Python objects ---- */

#define MOST_SHARERS 1024 /* a value with more references is a constant of the program's */

size_t own_size(Heap *heap, PyObject *object, Flags flags);
size_t share_of_leaf(Heap *heap, PyObject *object);
void find_bulk(Heap *heap, uint32_t *order, uint32_t reached);
uint64_t bulk_entries(const Heap *heap, uint32_t vertex);
PyObject *describe_bulk(Heap *heap, uint32_t vertex, uint32_t row, uint64_t bytes, uint64_t entries);

/* ---- census.c: which objects are new ---- */

PyObject *take_census(Heap *heap);
const Census *open_census(PyObject *capsule);
bool is_new(const Heap *heap, uint32_t vertex);

/* ---- owners.c, numpy.c and torch.c: the references and buffers that the collector does not see ---- */

typedef struct Linker {
    /* `unboxed` is 0 for a live Python object, and otherwise the flags of the C++ object. */
    void (*link)(struct Linker *, void *target, Flags unboxed, Via via, const char *name);
} Linker;

/* The memory that a vertex owns, or is. */
typedef struct {
    uintptr_t start;
    size_t bytes;
    uint16_t device; /* torch's code for it; 0 is the host */
    bool borrowed;   /* it may be another owner's too */
} Span;

void prefetch_hidden(const Heap *heap, const uint32_t *order, uint32_t at, uint32_t end);
void read_hidden(Heap *heap, uint32_t vertex, Linker *linker);
uint32_t vertex_of(const Heap *heap, void *target, Flags unboxed);
bool is_hidden(const Heap *heap, uint32_t source, uint32_t target);
Span span_of(const Heap *heap, uint32_t vertex);
PyObject *take_readings(PyObject *object, PyObject *readings);

void numpy_read(Heap *heap, uint32_t vertex, Linker *linker);
Span numpy_span(const Heap *heap, uint32_t vertex);
uint64_t numpy_form(const Heap *heap, uint32_t vertex);
PyObject *numpy_describe(const Heap *heap, uint32_t vertex, Py_ssize_t *size);

bool parse_torch(PyObject *description, Torch *torch);
void torch_prefetch(const Heap *heap, uint32_t vertex, int stage);
void torch_read(Heap *heap, uint32_t vertex, Linker *linker);
void torch_settle(Heap *heap, uint32_t vertex);
Span torch_span(const Heap *heap, uint32_t vertex);
uint64_t torch_form(const Heap *heap, uint32_t vertex);
PyObject *torch_kind(const Heap *heap, uint32_t vertex);
PyObject *torch_describe(const Heap *heap, uint32_t vertex);
PyObject *tensor_revision(PyObject *module, PyObject *args);

/* ---- classes.c: which of torch's C++ classes an object has ---- */

typedef enum {
    FOREIGN, DENSE_TENSOR, SPARSE_TENSOR, NESTED_TENSOR, OPAQUE_TENSOR, STORAGE_IMPL, AUTOGRAD_META, VIEW_META, AUTOGRAD_NODE,
    PYTHON_HOOK, SAVED_HOOKS,
} Role;

typedef struct {
    size_t offset;
    bool is_list;
    char name[64], packed_name[80];
} SavedField;

typedef struct {
    Role role;
    char name[96]; /* without its namespaces */
    /* Of a node, once `learned`: its Python type if it has one, and where it keeps what it saved for backward. */
    bool learned;
    PyObject *type;
    SavedField *saved;
    int saved_count;
} Class;

Class *class_of(const void *object); /* never NULL */
Class *node_class(const Torch *torch, const void *node);

/* ---- crowds.c: many like objects as one ---- */

bool find_crowds(Heap *heap, const uint32_t *kept, uint32_t count, uint32_t goal, uint32_t *leader);

/* ---- live.c, probes.c and tracer.c: for finding the line ---- */

PyObject *live_references(PyObject *module, PyObject *object);
PyObject *live_pointers_at(PyObject *module, PyObject *addresses);
PyObject *live_codes(PyObject *module, PyObject *unused);
PyObject *live_newborn(PyObject *module, PyObject *args);
PyObject *live_newborn_pointers(PyObject *module, PyObject *args);
PyObject *live_young(PyObject *module, PyObject *args);
PyObject *live_strays(PyObject *module, PyObject *type_name);
PyObject *probe_pointer(PyObject *module, PyObject *object);
PyObject *probe_read(PyObject *module, PyObject *requests);
PyObject *probe_length(PyObject *module, PyObject *object);
PyObject *probe_named(PyObject *module, PyObject *args);
PyObject *probe_parts(PyObject *module, PyObject *object);
PyObject *probe_running_frame(PyObject *module, PyObject *args);
PyObject *probe_stacks(PyObject *module, PyObject *unused);
PyObject *set_tracer(PyObject *module, PyObject *callback);

/* ---- vocabulary.c: the words of the program's code ---- */

PyObject *learn_loaded_code(PyObject *module, PyObject *args);
PyObject *mark_words(PyObject *module, PyObject *args);
PyObject *mark_string(PyObject *module, PyObject *args);
PyObject *marks_of(PyObject *module, PyObject *text);
PyObject *drop_marks(PyObject *module, PyObject *args);

/* ---- stamps.c: when each object was made ---- */

PyObject *set_stamp(PyObject *module, PyObject *number);
PyObject *stamp_at(PyObject *module, PyObject *address);
uint32_t stamp_of(const void *object);

#endif
