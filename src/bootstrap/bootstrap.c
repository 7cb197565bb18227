#include "bootstrap/message.h"

ferry_result address_make_random(struct address *address) {
    char suffix[TOKEN_BYTES];
    *address = (struct address){0};
    TRY(random_token(suffix));
    snprintf(address->name, sizeof address->name, "ferry-%s", suffix);
    return random_token(address->token);
}

ferry_result meeting_blame_self(const struct meeting *meeting, ferry_result result) {
    if (result == FERRY_OK)
        return FERRY_OK;
    return fail(result, "rank %d cannot start: %s", job_rank(meeting->group, meeting->rank),
                ferry_last_error());
}

ferry_result meeting_fail_late(const struct meeting *meeting, struct ranks missing) {
    struct text ranks = {0};
    text_add_ranks(&ranks, meeting->group, missing);
    return fail(FERRY_TIMEOUT, "timed out after %g s in start-up waiting for %s%s",
                (double)meeting->timeout / SECOND, ranks.string,
                meeting->absence_advice && !meeting->rounds ? meeting->absence_advice : "");
}

bool meeting_note_failure(struct meeting *meeting, ferry_result result) {
    if (!is_failure(result) || meeting->result != FERRY_OK)
        return false;
    meeting->result = result;
    snprintf(meeting->message, sizeof meeting->message, "%s", ferry_last_error());
    return true;
}

static ferry_result outcome(const struct meeting *meeting) {
    return meeting->result ? fail(meeting->result, "%s", meeting->message) : FERRY_OK;
}

static bool is_chair(const struct meeting *meeting) {
    return meeting->rank == meeting_chair(meeting);
}

ferry_result meeting_round(struct meeting *meeting, ferry_result own, struct agenda agenda) {
    TRY(outcome(meeting));
    if (is_chair(meeting)) {
        hall_round(meeting, own, agenda);
    } else {
        ferry_result result = guest_round(meeting, own, agenda);
        if (result == FERRY_PENDING)
            return result;
        meeting_note_failure(meeting, result);
    }
    meeting->rounds++;
    return outcome(meeting);
}

ferry_result meeting_look(struct meeting *meeting) {
    TRY(outcome(meeting));
    if (is_chair(meeting))
        hall_look(meeting);
    else
        meeting_note_failure(meeting, guest_look(meeting));
    return outcome(meeting);
}

void meeting_close(struct meeting *meeting) {
    if (!is_chair(meeting))
        socket_hang_up(&meeting->socket);
    for (int i = 0; i < meeting->hall.socket_count; i++)
        socket_hang_up(&meeting->hall.sockets[i].fd);
}
