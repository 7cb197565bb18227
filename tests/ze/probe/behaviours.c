/* Proper uses, which check or print what the driver does. */
#include "probe.h"

#include <pthread.h>
#include <stdatomic.h>

static void fill(char *bytes, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        bytes[i] = (char)scramble(seed << 32 | i);
}

static void engines_are_asynchronous(void) {
    fill(rig.host, LARGE, 1);
    leave_in_flight(rig.device, rig.host);
    ZE(start_copy(rig.imported, rig.device, LARGE, NULL));
    GIVES(zeEventQueryStatus(rig.event), ZE_RESULT_NOT_READY);
    GIVES(zeCommandListHostSynchronize(rig.list, 1000000), ZE_RESULT_NOT_READY);
    CHECK(memcmp(rig.imported, rig.host, LARGE) != 0);
    rig.hold(false);
    ZE(zeCommandListHostSynchronize(rig.list, UINT64_MAX));
    ZE(zeEventQueryStatus(rig.event));
    CHECK(memcmp(rig.imported, rig.host, LARGE) == 0);
}

static void *resume_later(void *resumed) {
    usleep(20000);
    atomic_store((atomic_bool *)resumed, true);
    rig.hold(false);
    return NULL;
}

/* Checks that a copy of `limit` bytes blocks its caller, and that one byte more is queued. The
 * engine is held, so the larger copy would never return if it blocked. */
static void blocks_up_to(size_t limit, void *to, const void *from) {
    leave_in_flight(rig.spanning, rig.device);
    ZE(start_copy(to, from, limit + 1, NULL));
    atomic_bool resumed = false;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, resume_later, &resumed) == 0);
    ZE(start_copy(to, from, limit, NULL));
    CHECK(atomic_load(&resumed));
    ZE(zeEventHostReset(rig.event));
    pthread_join(thread, NULL);
}

static void small_copies_block(void) {
    blocks_up_to(4 << 10, rig.imported, rig.device);
    blocks_up_to(64 << 10, rig.device, rig.host);
    static char plain[LARGE];
    rig.allow("unregistered");
    blocks_up_to(64 << 10, plain, rig.device);
}

/* The rig's event is new at first, and has been used by the time of the second list. */
static void only_a_real_barrier_ends_small_copies_on_the_cpu(void) {
    ze_command_list_handle_t lists[] = {create_list(0), create_list(0)};
    for (int i = 0; i < 2; i++) {
        ZE(zeCommandListAppendBarrier(lists[i], rig.event, 0, NULL));
        ZE(zeEventHostSynchronize(rig.event, UINT64_MAX));
        ZE(zeEventHostReset(rig.event));
    }
    rig.hold(true);
    for (int i = 0; i < 2; i++) {
        ZE(zeCommandListAppendMemoryCopy(lists[i], rig.device, rig.host, 1, NULL, 0, NULL));
        GIVES(zeCommandListHostSynchronize(lists[i], 0),
              i ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY);
    }
    rig.hold(false);
    for (int i = 0; i < 2; i++) {
        ZE(zeCommandListHostSynchronize(lists[i], UINT64_MAX));
        ZE(zeCommandListDestroy(lists[i]));
    }
}

static void loss_drops_queued_work(void) {
    fill(rig.host, LARGE, 1);
    fill(rig.imported, LARGE, 1);
    leave_in_flight(rig.host, rig.device);
    rig.inject("lost");
    rig.hold(false);
    GIVES(zeEventQueryStatus(rig.event), ZE_RESULT_ERROR_DEVICE_LOST);
    GIVES(zeCommandListHostSynchronize(rig.list, UINT64_MAX), ZE_RESULT_ERROR_DEVICE_LOST);
    GIVES(start_copy(rig.host, rig.device, LARGE, NULL), ZE_RESULT_ERROR_DEVICE_LOST);
    CHECK(memcmp(rig.imported, rig.host, LARGE) == 0);
}

static void a_hang_is_hidden_from_polls(void) {
    rig.inject("hung");
    ZE(start_copy(rig.host, rig.device, LARGE, rig.event));
    GIVES(zeEventHostSynchronize(rig.event, UINT64_MAX), ZE_RESULT_ERROR_DEVICE_LOST);
    GIVES(zeEventQueryStatus(rig.event), ZE_RESULT_NOT_READY);
    GIVES(zeDeviceGetStatus(rig.cards[0]), ZE_RESULT_ERROR_DEVICE_LOST);
    exit(EXIT_SUCCESS); /* the copy keeps its memory */
}

static void a_stall_is_silent(void) {
    rig.inject("stall@2");
    copy(rig.host, rig.device, LARGE);
    ZE(start_copy(rig.host, rig.device, LARGE, rig.event));
    GIVES(zeEventHostSynchronize(rig.event, 20000000), ZE_RESULT_NOT_READY);
    ZE(zeContextGetStatus(rig.context));
    exit(EXIT_SUCCESS);
}

