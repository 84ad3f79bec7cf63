/* Finds CUPTI and subscribes to it. CUPTI takes one subscriber, so the ledger gives way to any profiler. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ledger.h"

static const char *const TOOLS[][2] = {
    {"NSYS_PROFILING_SESSION_ID", "Nsight Systems"},
    {"NV_NSIGHT_INJECTION_PORT_BASE", "Nsight Compute"},
    {"NV_SANITIZER_INJECTION_PORT_BASE", "compute-sanitizer"},
    {"KINETO_USE_DAEMON", "torch's profiling daemon"},
};

static _Atomic bool begun;
static State state; /* this and the rest, under books.lock */
static char reason[MAX_REASON];
static void *subscriber;
static int (*unsubscribe)(void *);
static int (*enable_callback)(uint32_t, void *, int, uint32_t);

/* CUPTI's callers must take turns at a subscriber. It is taken before books.lock, and never in a callback. */
static pthread_mutex_t subscriber_lock = PTHREAD_MUTEX_INITIALIZER;
static bool skips_launches;
static _Atomic unsigned users; /* the copies of letgo in this process that have asked for the ledger */

#define ID(name, id) id,

State subscription_state(char why[MAX_REASON])
{
    pthread_mutex_lock(&books.lock);
    State now = state;
    if (why)
        memcpy(why, reason, MAX_REASON);
    pthread_mutex_unlock(&books.lock);
    return now;
}

static void become(State next, const char *why)
{
    pthread_mutex_lock(&books.lock);
    state = next;
    snprintf(reason, sizeof reason, "%s", why);
    books.clock++;
    pthread_mutex_unlock(&books.lock);
}

static const char *rival(void)
{
    for (size_t at = 0; at < sizeof TOOLS / sizeof *TOOLS; at++)
        if (getenv(TOOLS[at][0]))
            return TOOLS[at][1];
    const char *injected = getenv("CUDA_INJECTION64_PATH");
    const char *name = injected && strrchr(injected, '/') ? strrchr(injected, '/') + 1 : injected;
    return name && *name && strncmp(name, "_ledger.", 8) ? name : NULL;
}

static int find_loaded(struct dl_phdr_info *info, size_t size, void *path)
{
    (void)size;
    const char *name = strrchr(info->dlpi_name, '/');
    return name && !strncmp(name, "/libcupti", 9) && snprintf(path, PATH_MAX, "%s", info->dlpi_name) > 0;
}

/* False if another library is worth trying: this one may be missing, or too new for the driver. */
static bool subscribe(const char *path)
{
    static const uint32_t calls[] = {OTHER_MEMORY_CALLS(ID) ALLOCATING_CALLS(ID) LAUNCH_CALLS(ID)};
    void *library = dlopen(path, RTLD_LAZY), *handle = NULL;
    if (!library)
        return false;
    int (*begin)(void **, Callback, void *) = dlsym(library, "cuptiSubscribe");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(library, "cuptiEnableCallback");
    int (*end)(void *) = dlsym(library, "cuptiUnsubscribe");
    if (!begin || !enable || !end)
        return false;
    int error = begin(&handle, on_event, NULL);
    if (error == SUBSCRIBER_EXISTS) {
        become(ASIDE, "a profiler that was there first");
        return true;
    }
    if (!error) {
        error = enable(1, handle, DOMAIN_RESOURCE, RESOURCE_CONTEXT_ENDING);
        for (size_t at = 0; !error && at < sizeof calls / sizeof *calls; at++)
            error = enable(1, handle, DOMAIN_DRIVER, calls[at]);
        if (error)
            end(handle);
    }
    if (error) {
        char why[64];
        snprintf(why, sizeof why, "CUPTI answered with error %d", error);
        become(NO_CUPTI, why);
        return false;
    }
    pthread_mutex_lock(&books.lock);
    subscriber = handle;
    unsubscribe = end;
    enable_callback = enable;
    pthread_mutex_unlock(&books.lock);
    become(RECORDING, "");
    return true;
}

static void before_fork(void)
{
    pthread_mutex_lock(&driver_lock);
    pthread_mutex_lock(&books.lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&books.lock);
    pthread_mutex_unlock(&driver_lock);
}

