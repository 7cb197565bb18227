#include "plan/plan.h"

#include "plan/across.h"

/* Up to here, one hand-over fewer to a device is worth every rank reading all the inputs. */
#define DIRECT_REDUCE_BYTES (64 * KIB)
/* Every host gets every letter, so above this, pieces send less than they cost in hops. */
#define ALL_LETTERS_BYTES (64 * KIB)
/* Below this, a piece costs more in flags and driver calls than overlap gains. */
#define LEAST_DEVICE_PIECE MIB
enum { WANTED_DEVICE_PIECES = 4, WANTED_HOST_PIECES = 8 };
/* How many pieces a device's uploads may be ahead of the slowest rank's. Where cards share a link,
 * one would otherwise fill its ring while the downloads wait for another's first piece. */
enum { UPLOAD_LEAD = 2 };

void plan_set_lengths(struct plan *plan, const uint64_t *lengths) {
    struct descriptor *call = &plan->descriptor;
    enum kind kind = call->kind;
    bool gives = !kind_starts_at_root(kind) || plan->rank == call->root;
    bool gets = !kind_ends_at_root(kind) || plan->rank == call->root;
    bool uneven = false;
    call->bytes = 0;
    for (int peer = 0; peer < plan->size; peer++) {
        bool peer_gives = !kind_starts_at_root(kind) || peer == call->root;
        bool peer_gets = !kind_ends_at_root(kind) || peer == call->root;
        /* A block is its receiver's in a call that splits, and else its sender's. */
        uint64_t given = lengths[kind_splits(kind) ? peer : plan->rank];
        uint64_t got = lengths[kind_splits(kind) ? plan->rank : peer];
        plan->blocks.to[peer] = gives && peer_gets ? given : 0;
        plan->blocks.from[peer] = gets && peer_gives ? got : 0;
        call->bytes = MAX(call->bytes, lengths[peer]);
        uneven |= lengths[peer] != lengths[0];
    }
    /* An even all-to-all may meet ranks that spell the same lengths out. */
    call->has_blocks = uneven || kind == KIND_ALL_TO_ALL;
}

void plan_leave_open(struct plan *plan) {
    struct descriptor *call = &plan->descriptor;
    call->has_blocks = call->open_ended = true;
    call->bytes = 0;
    for (int peer = 0; peer < plan->size; peer++)
        call->bytes = MAX(call->bytes, MAX(plan->blocks.to[peer], plan->blocks.from[peer]));
}

/* A block that a rank keeps needs a cell only if the CPU is to sum it. */
size_t plan_cells(enum kind kind, int size) {
    return kind_splits(kind) ? (size_t)MAX(size - !kind_reduces(kind), 1) : 1;
}

size_t plan_most_block_bytes(const struct limits *limits, const struct spread *spread) {
    size_t least_chunk = limits->host_piece_bytes / (size_t)spread->size;
    if (spread->hosts > 1)
        least_chunk = MIN(least_chunk, limits->dock_bytes / across_most_cells(spread));
    return least_chunk << 29;
}

static bool fits_letters(const struct plan *plan, size_t total) {
    return !plan->descriptor.has_blocks && total <= plan->limits->letter_bytes &&
           (plan->spread->hosts == 1 || total * (size_t)plan->size <= ALL_LETTERS_BYTES);
}

void plan_cut(struct plan *plan, uint64_t longest) {
    const struct descriptor *call = &plan->descriptor;
    const struct limits *limits = plan->limits;
    size_t cells = plan_cells(call->kind, plan->size);
    size_t total = longest * cells;
    if (!call->on_device && (!total || fits_letters(plan, total))) {
        plan->shape = SHAPE_LETTER;
        plan->chunk_bytes = longest;
        plan->pieces = 0;
        return;
    }

    /* Ranks that reduce on one host all work at every stage, so small pieces overlap nothing. */
    bool overlaps = !kind_reduces(call->kind) || plan->spread->hosts > 1;
    size_t least_on_host = limits->host_piece_bytes / (overlaps ? 4 : 1);
    size_t least = call->on_device ? LEAST_DEVICE_PIECE : least_on_host;
    size_t most = call->on_device ? limits->slot_bytes : limits->host_piece_bytes;
    size_t wanted = call->on_device ? WANTED_DEVICE_PIECES : WANTED_HOST_PIECES;
    size_t piece_bytes = MIN(round_up(MAX(total / wanted, least), least), most);
    plan->chunk_bytes = MAX(round_down(piece_bytes / cells, CACHE_LINE), CACHE_LINE);
    if (plan->spread->hosts > 1)
        plan->chunk_bytes = MIN(plan->chunk_bytes, across_most_chunk_bytes(plan));
    /* Even an empty call has a piece: its posts show that the caller's stream has got this far. */
    plan->pieces = (int64_t)MAX(divide_up(longest, plan->chunk_bytes), 1);

    /* A direct result for a device goes into the slot's second half. */
    bool small = call->on_device && longest * (size_t)plan->size <= DIRECT_REDUCE_BYTES &&
                 round_up(longest, CACHE_LINE) <= limits->slot_bytes / 2;
    bool shared = kind_reduces(call->kind) && !kind_splits(call->kind) && !small;
    plan->shape = shared ? SHAPE_SHARED : SHAPE_DIRECT;
}

