#include "plan/kernel.h"

#include "plan/chunk.h"

#include <string.h>

_Static_assert((int)KERNEL_SUM == FERRY_SUM && (int)KERNEL_PROD == FERRY_PROD &&
                   (int)KERNEL_MIN == FERRY_MIN && (int)KERNEL_MAX == FERRY_MAX &&
                   (int)KERNEL_AVG == FERRY_AVG && (int)KERNEL_PREMUL_SUM == FERRY_PREMUL_SUM &&
                   (int)KERNEL_BAND == FERRY_BAND && (int)KERNEL_BOR == FERRY_BOR &&
                   (int)KERNEL_BXOR == FERRY_BXOR && (int)KERNEL_WRAPPING_AVG == FERRY_WRAPPING_AVG,
               "the kernel's operators must have ferry_op's values");
_Static_assert(sizeof(struct kernel_messages) <= 2048, "Arc takes 2 KiB of parameters");

/* These were measured on an H200, with ranks as threads. */

/* Above this, the copy engines are faster, and they leave the GPU's cores to the model. */
#define MAX_EAGER_BYTES (64 * MIB)
/* Above what a rank would then fetch, sharding is worth a second trip to the host. */
#define MAX_DIRECT_BYTES (48 * KIB)
/* Up to what a rank fetches in a step, reading too early wastes less than waiting for flags. */
#define MAX_EARLY_BYTES (64 * KIB)
enum { EARLY_READS = 4 };
/* A fence delays the first tiles, so it pays only where tags would cost more. A reduction's tags
 * are grouped, and cost little. */
#define MAX_CHECKED_BYTES (256 * KIB)
#define MAX_CHECKED_REDUCTION_BYTES (8 * MIB)
/* Only one direction of the link works in the first and last step, so an op with fewer steps than
 * this takes slices of half the largest size. */
enum { MANY_STEPS = 16 };

/* Where ops are stepped, one launch serves only up to this. Only an Arc card can settle it. */
#define MAX_UNSTEPPED_BYTES (64 * KIB)

/* ---- Channels ---- */

/* With more ranks, each block has more data on the link. A mailbox is at most about as large as one
 * slot of the copy path. */
int kernel_blocks_for(const struct topology *topology, size_t slot_bytes) {
    if (topology->hosts > 1 || topology->size > KERNEL_MAX_RANKS)
        return 0;
    int most = CLAMP(2 * KERNEL_MAX_BLOCKS / topology->size, 16, KERNEL_MAX_BLOCKS);
    return CLAMP((int)(slot_bytes / (256 * KIB)), 2, most);
}

/* An exchange with all ranks takes no more blocks than a collective may. More would be faster, but
 * a small card must hold the waiting receives of several communicators, and still run a send. */
int kernel_pair_blocks(int blocks, int size) {
    return MIN(MIN(KERNEL_MAX_BLOCKS / (2 * size), KERNEL_MAX_PAIR_BLOCKS), blocks);
}

size_t kernel_mailbox_bytes(int blocks) {
    return sizeof(struct kernel_mailbox) +
           (size_t)blocks * 2 * KERNEL_DEPTH * sizeof(struct kernel_slot);
}

size_t kernel_pair_bytes(int blocks, int size) {
    return sizeof(struct kernel_pair) + (size_t)kernel_pair_blocks(blocks, size) *
                                            KERNEL_PAIR_DEPTH * sizeof(struct kernel_slot);
}

uint64_t kernel_max_block_bytes(const struct limits *limits) {
    uint64_t steps = ((uint64_t)1 << KERNEL_STEP_BITS) - KERNEL_DEPTH;
    return steps * (uint64_t)limits->kernel_blocks * (KERNEL_SLOT_BYTES / KERNEL_MAX_RANKS);
}

/* ---- Choices ---- */

/* Returns the size of the op's largest buffer on any rank. */
static uint64_t whole_bytes(const struct plan *plan) {
    enum kind kind = plan->descriptor.kind;
    bool has_one_block = kind == KIND_ALL_REDUCE || kind == KIND_REDUCE || kind == KIND_BROADCAST;
    return plan->descriptor.bytes * (has_one_block ? 1 : (uint64_t)plan->size);
}

/* The ranks of an all-to-all would not agree on the number of launches. Channels with few blocks
 * step sooner, which lets tests get there with little data. */
