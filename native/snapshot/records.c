/* Turns a dict's items into a record: an Event, a frame that is shared, or the dict itself. */
#include "snapshot.h"

#define MAX_SHARED_TEXT 4096 /* characters */
#define MAX_FRAME_ITEMS 16   /* keys and values */

enum { ACTIONS = 4 };
enum { ACTION, ADDRESS, SIZE, FRAMES, TIME, EVENT_FIELDS, FILENAME = EVENT_FIELDS, KEYS };
static const char *const key_names[KEYS] = {"action", "addr", "size", "frames", "time_us", "filename"};
static const char *const action_names[ACTIONS] = {"alloc", "free_requested", "free_completed", "free"};
static PyObject *keys[KEYS], *actions[ACTIONS], *words;

PyTypeObject *event_type;

static int learn(PyObject **strings, const char *const *names, size_t count) {
    for (size_t at = 0; at < count; at++) {
        if (!(strings[at] = PyUnicode_InternFromString(names[at])) || PyDict_SetItem(words, strings[at], strings[at]) < 0) return -1;
    }
    return 0;
}

int prepare_records(void) {
    static PyStructSequence_Field fields[EVENT_FIELDS + 1];
    static PyStructSequence_Desc description = {"letgo._formats.snapshot._reader.Event", NULL, fields, EVENT_FIELDS};
    for (int at = 0; at < EVENT_FIELDS; at++) fields[at].name = key_names[at];
    if (!(words = PyDict_New()) || !(event_type = PyStructSequence_NewType(&description))) return -1;
    return learn(keys, key_names, KEYS) < 0 ? -1 : learn(actions, action_names, ACTIONS);
}

/* The first value that was given with this key. Takes over the key, and returns a new reference. */
static PyObject *shared(Reader *reader, PyObject *key, PyObject *value) {
    if (key && !reader->known) reader->known = PyDict_Copy(words); /* so that these are told by their address */
    PyObject *first = key && reader->known ? Py_XNewRef(PyDict_SetDefault(reader->known, key, value)) : NULL;
    Py_XDECREF(key);
    return first;
}

PyObject *shared_text(Reader *reader, PyObject *text) {
    return !text || PyUnicode_GET_LENGTH(text) > MAX_SHARED_TEXT ? text : shared(reader, text, text);
}

/* In the memo too, which is all that would keep the old value. Takes over the reference. */
static int replace(Reader *reader, Slot *slot, PyObject *value) {
    if (!value) return -1;
    if (slot->memo >= 0 && reader->memo[slot->memo] == slot->value) Py_SETREF(reader->memo[slot->memo], Py_NewRef(value));
    Py_SETREF(slot->value, value);
    return 0;
}

/* Equal frames are one object by now, so their addresses tell a stack. */
static int share_stack(Reader *reader, Slot *slot) {
    if (slot->memo < 0 || !PyList_CheckExact(slot->value)) return 0;
    Py_ssize_t bytes = PyList_GET_SIZE(slot->value) * (Py_ssize_t)sizeof(PyObject *);
    return replace(reader, slot, shared(reader, PyBytes_FromStringAndSize((char *)PySequence_Fast_ITEMS(slot->value), bytes), slot->value));
}

static int share_frame(Reader *reader, Slot *record, Py_ssize_t count) {
    for (Py_ssize_t at = 1; at <= count; at++) {
        PyObject *item = record[at].value;
        if (at > MAX_FRAME_ITEMS || !(PyUnicode_CheckExact(item) || PyLong_CheckExact(item))) return 0;
    }
    PyObject *key = PyTuple_New(count);
    for (Py_ssize_t at = 0; key && at < count; at++) PyTuple_SET_ITEM(key, at, Py_NewRef(record[at + 1].value));
    return replace(reader, record, shared(reader, key, record->value));
}

static bool is_number(PyObject *value) { return value && PyLong_CheckExact(value); }

static bool is_event(PyObject *const *found) {
    bool is_common = false;
    for (size_t at = 0; at < ACTIONS; at++) is_common |= found[ACTION] == actions[at];
    return is_common && is_number(found[ADDRESS]) && is_number(found[SIZE]);
}

static PyObject *new_event(PyObject *const *found) {
    PyObject *event = PyStructSequence_New(event_type);
    for (int at = 0; event && at < EVENT_FIELDS; at++) PyStructSequence_SET_ITEM(event, at, Py_NewRef(found[at] ? found[at] : Py_None));
    return event;
}

/* The `count` slots after the record's have its keys and values in turn. */
int fill_record(Reader *reader, Slot *record, Py_ssize_t count) {
    PyObject *found[KEYS] = {NULL};
    bool is_whole = !PyDict_GET_SIZE(record->value);
    for (Slot *item = record + 1; item < record + count; item += 2) {
        if (item->value == keys[FRAMES] && share_stack(reader, item + 1) < 0) return -1;
        for (int key = 0; key < KEYS; key++) found[key] = item->value == keys[key] ? item[1].value : found[key];
    }
    if (is_whole && is_event(found)) return replace(reader, record, new_event(found));
    for (Slot *item = record + 1; item < record + count; item += 2) {
        if (PyDict_SetItem(record->value, item->value, item[1].value) < 0) return -1;
    }
    return is_whole && found[FILENAME] && count > 2 ? share_frame(reader, record, count) : 0;
}
