/* Ferry: collective communication through shared host memory, and libfabric between hosts.
 *
 * Every function that can fail returns a ferry_result and leaves a message for
 * ferry_last_error(). A call that is refused for its arguments changes no buffer, and the
 * communicator stays usable, unless it is a collective that some other rank makes: that is a
 * FERRY_MISMATCH. Any other failure is final for the communicator and reaches all of
 * its ranks; what the failed calls left in their output buffers is undefined. A failed call
 * finishes when its device has done the copies that it was given, or after 10 seconds.
 *
 * A struct that starts with its size only ever grows at its end, and 0 is each new member's
 * default. A program that was compiled against an older version of this header runs unchanged. */
#ifndef FERRY_H
#define FERRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_API __attribute__((visibility("default")))

#define FERRY_VERSION "0.2.0"
#define FERRY_MAX_RANKS 512
#define FERRY_MAX_HOSTS 64
#define FERRY_MAX_HOST_RANKS 64

/* ---- Results ---- */

typedef enum ferry_result {
    FERRY_OK,
    FERRY_PENDING, /* no failure: the request or the creation has not finished yet */
    FERRY_INVALID_ARGUMENT,
    FERRY_UNSUPPORTED,
    FERRY_SYSTEM_ERROR,
    FERRY_DEVICE_ERROR,
    FERRY_MISMATCH, /* the ranks made different calls */
    FERRY_PEER_LOST,
    FERRY_TIMEOUT,
    FERRY_ABORTED,
    FERRY_INTERRUPTED, /* see ferry_config.is_interrupted */
    FERRY_CORRUPTED,   /* data changed on its way; see FERRY_VERIFY */
} ferry_result;

/* The message of this thread's latest failure. */
FERRY_API const char *ferry_last_error(void);
FERRY_API const char *ferry_version(void);
/* The checked value of a setting such as "FERRY_ORDER": the environment's, else its default. */
FERRY_API ferry_result ferry_setting(const char *name, const char **value);

/* ---- Data ---- */

/* Ranks must agree on a call's type. Where nothing is reduced, FERRY_UINT8 stands for plain bytes,
 * and matches any type of the same length in bytes. */
typedef enum ferry_dtype {
    FERRY_BOOL,
    FERRY_INT8,
    FERRY_UINT8,
    FERRY_INT16,
    FERRY_UINT16,
    FERRY_INT32,
    FERRY_UINT32,
    FERRY_INT64,
    FERRY_UINT64,
    FERRY_FLOAT8_E4M3FN,
    FERRY_FLOAT8_E5M2,
    FERRY_FLOAT16,
    FERRY_BFLOAT16,
    FERRY_FLOAT32,
    FERRY_FLOAT64,
    /* These can be moved, but not reduced. */
    FERRY_FLOAT8_E4M3FNUZ,
    FERRY_FLOAT8_E5M2FNUZ,
    FERRY_FLOAT8_E8M0FNU,
    FERRY_FLOAT4_E2M1FN_X2, /* two values in an element */
} ferry_dtype;

typedef enum ferry_op {
    FERRY_SUM,
    FERRY_PROD,
    FERRY_MIN,
    FERRY_MAX,
    FERRY_AVG,        /* not for bool; integers divide the exact sum and round toward zero */
    FERRY_PREMUL_SUM, /* not for bool; needs ferry_options.factor or scalar */
    FERRY_BAND,       /* the bitwise operators are for bool and integers */
    FERRY_BOR,
    FERRY_BXOR,
    FERRY_WRAPPING_AVG, /* for integers: divides the sum after it has wrapped, as NCCL does */
} ferry_op;

/* ---- Devices ---- */

typedef struct ferry_device ferry_device;

typedef enum ferry_direction { FERRY_TO_HOST, FERRY_TO_DEVICE, FERRY_ON_DEVICE } ferry_direction;

/* A launch of one of Ferry's kernels on an Intel card, in one dimension. The handles are Level
 * Zero's, and stay Ferry's. The kernel takes its one argument by value. */