static bool is_stepped(const struct plan *plan) {
    return plan->limits->steps_large_ops && !plan->limits->verifies &&
           plan->descriptor.kind != KIND_ALL_TO_ALL &&
           whole_bytes(plan) >
               MIN(MAX_UNSTEPPED_BYTES, (size_t)plan->limits->kernel_blocks * 4 * KIB);
}

/* The ranks of an all-to-all do not know each other's lengths, so they cannot go by its size. A
 * reduce-scatter on the copy path also sends each rank's own block up, and so is always slower.
 * So are ranks in one process, which share its progress thread. Verifying sees more on the copy
 * path, which also reads the device's copies back. */
bool kernel_is_faster(const struct plan *plan, bool ranks_share_a_process) {
    const struct descriptor *call = &plan->descriptor;
    if (plan->limits->verifies || is_stepped(plan))
        return false;
    if (call->kind == KIND_ALL_TO_ALL)
        return !plan->limits->steps_large_ops;
    return call->kind == KIND_REDUCE_SCATTER || ranks_share_a_process
               ? call->bytes <= kernel_max_block_bytes(plan->limits)
               : whole_bytes(plan) <= MAX_EAGER_BYTES;
}

static unsigned choose_protocol(const struct plan *plan) {
    const struct limits *limits = plan->limits;
    enum kind kind = plan->descriptor.kind;
    uint64_t most_checked = kind_reduces(kind) ? MAX_CHECKED_REDUCTION_BYTES : MAX_CHECKED_BYTES;
    bool is_long = kind != KIND_ALL_TO_ALL && whole_bytes(plan) > most_checked;
    bool is_fenced = limits->steps_large_ops
                         ? is_stepped(plan)
                         : limits->path == PATH_FENCED || (limits->path != PATH_CHECKED && is_long);
    bool is_sharded = kind_reduces(kind) && !kind_splits(kind) && plan->size > 2 &&
                      plan->descriptor.bytes * (uint64_t)(plan->size - 1) > MAX_DIRECT_BYTES;
    return (is_fenced && !limits->verifies ? KERNEL_IS_FENCED : 0) |
           (is_sharded ? KERNEL_IS_SHARDED : 0) |
           (is_sharded || kind_splits(kind) ? KERNEL_SPLITS : 0) |
           (kind_reduces(kind) ? KERNEL_REDUCES : 0);
}

/* Returns the shortest slice from `least` to `most` of which `count` cover the bytes. */
static uint8_t shift_to_cover(uint64_t bytes, uint64_t count, int least, int most) {
    int shift = MIN(least, most);
    while (shift < most && count << shift < bytes)
        shift++;
    return (uint8_t)shift;
}

static int largest_shift(int slices_in_a_slot) {
    return 31 - __builtin_clz((unsigned)(KERNEL_SLOT_BYTES / slices_in_a_slot));
}

/* `slices` of each block go in one step of all of the launch's blocks. */
static uint8_t choose_slice_shift(const struct plan *plan, unsigned protocol, uint64_t slices) {
    uint64_t bytes = plan->descriptor.bytes;
    int most = largest_shift(protocol & (KERNEL_SPLITS | KERNEL_REDUCES) ? plan->size : 1);
    if (is_stepped(plan))
        return shift_to_cover(bytes, slices, 11, most);
    if (plan->descriptor.kind == KIND_ALL_TO_ALL || bytes >= slices * MANY_STEPS << most)
        return (uint8_t)most;
    return shift_to_cover(bytes, slices, plan->size > 2 ? 12 : 11,
                          protocol & KERNEL_IS_SHARDED ? most : most - 1);
}

/* Only a reduction's reads go to the block's scratch, so only they may come before the keys. On
 * Arc, where ops are stepped, only a few lanes may poll. */
static void choose_reads(const struct plan *plan, struct kernel_collective *launch) {
    if (!(launch->flags & KERNEL_REDUCES) || launch->flags & KERNEL_IS_FENCED)
        return;
    uint64_t from_each = plan->descriptor.bytes / (launch->tile_stride >> launch->slice_shift);
    if (launch->tiles <= launch->blocks && from_each * (launch->size - 1U) <= MAX_EARLY_BYTES)
        launch->early_reads = plan->limits->steps_large_ops ? 0 : EARLY_READS;
    else
        launch->groups_tags = true;
}

