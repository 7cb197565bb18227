/* The public collectives. Each describes its arguments, and one routine checks and starts them. */
#include "api/call.h"
#include "reduce/reduce.h"

#include <math.h>
#include <string.h>

/* One side's memory: a single block, blocks back to back, or a list of blocks. */
struct buffers {
    const void *base;
    const void *const *list;
    bool has_blocks;
};

#define ONE(pointer)                                                                               \
    { .base = (pointer) }
#define PACKED(pointer)                                                                            \
    { .base = (pointer), .has_blocks = true }
#define LISTED(pointers)                                                                           \
    { .list = (const void *const *)(pointers), .has_blocks = true }

struct arguments {
    enum kind kind;
    struct buffers send, recv;
    ferry_dtype dtype;
    ferry_op op;
    int root;
    size_t count;
    enum { EVEN, UNEVEN, PAIRWISE } form;
    const size_t *counts;      /* unless it is EVEN */
    const size_t *recv_counts; /* if it is PAIRWISE */
};

static ferry_result take_factor(const struct call *call, ferry_dtype dtype, struct op *op) {
    const ferry_options *options = call->options;
    const double *factor = options->factor;
    if (factor && options->scalar)
        return refuse(call, "%s are both given", "options->factor and options->scalar");
    if (options->scalar && options->flags & FERRY_SCALAR_ON_DEVICE && options->device) {
        op->scalar = options->scalar;
        return call_check_buffer(call, "options->scalar", op->scalar, call->element_bytes);
    }
    if (!factor && !options->scalar)
        return refuse(call, "%s is NULL, but premul_sum needs it", "options->factor");
    if (factor && !dtype_is_float(dtype) && !(fabs(*factor) < 0x1p63 && *factor == trunc(*factor)))
        return refuse(call, "options->factor is %g, but %s needs a whole number", *factor,
                      dtype_name(dtype));
    op->plan.descriptor.factor =
        factor ? factor_of_number(dtype, *factor) : factor_of_element(dtype, options->scalar);
    return FERRY_OK;
}

static ferry_result describe(const struct call *call, const struct arguments *given,
                             struct op *op) {
    if (kind_starts_at_root(given->kind) || kind_ends_at_root(given->kind))
        TRY(call_check_rank(call, "root", given->root));
    if (given->kind == KIND_BARRIER && call->is_captured)
        return fail(FERRY_UNSUPPORTED, "ferry_barrier: a barrier cannot be captured in a graph, as "
                                       "it is the host that waits; move it out of the graph");
    if ((unsigned)given->op >= OP_COUNT)
        return refuse(call, "op is %d, which is no ferry_op", (int)given->op);
    if (kind_reduces(given->kind) && !dtype_has_op(given->dtype, given->op))
        return refuse(call, "op is %s, which %s lacks", op_name(given->op),
                      dtype_name(given->dtype));
    /* An initializer would store some bits first, and stall on reading them back. */
    struct descriptor *descriptor = memset(&op->plan.descriptor, 0, sizeof *descriptor);
    bool on_device = call->options->device && given->kind != KIND_BARRIER;
    descriptor->kind = given->kind;
    descriptor->dtype = given->dtype;
    descriptor->op = given->op;
    descriptor->on_device = on_device;
    descriptor->root = given->root;
    return given->op == FERRY_PREMUL_SUM ? take_factor(call, given->dtype, op) : FERRY_OK;
}

static ferry_result check_counts(const struct call *call, const char *argument,
                                 const size_t *counts, uint64_t *lengths) {
    if (!counts)
        return refuse(call, "%s is NULL", argument);
    for (int rank = 0; rank < call->comm->arena.size; rank++)
        TRY(call_check_count(call, argument, counts[rank], &lengths[rank]));
    return FERRY_OK;
}

static ferry_result measure(const struct call *call, const struct arguments *given,
                            struct plan *plan) {
    if (given->form == PAIRWISE) {
        TRY(check_counts(call, "send_counts", given->counts, plan->blocks.to));
        TRY(check_counts(call, "recv_counts", given->recv_counts, plan->blocks.from));
        plan_leave_open(plan);
        return FERRY_OK;
    }
    uint64_t lengths[FERRY_MAX_RANKS];
    if (given->form == UNEVEN) {
        TRY(check_counts(call, "counts", given->counts, lengths));
    } else {
        TRY(call_check_count(call, "count", given->count, &lengths[0]));
        for (int rank = 1; rank < plan->size; rank++)
            lengths[rank] = lengths[0];
    }
    plan_set_lengths(plan, lengths);
    return FERRY_OK;
}

static ferry_result locate(const struct call *call, const char *argument,
                           const struct buffers *buffers, const uint64_t *lengths,
                           const char **blocks) {
    for (int rank = 0; rank < call->comm->arena.size; rank++) {
        const char *block = buffers->list ? buffers->list[rank] : buffers->base;
        /* Blocks that lie back to back are equally long, so this is where the rank's one ends. */
        size_t offset = buffers->has_blocks && !buffers->list ? (size_t)rank * lengths[rank] : 0;
        TRY(call_check_buffer(call, argument, block, offset + lengths[rank]));
        blocks[rank] = offset ? block + offset : block;
    }
    return FERRY_OK;
}

