/* The opcodes of pickle's protocols 0 to 5 that make plain data. Python's pickletools describes each. */
#include "snapshot.h"

#include <string.h>

#define CHUNK (1 << 20)

static int damaged(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return -1;
}

/* ---- bytes ---- */

static bool refill(Reader *reader, size_t wanted) {
    size_t left = (size_t)(reader->end - reader->next);
    PyObject *more = PyObject_CallMethod(reader->stream, "read", "n", (Py_ssize_t)Py_MIN(Py_MAX(wanted - left, CHUNK), PY_SSIZE_T_MAX / 2));
    PyObject *chunk = more ? PyBytes_FromStringAndSize((const char *)reader->next, (Py_ssize_t)left) : NULL;
    PyBytes_ConcatAndDel(&chunk, more);
    if (!chunk) return false;
    Py_XSETREF(reader->chunk, chunk);
    reader->next = (const unsigned char *)PyBytes_AS_STRING(chunk), reader->end = reader->next + PyBytes_GET_SIZE(chunk);
    if ((size_t)PyBytes_GET_SIZE(chunk) < wanted) PyErr_SetNone(PyExc_EOFError);
    return !PyErr_Occurred();
}

/* Valid until the next call. */
static inline const unsigned char *take(Reader *reader, size_t count) {
    if ((size_t)(reader->end - reader->next) < count && !refill(reader, count)) return NULL;
    reader->next += count;
    return reader->next - count;
}

static inline bool take_number(Reader *reader, int width, uint64_t *number) {
    const unsigned char *bytes = take(reader, (size_t)width);
    for (*number = 0; bytes && width--;) *number = *number << 8 | bytes[width];
    return bytes;
}

/* Without its newline. */
static PyObject *take_line(Reader *reader) {
    const unsigned char *newline;
    while (!(newline = memchr(reader->next, '\n', (size_t)(reader->end - reader->next)))) {
        if (reader->end - reader->next > CHUNK) return damaged("a line has no end"), NULL;
        if (!refill(reader, (size_t)(reader->end - reader->next) + 1)) return NULL;
    }
    Py_ssize_t length = newline - reader->next;
    return PyUnicode_DecodeRawUnicodeEscape((const char *)take(reader, (size_t)length + 1), length, NULL);
}

/* ---- values ---- */

typedef enum { TEXT, BYTES, INTEGER } Kind;

static PyObject *integer_of(const unsigned char *bytes, uint64_t count) {
    if (count > sizeof(uint64_t)) return _PyLong_FromByteArray(bytes, (size_t)count, 1, 1);
    uint64_t number = count && bytes[count - 1] & 0x80 ? UINT64_MAX : 0;
    while (count--) number = number << 8 | bytes[count];
    return PyLong_FromLongLong((long long)number);
}

/* A value that follows its length, which has this many bytes. */
static PyObject *counted(Reader *reader, int width, Kind kind) {
    uint64_t count;
    const unsigned char *bytes = take_number(reader, width, &count) ? take(reader, (size_t)count) : NULL;
    if (!bytes || kind == INTEGER) return bytes ? integer_of(bytes, count) : NULL;
    if (kind == BYTES) return PyBytes_FromStringAndSize((const char *)bytes, (Py_ssize_t)count);
    return shared_text(reader, PyUnicode_DecodeUTF8((const char *)bytes, (Py_ssize_t)count, "surrogatepass"));
}

/* Protocol 0 writes False and True as 00 and 01. */
static PyObject *written_number(Reader *reader, bool is_float) {
    PyObject *line = take_line(reader), *digits = line ? PyObject_CallMethod(line, "rstrip", "s", "L") : NULL, *number = NULL;
    if (digits) number = is_float ? PyFloat_FromString(digits) : PyLong_FromUnicodeObject(digits, 10);
    if (number && PyUnicode_GET_LENGTH(digits) == 2 && PyUnicode_READ_CHAR(digits, 0) == '0') Py_SETREF(number, PyBool_FromLong(PyObject_IsTrue(number)));
    Py_XDECREF(line);
    Py_XDECREF(digits);
    return number;
}

/* ---- the stack, the marks and the memo ---- */

static bool make_room(void *array, Py_ssize_t *room, Py_ssize_t index, size_t size) {
    if (index < *room) return true;
    Py_ssize_t larger = index + index / 4 + 64;
    char *items = PyMem_Realloc(*(void **)array, (size_t)larger * size);
    if (!items) return PyErr_NoMemory(), false;
    memset(items + (size_t)*room * size, 0, (size_t)(larger - *room) * size);
    *(void **)array = items, *room = larger;
    return true;
}

