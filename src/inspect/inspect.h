/* All that the `ferry` command may use of the library beyond ferry.h and base/. */
#pragma once

#include "base/cards.h"
#include "base/proof_figures.h"
#include "base/rank_map.h"
#include "base/settings.h"

/* ---- Drivers and routes ---- */

enum driver { DRIVER_NONE, DRIVER_CUDA, DRIVER_ZE, DRIVER_COUNT };

/* Returns the `kind` of ferry_device_open, or "cpu" for DRIVER_NONE. */
const char *inspect_driver_name(enum driver driver);
/* Returns false if no driver has that name. */
bool inspect_find_driver(const char *name, enum driver *driver);
/* Starts the driver in this process. Fails if it sees no card. */
ferry_result inspect_list_cards(enum driver driver, struct cards *cards);

/* Returns why Ferry would not try `route` on this card when FERRY_ROUTE is `wanted`, or NULL. */
const char *inspect_route_obstacle(const struct card *card, enum route route, enum route wanted);
/* Opens a card on the import or the bounce route, and runs that route's start-up check `checks`
 * times. */
ferry_result inspect_open_route(enum driver driver, int index, enum route route, int checks,
                                ferry_device **device);

/* Lets Intel cards go idle, as exit() does. Call it before _exit, after ferry_prepare_exit. */
void inspect_wait_before_exit(void);

/* ---- Memory and copies, as a framework has them. The device is a card that Ferry opened. ---- */

ferry_result inspect_allocate(ferry_device *device, size_t bytes, void **memory);
void inspect_free(ferry_device *device, void *memory);
ferry_result inspect_pin(ferry_device *device, void *host, size_t bytes);
void inspect_unpin(ferry_device *device, void *host);

/* Makes a stream for copies. On an Intel card it cannot serve as ferry_options.stream. */
ferry_result inspect_stream_create(ferry_device *device, void **stream);
void inspect_stream_destroy(ferry_device *device, void *stream);
/* Queues a copy. Its host side must be pinned. */
ferry_result inspect_copy(ferry_device *device, void *stream, void *to, const void *from,
                          size_t bytes, ferry_direction direction);
/* Waits until the work now in the stream has finished. */
ferry_result inspect_drain(ferry_device *device, void *stream, int64_t timeout);

/* ---- The kernel path ---- */

/* Makes a stream for calls and graphs. It can be drained, but takes no copies. */
ferry_result inspect_compute_stream_create(ferry_device *device, void **stream);
void inspect_compute_stream_destroy(ferry_device *device, void *stream);
/* Fails if an Intel card's driver says that the card was lost or reset. */
ferry_result inspect_card_status(ferry_device *device);

typedef ferry_result graph_work(void *context, void *capturing_stream);

/* Makes a graph of the calls that `queue_work` makes, to be replayed in that compute stream. */
ferry_result inspect_graph_capture(ferry_device *device, void *stream, graph_work *queue_work,
                                   void *context, void **graph);
ferry_result inspect_graph_replay(ferry_device *device, void *stream, void *graph);
/* The graph's replays must have ended. */
void inspect_graph_destroy(ferry_device *device, void *graph);

struct kernel_path {
    bool is_proved; /* only Intel cards have a proof, and with it figures */
    struct proof_figures figures;
    char refusal[MESSAGE_BYTES]; /* why the proof failed, or empty */
    bool serves_eager_calls;
};

/* Says what a communicator that is ready has settled so far. */
void inspect_kernel_path(ferry_comm *comm, struct kernel_path *path);

/* ---- A virtual range over several physical blocks, like PyTorch's expandable segments ---- */

#define SEGMENT_BYTES (20 * MIB)
enum { SEGMENT_COUNT = 13 };

struct segments {
    char *base;
    /* The rest is private. */
    const struct segment_ops *ops;
    int index;
    ferry_device *driver_device; /* stands for the framework, whose context the range is in */
    union {
        void *ze;
        unsigned long long cuda;
    } blocks[SEGMENT_COUNT];
};

/* Reserves a range that has no blocks yet. With DRIVER_NONE it lies in host memory. */
ferry_result segments_reserve(struct segments *segments, enum driver driver, int index);
ferry_result segments_map(struct segments *segments);
ferry_result segments_unmap(struct segments *segments);
ferry_result segments_free(struct segments *segments);

/* ---- A Level Zero context over several cards, as SYCL makes one ---- */

enum { PEER_CONTEXT_BLOCKS = 8 };

struct peer_context {
    uint32_t card_count;
    int64_t owner_bytes; /* the memory of the first card, which owns all blocks; 0 if unknown */
    /* The rest is private. */
    struct ze_context_object *context;
    struct ze_device_object *devices[MAX_CARDS];
    int block_count;
    void *blocks[PEER_CONTEXT_BLOCKS];
};

/* Takes the discrete cards of one driver whose numbers are bits of `selected`. It needs two.
 * `card_count` is valid after a failure too. */
ferry_result peer_context_create(struct peer_context *peers, uint64_t selected);
/* Allocates one more block, and makes it resident on each card that can reach it. */
ferry_result peer_context_allocate(struct peer_context *peers, size_t bytes);
/* Frees the blocks too. */
void peer_context_destroy(struct peer_context *peers);

/* ---- Status pages ---- */

struct op_status {
    const char *name; /* such as "all_reduce"; NULL if there is no op */
    bool is_collective;
    int64_t number;           /* a collective's sequence number */
    struct text brief, whole; /* "all_reduce #7", and the same with its arguments */
};

/* One rank of one communicator. Its counts and strings are in bounds, whatever the page held. */
struct rank_status {
    int pid, rank;
    uint64_t comm_id; /* the same for its ranks on this host; 0 early in start-up */
    struct rank_map rank_map;
    struct ranks elsewhere; /* on other hosts */
    unsigned capabilities; /* one bit for each that all ranks had in the latest device collective */
    bool is_stopped, is_starting, has_failed, has_ops_in_flight;
    char failure[MESSAGE_BYTES];
    struct op_status current, last_finished;
    struct ranks awaited; /* the rank's own number stands for its device */
    /* For a long wait in a group on several hosts: who the rank has found to be at fault, which is
     * nobody in a cycle, and what the first of those is doing. */
    bool has_followed_wait;
    struct ranks at_fault;
    char culprit[400];
    double waited, since_last_finished; /* in seconds */
    uint64_t ops_ended, bytes_sent, bytes_received;
};

/* Returns a descriptor that the caller closes, or -1 if the process is another user's or has no
 * status page of this build. */
int inspect_open_status_page(int pid, bool *is_other_build);
/* Reads the page's next rank. `cursor` starts at 0. Returns false when there are no more. */
bool inspect_next_status(int page, int pid, uint32_t *cursor, struct rank_status *status);

/* Given whom each rank waits for, returns the ranks that hold `ranks` up and wait for nobody. */
struct ranks inspect_ranks_at_fault(const struct ranks awaited[], struct ranks ranks);
/* Returns the name of one bit of `capabilities`, or NULL if it has none. */
const char *inspect_capability_name(unsigned capability);

/* ---- Arithmetic ---- */

/* Sums `count` elements of each input with the scalar code, which every other path must match. */
void inspect_reference_sum(ferry_dtype dtype, int ranks, const void *const *inputs, size_t count,
                           void *output);