/* ---- SHAPE_DIRECT and SHAPE_LETTER ---- */

static struct place direct_result(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    if (!plan->descriptor.on_device)
        return user(piece, SPACE_RECV, plan->rank, 0);
    /* Nobody else reads a rank's own cell, but everybody reads an input that is not split. */
    bool splits = kind_splits(plan->descriptor.kind);
    return staged(piece, plan->rank,
                  splits ? cell_of(plan, plan->rank, plan->rank)
                         : round_down(plan->limits->slot_bytes / 2, CACHE_LINE));
}

static void direct_reduce(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    add_reduction(piece, STEP_REDUCE, direct_result(piece), cell_of(plan, plan->rank, plan->rank),
                  user(piece, SPACE_SEND, plan->rank, 0),
                  chunk_of(piece, plan->blocks.from[plan->rank]));
}

static void direct_download(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    keep_own_block(piece);
    for (int turn = 1; turn < plan->size; turn++) {
        int sender = (plan->rank + turn) % plan->size;
        add_output(piece, sender, staged(piece, sender, cell_of(plan, sender, plan->rank)),
                   chunk_of(piece, plan->blocks.from[sender]));
    }
}

static struct ranks senders_and_self(const struct piece *piece) {
    struct ranks ranks = only_rank(piece->plan->rank);
    for (int sender = 0; sender < piece->plan->size; sender++)
        if (chunk_of(piece, piece->plan->blocks.from[sender]))
            add_rank(&ranks, sender);
    return ranks;
}

/* ---- SHAPE_SHARED ---- */

/* Results overwrite inputs, which saves memory and cache. For a device they all go into one slot,
 * so that one copy fetches them. On the host each goes over the next rank's input, so that a line
 * travels back the way that it came. */
static int result_holder(const struct piece *piece, int summing_rank) {
    const struct plan *plan = piece->plan;
    return (int)((plan->descriptor.on_device ? piece->round : summing_rank + 1) % plan->size);
}

static void fetch_result(const struct piece *piece, int summing_rank) {
    struct share share = share_of(piece, summing_rank, piece->plan->size);
    add_copy(piece->steps, user(piece, SPACE_RECV, piece->plan->rank, share.offset),
             staged(piece, result_holder(piece, summing_rank), share.offset), share.bytes);
}

static void shared_upload(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    size_t total = chunk_of(piece, plan->descriptor.bytes);
    struct share kept = plan->descriptor.on_device ? (struct share){total, 0}
                                                   : share_of(piece, plan->rank, plan->size);
    size_t rest = kept.offset + kept.bytes;
    add_copy(piece->steps, staged(piece, plan->rank, 0), user(piece, SPACE_SEND, plan->rank, 0),
             kept.offset);
    add_copy(piece->steps, staged(piece, plan->rank, rest),
             user(piece, SPACE_SEND, plan->rank, rest), total - rest);
}

static void shared_reduce(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    struct share share = share_of(piece, plan->rank, plan->size);
    add_reduction(piece, STEP_REDUCE, staged(piece, result_holder(piece, plan->rank), share.offset),
                  share.offset, user(piece, SPACE_SEND, plan->rank, share.offset), share.bytes);
    if (!plan->descriptor.on_device && plan->blocks.from[plan->rank])
        fetch_result(piece, plan->rank);
}

static void shared_download(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    if (plan->descriptor.on_device) {
        add_copy(piece->steps, user(piece, SPACE_RECV, plan->rank, 0),
                 staged(piece, result_holder(piece, 0), 0),
                 chunk_of(piece, plan->descriptor.bytes));
        return;
    }
    for (int turn = 1; turn < plan->size; turn++)
        fetch_result(piece, (plan->rank + turn) % plan->size);
}

/* ---- The lanes ---- */

static void up_piece(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    add_wait(piece->steps, COUNTER_DOWN, plan->spread->everyone,
             piece->round + 1 - (int64_t)plan->limits->slot_count);
    if (plan->descriptor.on_device && !kind_starts_at_root(plan->descriptor.kind))
        add_wait(piece->steps, COUNTER_UP, without_rank(plan->spread->here, plan->rank),
                 piece->round + 1 - UPLOAD_LEAD);
    if (plan->spread->hosts > 1)
        across_upload(piece);
    else if (plan->shape == SHAPE_SHARED)
        shared_upload(piece);
    else
        direct_upload(piece);
}