typedef struct ferry_launch {
    void *module, *kernel;
    uint32_t groups, group_size;
    const void *argument;
    size_t argument_bytes;
} ferry_launch;

/* All that Ferry asks of an accelerator. A function returns NULL, or why it failed in text that
 * lasts until the thread's next call. Any thread may call them. A queue runs its work in order;
 * a `stream` is one of these queues or the caller's own, from ferry_options.stream. */
typedef struct ferry_device_ops {
    size_t size; /* sizeof(ferry_device_ops) */
    const char *(*queue_create)(void *context, void **queue);
    void (*queue_destroy)(void *context, void *queue);
    const char *(*copy)(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction);
    /* Makes an event that is done when the work now in the stream has finished. */
    const char *(*event_record)(void *context, void *stream, void **event);
    const char *(*event_query)(void *context, void *event, bool *done);
    void (*event_release)(void *context, void *event);

    /* Each of these may be NULL. */
    const char *(*pin)(void *context, void *host, size_t bytes);
    void (*unpin)(void *context, void *host);
    const char *(*is_capturing)(void *context, void *stream, bool *capturing);
    const char *(*memory_allocate)(void *context, size_t bytes, void **memory);
    void (*memory_free)(void *context, void *memory);
    void (*close)(void *context);

    /* Stream order needs all three. Words lie in pinned host memory, and a wait ends when
     * (int32_t)(*word - value) >= 0. */
    const char *(*wait_event)(void *context, void *stream, void *event);
    const char *(*wait_word)(void *context, void *queue, void *word, uint32_t value);
    const char *(*write_word)(void *context, void *queue, void *word, uint32_t value);

    /* A framework needs both, and is_capturing, for kernels and graphs on an Intel card. The first
     * gives the Level Zero context and device of its streams. */
    const char *(*level_zero_handles)(void *context, void **ze_context, void **ze_device);
    const char *(*launch)(void *context, void *stream, const ferry_launch *launch);
} ferry_device_ops;

/* Opens the card that a driver numbers `index`, on the first route that passes a check with real
 * data (see FERRY_ROUTE). For `kind` "cuda" it works in the primary context, and a stream is a
 * CUstream. For "ze" it works in the driver's default context, and a stream is a
 * ze_command_list_handle_t, or NULL if the buffers are ready. A list that is not immediate
 * captures. */
FERRY_API ferry_result ferry_device_open(const char *kind, int index, ferry_device **device);
/* Makes a device from the caller's functions. The table is copied. If it has the functions of
 * stream order, they are tried here for a few milliseconds, with copies if it can allocate memory.
 * If they fail, a line on stderr says why, and calls on the device are host-ordered. */
FERRY_API ferry_result ferry_device_create(const ferry_device_ops *ops, void *context,
                                           ferry_device **device);
/* Opens a card for a framework, such as PyTorch or SYCL, that `framework` was made from; it needs
 * memory_allocate and memory_free. `card` is a UUID with dashes, or a PCI address such as
 * "0000:18:00.0". The check uses the framework's memory, and the framework's copies are the last
 * route, or with a NULL `kind` the only one. Streams are the framework's, except that on cuda's
 * import route they are CUstreams. `framework` may be released afterwards. */
FERRY_API ferry_result ferry_device_open_for(ferry_device *framework, const char *kind,
                                             const char *card, ferry_device **device);
/* "import", "bounce" or "caller". */
FERRY_API const char *ferry_device_route(const ferry_device *device);
/* The device closes once no communicator or request uses it any more. */
FERRY_API void ferry_device_release(ferry_device *device);

/* ---- Communicators ---- */

typedef struct ferry_comm ferry_comm;

/* A key-value store that all ranks reach. The job's token travels through it, so unless all ranks
 * have set FERRY_JOB_TOKEN, nobody else must reach it.
 * Communicators that start at the same time need separate key spaces. Values are text. Both
 * functions return NULL, or why they failed. */
