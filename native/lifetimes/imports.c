/* Redirects calls that loaded libraries make through their tables of imports.

   A C++ symbol spells out its parameters, so a hook is installed only on a function with the signature it expects. */
#include "lifetimes.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __aarch64__
#define GLOBAL_DATA R_AARCH64_GLOB_DAT
#define JUMP_SLOT R_AARCH64_JUMP_SLOT
#else
#define GLOBAL_DATA R_X86_64_GLOB_DAT
#define JUMP_SLOT R_X86_64_JUMP_SLOT
#endif

typedef struct {
    Redirect *redirects;
    size_t count;
} Request;

static bool write_slot(const struct dl_phdr_info *library, void **slot, void *value) {
    uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
    bool sealed = false;
    for (const ElfW(Phdr) *header = library->dlpi_phdr; header < library->dlpi_phdr + library->dlpi_phnum; header++) {
        uintptr_t start = library->dlpi_addr + header->p_vaddr;
        sealed |= header->p_type == PT_GNU_RELRO && page >= (start & -size) && page < ((start + header->p_memsz) & -size);
    }
    if (sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE)) return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (sealed) mprotect((void *)page, size, PROT_READ);
    return true;
}

/* glibc relocates the dynamic section, and musl does not. */
static const void *locate(const struct dl_phdr_info *library, uintptr_t address) {
    return (const void *)(address < library->dlpi_addr ? library->dlpi_addr + address : address);
}

typedef struct {
    const ElfW(Rela) *rows;
    size_t first, count;
} Relocations;

static void redirect(const struct dl_phdr_info *library, const Request *request, const char *name, void **slot) {
    for (Redirect *one = request->redirects; one < request->redirects + request->count; one++) {
        if (!*one->original || strcmp(name, one->symbol)) continue;
        if (one->only_in && !strstr(library->dlpi_name, one->only_in)) continue;
        if (one->not_in && strstr(library->dlpi_name, one->not_in)) continue;
        one->patched += *slot != one->hook && write_slot(library, slot, one->hook);
    }
}

/* A build with -fno-plt, as conda-forge's are, has its calls among the relocations of data. */
static int visit(struct dl_phdr_info *library, size_t size, void *request) {
    const ElfW(Dyn) *entry = NULL;
    for (int at = 0; at < library->dlpi_phnum; at++)
        if (library->dlpi_phdr[at].p_type == PT_DYNAMIC) entry = (void *)(library->dlpi_addr + library->dlpi_phdr[at].p_vaddr);
    Relocations tables[2] = {{0}}, *calls = &tables[0], *data = &tables[1];
    const ElfW(Sym) *symbols = NULL;
    const char *names = NULL;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_JMPREL) calls->rows = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_PLTRELSZ) calls->count = entry->d_un.d_val / sizeof *calls->rows;
        if (entry->d_tag == DT_RELA) data->rows = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_RELASZ) data->count = entry->d_un.d_val / sizeof *data->rows;
        if (entry->d_tag == DT_RELACOUNT) data->first = entry->d_un.d_val; /* these name no symbol */
        if (entry->d_tag == DT_SYMTAB) symbols = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_STRTAB) names = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_PLTREL && entry->d_un.d_val != DT_RELA) return 0;
    }
    for (const Relocations *table = tables; symbols && names && table < tables + 2; table++) {
        for (size_t at = table->first; table->rows && at < table->count; at++) {
            const ElfW(Rela) *row = &table->rows[at];
            if (ELF64_R_TYPE(row->r_info) != JUMP_SLOT && ELF64_R_TYPE(row->r_info) != GLOBAL_DATA) continue;
            redirect(library, request, names + symbols[ELF64_R_SYM(row->r_info)].st_name, (void **)(library->dlpi_addr + row->r_offset));
        }
    }
    return 0;
}

static int count_loads(struct dl_phdr_info *library, size_t size, void *loads) {
    *(unsigned long long *)loads = library->dlpi_adds;
    return 1;
}

/* It returns at once unless a library has been loaded since the last call. */
void redirect_imports(Redirect *redirects, size_t count) {
    static unsigned long long seen;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads != seen) dl_iterate_phdr(visit, &(Request){redirects, count});
    seen = loads;
}
