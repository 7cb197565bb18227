/* The declarations of ferry.h in version 0.1.0. Programs have been compiled against them, so this
 * file never changes. */
#ifndef FERRY_H
#define FERRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_API __attribute__((visibility("default")))

#define FERRY_VERSION "0.1.0"
#define FERRY_MAX_RANKS 512
#define FERRY_MAX_HOSTS 64
#define FERRY_MAX_HOST_RANKS 64

typedef enum ferry_result {
    FERRY_OK,
    FERRY_PENDING,
    FERRY_INVALID_ARGUMENT,
    FERRY_UNSUPPORTED,
    FERRY_SYSTEM_ERROR,
    FERRY_DEVICE_ERROR,
    FERRY_MISMATCH,
    FERRY_PEER_LOST,
    FERRY_TIMEOUT,
    FERRY_ABORTED,
    FERRY_INTERRUPTED,
    FERRY_CORRUPTED,
} ferry_result;

FERRY_API const char *ferry_last_error(void);
FERRY_API const char *ferry_version(void);
FERRY_API ferry_result ferry_setting(const char *name, const char **value);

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
} ferry_dtype;

typedef enum ferry_op {
    FERRY_SUM,
    FERRY_PROD,
    FERRY_MIN,
    FERRY_MAX,
    FERRY_AVG,
    FERRY_PREMUL_SUM,
    FERRY_BAND,
    FERRY_BOR,
    FERRY_BXOR,
} ferry_op;

typedef struct ferry_device ferry_device;

typedef enum ferry_direction { FERRY_TO_HOST, FERRY_TO_DEVICE, FERRY_ON_DEVICE } ferry_direction;

typedef struct ferry_device_ops {
    size_t size;
    const char *(*queue_create)(void *context, void **queue);
    void (*queue_destroy)(void *context, void *queue);
    const char *(*copy)(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction);
    const char *(*event_record)(void *context, void *stream, void **event);
    const char *(*event_query)(void *context, void *event, bool *done);
    void (*event_release)(void *context, void *event);

    const char *(*pin)(void *context, void *host, size_t bytes);
    void (*unpin)(void *context, void *host);
    const char *(*is_capturing)(void *context, void *stream, bool *capturing);
    const char *(*memory_allocate)(void *context, size_t bytes, void **memory);
    void (*memory_free)(void *context, void *memory);
    void (*close)(void *context);

    const char *(*wait_event)(void *context, void *stream, void *event);
    const char *(*wait_word)(void *context, void *queue, void *word, uint32_t value);
    const char *(*write_word)(void *context, void *queue, void *word, uint32_t value);
} ferry_device_ops;

FERRY_API ferry_result ferry_device_open(const char *kind, int index, ferry_device **device);
FERRY_API ferry_result ferry_device_create(const ferry_device_ops *ops, void *context,
                                           ferry_device **device);
FERRY_API ferry_result ferry_device_open_for(ferry_device *framework, const char *kind,
                                             const char *card, ferry_device **device);
FERRY_API const char *ferry_device_route(const ferry_device *device);
FERRY_API void ferry_device_release(ferry_device *device);

typedef struct ferry_comm ferry_comm;

typedef struct ferry_store {
    void *context;
    const char *(*set)(void *context, const char *key, const char *value);
    const char *(*get)(void *context, const char *key, char *value, size_t capacity);
} ferry_store;

typedef struct ferry_config {
    size_t size;
    int64_t timeout_ms;
    void (*on_error)(void *context, ferry_result result, const char *message);
    bool (*is_interrupted)(void *context);
    void *context;

    const char *store_host;
    const char *name;
    const int *job_ranks;
    ferry_comm *parent;
} ferry_config;

FERRY_API ferry_result ferry_comm_create(ferry_comm **comm, int size, const ferry_store *store,
                                         int rank, const ferry_config *config);
FERRY_API ferry_result ferry_comm_create_from_env(ferry_comm **comm, const ferry_config *config);
#define FERRY_NO_COLOR (-1)
FERRY_API ferry_result ferry_comm_split(ferry_comm *comm, int color, int key, ferry_comm **child,
                                        const ferry_config *config);

FERRY_API int ferry_comm_rank(const ferry_comm *comm);
FERRY_API int ferry_comm_size(const ferry_comm *comm);
FERRY_API ferry_result ferry_comm_error(ferry_comm *comm);
FERRY_API ferry_result ferry_comm_abort(ferry_comm *comm);
FERRY_API ferry_result ferry_comm_destroy(ferry_comm *comm);

typedef struct ferry_request ferry_request;

typedef struct ferry_options {
    size_t size;
    ferry_device *device;
    void *stream;
    ferry_request **request;
    const double *factor;
    int64_t timeout_ms;
    int tag;
    int *source;
    void (*on_finish)(void *context);
    void *on_finish_context;
} ferry_options;

#define FERRY_OPTIONS(...) (&(ferry_options){.size = sizeof(ferry_options), __VA_ARGS__})

#define FERRY_FOREVER (-1)
FERRY_API ferry_result ferry_wait(ferry_request *request, int64_t timeout_ms);
FERRY_API ferry_result ferry_join(ferry_request *request, void *stream);
FERRY_API bool ferry_request_is_stream_ordered(const ferry_request *request);
FERRY_API void ferry_request_free(ferry_request *request);

FERRY_API ferry_result ferry_group_start(void);
FERRY_API ferry_result ferry_group_end(ferry_request **request);

FERRY_API ferry_result ferry_all_reduce(const void *send, void *recv, size_t count,
                                        ferry_dtype dtype, ferry_op op, ferry_comm *comm,
                                        const ferry_options *options);
FERRY_API ferry_result ferry_reduce(const void *send, void *recv, size_t count, ferry_dtype dtype,
                                    ferry_op op, int root, ferry_comm *comm,
                                    const ferry_options *options);
FERRY_API ferry_result ferry_broadcast(const void *send, void *recv, size_t count,
                                       ferry_dtype dtype, int root, ferry_comm *comm,
                                       const ferry_options *options);
FERRY_API ferry_result ferry_barrier(ferry_comm *comm, const ferry_options *options);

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
FERRY_API ferry_result ferry_all_to_all_v(const void *const send[], const size_t send_counts[],
                                          void *const recv[], const size_t recv_counts[],
                                          ferry_dtype dtype, ferry_comm *comm,
                                          const ferry_options *options);

#define FERRY_ANY_RANK (-1)

FERRY_API ferry_result ferry_send(const void *send, size_t count, ferry_dtype dtype, int peer,
                                  ferry_comm *comm, const ferry_options *options);
FERRY_API ferry_result ferry_recv(void *recv, size_t count, ferry_dtype dtype, int peer,
                                  ferry_comm *comm, const ferry_options *options);

#ifdef __cplusplus
}
#endif

#endif
