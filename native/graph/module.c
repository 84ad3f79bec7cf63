/* letgo._model._graph. The functions are documented in _graph.pyi. */
#include "graph.h"

static PyMethodDef functions[] = {
    {"rows", (PyCFunction)(void (*)(void))graph_rows, METH_FASTCALL, NULL},
    {"adjacency", graph_adjacency, METH_VARARGS, NULL},
    {"alike", graph_alike, METH_VARARGS, NULL},
    {"spread", graph_spread, METH_VARARGS, NULL},
    {"beneath", graph_beneath, METH_VARARGS, NULL},
    {"freed_by", graph_freed_by, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__graph(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_graph", .m_size = -1, .m_methods = functions};
    return PyModule_Create(&definition);
}
