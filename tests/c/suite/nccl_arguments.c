/* What the NCCL layer refuses, and what it accepts without doing anything. */
#include "nccl.h"

#define BAD(call, words) GIVES(call, ncclInvalidArgument, words)

CASE(nccl_bad_arguments_of_calls, NCCL_CASE) {
    ncclComm_t nccl = nccl_open(), other = nccl_open();
    struct buffer buffer = buffer_with_pattern(8, 0);
    uint32_t *at = buffer.at, scalar = 2;
    ncclRedOp_t op;
    BAD(ncclAllReduce(at, at, 8, ncclUint32, ncclSum, NULL, stream),
        "ncclAllReduce: the communicator is NULL");
    BAD(ncclAllReduce(at, at, 8, ncclUint32, ncclSum, (ncclComm_t)(uint64_t[64]){0}, stream),
        "NVIDIA's NCCL");
    BAD(ncclAllReduce(at, at, 8, ncclNumTypes, ncclSum, nccl, stream), "the type is 12");
    BAD(ncclAllReduce(at, at, 0, (ncclDataType_t)-1, ncclSum, nccl, stream), "the type is -1");
    BAD(ncclAllReduce(at, at, 8, ncclUint32, ncclMaxRedOp, nccl, stream), "was not created");
    BAD(ncclAllReduce(NULL, at, 8, ncclUint32, ncclSum, nccl, stream), "send is NULL");
    BAD(ncclAllGather(at, (char *)at + 1, SIZE_MAX / 2, ncclUint32, nccl, stream), "overflows");
    BAD(ncclBcast(at, 8, ncclUint32, size, nccl, stream), "root is");
    BAD(ncclRecv(at, 8, ncclUint32, -1, nccl, stream), "the peer is -1");
    BAD(ncclSend(at, 8, ncclUint32, size, nccl, stream), "peer is");
    BAD(ncclAlltoAllConfig(at, at, 1, ncclUint8, nccl, stream, &(ncclCollConfig_t){0}),
        "INITIALIZER");

    BAD(ncclRedOpCreatePreMulSum(&op, NULL, ncclUint32, ncclScalarDevice, nccl), "scalar is NULL");
    BAD(ncclRedOpCreatePreMulSum(&op, &scalar, ncclUint32, 2, nccl), "residence");
    NCCL(ncclRedOpCreatePreMulSum(&op, &scalar, ncclUint32, ncclScalarHostImmediate, nccl));
    BAD(ncclAllReduce(at, at, 8, ncclInt32, op, nccl, stream), "another type");
    BAD(ncclAllReduce(at, at, 8, ncclUint32, op, other, stream),
        "not created for this communicator");
    NCCL(ncclRedOpDestroy(op, nccl));
    BAD(ncclRedOpDestroy(op, nccl), "has been destroyed");
    BAD(ncclRedOpDestroy(ncclSum, nccl), "was not created");

    GIVES(ncclGroupEnd(), ncclInvalidUsage, "no open group");
    NCCL(ncclGroupStart());
    NCCL(ncclRecv(at, 8, ncclUint32, PREVIOUS, nccl, stream));
    NCCL(ncclAllReduce(at, at, 8, ncclUint32, ncclSum, nccl, stream));
    BAD(ncclSend(NULL, 8, ncclUint32, NEXT, nccl, stream), "send is NULL");
    BAD(ncclGroupEnd(), "send is NULL"); /* and the other two never start */

    NCCL(ncclAllReduce(at, at, 8, ncclUint32, ncclSum, nccl, stream));
    expect_sum(buffer, 0);
    nccl_close(nccl);
    nccl_close(other);
}

CASE(nccl_a_call_that_one_rank_skips_is_not_paired_with_its_next,
     NCCL_CASE | NEEDS_PEERS | MEETS_AN_ERROR | OWN_PROCESS) {
    ncclComm_t nccl = nccl_open();
    struct buffer buffer = buffer_with_pattern(8, 0);
    if (IS_LAST)
        BAD(ncclAllReduce(buffer.at, buffer.at, 8, ncclNumTypes, ncclSum, nccl, stream), "type");
    ncclAllReduce(buffer.at, buffer.at, 8, ncclUint32, ncclSum, nccl, stream);
    GIVES(nccl_await_change(nccl, ncclSuccess), ncclInvalidUsage,
          getenv("SUITE_HOSTS") ? "was refused on rank" : "the type is 12");
    NCCL(ncclCommAbort(nccl));
    buffer_free(buffer);
}

