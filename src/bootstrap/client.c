/* A guest's side of a meeting. */
#include "arena/wait.h"
#include "bootstrap/message.h"
#include "net/tcp.h"

#include <errno.h>
#include <string.h>

/* The chair knows who is missing, so a guest whose time is up tells it that, and gives it this long
 * to say who. */
#define PATIENCE_WITH_CHAIR SECOND

static ferry_result look_for_chair(struct meeting *meeting) {
    return meeting->look_around(meeting, only_rank(meeting_chair(meeting)), &(struct ranks){0});
}

static ferry_result knock_at_door(struct meeting *meeting) {
    meeting->socket = tcp_connect(&meeting->door, sizeof(struct note));
    meeting->absence = errno;
    if (meeting->socket < 0)
        return errno == EMFILE ? fail_system("cannot connect to another host") : FERRY_PENDING;
    struct pollfd attempt = {.fd = meeting->socket, .events = POLLOUT};
    ferry_result result = FERRY_OK;
    meeting->absence = ETIMEDOUT;
    while (result == FERRY_OK && !socket_wait(&attempt, 1, clock_now() + PROBE_INTERVAL))
        result = clock_now() >= meeting->deadline ? FERRY_PENDING : look_for_chair(meeting);
    if (result == FERRY_OK && (meeting->absence = tcp_outcome(meeting->socket)))
        result = FERRY_PENDING;
    if (result != FERRY_OK)
        socket_hang_up(&meeting->socket);
    return result;
}

ferry_result meeting_knock(struct meeting *meeting, const union ip *door) {
    meeting->door = door ? *door : (union ip){.v6 = {0}};
    if (door)
        return knock_at_door(meeting);
    meeting->socket = socket_connect(meeting->address.name, !meeting->address_is_a_guess);
    meeting->absence = errno;
    if (meeting->socket >= 0)
        return FERRY_OK;
    if (errno == ECONNREFUSED || errno == EACCES || errno == EAGAIN)
        return FERRY_PENDING;
    return fail_system("cannot connect to the other ranks");
}

static void tell_chair(const struct meeting *meeting, ferry_result result, struct agenda agenda) {
    struct note note;
    note_write(&note, meeting, result);
    if (result == FERRY_OK && agenda.entries)
        memcpy(note.body, entry_of(agenda, meeting->rank), agenda.entry_bytes);
    if (result == FERRY_OK && !meeting->rounds)
        note.members = member_list_of(meeting);
    note_send(meeting->socket, &note, -1);
}

static ferry_result await_chair(struct meeting *meeting) {
    struct pollfd chair = {.fd = meeting->socket, .events = POLLIN};
    while (!socket_wait(&chair, 1, clock_now() + PROBE_INTERVAL)) {
        if (clock_now() >= meeting->deadline) {
            tell_chair(meeting, FERRY_PENDING, (struct agenda){0});
            return socket_wait(&chair, 1, clock_now() + PATIENCE_WITH_CHAIR)
                       ? FERRY_OK
                       : meeting_fail_late(meeting, only_rank(meeting_chair(meeting)));
        }
        ferry_result result = look_for_chair(meeting);
        if (result == FERRY_OK)
            continue;
        /* The chair may have answered and left since the wait ended. Over the network the answer
         * may come later than word of that, and the connection tells of a real loss by itself. */
        bool may_lag = result == FERRY_PEER_LOST && ip_is_set(&meeting->door);
        if (socket_wait(&chair, 1,
                        clock_now() + (may_lag ? TCP_SILENCE_SECONDS * SECOND : MILLISECOND)))
            break;
        tell_chair(meeting, result, (struct agenda){0});
        return result;
    }
    return FERRY_OK;
}

static ferry_result hear_chair(struct meeting *meeting, struct note *note, int *fd, bool is_first) {
    TRY(await_chair(meeting));
    bool has_token = note_receive(meeting, meeting->socket, note, fd);
    /* A door that closes resets those who still queue at it. */
    bool was_reset =
        !has_token && ip_is_set(&meeting->door) && (errno == ECONNRESET || errno == EPIPE);
    if (is_first && (note->result == FERRY_PENDING || was_reset)) {
        meeting->absence = was_reset ? ECONNREFUSED : EAGAIN;
        return FERRY_PENDING;
    }
    if (has_token)
        return note_result(note);
    bool may_have_refused = is_first && (errno == 0 || errno == ECONNRESET);
    ferry_result result = note_fail_without(meeting, meeting_chair(meeting));
    if (!may_have_refused)
        return result;
    return fail(result, "%s, or refused this rank's token%s", ferry_last_error(),
                meeting->token_advice ? meeting->token_advice : "");
}

ferry_result guest_round(struct meeting *meeting, ferry_result own, struct agenda agenda) {
    tell_chair(meeting, own, agenda);
    TRY(own);
    size_t offset = 0;
    do {
        struct note note;
        TRY(hear_chair(meeting, &note, offset ? NULL : agenda.fd, !meeting->rounds && !offset));
        if (agenda.entries)
            memcpy((char *)agenda.entries + offset, note.body,
                   entry_bytes_from(meeting, agenda, offset));
        offset += sizeof note.body;
    } while (entry_bytes_from(meeting, agenda, offset));
    return FERRY_OK;
}

ferry_result guest_look(struct meeting *meeting) {
    struct note note;
    return socket_is_readable(meeting->socket) ? hear_chair(meeting, &note, NULL, false) : FERRY_OK;
}
