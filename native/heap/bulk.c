/* Sums ordinary Python objects up the tree of shortest paths, and marks the holders that have enough of them.
 *
 * A holder's *bulk* is its own size and that of all beneath it, less what is the bulk of a holder further down. It goes
 * to Python as one node, so that a list of a million numbers costs no more than a tensor. */
#include "heap.h"

#define DEEPEST 32             /* references from a root; beyond that a structure is a chain, and counts as one */
#define MIN_GARBAGE (1 << 20)  /* all the garbage that leads to a holder is exported with it, which takes time */
#define RECORD_FIELDS 16       /* a dict or tuple with no more is a record, whose parts have names */
#define MIN_OPENED 1024        /* bytes of an entry, for the collections inside it to be told apart */
#define OPENED_DEPTH 4
#define MAX_PARTS 64
#define FEW_SAMPLES 8
#define MANY_SAMPLES 64
#define MANY_SAMPLES_FROM (1 << 20)

/* ---- collections ---- */

static int count_visit(PyObject *child, void *count) { return ++*(size_t *)count, 0; }

static size_t length_of(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    Flags layout = heap->flags[vertex] & LAYOUT;
    size_t visits = 0;
    if (PyDict_Check(object)) return (size_t)PyDict_GET_SIZE(object);
    if (PyList_Check(object) || PyTuple_Check(object) || layout == AS_DEQUE) return (size_t)Py_SIZE(object);
    if (layout == AS_SET) return (size_t)PySet_GET_SIZE(object);
    if (layout == AS_CACHE) Py_TYPE(object)->tp_traverse(object, count_visit, &visits);
    return visits / 3; /* an lru_cache shows a key, a result and a type for each entry */
}

static bool is_collection(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    if (PyDict_Check(object) || PyTuple_Check(object)) return length_of(heap, vertex) > RECORD_FIELDS;
    return PyList_Check(object) || heap->flags[vertex] & LAYOUT;
}

/* ---- the like collections inside a container's entries, such as each session's history ---- */

typedef struct {
    uint64_t place, bytes, entries;
    uint32_t example; /* the largest */
} Part;

typedef struct {
    Part parts[MAX_PARTS];
    int count;
} Parts;

static bool is_part_of(const Heap *heap, uint32_t child, uint32_t holder) {
    return heap->parent[child] == holder && heap->weight[child] >= MIN_OPENED / 2 && !(heap->flags[child] & (BULK | UNBOXED | OURS));
}

/* Recursion is bounded by OPENED_DEPTH. Like records list their references in the same order. */
static void find_parts(Heap *heap, uint32_t vertex, uint64_t place, int depth, Parts *found) {
    place = mix(place, (uintptr_t)Py_TYPE(heap->objects[vertex]));
    if (heap->flags[vertex] & OPENED) return;
    heap->flags[vertex] |= OPENED;
    if (is_collection(heap, vertex)) {
        Part *part = found->parts;
        while (part < found->parts + found->count && part->place != place) part++;
        if (part == found->parts + MAX_PARTS) return;
        if (part == found->parts + found->count) *part = (Part){place, .example = vertex}, found->count++;
        part->bytes += heap->weight[vertex];
        part->entries += length_of(heap, vertex);
        if (heap->weight[vertex] > heap->weight[part->example]) part->example = vertex;
        return;
    }
    uint64_t position = 0;
    EACH_TARGET(heap, vertex, child) {
        position++;
        if (depth < OPENED_DEPTH && is_part_of(heap, *child, vertex)) find_parts(heap, *child, mix(place, position), depth + 1, found);
    }
}

/* Where they are large together, one of them stands for all. */
static void split_off_parts(Heap *heap, uint32_t container) {
    Parts found = {.count = 0};
    EACH_TARGET(heap, container, entry) {
        if (is_part_of(heap, *entry, container) && heap->weight[*entry] >= MIN_OPENED) find_parts(heap, *entry, 0, 0, &found);
    }
    for (Part *part = found.parts; part < found.parts + found.count; part++) {
        if (part->bytes < heap->min_bulk) continue;
        heap->weight[container] -= Py_MIN(part->bytes, heap->weight[container]);
        heap->weight[part->example] = part->bytes;
        heap->flags[part->example] |= BULK;
        table_default(&heap->entries, part->example, (uint32_t)Py_MIN(part->entries, UINT32_MAX), &heap->failed);
    }
}

/* ---- holders ---- */

static bool is_globals(const Heap *heap, uint32_t vertex) {
    PyObject *object = object_at(heap, vertex), *holder = object_at(heap, heap->parent[vertex]);
    return object && holder && (PyModule_Check(holder) || (PyFunction_Check(holder) && PyFunction_GET_GLOBALS(holder) == object));
}

