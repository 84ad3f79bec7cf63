/* letgo._formats.snapshot._reader: an unpickler for plain data that keeps a snapshot small as it reads.
 *
 * Python's own keeps a dict and a list of frames for each event until the file ends, which is six times the file. */
#ifndef LETGO_SNAPSHOT_H
#define LETGO_SNAPSHOT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* A place on the pickle's stack. */
typedef struct {
    PyObject *value;
    Py_ssize_t memo; /* where the memo has it, if it was made in this place; or -1 */
} Slot;

typedef struct {
    PyObject *stream, *chunk; /* `next` and `end` point into the chunk */
    const unsigned char *next, *end;
    PyObject *on_global;
    Slot *stack;
    PyObject **memo;
    Py_ssize_t *marks;
    Py_ssize_t depth, memo_count, mark_count, stack_room, memo_room, mark_room;
    PyObject *known; /* a dict of the strings, frames and stacks so far, so that equal ones are one object */
} Reader;

/* ---- records.c ---- */

extern PyTypeObject *event_type;

int prepare_records(void);
PyObject *shared_text(Reader *reader, PyObject *text); /* takes over the reference */
int fill_record(Reader *reader, Slot *record, Py_ssize_t count);

/* ---- unpickle.c ---- */

PyObject *unpickle(Reader *reader);
void close_reader(Reader *reader);

#endif
