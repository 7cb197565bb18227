#include "bootstrap/message.h"

#include "base/build_id.h"

#include <errno.h>
#include <string.h>

#define PATIENCE_WITH_READER (10 * SECOND)

struct member_list member_list_of(const struct meeting *meeting) {
    uint64_t hash = group_hash(meeting->group);
    struct member_list list = {{(uint32_t)hash, (uint32_t)(hash >> 32)},
                               .own = job_rank(meeting->group, meeting->rank)};
    struct text text = {0};
    text_add_members(&text, meeting->group);
    memcpy(list.text, text.string, sizeof list.text - 1);
    return list;
}

ferry_result fail_other_members(const struct meeting *meeting, const struct member_list *other) {
    struct member_list own = member_list_of(meeting);
    return fail(FERRY_MISMATCH, "rank %d gives the group's members as %.*s, but rank %d as %s",
                other->own, (int)sizeof other->text, other->text, own.own, own.text);
}

void note_write(struct note *note, const struct meeting *meeting, ferry_result result) {
    memset(note, 0, sizeof *note);
    memcpy(note->token, meeting->address.token, sizeof note->token);
    note->build_id = build_id;
    note->rank = meeting->rank;
    note->size = meeting->size;
    note->result = result;
    if (is_failure(result))
        snprintf(note->body, sizeof note->body, "%s", ferry_last_error());
}

bool note_send(int socket, const struct note *note, int fd) {
    return socket_send(socket, note, sizeof *note, fd, clock_now() + PATIENCE_WITH_READER) ||
           errno != EAGAIN;
}

bool note_receive(const struct meeting *meeting, int socket, struct note *note, int *fd) {
    note->result = FERRY_OK;
    return socket_receive(socket, note, sizeof *note, fd) &&
           tokens_match(note->token, meeting->address.token);
}

ferry_result note_result(const struct note *note) {
    if (note->result == FERRY_OK)
        return FERRY_OK;
    return fail(is_failure(note->result) ? note->result : FERRY_SYSTEM_ERROR, "%.*s",
                MESSAGE_BYTES - 1, note->body);
}

ferry_result note_fail_without(const struct meeting *meeting, int rank) {
    bool is_cut_off = errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH;
    return fail(FERRY_PEER_LOST, "rank %d %s during start-up", job_rank(meeting->group, rank),
                is_cut_off ? "was cut off" : "ended");
}
