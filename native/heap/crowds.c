/* Finds the crowds in a large graph: like objects that are held in the same way, and that one node can stand for.
 *
 * Each vertex gets a slot: its holder's slot, the name under which it is held, and what sort of object it is. The
 * items of a list share a slot, and so do their `.image`s. The members of a full slot that have the same other holders
 * and the same nearest ancestor outside any full slot are a crowd. */
#include "heap.h"

#define NAMED_ENTRIES 64 /* the keys of a larger dict are data */
#define NAMED_ITEMS 16   /* the positions in a shorter tuple are names */
#define LOOKBACK 8       /* the longest period of a linked structure that is recognised */
#define NESTING 12       /* containers in containers are a linked structure only beyond this depth */

/* From how many members a slot is full. Each is tried in turn, until the graph is small enough. */
static const uint32_t fullness[] = {1024, 64, 4};

typedef struct {
    uint64_t step; /* the name and the sort */
    uint32_t parent, depth, members;
} Slot;

typedef struct {
    Reader reader;
    Linker linker;
    Heap *heap;
    uint32_t *slot_of, *parent, *order; /* `order` has holders before what they hold */
    uint32_t placed, source;
    Slot *slots; /* from 1 */
    size_t slot_capacity;
    Table numbers;
    bool failed;
} Slots;

/* ---- buffers that lie within others, which a crowd's total must leave out ---- */

typedef struct {
    uint64_t start, end; /* with the device in the top bits */
    uint32_t vertex, borrowed;
} Extent;

static int outer_first(const void *left, const void *right) {
    const Extent *a = left, *b = right;
    if (a->start != b->start) return a->start < b->start ? -1 : 1;
    return a->end != b->end ? (a->end > b->end ? -1 : 1) : (int)a->borrowed - (int)b->borrowed;
}

static bool mark_covered(Heap *heap, const uint32_t *kept, uint32_t count) {
    uint32_t at = 0, found = 0;
    while (at < count && !span_of(heap, kept[at]).borrowed) prefetch_hidden(heap, kept, ++at, count);
    if (at == count) return true;
    Extent *extents = array_new(count, sizeof(Extent));
    if (!extents) return false;
    for (at = 0; at < count; at++) {
        Span span = span_of(heap, kept[at]);
        uint64_t start = span.start + ((uint64_t)span.device << 48);
        if (span.bytes) extents[found++] = (Extent){start, start + span.bytes, kept[at], span.borrowed};
    }
    qsort(extents, found, sizeof(Extent), outer_first);
    uint64_t end = 0;
    for (at = 0; at < found; end = Py_MAX(end, extents[at].end), at++) {
        if (extents[at].end <= end) heap->flags[extents[at].vertex] |= COVERED;
    }
    array_free(extents);
    return true;
}

/* ---- slots ---- */

static uint64_t sort_of(const Heap *heap, uint32_t vertex) {
    PyObject *object = object_at(heap, vertex);
    Flags flags = heap->flags[vertex];
    if (flags & (ANCHOR | TARGET) || (object && PyType_Check(object))) return mix(1, vertex);
    uint64_t sort = mix(object ? (uintptr_t)Py_TYPE(object) : 0, flags & ~(FOLDED | OPENED));
    sort = mix(sort, 2 * is_new(heap, vertex) + (heap->refcount[vertex] > (int64_t)heap->indegree[vertex]));
    if (flags & FAMILY) sort = mix(sort, (flags & FAMILY) >= TENSOR ? torch_form(heap, vertex) : numpy_form(heap, vertex));
    if (flags & (OWNER | BLOB)) {
        Span span = span_of(heap, vertex);
        uint64_t magnitude = span.bytes ? (uint64_t)(67 - __builtin_clzll(span.bytes)) / 4 : 0;
        return mix(mix(sort, magnitude << 16 | span.device), object ? stamp_of(object) : 0);
    }
    if (PyMethod_Check(object)) object = PyMethod_GET_FUNCTION(object);
    Frame *frame = frame_of(object);
    return mix(sort, frame ? (uintptr_t)code_of(frame) : PyFunction_Check(object) ? (uintptr_t)PyFunction_GET_CODE(object) : 0);
}

/* 0 where the holder is a container, and the name only says which of its entries this is. */
static uint64_t hash_name(const Heap *heap, uint32_t source, Name name) {
    PyObject *holder = object_at(heap, source);
    if (name.via == ITEM) return holder && PyTuple_Check(holder) && Py_SIZE(holder) <= NAMED_ITEMS ? mix(ITEM, name.position + 1) : 0;
    if (name.via == VALUE && !(heap->flags[source] & ANCHOR) && PyDict_GET_SIZE(holder) > NAMED_ENTRIES) return 0;
    return mix(name.via + 1, name.text ? (uint64_t)PyObject_Hash(name.text) : (uintptr_t)name.literal);
}

/* The slot that a linked structure has come back to, or 0. */
static uint32_t earlier_slot(const Slots *slots, uint32_t slot, uint64_t step, bool named) {
    if (!slot || (!named && slots->slots[slot].depth < NESTING)) return 0;
    for (int left = LOOKBACK; slot && left--; slot = slots->slots[slot].parent) {
        if (slots->slots[slot].step == step) return slot;
    }
    return 0;
}