static ferry_result check_apart(const struct call *call, struct span sent, struct span got) {
    if (sent.begin != got.begin && spans_overlap(sent, got))
        return refuse(call, "%s overlap without starting at the same address", "send and recv");
    return FERRY_OK;
}

static ferry_result check_overlap(const struct call *call, const struct arguments *given,
                                  const struct op *op) {
    const struct plan *plan = &op->plan;
    /* A side with one block has it at every rank that it deals with, the root among them. */
    for (int to = 0; to < plan->size; to++) {
        struct span sent = span_at(op->send[to], plan->blocks.to[to]);
        for (int from = 0; from < plan->size && (given->send.has_blocks || to == given->root);
             from++)
            TRY(check_apart(call, sent, span_at(op->recv[from], plan->blocks.from[from])));
    }
    return FERRY_OK;
}

/* Blocks that overlap start at the same address. */
static bool own_block_is_apart(const struct op *op) {
    const struct plan *plan = &op->plan;
    const char *from = op->send[plan->rank], *to = op->recv[plan->rank];
    for (int peer = 0; peer < plan->size; peer++)
        if (peer != plan->rank && ((plan->blocks.from[peer] && op->recv[peer] == from) ||
                                   (plan->blocks.to[peer] && op->send[peer] == to)))
            return false;
    return true;
}

/* The checksums of FERRY_VERIFY cover whole slices, so it cannot check a block that is cut. */
static ferry_result find_overlapping_outputs(const struct call *call, struct op *op) {
    struct plan *plan = &op->plan;
    for (int later = 1; later < plan->size; later++)
        for (int earlier = 0; earlier < later; earlier++) {
            struct span a = span_at(op->recv[earlier], plan->blocks.from[earlier]);
            struct span b = span_at(op->recv[later], plan->blocks.from[later]);
            if (!spans_overlap(a, b))
                continue;
            plan->overlapping_outputs = op->recv;
            if (call->comm->arena.checksums && (a.begin < b.begin || a.end > b.end))
                return fail(
                    FERRY_UNSUPPORTED,
                    "ferry_%s: recv[%d] covers only part of recv[%d], which %s cannot check",
                    call->name, later, earlier, setting_name(SETTING_VERIFY));
        }
    return FERRY_OK;
}

/* All ranks' blocks are the same two, so they are checked once. */
static ferry_result place_uniform(const struct call *call, const struct arguments *given,
                                  struct op *op) {
    const char *send = given->send.base;
    char *recv = (char *)given->recv.base;
    uint64_t bytes;
    TRY(call_check_count(call, "count", given->count, &bytes));
    TRY(call_check_buffer(call, "send", send, bytes));
    TRY(call_check_buffer(call, "recv", recv, bytes));
    op->plan.descriptor.bytes = bytes;
    for (int rank = 0; rank < op->plan.size; rank++) {
        op->plan.blocks.to[rank] = op->plan.blocks.from[rank] = bytes;
        op->send[rank] = send;
        op->recv[rank] = recv;
    }
    return check_apart(call, span_at(send, bytes), span_at(recv, bytes));
}

static ferry_result place_blocks(const struct call *call, const struct arguments *given,
                                 struct op *op) {
    struct plan *plan = &op->plan;
    TRY(measure(call, given, plan));
    TRY(locate(call, "send", &given->send, plan->blocks.to, op->send));
    TRY(locate(call, "recv", &given->recv, plan->blocks.from, (const char **)op->recv));
    if (given->recv.list)
        TRY(find_overlapping_outputs(call, op));
    return check_overlap(call, given, op);
}

static ferry_result prepare(const struct call *call, const struct arguments *given, struct op *op) {
    struct plan *plan = &op->plan;
    TRY(describe(call, given, op));
    TRY(kind_is_uniform(given->kind) ? place_uniform(call, given, op)
                                     : place_blocks(call, given, op));
    /* Verifying reads each copy back, into no more room than a slot. */
    plan->own_block_is_apart =
        plan->descriptor.on_device && !call->comm->arena.checksums && own_block_is_apart(op);
    return FERRY_OK;
}

/* An op has five arrays with an entry for each rank, which lie behind it. */
enum { BYTES_A_RANK = 5 * sizeof(uint64_t) };

static void place_arrays(struct user_op *made) {
    struct op *op = &made->run.op;
    int size = op->plan.size;
    op->plan.blocks.to = (uint64_t *)(made + 1);
    op->plan.blocks.from = op->plan.blocks.to + size;
    op->factors = (union factor *)(op->plan.blocks.from + size);
    op->send = (const char **)(op->factors + size);
    op->recv = (char **)(op->send + size);
    op->plan.overlapping_outputs = NULL;
}

