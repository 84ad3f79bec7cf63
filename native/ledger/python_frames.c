/* The calling thread's Python stack, read without the GIL.

   That is safe because the thread is here: its frames stand still, each holds its code object, and the names and
   line table of a code object never change. Python's headers give the layouts; no Python symbol is linked. */
#ifndef NDEBUG
#define NDEBUG /* the headers' assertions name Python's symbols */
#endif
#define Py_BUILD_CORE 1
#include <Python.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif
#include <dlfcn.h>

#include "ledger.h"

static PyThreadState *(*this_thread)(void);

/* Python calls this with 0 before it finalises, when it frees the frames of threads that are still running. */
EXPORT void letgo_ledger_read_python(int enable)
{
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    void *function = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    bool same = version && *version >> 16 == PY_VERSION_HEX >> 16 && !dlsym(RTLD_DEFAULT, "_Py_DecRefShared");
    if (enable && same)
        stack_stop_at(function);
    pthread_mutex_lock(&books.lock);
    this_thread = enable && same ? (PyThreadState * (*)(void)) function : NULL;
    pthread_mutex_unlock(&books.lock);
}

static int signed_varint(const uint8_t *at, const uint8_t *end)
{
    unsigned value = 0;
    for (unsigned shift = 0; at < end && shift < 32; shift += 6) {
        value |= (unsigned)(*at & 63) << shift;
        if (!(*at++ & 64))
            break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* PyCode_Addr2Line may read a table that another thread's tracer is replacing. */
static int line_of(PyCodeObject *code, int instruction)
{
    const uint8_t *at = (const uint8_t *)((PyBytesObject *)code->co_linetable)->ob_sval;
    const uint8_t *end = at + ((PyVarObject *)code->co_linetable)->ob_size;
    int line = code->co_firstlineno;
    for (; at < end && instruction >= 0; at++) {
        if (!(*at & 128)) /* only the first byte of an entry has its top bit set */
            continue;
        int form = *at >> 3 & 15;
        if (form == PY_CODE_LOCATION_INFO_NO_COLUMNS || form == PY_CODE_LOCATION_INFO_LONG)
            line += signed_varint(at + 1, end);
        else if (form >= PY_CODE_LOCATION_INFO_ONE_LINE0 && form <= PY_CODE_LOCATION_INFO_ONE_LINE2)
            line += form - PY_CODE_LOCATION_INFO_ONE_LINE0;
        instruction -= (*at & 7) + 1;
    }
    return line > 0 ? line : 0;
}

static Text text_of_string(PyObject *string)
{
    return (Text){PyUnicode_DATA(string), (size_t)PyUnicode_GET_LENGTH(string), (int)PyUnicode_KIND(string)};
}

unsigned python_frames(PythonFrame *frames)
{
    unsigned depth = 0;
#ifndef Py_GIL_DISABLED
    PyThreadState *thread = this_thread ? this_thread() : NULL;
#if PY_VERSION_HEX >= 0x030d0000
    _PyInterpreterFrame *frame = thread ? thread->current_frame : NULL;
#else
    _PyInterpreterFrame *frame = thread && thread->cframe ? thread->cframe->current_frame : NULL;
#endif
    for (; frame && depth < MAX_DEPTH; frame = frame->previous) {
        if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT || _PyFrame_IsIncomplete(frame))
            continue;
#if PY_VERSION_HEX >= 0x030d0000
        PyCodeObject *code = _PyFrame_GetCode(frame);
#else
        PyCodeObject *code = frame->f_code;
#endif
        frames[depth++] = (PythonFrame){text_of_string(code->co_filename), text_of_string(code->co_qualname),
                                        line_of(code, _PyInterpreterFrame_LASTI(frame))};
    }
#endif
    return depth;
}
