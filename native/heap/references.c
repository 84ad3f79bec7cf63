/* Names an object's references by reading its memory, so no __getattr__ runs and no __dict__ is made. */
#include "heap.h"

#include "structmember.h"

#include "internal/pycore_dict.h"
#include "internal/pycore_frame.h"
#include "internal/pycore_object.h"

/* Scans, since a lookup may compare the name with a key of the program's. */
PyObject *find_by_name(PyObject *dict, const char *name) {
    PyObject *key, *value;
    Py_ssize_t length = (Py_ssize_t)strlen(name);
    for (Py_ssize_t at = 0; dict && PyDict_Check(dict) && PyDict_Next(dict, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key) || ((PyASCIIObject *)key)->length != length) continue;
        if (PyUnicode_CompareWithASCIIString(key, name) == 0) return value;
    }
    return NULL;
}

static void read_inline_values(PyObject *object, PyDictValues *values, Reader *reader) {
    PyDictKeysObject *keys = ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys;
    if (!values || !keys) return;
    Py_ssize_t count = keys->dk_nentries;
#if PY_AT_LEAST(13)
    count = values->valid ? Py_MIN(count, values->capacity) : 0;
#endif
    for (Py_ssize_t at = 0; at < count; at++) {
        offer_named(reader, values->values[at], ATTRIBUTE, DK_UNICODE_ENTRIES(keys)[at].me_key);
    }
}

static void read_attributes(PyObject *object, Reader *reader) {
    PyObject *dict = NULL;
    if (!PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT)) {
        PyObject **slot = Py_TYPE(object)->tp_dictoffset ? _PyObject_GetDictPtr(object) : NULL;
        dict = slot ? *slot : NULL;
    } else {
#if PY_AT_LEAST(13)
        dict = (PyObject *)_PyObject_GetManagedDict(object);
        if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_INLINE_VALUES)) {
            read_inline_values(object, _PyObject_InlineValues(object), reader);
        }
#elif PY_AT_LEAST(12)
        PyDictOrValues either = *_PyObject_DictOrValuesPointer(object);
        if (_PyDictOrValues_IsValues(either)) read_inline_values(object, _PyDictOrValues_GetValues(either), reader);
        else dict = _PyDictOrValues_GetDict(either);
#else
        dict = *_PyObject_ManagedDictPointer(object);
        read_inline_values(object, *_PyObject_ValuesPointer(object), reader);
#endif
    }
    offer(reader, dict, PLUMBING, PyModule_Check(object) ? "global" : "attribute");
}

/* __slots__, and the fields of methods, partials and other built-in types. */
static void read_members(PyObject *object, Reader *reader) {
    for (PyTypeObject *type = Py_TYPE(object); type; type = type->tp_base) {
        for (PyMemberDef *member = type->tp_members; member && member->name; member++) {
            if (member->type != T_OBJECT && member->type != T_OBJECT_EX) continue;
            bool assignable = PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && !(member->flags & READONLY);
            offer(reader, *(PyObject **)((char *)object + member->offset), assignable ? ATTRIBUTE : FIELD, member->name);
        }
    }
}

static void read_dict(PyObject *dict, Reader *reader) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key)) offer(reader, key, KEY, NULL);
        offer_named(reader, value, VALUE, key);
    }
}

static PyObject *named_tuple_fields(PyObject *tuple) {
    for (PyTypeObject *type = Py_TYPE(tuple); PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE); type = type->tp_base) {
        PyObject *fields = find_by_name(type->tp_dict, "_fields");
        if (fields) return PyTuple_CheckExact(fields) && Py_SIZE(fields) == Py_SIZE(tuple) ? fields : NULL;
    }
    return NULL;
}

/* Its items are named by its type's members. */
static bool is_struct_sequence(PyObject *tuple) {
    PyMemberDef *members = Py_TYPE(tuple)->tp_members;
    return members && members->name && members->offset == offsetof(PyTupleObject, ob_item);
}

static void read_sequence(PyObject *sequence, Reader *reader) {
    if (PyTuple_Check(sequence) && is_struct_sequence(sequence)) return;
    PyObject *fields = PyTuple_Check(sequence) ? named_tuple_fields(sequence) : NULL;
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    for (Py_ssize_t at = 0; at < Py_SIZE(sequence); at++) {
        if (fields) offer_named(reader, items[at], FIELD, PyTuple_GET_ITEM(fields, at));
        else if (items[at]) reader->offer(reader, items[at], (Name){ITEM, NULL, NULL, at});
    }
}

typedef struct {
    Reader *reader;
    Via via;
    PyObject *previous;
} Relay;