typedef struct ferry_store {
    void *context;
    /* Replaces any earlier value. */
    const char *(*set)(void *context, const char *key, const char *value);
    /* Copies the value with its final NUL, or "" if the key is not set. Does not wait for it. */
    const char *(*get)(void *context, const char *key, char *value, size_t capacity);
} ferry_store;

typedef struct ferry_config {
    size_t size;        /* sizeof(ferry_config) */
    int64_t timeout_ms; /* the longest that start-up or any one wait lasts; 0 for FERRY_TIMEOUT */
    /* Called once, on any thread, when a failure finds stream-ordered calls in flight, before
     * their streams go on with undefined results. It may end the process, but must not call
     * Ferry. If it is NULL, the message goes to stderr. This rank's own abort does not count. */
    void (*on_error)(void *context, ferry_result result, const char *message);
    /* Asked on any thread, every 20 ms, once a call or start-up has waited half a second for
     * another rank. True fails the communicator. It must be quick, and must not call Ferry. */
    bool (*is_interrupted)(void *context);
    void *context; /* for this struct's functions */

    /* What the rest points to is read only during the call. */
    /* The name or address of the machine that holds the store; NULL for MASTER_ADDR. Across hosts,
     * Ferry uses the network that leads there. */
    const char *store_host;
    /* These three are for a communicator of some of a job's ranks. */
    const char *name; /* for errors, traces and `ferry status`; cut to 63 bytes */
    /* Each rank's number in the job, which errors then use. All ranks must give the same list, with
     * no number twice or below 0. A split or a shrink takes its parent's. */
    const int *job_ranks;
    /* Another communicator of the job, which may have failed. Start-up does not wait for a rank
     * that has left that one or died. */
    ferry_comm *parent;

    uint64_t flags;
    /* A variable that may name the interface to other hosts, if FERRY_INTERFACE does not, such as
     * "NCCL_SOCKET_IFNAME". It is read only during the call. */
    const char *interface_variable;
    /* Asked on any thread after `on_error`, again and again. The streams stand still until it gives
     * false or this rank aborts. It must be quick or end the process, and must not call Ferry. */
    bool (*holds_streams)(void *context);
    /* The device that this rank's calls will use; NULL for the parent's, if any. It is read only
     * during the call. Ranks of one process are host-ordered outside kernels, unless each names a
     * card of its own. */
    const ferry_device *device;
} ferry_config;

/* The call that creates the communicator returns its handle at once, and a thread of Ferry's joins
 * the other ranks. ferry_comm_wait gives the result, and ferry_comm_abort ends the attempt. Other
 * calls on the handle first wait for it. The handle must be destroyed even if creation fails. */
#define FERRY_NONBLOCKING UINT64_C(1)

/* The calls that create a communicator return when every rank has joined, unless they are
 * FERRY_NONBLOCKING or inside a group. `config` may be NULL. */

/* The store's context must stay valid until creation has ended. */
FERRY_API ferry_result ferry_comm_create(ferry_comm **comm, int size, const ferry_store *store,
                                         int rank, const ferry_config *config);
/* From RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as `ferry run` and torchrun set them. On
 * several hosts it also needs LOCAL_WORLD_SIZE and FERRY_JOB_TOKEN. Without that token, the
 * ranks must come from one run of a launcher, or be started alike by one process. */
FERRY_API ferry_result ferry_comm_create_from_env(ferry_comm **comm, const ferry_config *config);

#define FERRY_UNIQUE_ID_BYTES 128
/* All that ranks need to find each other. It holds a secret, so give it only to them. */
typedef struct ferry_unique_id {
    char bytes[FERRY_UNIQUE_ID_BYTES];
} ferry_unique_id;

/* Makes an id for one communicator. The calling process need not be a rank, but must live until all
 * ranks have joined. An id expires once it has lain unused for FERRY_TIMEOUT. Of `config`, only
 * `interface_variable` counts: it chooses where the process listens for ranks on other hosts. */
FERRY_API ferry_result ferry_unique_id_create(ferry_unique_id *id, const ferry_config *config);
FERRY_API ferry_result ferry_comm_create_from_id(ferry_comm **comm, int size,
                                                 const ferry_unique_id *id, int rank,
                                                 const ferry_config *config);

