/* ferry run -n RANKS soak DEVICE CALLS
 *
 * Each rank makes that many random calls, several at a time, over communicators that overlap and
 * are replaced now and then. Memory, descriptors and threads must stay flat after the first tenth.
 */
#include "random_calls.h"

#include <malloc.h>

enum { COMMS = 4, IN_FLIGHT = 4, CALLS_PER_SPLIT = 500 };
/* The heap may differ by this much, as the queues of ops and copies vary in length. */
#define HEAP_SLACK (256 * KIB)

static ferry_comm *comms[COMMS];
static struct random_call in_flight[IN_FLIGHT];
static bool is_running[IN_FLIGHT];

static void finish(size_t which) {
    if (is_running[which])
        OK(random_call_finish(&in_flight[which]));
    is_running[which] = false;
}

static void finish_all(void) {
    for (size_t which = 0; which < IN_FLIGHT; which++)
        finish(which);
}

static void split_again(size_t which, uint64_t seed) {
    uint64_t own = scramble(seed << 8 | (uint64_t)rank);
    finish_all();
    OK(ferry_comm_destroy(comms[which]));
    OK(ferry_comm_split(comm, (int)(own % (which + 1)), (int)(own >> 40), &comms[which], NULL));
}

struct usage {
    size_t heap, mappings;
    int descriptors, threads;
};

/* Destroys all communicators but the first before measuring, as their sizes vary. */
static struct usage measure(void) {
    finish_all();
    for (size_t which = 0; which < COMMS; which++) {
        OK(ferry_comm_destroy(comms[which]));
        comms[which] = NULL;
    }
    sleep_for(200 * MILLISECOND); /* lets the progress thread drop its references */
    struct mallinfo2 heap = mallinfo2();
    struct usage usage = {heap.uordblks + heap.hblkhd, ferry_bytes_mapped(),
                          count_entries("/proc/self/fd"), count_entries("/proc/self/task")};
    if (rank == 0)
        printf("heap %zu KiB, shared mappings %zu KiB, %d descriptors, %d threads\n",
               usage.heap / KIB, usage.mappings / KIB, usage.descriptors - 3, usage.threads - 2);
    return usage;
}

static void run(uint64_t first, uint64_t end) {
    for (size_t which = 0; which < COMMS; which++)
        split_again(which, first + which);
    for (uint64_t call = first; call < end; call++) {
        if (call % CALLS_PER_SPLIT == 0)
            split_again(call / CALLS_PER_SPLIT % COMMS, call);
        uint64_t choice = scramble(call);
        size_t which = (choice >> 32) % IN_FLIGHT;
        finish(which);
        OK(random_call_start(&in_flight[which], choice % 5 ? comms[choice % 5 - 1] : comm, call));
        is_running[which] = true;
    }
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    uint64_t calls = strtoull(arguments[2], NULL, 10);
    OK(ferry_comm_create_from_env(&comm, NULL));
    rank = ferry_comm_rank(comm);
    size = ferry_comm_size(comm);
    devices_open(arguments[1]);
    for (size_t which = 0; which < IN_FLIGHT; which++)
        in_flight[which] = random_call_create(size);

    run(0, calls / 10);
    struct usage early = measure();
    run(calls / 10, calls);
    struct usage late = measure();
    CHECK(late.heap <= early.heap + HEAP_SLACK && late.mappings == early.mappings);
    CHECK(late.descriptors == early.descriptors && late.threads == early.threads);

    for (size_t which = 0; which < IN_FLIGHT; which++)
        random_call_free(&in_flight[which]);
    OK(ferry_comm_destroy(comm));
    devices_close();
    if (rank == 0)
        printf("%llu calls on each of %d ranks were right\n", (unsigned long long)calls, size);
    return EXIT_SUCCESS;
}
