/* A program that knows only version 0.1's header, and runs on today's shared library. Each of its
 * structs ends at a page that cannot be read, so a library that reads beyond one crashes. */
#include "ferry_0_1.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COUNT = 5000 };

static void check(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", what, ferry_last_error());
    exit(EXIT_FAILURE);
}

#define OK(call) check((call) == FERRY_OK, #call)

static void *before_guard_page(const void *value, size_t bytes) {
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0, "mmap");
    return memcpy(pages + page - bytes, value, bytes);
}

#define GUARDED(type, ...) before_guard_page(&(type){sizeof(type), __VA_ARGS__}, sizeof(type))

/* ---- A device whose memory is the host's, and whose work is done at once ---- */

static const char *queue_create(void *context, void **queue) {
    *queue = context;
    return NULL;
}

static void release(void *context, void *handle) {
    (void)context, (void)handle;
}

static const char *copy(void *copies, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    (void)queue, (void)direction;
    __atomic_add_fetch((int *)copies, 1, __ATOMIC_RELAXED);
    memmove(to, from, bytes);
    return NULL;
}

static const char *event_record(void *context, void *stream, void **event) {
    (void)stream;
    *event = context;
    return NULL;
}

static const char *event_query(void *context, void *event, bool *done) {
    (void)context, (void)event;
    *done = true;
    return NULL;
}

int main(void) {
    static int copies;
    static float input[COUNT], output[COUNT];
    ferry_comm *comm, *reversed;
    ferry_device *device;
    ferry_request *request;
    OK(ferry_device_create(GUARDED(ferry_device_ops, queue_create, release, copy, event_record,
                                   event_query, .event_release = release),
                           &copies, &device));
    OK(ferry_comm_create_from_env(&comm, GUARDED(ferry_config, .timeout_ms = 60000)));
    int rank = ferry_comm_rank(comm), size = ferry_comm_size(comm);
    OK(ferry_comm_split(comm, 0, -rank, &reversed, GUARDED(ferry_config, .name = "reversed")));
    check(ferry_comm_rank(reversed) == size - 1 - rank, "the order of the split");

    for (int i = 0; i < COUNT; i++) {
        input[i] = (float)(i + rank);
        output[i] = -1;
    }
    double factor = 2;
    OK(ferry_all_reduce(
        input, output, COUNT, FERRY_FLOAT32, FERRY_PREMUL_SUM, reversed,
        GUARDED(ferry_options, .device = device, .request = &request, .factor = &factor)));
    OK(ferry_wait(request, FERRY_FOREVER));
    ferry_request_free(request);
    for (int i = 0; i < COUNT; i++)
        check(output[i] == (float)(2 * i * size + size * (size - 1)), "a sum");
    check(copies > 0, "the device's copies");

    OK(ferry_comm_destroy(reversed));
    OK(ferry_comm_destroy(comm));
    ferry_device_release(device);
    printf("rank %d is right\n", rank);
    return EXIT_SUCCESS;
}
