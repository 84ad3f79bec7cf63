/* The Python face of the recorder. See _lifetimes.pyi.

   Making a Python object can start a collection that frees a tensor, so nothing is made while the books are locked. */
#include "lifetimes.h"

static PyObject *py_attach(PyObject *module, PyObject *arguments) {
    const char *library, *missing;
    PyObject *type;
    if (!PyArg_ParseTuple(arguments, "sO!", &library, &PyType_Type, &type)) return NULL;
    tensor_type = (PyTypeObject *)type;
    if ((missing = attach(library))) return PyUnicode_FromString(missing);
    return PyUnicode_FromString(listen_to_operators() ? "" : "at::addGlobalCallback");
}

static PyObject *py_probe(PyObject *module, PyObject *arguments) {
    PyObject *tensor, *operations;
    unsigned long long impl, data;
    if (!PyArg_ParseTuple(arguments, "O!KKO", tensor_type, &tensor, &impl, &data, &operations)) return NULL;
    expect_probe(tensor, impl, data);
    PyObject *result = PyObject_CallNoArgs(operations);
    expect_probe(NULL, 0, 0);
    if (!result) return NULL;
    Py_DECREF(result);
    return PyBool_FromLong(probe_passed());
}

static PyObject *py_watch_method(PyObject *module, PyObject *arguments) {
    PyObject *method;
    int effect;
    return PyArg_ParseTuple(arguments, "Oi", &method, &effect) ? PyBool_FromLong(watch_method(method, effect)) : NULL;
}

static PyObject *py_start(PyObject *module, PyObject *callback) {
    set_alarm(callback);
    pthread_mutex_lock(&books_lock);
    clear_books();
    if ((books.on = grow(&books.sites, sizeof(Site)))) books.sites.items[books.sites.count++] = (Site){.flags = OPERATOR};
    pthread_mutex_unlock(&books_lock);
    return books.on ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *py_adopt(PyObject *module, PyObject *arguments) {
    unsigned long long address, size;
    unsigned short device;
    if (!PyArg_ParseTuple(arguments, "KKH", &address, &size, &device)) return NULL;
    note_birth(address, size, device, ADOPTED);
    Py_RETURN_NONE;
}

static PyObject *py_step(PyObject *module, PyObject *unused) {
    follow_new_libraries();
    return PyLong_FromUnsignedLong(__atomic_add_fetch(&books.step, 1, __ATOMIC_RELAXED));
}

static PyObject *py_mute(PyObject *module, PyObject *flag) {
    thread.muted += flag == Py_True ? 1 : -1;
    Py_RETURN_NONE;
}

static PyObject *py_wake(PyObject *module, PyObject *arguments) {
    unsigned number;
    unsigned long long above;
    int on_repeat, captured;
    if (!PyArg_ParseTuple(arguments, "IKpp", &number, &above, &on_repeat, &captured)) return NULL;
    follow_new_libraries();
    pthread_mutex_lock(&books_lock);
    Device *device = &books.devices[number % MAX_DEVICES];
    device->wake_above = above, device->wake_on_repeat = on_repeat;
    if (captured) device->fall = 0;
    pthread_mutex_unlock(&books_lock);
    Py_RETURN_NONE;
}

/* Builds a list of rows, and passes over those for which `make` gives None. */
static PyObject *rows(const void *items, size_t count, size_t size, PyObject *(*make)(const void *)) {
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list && at < count; at++) {
        PyObject *row = make((const char *)items + at * size);
        if (!row || (row != Py_None && PyList_Append(list, row))) Py_CLEAR(list);
        Py_XDECREF(row);
    }
    return list;
}
#define ROWS(array, make) rows((array).items, (array).count, sizeof *(array).items, make)

static PyObject *device_row(const void *item) {
    const Device *d = item;
    return Py_BuildValue("HKKKK", d->id, d->level, d->high, d->fall, d->floor);
}

static PyObject *py_levels(PyObject *module, PyObject *unused) {
    Device devices[MAX_DEVICES];
    pthread_mutex_lock(&books_lock);
    unsigned count = books.device_count;
    memcpy(devices, books.devices, count * sizeof *devices);
    pthread_mutex_unlock(&books_lock);
    return rows(devices, count, sizeof *devices, device_row);
}