static ferry_result attempt(const char *name, ferry_comm *comm, const ferry_options *options,
                            const struct arguments *given) {
    struct call call;
    struct {
        struct user_op op;
        char arrays[BYTES_A_RANK * FERRY_MAX_HOST_RANKS];
    } on_stack;
    struct user_op *op;
    ferry_options converted;
    TRY(call_begin(&call, name, true, comm, given->dtype, options, &converted));
    size_t bytes = BYTES_A_RANK * (size_t)comm->arena.size;
    TRY(call_make_op(&call, bytes <= sizeof on_stack.arrays ? &on_stack.op : NULL, bytes, &op));
    place_arrays(op);
    return call_end(&call, op, prepare(&call, given, &op->run.op));
}

static ferry_result run(const char *name, ferry_comm *comm, const ferry_options *options,
                        const struct arguments *given) {
    HOLD_IF_PENDING(comm);
    ferry_result result = attempt(name, comm, options, given);
    return result == FERRY_OK ? FERRY_OK : count_if_refused(comm, result);
}

#define RUN(...) run(__func__ + sizeof "ferry", comm, options, &(struct arguments){__VA_ARGS__})

ferry_result ferry_barrier(ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_BARRIER, .dtype = FERRY_UINT8);
}

/* Small all-reduces are the calls that programs wait for most, so this one has its own copy of the
 * routine, with the other collectives' checks compiled out. */
__attribute__((flatten)) ferry_result ferry_all_reduce(const void *send, void *recv, size_t count,
                                                       ferry_dtype dtype, ferry_op op,
                                                       ferry_comm *comm,
                                                       const ferry_options *options) {
    return RUN(KIND_ALL_REDUCE, ONE(send), ONE(recv), dtype, op, .count = count);
}

ferry_result ferry_reduce(const void *send, void *recv, size_t count, ferry_dtype dtype,
                          ferry_op op, int root, ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_REDUCE, ONE(send), ONE(recv), dtype, op, root, .count = count);
}

ferry_result ferry_broadcast(const void *send, void *recv, size_t count, ferry_dtype dtype,
                             int root, ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_BROADCAST, ONE(send), ONE(recv), dtype, .root = root, .count = count);
}

ferry_result ferry_all_gather(const void *send, void *recv, size_t count, ferry_dtype dtype,
                              ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_ALL_GATHER, ONE(send), PACKED(recv), dtype, .count = count);
}

ferry_result ferry_reduce_scatter(const void *send, void *recv, size_t count, ferry_dtype dtype,
                                  ferry_op op, ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_REDUCE_SCATTER, PACKED(send), ONE(recv), dtype, op, .count = count);
}

ferry_result ferry_all_to_all(const void *send, void *recv, size_t count, ferry_dtype dtype,
                              ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_ALL_TO_ALL, PACKED(send), PACKED(recv), dtype, .count = count);
}

ferry_result ferry_gather(const void *send, void *recv, size_t count, ferry_dtype dtype, int root,
                          ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_GATHER, ONE(send), PACKED(recv), dtype, .root = root, .count = count);
}

ferry_result ferry_scatter(const void *send, void *recv, size_t count, ferry_dtype dtype, int root,
                           ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_SCATTER, PACKED(send), ONE(recv), dtype, .root = root, .count = count);
}

ferry_result ferry_all_gather_v(const void *send, void *const recv[], const size_t counts[],
                                ferry_dtype dtype, ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_ALL_GATHER, ONE(send), LISTED(recv), dtype, .form = UNEVEN, .counts = counts);
}

ferry_result ferry_reduce_scatter_v(const void *const send[], void *recv, const size_t counts[],
                                    ferry_dtype dtype, ferry_op op, ferry_comm *comm,
                                    const ferry_options *options) {
    return RUN(KIND_REDUCE_SCATTER, LISTED(send), ONE(recv), dtype, op, .form = UNEVEN,
               .counts = counts);
}

ferry_result ferry_gather_v(const void *send, void *const recv[], const size_t counts[],
                            ferry_dtype dtype, int root, ferry_comm *comm,
                            const ferry_options *options) {
    return RUN(KIND_GATHER, ONE(send), LISTED(recv), dtype, .root = root, .form = UNEVEN,
               .counts = counts);
}

ferry_result ferry_scatter_v(const void *const send[], void *recv, const size_t counts[],
                             ferry_dtype dtype, int root, ferry_comm *comm,
                             const ferry_options *options) {
    return RUN(KIND_SCATTER, LISTED(send), ONE(recv), dtype, .root = root, .form = UNEVEN,
               .counts = counts);
}

ferry_result ferry_all_to_all_v(const void *const send[], const size_t send_counts[],
                                void *const recv[], const size_t recv_counts[], ferry_dtype dtype,
                                ferry_comm *comm, const ferry_options *options) {
    return RUN(KIND_ALL_TO_ALL, LISTED(send), LISTED(recv), dtype, .form = PAIRWISE,
               .counts = send_counts, .recv_counts = recv_counts);
}
