/* The words that occur in the program's code. Only hashes are kept, outside malloc, so no capture sees the table. */
#include "heap.h"

#include "structmember.h"

/* Marks. The others are in letgo/_capture/vocabulary.py. */
enum { IDENTIFIER = 1, TEXT = 2, SEEN = 4 };
#define MARKS ((uint64_t)0xFF)
#define FIRST_SLOTS (1 << 15) /* enough for a program that has imported little */
#define MAX_WORD 100          /* characters; a longer name is never stored */
#define MAX_NESTING 32        /* of constants in constants, and of subclasses; it bounds the C stack */

static struct {
    uint64_t *slots; /* a hash, with its marks in the low bits; 0 if free */
    size_t capacity, count;
    bool failed;
} table;

static uint64_t *slot_for(uint64_t hash) {
    size_t at = (hash >> 8) & (table.capacity - 1);
    while (table.slots[at] && (table.slots[at] ^ hash) & ~MARKS) at = (at + 1) & (table.capacity - 1);
    return &table.slots[at];
}

/* Moves to a new table, without the entries that have no mark but these. */
static bool rebuild(size_t capacity, uint64_t dropped) {
    uint64_t *old = table.slots, *fresh = array_new(capacity, sizeof(uint64_t));
    size_t old_capacity = table.capacity;
    if (!fresh) return !(table.failed = true);
    table.slots = fresh, table.capacity = capacity, table.count = 0;
    for (size_t at = 0; at < old_capacity; at++) {
        if (!(old[at] & MARKS & ~dropped)) continue;
        *slot_for(old[at]) = old[at] & ~dropped;
        table.count++;
    }
    array_free(old);
    return true;
}

/* Says whether the marks are new. */
static bool add_marks(uint64_t hash, uint64_t marks) {
    if (table.count * 4 >= table.capacity * 3 && !rebuild(Py_MAX(FIRST_SLOTS, table.capacity * 2), 0)) return false;
    uint64_t *slot = slot_for(hash), before = *slot;
    table.count += !before && marks;
    if (marks) *slot |= (hash & ~MARKS) | marks;
    return *slot != before;
}

static uint64_t hash_of(PyObject *text, Py_ssize_t start, Py_ssize_t end) {
    uint64_t hash = 1;
    int kind = PyUnicode_KIND(text);
    const void *data = PyUnicode_DATA(text);
    while (start < end) hash = mix(hash, PyUnicode_READ(kind, data, start++));
    return hash;
}

static bool is_in_word(Py_UCS4 letter) { return letter < 128 ? letter == '_' || Py_ISALNUM(letter) : Py_UNICODE_ISALNUM(letter); }

/* Each word, and the same without the underscores at its ends: "layer_" is the start of a name. */
static void learn_words(PyObject *text, Py_ssize_t length, int marks) {
    for (Py_ssize_t at = 0; at < length; at++) {
        Py_ssize_t start = at;
        while (at < length && is_in_word(PyUnicode_READ_CHAR(text, at))) at++;
        Py_ssize_t first = start, end = at;
        if (start == at || at - start > MAX_WORD) continue;
        add_marks(hash_of(text, start, at), marks);
        while (first < end && PyUnicode_READ_CHAR(text, first) == '_') first++;
        while (first < end && PyUnicode_READ_CHAR(text, end - 1) == '_') end--;
        if (end - first < at - start) add_marks(hash_of(text, first, end), marks);
    }
}

/* A string with a space in it is a sentence, whose words name nothing. */
static void learn_string(PyObject *text, int marks) {
    Py_ssize_t length = text && PyUnicode_Check(text) ? PyUnicode_GET_LENGTH(text) : 0;
    if (!length || length > MAX_WORD || !add_marks(hash_of(text, 0, length), marks)) return;
    if (PyUnicode_FindChar(text, ' ', 0, length, 1) < 0) learn_words(text, length, marks);
}

static void learn_names(PyObject *names) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(names); at++) learn_string(PyTuple_GET_ITEM(names, at), IDENTIFIER);
}

static void learn_constant(PyObject *constant, int depth);

static int learn_member(PyObject *member, void *unused) {
    learn_string(member, TEXT);
    return 0;
}

static void learn_code(PyCodeObject *code, int depth) {
    learn_names(code->co_names);
    learn_names(code->co_localsplusnames);
    learn_constant(code->co_consts, depth);
}

static void learn_constant(PyObject *constant, int depth) {
    if (!constant || depth > MAX_NESTING) return;
    if (PyCode_Check(constant)) {
        learn_string(((PyCodeObject *)constant)->co_name, IDENTIFIER);
        learn_code((PyCodeObject *)constant, depth + 1);
    } else if (PyTuple_CheckExact(constant)) {
        for (Py_ssize_t at = 0; at < Py_SIZE(constant); at++) learn_constant(PyTuple_GET_ITEM(constant, at), depth + 1);
    } else if (PyFrozenSet_CheckExact(constant)) {
        PyFrozenSet_Type.tp_traverse(constant, learn_member, NULL);
    } else {
        learn_string(constant, TEXT);
    }
}

/* `STATE = "state"` outlives the code that ran it. The compiler interns such a value, and reading data does not. */
static void learn_named_constants(PyObject *namespace) {
    if (!namespace || !PyDict_Check(namespace)) return;
    if (!add_marks(mix(mix(0, (uintptr_t)namespace), PyDict_GET_SIZE(namespace)), SEEN)) return;
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(namespace, &at, &name, &value);) {
        if (!PyUnicode_CheckExact(value) || !PyUnicode_CHECK_INTERNED(value) || !PyUnicode_CheckExact(name)) continue;
        Py_ssize_t length = PyUnicode_GET_LENGTH(name);
        if (length && Py_UNICODE_ISUPPER(PyUnicode_READ_CHAR(name, length - 1))) learn_string(value, TEXT);
    }
}

