#include "bootstrap/message.h"

#include "base/build_id.h"

#include <stdio.h>

_Static_assert(sizeof(struct bootstrap_message) == 1076, "other builds must be able to read it");

struct member_list member_list_of(const struct rank_map *rank_map, int rank) {
    uint64_t hash = rank_map_hash(rank_map);
    struct member_list list = {{(uint32_t)hash, (uint32_t)(hash >> 32)},
                               .own = global_rank(rank_map, rank)};
    struct text text = {0};
    text_add_members(&text, rank_map);
    memcpy(list.text, text.string, sizeof list.text - 1);
    return list;
}

bool member_list_matches(const struct member_list *list, const struct rank_map *rank_map) {
    return (list->hash[0] | (uint64_t)list->hash[1] << 32) == rank_map_hash(rank_map);
}

void message_init(struct bootstrap_message *message, const char token[TOKEN_BYTES],
                  ferry_result result) {
    memset(message, 0, sizeof *message);
    memcpy(message->token, token, sizeof message->token);
    message->build_id = build_id;
    message->result = result;
    if (is_failure(result))
        snprintf(message->body, sizeof message->body, "%s", ferry_last_error());
}

ferry_result message_result(const struct bootstrap_message *message) {
    if (message->result == FERRY_OK)
        return FERRY_OK;
    return fail(is_failure(message->result) ? message->result : FERRY_SYSTEM_ERROR, "%.*s",
                MESSAGE_BYTES - 1, message->body);
}