/* Modules, classes and their dicts hold the program's code, which is nobody's data. */
static bool is_namespace(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    if (heap->flags[vertex] & ANCHOR || PyType_Check(object) || PyFunction_Check(object) || PyModule_Check(object)) return true;
    PyObject *holder = heap->parent[vertex] == NOWHERE ? NULL : object_at(heap, heap->parent[vertex]);
    return PyDict_Check(object) && holder && (PyType_Check(holder) || PyModule_Check(holder));
}

static bool may_hold_bulk(const Heap *heap, uint32_t vertex) {
    if (!object_at(heap, vertex) || !heap->refcount[vertex]) return false;
    uint32_t above = vertex;
    for (int depth = 0; depth <= DEEPEST && above != NOWHERE && !(heap->flags[above] & OURS); depth++) above = heap->parent[above];
    return above == NOWHERE && !is_namespace(heap, vertex);
}

/* `order` has holders before what they hold. */
static void sum_up(Heap *heap, const uint32_t *order, uint32_t count, uint64_t least) {
    for (uint32_t at = count; at--;) {
        if (at >= 32) __builtin_prefetch(&heap->parent[order[at - 32]]), __builtin_prefetch(&heap->weight[order[at - 32]]);
        uint32_t vertex = order[at], parent = heap->parent[vertex];
        uint64_t bytes = heap->weight[vertex];
        if (heap->flags[vertex] & OURS) continue;
        if ((bytes >= least || (bytes >= MIN_OPENED && heap->flags[vertex] & TARGET)) && may_hold_bulk(heap, vertex)) {
            heap->flags[vertex] |= BULK;
            if (least == heap->min_bulk && is_collection(heap, vertex)) split_off_parts(heap, vertex);
        } else if (parent != NOWHERE && !(bytes >= MIN_OPENED && is_globals(heap, vertex))) { /* or an instance gets its library */
            heap->weight[parent] += bytes;
        }
    }
}

/* Garbage has no paths, so each object there counts only for a holder that has it to itself. */
static void sum_up_garbage(Heap *heap, uint32_t *order) {
    uint32_t count = 0;
    for (int lone = 0; lone <= 1; lone++) {
        for (uint32_t start = heap->root_count; start < heap->count; start++) {
            if (heap->flags[start] & (ROOTED | HELD | OPENED) || (!lone && heap->indegree[start] == 1)) continue;
            heap->flags[order[count++] = start] |= OPENED;
            for (uint32_t at = count - 1; at < count; at++) {
                EACH_TARGET(heap, order[at], child) {
                    if (heap->flags[*child] & (ROOTED | HELD | OPENED) || heap->indegree[*child] != 1) continue;
                    heap->parent[*child] = order[at];
                    heap->flags[order[count++] = *child] |= OPENED;
                }
            }
        }
    }
    sum_up(heap, order, count, Py_MAX(heap->min_bulk, MIN_GARBAGE));
    for (uint32_t at = 0; at < count; at++) heap->parent[order[at]] = NOWHERE;
}

/* `order` starts with the `reached` vertices, breadth first, and is overwritten. */
void find_bulk(Heap *heap, uint32_t *order, uint32_t reached) {
    for (uint32_t vertex = 0; vertex < heap->count; vertex++) heap->object_bytes += heap->weight[vertex];
    if (!heap->min_bulk) return;
    sum_up(heap, order, reached, heap->min_bulk);
    if (reached < heap->count) sum_up_garbage(heap, order);
}

/* ---- what Python is told ---- */

typedef struct {
    Linker linker;
    const Heap *heap;
    PyObject *samples[2 * MANY_SAMPLES];
    size_t wanted, count, seen, stride;
} Sampler;

/* Keeps between `wanted` and twice as many, evenly spread, however many come. It writes to none of them. */
static int sample(PyObject *entry, void *state) {
    Sampler *sampler = state;
    if (!entry || sampler->seen++ % sampler->stride) return 0;
    uint32_t vertex = index_get(&sampler->heap->index, entry);
    if (PyType_Check(entry) || (vertex && sampler->heap->flags[vertex] & (CHOSEN | ANCHOR))) return 0;
    sampler->samples[sampler->count++] = entry;
    if (sampler->count < 2 * sampler->wanted) return 0;
    for (size_t at = 0; at < sampler->wanted; at++) sampler->samples[at] = sampler->samples[2 * at];
    sampler->count = sampler->wanted, sampler->stride *= 2;
    return 0;
}