/* Takes over the reference. */
static inline int push(Reader *reader, PyObject *value) {
    if (value && !make_room(&reader->stack, &reader->stack_room, reader->depth, sizeof(Slot))) Py_CLEAR(value);
    if (value) reader->stack[reader->depth++] = (Slot){value, -1};
    return value ? 0 : -1;
}

/* Where the top `count` slots begin, or -1 if a mark is among them. */
static Py_ssize_t top(Reader *reader, Py_ssize_t count) {
    Py_ssize_t floor = reader->mark_count ? reader->marks[reader->mark_count - 1] : 0;
    return reader->depth - count >= floor ? reader->depth - count : damaged("an opcode lacks its values");
}

static Py_ssize_t pop_mark(Reader *reader) { return reader->mark_count ? reader->marks[--reader->mark_count] : damaged("a mark is missing"); }

static int drop_from(Reader *reader, Py_ssize_t start) {
    while (start >= 0 && reader->depth > start) {
        PyObject *value = reader->stack[--reader->depth].value;
        Py_DECREF(value);
    }
    return start < 0 ? -1 : 0;
}

/* The number has this many bytes, or is a line of text. */
static Py_ssize_t memo_index(Reader *reader, int width) {
    uint64_t index = 0;
    PyObject *written = width ? NULL : written_number(reader, false);
    if (written) index = PyLong_AsUnsignedLongLong(written);
    Py_XDECREF(written);
    if (width ? !take_number(reader, width, &index) : PyErr_Occurred() != NULL) return -1;
    return index > UINT32_MAX ? damaged("a memo's number is too large") : (Py_ssize_t)index;
}

static int remember(Reader *reader, Py_ssize_t index) {
    Py_ssize_t at = index < 0 ? -1 : top(reader, 1);
    if (at < 0 || !make_room(&reader->memo, &reader->memo_room, index, sizeof(PyObject *))) return -1;
    reader->memo_count += !reader->memo[index];
    Py_XSETREF(reader->memo[index], Py_NewRef(reader->stack[at].value));
    reader->stack[at].memo = index;
    return 0;
}

static inline int recall(Reader *reader, Py_ssize_t index) {
    if (index < 0) return -1;
    return index < reader->memo_room && reader->memo[index] ? push(reader, Py_NewRef(reader->memo[index])) : damaged("a memo is missing");
}

/* ---- containers ---- */

static int pack_tuple(Reader *reader, Py_ssize_t start) {
    PyObject *tuple = start < 0 ? NULL : PyTuple_New(reader->depth - start);
    if (!tuple) return -1;
    for (Py_ssize_t at = start; at < reader->depth; at++) PyTuple_SET_ITEM(tuple, at - start, reader->stack[at].value);
    reader->depth = start;
    return push(reader, tuple);
}

/* Moves the values from `start` on into the container beneath them. */
static int fill(Reader *reader, Py_ssize_t start, PyTypeObject *type) {
    Py_ssize_t count = reader->depth - start, below = start < 0 ? -1 : top(reader, count + 1);
    if (below < 0) return -1;
    Slot *container = &reader->stack[below];
    if (!Py_IS_TYPE(container->value, type) || (type == &PyDict_Type && count % 2)) return damaged("items do not fit their container");
    if (type == &PyDict_Type && fill_record(reader, container, count) < 0) return -1;
    for (Py_ssize_t at = 1; type != &PyDict_Type && at <= count; at++) {
        if ((type == &PyList_Type ? PyList_Append : PySet_Add)(container->value, container[at].value) < 0) return -1;
    }
    return drop_from(reader, start);
}

/* A container of the values since the mark. */
static int collect(Reader *reader, PyTypeObject *type) {
    Py_ssize_t start = pop_mark(reader);
    if (start < 0 || push(reader, PyObject_CallNoArgs((PyObject *)type)) < 0) return -1;
    Slot container = reader->stack[reader->depth - 1];
    memmove(&reader->stack[start + 1], &reader->stack[start], (size_t)(reader->depth - 1 - start) * sizeof(Slot));
    reader->stack[start] = container;
    return fill(reader, start + 1, type);
}

/* Takes over both references. Python words the error. */
static int refuse_global(Reader *reader, PyObject *module, PyObject *name) {
    if (module && name) Py_XDECREF(PyObject_CallFunctionObjArgs(reader->on_global, module, name, NULL));
    Py_XDECREF(module);
    Py_XDECREF(name);
    return PyErr_Occurred() ? -1 : damaged("it is not plain data");
}

/* ---- opcodes ---- */

