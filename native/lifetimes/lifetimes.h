/* Records the birth, uses and death of each of PyTorch's buffers, on every thread.

   The clock counts births, since only a birth can make a peak. Nothing here links to torch or keeps a tensor. */
#ifndef LETGO_LIFETIMES_H
#define LETGO_LIFETIMES_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdbool.h>

#include "../ledger/table.h"

#define ALIVE UINT64_MAX
#define MAX_DEVICES 64
#ifndef WINDOW
#define WINDOW 16384 /* births */
#endif
#define MAX_WINDOWS 16

/* As in _model/lifetimes.py. */
enum { SAVED = 1, READ_BY_BACKWARD = 2, SHARED = 4, BORN_IN_BACKWARD = 8, ADOPTED = 16, IN_CUDA_GRAPH = 32 };
enum { SAVES = 1, WALKED = 2, OPERATOR = 4 };

typedef struct {
    uint64_t address, size; /* a size of 0 marks a free row, whose address is then the next free one */
    uint64_t born, used, died;
    uint32_t born_at, used_at, died_at, saved_at, exposed_at; /* sites */
    uint32_t step, used_step, uses;
    uint16_t device, flags, ordinal;
} Buffer;

/* A stretch between two uses. */
typedef struct {
    uint64_t buffer, start, end;
    uint32_t start_at, end_at, steps;
} Gap;

/* A frame of a stack, or the operator that it called. Sites form a tree, whose root is 0. */
typedef struct {
    uint32_t parent, code;
    int32_t instruction;
    uint16_t flags, device;
    uint64_t module; /* the address of the nn.Module that the frame calls */
    uint64_t highest, window; /* the highest level that a birth here has made, and when */
} Site;

typedef struct {
    void *data;
    size_t length;
    int kind;
} Text;

typedef struct {
    Text file, name, lines;
    int first_line;
} Code;

typedef struct {
    uint16_t id; /* c10::Device */
    uint64_t level, high, high_clock, floor;
    uint64_t fall; /* the farthest below `high` that the level has been since the last capture */
    uint64_t wake_above;
    uint32_t high_at;
    bool wake_on_repeat;
} Device;

typedef struct {
    uint64_t clock, size, level;
    uint32_t site, count;
    uint16_t device;
} Refusal;

#define ARRAY(type) struct { type *items; size_t count, capacity; }

typedef struct {
    bool on, incomplete;
    uint64_t clock;
    uint32_t step;
    Table live, site_numbers, code_numbers;
    ARRAY(Buffer) buffers;
    ARRAY(Gap) gaps;
    ARRAY(Site) sites;
    ARRAY(Code) codes;
    uint64_t free_row; /* one more than its index */
    Device devices[MAX_DEVICES];
    unsigned device_count, window_count;
    uint64_t windows[MAX_WINDOWS + 1]; /* those that are closed and kept */
    Refusal refusal;
} Books;

extern Books books;
extern pthread_mutex_t books_lock; /* never held while waiting for the GIL */

#define MAX_TOUCHED 4096

typedef struct {
    const void *operator, *task; /* the outermost RecordFunction of each kind */
    uint32_t site;               /* of that operator */
    unsigned muted, backwards, births, touched_count;
    uint64_t next_node; /* the number of its next autograd node, when last looked at */
    uint64_t *touched; /* the addresses that the operator has read or made */
    char node[48];     /* the autograd node that is running */
} Thread;

extern __thread Thread thread;
static inline bool recording(void) { return books.on && !thread.muted; }
static inline bool in_backward(void) { return thread.task || thread.backwards; }

/* books.c. Each takes the lock. */
enum { WAKE_HIGH = 1, WAKE_REPEAT = 2, WAKE_REFUSAL = 4 };
bool grow(void *array, size_t item_size);
void note_birth(uint64_t address, uint64_t size, uint16_t device, uint16_t flags);
void note_death(uint64_t address);
void note_use(uint64_t address, uint16_t flags, bool exposes);
void note_save(uint64_t address, uint64_t next_node);
void note_walk(int64_t node);
void note_refusal(uint64_t size, uint16_t device);
void note_operator_end(uint64_t next_node);
void clear_books(void);

/* sites.c, with the lock held */
extern PyObject *module_call_name;
extern uint32_t latest_backward_site;
uint32_t site_here(const char *operator);
void clear_sites(void);

/* imports.c */
typedef struct {
    const char *symbol;
    void *hook, **original;
    const char *only_in, *not_in;
    unsigned patched;
} Redirect;
void redirect_imports(Redirect *redirects, size_t count);

/* torch.c */
const char *attach(const char *library);
void follow_new_libraries(void);
bool listen_to_operators(void);
void stop_listening(void);
void expect_probe(PyObject *tensor, uint64_t impl, uint64_t data);
bool probe_passed(void);
uint64_t data_of_object(PyObject *tensor);

/* methods.c */
typedef enum { READS, SHARES, EXPOSES, RUNS_BACKWARD } Effect;
extern PyTypeObject *tensor_type;
bool watch_method(PyObject *method, Effect effect);
void unwatch_methods(void);

/* alarm.c */
void set_alarm(PyObject *callback);
void raise_alarm(unsigned reasons);
void deliver_alarm(bool may_take_gil);

#endif