static bool starts_with(PyObject *text, const char *prefix) {
    for (Py_ssize_t at = 0; prefix[at]; at++) {
        if (at == PyUnicode_GET_LENGTH(text) || PyUnicode_READ_CHAR(text, at) != (Py_UCS4)prefix[at]) return false;
    }
    return true;
}

/* Code that was compiled from a string may have been made of data, as a namedtuple's is, unless it came from a prompt. */
static void learn_function(PyFunctionObject *function, PyObject *main_globals) {
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    if (!code) return;
    /* Other code may come to lie at the same address. */
    uint64_t identity = mix(mix(mix(0, (uintptr_t)code), (uintptr_t)code->co_name), (uintptr_t)code->co_filename);
    identity = mix(mix(mix(identity, (uintptr_t)code->co_names), code->co_firstlineno), Py_SIZE(code));
    if (!add_marks(identity, SEEN)) return;
    bool has_file = !starts_with(code->co_filename, "<") || starts_with(code->co_filename, "<frozen ");
    if (!has_file && (function->func_globals != main_globals || starts_with(code->co_filename, "<string>"))) return;
    learn_code(code, 0);
    learn_named_constants(function->func_globals);
    /* A function's own name may have been replaced; those of the classes around it are the compiler's. */
    Py_ssize_t length = PyUnicode_GET_LENGTH(code->co_qualname);
    learn_words(code->co_qualname, has_file ? PyUnicode_FindChar(code->co_qualname, '.', 0, length, -1) : length, IDENTIFIER);
}

static void learn_c_string(const char *name) {
    PyObject *text = PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "replace");
    table.failed |= !text;
    learn_string(text, IDENTIFIER);
    Py_XDECREF(text);
}

typedef struct {
    PyObject *subclasses;  /* type.__subclasses__ */
    destructor of_classes; /* what every class that Python code makes has */
} Types;

static void learn_type(PyTypeObject *type, const Types *types, int depth) {
    bool on_heap = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE);
    if (on_heap && type->tp_dealloc == types->of_classes && !((PyHeapTypeObject *)type)->_ht_tpname) {
        learn_named_constants(type->tp_dict);
    } else if (add_marks(mix(mix(0, (uintptr_t)type), (uintptr_t)type->tp_name), SEEN)) {
        learn_c_string(type->tp_name);
        for (PyMemberDef *member = type->tp_members; member && member->name; member++) learn_c_string(member->name);
        for (PyGetSetDef *field = type->tp_getset; field && field->name; field++) learn_c_string(field->name);
    }
    if (depth > MAX_NESTING || table.failed) return;
    PyObject *subclasses = PyObject_CallOneArg(types->subclasses, (PyObject *)type);
    table.failed |= !subclasses;
    for (Py_ssize_t at = 0; !table.failed && at < PyList_GET_SIZE(subclasses); at++) {
        PyTypeObject *subclass = (PyTypeObject *)PyList_GET_ITEM(subclasses, at);
        if (subclass->tp_base == type) learn_type(subclass, types, depth + 1);
    }
    Py_XDECREF(subclasses);
}

static PyObject *finish(void) {
    if (!table.failed) Py_RETURN_NONE;
    array_free(table.slots); /* code may be marked as seen without its words */
    memset(&table, 0, sizeof(table));
    return PyErr_NoMemory();
}

/* Running code has a function too, even a module's. */
PyObject *learn_loaded_code(PyObject *module, PyObject *args) {
    PyTypeObject *a_class;
    PyObject *main_globals;
    if (!PyArg_ParseTuple(args, "O!O", &PyType_Type, &a_class, &main_globals)) return NULL;
    int enabled = PyGC_Disable();
    Link *heads[GENERATIONS];
    Types types = {NULL, a_class->tp_dealloc};
    if (find_generations(heads) == 0) types.subclasses = PyObject_GetAttrString((PyObject *)&PyType_Type, "__subclasses__");
    for (int age = YOUNG; types.subclasses && age < GENERATIONS; age++) {
        for (Link *link = link_next(heads[age]); link != heads[age] && !table.failed; link = link_next(link)) {
            if (PyFunction_Check(link_object(link))) learn_function((PyFunctionObject *)link_object(link), main_globals);
        }
    }
    if (types.subclasses) learn_type(&PyBaseObject_Type, &types, 0);
    if (enabled) PyGC_Enable();
    if (!types.subclasses) return NULL;
    Py_DECREF(types.subclasses);
    return finish();
}

PyObject *mark_words(PyObject *module, PyObject *args) {
    PyObject *text;
    unsigned char marks;
    if (!PyArg_ParseTuple(args, "Ub", &text, &marks)) return NULL;
    learn_words(text, PyUnicode_GET_LENGTH(text), marks);
    return finish();
}

PyObject *mark_string(PyObject *module, PyObject *args) {
    PyObject *text;
    unsigned char marks;
    if (!PyArg_ParseTuple(args, "Ub", &text, &marks)) return NULL;
    add_marks(hash_of(text, 0, PyUnicode_GET_LENGTH(text)), marks);
    return finish();
}

PyObject *marks_of(PyObject *module, PyObject *text) {
    if (!PyUnicode_Check(text)) return PyErr_Format(PyExc_TypeError, "expected a string");
    return PyLong_FromLong(table.slots ? (long)(*slot_for(hash_of(text, 0, PyUnicode_GET_LENGTH(text))) & MARKS) : 0);
}

PyObject *drop_marks(PyObject *module, PyObject *args) {
    unsigned char marks;
    if (!PyArg_ParseTuple(args, "b", &marks)) return NULL;
    if (table.slots) rebuild(table.capacity, marks);
    return finish();
}
