#include "operators.h"

#include <stdlib.h>
#include <string.h>

const struct type nccl_types[ncclNumTypes] = {
    [ncclInt8] = {FERRY_INT8, 1, true},
    [ncclUint8] = {FERRY_UINT8, 1, true},
    [ncclInt32] = {FERRY_INT32, 4, true},
    [ncclUint32] = {FERRY_UINT32, 4, true},
    [ncclInt64] = {FERRY_INT64, 8, true},
    [ncclUint64] = {FERRY_UINT64, 8, true},
    [ncclFloat16] = {FERRY_FLOAT16, 2, false},
    [ncclFloat32] = {FERRY_FLOAT32, 4, false},
    [ncclFloat64] = {FERRY_FLOAT64, 8, false},
    [ncclBfloat16] = {FERRY_BFLOAT16, 2, false},
    [ncclFloat8e4m3] = {FERRY_FLOAT8_E4M3FN, 1, false},
    [ncclFloat8e5m2] = {FERRY_FLOAT8_E5M2, 1, false},
};

struct premul_sum {
    ncclRedOp_t handle;
    ncclDataType_t type;
    struct reduction reduction;
};

ncclResult_t nccl_check_type(const char *name, ncclDataType_t type) {
    if ((unsigned)type >= ncclNumTypes)
        return nccl_fail(name, ncclInvalidArgument, "the type is %d, which is no ncclDataType_t",
                         (int)type);
    return ncclSuccess;
}

/* Copies the operator, and removes it if asked to. */
static ncclResult_t look_up(const char *name, ncclComm_t comm, ncclRedOp_t op, bool removes,
                            struct premul_sum *found) {
    pthread_mutex_lock(&comm->operators_lock);
    int at = comm->operator_count - 1;
    while (at >= 0 && comm->operators[at].handle != op)
        at--;
    if (at >= 0)
        *found = comm->operators[at];
    if (at >= 0 && removes)
        comm->operators[at] = comm->operators[--comm->operator_count];
    pthread_mutex_unlock(&comm->operators_lock);
    if (at >= 0)
        return ncclSuccess;
    return nccl_fail(name, ncclInvalidArgument,
                     "operator %d was not created for this communicator, or has been destroyed",
                     (int)op);
}

ncclResult_t nccl_find_reduction(const char *name, ncclComm_t comm, ncclRedOp_t op,
                                 ncclDataType_t type, struct reduction *found) {
    static const ferry_op built_in[ncclNumOps] = {[ncclSum] = FERRY_SUM,
                                                  [ncclProd] = FERRY_PROD,
                                                  [ncclMax] = FERRY_MAX,
                                                  [ncclMin] = FERRY_MIN,
                                                  [ncclAvg] = FERRY_AVG};
    if ((unsigned)op < ncclNumOps) {
        found->op =
            op == ncclAvg && nccl_types[type].is_integer ? FERRY_WRAPPING_AVG : built_in[op];
        return ncclSuccess;
    }
    struct premul_sum created = {0};
    NCCL_TRY(look_up(name, comm, op, false, &created));
    if (created.type != type)
        return nccl_fail(name, ncclInvalidArgument, "operator %d was created for another type",
                         (int)op);
    *found = created.reduction;
    return ncclSuccess;
}

/* Handles count across communicators, so that one which is used on the wrong one is caught. */
static ncclRedOp_t next_handle(void) {
    static atomic_uint created;
    return (ncclRedOp_t)(ncclNumOps + atomic_fetch_add(&created, 1) % (ncclMaxRedOp - ncclNumOps));
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
    NCCL_TRY(nccl_check_comm(__func__, comm));
    NCCL_TRY(nccl_check_type(__func__, type));
    if (!op || !scalar)
        return nccl_fail(__func__, ncclInvalidArgument, "%s is NULL", op ? "the scalar" : "op");
    struct premul_sum created = {next_handle(), type, {.op = FERRY_PREMUL_SUM}};
    if (residence == ncclScalarDevice)
        created.reduction.on_device = scalar;
    else if (residence == ncclScalarHostImmediate)
        memcpy(&created.reduction.immediate, scalar, nccl_types[type].bytes);
    else
        return nccl_fail(__func__, ncclInvalidArgument, "the residence is %d", (int)residence);
    pthread_mutex_lock(&comm->operators_lock);
    struct premul_sum *grown =
        reallocarray(comm->operators, (size_t)comm->operator_count + 1, sizeof created);
    if (grown) {
        comm->operators = grown;
        grown[comm->operator_count++] = created;
        *op = created.handle;
    }
    pthread_mutex_unlock(&comm->operators_lock);
    return grown ? ncclSuccess : nccl_fail(__func__, ncclSystemError, "out of memory");
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
    NCCL_TRY(nccl_check_comm(__func__, comm));
    return look_up(__func__, comm, op, true, &(struct premul_sum){0});
}
