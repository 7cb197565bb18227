/* The one table of settings. They are read from the environment when a communicator is made. */
#pragma once

#include "base/numbers.h"
#include "ferry.h"

#define MIN_SLOT_BYTES (4 * KIB)
#define MAX_SLOT_BYTES (64 * MIB)
enum { MAX_THREADS = 16 };

enum setting {
    SETTING_TIMEOUT,
    SETTING_ORDER,
    SETTING_PATH,
    SETTING_THREADS,
    SETTING_SLOT_BYTES,
    SETTING_ISA,
    SETTING_JOB_TOKEN,
    SETTING_INTERFACE,
    SETTING_MEETING_PORT,
    SETTING_PORTS,
    SETTING_ENCRYPT,
    SETTING_ROUTE,
    SETTING_MAILBOX,
    SETTING_VERIFY,
    SETTING_TRACE,
    SETTING_BLOCKING,
    SETTING_ON_ERROR,
    SETTING_NCCL_VERSION,
    SETTING_REPLACE,
    SETTING_CACHE_DIR,
    SETTING_LIBNCCL,
    SETTING_CURE,
    SETTING_SNAPSHOT,
    SETTING_ISOLATE,
    SETTING_LOCAL_RANK,
    SETTING_WARNED,
    SETTING_COUNT,
};

/* Choices are numbered in the order of their row in the table. */
enum order_choice { ORDER_STREAM, ORDER_HOST };
enum path { PATH_AUTO, PATH_COPY, PATH_KERNEL, PATH_CHECKED, PATH_FENCED, PATH_STEPPED };
enum route { ROUTE_AUTO, ROUTE_IMPORT, ROUTE_BOUNCE, ROUTE_CALLER };
enum mailbox_way { MAILBOX_AUTO, MAILBOX_DMA_BUF, MAILBOX_MEMMAP };
enum libnccl_choice { LIBNCCL_AUTO, LIBNCCL_ON, LIBNCCL_OFF };
enum cure_choice { CURE_ON, CURE_OFF };
enum isa { ISA_AUTO, ISA_SCALAR, ISA_PORTABLE, ISA_AVX2, ISA_AVX512 };

struct settings {
    const char *text[SETTING_COUNT];
    uint64_t number[SETTING_COUNT];
};

/* A range's number has its first port in the upper half, and its last in the lower. */
enum { PORT_RANGE_SHIFT = 32, MIN_PORTS = 4 };

ferry_result setting_read(enum setting setting, uint64_t *number);
ferry_result settings_read(struct settings *settings);
const char *setting_name(enum setting setting);
const char *setting_choice(enum setting setting, int choice);

/* What `ferry env` may show of a setting. */
struct setting_view {
    const char *name, *fallback, *meaning;
    const char *value; /* NULL for a secret that is set */
    bool is_set;
    bool is_valid; /* if false, the thread's message says why */
};

struct setting_view setting_view(enum setting setting);
