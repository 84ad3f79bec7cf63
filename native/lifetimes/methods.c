/* Watches those of torch's built-in methods that read a tensor without an operator, and the one that runs backward.

   The C function behind each is swapped, so Python and torch.compile see the same objects as before. */
#include "lifetimes.h"

#define MAX_METHODS 12

/* Every calling convention of a method fits in four words. */
typedef PyObject *(*Function)(PyObject *, PyObject *, void *, void *);

static struct {
    PyMethodDef *definition;
    Function original;
    Effect effect;
    bool is_method;
} watched[MAX_METHODS];
static unsigned watched_count;
PyTypeObject *tensor_type;

static PyObject *run_backward(Function original, PyObject *self, PyObject *first, void *second, void *third) {
    pthread_mutex_lock(&books_lock);
    if (books.on && !in_backward()) latest_backward_site = site_here(NULL);
    pthread_mutex_unlock(&books_lock);
    bool is_caller = !thread.task || thread.backwards; /* and not a device's thread, in a checkpoint's backward */
    thread.backwards += is_caller;
    PyObject *result = original(self, first, second, third);
    thread.backwards -= is_caller;
    deliver_alarm(true);
    return result;
}

static PyObject *call(unsigned number, PyObject *self, PyObject *first, void *second, void *third) {
    Effect effect = watched[number].effect;
    if (!recording()) return watched[number].original(self, first, second, third);
    if (effect == RUNS_BACKWARD) return run_backward(watched[number].original, self, first, second, third);
    PyObject *subject = watched[number].is_method ? self : first;
    if (!watched[number].is_method && watched[number].definition->ml_flags & METH_VARARGS)
        subject = PyTuple_GET_SIZE(first) ? PyTuple_GET_ITEM(first, 0) : NULL;
    if (subject && PyObject_TypeCheck(subject, tensor_type))
        note_use(data_of_object(subject), effect == SHARES ? SHARED : 0, effect == EXPOSES);
    return watched[number].original(self, first, second, third);
}

#define EACH(apply) \
    apply(0) apply(1) apply(2) apply(3) apply(4) apply(5) apply(6) apply(7) apply(8) apply(9) apply(10) apply(11)
#define DEFINE(n) static PyObject *call_##n(PyObject *s, PyObject *a, void *b, void *c) { return call(n, s, a, b, c); }
#define LIST(n) call_##n,
EACH(DEFINE)
static const Function calls[MAX_METHODS] = {EACH(LIST)};

bool watch_method(PyObject *method, Effect effect) {
    bool is_method = Py_IS_TYPE(method, &PyMethodDescr_Type);
    if (watched_count == MAX_METHODS || !(is_method || PyCFunction_Check(method))) return false;
    PyMethodDef *definition = is_method ? ((PyMethodDescrObject *)method)->d_method : ((PyCFunctionObject *)method)->m_ml;
    if (definition->ml_flags & (METH_FASTCALL | METH_METHOD)) return false;
    watched[watched_count].definition = definition;
    watched[watched_count].original = (Function)(void (*)(void))definition->ml_meth;
    watched[watched_count].effect = effect;
    watched[watched_count].is_method = is_method;
    definition->ml_meth = (PyCFunction)(void (*)(void))calls[watched_count++];
    return true;
}

void unwatch_methods(void) {
    while (watched_count--) watched[watched_count].definition->ml_meth = (PyCFunction)(void (*)(void))watched[watched_count].original;
    watched_count = 0;
}
