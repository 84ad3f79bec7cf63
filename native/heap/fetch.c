/* Copies memory that another thread may have freed. The copy may then be nonsense, but making it cannot crash.
 *
 * The GIL does not hold C++ objects still: torch frees an object before it resets the pointer to it, and its own
 * threads never take the GIL. So from the first fetch() to end_fetching(), a fault in the copy is caught. Any other
 * fault goes to the handler that was there before. The caller holds the GIL throughout. */
#include "heap.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#define MAX_PEEK 1024 /* words */

static const int faults[] = {SIGSEGV, SIGBUS};
static struct sigaction handlers_before[2];
static sigset_t mask_before;
static pthread_t copier;
static sigjmp_buf landing;
static volatile sig_atomic_t copying;
static bool guarded;

static void on_fault(int number, siginfo_t *info, void *context) {
    if (copying && pthread_equal(pthread_self(), copier)) siglongjmp(landing, 1);
    const struct sigaction *before = &handlers_before[number == SIGBUS];
    if (before->sa_handler == SIG_DFL || before->sa_handler == SIG_IGN) {
        sigaction(number, before, NULL);
        if (info->si_code <= 0) raise(number); /* it was sent; a real fault comes again by itself */
    } else if (before->sa_flags & SA_SIGINFO) {
        before->sa_sigaction(number, info, context);
    } else {
        before->sa_handler(number);
    }
}

static void begin_fetching(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigset_t wanted;
    sigemptyset(&action.sa_mask);
    sigemptyset(&wanted);
    copier = pthread_self();
    for (size_t at = 0; at < Py_ARRAY_LENGTH(faults); at++) {
        sigaction(faults[at], &action, &handlers_before[at]);
        sigaddset(&wanted, faults[at]);
    }
    pthread_sigmask(SIG_UNBLOCK, &wanted, &mask_before); /* letgo's thread blocks every signal */
    guarded = true;
}

void end_fetching(void) {
    if (!guarded) return;
    for (size_t at = 0; at < Py_ARRAY_LENGTH(faults); at++) {
        struct sigaction found;
        sigaction(faults[at], &handlers_before[at], &found);
        if (found.sa_sigaction != on_fault) sigaction(faults[at], &found, NULL); /* a native thread set its own meanwhile */
    }
    pthread_sigmask(SIG_SETMASK, &mask_before, NULL);
    guarded = false;
}

/* Whole words where it can, so that no pointer is torn. */
__attribute__((no_sanitize("address", "undefined"), noinline)) static void copy_from(char *copy, const char *address, size_t bytes) {
    size_t at = 0;
    for (; (uintptr_t)address % sizeof(uintptr_t) == 0 && at + sizeof(uintptr_t) <= bytes; at += sizeof(uintptr_t)) {
        uintptr_t word = *(const volatile uintptr_t *)(address + at);
        memcpy(copy + at, &word, sizeof word);
    }
    for (; at < bytes; at++) copy[at] = ((const volatile char *)address)[at];
}

bool fetch(void *copy, const void *address, size_t bytes) {
    if (!address) return false;
    if (!guarded) begin_fetching();
    if (sigsetjmp(landing, 0)) {
        copying = false;
        return false;
    }
    copying = true;
    copy_from(copy, address, bytes);
    copying = false;
    return true;
}

PyObject *peek(PyObject *module, PyObject *args) {
    unsigned long long address;
    Py_ssize_t wanted, count = 0;
    uintptr_t words[MAX_PEEK];
    if (!PyArg_ParseTuple(args, "Kn", &address, &wanted)) return NULL;
    while (count < Py_MIN(wanted, MAX_PEEK) && fetch(&words[count], (void *)(uintptr_t)(address + count * sizeof *words), sizeof *words)) count++;
    end_fetching();
    PyObject *result = PyTuple_New(count);
    for (Py_ssize_t at = 0; result && at < count; at++) {
        PyObject *word = PyLong_FromSize_t(words[at]);
        if (word) PyTuple_SET_ITEM(result, at, word);
        else Py_CLEAR(result);
    }
    return result;
}