/* Plumbing never closes a loop of slots: the head of a chain would lose its own dict or closure to the crowd. */
static void place(Slots *slots, uint32_t vertex, uint32_t source, uint64_t name, bool is_plumbing) {
    if (slots->failed) return;
    uint64_t step = mix(name, sort_of(slots->heap, vertex));
    uint32_t above = source == NOWHERE ? 0 : slots->slot_of[source], slot = is_plumbing ? 0 : earlier_slot(slots, above, step, name);
    uint32_t next = (uint32_t)slots->numbers.count + 1;
    if (next == slots->slot_capacity) slots->slots = array_grow(slots->slots, slots->slot_capacity *= 2, sizeof(Slot), &slots->failed);
    if (!slot && !slots->failed) slot = table_default(&slots->numbers, mix(step, above), next, &slots->failed);
    if (slots->failed) return;
    if (slot == next) slots->slots[slot] = (Slot){step, above, slots->slots[above].depth + 1, 0};
    slots->slots[slot].members++;
    slots->slot_of[vertex] = slot;
    slots->parent[vertex] = source;
    slots->order[slots->placed++] = vertex;
}

static void place_child(Slots *slots, uint32_t child, Name name) {
    Heap *heap = slots->heap;
    if (!child || !(heap->flags[child] & CHOSEN) || slots->slot_of[child]) return;
    bool garbage = !(heap->flags[child] & (ROOTED | HELD));
    if (garbage || heap->parent[child] == slots->source) place(slots, child, slots->source, hash_name(heap, slots->source, name), name.via == PLUMBING);
}

static void place_named(Reader *reader, PyObject *child, Name name) {
    Slots *slots = (Slots *)reader;
    place_child(slots, index_get(&slots->heap->index, child), name);
}

static void place_hidden(Linker *linker, void *child, Flags unboxed, Via via, const char *name) {
    Slots *slots = (Slots *)((char *)linker - offsetof(Slots, linker));
    place_child(slots, vertex_of(slots->heap, child, unboxed), (Name){via, NULL, name, -1});
}

static void place_all_under(Slots *slots, uint32_t start) {
    Heap *heap = slots->heap;
    uint32_t at = slots->placed;
    for (place(slots, start, NOWHERE, 1, false); at < slots->placed; at++) {
        uint32_t source = slots->source = slots->order[at];
        prefetch_hidden(heap, slots->order, at, slots->placed);
        if (heap->first[source] == heap->first[source + 1]) continue;
        if (source < heap->root_count) read_root(heap, source, &slots->reader);
        else if (object_at(heap, source)) read_references(heap->objects[source], &slots->reader);
        read_hidden(heap, source, &slots->linker);
        EACH_TARGET(heap, source, target) place_child(slots, *target, (Name){INTERNAL, NULL, NULL, -1});
    }
}

/* ---- crowds ---- */

/* Sets each kept vertex's leader to the first of its crowd, and returns how many leaders there are. */
static uint32_t gather(Slots *slots, const uint32_t *holders, uint32_t full, uint32_t *anchor, uint32_t *leader) {
    Table crowds = {0};
    uint32_t leaders = 0;
    for (uint32_t at = 0; at < slots->placed && !slots->failed; at++) {
        uint32_t vertex = slots->order[at], parent = slots->parent[vertex], slot = slots->slot_of[vertex];
        anchor[vertex] = slots->slots[slot].members < full ? vertex : parent == NOWHERE ? NOWHERE : anchor[parent];
        if (!is_kept(slots->heap, vertex)) continue;
        uint64_t key = mix(mix(slot, anchor[vertex]), holders[vertex]);
        leader[vertex] = anchor[vertex] == vertex ? vertex : table_default(&crowds, key, vertex, &slots->failed);
        leaders += leader[vertex] == vertex;
    }
    table_close(&crowds);
    return leaders;
}

/* `kept` is oldest first. It aims for no more than `goal` leaders. False if memory is short. */
bool find_crowds(Heap *heap, const uint32_t *kept, uint32_t count, uint32_t goal, uint32_t *leader) {
    if (!mark_covered(heap, kept, count)) return false;
    Slots slots = {{place_named}, {place_hidden}, heap, array_new(heap->count, sizeof(uint32_t)), array_new(heap->count, sizeof(uint32_t)),
                   array_new(heap->chosen_count, sizeof(uint32_t)), .slots = array_new(1024, sizeof(Slot)), .slot_capacity = 1024};
    uint32_t *holders = array_new(heap->count, sizeof(uint32_t)), *anchor = heap->parent;
    slots.failed = !slots.slot_of || !slots.parent || !slots.order || !slots.slots || !holders;
    for (int garbage = 0; garbage <= 1; garbage++) {
        for (uint32_t at = 0; at < count && !slots.failed; at++) {
            bool is_start = garbage || (heap->flags[kept[at]] & (ROOTED | HELD) && heap->parent[kept[at]] == NOWHERE);
            if (is_start && !slots.slot_of[kept[at]]) place_all_under(&slots, kept[at]);
        }
    }
    /* Which slots the holders are in, and not how many there are of each. */
    for (uint32_t at = 0; at < count && !slots.failed; at++) {
        uint32_t slot = slots.slot_of[kept[at]];
        EACH_TARGET(heap, kept[at], target) holders[*target] |= 1u << mix(0, slot) % 32;
    }
    for (size_t at = 0; at < Py_ARRAY_LENGTH(fullness) && !slots.failed; at++) {
        if (gather(&slots, holders, fullness[at], anchor, leader) <= goal) break;
    }
    void *arrays[] = {slots.slot_of, slots.parent, slots.order, slots.slots, holders};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(arrays); at++) array_free(arrays[at]);
    table_close(&slots.numbers);
    return !slots.failed;
}