static PyObject *buffer_row(const void *item) {
    const Buffer *b = item;
    if (!b->size) Py_RETURN_NONE;
    return Py_BuildValue("KKKKHKHIIIIIIIH", b->born, b->used, b->died, b->size, b->device, b->address, b->flags, b->step,
                         b->uses, b->born_at, b->used_at, b->died_at, b->saved_at, b->exposed_at, b->ordinal);
}

static PyObject *py_alive(PyObject *module, PyObject *unused) {
    pthread_mutex_lock(&books_lock);
    size_t count = 0;
    uint64_t clock = books.clock;
    Buffer *copies = malloc((books.live.count + 1) * sizeof *copies);
    for (size_t at = 0; copies && at < books.live.capacity; at++)
        if (books.live.slots[at].key) copies[count++] = books.buffers.items[books.live.slots[at].index];
    pthread_mutex_unlock(&books_lock);
    if (!copies) return PyErr_NoMemory();
    PyObject *result = Py_BuildValue("KN", clock, rows(copies, count, sizeof *copies, buffer_row));
    free(copies);
    return result;
}

static PyObject *gap_row(const void *item) {
    const Gap *g = item;
    return Py_BuildValue("KKKIII", g->buffer, g->start, g->end, g->start_at, g->end_at, g->steps);
}

static PyObject *site_row(const void *item) {
    const Site *s = item;
    return Py_BuildValue("IIiHK", s->parent, s->code, s->instruction, s->flags, s->module);
}

static PyObject *string(Text text) { return PyUnicode_FromKindAndData(text.kind, text.data, (Py_ssize_t)text.length); }

static PyObject *code_row(const void *item) {
    const Code *c = item;
    return Py_BuildValue("NNy#i", string(c->file), string(c->name), c->lines.data ? c->lines.data : "",
                         (Py_ssize_t)c->lines.length, c->first_line);
}

static PyObject *window_row(const void *item) {
    uint64_t start = *(const uint64_t *)item * WINDOW;
    return Py_BuildValue("KK", start, start + WINDOW);
}

static PyObject *py_is_on(PyObject *module, PyObject *unused) { return PyBool_FromLong(books.on); }

static PyObject *py_stop(PyObject *module, PyObject *unused) {
    pthread_mutex_lock(&books_lock);
    books.on = false;
    pthread_mutex_unlock(&books_lock);
    stop_listening();
    unwatch_methods();
    set_alarm(NULL);
    Py_RETURN_NONE;
}

static PyObject *py_take(PyObject *module, PyObject *unused) {
    if (books.on) return PyErr_Format(PyExc_RuntimeError, "the recorder is running");
    books.windows[books.window_count] = books.clock / WINDOW;
    Refusal *r = &books.refusal;
    PyObject *result = Py_BuildValue(
        "NNNNN(KKKIIH)KIO", ROWS(books.buffers, buffer_row), ROWS(books.gaps, gap_row), ROWS(books.sites, site_row),
        ROWS(books.codes, code_row), rows(books.windows, books.window_count + 1, sizeof *books.windows, window_row),
        r->clock, r->size, r->level, r->site, r->count, r->device, books.clock, books.step,
        books.incomplete ? Py_True : Py_False);
    clear_books();
    return result;
}

static void before_fork(void) { pthread_mutex_lock(&books_lock); }
static void after_fork(void) { pthread_mutex_unlock(&books_lock); }

static void in_child(void) {
    books.on = false;
    after_fork();
}

static PyMethodDef methods[] = {
    {"attach", py_attach, METH_VARARGS},
    {"probe", py_probe, METH_VARARGS},
    {"watch_method", py_watch_method, METH_VARARGS},
    {"start", py_start, METH_O},
    {"adopt", py_adopt, METH_VARARGS},
    {"step", py_step, METH_NOARGS},
    {"mute", py_mute, METH_O},
    {"wake", py_wake, METH_VARARGS},
    {"levels", py_levels, METH_NOARGS},
    {"alive", py_alive, METH_NOARGS},
    {"is_on", py_is_on, METH_NOARGS},
    {"stop", py_stop, METH_NOARGS},
    {"take", py_take, METH_NOARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_lifetimes", NULL, -1, methods};

PyMODINIT_FUNC PyInit__lifetimes(void) {
    if (!(module_call_name = PyUnicode_InternFromString("_wrapped_call_impl"))) return NULL;
    pthread_atfork(before_fork, after_fork, in_child);
    return PyModule_Create(&definition);
}
