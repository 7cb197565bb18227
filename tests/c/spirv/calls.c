#include "calls.h"

#include "check.h"
#include "opencl.h"
#include "reduce/reduce.h"

enum { POISON = 0xa5, MARGIN = 64, ROOT = 1 };

/* All ranks make the same calls, so this gives each call its own data. */
static uint64_t serial;

/* ---- Data ---- */

static int mantissa_bits(ferry_dtype dtype) {
    static const int bits[DTYPE_COUNT] = {
        [FERRY_FLOAT8_E4M3FN] = 3, [FERRY_FLOAT8_E5M2] = 2, [FERRY_FLOAT16] = 10,
        [FERRY_BFLOAT16] = 7,      [FERRY_FLOAT32] = 23,    [FERRY_FLOAT64] = 52};
    return dtype_is_float(dtype) ? bits[dtype] : 4;
}

/* All ranks have the same sort of value in a position: denormals, numbers near 1 that round when
 * they meet, zeros, infinities and NaNs, or any bits. */
static uint64_t element_of(ferry_dtype dtype, uint64_t block, size_t index) {
    uint64_t bits = scramble(block << 32 | index), sign = UINT64_C(1)
                                                          << (8 * dtype_size(dtype) - 1);
    uint64_t normal = UINT64_C(1) << mantissa_bits(dtype), fraction = bits & (sign | (normal - 1));
    const uint64_t specials[] = {0, sign, sign, sign - normal, 2 * sign - normal, sign - 1, 1};
    const uint64_t sorts[] = {fraction, fraction | (sign / 2 - normal),
                              specials[bits % COUNT_OF(specials)], bits, bits};
    return sorts[index % COUNT_OF(sorts)];
}

static void fill_block(const struct call *call, uint8_t *block, int sender, int receiver) {
    size_t size = dtype_size(call->dtype);
    uint64_t name =
        serial << 8 | (uint64_t)(sender << 4 | (kind_splits(call->kind) ? receiver : 0));
    for (size_t index = 0; index < call->bytes / size; index++) {
        uint64_t element = element_of(call->dtype, name, index);
        memcpy(block + index * size, &element, size);
    }
}

static double number_of(const struct call *call, int rank) {
    return call->op != FERRY_PREMUL_SUM  ? 1
           : dtype_is_float(call->dtype) ? 0.7 - 1.1 * rank
                                         : 3 - 5 * rank;
}

static size_t buffer_bytes(const struct call *call) {
    return MAX_RANKS * call->bytes + 2 * (size_t)MARGIN;
}

static uint8_t *new_buffer(const struct call *call) {
    return memset(allocate(buffer_bytes(call)), POISON, buffer_bytes(call));
}

static uint8_t *block_in(const struct call *call, uint8_t *buffer, int index) {
    return buffer + MARGIN + call->offset + (size_t)index * call->bytes;
}

static void reduce_answer(const struct call *call) {
    uint8_t *blocks = allocate(buffer_bytes(call));
    const void *inputs[MAX_RANKS];
    union factor factors[MAX_RANKS];
    for (int rank = 0; rank < self.size; rank++) {
        fill_block(call, block_in(call, blocks, rank), rank, self.rank);
        inputs[rank] = block_in(call, blocks, rank);
        factors[rank] = factor_of_number(call->dtype, number_of(call, rank));
    }
    struct reduction reduction = {call->dtype, call->op, self.size,
                                  inputs,      factors,  .output = block_in(call, call->answer, 0)};
    reduce_range(ISA_SCALAR, &reduction, 0, call->bytes);
    free(blocks);
}

/* ---- Launches ---- */

static int previous_rank(void) {
    return (self.rank + self.size - 1) % self.size;
}

static void launch_collective(struct call *call, struct plan *plan) {
    uint64_t lengths[MAX_RANKS] = {call->bytes, call->bytes, call->bytes};
    uint64_t to[MAX_RANKS], from[MAX_RANKS], earlier = self.rounds[call->is_replay]++;
    const char *send[MAX_RANKS];
    char *recv[MAX_RANKS];
    plan->blocks = (struct blocks){to, from};
    plan->sequence = call->is_replay ? 0 : (int64_t)earlier + 1;
    plan_set_lengths(plan, lengths);
    for (int peer = 0; peer < self.size; peer++) {
        uint8_t *input = block_in(call, call->input, kind_splits(call->kind) ? peer : 0);
        fill_block(call, input, self.rank, peer);
        send[peer] = (char *)input;
        recv[peer] = (char *)block_in(call, call->output, kind_reduces(call->kind) ? 0 : peer);
        if (!kind_reduces(call->kind) && from[peer])
            fill_block(call, block_in(call, call->answer, peer), peer, self.rank);
    }
    if (kind_reduces(call->kind) && from[self.rank])
        reduce_answer(call);
    struct kernel_collective *launch = &call->launch;
    int blocks = kernel_plan_collective(plan, send, recv, launch);
    plan->blocks = (struct blocks){0};
    launch->mailboxes = (uintptr_t)self.arena->mailboxes[call->is_replay];
    launch->mailbox_stride = sizeof(struct whole_mailbox);
    launch->state = (uintptr_t)&self.state;
    launch->owner = OWNER;
    launch->round = KERNEL_FIRST_ROUND + (call->is_replay ? 0 : earlier);
    launch->spin_limit_ms = self.spin_limit_ms;
    launch->turn = call->is_replay ? (uint32_t)serial : 0;
    for (uint64_t word = 0; word < KERNEL_RECORD_WORDS; word++)
        launch->record[word] = scramble(serial << 8 | word);
    opencl_launch(&(struct kernel_launch){KERNEL_FOR_COLLECTIVES, blocks, .parameters = launch});
}

