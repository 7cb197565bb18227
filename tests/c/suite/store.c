#include "suite.h"

#include <sched.h>
#include <sys/mman.h>

static struct table {
    atomic_bool busy;
    char values[3][2048];
} * table;

__attribute__((constructor)) static void map_table(void) {
    table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

void store_clear(void) {
    *table = (struct table){0};
}

static char *value_of(const char *key) {
    static const char *const keys[] = {"ferry/address", "ferry/request", "ferry/failure"};
    size_t place = 0;
    while (strcmp(key, keys[place]) != 0)
        CHECK(++place < COUNT_OF(keys));
    return table->values[place];
}

static const char *copy_value(char *to, size_t capacity, const char *from) {
    while (atomic_exchange(&table->busy, true))
        sched_yield();
    snprintf(to, capacity, "%s", from);
    atomic_store(&table->busy, false);
    return NULL;
}

static const char *table_set(void *failure, const char *key, const char *value) {
    return failure ? failure : copy_value(value_of(key), sizeof *table->values, value);
}

static const char *table_get(void *failure, const char *key, char *value, size_t capacity) {
    return failure ? failure : copy_value(value, capacity, value_of(key));
}

const ferry_store store = {NULL, table_set, table_get};
