/* NCCL's types and operators in Ferry's terms, and the operators that a program creates. */
#pragma once

#include "comm.h"

struct type {
    ferry_dtype dtype;
    uint8_t bytes;
    bool is_integer;
};

extern const struct type nccl_types[ncclNumTypes];

struct reduction {
    ferry_op op;
    /* The scalar of FERRY_PREMUL_SUM is one of these two. */
    const void *on_device;
    uint64_t immediate;
};

ncclResult_t nccl_check_type(const char *name, ncclDataType_t type);
ncclResult_t nccl_find_reduction(const char *name, ncclComm_t comm, ncclRedOp_t op,
                                 ncclDataType_t type, struct reduction *found);