static void sample_item(Linker *linker, void *entry, Flags unboxed, Via via, const char *name) {
    if (!unboxed && via == ITEM) sample(entry, linker);
}

static void take_samples(Heap *heap, uint32_t vertex, Sampler *sampler) {
    PyObject *object = heap->objects[vertex], *key, *value;
    if (PyDict_Check(object)) {
        for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);) sample(value == Py_None || PyBool_Check(value) ? key : value, sampler);
    } else if (PyList_Check(object) || PyTuple_Check(object)) {
        for (Py_ssize_t at = 0; at < Py_SIZE(object); at += (Py_ssize_t)sampler->stride, sampler->seen = 0) {
            sample(PySequence_Fast_ITEMS(object)[at], sampler);
        }
    } else if ((heap->flags[vertex] & FAMILY) == NDARRAY) {
        read_hidden(heap, vertex, &sampler->linker);
    } else if (heap->flags[vertex] & LAYOUT) {
        Py_TYPE(object)->tp_traverse(object, sample, sampler);
    }
}

/* Lists, dicts and tuples come from free lists, so only what is in them tells when an entry was made. */
static PyObject *datable_part(PyObject *entry) {
    for (int depth = 0; depth < OPENED_DEPTH; depth++) {
        PyObject *inner = NULL, *value;
        if ((PyList_CheckExact(entry) || PyTuple_CheckExact(entry)) && Py_SIZE(entry)) inner = PySequence_Fast_ITEMS(entry)[Py_SIZE(entry) / 2];
        for (Py_ssize_t at = 0; PyDict_CheckExact(entry) && at < RECORD_FIELDS && PyDict_Next(entry, &at, NULL, &value);) {
            if (Py_REFCNT(value) == 1) inner = value;
        }
        if (!inner || Py_REFCNT(inner) != 1) break;
        entry = inner;
    }
    return entry;
}

/* Of its entries, those that have no row of their own. */
uint64_t bulk_entries(const Heap *heap, uint32_t vertex) {
    uint64_t count = table_get(&heap->entries, vertex), kept = 0;
    if (count) return count;
    PyObject *object = heap->objects[vertex], *value;
    if (PyDict_Check(object)) {
        for (Py_ssize_t at = 0; PyDict_Next(object, &at, NULL, &value);) {
            uint32_t entry = index_get(&heap->index, value);
            count += !(entry && is_kept(heap, entry));
        }
        return count;
    }
    EACH_TARGET(heap, vertex, entry) kept += is_kept(heap, *entry) && !(object_at(heap, *entry) && PyType_Check(heap->objects[*entry]));
    count = length_of(heap, vertex);
    return count - Py_MIN(count, kept);
}

static Via via_of(const Heap *heap, uint32_t vertex) {
    PyObject *object = heap->objects[vertex];
    Flags layout = heap->flags[vertex] & LAYOUT;
    if (PyDict_Check(object)) return VALUE;
    if (PyList_Check(object) || PyTuple_Check(object) || layout == AS_DEQUE || (heap->flags[vertex] & FAMILY) == NDARRAY) return ITEM;
    return layout == AS_SET ? MEMBER : layout == AS_CACHE ? INTERNAL : STORAGE;
}

/* A row of the table `bulks`, which _heap.pyi describes. `vertex` may be the example of a crowd. */
PyObject *describe_bulk(Heap *heap, uint32_t vertex, uint32_t row, uint64_t bytes, uint64_t entries) {
    Sampler sampler = {{sample_item}, heap, .wanted = bytes < MANY_SAMPLES_FROM ? FEW_SAMPLES : MANY_SAMPLES, .stride = 1};
    take_samples(heap, vertex, &sampler);
    PyObject *addresses = PyTuple_New((Py_ssize_t)sampler.count), *example = sampler.count ? NULL : heap->objects[vertex];
    size_t shared = 0, own = 0;
    for (size_t at = 0; addresses && at < sampler.count; at++) {
        PyObject *entry = sampler.samples[at], *address = PyLong_FromVoidPtr(datable_part(entry));
        bool is_constant = Py_REFCNT(entry) > MOST_SHARERS;
        shared += !is_constant && Py_REFCNT(entry) > 1, own += Py_REFCNT(entry) == 1;
        if (!example || !is_constant) example = entry;
        if (address) PyTuple_SET_ITEM(addresses, (Py_ssize_t)at, address);
        else Py_CLEAR(addresses);
    }
    if (!addresses) return NULL;
    return Py_BuildValue("IiOKKON", row, via_of(heap, vertex), Py_TYPE(example), (unsigned long long)bytes, (unsigned long long)entries,
                         shared > own ? Py_True : Py_False, addresses);
}