CASE(nccl_bad_arguments_of_communicators, NCCL_CASE) {
    ncclUniqueId id = nccl_shared_id();
    ncclComm_t nccl = (ncclComm_t)&id, child = nccl;
    BAD(ncclGetUniqueId(NULL), "NULL");
    BAD(ncclGetVersion(NULL), "NULL");
    BAD(ncclCommInitRank(NULL, size, id, rank), "NULL");
    BAD(ncclCommInitRank(&nccl, size, id, size), "rank is");
    CHECK(!nccl);
    BAD(ncclCommInitRank(&nccl, 0, id, 0), "size is 0");
    BAD(ncclCommInitRank(&nccl, size, (ncclUniqueId){{0}}, rank), "id ");
    BAD(ncclCommInitRankConfig(&nccl, size, id, rank, &(ncclConfig_t){.size = 8}), "INITIALIZER");
    BAD(ncclCommInitRankConfig(&nccl, size, id, rank, SIZED(ncclConfig_t, .blocking = 2)),
        "blocking is 2");
    BAD(ncclCommInitRankScalable(&nccl, size, rank, 0, &id, NULL), "ids");
    BAD(ncclCommInitAll(&nccl, 0, NULL), "at least one");

    ncclUniqueId own;
    NCCL(ncclGetUniqueId(&own));
    NCCL(ncclGroupStart());
    NCCL(ncclCommInitRank(&nccl, 2, own, 0));
    BAD(ncclCommInitRank(&child, 2, own, 2), "rank is 2");
    BAD(ncclGroupEnd(), "aborted"); /* which does not wait for rank 1 */
    CHECK(!nccl && !child);

    NCCL(ncclCommInitRank(&nccl, size, id, rank));
    BAD(ncclCommSplit(nccl, -2, 0, &child, NULL), "color is -2");
    CHECK(!child);
    BAD(ncclCommSplit(nccl, 0, 0, NULL, NULL), "NULL");
    BAD(ncclCommShrink(nccl, &rank, 1, &child, NULL, NCCL_SHRINK_ABORT), "is excluded");
    BAD(ncclCommShrink(nccl, NULL, 0, &child, NULL, 2), "flags");
    BAD(ncclCommCount(nccl, NULL), "NULL");
    BAD(ncclCommGetAsyncError(NULL, &(ncclResult_t){0}), "NULL");
    NCCL(ncclCommSplit(nccl, 0, 0, &child, NULL));
    nccl_close(child);
    nccl_close(nccl);
    NCCL(ncclCommFinalize(NULL));
    NCCL(ncclCommDestroy(NULL));
}

CASE(nccl_hints_are_accepted_and_the_rest_is_refused, NCCL_CASE) {
    ncclComm_t nccl = nccl_open(), child;
    void *handle = &child;
    ncclWindow_t window = handle;
    int version = 0;
    NCCL(ncclGetVersion(&version));
    NCCL(ncclCommRegister(nccl, &version, sizeof version, &handle));
    NCCL(ncclCommWindowRegister(nccl, &version, sizeof version, &window, 1));
    CHECK(version == 22809 && !handle && !window);
    NCCL(ncclCommDeregister(nccl, handle));
    NCCL(ncclCommWindowDeregister(nccl, window));
    NCCL(ncclCommSuspend(nccl, NCCL_SUSPEND_MEM));
    NCCL(ncclCommResume(nccl));
    NCCL(ncclSetEncryption(SIZED(ncclEncryptionConfig_t, NCCL_ENCRYPTION_MODE_NONE)));

#define REFUSED(call, words) GIVES(call, ncclInvalidUsage, words)
    REFUSED(ncclSetEncryption(SIZED(ncclEncryptionConfig_t, NCCL_ENCRYPTION_MODE_PSK)),
            "FERRY_JOB_TOKEN");
    REFUSED(ncclDevCommCreate(nccl, NULL, NULL), "ncclDevCommCreate: not supported");
    REFUSED(ncclWinGetUserPtr(nccl, window, &handle), "host memory");
    REFUSED(ncclSignal(0, 0, 0, 0, nccl, stream), "host memory");
    REFUSED(ncclCommGrow(nccl, size + 1, NULL, -1, &child, NULL), "cannot grow");
    NCCL(ncclGroupStart());
    REFUSED(ncclGroupSimulateEnd(NULL), "no estimates");
    REFUSED(ncclGroupEnd(), "no open group");
    REFUSED(ncclGatherConfig(NULL, NULL, 0, ncclInt8, 0, nccl, stream,
                             SIZED(ncclCollConfig_t, .launchCompletionEvent = (void *)&child)),
            "launchCompletionEvent");
    for (ncclResult_t result = ncclUnhandledCudaError; result < ncclNumResults; result++)
        CHECK(!strstr(ncclGetErrorString(result), "Ferry") == (result == ncclInProgress));
    CHECK(strstr(ncclGetErrorString(99), "unknown"));
    nccl_close(nccl);
}
