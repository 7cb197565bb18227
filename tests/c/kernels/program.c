/* The real planner makes each launch. Its tiles are then cut down, to get steps out of tiny data.
 */
#include "program.h"

#include "check.h"
#include "device/kernel_ops.h"
#include "plan/kernel.h"

struct device_memory device;
struct program program;

/* The rounds wrap in every field between the second launch on a channel and the third. */
enum { ROUNDS_BEFORE = 18, ROOT = 1, WORD = sizeof(uint64_t) };

struct op {
    const char *text;
    enum kind kind;
    uint64_t steps;
    size_t slice_bytes; /* the least that the source allows: a strand, or a group of them */
};

static bool says(const struct op *op, const char *word) {
    return strstr(op->text, word);
}

static bool has_no_tags(const struct op *op) {
    return says(op, ",fenced") || says(op, ",stepped");
}

static bool is_sharded(const struct op *op) {
    return says(op, ",sharded");
}

/* ---- Data ---- */

/* The last slice is short, and only the first block has one in the last step. */
static uint64_t bytes_for(const struct op *op, uint64_t steps, uint64_t slices_in_tile) {
    uint64_t tiles = steps ? (steps - 1) * (uint64_t)program.blocks + 1 : 0;
    return tiles ? tiles * slices_in_tile * op->slice_bytes - op->slice_bytes + KERNEL_UNIT_BYTES
                 : 0;
}

/* Returns a word of the block that `sender` has for `receiver`. In a group, the words that are not
 * 0 lie in different strands. */
static uint64_t word_of(const struct op *op, int sender, int receiver, size_t index) {
    uint64_t name = (uint64_t)program.length << 16 | (uint64_t)sender << 8 |
                    (uint64_t)(kind_splits(op->kind) ? receiver : 0);
    size_t at = index % (op->slice_bytes / WORD), spacing = says(op, ",grouped") ? 30 : 1;
    bool is_set = at % spacing == 0 && at / spacing < (size_t)program.width;
    return is_set ? scramble(name << 32 | index) : 0;
}

static uint64_t factor_of(const struct op *op, int rank) {
    return says(op, ",premul") ? (uint64_t)(program.length + 1) << 33 | (uint64_t)(rank + 3) : 1;
}

static char *address_of(size_t word) {
    return (char *)&device.buffers[word];
}

/* Returns the index of a new buffer's first word. */
static size_t add_buffer(struct launch *launch, uint64_t bytes) {
    size_t first = launch->words;
    launch->words += bytes / WORD;
    CHECK_THAT(launch->words <= BUFFER_WORDS, "the op is too long");
    for (size_t at = first; at < launch->words; at++)
        launch->before[at] = launch->after[at] = UINT64_MAX;
    return first;
}

static void set_input(const struct op *op, struct launch *launch, size_t first, uint64_t bytes,
                      int sender, int receiver) {
    for (size_t at = 0; at < bytes / WORD; at++)
        launch->before[first + at] = launch->after[first + at] = word_of(op, sender, receiver, at);
}

static void set_answer(const struct op *op, struct launch *launch, size_t first, uint64_t bytes,
                       int sender, int receiver) {
    for (size_t at = 0; at < bytes / WORD; at++) {
        uint64_t sum = 0;
        for (int rank = 0; rank < program.ranks; rank++)
            sum += factor_of(op, rank) * word_of(op, rank, receiver, at);
        launch->after[first + at] =
            kind_reduces(op->kind) ? sum : word_of(op, sender, receiver, at);
    }
}

/* ---- Collectives ---- */

/* In a lopsided all-to-all, the first two ranks go on for long after the third has ended. */
static void set_lengths(const struct op *op, struct plan *plan) {
    uint64_t lengths[MAX_RANKS] = {0}, steps = op->kind == KIND_BARRIER ? 0 : op->steps;
    int rank = plan->rank, last = program.ranks - 1;
    bool differs = says(op, ",differs") && rank == last;
    for (int peer = 0; peer <= last; peer++)
        lengths[peer] = bytes_for(op, says(op, ",uneven") ? steps / (uint64_t)(peer + 1) : steps,
                                  is_sharded(op) ? (uint64_t)program.ranks : 1) +
                        (differs && op->kind != KIND_ALL_TO_ALL ? op->slice_bytes : 0);
    plan_set_lengths(plan, lengths);
    if (op->kind != KIND_ALL_TO_ALL)
        return;
    const uint64_t lopsided[MAX_RANKS][MAX_RANKS] = {{1, steps, 0}, {1, 0, 2}, {1, 0, 1}};
    for (int peer = 0; peer <= last && says(op, ",lopsided"); peer++) {
        plan->blocks.to[peer] = bytes_for(op, lopsided[rank][peer], 1);
        plan->blocks.from[peer] = bytes_for(op, lopsided[peer][rank], 1);
    }
    plan->blocks.from[0] += differs ? op->slice_bytes : 0;
    plan_leave_open(plan);
}

