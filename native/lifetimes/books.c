/* The lifetimes. To stay bounded, they are kept only for the windows of time in which some site was at its highest. */
#include "lifetimes.h"

#define MIN_GAP_BYTES 1024
#define OPERATOR_BIRTHS 8 /* uses at one site that are closer than this are one operator's */
#define MAX_NODES_AT_ONCE 65536
#define NODES (1 << 18) /* how many autograd nodes back a walk is still traced to its site */

Books books;
pthread_mutex_t books_lock = PTHREAD_MUTEX_INITIALIZER;
__thread Thread thread;

typedef struct {
    uint32_t number, site;
} Node;
static Node *nodes;

/* Makes room for one more item. */
bool grow(void *any, size_t item_size) {
    ARRAY(void) *array = any;
    if (array->count < array->capacity) return true;
    size_t capacity = array->capacity + array->capacity / 2 + 1024;
    void *items = realloc(array->items, capacity * item_size);
    if (!items) return !(books.incomplete = true);
    array->items = items;
    array->capacity = capacity;
    return true;
}

static bool enter(void) {
    pthread_mutex_lock(&books_lock);
    if (books.on) return true;
    pthread_mutex_unlock(&books_lock);
    return false;
}

static void leave(void) { pthread_mutex_unlock(&books_lock); }

static uint16_t device_number(uint16_t id) {
    unsigned at = 0;
    while (at < books.device_count && books.devices[at].id != id) at++;
    if (at == MAX_DEVICES) return books.incomplete = true, 0;
    if (at == books.device_count) books.devices[books.device_count++] = (Device){.id = id, .wake_above = 1};
    return (uint16_t)at;
}

static Buffer *find(uint64_t address) {
    Entry *entry = table_find(&books.live, address);
    return entry ? &books.buffers.items[entry->index] : NULL;
}

static bool is_kept(uint64_t start, uint64_t end) {
    for (unsigned at = 0; at < books.window_count; at++)
        if (start < (books.windows[at] + 1) * WINDOW && end > books.windows[at] * WINDOW) return true;
    return false;
}

/* The latest window may yet be the neighbour of a peak's, and the picture of a step needs its neighbours. */
static bool is_protected(uint64_t window) {
    for (unsigned at = 0; at < books.device_count; at++) {
        uint64_t top = books.devices[at].high_clock / WINDOW;
        if (window + 1 >= top && window <= top + 1) return true;
    }
    return window == 0 || window + 1 == books.clock / WINDOW;
}

static void drop_window(unsigned at) {
    for (size_t number = 0; number < books.sites.count; number++) {
        Site *site = &books.sites.items[number];
        Device *device = &books.devices[site->device];
        if (site->window == books.windows[at] && site->highest > device->floor) device->floor = site->highest;
    }
    memmove(&books.windows[at], &books.windows[at + 1], (--books.window_count - at) * sizeof *books.windows);
}

static void choose_windows(void) {
    uint64_t worth[MAX_WINDOWS + 1] = {0};
    for (size_t number = 0; number < books.sites.count; number++) {
        Site *site = &books.sites.items[number];
        for (unsigned at = 0; site->highest && at < books.window_count; at++)
            if (site->window == books.windows[at] && site->highest > worth[at]) worth[at] = site->highest;
    }
    unsigned kept = 0, least = 0;
    for (unsigned at = 0; at < books.window_count; at++) {
        uint64_t value = is_protected(books.windows[at]) ? UINT64_MAX : worth[at];
        if (!value) continue;
        books.windows[kept] = books.windows[at];
        worth[kept] = value;
        if (value < worth[least]) least = kept;
        kept++;
    }
    books.window_count = kept;
    if (kept > MAX_WINDOWS) drop_window(least);
}

static void close_window(void) {
    books.windows[books.window_count++] = books.clock / WINDOW - 1;
    choose_windows();
    for (size_t row = 0; row < books.buffers.count; row++) {
        Buffer *buffer = &books.buffers.items[row];
        if (buffer->size && buffer->died != ALIVE && !is_kept(buffer->born, buffer->died)) {
            *buffer = (Buffer){.address = books.free_row};
            books.free_row = row + 1;
        }
    }
    size_t kept = 0;
    for (Gap *gap = books.gaps.items; gap < books.gaps.items + books.gaps.count; gap++)
        if (is_kept(gap->start, gap->end)) books.gaps.items[kept++] = *gap;
    books.gaps.count = kept;
}

static void tick(void) {
    if (++books.clock % WINDOW == 0) close_window();
}

/* Another thread may be within an operator that began under an earlier record. */
static uint32_t current_site(void) {
    return thread.operator && thread.site < books.sites.count ? thread.site : site_here(NULL);
}

/* An operator needs its inputs and outputs until it returns. */
static void touch(uint64_t address) {
    if (thread.operator && thread.touched && thread.touched_count < MAX_TOUCHED)
        thread.touched[thread.touched_count++] = address;
}

static void bury(Entry *entry) {
    Buffer *buffer = &books.buffers.items[entry->index];
    Device *device = &books.devices[buffer->device];
    buffer->died = books.clock;
    buffer->died_at = current_site();
    if (thread.operator && buffer->used_at == thread.site && books.clock - buffer->used < OPERATOR_BIRTHS)
        buffer->used = books.clock;
    device->level -= buffer->size;
    if (device->high - device->level > device->fall) device->fall = device->high - device->level;
    table_remove(&books.live, entry);
}

