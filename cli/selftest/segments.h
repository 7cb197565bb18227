/* A virtual range over several physical blocks, as PyTorch's expandable segments are. */
#pragma once

#include "device/card_kind.h"
#include "device/device.h"

#define SEGMENT_BYTES (20 * MIB)
enum { SEGMENT_COUNT = 13 };

struct segments {
    const struct segment_ops *ops;
    int index;
    ferry_device *bare; /* stands for the framework, whose context the range is in */
    char *base;
    union {
        void *ze;
        unsigned long long cuda;
    } blocks[SEGMENT_COUNT];
};

/* With a NULL `kind`, in host memory. The range has no blocks yet. */
ferry_result segments_reserve(struct segments *segments, const struct card_kind *kind, int index);
ferry_result segments_map(struct segments *segments);
ferry_result segments_unmap(struct segments *segments);
ferry_result segments_free(struct segments *segments);
