/* One suite for every device and ordering. A case runs on each rank, in a process or a thread of
 * its own. */
#pragma once

#include "base/ranks.h"
#include "base/thread.h"
#include "check.h"
#include "device/device.h"
#include "plan/descriptor.h"

extern int size;
extern bool ranks_are_threads;
extern _Thread_local int rank;
extern _Thread_local ferry_comm *comm;     /* a case that destroys it sets it to NULL */
extern _Thread_local ferry_device *device; /* NULL for the CPU */
extern _Thread_local ferry_device *owner;  /* of the buffers and the stream */
extern _Thread_local void *stream;
extern _Thread_local atomic_int errors_reported; /* to the communicator's handler */

/* A store in memory that forked ranks share. If its context is set, it fails with that text. */
extern const ferry_store store;
void store_clear(void);

enum case_flags {
    ANYWHERE = 0,
    HOST_ONLY = 1,
    SIM_ONLY = 2,
    NO_COMM = 4,       /* the case makes its own */
    ENDS_IN_ERROR = 8, /* destroy must report a failure */
    KILLS_A_RANK = 16,
    NEEDS_PEERS = 32,
    DEVICE_ONLY = 64,
    NO_HARDWARE = 128, /* needs a software device, which it can break */
    BY_NAME = 256,     /* not listed: it needs a setup of its own */
    OWN_PROCESS = 512, /* it exits, forks or changes what a process has only one of */
    THREE_OR_MORE = 1024,
    RACES_ON_PURPOSE = 2048, /* does not run under ThreadSanitizer */
    MEETS_AN_ERROR = 4096,   /* a call fails, but destroy reports nothing */
    ONE_HOST = 8192,
    SEVERAL_HOSTS = 16384,
    COPY_PATH = 1 << 15,      /* does not run where FERRY_PATH forces a kernel */
    NEEDS_KERNELS = 1 << 16,  /* runs only where calls can be captured */
    AUTO_PATH = 1 << 17,      /* and where FERRY_PATH leaves the choice to Ferry */
    NEEDS_BRANCHES = 1 << 18, /* needs streams that wait for each other, which Arc's path lacks */
    ARC_ONLY = 1 << 19,
    BEFORE_PROOF = 1 << 20, /* on Arc, the case gets a communicator that has not run it */
    LIKE_CARDS = 1 << 21,   /* does not run where only some ranks have kernels */
    OWN_QUEUES = 1 << 22,   /* needs a communicator's first calls to be stream-ordered */
    SHARED_CARD = 1 << 23,  /* runs only where the ranks are threads on one card */
};

/* A case that kills a rank may also end it with SIGTERM, or with this status. */
enum { STATUS_OF_A_FAILING_RANK = 7 };

void register_case(const char *name, void (*run)(void), int flags);

#define CASE(name, flags)                                                                          \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        register_case(#name, name, flags);                                                         \
    }                                                                                              \
    static void name(void)

#define U32 FERRY_UINT32
#define IS_LAST (rank == size - 1)
#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)

#define OPTIONS(...) FERRY_OPTIONS(.device = device, .stream = stream, __VA_ARGS__)
#define BLOCKING OPTIONS(.request = NULL)
#define NONBLOCKING (&(ferry_config){sizeof(ferry_config), .flags = FERRY_NONBLOCKING})

/* Delays this thread's creations just before their last bootstrap exchange. */
extern _Thread_local int64_t arena_mapping_delay;

bool setting_is(const char *name, const char *value);
/* Returns whether FERRY_PATH sends every collective on a device down the kernel path. */
bool kernels_are_forced(void);
bool in_stream_order(void);
/* Returns whether the ranks are threads on one card. */
bool ranks_share_queues(void);
/* A barrier outside Ferry. A failure that follows it cannot reach a rank that is still in an
 * earlier call. */