static int run(Reader *reader, unsigned char opcode) {
    uint64_t number;
    const unsigned char *bytes;
    Py_ssize_t at;
    PyObject *module;
    switch (opcode) {
    case 0x80: return take(reader, 1) ? 0 : -1; /* PROTO */
    case 0x95: return take(reader, 8) ? 0 : -1; /* FRAME */

    case 'N': return push(reader, Py_NewRef(Py_None));
    case 0x88: case 0x89: return push(reader, PyBool_FromLong(opcode == 0x88));
    case 'K': case 'M': return take_number(reader, opcode == 'K' ? 1 : 2, &number) ? push(reader, PyLong_FromLong((long)number)) : -1;
    case 'J': return (bytes = take(reader, 4)) ? push(reader, integer_of(bytes, 4)) : -1;
    case 0x8a: case 0x8b: return push(reader, counted(reader, opcode == 0x8a ? 1 : 4, INTEGER));
    case 'I': case 'L': case 'F': return push(reader, written_number(reader, opcode == 'F'));
    case 'G': return (bytes = take(reader, 8)) ? push(reader, PyFloat_FromDouble(PyFloat_Unpack8((const char *)bytes, 0))) : -1;
    case 0x8c: case 'U': return push(reader, counted(reader, 1, TEXT));
    case 'X': case 'T': return push(reader, counted(reader, 4, TEXT));
    case 0x8d: return push(reader, counted(reader, 8, TEXT));
    case 'V': return push(reader, shared_text(reader, take_line(reader)));
    case 'C': case 'B': return push(reader, counted(reader, opcode == 'C' ? 1 : 4, BYTES));
    case 0x8e: case 0x96: return push(reader, counted(reader, 8, BYTES));

    case '(':
        if (!make_room(&reader->marks, &reader->mark_room, reader->mark_count, sizeof(Py_ssize_t))) return -1;
        reader->marks[reader->mark_count++] = reader->depth;
        return 0;
    case '0': return drop_from(reader, reader->mark_count && reader->marks[reader->mark_count - 1] == reader->depth ? pop_mark(reader) : top(reader, 1));
    case '1': return drop_from(reader, pop_mark(reader));
    case '2': return (at = top(reader, 1)) < 0 ? -1 : push(reader, Py_NewRef(reader->stack[at].value));
    case 0x94: return remember(reader, reader->memo_count);
    case 'p': case 'q': case 'r': return remember(reader, memo_index(reader, opcode == 'p' ? 0 : opcode == 'q' ? 1 : 4));
    case 'g': case 'h': case 'j': return recall(reader, memo_index(reader, opcode == 'g' ? 0 : opcode == 'h' ? 1 : 4));

    case ')': return pack_tuple(reader, reader->depth);
    case 0x85: case 0x86: case 0x87: return pack_tuple(reader, top(reader, opcode - 0x84));
    case 't': return pack_tuple(reader, pop_mark(reader));
    case ']': return push(reader, PyList_New(0));
    case '}': return push(reader, PyDict_New());
    case 0x8f: return push(reader, PySet_New(NULL));
    case 'l': return collect(reader, &PyList_Type);
    case 'd': return collect(reader, &PyDict_Type);
    case 0x91: return collect(reader, &PySet_Type);
    case 'a': return fill(reader, top(reader, 1), &PyList_Type);
    case 'e': return fill(reader, pop_mark(reader), &PyList_Type);
    case 's': return fill(reader, top(reader, 2), &PyDict_Type);
    case 'u': return fill(reader, pop_mark(reader), &PyDict_Type);
    case 0x90: return fill(reader, pop_mark(reader), &PySet_Type);

    case 'c': case 'i': return (module = take_line(reader)) ? refuse_global(reader, module, take_line(reader)) : -1;
    case 0x93: return (at = top(reader, 2)) < 0 ? -1 : refuse_global(reader, Py_NewRef(reader->stack[at].value), Py_NewRef(reader->stack[at + 1].value));
    case 'P': case 'Q': return refuse_global(reader, Py_NewRef(Py_None), Py_NewRef(Py_None));
    default: return PyErr_Format(PyExc_ValueError, "0x%02x is no opcode of plain data", opcode), -1;
    }
}

PyObject *unpickle(Reader *reader) {
    for (const unsigned char *opcode; (opcode = take(reader, 1));) {
        if (*opcode == '.') return top(reader, 1) < 0 ? NULL : Py_NewRef(reader->stack[reader->depth - 1].value);
        if (run(reader, *opcode) < 0) break;
    }
    return NULL;
}

void close_reader(Reader *reader) {
    drop_from(reader, 0);
    for (Py_ssize_t at = 0; at < reader->memo_room; at++) Py_XDECREF(reader->memo[at]);
    PyMem_Free(reader->stack);
    PyMem_Free(reader->memo);
    PyMem_Free(reader->marks);
    Py_XDECREF(reader->chunk);
    Py_XDECREF(reader->known);
}
