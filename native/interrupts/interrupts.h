#ifndef LETGO_INTERRUPTS_H
#define LETGO_INTERRUPTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

/* ---- deferral.c ---- */

PyObject *raising_later(PyObject *module, PyObject *callback);

/* ---- parking.c ---- */

PyObject *park_other_threads(PyObject *module, PyObject *unused);
PyObject *unpark_threads(PyObject *module, PyObject *unused);

#endif
