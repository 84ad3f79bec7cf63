/* The ledger's hash table, with room for a program that has many small tensors. */
#define MAX_ENTRIES (1u << 26)
#include "../ledger/table.c"
