/* letgo._capture._heap. The functions are documented in _heap.pyi. */
#include "heap.h"

#include <sys/mman.h>

static bool check_wanted(PyObject *wanted) {
    PyObject *type, *readings;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(wanted); at++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(wanted, at), "O!O!", &PyType_Type, &type, &PyTuple_Type, &readings)) return false;
    }
    return true;
}

static bool parse_numpy(PyObject *types, NumPy *numpy) {
    return types == Py_None ||
           PyArg_ParseTuple(types, "O!O!O!", &PyType_Type, &numpy->array, &PyType_Type, &numpy->row, &PyType_Type, &numpy->flat);
}

static PyObject *walk(PyObject *module, PyObject *args, PyObject *keywords) {
    static char *names[] = {"owners",   "described",    "numpy",  "torch",      "targets",      "finalizers",
                            "baseline", "wants_census", "budget", "fold_above", "refuse_above", "min_bulk", NULL};
    PyObject *owners, *described, *numpy, *torch, *targets, *finalizers, *census;
    int wants_census;
    Py_ssize_t budget;
    unsigned fold_above, refuse_above, min_bulk = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!OOO!O!OpnII|I", names, &PyTuple_Type, &owners, &PyTuple_Type, &described,
                                     &numpy, &torch, &PyList_Type, &targets, &PyDict_Type, &finalizers, &census, &wants_census,
                                     &budget, &fold_above, &refuse_above, &min_bulk)) {
        return NULL;
    }
    if (!check_wanted(owners) || !check_wanted(described)) return NULL;
    const Census *baseline = census == Py_None ? NULL : open_census(census);
    if (PyErr_Occurred()) return NULL;
    Heap *heap = calloc(1, sizeof(Heap));
    if (!heap) return PyErr_NoMemory();
    heap->owners = owners;
    heap->described = described;
    heap->baseline = baseline;
    heap->min_bulk = min_bulk;

    int enabled = PyGC_Disable(); /* a collection would free objects that the walk points to */
    set_budget((size_t)Py_MAX(0, budget));
    PyObject *graph = NULL, *result = NULL;
    bool understood = parse_numpy(numpy, &heap->numpy) && parse_torch(torch, &heap->torch);
    if (understood && walk_heap(heap, targets, finalizers) == 0 && select_vertices(heap) == 0) {
        graph = export_graph(heap, fold_above, refuse_above);
    }
    end_fetching();
    if (graph) {
        result = Py_BuildValue("NOnONO(KK)", graph, heap->has_garbage ? Py_True : Py_False, (Py_ssize_t)heap->garbage_bytes,
                               heap->truncated ? Py_True : Py_False, wants_census ? take_census(heap) : Py_NewRef(Py_None),
                               heap->bulks, (unsigned long long)heap->object_bytes, (unsigned long long)heap->malloc_bytes);
    }
    close_heap(heap);
    set_budget(SIZE_MAX);
    if (enabled) PyGC_Enable();
    return result;
}

/* Not by malloc: freeing a large block would raise glibc's mmap threshold for the rest of the program. */
static PyObject *can_map(PyObject *module, PyObject *bytes) {
    size_t size = PyLong_AsSize_t(bytes);
    if (PyErr_Occurred()) return NULL;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (start != MAP_FAILED) munmap(start, size);
    return PyBool_FromLong(start != MAP_FAILED);
}

static PyMethodDef functions[] = {
    {"walk", (PyCFunction)(void (*)(void))walk, METH_VARARGS | METH_KEYWORDS, NULL},
    {"can_map", can_map, METH_O, NULL},
    {"peek", peek, METH_VARARGS, NULL},
    {"tensor_revision", tensor_revision, METH_VARARGS, NULL},
    {"references", live_references, METH_O, NULL},
    {"pointers_at", live_pointers_at, METH_O, NULL},
    {"function_codes", live_codes, METH_NOARGS, NULL},
    {"pointer", probe_pointer, METH_O, NULL},
    {"read_at", probe_read, METH_O, NULL},
    {"length", probe_length, METH_O, NULL},
    {"named", probe_named, METH_VARARGS, NULL},
    {"parts", probe_parts, METH_O, NULL},
    {"running_frame", probe_running_frame, METH_VARARGS, NULL},
    {"stacks", probe_stacks, METH_NOARGS, NULL},
    {"young", live_young, METH_VARARGS, NULL},
    {"newborn", live_newborn, METH_VARARGS, NULL},
    {"newborn_pointers", live_newborn_pointers, METH_VARARGS, NULL},
    {"strays", live_strays, METH_O, NULL},
    {"keep_young", keep_young, METH_NOARGS, NULL},
    {"run_own_thread", run_own_thread, METH_O, NULL},
    {"call_on_program_thread", call_on_program_thread, METH_O, NULL},
    {"drop", drop, METH_O, NULL},
    {"new_event", new_event, METH_NOARGS, NULL},
    {"set_event", set_event, METH_O, NULL},
    {"await_event", await_event, METH_VARARGS, NULL},
    {"set_tracer", set_tracer, METH_O, NULL},
    {"learn_loaded_code", learn_loaded_code, METH_VARARGS, NULL},
    {"mark_words", mark_words, METH_VARARGS, NULL},
    {"mark_string", mark_string, METH_VARARGS, NULL},
    {"marks_of", marks_of, METH_O, NULL},
    {"drop_marks", drop_marks, METH_VARARGS, NULL},
    {"set_stamp", set_stamp, METH_O, NULL},
    {"stamp_at", stamp_at, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__heap(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_heap", .m_size = -1, .m_methods = functions};
    PyObject *module = prepare_holds() < 0 || prepare_audit_screen() < 0 ? NULL : PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &hold_type) < 0) Py_CLEAR(module);
    return module;
}
