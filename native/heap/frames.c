/* Reads frames in place. f_locals would copy the values and so keep them alive. */
#include "heap.h"

#include "internal/pycore_code.h"
#include "internal/pycore_frame.h"
#if PY_AT_LEAST(14)
#include "internal/pycore_genobject.h"
#include "internal/pycore_interpframe.h"
#endif

PyCodeObject *code_of(Frame *frame) {
#if PY_AT_LEAST(13)
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* `in_c` says that the frame is not waiting for a Python function that it called directly. */
static bool is_readable(Frame *frame, bool in_c) {
#if !PY_AT_LEAST(12)
    /* 3.11.0 frees a returning frame's locals before it unlinks it. Such a frame has stored its stack depth. */
    bool returning = in_c && !frame->is_entry && frame->stacktop >= 0;
    if (Py_Version < 0x030B0100 && returning) return false;
#endif
    return !_PyFrame_IsIncomplete(frame);
}

#if PY_AT_LEAST(12)
#define called_from_c(frame) false /* only 3.11 asks */
#else
#define called_from_c(frame) (frame)->is_entry
#endif

static Frame *first_readable(Frame *frame, bool in_c) {
    for (; frame && !is_readable(frame, in_c); frame = frame->previous) in_c = called_from_c(frame);
    return frame;
}

Frame *thread_frame(PyThreadState *thread) {
#if PY_AT_LEAST(13)
    return first_readable(thread->current_frame, true);
#else
    return first_readable(thread->cframe ? thread->cframe->current_frame : NULL, true);
#endif
}

Frame *caller_frame(Frame *frame) { return first_readable(frame->previous, called_from_c(frame)); }

/* The frame inside a frame object, or inside a generator or coroutine that has not finished. */
Frame *frame_of(PyObject *object) {
    if (PyFrame_Check(object)) return ((PyFrameObject *)object)->f_frame;
    if (!is_generator(object)) return NULL;
    PyGenObject *generator = (PyGenObject *)object;
    return generator->gi_frame_state < FRAME_COMPLETED ? (Frame *)&generator->gi_iframe : NULL;
}

PyObject *generator_of(Frame *frame) {
    if (frame->owner != FRAME_OWNED_BY_GENERATOR) return NULL;
    return (PyObject *)((char *)frame - offsetof(PyGenObject, gi_iframe));
}

/* Python makes one only when someone looks at the call. */
bool has_frame_object(Frame *frame) { return frame && frame->frame_obj; }

/* (code, line) */
PyObject *frame_position(Frame *frame) {
    int offset = _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
    return Py_BuildValue("Oi", code_of(frame), PyCode_Addr2Line(code_of(frame), offset));
}

#if PY_AT_LEAST(14)
/* A borrowed reference holds nothing. */
static PyObject *owned(_PyStackRef slot) {
    return PyStackRef_RefcountOnObject(slot) ? PyStackRef_AsPyObjectBorrow(slot) : NULL;
}
#else
#define owned(slot) (slot)
#endif

/* How many of the frame's slots are valid. An executing frame keeps its stack depth in a register. */
static int slots_in_use(Frame *frame) {
#if PY_AT_LEAST(14)
    return frame->stackpointer ? (int)(frame->stackpointer - frame->localsplus) : code_of(frame)->co_nlocalsplus;
#else
    return frame->stacktop >= 0 ? frame->stacktop : code_of(frame)->co_nlocalsplus;
#endif
}

/* A generator's traversal reports the borrowed references on its stack to all but the collector. */
void read_borrowed(PyObject *generator, Reader *reader) {
#if PY_AT_LEAST(14)
    Frame *frame = frame_of(generator);
    for (int slot = 0, count = frame && frame->stackpointer ? slots_in_use(frame) : 0; slot < count; slot++) {
        _PyStackRef value = frame->localsplus[slot];
        if (!PyStackRef_IsNullOrInt(value) && !owned(value)) offer(reader, PyStackRef_AsPyObjectBorrow(value), FIELD, NULL);
    }
#endif
}

void read_frame(Frame *frame, Reader *reader) {
    PyCodeObject *code = code_of(frame);
    for (int slot = 0, count = slots_in_use(frame); slot < count; slot++) {
        if (slot < code->co_nlocalsplus) {
            offer_named(reader, owned(frame->localsplus[slot]), LOCAL, PyTuple_GET_ITEM(code->co_localsplusnames, slot));
        } else {
            offer(reader, owned(frame->localsplus[slot]), FIELD, "<value stack>");
        }
    }
#if PY_AT_LEAST(12)
    offer(reader, owned(frame->f_funcobj), FIELD, "<function>");
#else
    offer(reader, (PyObject *)frame->f_func, FIELD, "<function>");
#endif
    offer(reader, frame->f_locals, PLUMBING, frame->f_locals == frame->f_globals ? "global" : "local");
    offer(reader, (PyObject *)frame->frame_obj, FIELD, "<frame>");
}
