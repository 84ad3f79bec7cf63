/* Follows a graph's edges: the cheapest paths from the roots, the tree that they make, and what a cut frees. */
#include "graph.h"

#define RING 2048 /* more than any one step or root costs */

typedef struct {
    PyObject *node, *edge; /* the edge is None for a root */
    uint32_t next;         /* the following step of the same cost, or 0 */
} Step;

/* The steps that wait, in a list for each cost. Of equal costs, the first to come goes first. */
typedef struct {
    Step *steps; /* numbered from 1 */
    size_t count, capacity, waiting, cost;
    struct {
        uint32_t first, last;
    } lists[RING];
} Queue;

/* At so much more than the step that was last taken. */
static bool push(Queue *queue, long long more, PyObject *node, PyObject *edge) {
    if (more < 0 || more >= RING) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "a cost must be below %d", RING);
    if (queue->count + 1 >= queue->capacity) {
        Step *larger = PyMem_Realloc(queue->steps, (queue->capacity = queue->capacity * 2 + 16) * sizeof(Step));
        if (!larger) return PyErr_NoMemory();
        queue->steps = larger;
    }
    uint32_t list = (queue->cost + more) % RING, at = ++queue->count;
    queue->steps[at] = (Step){node, edge, 0};
    if (queue->lists[list].first) queue->steps[queue->lists[list].last].next = at;
    else queue->lists[list].first = at;
    queue->lists[list].last = at;
    queue->waiting++;
    return true;
}

static Step pop(Queue *queue) {
    while (!queue->lists[queue->cost].first) queue->cost = (queue->cost + 1) % RING;
    Step step = queue->steps[queue->lists[queue->cost].first];
    queue->lists[queue->cost].first = step.next;
    queue->waiting--;
    return step;
}

typedef struct {
    PyObject *nodes, *outgoing, *roots, *parent, *barred, *without, *costs;
    int bounded_toll, free_flag;
    Queue *queue;
} Spread;

static bool leave(Spread *spread, Step from) {
    PyObject *node = node_at(spread->nodes, from.node), *bound = field(node, BOUND);
    PyObject *edges = bound ? edges_at(spread->outgoing, from.node) : NULL;
    if (!edges) return false;
    bool is_free = PyLong_AsUnsignedLongMask(PyTuple_GET_ITEM(node, FLAGS)) & (unsigned long)spread->free_flag;
    long long toll = PyObject_IsTrue(bound) ? spread->bounded_toll : -is_free;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(edges) && !PyErr_Occurred(); at++) {
        PyObject *edge = PyTuple_GET_ITEM(edges, at), *via = field(edge, VIA);
        if (!via || PyDict_Contains(spread->roots, PyTuple_GET_ITEM(edge, TARGET))) continue;
        if (PySet_GET_SIZE(spread->without) && PySet_Contains(spread->without, edge)) continue;
        PyObject *given = PyDict_GetItemWithError(spread->costs, via);
        long long cost = toll + (given ? PyLong_AsLongLong(given) : 1);
        push(spread->queue, Py_MAX(0, cost), PyTuple_GET_ITEM(edge, TARGET), edge);
    }
    return !PyErr_Occurred();
}

PyObject *graph_spread(PyObject *module, PyObject *args) {
    Spread s = {0};
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!O!(O!ii)", &PyTuple_Type, &s.nodes, &PyTuple_Type, &s.outgoing, &PyDict_Type, &s.roots,
                          &PyDict_Type, &s.parent, &PySet_Type, &s.barred, &PyFrozenSet_Type, &s.without, &PyDict_Type, &s.costs,
                          &s.bounded_toll, &s.free_flag)) {
        return NULL;
    }
    if (!(s.queue = PyMem_Calloc(1, sizeof(Queue)))) return PyErr_NoMemory();
    PyObject *root, *cost;
    bool fine = true;
    for (Py_ssize_t at = 0; fine && PyDict_Next(s.roots, &at, &root, &cost);) {
        fine = push(s.queue, PyLong_AsLongLong(cost), root, Py_None);
    }
    while (fine && s.queue->waiting) {
        Step step = pop(s.queue);
        Py_ssize_t reached = PyDict_GET_SIZE(s.parent);
        int barred = PySet_Contains(s.barred, step.node);
        fine = barred ? barred > 0 : PyDict_SetDefault(s.parent, step.node, step.edge) != NULL;
        if (fine && PyDict_GET_SIZE(s.parent) > reached) fine = leave(&s, step);
    }
    PyMem_Free(s.queue->steps);
    PyMem_Free(s.queue);
    return fine ? Py_NewRef(Py_None) : NULL;
}

