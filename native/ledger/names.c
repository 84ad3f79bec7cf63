/* The names of files, functions and modules, each kept once. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "ledger.h"

enum { MAX_NAMES = 1 << 16, MAX_LENGTH = 4096, ARENA = 8 << 20 };

typedef struct {
    Text text;
    uint64_t size, modified; /* of a module's file: symbols are read later, and only from the same build */
} Name;

static Table known;
static Name *names;
static char *arena;
static uint32_t count = 1; /* name 0 is empty */
static size_t used;

Text text_of(const char *bytes)
{
    return (Text){bytes, bytes ? strlen(bytes) : 0, 0};
}

static size_t text_size(Text text)
{
    return text.length * (text.width ? (size_t)text.width : 1);
}

uint64_t text_hash(uint64_t hash, Text text)
{
    size_t size = text_size(text);
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)text.data + at, size - at < 8 ? size - at : 8);
        hash = mix(hash, word);
    }
    return mix(hash, size << 3 | (unsigned)text.width);
}

void text_write(FILE *out, Text text)
{
    fputc('"', out);
    for (size_t at = 0; at < text.length; at++) {
        uint32_t code = text.width == 4   ? ((const uint32_t *)text.data)[at]
                        : text.width == 2 ? ((const uint16_t *)text.data)[at]
                                          : ((const uint8_t *)text.data)[at];
        if (!text.width && code >= 0x80)
            code += 0xdc00; /* as Python's surrogateescape */
        if (code > 0xffff)
            fprintf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        else if (code < 0x20 || code > 0x7e || code == '"' || code == '\\')
            fprintf(out, "\\u%04x", code);
        else
            fputc((int)code, out);
    }
    fputc('"', out);
}

uint32_t name_of(Text text)
{
    if (text.length > MAX_LENGTH)
        text.length = MAX_LENGTH;
    uint64_t key = text_hash(0, text) | 1;
    Entry *entry = table_find(&known, key);
    if (entry)
        return entry->index;
    size_t size = text_size(text);
    if (!size || count == MAX_NAMES || used + size > ARENA)
        return 0;
    if (!(names || (names = reserve(MAX_NAMES * sizeof(Name)))) || !(arena || (arena = reserve(ARENA))))
        return 0;
    if (!(entry = table_add(&known, key)))
        return 0;
    text.data = memcpy(arena + used, text.data, size);
    used += (size + 3) & ~(size_t)3;
    names[count].text = text;
    return entry->index = count++;
}

uint32_t name_of_module(const char *path)
{
    uint32_t next = count, name = name_of(text_of(path));
    struct stat status;
    if (name == next && stat(path, &status) == 0) {
        names[name].size = (uint64_t)status.st_size;
        names[name].modified = (uint64_t)status.st_mtim.tv_sec * 1000000000u + (uint64_t)status.st_mtim.tv_nsec;
    }
    return name;
}

bool name_contains(uint32_t name, const char *part)
{
    return name && memmem(names[name].text.data, text_size(names[name].text), part, strlen(part));
}

void names_write(FILE *out)
{
    fputs("\"names\":[\"\"", out);
    for (uint32_t name = 1; name < count; name++) {
        fputc(',', out);
        text_write(out, names[name].text);
    }
    fputs("],\n\"builds\":[", out);
    for (uint32_t name = 1, written = 0; name < count; name++)
        if (names[name].size)
            fprintf(out, "%s[%u,%" PRIu64 ",%" PRIu64 "]", written++ ? "," : "", name, names[name].size,
                    names[name].modified);
    fputc(']', out);
}