void meet_all_ranks(void);
/* Has all ranks run the proof, which must pass, with no call that errors would count. */
void prove_kernels(ferry_comm *of);
void finish_stream(void);
/* Joins the request to the stream, and frees it. */
void join(ferry_request *request);
/* Makes a collective on words, with blocks of one length. Reductions sum. */
ferry_result call_even(enum kind kind, const void *send, void *recv, size_t count, int root,
                       ferry_comm *on, const ferry_options *options);
/* Sends words to the next rank and receives the previous one's, in one group. */
void pass_around_ring(const uint32_t *send, uint32_t *recv, size_t count);
/* Returns the result of a blocking call. In stream order, it first waits for the stream. */
ferry_result outcome(ferry_result returned);

/* Words that the device under test works on, between guards. Writes reach the device in stream
 * order, and nothing waits for them, so a call that starts too early finds poison. */
struct buffer {
    uint32_t *at;
    uint32_t *host; /* the same as `at` on the CPU */
    size_t count, guard_words;
};

#define POISON UINT32_C(0xdeadbeef)

/* The first is aligned to only 8 bytes, and the second to 32, which lets kernels move whole units.
 */
struct buffer buffer_poisoned(size_t count);
struct buffer buffer_aligned(size_t count);
/* Sends `host` to the device. */
void buffer_push(struct buffer buffer);
/* Brings `host` up to date, and checks the guards. */
void buffer_pull(struct buffer buffer);
void buffer_free(struct buffer buffer);

/* Returns a word that differs by rank, by position and by `salt`. */
uint32_t pattern(int of_rank, int salt, size_t position);
void fill_pattern(uint32_t *words, size_t count, int of_rank, int salt);
void check_pattern(const uint32_t *words, size_t count, int of_rank, int salt);
void check_sum(const uint32_t *words, size_t count, int salt);
void check_poison(const uint32_t *words, size_t count);
/* Returns a buffer that holds this rank's pattern on the device. */
struct buffer buffer_with_pattern(size_t count, int salt);
/* Replaces the buffer's contents with this rank's pattern, in stream order. */
void buffer_refill(struct buffer buffer, int salt);
/* These pull the buffer and check it. */
void pull_pattern(struct buffer buffer, int of_rank, int salt);
void pull_sum(struct buffer buffer, int salt);
/* These also free it. */
void expect_pattern(struct buffer buffer, int of_rank, int salt);
void expect_sum(struct buffer buffer, int salt);
/* Checks that the buffer is still poisoned, and frees it. It checks only the guards in stream
 * order, where a failed call may write its output. */
void expect_unwritten(struct buffer buffer);

/* Checks with an all-gather that `on` has just these global ranks, in rank order. */
void expect_members(ferry_comm *on, struct ranks members);
/* Returns an id that rank `maker` makes and broadcasts. */
ferry_unique_id shared_id(int maker);

/* A collective that returns a new communicator of all ranks, for a case to fail or destroy. */
ferry_comm *duplicate_comm(void);
/* Waits until the communicator has failed. */
void await_failure(ferry_comm *failing);
/* An `on_finish` that adds one to the atomic_int that is its context. */
void count_finish(void *count);
#define COUNTED(count) .on_finish = count_finish, .on_finish_context = (count)
/* Waits until the count has reached `value`. It does not call Ferry, so it starts and polls
 * nothing. */
void await_finishes(atomic_int *count, int value);

/* The second returns what the process has written to stderr since the first. */
void log_capture(void);
const char *log_release(void);

/* Returns the words in the longest chunk on the device under test. */
size_t chunk_words(void);
/* A collective that returns the bytes of the arena's pages that exist. */
size_t arena_bytes_in_memory(void);
/* Returns the address space that Ferry's shared files take in this process. */
size_t ferry_bytes_mapped(void);
int count_entries(const char *directory);
/* Enters the network namespace that SUITE_HOSTS has for this rank, if it is set. */
void move_to_host(int of_rank);
void set_number(const char *variable, int value);