/* Sets heads[node] for each node of the tree, whose parents come first. */
static bool find_heads(PyObject **heads, Py_ssize_t count, PyObject *parent, PyObject *chosen) {
    PyObject *node, *edge;
    for (Py_ssize_t at = 0; PyDict_Next(parent, &at, &node, &edge);) {
        Py_ssize_t own = index_below(node, count);
        int is_head = own < 0 ? -1 : edge == Py_None ? 1 : PySet_Contains(chosen, node);
        Py_ssize_t above = is_head ? own : index_below(field(edge, SOURCE), count);
        if (is_head < 0 || above < 0) return false;
        heads[own] = is_head ? node : heads[above];
    }
    return true;
}

static bool add_to_group(PyObject *groups, PyObject *head, PyObject *node) {
    PyObject *group = PyDict_GetItemWithError(groups, head);
    if (group) return PyList_Append(group, node) == 0;
    group = PyErr_Occurred() ? NULL : Py_BuildValue("[O]", node);
    bool added = group && PyDict_SetItem(groups, head, group) == 0;
    Py_XDECREF(group);
    return added;
}

PyObject *graph_beneath(PyObject *module, PyObject *args) {
    PyObject *nodes, *parent, *chosen, *wanted;
    if (!PyArg_ParseTuple(args, "O!O!O!O!", &PyTuple_Type, &nodes, &PyDict_Type, &parent, &PySet_Type, &chosen, &PyList_Type, &wanted)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_GET_SIZE(nodes);
    PyObject **heads = PyMem_Calloc(count + 1, sizeof(PyObject *));
    if (!heads) return PyErr_NoMemory();
    PyObject *groups = find_heads(heads, count, parent, chosen) ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0; groups && at < PyList_GET_SIZE(wanted); at++) {
        PyObject *node = PyList_GET_ITEM(wanted, at);
        Py_ssize_t own = index_below(node, count);
        if (own < 0 || (heads[own] && !add_to_group(groups, heads[own], node))) Py_CLEAR(groups);
    }
    PyMem_Free(heads);
    return groups;
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)*(PyObject *const *)left, b = (uintptr_t)*(PyObject *const *)right;
    return (a > b) - (a < b);
}

/* Drops the references in `pending`, the last first, and then those of each node that dies. */
static bool replay(PyObject *nodes, PyObject *outgoing, PyObject *pending, PyObject *dead, PyObject **cut, long long *dropped) {
    Py_ssize_t cut_count = PyList_GET_SIZE(pending), left = cut_count;
    for (Py_ssize_t at = 0; at < cut_count; at++) cut[at] = PyList_GET_ITEM(pending, at);
    qsort(cut, cut_count, sizeof(PyObject *), by_address);
    while (left) {
        PyObject *target = field(PyList_GET_ITEM(pending, --left), TARGET);
        PyObject *refcount = field(node_at(nodes, target), REFCOUNT), *edges = refcount ? edges_at(outgoing, target) : NULL;
        long long references = edges ? PyLong_AsLongLong(refcount) : 0;
        if (PyErr_Occurred()) return false;
        if (++dropped[PyLong_AsSsize_t(target)] != references) continue;
        if (PyList_Append(dead, target) < 0) return false;
        for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(edges); at++) {
            PyObject *edge = PyTuple_GET_ITEM(edges, at);
            if (bsearch(&edge, cut, cut_count, sizeof(PyObject *), by_address)) continue;
            if (left < PyList_GET_SIZE(pending) ? PyList_SetItem(pending, left, Py_NewRef(edge)) : PyList_Append(pending, edge)) return false;
            left++;
        }
    }
    return true;
}

PyObject *graph_freed_by(PyObject *module, PyObject *args) {
    PyObject *nodes, *outgoing, *cut;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyTuple_Type, &nodes, &PyTuple_Type, &outgoing, &PyTuple_Type, &cut)) return NULL;
    PyObject *pending = PySequence_List(cut), *dead = pending ? PyList_New(0) : NULL;
    PyObject **sorted = PyMem_Calloc(PyTuple_GET_SIZE(cut) + 1, sizeof(PyObject *));
    long long *dropped = PyMem_Calloc(PyTuple_GET_SIZE(nodes) + 1, sizeof(long long));
    if (dead && (!sorted || !dropped)) PyErr_NoMemory();
    if (PyErr_Occurred() || !replay(nodes, outgoing, pending, dead, sorted, dropped)) Py_CLEAR(dead);
    PyMem_Free(dropped);
    PyMem_Free(sorted);
    Py_XDECREF(pending);
    return dead;
}
