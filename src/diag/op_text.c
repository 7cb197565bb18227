#include "diag/op_text.h"

#include <inttypes.h>

void text_add_op(struct text *text, const struct rank_map *rank_map, const struct op_record *call) {
    int kind = call->what.kind;
    text_add(text, "%s", kind_name(kind));
    if (is_collective(call))
        text_add(text, " #%" PRId64, call->number);
    else if (kind == KIND_RECV && call->peer == FERRY_ANY_RANK)
        text_add(text, " from any rank");
    else if (kind == KIND_SEND || kind == KIND_RECV)
        text_add(text, " %s rank %d", kind == KIND_SEND ? "to" : "from",
                 global_rank(rank_map, call->peer));
    if (call->is_unscheduled && !call->is_eager)
        text_add(text, " in a graph");
}

void text_add_whole_op(struct text *text, const struct rank_map *rank_map,
                       const struct op_record *call) {
    text_add_op(text, rank_map, call);
    if (is_collective(call))
        text_add_arguments(text, rank_map, &call->what);
    else if (call->what.kind != KIND_START_UP)
        text_add(text, " with %" PRIu64 " bytes", call->what.bytes);
    if (call->tag)
        text_add(text, ", tag %d", call->tag);
}