static void sum_piece(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    if (!kind_reduces(plan->descriptor.kind))
        return;
    add_wait(piece->steps, COUNTER_UP, plan->spread->everyone, piece->round + 1);
    if (plan->shape == SHAPE_SHARED)
        shared_reduce(piece);
    else
        direct_reduce(piece);
}

static void down_piece(const struct piece *piece) {
    const struct plan *plan = piece->plan;
    if (!kind_reduces(plan->descriptor.kind)) {
        /* In place, the rank's own chunk must have left before others land on it. */
        add_wait(piece->steps, COUNTER_UP, senders_and_self(piece), piece->round + 1);
        direct_download(piece);
        return;
    }
    size_t bytes = chunk_of(piece, plan->blocks.from[plan->rank]);
    bool from_all = plan->shape == SHAPE_SHARED && bytes;
    add_wait(piece->steps, COUNTER_SUM, from_all ? plan->spread->everyone : only_rank(plan->rank),
             piece->round + 1);
    if (from_all)
        shared_download(piece);
    else if (plan->descriptor.on_device)
        add_copy(piece->steps, user(piece, SPACE_RECV, plan->rank, 0), direct_result(piece), bytes);
}

void plan_piece(const struct plan *plan, enum lane lane, int64_t first_round, int64_t index,
                struct steps *steps) {
    struct piece piece = {plan, steps, first_round + index, (size_t)index * plan->chunk_bytes};
    steps->count = 0;
    if (lane == LANE_UP)
        up_piece(&piece);
    else if (plan->spread->hosts > 1)
        across_piece(&piece, lane);
    else if (lane == LANE_SUM)
        sum_piece(&piece);
    else
        down_piece(&piece);
    add_post(steps, (enum counter_name)lane, piece.round + 1);
}

void plan_opening(const struct plan *plan, enum lane lane, struct steps *steps) {
    struct piece piece = {plan, steps, 0, 0};
    bool open_ended = plan->descriptor.open_ended;
    bool in_letter = !open_ended && plan->shape == SHAPE_LETTER;
    steps->count = 0;
    if (lane == LANE_UP) {
        add_wait(steps, COUNTER_AGREED, plan->spread->everyone,
                 plan->sequence - (int64_t)plan->limits->letter_count);
        if (in_letter)
            direct_upload(&piece);
        add_step(steps, STEP_PUBLISH);
        if (open_ended)
            add_wait(steps, COUNTER_AGREED, only_rank(plan->rank), plan->sequence);
    } else if (lane == LANE_SUM) {
        add_step(steps, STEP_AGREE);
        if (in_letter && kind_reduces(plan->descriptor.kind))
            direct_reduce(&piece);
        else if (in_letter)
            direct_download(&piece);
        add_post(steps, COUNTER_AGREED, plan->sequence);
    } else if (!in_letter) {
        add_wait(steps, COUNTER_AGREED, only_rank(plan->rank), plan->sequence);
    }
}

int plan_inputs(const struct plan *plan, const struct step *step, struct input *inputs) {
    const struct spread *spread = plan->spread;
    int count = 0;
    for (int host = 0; host < spread->hosts; host++) {
        bool is_in_reach = host == spread->host || plan->shape == SHAPE_LETTER;
        for (int seat = 0; is_in_reach && seat < spread_seats(spread, host); seat++) {
            int rank = spread_member(spread, host, seat);
            struct place place = {step->from.space, rank, step->from.offset};
            inputs[count++] = (struct input){rank == plan->rank ? step->own : place, rank,
                                             seat ? ROLE_NEXT_OF_HOST : ROLE_FIRST_OF_HOST};
        }
        if (!is_in_reach && step->kind == STEP_REDUCE)
            inputs[count++] = across_arrival(plan, step, host);
    }
    return count;
}

size_t plan_letter_bytes(const struct plan *plan) {
    if (plan->descriptor.has_blocks)
        return 2 * (size_t)plan->size * sizeof *plan->blocks.to;
    enum kind kind = plan->descriptor.kind;
    bool is_root = plan->rank == plan->descriptor.root;
    bool gives = is_root ? !kind_ends_at_root(kind) : !kind_starts_at_root(kind);
    return plan->shape == SHAPE_LETTER && gives ? plan->chunk_bytes * plan_cells(kind, plan->size)
                                                : 0;
}

/* Uploads lead by half the ring: far enough to keep the sums busy, and not so far that an upload
 * waits for the download just before it. */
enum lane plan_serial_turn(const struct plan *plan, int64_t turn, int64_t *piece) {
    int64_t lead = MIN((int64_t)divide_up(plan->limits->slot_count, 2), plan->pieces);
    if (turn < lead) {
        *piece = turn;
        return LANE_UP;
    }
    if (turn >= 2 * plan->pieces - lead) {
        *piece = turn - plan->pieces;
        return LANE_DOWN;
    }
    bool up = (turn - lead) % 2;
    *piece = (turn - lead) / 2 + (up ? lead : 0);
    return up ? LANE_UP : LANE_DOWN;
}