/* A collective. Ranks of one color form a communicator, ordered by key and then by their old rank.
 * FERRY_NO_COLOR gives NULL. Without `config`, the parent's timeout and functions are inherited.
 * Aborting the child while it is being created may abort the parent too. */
#define FERRY_NO_COLOR (-1)
FERRY_API ferry_result ferry_comm_split(ferry_comm *comm, int color, int key, ferry_comm **child,
                                        const ferry_config *config);
/* Makes a communicator of the ranks that are not among the `count` that are `excluded`, in their
 * old order. Only those ranks call it, all with the same list. It works whether or not `comm` has
 * failed, and leaves `comm` as it is. `config` is inherited as in a split. */
FERRY_API ferry_result ferry_comm_shrink(ferry_comm *comm, const int excluded[], int count,
                                         ferry_comm **child, const ferry_config *config);

/* Both give -1 for NULL, and for a communicator whose creation has failed. */
FERRY_API int ferry_comm_rank(const ferry_comm *comm);
FERRY_API int ferry_comm_size(const ferry_comm *comm);
/* The communicator's first failure, FERRY_PENDING while it is being created, or FERRY_OK. */
FERRY_API ferry_result ferry_comm_error(ferry_comm *comm);
/* The same, after waiting up to `timeout_ms`, or FERRY_FOREVER, for its creation to end. */
FERRY_API ferry_result ferry_comm_wait(ferry_comm *comm, int64_t timeout_ms);
/* The same, after waiting that long for this rank's calls in flight, and the replays that have been
 * launched, to finish or fail. It gives FERRY_PENDING if some have not. */
FERRY_API ferry_result ferry_comm_flush(ferry_comm *comm, int64_t timeout_ms);
/* For a layer above Ferry that cannot make a collective, for its arguments or for want of memory.
 * It counts as a call that Ferry has refused, and the other ranks' errors quote `reason`. */
FERRY_API ferry_result ferry_comm_refuse(ferry_comm *comm, const char *reason);
/* Fails the calls in flight and all later ones, on every rank. Any thread may call it at any
 * time; ferry_comm_destroy must still follow. */
FERRY_API ferry_result ferry_comm_abort(ferry_comm *comm);
/* Call this before _exit, also from `on_error` or a signal handler. An Intel card may be reset if
 * the process ends while a kernel waits. So this aborts the communicators that have such kernels,
 * and pauses. It first stops the main thread for good, which could else use undefined results. */
FERRY_API void ferry_prepare_exit(void);
/* Finishes the collectives and sends in flight, and its own and its children's creation. If a call
 * that no stream waits for stands still for 3 seconds, it fails on every rank instead. Cancels
 * receives that no message has reached, and frees the communicator whatever it returns: its first
 * failure, or FERRY_OK. After work on an Intel card it pauses for 100 ms, so that the process may
 * then end in _exit. */
FERRY_API ferry_result ferry_comm_destroy(ferry_comm *comm);

/* ---- How a call runs ---- */

typedef struct ferry_request ferry_request;

/* The last argument of every call. NULL means host memory, and blocking. */
typedef struct ferry_options {
    size_t size;          /* sizeof(ferry_options) */
    ferry_device *device; /* where the buffers are; NULL for host memory */
    void *stream;         /* the call starts after the work now in this stream */
    /* Receives a request, and the call returns at once. If NULL, the call ends like ferry_join. */
    ferry_request **request;
    const double *factor; /* FERRY_PREMUL_SUM multiplies this rank's input by it */
    int64_t timeout_ms;   /* 0 for the communicator's */
    int tag;              /* a receive takes only messages of its tag */
    int *source;          /* a receive stores the sender's rank here before it finishes */
    /* Called on any thread once the call has finished or failed. It must be quick, and must not
     * call Ferry. A wait for the call returns after it, or after a second if it is blocked. */
    void (*on_finish)(void *context);
    void *on_finish_context;
    uint64_t flags;
    const void *scalar; /* replaces `factor` by one element of the call's type */
} ferry_options;

