/* A caller's device with only the functions that it must have: no pinning, no stream order. */
#include "suite.h"

static const char *queue_create(void *context, void **queue) {
    *queue = context;
    return NULL;
}

static void release_nothing(void *context, void *handle) {
    (void)context, (void)handle;
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    (void)context, (void)queue, (void)direction;
    memcpy(to, from, bytes);
    return NULL;
}

static const char *event_record(void *context, void *in_stream, void **event) {
    (void)in_stream;
    *event = context;
    return NULL;
}

static const char *event_query(void *context, void *event, bool *done) {
    *done = event == context;
    return NULL;
}

static const ferry_device_ops least_ops = {sizeof least_ops,
                                           queue_create,
                                           release_nothing,
                                           copy,
                                           event_record,
                                           event_query,
                                           .event_release = release_nothing};

/* A program that was compiled against a later ferry.h passes such a table. */
CASE(a_longer_table_is_accepted_if_its_new_members_are_null, HOST_ONLY | NO_COMM) {
    struct {
        ferry_device_ops known;
        void (*added)(void *context, void *handle);
    } longer = {.known = least_ops};
    longer.known.size = sizeof longer;
    ferry_device *made;
    OK(ferry_device_create(&longer.known, NULL, &made));
    CHECK(memcmp(&made->ops, &least_ops, sizeof least_ops) == 0);
    ferry_device_release(made);

    longer.added = release_nothing;
    FAILS(ferry_device_create(&longer.known, NULL, &made), FERRY_UNSUPPORTED, "a newer library");
    CHECK(!made);
    longer.known.size = offsetof(ferry_device_ops, write_word);
    FAILS(ferry_device_create(&longer.known, NULL, &made), FERRY_INVALID_ARGUMENT,
          "it must be sizeof(ferry_device_ops)");
}

CASE(the_least_device_works_and_its_memory_is_flat, HOST_ONLY | NO_COMM) {
    unsetenv("FERRY_VERIFY"); /* checksums would touch new pages as slots are used */
    OK(ferry_comm_create_from_env(&comm, NULL));
    ferry_device *least;
    OK(ferry_device_create(&least_ops, &least, &least));
    size_t after_the_first = 0;
    for (size_t count = 1; count < 2000000; count *= 10) {
        struct buffer buffer = buffer_with_pattern(count, 0);
        OK(ferry_all_reduce(buffer.at, buffer.at, count, FERRY_UINT32, FERRY_SUM, comm,
                            FERRY_OPTIONS(.device = least)));
        expect_sum(buffer, 0);
        for (int call = 0; call < 32; call++) /* touches every header and flight record */
            OK(ferry_barrier(comm, NULL));
        size_t used = arena_bytes_in_memory();
        after_the_first = after_the_first ? after_the_first : used;
        CHECK_THAT(used == after_the_first, "%zu, then %zu", after_the_first, used);
    }
    ferry_device_release(least);
}