/* ---- Parameters ---- */

static uint64_t digest_of(const uint64_t *words, size_t count) {
    uint64_t digest = 1;
    for (size_t i = 0; i < count; i++)
        digest = kernel_mix(digest + words[i]);
    return digest;
}

/* Plain bytes match any type, and so does an empty exchange. */
static uint64_t key_of(uint64_t digest, ferry_dtype dtype, bool has_data) {
    uint64_t type = has_data && dtype != FERRY_UINT8 ? (uint64_t)dtype + 1 : 0;
    return type << KERNEL_KEY_TYPE_SHIFT | (digest & KERNEL_DIGEST_MASK);
}

/* Two ranks' keys for each other cover the call, its protocol and the lengths between the two. */
static void set_keys(const struct plan *plan, struct kernel_collective *launch) {
    const struct descriptor *call = &plan->descriptor;
    uint64_t arithmetic = kind_reduces(call->kind) ? call->dtype * OP_COUNT + call->op : 0;
    const uint64_t words[] = {
        (uint64_t)plan->sequence, call->kind == KIND_ALL_TO_ALL ? 0 : call->bytes,
        (uint64_t)call->refusals << 32 | arithmetic << 16 | (uint64_t)call->root << 4 | call->kind,
        (uint64_t)launch->last_step << 32 | (uint64_t)launch->groups_tags << 16 |
            (uint64_t)launch->slice_shift << 8 | launch->flags};
    uint64_t common = digest_of(words, COUNT_OF(words));
    for (int peer = 0; peer < plan->size; peer++) {
        uint64_t to = plan->blocks.to[peer], from = plan->blocks.from[peer];
        const uint64_t pair[] = {common, peer < plan->rank ? to : from,
                                 peer < plan->rank ? from : to};
        launch->peers[peer].key = key_of(digest_of(pair, COUNT_OF(pair)), call->dtype, to || from);
    }
}

static enum kernel_type type_of(ferry_dtype dtype) {
    static const enum kernel_type floats[DTYPE_COUNT] = {
        [FERRY_FLOAT8_E4M3FN] = KERNEL_E4M3FN, [FERRY_FLOAT8_E5M2] = KERNEL_E5M2,
        [FERRY_FLOAT16] = KERNEL_FLOAT16,      [FERRY_BFLOAT16] = KERNEL_BFLOAT16,
        [FERRY_FLOAT32] = KERNEL_FLOAT32,      [FERRY_FLOAT64] = KERNEL_FLOAT64};
    return dtype_is_float(dtype)            ? floats[dtype]
           : dtype_is_signed_integer(dtype) ? KERNEL_SIGNED
           : dtype == FERRY_BOOL            ? KERNEL_BOOL
                                            : KERNEL_UNSIGNED;
}

static void set_arithmetic(const struct descriptor *call, struct kernel_collective *launch) {
    launch->type = type_of(call->dtype);
    launch->element_shift = (uint8_t)__builtin_ctzl(dtype_size(call->dtype));
    launch->op = call->op;
    launch->factor = call->factor.whole;
    if (dtype_is_float(call->dtype) && call->dtype != FERRY_FLOAT64) {
        launch->factor = 0;
        memcpy(&launch->factor, &(float){(float)call->factor.real}, sizeof(float));
    }
}

/* Every block needs a partner on each rank. The ranks of an all-to-all do not know how many blocks
 * the others need, so they launch all. */
static uint64_t tiles_for(const struct plan *plan, const struct kernel_collective *launch,
                          uint64_t bytes) {
    uint64_t least = plan->descriptor.kind == KIND_ALL_TO_ALL ? launch->blocks : 1;
    return MAX(divide_up(bytes, launch->tile_stride), least);
}

/* A sharded op's tile has a slice for each rank, so it runs as a reduce-scatter and a gather. */
static void shard(const struct plan *plan, const char *send, const char *recv,
                  struct kernel_collective *launch) {
    for (int peer = 0; peer < plan->size; peer++) {
        size_t offset = (size_t)peer << launch->slice_shift;
        struct kernel_peer *part = &launch->peers[peer];
        part->send = (uintptr_t)send + offset;
        part->send_bytes = window_bytes(plan->descriptor.bytes, offset, SIZE_MAX);
        part->recv = (uintptr_t)recv + offset;
        part->recv_bytes = plan->blocks.from[peer] ? part->send_bytes : 0;
    }
    launch->reduced_bytes = launch->peers[plan->rank].send_bytes;
}