/* The messages come last in the parameters, to show that all of those reach the kernel. */
static void add_end(struct kernel_messages *launch, const struct plan *plan, const void *buffer,
                    int sender, int receiver) {
    bool sends = sender == self.rank;
    uint16_t place = (uint16_t)(KERNEL_MAX_MESSAGES - 1 - launch->end_count);
    launch->ends[launch->end_count++] =
        (struct kernel_end){(uintptr_t)&self.arena->pairs[sender][receiver],
                            (uint16_t)(sends ? receiver : sender), sends, place, 1};
    kernel_plan_message(plan, buffer, &launch->messages[place]);
}

/* A CPU may run blocks one after another, so the send comes first and must fit its ring. */
static void launch_messages(const struct call *call, struct plan *plan) {
    struct kernel_messages launch = {(uintptr_t)&self.state, OWNER, BLOCKS,
                                     .spin_limit_ms = self.spin_limit_ms, .turn = (uint32_t)serial};
    plan->descriptor.bytes = call->bytes;
    fill_block(call, block_in(call, call->input, 0), self.rank, 0);
    fill_block(call, block_in(call, call->answer, 0), previous_rank(), 0);
    if (call->kind == KIND_SEND)
        add_end(&launch, plan, block_in(call, call->input, 0), self.rank,
                (self.rank + 1) % self.size);
    add_end(&launch, plan, block_in(call, call->output, 0), previous_rank(), self.rank);
    opencl_launch(&(struct kernel_launch){KERNEL_FOR_MESSAGES, (int)launch.end_count * BLOCKS,
                                          .parameters = &launch});
}

void call_begin(struct call *call) {
    const struct limits limits = {
        .kernel_blocks = BLOCKS, .steps_large_ops = true, .verifies = self.verifies};
    struct plan plan = {
        .descriptor = {.kind = call->kind,
                       .dtype = call->dtype,
                       .op = call->op,
                       .factor = factor_of_number(call->dtype, number_of(call, self.rank)),
                       .root = ROOT},
        .limits = &limits,
        .rank = self.rank,
        .size = self.size};
    serial++;
    call->input = new_buffer(call);
    call->output = new_buffer(call);
    call->answer = new_buffer(call);
    if (kind_is_collective(call->kind))
        launch_collective(call, &plan);
    else
        launch_messages(call, &plan);
}

volatile struct kernel_report *call_report(const struct call *call) {
    return kind_is_collective(call->kind)
               ? &self.arena->mailboxes[call->is_replay][self.rank].head.report
               : &self.arena->pairs[previous_rank()][self.rank].head.receiver;
}

/* ---- Results ---- */

bool call_has_answer_from(const struct call *call, size_t first) {
    return !memcmp(block_in(call, call->output, 0) + first, block_in(call, call->answer, 0) + first,
                   call->bytes - first);
}

static void check_report(const struct call *call) {
    const struct kernel_report *report = (const struct kernel_report *)call_report(call);
    uint64_t round = KERNEL_FIRST_ROUND + self.rounds[call->is_replay] - 1;
    const struct kernel_log_entry *entry = &report->log[round % KERNEL_LOG_ENTRIES];
    CHECK(report->begun.word == round && report->ended.word == round);
    if (call->is_replay)
        CHECK(entry->seal == kernel_log_seal(round, call->launch.record, entry->began) &&
              !memcmp(entry->record, call->launch.record, sizeof entry->record));
}

static void compare_and_free(struct call *call) {
    for (size_t at = 0; at < buffer_bytes(call); at++)
        CHECK_THAT(call->output[at] == call->answer[at],
                   "rank %d: %s of %zu bytes of %s, %s: byte %zd is %#x, not %#x", self.rank,
                   kind_name(call->kind), call->bytes, dtype_name(call->dtype), op_name(call->op),
                   (ssize_t)(at - MARGIN - call->offset), call->output[at], call->answer[at]);
    free(call->input);
    free(call->output);
    free(call->answer);
}

void call_end(struct call *call) {
    opencl_finish();
    if (kind_is_collective(call->kind))
        check_report(call);
    compare_and_free(call);
}

void call_end_unanswered(struct call *call) {
    if (call->is_replay || !kind_is_collective(call->kind)) {
        call_end_given_up(call);
        return;
    }
    opencl_finish();
    memset(call->answer, POISON, buffer_bytes(call));
    compare_and_free(call);
}

void call_end_given_up(struct call *call) {
    size_t blocks = call->kind == KIND_ALL_GATHER ? (size_t)self.size : 1;
    opencl_finish();
    memset(block_in(call, call->answer, 0), 0xff, blocks * call->bytes);
    compare_and_free(call);
}