/* The child of a process that has used CUDA cannot use it, and owns none of that memory. */
static void in_child(void)
{
    for (int device = 0; device <= HOST; device++)
        if (books.devices[device].seen)
            state = FORKED;
    books.filing = false;
    pthread_mutex_init(&subscriber_lock, NULL);
    after_fork();
}

__attribute__((constructor)) static void on_load(void)
{
    books.epoch = microseconds();
    pthread_atfork(before_fork, after_fork, in_child);
}

/* `libraries` are paths to try, with colons between them. */
void subscription_start(const char *libraries, bool for_file)
{
    if (atomic_exchange(&begun, true))
        return;
    if (rival()) {
        become(ASIDE, rival());
        return;
    }
    if (!driver_open(true)) {
        become(NO_DRIVER, "");
        return;
    }
    if (!for_file) /* an injected ledger starts inside cuInit */
        for (int device = driver_device_count(); device-- > 0;)
            if (driver_has_context(device))
                books.late = true;
    become(NO_CUPTI, "no libcupti was found");
    char path[PATH_MAX];
    if (dl_iterate_phdr(find_loaded, path)) {
        /* Only letgo's Python side can tell when such a profiler starts. */
        if (for_file && dlsym(RTLD_DEFAULT, "Py_IsInitialized")) {
            become(ASIDE, "the profiler of a Python that letgo does not run in");
            return;
        }
        if (subscribe(path))
            return;
    }
    for (const char *at = libraries ? libraries : ""; *at;) {
        int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s", length, at);
        if (length && subscribe(path))
            return;
        at += length + (at[length] == ':');
    }
}

bool subscription_has_begun(void)
{
    return begun;
}

/* A callback adds a tenth to a small kernel's launch, so a job counts launches only while its memory moves. They are
   always counted for a file, for a second user, and until each device's context has grown by its first. */
EXPORT void letgo_ledger_count_launches(int wanted)
{
    static const uint32_t calls[] = {LAUNCH_CALLS(ID)};
    pthread_mutex_lock(&subscriber_lock);
    pthread_mutex_lock(&books.lock);
    void *handle = state == RECORDING ? subscriber : NULL;
    bool skips = !wanted && !books.filing && users == 1 && books.launches;
    for (int device = 0; skips && device < MAX_DEVICES; device++)
        skips = !books.devices[device].seen || books.devices[device].launched;
    pthread_mutex_unlock(&books.lock);
    for (size_t at = 0; handle && skips != skips_launches && at < sizeof calls / sizeof *calls; at++)
        enable_callback(!skips, handle, DOMAIN_DRIVER, calls[at]);
    skips_launches = skips;
    pthread_mutex_unlock(&subscriber_lock);
}

/* Started this way, the books go into this process's captures, and a later injection adds nothing. */
EXPORT void letgo_ledger_start(const char *libraries)
{
    users++;
    subscription_start(libraries, false);
    letgo_ledger_count_launches(true);
}

EXPORT int letgo_ledger_is_recording(void)
{
    return subscription_state(NULL) == RECORDING;
}

/* There may be a driver, and only its totals are to be had. */
EXPORT int letgo_ledger_is_blind(void)
{
    State now = subscription_state(NULL);
    return now == NO_CUPTI || now == ASIDE;
}

/* The path of the CUPTI that the ledger has used, or NULL. */
EXPORT const char *letgo_ledger_cupti(void)
{
    pthread_mutex_lock(&books.lock);
    void *function = (void *)unsubscribe;
    pthread_mutex_unlock(&books.lock);
    Dl_info found;
    return function && dladdr(function, &found) ? found.dli_fname : NULL;
}

EXPORT void letgo_ledger_step_aside(const char *profiler)
{
    pthread_mutex_lock(&subscriber_lock);
    pthread_mutex_lock(&books.lock);
    void *handle = state == RECORDING ? subscriber : NULL;
    subscriber = NULL;
    pthread_mutex_unlock(&books.lock);
    if (!atomic_exchange(&begun, true) || handle)
        become(ASIDE, profiler);
    if (handle)
        unsubscribe(handle);
    pthread_mutex_unlock(&subscriber_lock);
}
