/* The entry point for CUDA_INJECTION64_PATH, and the file that such a ledger keeps up to date. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "ledger.h"

/* Microseconds between writes: short at first, for short programs, and never more than a hundredth of the time. */
enum { FIRST_PAUSE = 50000, LONGEST_PAUSE = 1000000, PAUSE_PER_COST = 100 };

static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static char path[PATH_MAX], draft[PATH_MAX];
static _Atomic int exit_status = -1;

static bool write_all(int file, const char *text, size_t length)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && length > limit.rlim_cur) { /* SIGXFSZ would kill the program */
        errno = EFBIG;
        return false;
    }
    while (length) {
        ssize_t done = write(file, text, length);
        if (done < 0 && errno != EINTR)
            return false;
        text += done > 0 ? done : 0;
        length -= done > 0 ? (size_t)done : 0;
    }
    return true;
}

/* By rename, so that a kill leaves the last whole file. */
static void save(bool last)
{
    static bool closed, warned;
    pthread_mutex_lock(&file_lock);
    size_t length;
    char *text = closed ? NULL : snapshot(&length, exit_status);
    if (text) {
        int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
        bool written = file >= 0 && write_all(file, text, length);
        if ((file >= 0 && close(file)) || !written || rename(draft, path)) {
            if (!warned)
                dprintf(STDERR_FILENO, "letgo: cannot write the CUDA ledger: %m\n");
            warned = true;
            unlink(draft);
        }
        free(text);
    }
    closed |= last;
    pthread_mutex_unlock(&file_lock);
}

static void *keep_saving(void *unused)
{
    uint64_t saved = 0, cost = 0;
    for (uint64_t pause = FIRST_PAUSE;; pause = 2 * pause < LONGEST_PAUSE ? 2 * pause : LONGEST_PAUSE) {
        uint64_t wait = pause > cost * PAUSE_PER_COST ? pause : cost * PAUSE_PER_COST;
        nanosleep(&(struct timespec){(time_t)(wait / 1000000), (long)(wait % 1000000 * 1000)}, NULL);
        uint64_t changes = books.clock + books.launches, began = microseconds();
        if (changes != saved) {
            save(false);
            saved = changes;
            cost = microseconds() - began;
        }
    }
    return unused;
}

static void note_status(int status, void *unused)
{
    (void)unused;
    exit_status = status & 255;
}

/* A library's destructor runs after the program's exit handlers, and so after the finalizers among them. */
__attribute__((destructor)) static void on_unload(void)
{
    if (books.filing)
        save(true);
}

static void start_saving(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all); /* the program's signals must not go to this thread */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, keep_saving, NULL)) {
        pthread_setname_np(thread, "letgo-ledger");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The driver calls this inside cuInit. */
EXPORT int InitializeInjection(void)
{
    const char *folder = getenv("LETGO_LEDGER_FOLDER");
    if (!folder || subscription_has_begun())
        return 1;
    struct timespec now; /* process ids repeat, across hosts and in time */
    clock_gettime(CLOCK_REALTIME, &now);
    char name[64];
    snprintf(name, sizeof name, "%d-%llx%08lx.ledger", getpid(), (long long)now.tv_sec, now.tv_nsec);
    if (snprintf(draft, sizeof draft, "%s/.%s.part", folder, name) >= (int)sizeof draft ||
        snprintf(path, sizeof path, "%s/%s", folder, name) < 0)
        return 1;
    books.filing = true;
    const char *chosen = getenv("LETGO_CUPTI");
    subscription_start(chosen && *chosen ? chosen : getenv("LETGO_LEDGER_CUPTI"), true);
    on_exit(note_status, NULL);
    save(false);
    start_saving();
    return 1;
}
