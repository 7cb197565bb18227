#include "suite.h"

#include <sched.h>
#include <sys/mman.h>

static struct shelf {
    atomic_bool busy;
    char values[3][2048];
} * shelf;

__attribute__((constructor)) static void map_shelf(void) {
    shelf = mmap(NULL, sizeof *shelf, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static char *value_of(const char *key) {
    static const char *const keys[] = {"ferry/address", "ferry/request", "ferry/failure"};
    size_t place = 0;
    while (strcmp(key, keys[place]) != 0)
        CHECK(++place < COUNT_OF(keys));
    return shelf->values[place];
}

static const char *copy_value(char *to, size_t capacity, const char *from) {
    while (atomic_exchange(&shelf->busy, true))
        sched_yield();
    snprintf(to, capacity, "%s", from);
    atomic_store(&shelf->busy, false);
    return NULL;
}

static const char *shelf_set(void *failure, const char *key, const char *value) {
    return failure ? failure : copy_value(value_of(key), sizeof *shelf->values, value);
}

static const char *shelf_get(void *failure, const char *key, char *value, size_t capacity) {
    return failure ? failure : copy_value(value, capacity, value_of(key));
}

const ferry_store store = {NULL, shelf_set, shelf_get};