static int relay(PyObject *child, void *state) {
    offer(((Relay *)state)->reader, child, ((Relay *)state)->via, NULL);
    return 0;
}

/* A trie node of a Context reports each value just before its ContextVar. */
static int relay_context_value(PyObject *child, void *state) {
    Relay *pairs = state;
    if (PyContextVar_CheckExact(child) && pairs->previous) {
        PyObject *name = PyObject_GetAttrString(child, "name");
        if (!name) PyErr_Clear();
        offer_named(pairs->reader, pairs->previous, CONTEXT, name);
        Py_XDECREF(name);
    }
    pairs->previous = child;
    return 0;
}

static int relay_thread_table(PyObject *child, void *reader) {
    if (PyDict_CheckExact(child)) offer(reader, child, INTERNAL, "<threads>");
    return 0;
}

static void read_built_in(PyObject *object, Reader *reader) {
    PyTypeObject *type = Py_TYPE(object);
    if (PyDict_Check(object)) {
        read_dict(object, reader);
    } else if (PyList_Check(object) || PyTuple_Check(object)) {
        read_sequence(object, reader);
    } else if (PyCell_Check(object)) {
        offer(reader, PyCell_GET(object), FIELD, "cell_contents");
    } else if (PyFunction_Check(object)) {
        offer(reader, PyFunction_GET_CLOSURE(object), PLUMBING, "closure");
        offer(reader, PyFunction_GET_DEFAULTS(object), PLUMBING, "default");
        offer(reader, PyFunction_GET_KW_DEFAULTS(object), PLUMBING, "default");
    } else if (PyCFunction_Check(object)) {
        offer(reader, ((PyCFunctionObject *)object)->m_self, FIELD, "__self__");
    } else if (PyType_Check(object)) {
        offer(reader, ((PyTypeObject *)object)->tp_mro, FIELD, "__mro__");
        offer(reader, ((PyTypeObject *)object)->tp_bases, FIELD, "__bases__");
    } else if (PyExceptionInstance_Check(object)) {
        PyBaseExceptionObject *error = (PyBaseExceptionObject *)object;
        offer(reader, error->traceback, ATTRIBUTE, "__traceback__");
        offer(reader, error->context, FIELD, "__context__");
        offer(reader, error->cause, FIELD, "__cause__");
        offer(reader, error->args, FIELD, "args");
    } else if (PyTraceBack_Check(object)) {
        offer(reader, (PyObject *)((PyTracebackObject *)object)->tb_next, FIELD, "tb_next");
    } else if (PyFrame_Check(object)) {
        offer(reader, (PyObject *)((PyFrameObject *)object)->f_back, FIELD, "f_back");
    } else if (strncmp(type->tp_name, "hamt", 4) == 0 || PyContext_CheckExact(object)) {
        if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) || !type->tp_traverse) return;
        type->tp_traverse(object, relay_context_value, &(Relay){reader, CONTEXT, NULL});
        type->tp_traverse(object, relay, &(Relay){reader, PLUMBING, NULL});
    }
}

void read_references(PyObject *object, Reader *reader) {
    read_built_in(object, reader);
    Frame *frame = frame_of(object);
    if (frame) read_frame(frame, reader);
    read_attributes(object, reader);
    read_members(object, reader);
    offer(reader, (PyObject *)Py_TYPE(object), FIELD, "__class__");
    if (descends_from(Py_TYPE(object), "_thread._local") && Py_TYPE(object)->tp_traverse) {
        Py_TYPE(object)->tp_traverse(object, relay_thread_table, reader);
    }
    if (PyAnySet_Check(object)) PySet_Type.tp_traverse(object, relay, &(Relay){reader, MEMBER, NULL});
}

typedef struct {
    Reader reader;
    const char *name;
    PyObject *found;
} Finder;

static void match_name(Reader *reader, PyObject *child, Name name) {
    Finder *finder = (Finder *)reader;
    if (finder->found) return;
    if (name.via == PLUMBING) finder->found = find_by_name(child, finder->name);
    else if (name.text ? !PyUnicode_CompareWithASCIIString(name.text, finder->name) : !strcmp(name.literal ? name.literal : "", finder->name)) {
        finder->found = child;
    }
}

/* A borrowed reference, or NULL. */
PyObject *find_attribute(PyObject *object, const char *name) {
    Finder finder = {{match_name}, name, NULL};
    read_attributes(object, &finder.reader);
    read_members(object, &finder.reader);
    return finder.found;
}

PyObject *name_to_python(Name name) {
    if (name.text) return Py_NewRef(name.text);
    if (name.position >= 0) return PyLong_FromSsize_t(name.position);
    return PyUnicode_InternFromString(name.literal ? name.literal : "");
}