/* The caller takes a request or uses a group, but joins the call to its own stream at once. A small
 * collective then runs in that stream itself, which is faster. */
#define FERRY_JOINS_STREAM UINT64_C(1)
/* `scalar` lies on the device, and is read when the stream reaches the call, in each replay too.
 * Nothing may write it from then until the call has finished. */
#define FERRY_SCALAR_ON_DEVICE UINT64_C(2)
/* A send or a receive runs in its stream as a captured one would, and must be joined as under
 * FERRY_JOINS_STREAM. The other end sets this too, or is captured. A group's messages follow its
 * collectives. On an Intel card, and wherever capture is refused, the message is host-ordered. */
#define FERRY_STREAM_MESSAGE UINT64_C(4)

/* For C: ferry_barrier(comm, FERRY_OPTIONS(.request = &request)) */
#define FERRY_OPTIONS(...) (&(ferry_options){.size = sizeof(ferry_options), __VA_ARGS__})

#define FERRY_FOREVER (-1)
/* Blocks until the request has finished and gives its result, or FERRY_PENDING after
 * `timeout_ms`. 0 only looks; with FERRY_FOREVER the call's own timeout still holds. */
FERRY_API ferry_result ferry_wait(ferry_request *request, int64_t timeout_ms);
/* Makes later work in `stream` see the result. In stream order the stream waits and the host does
 * not; otherwise this is ferry_wait(request, FERRY_FOREVER). */
FERRY_API ferry_result ferry_join(ferry_request *request, void *stream);
/* A send or a receive can time out only while a thread waits for it. This makes the request count
 * as waited for from now on, for a program that waits by other means, such as `on_finish`. */
FERRY_API void ferry_expect(ferry_request *request);
/* Whether ferry_join returns without waiting for other ranks. */
FERRY_API bool ferry_request_is_stream_ordered(const ferry_request *request);
/* Whether large collectives on `device` can be stream-ordered. If not, waiting for one may block
 * the thread, so a program that wants overlap should take a request and wait late. */
FERRY_API bool ferry_comm_has_stream_order(const ferry_comm *comm, const ferry_device *device);
/* An unfinished call goes on, and its buffers must stay valid. */
FERRY_API void ferry_request_free(ferry_request *request);

/* This thread's calls between the two are collected, start at the end, and end as one:
 * ferry_group_end gives a request for them all, or with NULL joins each call's own stream. Calls
 * inside a group take no request. They start sooner if the thread waits in Ferry meanwhile.
 *
 * Groups nest. An inner end with NULL leaves its calls to the outer group. Communicators that are
 * created inside a group start side by side, so one thread can create several ranks. The outermost
 * end waits for them, and only then stores each handle, or leaves NULL if its creation has failed.
 * After such a failure it gives no request, and joins the other calls itself.
 */
FERRY_API ferry_result ferry_group_start(void);
FERRY_API ferry_result ferry_group_end(ferry_request **request);
/* Ends all of this thread's open groups, and drops their calls that have not started. A collective
 * that is dropped counts as refused. Their creations are aborted. */
FERRY_API void ferry_group_cancel(void);

/* ---- Graphs ----
 *
 * A call whose stream is capturing a CUDA graph is captured, on one host with up to 8 ranks. All
 * ranks capture a call, or none does, and replays pair up in the order in which they are launched.
 * A captured call is joined with ferry_join; it has no ferry_wait and no `on_finish`, and a barrier
 * cannot be captured. Captured messages are stream-ordered, match no host-ordered ones, and match
 * in order whatever their tags, which must be equal. A failure in a replay goes to `on_error`. A
 * graph may outlive its communicator, but must not be replayed then. */

/* ---- Collectives ----
 *
 * All ranks make the same calls in the same order, also across communicators. Buffers are aligned
 * to their element size. A block that is sent and one that is received either start at the same
 * address (in place) or do not overlap. A buffer that a rank does not use may be NULL. */

