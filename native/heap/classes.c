/* Tells which of torch's C++ classes an object has, from the type information behind its virtual table.
 *
 * This is also how a stale pointer is recognised: freed memory has no such table. */
#include "heap.h"

#define MAX_DEPTH 8         /* of inheritance */
#define MAX_NODE_WORDS 1024 /* more than any node has */
#define MAX_SAVED 32        /* fields of one node */
#define LIST_LENGTH 256     /* see locate() */
#define SAVED_PREFIX "_raw_saved_"

/* By the start of the mangled name. A class that is not listed has the role of its base. */
static const struct {
    const char *name;
    Role role;
} roles[] = {
    {"N3c1010TensorImplE", DENSE_TENSOR},
    {"N2at16SparseTensorImplE", SPARSE_TENSOR},
    {"N2at19SparseCsrTensorImplE", SPARSE_TENSOR},
    {"N2at6native16NestedTensorImplE", NESTED_TENSOR},
    {"N2at16OpaqueTensorImplI", OPAQUE_TENSOR},
    {"N3c1011StorageImplE", STORAGE_IMPL},
    {"N5torch8autograd12AutogradMetaE", AUTOGRAD_META},
    {"N5torch8autograd22DifferentiableViewMetaE", VIEW_META},
    {"N5torch8autograd4NodeE", AUTOGRAD_NODE},
    {"N5torch8autograd17PyFunctionPreHookE", PYTHON_HOOK},
    {"N5torch8autograd18PyFunctionPostHookE", PYTHON_HOOK},
    {"N5torch8autograd23PyFunctionTensorPreHookE", PYTHON_HOOK},
    {"N5torch8autograd20PySavedVariableHooksE", SAVED_HOOKS},
};

/* Kept for the life of the process, as the virtual tables are. */
static Table numbers;
static Class **classes, foreign;

static bool fetch_name(const void *type_info, char *name, size_t size) {
    if (!fetch(name, fetch_pointer(type_info, sizeof(void *)), size)) return false;
    name[size - 1] = '\0';
    return true;
}

static Role role_of(const void *type_info, int depth) {
    char name[64];
    if (depth == MAX_DEPTH || !fetch_name(type_info, name, sizeof name)) return FOREIGN;
    for (size_t at = 0; at < Py_ARRAY_LENGTH(roles); at++) {
        if (!strncmp(name, roles[at].name, strlen(roles[at].name))) return roles[at].role;
    }
    /* The first base is in the third word, or, where there are several, in the fourth after their number. */
    uintptr_t third = (uintptr_t)fetch_pointer(type_info, 2 * sizeof(void *));
    bool several = (uint32_t)third < 4 && third >> 32 < 16;
    return role_of(several ? fetch_pointer(type_info, 3 * sizeof(void *)) : (void *)third, depth + 1);
}

/* "N5torch8autograd9generated12MulBackward0E" gives "MulBackward0". */
static void name_class(Class *class, const void *type_info) {
    char mangled[160], *part = mangled + 1;
    if (!fetch_name(type_info, mangled, sizeof mangled)) return;
    for (size_t length; Py_ISDIGIT(*part) && (length = strtoul(part, &part, 10)) <= strlen(part); part += length) {
        snprintf(class->name, sizeof class->name, "%.*s", (int)length, part);
    }
}

Class *class_of(const void *object) {
    const void *methods = fetch_pointer(object, 0);
    uint32_t number = table_get(&numbers, (uintptr_t)methods);
    if (number) return classes[number - 1];
    const void *type_info = fetch_pointer(methods, -sizeof(void *));
    Role role = role_of(type_info, 0);
    if (role == FOREIGN) return &foreign;
    Class *class = calloc(1, sizeof(Class)), **more = class ? realloc(classes, (numbers.count + 1) * sizeof(Class *)) : NULL;
    bool failed = !more;
    if (more) {
        (classes = more)[numbers.count] = class;
        table_default(&numbers, (uintptr_t)methods, (uint32_t)numbers.count + 1, &failed);
    }
    if (failed) {
        free(class);
        return &foreign;
    }
    class->role = role;
    name_class(class, type_info);
    return class;
}

/* torch's getter for a saved field only works out the field's address. Asked of a dummy, it tells the offset, and no
 * real node is touched. The dummy's words rise evenly, so that any two in a row look like a list, whose start says
 * which two they were. Their low bytes are 0, as the flag "released" after a list has to be. */
static bool locate(const Layout *at, PyTypeObject *type, PyGetSetDef *getter, SavedField *field) {
    static uintptr_t node[MAX_NODE_WORDS];
    size_t stride = LIST_LENGTH * at->saved_size;
    for (size_t word = at->variable / sizeof *node; word < MAX_NODE_WORDS; word++) node[word] = word * stride;
    struct {
        PyObject head;
        void *node, *counts;
    } dummy = {.node = node};
    Py_SET_TYPE(&dummy.head, type);
    Py_SET_REFCNT(&dummy.head, 1);
    PyObject *result = getter->get(&dummy.head, getter->closure);
    if (!result) {
        PyErr_Clear();
        return false;
    }
    field->is_list = PyTuple_Check(result) && PyTuple_GET_SIZE(result) == LIST_LENGTH;
    uintptr_t address = (uintptr_t)fetch_pointer(field->is_list ? PyTuple_GET_ITEM(result, 0) : result, sizeof(PyObject));
    Py_DECREF(result);
    field->offset = field->is_list ? address / stride * sizeof *node : address - (uintptr_t)node;
    const char *name = getter->name + strlen("_raw_");
    snprintf(field->name, sizeof field->name, "%s", name);
    snprintf(field->packed_name, sizeof field->packed_name, "%.60s (packed)", name);
    return field->offset >= at->variable && field->offset < sizeof node;
}

static void learn(const Torch *torch, Class *class) {
    PyObject *found = find_by_name(torch->node_types, class->name);
    PyTypeObject *type = found && PyType_Check(found) ? (PyTypeObject *)found : NULL;
    class->learned = true;
    if (!type || type->tp_traverse != torch->node->tp_traverse) return;
    class->type = Py_NewRef(type);
    SavedField fields[MAX_SAVED];
    int count = 0;
    for (PyGetSetDef *getter = type->tp_getset; torch->at.saved_size && getter && getter->name && count < MAX_SAVED; getter++) {
        if (!strncmp(getter->name, SAVED_PREFIX, strlen(SAVED_PREFIX))) count += locate(&torch->at, type, getter, &fields[count]);
    }
    if (count && (class->saved = malloc(count * sizeof *fields))) {
        memcpy(class->saved, fields, count * sizeof *fields);
        class->saved_count = count;
    }
}

Class *node_class(const Torch *torch, const void *node) {
    Class *class = class_of(node);
    if (class->role != AUTOGRAD_NODE) return &foreign;
    if (!class->learned) learn(torch, class);
    return class;
}
