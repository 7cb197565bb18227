#include "guards.h"

#include "faults.h"
#include "softze.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static bool allowed[ALLOWANCES];
static struct object *live[KINDS];
static pid_t creator;

void violation(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "softze: %s\n", line);
    _exit(SOFTZE_VIOLATION_STATUS);
}

bool is_allowed(enum allowance allowance) {
    return allowed[allowance];
}

void softze_allow(const char *what) {
    static const char *const names[] = {"peer", "unregistered", "leaks", "address-range"};
    LOCK_UNTIL_RETURN();
    memset(allowed, 0, sizeof allowed);
    char words[256], *rest = words;
    snprintf(words, sizeof words, "%s", what ? what : "");
    for (char *word; (word = strtok_r(rest, ",", &rest));) {
        size_t i = 0;
        while (i < ALLOWANCES && strcmp(word, names[i]) != 0)
            i++;
        REQUIRE(i < ALLOWANCES, "cannot allow \"%s\"", word);
        allowed[i] = true;
    }
    allowed[ALLOW_PEER] |= number_from_environment("SOFTZE_MIRROR", 0) != 0;
}

const char *kind_name(enum kind kind) {
    static const char *const names[KINDS] = {
        [CONTEXT] = "context",
        [LIST] = "command list",
        [QUEUE] = "command queue",
        [FENCE] = "fence",
        [GRAPH] = "graph",
        [EXECUTABLE_GRAPH] = "executable graph",
        [MODULE] = "module",
        [BUILD_LOG] = "build log",
        [KERNEL] = "kernel",
        [EVENT_POOL] = "event pool",
        [EVENT] = "event",
        [PHYSICAL_BLOCK] = "physical block",
        [HOST_ALLOCATION] = "host allocation",
        [DEVICE_ALLOCATION] = "device allocation",
        [IMPORT] = "import",
        [RESERVATION] = "reservation",
        [MAPPING] = "mapping",
    };
    return names[kind];
}

void *object_create(enum kind kind, size_t bytes, struct object *owner) {
    struct object *object = calloc(1, bytes);
    REQUIRE(object, "no memory for a new %s", kind_name(kind));
    *object = (struct object){.kind = kind, .live = true, .owner = owner, .next = live[kind]};
    if (owner)
        owner->dependants++;
    creator = getpid();
    return live[kind] = object;
}

void object_destroy(struct object *object) {
    REQUIRE(object->dependants == 0 || allowed[ALLOW_LEAKS],
            "%s destroyed before %d objects that depend on it", kind_name(object->kind),
            object->dependants);
    if (object->owner)
        object->owner->dependants--;
    object->live = false;
    struct object **link = &live[object->kind];
    while (*link != object)
        link = &(*link)->next;
    *link = object->next;
}

void *object_from(void *handle, enum kind kind) {
    struct object *object = handle;
    REQUIRE(object && object->kind == kind, "%p is no %s", handle, kind_name(kind));
    REQUIRE(object->live, "%s used after it was destroyed", kind_name(kind));
    return object;
}

struct object *objects_of(enum kind kind) {
    return live[kind];
}

static int count_live(enum kind kind) {
    int count = 0;
    for (const struct object *object = live[kind]; object; object = object->next)
        count++;
    return count;
}

int softze_live_handles(void) {
    LOCK_UNTIL_RETURN();
    int count = 0;
    for (enum kind kind = 0; kind < KINDS; kind++)
        count += count_live(kind);
    return count;
}

void *duplicate(const void *original, size_t bytes) {
    if (!original || !bytes)
        return NULL;
    void *copy = malloc(bytes);
    REQUIRE(copy, "no memory for %zu bytes", bytes);
    return memcpy(copy, original, bytes);
}

long number_from_environment(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 0) : otherwise;
}

void *chained(const void *next, ze_structure_type_t type) {
    const ze_base_desc_t *link = next;
    while (link && link->stype != type)
        link = link->pNext;
    return (void *)link;
}

uint32_t items_to_fill(uint32_t *count, const void *items, uint32_t available) {
    bool only_counting = *count == 0 || !items;
    if (*count == 0 || *count > available)
        *count = available;
    return only_counting ? 0 : *count;
}

__attribute__((constructor)) static void read_allowances(void) {
    softze_allow(getenv("SOFTZE_ALLOW"));
}

/* Runs after the program's exit handlers. A forked child does not answer for its parent's objects,
 * and what a stalled engine holds can never be given back. */
__attribute__((destructor)) static void report_leaks(void) {
    if (getpid() != creator)
        return;
    LOCK_UNTIL_RETURN();
    if (allowed[ALLOW_LEAKS] || has_fired(STALL) || card_was_reset())
        return;
    char leaks[400] = "";
    size_t length = 0;
    for (enum kind kind = 0; kind < KINDS; kind++)
        if (live[kind])
            length += (size_t)snprintf(leaks + length, sizeof leaks - length, "%s %s (%d)",
                                       length ? "," : "", kind_name(kind), count_live(kind));
    if (length) {
        fflush(stdout);
        violation("leaked at exit:%s", leaks);
    }
}