FERRY_API ferry_result ferry_all_reduce(const void *send, void *recv, size_t count,
                                        ferry_dtype dtype, ferry_op op, ferry_comm *comm,
                                        const ferry_options *options);
FERRY_API ferry_result ferry_reduce(const void *send, void *recv, size_t count, ferry_dtype dtype,
                                    ferry_op op, int root, ferry_comm *comm,
                                    const ferry_options *options);
FERRY_API ferry_result ferry_broadcast(const void *send, void *recv, size_t count,
                                       ferry_dtype dtype, int root, ferry_comm *comm,
                                       const ferry_options *options);
/* With a device, a rank arrives once the work in its stream has finished. */
FERRY_API ferry_result ferry_barrier(ferry_comm *comm, const ferry_options *options);

/* `count` is the length of one rank's block. A buffer of blocks holds them in rank order. */
FERRY_API ferry_result ferry_all_gather(const void *send, void *recv, size_t count,
                                        ferry_dtype dtype, ferry_comm *comm,
                                        const ferry_options *options);
FERRY_API ferry_result ferry_reduce_scatter(const void *send, void *recv, size_t count,
                                            ferry_dtype dtype, ferry_op op, ferry_comm *comm,
                                            const ferry_options *options);
FERRY_API ferry_result ferry_all_to_all(const void *send, void *recv, size_t count,
                                        ferry_dtype dtype, ferry_comm *comm,
                                        const ferry_options *options);
FERRY_API ferry_result ferry_gather(const void *send, void *recv, size_t count, ferry_dtype dtype,
                                    int root, ferry_comm *comm, const ferry_options *options);
FERRY_API ferry_result ferry_scatter(const void *send, void *recv, size_t count, ferry_dtype dtype,
                                     int root, ferry_comm *comm, const ferry_options *options);

/* The uneven forms take an address and a count for each rank's block. All ranks give the same
 * `counts`. The arrays are read before the call returns. Where received blocks overlap, the
 * highest rank's data stays. */
FERRY_API ferry_result ferry_all_gather_v(const void *send, void *const recv[],
                                          const size_t counts[], ferry_dtype dtype,
                                          ferry_comm *comm, const ferry_options *options);
FERRY_API ferry_result ferry_reduce_scatter_v(const void *const send[], void *recv,
                                              const size_t counts[], ferry_dtype dtype, ferry_op op,
                                              ferry_comm *comm, const ferry_options *options);
FERRY_API ferry_result ferry_gather_v(const void *send, void *const recv[], const size_t counts[],
                                      ferry_dtype dtype, int root, ferry_comm *comm,
                                      const ferry_options *options);
FERRY_API ferry_result ferry_scatter_v(const void *const send[], void *recv, const size_t counts[],
                                       ferry_dtype dtype, int root, ferry_comm *comm,
                                       const ferry_options *options);
/* Host-ordered unless it runs as a kernel: a rank learns the exchange's length from the others. */
FERRY_API ferry_result ferry_all_to_all_v(const void *const send[], const size_t send_counts[],
                                          void *const recv[], const size_t recv_counts[],
                                          ferry_dtype dtype, ferry_comm *comm,
                                          const ferry_options *options);

/* ---- Point to point ----
 *
 * Messages between two ranks match in posting order, and must agree in length and type. Sends and
 * receives never wait for each other, nor one peer for another; only receives that overlap in
 * memory do, in posting order. A send that is tagged or larger than its slots finishes once its
 * receive is posted. Once a send has finished, its process may end. A message that nobody has
 * received is reported on stderr at destroy or exit. Host-ordered, unless captured or under
 * FERRY_STREAM_MESSAGE. */

#define FERRY_ANY_RANK (-1) /* a receive's peer, for host memory */

FERRY_API ferry_result ferry_send(const void *send, size_t count, ferry_dtype dtype, int peer,
                                  ferry_comm *comm, const ferry_options *options);
FERRY_API ferry_result ferry_recv(void *recv, size_t count, ferry_dtype dtype, int peer,
                                  ferry_comm *comm, const ferry_options *options);

#ifdef __cplusplus
}
#endif

#endif
