/* The driver's one lock, its record of live objects, and how it ends a program that errs. */
#pragma once

#include "base/numbers.h"

#include <level_zero/ze_ddi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define GIB ((size_t)1 << 30)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ze_result_t tried = (call);                                                                \
        if (tried != ZE_RESULT_SUCCESS)                                                            \
            return tried;                                                                          \
    } while (0)

/* Guards all state. Functions that the driver's headers declare expect it to be held. */
extern pthread_mutex_t driver_lock;

static inline void unlock_on_return(const int *held) {
    (void)held;
    pthread_mutex_unlock(&driver_lock);
}
#define LOCK_UNTIL_RETURN()                                                                        \
    __attribute__((cleanup(unlock_on_return), unused)) const int lock_held =                       \
        pthread_mutex_lock(&driver_lock)

_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
#define REQUIRE_STYPE(structure, type)                                                             \
    REQUIRE((structure)->stype == ZE_STRUCTURE_TYPE_##type, "wrong stype %#x in place of " #type,  \
            (unsigned)(structure)->stype)

enum allowance { ALLOW_PEER, ALLOW_UNREGISTERED, ALLOW_LEAKS, ALLOW_ADDRESS_RANGE, ALLOWANCES };
bool is_allowed(enum allowance allowance);

enum kind {
    CONTEXT,
    LIST,
    QUEUE,
    FENCE,
    GRAPH,
    EXECUTABLE_GRAPH,
    MODULE,
    BUILD_LOG,
    KERNEL,
    EVENT_POOL,
    EVENT,
    PHYSICAL_BLOCK,
    HOST_ALLOCATION,
    DEVICE_ALLOCATION,
    IMPORT,
    RESERVATION,
    MAPPING,
    KINDS
};

/* The first member of everything that a program must give back. */
struct object {
    enum kind kind;
    bool live;
    struct object *owner, *next;
    int dependants;
};

const char *kind_name(enum kind kind);
/* Creates a tracked object. `owner`, if any, must outlive it. */
void *object_create(enum kind kind, size_t bytes, struct object *owner);
/* Destroys the object but keeps its memory, so that a later use of the handle is caught. */
void object_destroy(struct object *object);
void *object_from(void *handle, enum kind kind);
/* Gives the live objects of a kind, linked by `next`. */
struct object *objects_of(enum kind kind);

/* Gives a copy on the heap, or NULL for no bytes or no original. */
void *duplicate(const void *original, size_t bytes);
long number_from_environment(const char *name, long otherwise);
/* The extension structure of that type in a pNext chain, or NULL. */
void *chained(const void *next, ze_structure_type_t type);
/* Level Zero's two-call convention: corrects `*count`, and gives how many items to fill in. */
uint32_t items_to_fill(uint32_t *count, const void *items, uint32_t available);