static unsigned raise_level(const Buffer *buffer) {
    Device *device = &books.devices[buffer->device];
    Site *site = &books.sites.items[buffer->born_at];
    device->level += buffer->size;
    if (device->level > site->highest)
        site->highest = device->level, site->window = buffer->born / WINDOW, site->device = buffer->device;
    /* Metrics and the like add a few bytes with each step, which is still the same peak. */
    bool again = buffer->born_at == device->high_at && device->level >= device->high - device->high / 32 &&
                 device->level < device->high + buffer->size / 2;
    /* So is a high that is barely new, after half of it has gone and come back. */
    again |= device->fall > device->high / 2 && device->level > device->high && device->level < device->high + device->high / 32;
    unsigned reasons = again && device->wake_on_repeat ? WAKE_REPEAT : 0;
    if (device->level <= device->high) return reasons;
    device->high = device->level, device->high_clock = buffer->born, device->high_at = buffer->born_at;
    return reasons | (device->level >= device->wake_above ? WAKE_HIGH : 0);
}

void note_birth(uint64_t address, uint64_t size, uint16_t device, uint16_t flags) {
    if (!address || !size || !enter()) return;
    unsigned reasons = 0;
    Entry *entry = table_find(&books.live, address);
    if (entry) bury(entry);
    if ((books.free_row || grow(&books.buffers, sizeof(Buffer))) && (entry = table_add(&books.live, address))) {
        entry->index = (uint32_t)(books.free_row ? books.free_row - 1 : books.buffers.count++);
        Buffer *buffer = &books.buffers.items[entry->index];
        if (books.free_row) books.free_row = buffer->address;
        uint32_t site = flags & ADOPTED ? 0 : current_site();
        *buffer = (Buffer){address, size, books.clock, books.clock + 1, ALIVE, site, site, .step = books.step,
                           .used_step = books.step, .device = device_number(device),
                           .ordinal = thread.operator ? (uint16_t)thread.births++ : 0,
                           .flags = flags | (in_backward() ? BORN_IN_BACKWARD : 0)};
        reasons = raise_level(buffer);
        touch(address);
        tick();
    } else {
        books.incomplete = true;
    }
    leave();
    if (reasons && !(flags & ADOPTED)) raise_alarm(reasons);
}

void note_death(uint64_t address) {
    if (!enter()) return;
    Entry *entry = table_find(&books.live, address);
    if (entry) bury(entry);
    leave();
}

void note_use(uint64_t address, uint16_t flags, bool exposes) {
    if (!address || !enter()) return;
    Buffer *buffer = find(address);
    if (buffer) {
        uint32_t site = current_site();
        bool same_operator = thread.operator && buffer->used_at == site && buffer->used_step == books.step;
        if (books.clock > buffer->used && buffer->size >= MIN_GAP_BYTES &&
            !(same_operator && books.clock - buffer->used < OPERATOR_BIRTHS) && grow(&books.gaps, sizeof(Gap)))
            books.gaps.items[books.gaps.count++] =
                (Gap){buffer->born, buffer->used, books.clock, buffer->used_at, site, books.step - buffer->used_step};
        buffer->uses += !buffer->uses || buffer->used_step != books.step;
        buffer->used = books.clock, buffer->used_at = site, buffer->used_step = books.step;
        buffer->flags |= flags | (thread.task ? READ_BY_BACKWARD : 0);
        if (exposes && !buffer->exposed_at) buffer->exposed_at = site;
        touch(address);
    }
    leave();
}

/* The autograd nodes that this thread has made since the last call were made at this site. */
static void note_nodes(uint64_t next_node, uint32_t site) {
    if (next_node != thread.next_node && !nodes && !(nodes = calloc(NODES, sizeof *nodes))) books.incomplete = true;
    uint64_t node = next_node - thread.next_node > MAX_NODES_AT_ONCE ? next_node - MAX_NODES_AT_ONCE : thread.next_node;
    for (; nodes && node < next_node; node++) nodes[node % NODES] = (Node){(uint32_t)node, site};
    thread.next_node = next_node;
}

void note_operator_end(uint64_t next_node) {
    if (!enter()) return;
    note_nodes(next_node, current_site());
    while (thread.touched_count) {
        Buffer *buffer = find(thread.touched[--thread.touched_count]);
        if (buffer) buffer->used = books.clock;
    }
    leave();
}

void note_save(uint64_t address, uint64_t next_node) {
    if (!enter()) return;
    uint32_t site = current_site();
    Buffer *buffer = find(address);
    books.sites.items[site].flags |= SAVES;
    if (buffer && !(buffer->flags & SAVED)) buffer->flags |= SAVED, buffer->saved_at = site;
    note_nodes(next_node, site);
    leave();
}

void note_walk(int64_t number) {
    if (number < 0 || !enter()) return;
    Node node = nodes ? nodes[number % NODES] : (Node){0};
    if (node.site && node.number == (uint32_t)number) books.sites.items[node.site].flags |= WALKED;
    leave();
}

void note_refusal(uint64_t size, uint16_t id) {
    if (!enter()) return;
    uint16_t device = device_number(id);
    books.refusal = (Refusal){books.clock, size, books.devices[device].level, current_site(), books.refusal.count + 1, device};
    tick();
    leave();
    raise_alarm(WAKE_REFUSAL);
}

void clear_books(void) {
    clear_sites();
    table_clear(&books.live);
    free(books.buffers.items);
    free(books.gaps.items);
    free(nodes);
    nodes = NULL;
    books = (Books){0};
}
