/* letgo._capture._heap. The functions are documented in _heap.pyi. */
#include "heap.h"

#include <sys/mman.h>

static bool all_types(PyObject *tuple) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(tuple); at++) {
        if (!PyType_Check(PyTuple_GET_ITEM(tuple, at))) return false;
    }
    return true;
}

static PyObject *walk(PyObject *module, PyObject *args) {
    PyObject *owners, *kin, *described, *targets, *finalized, *census;
    int wants_census;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!Op", &PyTuple_Type, &owners, &PyTuple_Type, &kin, &PyTuple_Type, &described,
                          &PyList_Type, &targets, &PyList_Type, &finalized, &census, &wants_census)) {
        return NULL;
    }
    if (!all_types(owners) || !all_types(kin) || !all_types(described)) return PyErr_Format(PyExc_TypeError, "expected types");
    const Census *baseline = census == Py_None ? NULL : open_census(census);
    if (PyErr_Occurred()) return NULL;
    Heap *heap = calloc(1, sizeof(Heap));
    if (!heap) return PyErr_NoMemory();
    heap->owner_types = owners;
    heap->kin_types = kin;
    heap->baseline = baseline;

    int enabled = PyGC_Disable(); /* a collection would free objects that the walk points to */
    PyObject *graph = NULL, *result = NULL;
    if (walk_heap(heap, targets, finalized) == 0 && select_vertices(heap) == 0) graph = export_graph(heap, described);
    if (graph) {
        result = Py_BuildValue("NOnON", graph, heap->has_garbage ? Py_True : Py_False, (Py_ssize_t)heap->garbage_bytes,
                               heap->truncated ? Py_True : Py_False, wants_census ? take_census(heap) : Py_NewRef(Py_None));
    }
    close_heap(heap);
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
    {"walk", walk, METH_VARARGS, NULL},
    {"can_map", can_map, METH_O, NULL},
    {"peek", (PyCFunction)(void (*)(void))native_peek, METH_FASTCALL, NULL},
    {"tensor_storages", tensor_storages, METH_VARARGS, NULL},
    {"tensor_traits", tensor_traits, METH_VARARGS, NULL},
    {"tensor_lenders", tensor_lenders, METH_VARARGS, NULL},
    {"blob_address", native_blob_address, METH_O, NULL},
    {"pointees", native_pointees, METH_O, NULL},
    {"drain_unless_racing", drain_unless_racing, METH_VARARGS, NULL},
    {"references", live_references, METH_O, NULL},
    {"objects_at", live_objects_at, METH_O, NULL},
    {"instances", live_instances, METH_O, NULL},
    {"young", live_young, METH_VARARGS, NULL},
    {"newborn", live_newborn, METH_VARARGS, NULL},
    {"strays", live_strays, METH_O, NULL},
    {"keep_young", keep_young, METH_NOARGS, NULL},
    {"hold_collector", hold_collector, METH_NOARGS, NULL},
    {"release_collector", release_collector, METH_NOARGS, NULL},
    {"run_own_thread", run_own_thread, METH_O, NULL},
    {"call_on_program_thread", call_on_program_thread, METH_O, NULL},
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
    return prepare_holds() < 0 ? NULL : PyModule_Create(&definition);
}
