/* The CUDA ledger: each live allocation, and the stack that made it.

   It loads into any program, so it links to neither Python nor CUDA. Two locks, taken in this order: the driver's
   (driver.c), then `books.lock`. Nothing calls the driver while it holds `books.lock`, and nothing takes the GIL. */
#ifndef LETGO_LEDGER_H
#define LETGO_LEDGER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "nvidia.h"
#include "table.h"

#define EXPORT __attribute__((visibility("default")))

#ifndef MAX_SITES
#define MAX_SITES 8192
#endif
enum { MAX_DEVICES = 64, HOST = MAX_DEVICES, MAX_POOLS = 64, MAX_DEPTH = 48, MAX_PERIODS = 32 };
#define PAGE ((uint64_t)2 << 20) /* the unit in which the driver takes device memory */

typedef enum { PLAIN, MANAGED, POOLED, PHYSICAL, PINNED, KINDS } Kind;

typedef struct {
    uint32_t place;    /* a name: the module of a native frame, the file of a Python one */
    uint32_t function; /* a name; 0 for a native frame */
    uint64_t position; /* an offset or a line */
} Frame;

typedef struct { uint64_t time, launches; } Moment;

/* A site's bytes, from when they begin to rise until half are gone. */
typedef struct {
    Moment began, topped, ended;
    uint64_t bytes, count; /* at the top */
    uint64_t allocations;
    enum { NO_PILE, STANDING, FREED, RECLAIMED } fate;
} Pile;

typedef struct { uint64_t time, low, high; } Period;

/* All allocations of one kind, on one device, from one stack. */
typedef struct {
    int device;
    Kind kind;
    uint64_t pool;
    bool torch; /* made by torch's allocator, which has counters of its own */
    bool framework; /* made by torch's, CuPy's or JAX's */
    uint64_t bytes, count, allocations, failures, failed_size;
    uint64_t read_bytes, read_count; /* at the device's last reading */
    Pile pile, tallest;
    uint64_t events;
    unsigned stride; /* a period is 1 << stride events */
    Period periods[MAX_PERIODS];
    unsigned depth;
    Frame frames[2 * MAX_DEPTH];
} Site;

typedef struct { uint64_t handle, reserved; } Pool;
typedef struct { uint64_t start, end; } Span;

/* What the driver said of a device at one moment. 0 is "unknown". */
typedef struct {
    uint64_t total, used, process, context, graphs, rounding, bytes;
    unsigned pool_count;
    Pool pools[MAX_POOLS];
} Reading;

typedef struct {
    bool seen, launched;
    _Atomic bool torch_pooled; /* torch's blocks come from the driver's pool, and a capture has its counters */
    unsigned contexts;
    uint64_t bytes, plain, pages, context;
    uint64_t native; /* bytes, without the frameworks' */
    Site *refused;   /* the latest request, if it failed */
    unsigned pool_count;
    uint64_t pools[MAX_POOLS];
    Reading reading;
} Device;

typedef struct {
    int device;
    Kind kind;
    uint64_t key; /* an address, or the handle of physical memory */
    uint64_t size, context, pool;
} Request;

typedef struct {
    unsigned depth;
    bool torch;
    uintptr_t returns[MAX_DEPTH];
} NativeStack;

typedef struct {
    pthread_mutex_t lock;
    _Atomic uint64_t clock, launches;
    struct { _Atomic uint64_t kernels, shapes, streams; } firsts;
    _Atomic bool filing; /* the books go to a file, with their history */
    _Atomic bool late;   /* a context was there before the ledger */
    uint64_t epoch, dropped;
    Site *sites;
    unsigned site_count;
    Device devices[MAX_DEVICES + 1];
} Books;

extern Books books;

/* books.c. A ticket is the clock at a call's entry: what was entered after it belongs to another thread's call. */
void books_allocate(const Request *request, const NativeStack *stack);
void books_refuse(const Request *request, const NativeStack *stack);
void books_free(uint64_t address, uint64_t ticket);
void books_release(uint64_t handle, uint64_t ticket);
void books_retain(uint64_t handle);
void books_map(uint64_t address, uint64_t size, uint64_t handle);
void books_unmap(uint64_t address, uint64_t size, uint64_t ticket);
int books_device_of_context(uint64_t context); /* -1 if it is new */
int books_device_of_block(uint64_t address);
bool books_add_context(uint64_t context, int device);
bool books_add_launch(int device); /* true for the device's first */
void books_end_context(uint64_t context);
void books_end_pool(uint64_t pool);

/* sites.c and names.c: the caller holds books.lock. */
uint64_t microseconds(void);
Site *site_of(const Request *request, const NativeStack *stack);
void site_gain(Site *site, uint64_t size);
void site_lose(Site *site, uint64_t size, bool reclaimed);

typedef struct {
    const void *data;
    size_t length;
    int width; /* bytes per character, or 0 for the file system's bytes */
} Text;

uint64_t text_hash(uint64_t hash, Text text);
void text_write(FILE *out, Text text);
Text text_of(const char *bytes);
uint32_t name_of(Text text);
uint32_t name_of_module(const char *path);
bool name_contains(uint32_t name, const char *part);
void names_write(FILE *out);

/* stacks.c */
void stack_capture(NativeStack *stack);
Frame stack_frame(uintptr_t address); /* under books.lock */
void stack_stop_at(const void *interpreter);

/* python_frames.c */
typedef struct {
    Text file, function;
    int line;
} PythonFrame;

unsigned python_frames(PythonFrame *frames); /* under books.lock */

/* launches.c */
bool launch_note(uint32_t id, const void *arguments); /* true for a kernel's first launch */

/* events.c */
void on_event(void *user, int domain, uint32_t id, const void *data);

/* driver.c */
extern pthread_mutex_t driver_lock;
bool driver_open(bool load);
bool driver_has_context(int device);
int driver_device_count(void); /* 0 until the program has initialised CUDA */
int driver_current_device(void);
bool driver_is_capturing(void *stream);
void driver_locate(Request *request);
void driver_read(int device, bool new_context);

/* subscription.c */
typedef enum { IDLE, RECORDING, NO_DRIVER, NO_CUPTI, ASIDE, FORKED } State;
enum { MAX_REASON = 128 };
State subscription_state(char reason[MAX_REASON]); /* reason may be NULL */
bool subscription_has_begun(void);
void subscription_start(const char *libraries, bool for_file);

/* snapshot.c */
char *snapshot(size_t *length, int status);

#endif
