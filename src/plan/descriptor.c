#include "plan/descriptor.h"

#include "base/numbers.h"
#include "base/types.h"

#include <inttypes.h>

_Static_assert(KIND_COUNT <= 16 && DTYPE_COUNT <= 32 && OP_COUNT <= 16 && FERRY_MAX_RANKS <= 1024,
               "each must fit its field of the descriptor");

const char *kind_name(int kind) {
    static const char *const names[KIND_COUNT] = {
        "barrier",    "broadcast", "all_gather",     "gather", "scatter", "all_to_all",
        "all_reduce", "reduce",    "reduce_scatter", "send",   "recv",    "start-up",
    };
    return kind >= 0 && kind < KIND_COUNT ? names[kind] : "something unreadable";
}

/* Leaves the types of collectives that do not reduce to types_match. */
static bool same_call(const struct descriptor *a, const struct descriptor *b) {
    return a->kind == b->kind && a->root == b->root && a->on_device == b->on_device &&
           a->has_blocks == b->has_blocks &&
           (a->bytes == b->bytes || a->open_ended || b->open_ended) &&
           (!kind_reduces(a->kind) || (a->dtype == b->dtype && a->op == b->op));
}

void text_add_arguments(struct text *text, const struct rank_map *rank_map,
                        const struct descriptor *call) {
    if (call->kind == KIND_BARRIER || !kind_is_collective(call->kind) ||
        call->dtype >= DTYPE_COUNT || call->op >= OP_COUNT)
        return;
    bool uneven = call->open_ended || (call->has_blocks && call->kind != KIND_ALL_TO_ALL);
    text_add(text, " with %s%" PRIu64 " %s", uneven ? "blocks of up to " : "",
             call->bytes / dtype_size(call->dtype), dtype_name(call->dtype));
    if (kind_reduces(call->kind))
        text_add(text, ", %s", op_name(call->op));
    if (kind_starts_at_root(call->kind) || kind_ends_at_root(call->kind))
        text_add(text, ", root %d", global_rank(rank_map, call->root));
}

static struct ranks ranks_like(const struct header_set *headers, struct ranks ranks, int member) {
    FOR_EACH_RANK (rank, ranks)
        if (!same_call(&headers->descriptors[member], &headers->descriptors[rank]) ||
            headers->descriptors[member].dtype != headers->descriptors[rank].dtype)
            remove_rank(&ranks, rank);
    return ranks;
}

static struct ranks fewest_alike(const struct header_set *headers, struct ranks ranks) {
    struct ranks smallest = ranks;
    FOR_EACH_RANK (rank, ranks) {
        struct ranks alike = ranks_like(headers, ranks, rank);
        ranks = ranks_minus(ranks, alike);
        if (count_ranks(alike) < count_ranks(smallest))
            smallest = alike;
    }
    return smallest;
}

/* Names each set of ranks that made the same call. The smallest set comes first, as it is the
 * likeliest to be wrong. */
static ferry_result fail_mismatch(const struct header_set *headers) {
    bool memory_differs = false;
    for (int rank = 1; rank < headers->size; rank++)
        memory_differs |= headers->descriptors[rank].on_device != headers->descriptors[0].on_device;
    struct text text = {0};
    int kind_before = -1;
    for (struct ranks unnamed = all_ranks(headers->size); any_rank(unnamed);) {
        struct ranks alike = fewest_alike(headers, unnamed);
        const struct descriptor *call = &headers->descriptors[lowest_rank(alike)];
        unnamed = ranks_minus(unnamed, alike);
        text_add_ranks(&text, headers->rank_map, alike);
        if (call->kind == kind_before)
            text_add(&text, " called it");
        else
            text_add(&text, " called %s #%" PRIu64, kind_name(call->kind), headers->sequence);
        kind_before = call->kind;
        text_add_arguments(&text, headers->rank_map, call);
        if (memory_differs && call->kind != KIND_BARRIER)
            text_add(&text, ", in %s memory", call->on_device ? "device" : "host");
        text_add(&text, "%s", any_rank(unnamed) ? "; " : "");
    }
    return fail(FERRY_MISMATCH, "%s", text.string);
}

static ferry_result compare_pairwise(const struct header_set *headers) {
    for (int sender = 0; sender < headers->size; sender++)
        for (int receiver = 0; receiver < headers->size; receiver++) {
            uint64_t sent = headers->lengths[sender][receiver];
            uint64_t expected = headers->lengths[receiver][headers->size + sender];
            if (sent != expected)
                return fail(FERRY_MISMATCH,
                            "in %s #%" PRIu64 ", rank %d sends %" PRIu64
                            " bytes to rank %d, which expects %" PRIu64,
                            kind_name(headers->descriptors[0].kind), headers->sequence,
                            global_rank(headers->rank_map, sender), sent,
                            global_rank(headers->rank_map, receiver), expected);
        }
    return FERRY_OK;
}

/* A rank that moves no data has no type to get wrong. */
static ferry_dtype moved_type(const struct descriptor *call) {
    return call->bytes ? call->dtype : FERRY_UINT8;
}

/* Each rank's type must match that of the ranks with which it exchanges data. */
static bool types_match(const struct header_set *headers) {
    const struct descriptor *first = &headers->descriptors[0];
    bool has_root = kind_starts_at_root(first->kind) || kind_ends_at_root(first->kind);
    ferry_dtype wanted = moved_type(&headers->descriptors[first->root % headers->size]);
    for (int rank = 0; rank < headers->size; rank++) {
        ferry_dtype own = moved_type(&headers->descriptors[rank]);
        if (!dtypes_match(wanted, own))
            return false;
        if (!has_root && wanted == FERRY_UINT8)
            wanted = own;
    }
    return true;
}

ferry_result headers_compare(const struct header_set *headers, uint64_t *longest) {
    const struct descriptor *first = &headers->descriptors[0];
    *longest = 0;
    for (int rank = 0; rank < headers->size; rank++) {
        if (!same_call(first, &headers->descriptors[rank]) || !kind_is_collective(first->kind))
            return fail_mismatch(headers);
        *longest = MAX(*longest, headers->descriptors[rank].bytes);
    }
    if (!kind_reduces(first->kind) && !types_match(headers))
        return fail_mismatch(headers);
    if (!first->has_blocks)
        return FERRY_OK;
    TRY(compare_pairwise(headers));
    for (int rank = 0; rank < headers->size; rank++)
        if (!headers->descriptors[rank].open_ended && headers->descriptors[rank].bytes != *longest)
            return fail(FERRY_MISMATCH,
                        "in %s #%" PRIu64 ", rank %d takes all blocks to have %" PRIu64
                        " bytes, but others exchange %" PRIu64,
                        kind_name(first->kind), headers->sequence,
                        global_rank(headers->rank_map, rank), headers->descriptors[rank].bytes,
                        *longest);
    return FERRY_OK;
}