/* Ops that have one input, or one output, use the same buffer for every peer. */
static void lay_out(const struct op *op, const struct plan *plan, struct launch *launch,
                    const char **send, char **recv) {
    size_t inputs[MAX_RANKS] = {0}, output = 0;
    for (int peer = 0; peer < plan->size; peer++) {
        uint64_t bytes = kind_splits(op->kind) ? plan->blocks.to[peer] : plan->descriptor.bytes;
        inputs[peer] = !peer || kind_splits(op->kind) ? add_buffer(launch, bytes) : inputs[0];
        set_input(op, launch, inputs[peer], bytes, plan->rank, peer);
        send[peer] = address_of(inputs[peer]);
    }
    for (int peer = 0; peer < plan->size; peer++) {
        if (says(op, ",in-place"))
            output = inputs[kind_reduces(op->kind) ? plan->rank : peer];
        else if (!peer || !kind_reduces(op->kind))
            output = add_buffer(launch, plan->blocks.from[peer]);
        set_answer(op, launch, output, plan->blocks.from[peer], peer, plan->rank);
        recv[peer] = address_of(output);
    }
}

static void cut_down(const struct op *op, const struct plan *plan,
                     struct kernel_collective *launch) {
    CHECK_THAT(!(launch->flags & KERNEL_IS_SHARDED), "the planner has sharded a tiny op");
    launch->slice_shift = (uint8_t)__builtin_ctzl(op->slice_bytes);
    launch->tile_stride = (is_sharded(op) ? launch->size : 1U) << launch->slice_shift;
    launch->tiles = MAX(divide_up(plan->descriptor.bytes, launch->tile_stride), launch->tiles);
    launch->groups_tags = says(op, ",grouped");
    launch->early_reads = says(op, ",early") ? 2 : 0;
    launch->flags |= is_sharded(op) ? KERNEL_IS_SHARDED | KERNEL_SPLITS : 0;
    for (size_t rank = 0; rank < launch->size; rank++) {
        struct kernel_peer *peer = &launch->peers[rank];
        uint64_t longer = MAX(peer->send_bytes, peer->recv_bytes);
        peer->tiles = MAX(divide_up(longer, op->slice_bytes), peer->tiles);
        if (!is_sharded(op))
            continue;
        peer->send += rank * op->slice_bytes;
        peer->recv += rank * op->slice_bytes;
        peer->send_bytes = window_bytes(plan->descriptor.bytes, rank * op->slice_bytes, SIZE_MAX);
        peer->recv_bytes = peer->recv_bytes ? peer->send_bytes : 0;
        if (rank == launch->rank)
            launch->reduced_bytes = peer->send_bytes;
    }
}

static void plan_collective(const struct op *op, struct plan *plan, struct launch *launch) {
    static int64_t eager_launches[MAX_RANKS];
    struct kernel_collective *parameters = &launch->collective;
    uint64_t to[MAX_RANKS], from[MAX_RANKS];
    const char *send[MAX_RANKS];
    char *recv[MAX_RANKS];
    bool is_replay = says(op, ",replay");
    plan->sequence = is_replay ? 0 : ++eager_launches[plan->rank];
    plan->blocks = (struct blocks){to, from};
    set_lengths(op, plan);
    lay_out(op, plan, launch, send, recv);
    kernel_plan_collective(plan, send, recv, parameters);
    plan->blocks = (struct blocks){0};
    parameters->blocks = (uint8_t)program.blocks;
    cut_down(op, plan, parameters);
    CHECK(!(parameters->flags & KERNEL_IS_FENCED) == !has_no_tags(op));
    parameters->mailboxes = (uint64_t)(FIRST_MAILBOX + is_replay * MAX_RANKS) * REGION_BYTES;
    parameters->mailbox_stride = REGION_BYTES;
    parameters->state = (uintptr_t)&device.state;
    parameters->round =
        KERNEL_FIRST_ROUND + (is_replay ? 0 : ROUNDS_BEFORE + (uint64_t)plan->sequence - 1);
    launch->blocks = (int)MIN(parameters->tiles, parameters->blocks);
    bool is_bystander = op->kind == KIND_ALL_TO_ALL && plan->rank && plan->rank < plan->size - 1;
    launch->must_stall = says(op, ",differs") && !is_bystander;
}

