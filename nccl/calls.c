/* Collectives, sends and receives. */
#include "errors.h"
#include "group.h"
#include "operators.h"

enum kind {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    SEND,
    RECV
};

struct call {
    const char *name;
    enum kind kind;
    const void *send;
    void *recv;
    size_t count;
    ncclDataType_t type;
    ncclComm_t comm;
    cudaStream_t stream;
    ncclRedOp_t op;
    int peer; /* or the root */
    const ncclCollConfig_t *config;
};

static bool reduces(const struct call *call) {
    return call->kind <= REDUCE_SCATTER;
}

static bool is_message(const struct call *call) {
    return call->kind >= SEND;
}

static ncclResult_t check_config(const struct call *call) {
    ncclCollConfig_t config = {0};
    if (call->config)
        NCCL_TRY(nccl_read_struct(call->name, call->config, &config, sizeof config));
    if (config.launchCompletionEvent)
        return nccl_fail(call->name, ncclInvalidUsage, "not supported: launchCompletionEvent");
    return ncclSuccess;
}

static ncclResult_t check(const struct call *call, struct reduction *reduction) {
    NCCL_TRY(nccl_check_type(call->name, call->type));
    NCCL_TRY(check_config(call));
    if (atomic_load_explicit(&call->comm->is_finalized, memory_order_relaxed))
        return nccl_fail(call->name, ncclInvalidUsage, "the communicator has been finalized");
    if (call->peer < 0)
        return nccl_fail(call->name, ncclInvalidArgument, "the %s is %d",
                         is_message(call) ? "peer" : "root", call->peer);
    return reduces(call)
               ? nccl_find_reduction(call->name, call->comm, call->op, call->type, reduction)
               : ncclSuccess;
}

static ferry_result make(const struct call *call, ferry_op op, const ferry_options *options) {
    ferry_comm *comm = call->comm->ferry;
    const void *send = call->send;
    void *recv = call->recv;
    struct type type = nccl_types[call->type];
    size_t count = call->count;
    /* NCCL moves data at any alignment, and Ferry does so if it is plain bytes. */
    if (!reduces(call) && ((uintptr_t)send | (uintptr_t)recv) % type.bytes &&
        count <= SIZE_MAX / type.bytes) {
        count *= type.bytes;
        type.dtype = FERRY_UINT8;
    }
    switch (call->kind) {
    case ALL_REDUCE:
        return ferry_all_reduce(send, recv, count, type.dtype, op, comm, options);
    case REDUCE:
        return ferry_reduce(send, recv, count, type.dtype, op, call->peer, comm, options);
    case REDUCE_SCATTER:
        return ferry_reduce_scatter(send, recv, count, type.dtype, op, comm, options);
    case BROADCAST:
        return ferry_broadcast(send, recv, count, type.dtype, call->peer, comm, options);
    case ALL_GATHER:
        return ferry_all_gather(send, recv, count, type.dtype, comm, options);
    case ALL_TO_ALL:
        return ferry_all_to_all(send, recv, count, type.dtype, comm, options);
    case GATHER:
        return ferry_gather(send, recv, count, type.dtype, call->peer, comm, options);
    case SCATTER:
        return ferry_scatter(send, recv, count, type.dtype, call->peer, comm, options);
    case SEND:
        return ferry_send(send, count, type.dtype, call->peer, comm, options);
    default:
        return ferry_recv(recv, count, type.dtype, call->peer, comm, options);
    }
}

/* NCCL drops an empty call where it is made, so programs make one on some ranks only. */
static ncclResult_t attempt(const struct call *call) {
    ncclComm_t comm = call->comm;
    struct reduction reduction = {0};
    NCCL_TRY(nccl_check_comm(call->name, comm));
    ncclResult_t checked = check(call, &reduction);
    if (checked != ncclSuccess && call->count && !is_message(call))
        ferry_comm_refuse(comm->ferry, nccl_thread_error());
    if (checked != ncclSuccess || !call->count)
        return checked;
    atomic_store_explicit(&comm->latest_thread, pthread_self(), memory_order_relaxed);
    ferry_options options = {sizeof options, comm->device, call->stream,
                             .timeout_ms = comm->timeout_ms,
                             .flags = is_message(call) ? FERRY_STREAM_MESSAGE : FERRY_JOINS_STREAM};
    if (reduction.op == FERRY_PREMUL_SUM)
        options.scalar = reduction.on_device ? reduction.on_device : &reduction.immediate;
    if (reduction.on_device)
        options.flags |= FERRY_SCALAR_ON_DEVICE;
    nccl_comm_retain(comm);
    ncclResult_t result = nccl_result_of(call->name, make(call, reduction.op, &options));
    nccl_comm_release(comm);
    return result;
}

#define RUN(kind, send, recv, ...)                                                                 \
    nccl_group_note(                                                                               \
        attempt(&(struct call){__func__, kind, send, recv, count, type, comm, __VA_ARGS__}))

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return RUN(SEND, send, NULL, stream, .peer = peer);
}

ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return RUN(RECV, NULL, recv, stream, .peer = peer);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return RUN(BROADCAST, buffer, buffer, stream, .peer = root);
}

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return RUN(ALL_REDUCE, send, recv, stream, .op = op);
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return RUN(REDUCE, send, recv, stream, .op = op, .peer = root);
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return RUN(REDUCE_SCATTER, send, recv, stream, .op = op);
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    return RUN(BROADCAST, send, recv, stream, .peer = root);
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return RUN(ALL_GATHER, send, recv, .stream = stream);
}

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
    return RUN(ALL_TO_ALL, send, recv, .stream = stream);
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return RUN(GATHER, send, recv, stream, .peer = root);
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
    return RUN(SCATTER, send, recv, stream, .peer = root);
}

/* ---- With a config, whose tuning is ignored ---- */

ncclResult_t ncclAllReduceConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config) {
    return RUN(ALL_REDUCE, send, recv, stream, .op = op, .config = config);
}

ncclResult_t ncclReduceConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config) {
    return RUN(REDUCE, send, recv, stream, .op = op, .peer = root, .config = config);
}

ncclResult_t ncclReduceScatterConfig(const void *send, void *recv, size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const ncclCollConfig_t *config) {
    return RUN(REDUCE_SCATTER, send, recv, stream, .op = op, .config = config);
}

ncclResult_t ncclBroadcastConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config) {
    return RUN(BROADCAST, send, recv, stream, .peer = root, .config = config);
}

ncclResult_t ncclAllGatherConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                                 ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t *config) {
    return RUN(ALL_GATHER, send, recv, stream, .config = config);
}

ncclResult_t ncclAlltoAllConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                                ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t *config) {
    return RUN(ALL_TO_ALL, send, recv, stream, .config = config);
}

ncclResult_t ncclGatherConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, cudaStream_t stream,
                              const ncclCollConfig_t *config) {
    return RUN(GATHER, send, recv, stream, .peer = root, .config = config);
}

ncclResult_t ncclScatterConfig(const void *send, void *recv, size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, cudaStream_t stream,
                               const ncclCollConfig_t *config) {
    return RUN(SCATTER, send, recv, stream, .peer = root, .config = config);
}
