/* The books as JSON, for a file or for Python. letgo/_formats/ledger.py reads it. */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "ledger.h"

#define U "%" PRIu64

static const char *const STATES[] = {"idle", "recording", "no_driver", "no_cupti", "aside", "forked"};
static const char *const KIND_NAMES[] = {"plain", "managed", "pooled", "physical", "pinned"};
static const char *const FATES[] = {"", "standing", "freed", "reclaimed"};

static long rank(void)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t at = 0; at < sizeof variables / sizeof *variables; at++) {
        char *text = getenv(variables[at]), *end;
        long number = text ? strtol(text, &end, 10) : -1;
        if (number >= 0 && number < INT_MAX && end != text && !*end)
            return number;
    }
    return 0;
}

static void write_pile(FILE *out, const Pile *pile, Moment now)
{
    Moment ended = pile->fate == STANDING ? now : pile->ended;
    fprintf(out,
            "{\"fate\":\"%s\",\"size\":" U ",\"count\":" U ",\"allocations\":" U ",\"began\":[" U "," U
            "],\"topped\":[" U "," U "],\"ended\":[" U "," U "]}",
            FATES[pile->fate], pile->bytes, pile->count, pile->allocations, pile->began.time, pile->began.launches,
            pile->topped.time, pile->topped.launches, ended.time, ended.launches);
}

static void write_site(FILE *out, const Site *site, Moment now)
{
    bool read = site->device != HOST;
    fprintf(out,
            "\n{\"device\":%d,\"kind\":\"%s\",\"pool\":" U ",\"torch\":%s,\"size\":" U ",\"count\":" U
            ",\"read_size\":" U ",\"read_count\":" U ",\"allocations\":" U ",\"failures\":" U ",\"failed_size\":" U
            ",\"failed_last\":%s,\"frames\":[",
            read ? site->device : -1, KIND_NAMES[site->kind], site->pool, site->torch ? "true" : "false", site->bytes,
            site->count, read ? site->read_bytes : site->bytes, read ? site->read_count : site->count,
            site->allocations, site->failures, site->failed_size,
            books.devices[site->device].refused == site ? "true" : "false");
    for (unsigned at = 0; at < site->depth; at++) {
        Frame frame = site->frames[at];
        fputs(at ? "," : "", out);
        if (frame.function)
            fprintf(out, "[0,0,%u,%u," U "]", frame.function, frame.place, frame.position);
        else
            fprintf(out, "[%u," U ",0,0,0]", frame.place, frame.position);
    }
    fputs("],\"piles\":[", out);
    if (site->tallest.fate)
        write_pile(out, &site->tallest, now);
    if (site->pile.fate == STANDING) {
        fputs(site->tallest.fate ? "," : "", out);
        write_pile(out, &site->pile, now);
    }
    fputs("],\"history\":[", out);
    for (uint64_t at = 0; at << site->stride < site->events; at++)
        fprintf(out, "%s[" U "," U "," U "]", at ? "," : "", site->periods[at].time, site->periods[at].low,
                site->periods[at].high);
    fputs("]}", out);
}

static void write_reading(FILE *out, int device, const Reading *reading)
{
    fprintf(out,
            "\n{\"device\":%d,\"total\":" U ",\"used\":" U ",\"process\":" U ",\"context\":" U ",\"graphs\":" U
            ",\"rounding\":" U ",\"pools\":[",
            device, reading->total, reading->used, reading->process, reading->context, reading->graphs,
            reading->rounding);
    for (unsigned at = 0; at < reading->pool_count; at++)
        fprintf(out, "%s[" U "," U "]", at ? "," : "", reading->pools[at].handle, reading->pools[at].reserved);
    fputs("]}", out);
}

/* The caller frees the result, which is NULL if memory ran out. `status` is -1 until the program exits. */
char *snapshot(size_t *length, int status)
{
    char *text = NULL, reason[MAX_REASON], host[HOST_NAME_MAX + 1] = "";
    FILE *out = open_memstream(&text, length);
    if (!out)
        return NULL;
    State state = subscription_state(reason);
    gethostname(host, sizeof host - 1);
    fprintf(out, "{\"letgo\":\"ledger\",\"version\":1,\"pid\":%d,\"rank\":%ld,\"status\":%d,\"host\":", getpid(),
            rank(), status);
    text_write(out, text_of(host));
    fputs(",\"program\":", out);
    text_write(out, text_of(program_invocation_short_name));
    fprintf(out, ",\"state\":\"%s\",\"reason\":", STATES[state]);
    text_write(out, text_of(reason));

    pthread_mutex_lock(&books.lock);
    Moment now = {microseconds() - books.epoch, books.launches};
    fprintf(out, ",\"late\":%s,\"dropped\":" U ",\"now\":[" U "," U "],\n", books.late ? "true" : "false",
            books.dropped, now.time, now.launches);
    fprintf(out, "\"firsts\":[" U "," U "," U "],", books.firsts.kernels, books.firsts.shapes, books.firsts.streams);
    names_write(out);
    fputs(",\n\"readings\":[", out);
    for (int device = 0, written = 0; state != FORKED && device < MAX_DEVICES; device++)
        if (books.devices[device].seen) {
            fputs(written++ ? "," : "", out);
            write_reading(out, device, &books.devices[device].reading);
        }
    fputs("],\n\"sites\":[", out);
    for (unsigned at = 0; state == RECORDING && at < books.site_count; at++) {
        fputs(at ? "," : "", out);
        write_site(out, &books.sites[at], now);
    }
    pthread_mutex_unlock(&books.lock);

    fputs("]}\n", out);
    if (ferror(out) | fclose(out)) {
        free(text);
        return NULL;
    }
    return text;
}

/* Asks the driver afresh. Give the result to letgo_ledger_discard. */
EXPORT char *letgo_ledger_snapshot(void)
{
    State state = subscription_state(NULL);
    for (int device = state != FORKED && driver_open(false) ? driver_device_count() : 0; device-- > 0;) {
        pthread_mutex_lock(&books.lock);
        bool seen = books.devices[device].seen, measured = books.devices[device].contexts > 0;
        pthread_mutex_unlock(&books.lock);
        if (seen || driver_has_context(device))
            driver_read(device, state == RECORDING && !measured);
    }
    size_t length;
    return snapshot(&length, -1);
}

EXPORT void letgo_ledger_discard(char *text)
{
    free(text);
}

/* Cheap enough for every step: fills pairs of a device (-1 is the host) and its bytes outside the frameworks' pools. */
EXPORT int letgo_ledger_totals(int64_t pairs[MAX_DEVICES + 1][2])
{
    int count = 0;
    if (subscription_state(NULL) != RECORDING)
        return 0;
    pthread_mutex_lock(&books.lock);
    for (int device = 0; device <= HOST; device++)
        if (books.devices[device].seen) {
            pairs[count][0] = device == HOST ? -1 : device;
            pairs[count++][1] = (int64_t)books.devices[device].native;
        }
    pthread_mutex_unlock(&books.lock);
    return count;
}