/* Turns the launch into a stepped op's, and returns their number. */
static int cut_into_steps(struct launch *first) {
    first->collective.last_step = kernel_last_step(&first->collective);
    struct launch whole = *first;
    struct kernel_launch parts = {KERNEL_FOR_COLLECTIVES, whole.blocks,
                                  .parameters = &whole.collective};
    int count = (int)kernel_part_count(&parts);
    CHECK(program.length + count <= MAX_LAUNCHES);
    for (int index = 0; index < count; index++) {
        struct kernel_launch part = kernel_part(&parts, (uint32_t)index);
        first[index] = whole;
        first[index].blocks = part.blocks;
        first[index].is_meeting = part.name == KERNEL_FOR_MEETINGS;
        first[index].goes_on = index < count - 1;
        first[index].must_stall &= index == 1;
    }
    return count;
}

/* ---- Messages ---- */

/* In a group, a message of one slice follows the first, so the other blocks pass it over. */
static void add_end(const struct op *op, struct plan *plan, struct launch *launch, int sender,
                    int receiver) {
    struct kernel_messages *parameters = &launch->messages;
    bool sends = plan->rank == sender, differs = says(op, ",differs") && !sends;
    uint16_t count = says(op, ",group") ? 2 : 1, first = (uint16_t)(parameters->end_count * count);
    parameters->ends[parameters->end_count++] =
        (struct kernel_end){(uint64_t)(FIRST_PAIR + sender * MAX_RANKS + receiver) * REGION_BYTES,
                            (uint16_t)(sends ? receiver : sender), sends, first, count};
    for (int index = 0; index < count; index++) {
        uint64_t bytes = bytes_for(op, index ? 1 : op->steps, 1) + (differs ? op->slice_bytes : 0);
        size_t buffer = add_buffer(launch, bytes);
        (sends ? set_input : set_answer)(op, launch, buffer, bytes, sender + index * MAX_RANKS,
                                         receiver);
        plan->descriptor.bytes = bytes;
        plan->tag = 0;
        kernel_plan_message(plan, address_of(buffer), &parameters->messages[first + index]);
        parameters->messages[first + index].slice_shift = (uint8_t)__builtin_ctzl(op->slice_bytes);
    }
    launch->must_stall |= differs;
}

/* Rank 0 sends to rank 1, or in a ring each rank sends to the next. */
static void plan_messages(const struct op *op, struct plan *plan, struct launch *launch) {
    launch->has_messages = true;
    launch->messages = (struct kernel_messages){.state = (uintptr_t)&device.state,
                                                .blocks = (uint32_t)program.blocks};
    for (int sender = 0; sender < (says(op, ",ring") ? plan->size : 1); sender++)
        if (plan->rank == sender || plan->rank == (sender + 1) % plan->size)
            add_end(op, plan, launch, sender, (sender + 1) % plan->size);
    launch->blocks = (int)launch->messages.end_count * program.blocks;
}

/* ---- Ops ---- */

static struct op parse(const char *text) {
    size_t length = strcspn(text, ",");
    struct op op = {text, 0, text[length] ? strtoul(text + length + 1, NULL, 10) : 0,
                    (size_t)KERNEL_TAGGED_BYTES
                        << (strstr(text, ",grouped") ? KERNEL_GROUP_SHIFT : 0)};
    while (strlen(kind_name(op.kind)) != length || strncmp(kind_name(op.kind), text, length) != 0)
        CHECK_THAT(++op.kind <= KIND_SEND, "%s is no op", text);
    return op;
}

void program_add(const char *text) {
    struct op op = parse(text);
    const struct limits limits = {.kernel_blocks = program.blocks,
                                  .path = has_no_tags(&op) ? PATH_FENCED : PATH_CHECKED};
    int launches = 1;
    CHECK(program.length < MAX_LAUNCHES);
    for (int rank = 0; rank < program.ranks; rank++) {
        struct launch *launch = &program.launches[rank][program.length];
        struct plan plan = {
            .descriptor = {.kind = op.kind,
                           .dtype = FERRY_UINT64,
                           .op = says(&op, ",premul") ? FERRY_PREMUL_SUM : FERRY_SUM,
                           .factor.whole = factor_of(&op, rank),
                           .root = ROOT},
            .limits = &limits,
            .rank = rank,
            .size = program.ranks};
        launch->slice_bytes = op.slice_bytes;
        (op.kind == KIND_SEND ? plan_messages : plan_collective)(&op, &plan, launch);
        CHECK(launch->blocks <= MAX_BLOCKS);
        int own = says(&op, ",stepped") ? cut_into_steps(launch) : 1;
        launches = MAX(launches, own);
    }
    for (int block = 0; block < KERNEL_MAX_BLOCKS; block++)
        program.first_state.replays[block] = ROUNDS_BEFORE;
    program.has_mismatch |= says(&op, ",differs");
    program.length += launches;
}
