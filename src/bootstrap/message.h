/* The one message format of the bootstrap and of the unique id's server. */
#pragma once

#include "base/random.h"
#include "base/rank_map.h"

/* The global ranks that a rank has given for the communicator. */
struct member_list {
    uint32_t hash[2]; /* 64 bits, in halves so that the message's alignment stays 4 */
    int32_t own;      /* the sender's global rank */
    char text[MEMBERS_TEXT_BYTES];
};

struct member_list member_list_of(const struct rank_map *rank_map, int rank);
bool member_list_matches(const struct member_list *list, const struct rank_map *rank_map);

enum store_verb { STORE_GET, STORE_SET, STORE_CLOSE };
enum { STORE_KEY_BYTES = 20 };

/* A request to the unique id's server. The reply to STORE_GET has the value. */
struct store_request {
    int32_t verb;
    char key[STORE_KEY_BYTES];
    char value[MESSAGE_BYTES - sizeof(int32_t) - STORE_KEY_BYTES];
};

/* Every version keeps this size and these offsets, so that builds can refuse each other by name. */
struct bootstrap_message {
    char token[TOKEN_BYTES];
    uint32_t build_id;
    int32_t rank, size;
    /* FERRY_PENDING from a client means that its deadline has passed. To a client, it means that
     * the client must connect again. */
    int32_t result;
    union {
        char body[MESSAGE_BYTES]; /* a failure's message, or a payload's entries */
        struct {
            char first_entry[MESSAGE_BYTES - sizeof(struct member_list)];
            struct member_list members; /* in a client's first message */
        };
        struct store_request request;
    };
};

/* If `result` is a failure, the body gets the thread's latest message. */
void message_init(struct bootstrap_message *message, const char token[TOKEN_BYTES],
                  ferry_result result);
/* Returns the message's result, and makes a failure's text the thread's latest message. */
ferry_result message_result(const struct bootstrap_message *message);
