/* What torch tells: its allocators' calls, each operator's inputs, and what autograd saves and walks.

   Allocations come from the calls that torch makes for its profiler, and operators from a RecordFunction callback.
   Neither changes dispatch, and a profiler can run beside them. Layouts are checked on probes before they are read. */
#include "lifetimes.h"

#include <dlfcn.h>
#include <unistd.h>

#define CPU 0xff00 /* c10::Device(kCPU, -1) */
#define MAX_RECORD_WORDS 96

typedef struct {
    const void *payload;
    uint32_t tag;
} IValue;

typedef struct {
    const IValue *items;
    size_t count;
} Inputs;

/* The starts of c10::ListImpl, StorageImpl and TensorImpl. */
typedef struct { uint64_t header[2]; const IValue *begin, *end; } List;
typedef struct { uint64_t header[2], data; } Storage;
typedef struct { uint64_t header[2]; const Storage *storage; } Tensor;

/* It returns a std::unique_ptr, whose place x86-64 passes as a first argument and AArch64 in register x8. */
#if defined(__x86_64__)
typedef void **StartCallback(void **context, const void *record);
#define START_CALLBACK(name, body) \
    static void **name(void **context, const void *record) { return body(record), *context = NULL, context; }
#else
typedef void StartCallback(const void *record);
#define START_CALLBACK(name, body) \
    __attribute__((used)) void name##_body(const void *record) { body(record); } \
    __attribute__((visibility("hidden"))) StartCallback name; \
    __asm__(".pushsection .text\n.p2align 2\n.globl " #name "\n.hidden " #name "\n" #name ":\n" \
            "hint 34\nstr xzr, [x8]\nb " #name "_body\n.popsection");
#endif

/* at::RecordFunctionCallback */
typedef struct {
    StartCallback *start;
    void (*end)(const void *record, void *context);
    double sampling;
    bool scopes[10], needs_inputs, needs_outputs, needs_ids;
} Callback;
enum { FUNCTION_SCOPE, BACKWARD_SCOPE };

static uint64_t (*add_callback)(Callback);
static void (*remove_callback)(uint64_t);
static const char *(*name_of)(const void *record);
static uint64_t (*next_node)(void);
static uint64_t handles[2];
static unsigned capturing_graphs;

static struct {
    size_t inputs, object; /* offsets: in a RecordFunction, and of the TensorImpl in a Python tensor */
    uint32_t tensor_tag, list_tag;
    bool checked;
} layout;

static struct {
    const void *impl;
    uint64_t data;
    pthread_t thread;
} probe;

static uint64_t data_of(const Tensor *tensor) { return tensor && tensor->storage ? tensor->storage->data : 0; }

uint64_t data_of_object(PyObject *tensor) {
    return layout.checked ? data_of(*(const Tensor **)((char *)tensor + layout.object)) : 0;
}

/* ---- Probes ---- */

/* The kernel does the reading, so a bad address is an error and no crash. */
static bool try_read(const void *address, void *into, size_t size) {
    int ends[2];
    if (pipe(ends)) return false;
    bool done = write(ends[1], address, size) == (ssize_t)size && read(ends[0], into, size) == (ssize_t)size;
    close(ends[0]), close(ends[1]);
    return done;
}

void expect_probe(PyObject *tensor, uint64_t impl, uint64_t data) {
    probe.impl = (const void *)impl, probe.data = data, probe.thread = pthread_self();
    for (size_t at = sizeof(PyObject); tensor && at < sizeof(PyObject) + 32; at += sizeof(void *))
        if (*(void **)((char *)tensor + at) == probe.impl) layout.object = at;
}

/* The probe `mul(t, t)`. The autograd node's number is the field before the inputs. */
static void find_inputs(const uint64_t *record) {
    uint64_t words[3];
    IValue values[2];
    Tensor tensor;
    Storage storage;
    for (size_t at = 1; at < MAX_RECORD_WORDS && try_read(record + at - 1, words, sizeof words); at++) {
        if (words[0] != next_node() || words[2] != 2 || !try_read((void *)words[1], values, sizeof values)) continue;
        if (values[0].payload != probe.impl || values[1].payload != probe.impl || values[0].tag != values[1].tag) continue;
        if (try_read(probe.impl, &tensor, sizeof tensor) && try_read(tensor.storage, &storage, sizeof storage) &&
            storage.data == probe.data)
            layout.inputs = at * sizeof *record, layout.tensor_tag = values[0].tag;
        return;
    }
}

/* The probe `cat([t, t, t])`. */
static void find_lists(const Inputs *inputs) {
    List list;
    IValue first;
    if (inputs->count != 2 || inputs->items[0].tag == layout.tensor_tag) return;
    if (try_read(inputs->items[0].payload, &list, sizeof list) && list.end - list.begin == 3 &&
        try_read(list.begin, &first, sizeof first) && first.payload == probe.impl && first.tag == layout.tensor_tag)
        layout.list_tag = inputs->items[0].tag, layout.checked = layout.object != 0;
}

bool probe_passed(void) { return layout.checked; }

/* ---- Operators and autograd nodes ---- */

static const Inputs *inputs_of(const void *record) { return (const Inputs *)((const char *)record + layout.inputs); }

static void use_values(const IValue *value, const IValue *end) {
    for (; value < end; value++) {
        if (value->tag == layout.tensor_tag) {
            note_use(data_of(value->payload), capturing_graphs ? IN_CUDA_GRAPH : 0, false);
        } else if (value->tag == layout.list_tag) {
            const List *list = value->payload;
            use_values(list->begin, list->end);
        }
    }
}

static pthread_key_t touched_key;

static void free_touched(void *touched) {
    free(touched);
    thread.touched = NULL, thread.touched_count = 0;
}

static void begin_operator(const void *record, const char *name) {
    deliver_alarm(true);
    if (!thread.touched && (thread.touched = malloc(MAX_TOUCHED * sizeof *thread.touched)))
        pthread_setspecific(touched_key, thread.touched);
    pthread_mutex_lock(&books_lock);
    thread.site = books.on ? site_here(name) : 0;
    pthread_mutex_unlock(&books_lock);
    thread.operator = record, thread.touched_count = thread.births = 0;
}

static void on_function(const void *record) {
    static const char task[] = "autograd::engine::evaluate_function: ";
    if (probe.impl && !layout.checked && pthread_equal(probe.thread, pthread_self())) {
        if (layout.inputs) find_lists(inputs_of(record));
        else find_inputs(record);
    }
    if (!recording()) return;
    if (!thread.operator) {
        /* Other names are those of Python code, such as an autograd.Function, whose operators come one by one. */
        const char *name = name_of(record);
        if (!strncmp(name, task, sizeof task - 1)) {
            if (!thread.task) thread.task = record;
            snprintf(thread.node, sizeof thread.node, "%s", name + sizeof task - 1);
        } else if (strstr(name, "::") && !strchr(name, ' ')) {
            begin_operator(record, name);
        }
    }
    const Inputs *inputs = inputs_of(record);
    if (layout.checked) use_values(inputs->items, inputs->items + inputs->count);
}

static void on_function_end(const void *record, void *context) {
    if (record == thread.task) thread.task = NULL;
    if (record != thread.operator) return;
    note_operator_end(next_node());
    thread.operator = NULL;
}

static void on_node(const void *record) {
    if (recording() && layout.checked) note_walk(((const int64_t *)inputs_of(record))[-1]);
}

START_CALLBACK(start_function, on_function)
START_CALLBACK(start_node, on_node)

bool listen_to_operators(void) {
    if (!add_callback || !remove_callback || !name_of || !next_node) return false;
    handles[0] = add_callback((Callback){start_function, on_function_end, 1, {[FUNCTION_SCOPE] = true}, true});
    handles[1] = add_callback((Callback){start_node, NULL, 1, {[BACKWARD_SCOPE] = true}});
    return true;
}

void stop_listening(void) {
    for (int at = 0; at < 2; at++) {
        if (handles[at]) remove_callback(handles[at]);
        handles[at] = 0;
    }
}

/* ---- Calls between torch's libraries ---- */

static void *(*alloc_cpu)(size_t);
static void (*free_cpu)(void *);
static void (*report_usage)(void *, int64_t, size_t, size_t, uint16_t);
static void (*report_oom)(int64_t, size_t, size_t, uint16_t);
static void (*save_variable)(void *, const Tensor *const *, bool, bool);
static bool (*load_argument)(void *, PyObject *, bool);
static int (*begin_capture)(void *, int), (*end_capture)(void *, void *);

static void check_granted(size_t *refused) {
    if (*refused && recording()) note_refusal(*refused, CPU);
}

static void *on_alloc_cpu(size_t size) {
    __attribute__((cleanup(check_granted))) size_t refused = size; /* a refusal is a C++ exception */
    void *data = alloc_cpu(size);
    refused = 0;
    if (recording()) note_birth((uintptr_t)data, size, CPU, 0);
    return data;
}

static void on_free_cpu(void *data) {
    if (books.on) note_death((uintptr_t)data);
    free_cpu(data);
}

static void on_usage(void *data, int64_t change, size_t allocated, size_t reserved, uint16_t device) {
    if (change < 0 && books.on) note_death((uintptr_t)data);
    if (change > 0 && recording()) note_birth((uintptr_t)data, (uint64_t)change, device & 0xff ? device : CPU, 0);
    report_usage(data, change, allocated, reserved, device);
}

static void on_oom(int64_t size, size_t allocated, size_t reserved, uint16_t device) {
    if (recording()) note_refusal((uint64_t)size, device);
    report_oom(size, allocated, reserved, device);
}

static void on_save(void *self, const Tensor *const *tensor, bool is_output, bool is_in_place_on_view) {
    if (recording() && layout.checked) note_save(data_of(*tensor), next_node());
    save_variable(self, tensor, is_output, is_in_place_on_view);
}

/* An extension's function takes a tensor, and may read it without any operator. */
static bool on_load_argument(void *self, PyObject *argument, bool convert) {
    bool is_tensor = load_argument(self, argument, convert);
    if (is_tensor && recording()) note_use(data_of_object(argument), SHARED, false);
    return is_tensor;
}

/* Each replay of a CUDA graph reads what was read while it was captured. */
static int on_begin_capture(void *stream, int mode) {
    int error = begin_capture(stream, mode);
    if (!error) __atomic_add_fetch(&capturing_graphs, 1, __ATOMIC_RELAXED);
    return error;
}

static int on_end_capture(void *stream, void *graph) {
    if (capturing_graphs) __atomic_sub_fetch(&capturing_graphs, 1, __ATOMIC_RELAXED);
    return end_capture(stream, graph);
}

#define REDIRECT(symbol, name, hook, ...) {symbol, (void *)hook, (void **)&name, __VA_ARGS__}
static Redirect redirects[] = {
    REDIRECT("_ZN3c109alloc_cpuEm", alloc_cpu, on_alloc_cpu, "/libc10.so", NULL),
    REDIRECT("_ZN3c108free_cpuEPv", free_cpu, on_free_cpu, "/libc10.so", NULL),
    REDIRECT("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", report_usage, on_usage, NULL, "/libc10.so"),
    REDIRECT("_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb", save_variable, on_save, NULL, NULL),
    REDIRECT("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", report_oom, on_oom, NULL, "/libc10.so"),
    REDIRECT("_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb", load_argument, on_load_argument, NULL,
             "/libtorch_python.so"),
    REDIRECT("cudaStreamBeginCapture", begin_capture, on_begin_capture, "/libtorch_cuda.so", NULL),
    REDIRECT("cudaStreamEndCapture", end_capture, on_end_capture, "/libtorch_cuda.so", NULL),
};
#define REQUIRED_REDIRECTS 4

void follow_new_libraries(void) { redirect_imports(redirects, sizeof redirects / sizeof *redirects); }

/* Returns the symbol that is missing, if any. The hooks stay for good, and pass calls on while nothing is recorded. */
const char *attach(const char *library) {
    static void *torch;
    if (!torch) {
        if (!(torch = dlopen(library, RTLD_LAZY | RTLD_NOLOAD))) return library;
        pthread_key_create(&touched_key, free_touched);
        for (size_t at = 0; at < sizeof redirects / sizeof *redirects; at++)
            *redirects[at].original = dlsym(torch, redirects[at].symbol);
        add_callback = dlsym(torch, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
        remove_callback = dlsym(torch, "_ZN2at14removeCallbackEm");
        name_of = dlsym(torch, "_ZNK2at14RecordFunction4nameEv");
        next_node = dlsym(torch, "_ZN2at15sequence_number4peekEv");
    }
    follow_new_libraries();
    for (size_t at = 0; at < REQUIRED_REDIRECTS; at++)
        if (!redirects[at].patched) return redirects[at].symbol;
    return NULL;
}