static void set_blocks(const struct plan *plan, const char *const *send, char *const *recv,
                       struct kernel_collective *launch) {
    const struct descriptor *call = &plan->descriptor;
    int rank = plan->rank;
    launch->common_peer = (uint16_t)((rank + 1) % plan->size);
    for (int peer = 0; peer < plan->size; peer++) {
        uint64_t to = plan->blocks.to[peer], from = plan->blocks.from[peer];
        uint64_t tiles =
            call->kind == KIND_ALL_TO_ALL ? tiles_for(plan, launch, MAX(to, from)) : UINT64_MAX;
        launch->peers[peer] = (struct kernel_peer){
            (uintptr_t)send[peer], to, (uintptr_t)recv[peer], from, launch->peers[peer].key, tiles};
        if (to && peer != rank)
            launch->common_peer = (uint16_t)peer;
    }
    launch->reduced_bytes = kind_reduces(call->kind) ? plan->blocks.from[rank] : 0;
    if (launch->flags & KERNEL_IS_SHARDED)
        shard(plan, send[rank], recv[rank], launch);
    bool keeps_own =
        !kind_reduces(call->kind) && plan->blocks.from[rank] && send[rank] != recv[rank];
    launch->flags |=
        (keeps_own ? KERNEL_KEEPS_OWN : 0) | (plan->overlapping_outputs ? KERNEL_OVERLAPS : 0) |
        (call->has_blocks ? KERNEL_HAS_BLOCKS : 0) | (plan->sequence ? 0 : KERNEL_IS_REPLAY);
}

uint32_t kernel_last_step(const struct kernel_collective *launch) {
    return (uint32_t)divide_up(launch->tiles, launch->blocks) +
           !!(launch->flags & KERNEL_IS_SHARDED);
}

int kernel_plan_collective(const struct plan *plan, const char *const *send, char *const *recv,
                           struct kernel_collective *launch) {
    const struct descriptor *call = &plan->descriptor;
    unsigned protocol = choose_protocol(plan);
    uint64_t blocks = (uint64_t)plan->limits->kernel_blocks;
    uint64_t slices = protocol & KERNEL_IS_SHARDED ? (uint64_t)plan->size : 1;
    *launch = (struct kernel_collective){.rank = (uint8_t)plan->rank,
                                         .size = (uint8_t)plan->size,
                                         .blocks = (uint8_t)blocks,
                                         .flags = (uint8_t)protocol,
                                         .slice_shift =
                                             choose_slice_shift(plan, protocol, slices * blocks)};
    launch->tile_stride = (uint32_t)slices << launch->slice_shift;
    launch->tiles = tiles_for(plan, launch, call->bytes);
    choose_reads(plan, launch);
    if (is_stepped(plan))
        launch->last_step = kernel_last_step(launch);
    set_keys(plan, launch);
    set_blocks(plan, send, recv, launch);
    if (kind_reduces(call->kind))
        set_arithmetic(call, launch);
    return (int)MIN(launch->tiles, blocks);
}

void kernel_plan_message(const struct plan *plan, const void *buffer,
                         struct kernel_message *message) {
    const struct descriptor *call = &plan->descriptor;
    const uint64_t words[] = {call->bytes, (uint32_t)plan->tag};
    int blocks = kernel_pair_blocks(plan->limits->kernel_blocks, plan->size);
    *message = (struct kernel_message){
        (uintptr_t)buffer, call->bytes,
        key_of(digest_of(words, COUNT_OF(words)), call->dtype, call->bytes != 0),
        .slice_shift = shift_to_cover(call->bytes, (uint64_t)blocks, 11, largest_shift(1))};
}

/* ---- The algorithm of eager launches ---- */

static bool kernel_supports(const struct plan *plan, uint64_t longest) {
    (void)longest;
    return plan->descriptor.by_kernel;
}

/* The kernel moves the data by itself. The hosts still compare headers beside it, as they can name
 * a mismatch, also one with a rank that has taken the copy path. */
const struct algorithm kernel_algorithm = {ALL_COLLECTIVES, kernel_supports,
                                           .open = open_collective};
