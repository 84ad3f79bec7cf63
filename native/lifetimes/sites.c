/* Numbers the calling thread's Python stack. It needs no GIL: the thread is here, so its frames stand still. */
#define Py_BUILD_CORE 1
#include "lifetimes.h"

#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#define MAX_DEPTH 400
/* A program that keeps making modules, or code, must not fill the memory with sites. */
#define MAX_SITES_WITH_MODULES (1 << 18)
#define MAX_SITES (1 << 19)

PyObject *module_call_name;
uint32_t latest_backward_site;

static Text copy(const void *data, size_t length, int kind) {
    void *own = malloc(length * (size_t)kind + 1);
    return own ? (Text){memcpy(own, data, length * (size_t)kind), length, kind} : (Text){NULL, 0, 1};
}

static Text copy_string(PyObject *string) {
    return copy(PyUnicode_DATA(string), (size_t)PyUnicode_GET_LENGTH(string), (int)PyUnicode_KIND(string));
}

/* Another code object may get the same address later, but hardly with the same parts. */
static uint64_t key_of_code(PyCodeObject *code) {
    uint64_t key = mix(mix((uintptr_t)code, (uintptr_t)code->co_linetable), (uintptr_t)code->co_filename);
    return mix(key, (uint64_t)code->co_firstlineno << 32 | (uint64_t)Py_SIZE(code)) | 1;
}

static uint64_t key_of_name(const char *name) {
    uint64_t key = 1;
    while (*name) key = mix(key, (unsigned char)*name++);
    return key | 1;
}

static bool number_code(uint64_t key, PyCodeObject *code, const char *name, uint32_t *number) {
    Entry *entry = table_find(&books.code_numbers, key);
    if (!entry) {
        if (!grow(&books.codes, sizeof(Code)) || !(entry = table_add(&books.code_numbers, key))) return false;
        entry->index = (uint32_t)books.codes.count;
        PyObject *lines = code ? code->co_linetable : NULL;
        books.codes.items[books.codes.count++] =
            code ? (Code){copy_string(code->co_filename), copy_string(code->co_qualname),
                          copy(PyBytes_AS_STRING(lines), (size_t)PyBytes_GET_SIZE(lines), 1), code->co_firstlineno}
                 : (Code){copy("", 0, 1), copy(name, strlen(name), 1), copy("", 0, 1), 0};
    }
    *number = entry->index;
    return true;
}

static uint32_t child(uint32_t parent, PyCodeObject *code, const char *name, int instruction, uint64_t module) {
    uint64_t code_key = code ? key_of_code(code) : key_of_name(name);
    uint64_t key = mix(mix(code_key, (uint64_t)parent << 32 | (uint32_t)instruction), module) | 1;
    Entry *entry = table_find(&books.site_numbers, key);
    if (entry) return entry->index;
    if (module && books.sites.count >= MAX_SITES_WITH_MODULES) return child(parent, code, name, instruction, 0);
    uint32_t number;
    if (books.sites.count >= MAX_SITES || !number_code(code_key, code, name, &number) ||
        !grow(&books.sites, sizeof(Site)) || !(entry = table_add(&books.site_numbers, key)))
        return parent;
    books.sites.items[books.sites.count] = (Site){parent, number, instruction, code ? 0 : OPERATOR, .module = module};
    return entry->index = (uint32_t)books.sites.count++;
}

static PyCodeObject *code_of(_PyInterpreterFrame *frame) {
#if PY_VERSION_HEX >= 0x030d0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

static uint64_t module_of(_PyInterpreterFrame *frame) {
    if (code_of(frame)->co_name != module_call_name || !code_of(frame)->co_argcount) return 0;
#if PY_VERSION_HEX >= 0x030e0000
    return (uintptr_t)PyStackRef_AsPyObjectBorrow(frame->localsplus[0]);
#else
    return (uintptr_t)frame->localsplus[0];
#endif
}

uint32_t site_here(const char *operator) {
    _PyInterpreterFrame *frames[MAX_DEPTH];
    unsigned depth = 0;
    PyThreadState *state = PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030d0000
    _PyInterpreterFrame *frame = state ? state->current_frame : NULL;
#else
    _PyInterpreterFrame *frame = state && state->cframe ? state->cframe->current_frame : NULL;
#endif
    for (; frame && depth < MAX_DEPTH; frame = frame->previous)
        if (frame->owner <= FRAME_OWNED_BY_FRAME_OBJECT && !_PyFrame_IsIncomplete(frame)) frames[depth++] = frame;
    /* A device's autograd thread works for the thread that called backward(). */
    uint32_t site = thread.backwards ? 0 : thread.task || (!depth && thread.node[0]) ? latest_backward_site : 0;
    while (depth--) {
        frame = frames[depth];
        site = child(site, code_of(frame), NULL, _PyInterpreterFrame_LASTI(frame), module_of(frame));
    }
    if (thread.task && thread.node[0]) site = child(site, NULL, thread.node, 0, 0);
    return operator ? child(site, NULL, operator, 0, 0) : site;
}

void clear_sites(void) {
    for (Code *code = books.codes.items; code < books.codes.items + books.codes.count; code++)
        free(code->file.data), free(code->name.data), free(code->lines.data);
    free(books.codes.items);
    free(books.sites.items);
    table_clear(&books.site_numbers);
    table_clear(&books.code_numbers);
    latest_backward_site = 0;
}
