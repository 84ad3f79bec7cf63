/* Redirects calls that loaded libraries make through their procedure linkage tables.

   A C++ symbol spells out its parameters, so a hook is installed only on a function with the signature it expects. */
#include "lifetimes.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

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

static int visit(struct dl_phdr_info *library, size_t size, void *data) {
    const Request *request = data;
    const ElfW(Dyn) *entry = NULL;
    for (int at = 0; at < library->dlpi_phnum; at++)
        if (library->dlpi_phdr[at].p_type == PT_DYNAMIC) entry = (void *)(library->dlpi_addr + library->dlpi_phdr[at].p_vaddr);
    const ElfW(Rela) *relocations = NULL;
    const ElfW(Sym) *symbols = NULL;
    const char *names = NULL;
    size_t count = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_JMPREL) relocations = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_SYMTAB) symbols = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_STRTAB) names = locate(library, entry->d_un.d_ptr);
        if (entry->d_tag == DT_PLTRELSZ) count = entry->d_un.d_val / sizeof *relocations;
        if (entry->d_tag == DT_PLTREL && entry->d_un.d_val != DT_RELA) return 0;
    }
    for (size_t at = 0; relocations && symbols && names && at < count; at++) {
        const char *name = names + symbols[ELF64_R_SYM(relocations[at].r_info)].st_name;
        for (Redirect *one = request->redirects; one < request->redirects + request->count; one++) {
            if (!*one->original || strcmp(name, one->symbol)) continue;
            if (one->only_in && !strstr(library->dlpi_name, one->only_in)) continue;
            if (one->not_in && strstr(library->dlpi_name, one->not_in)) continue;
            void **slot = (void **)(library->dlpi_addr + relocations[at].r_offset);
            one->patched += *slot != one->hook && write_slot(library, slot, one->hook);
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