static void a_shortage_hits_one_call(void) {
    rig.inject("out-of-resources@2");
    copy(rig.host, rig.device, LARGE);
    GIVES(start_copy(rig.host, rig.device, LARGE, NULL), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    copy(rig.host, rig.device, LARGE);
}

static void imports_can_be_refused(void) {
    static char plain[LARGE];
    rig.inject("import-refused");
    GIVES(rig.import(rig.driver, plain, LARGE), ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
}

/* The validation layer refuses the pointer; the driver does not check it. */
static void a_null_pointer_is_refused(void) {
    GIVES(zeDeviceGetProperties(rig.cards[0], NULL), ZE_RESULT_ERROR_INVALID_NULL_POINTER);
}

/* This tries several times, as a slow reader can miss the moment before the tail arrives. */
static void an_early_event_precedes_the_tail(void) {
    fill(rig.imported, LARGE, 1);
    rig.imported[LARGE - 1] = 1;
    copy(rig.device, rig.imported, LARGE);
    rig.inject("early-event");
    volatile char *last = &rig.host[LARGE - 1];
    do {
        *last = 0;
        copy(rig.host, rig.device, LARGE);
    } while (*last);
    while (!*last)
        usleep(1000);
}

/* Faults are injected only for the copy under test, so that no two errors can cancel. */
static bool arrives(char *host, char *device, size_t bytes, bool down) {
    static char sent[LARGE], received[LARGE];
    static uint64_t seed;
    const char *faults = getenv("PROBE_FAULT");
    char *from = down ? host : device, *to = down ? device : host;
    for (int round = 0; round < 2; round++) {
        fill(sent, bytes, ++seed);
        copy(from, sent, bytes);
        rig.inject(faults);
        copy(to, from, bytes);
        rig.inject("");
    }
    copy(received, to, bytes);
    return memcmp(sent, received, bytes) == 0;
}

static void print_broken_copies(void) {
    rig.allow("unregistered");
    size_t most = LARGE - 3;
    for (int down = 0; down < 2; down++) {
        const char *way = down ? "down" : "up";
        if (!arrives(rig.host + 3, rig.device + 1, most, down))
            printf("host-%s\n", way);
        if (!arrives(rig.imported + 3, rig.device + 1, most, down))
            printf("import-%s\n", way);
        if (!arrives(rig.host + 3, rig.spanning + LARGE / 2, most, down))
            printf("spanning-%s\n", way);
        if (!arrives(rig.host + 3, rig.device + 1, 100, down))
            printf("small-%s\n", way);
    }
}

static size_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    size_t pages;
    CHECK(file && fscanf(file, "%*u %zu", &pages) == 1);
    fclose(file);
    return pages * (size_t)getpagesize();
}

/* Allocates as SYCL does, and prints what that costs in host memory. */
static void print_mirror(void) {
    size_t bytes = 64 << 20, before = resident_bytes();
    char *memory = allocate_on(rig.cards[0], bytes);
    ZE(zeContextMakeMemoryResident(rig.context, rig.cards[0], memory, bytes));
    ze_bool_t can;
    ZE(zeDeviceCanAccessPeer(rig.cards[1], rig.cards[0], &can));
    if (can)
        ZE(zeContextMakeMemoryResident(rig.context, rig.cards[1], memory, bytes));
    printf("%zu\n", (resident_bytes() + bytes / 2 - before) / bytes);
    ZE(zeMemFree(rig.context, memory));
}

static void copies_across_blocks(void) {
    ZE(zeContextMakeMemoryResident(rig.context, rig.cards[0], rig.device, LARGE));
    copy(rig.imported, rig.spanning + LARGE / 2, LARGE);
}

const struct scenario behaviours[] = {
    {"engines_are_asynchronous", engines_are_asynchronous},
    {"small_copies_block", small_copies_block},
    {"only_a_real_barrier_ends_small_copies_on_the_cpu",
     only_a_real_barrier_ends_small_copies_on_the_cpu},
    {"loss_drops_queued_work", loss_drops_queued_work},
    {"a_stall_is_silent", a_stall_is_silent},
    {"a_shortage_hits_one_call", a_shortage_hits_one_call},
    {"imports_can_be_refused", imports_can_be_refused},
    {"an_early_event_precedes_the_tail", an_early_event_precedes_the_tail},
    {"print_broken_copies", print_broken_copies},
    {"a_null_pointer_is_refused", a_null_pointer_is_refused},
    {"a_hang_is_hidden_from_polls", a_hang_is_hidden_from_polls},
    {"copies_across_blocks", copies_across_blocks},
    {"print_mirror", print_mirror},
    {0},
};
