/* The chair's side of a meeting. Anyone may connect, so a connection is a stranger's until it has
 * shown the token. When there are too many strangers, the oldest goes. */
#include "arena/wait.h"
#include "base/build_id.h"
#include "bootstrap/message.h"
#include "net/tcp.h"

#include <errno.h>
#include <string.h>

/* Shorter than for other failures, so that the chair too reports a death within a second. */
#define LINGER_AFTER_DEATH (SECOND / 2)

static int *listener_of(struct meeting *meeting) {
    return &meeting->hall.sockets[meeting->rank].fd;
}

static int *door_of(struct meeting *meeting) {
    return &meeting->hall.sockets[meeting->size].fd;
}

static int *stranger_at(struct meeting *meeting, unsigned turn) {
    return &meeting->hall.sockets[meeting->size + 1 + turn % MOST_STRANGERS].fd;
}

static struct ranks guests_of(const struct meeting *meeting) {
    return without_rank(meeting->members, meeting->rank);
}

void meeting_open(struct meeting *meeting, int listener) {
    struct hall *hall = &meeting->hall;
    for (size_t i = 0; i < COUNT_OF(hall->sockets); i++)
        hall->sockets[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    hall->socket_count = meeting->size + 1;
    hall->next_look = clock_now() + MILLISECOND;
    hall->missing = guests_of(meeting);
    *listener_of(meeting) = listener;
}

void meeting_add_door(struct meeting *meeting, int door) {
    *door_of(meeting) = door;
}

/* ---- Failures ---- */

static void turn_away(const struct meeting *meeting, int *socket) {
    struct note note;
    set_error_message("%s", meeting->message);
    note_write(&note, meeting, meeting->result);
    if (*socket >= 0)
        socket_send(*socket, &note, sizeof note, -1, 0);
    socket_hang_up(socket);
}

static void heed(struct meeting *meeting, ferry_result result) {
    if (!meeting_note_failure(meeting, result))
        return;
    if (meeting->gave_up && *listener_of(meeting) >= 0)
        meeting->gave_up(meeting, meeting->message);
    struct ranks guests = guests_of(meeting);
    FOR_EACH_RANK (rank, guests)
        turn_away(meeting, &meeting->hall.sockets[rank].fd);
}

/* ---- Strangers ---- */

/* It may be a rank that has yet to speak, so it is told to come again. */
static bool make_room(int *stranger) {
    static const struct note come_again = {.result = FERRY_PENDING};
    if (*stranger < 0)
        return false;
    socket_send(*stranger, &come_again, sizeof come_again, -1, 0);
    socket_hang_up(stranger);
    return true;
}

static void free_a_descriptor(struct meeting *meeting) {
    for (unsigned age = 0; age < MOST_STRANGERS; age++)
        if (make_room(stranger_at(meeting, meeting->hall.accepted + age)))
            return;
    heed(meeting, meeting_blame_self(meeting, fail_system("cannot accept a rank")));
    meeting->hall.missing = (struct ranks){0};
}

static void admit_stranger(struct meeting *meeting, int socket) {
    struct hall *hall = &meeting->hall;
    if (socket < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        free_a_descriptor(meeting);
    if (socket < 0)
        return;
    int *place = stranger_at(meeting, hall->accepted++);
    make_room(place);
    *place = socket;
    hall->socket_count = meeting->size + 1 + (int)MIN(hall->accepted, MOST_STRANGERS);
}

static ferry_result check_newcomer(const struct meeting *meeting, const struct note *note) {
    int newcomer = job_rank(meeting->group, note->rank),
        chair = job_rank(meeting->group, meeting->rank);
    if (note->build_id != build_id)
        return fail(FERRY_MISMATCH,
                    "rank %d runs another version of Ferry than rank %d: their builds are %u and "
                    "%u; install one built from the same sources for all ranks",
                    newcomer, chair, note->build_id, build_id);
    /* In a whole job, a size that differs is better named as that. */
    if (note->result == FERRY_OK && (note->size == meeting->size || meeting->group->is_part) &&
        memcmp(note->members.hash, member_list_of(meeting).hash, sizeof note->members.hash) != 0)
        return fail_other_members(meeting, &note->members);
    if (note->size != meeting->size || note->rank < 0 || note->rank >= meeting->size)
        return fail(FERRY_MISMATCH, "rank %d gives the size as %d, but rank %d as %d", newcomer,
                    note->size, chair, meeting->size);
    if (!has_rank(&meeting->hall.missing, note->rank))
        return fail(FERRY_MISMATCH, "two processes claim to be rank %d", newcomer);
    return note_result(note);
}

/* ---- Listening ---- */

static void take_entry(struct agenda agenda, int rank, const struct note *note) {
    if (agenda.entries)
        memcpy(entry_of(agenda, rank), note->body, agenda.entry_bytes);
}

static void hear_stranger(struct meeting *meeting, int *socket, struct agenda agenda) {
    struct note note;
    if (!note_receive(meeting, *socket, &note, NULL)) {
        socket_hang_up(socket);
        return;
    }
    heed(meeting, check_newcomer(meeting, &note));
    if (note.rank >= 0 && note.rank < FERRY_MAX_RANKS)
        remove_rank(&meeting->hall.missing, note.rank);
    if (meeting->result != FERRY_OK) {
        turn_away(meeting, socket);
        return;
    }
    take_entry(agenda, note.rank, &note);
    meeting->hall.sockets[note.rank].fd = *socket;
    *socket = -1;
}

static void hear_guest(struct meeting *meeting, int rank, struct agenda agenda) {
    struct hall *hall = &meeting->hall;
    struct note note;
    if (!note_receive(meeting, hall->sockets[rank].fd, &note, NULL))
        heed(meeting, note_fail_without(meeting, rank));
    else if (note.result == FERRY_PENDING)
        heed(meeting,
             meeting_fail_late(meeting,
                               any_rank(hall->missing) ? hall->missing : only_rank(meeting->rank)));
    else if (note.result != FERRY_OK)
        heed(meeting, note_result(&note));
    else
        take_entry(agenda, rank, &note);
    remove_rank(&hall->missing, rank);
}

static void listen_until(struct meeting *meeting, int64_t deadline, struct agenda agenda) {
    struct hall *hall = &meeting->hall;
    if (!socket_wait(hall->sockets, hall->socket_count, deadline))
        return;
    for (int i = hall->socket_count - 1; i >= 0; i--) {
        int *socket = &hall->sockets[i].fd;
        if (!hall->sockets[i].revents || *socket < 0)
            continue;
        if (socket == listener_of(meeting))
            admit_stranger(meeting, socket_accept(*socket));
        else if (socket == door_of(meeting))
            admit_stranger(meeting, tcp_accept(*socket, sizeof(struct note)));
        else if (i > meeting->size)
            hear_stranger(meeting, socket, agenda);
        else
            hear_guest(meeting, i, agenda);
    }
}

/* Often at first, as a rank on another host may be asking for a door. */
static void look_around(struct meeting *meeting, int64_t waited) {
    struct hall *hall = &meeting->hall;
    struct ranks gone = {0};
    heed(meeting, meeting->look_around(meeting, hall->missing, &gone));
    hall->missing = ranks_minus(hall->missing, gone);
    hall->next_look = clock_now() + CLAMP(waited / 4, MILLISECOND, PROBE_INTERVAL);
}

static void hear_everyone(struct meeting *meeting, struct agenda agenda) {
    struct hall *hall = &meeting->hall;
    int64_t began = clock_now(), deadline = meeting->deadline;
    while (any_rank(hall->missing) && (meeting->result == FERRY_OK || *listener_of(meeting) >= 0)) {
        int64_t now = clock_now();
        if (meeting->result != FERRY_OK)
            deadline =
                MIN(deadline, now + (meeting->result == FERRY_PEER_LOST ? LINGER_AFTER_DEATH
                                                                        : FAILED_START_LINGER));
        if (now >= deadline) {
            heed(meeting, meeting_fail_late(meeting, hall->missing));
            return;
        }
        listen_until(meeting, MIN(deadline, hall->next_look), agenda);
        if (any_rank(hall->missing) && clock_now() >= hall->next_look)
            look_around(meeting, now - began);
    }
}

void hall_look(struct meeting *meeting) {
    listen_until(meeting, 0, (struct agenda){0});
}

/* ---- Rounds ---- */

static void close_doors(struct meeting *meeting) {
    socket_hang_up(listener_of(meeting));
    socket_hang_up(door_of(meeting));
    for (unsigned turn = 0; turn < MOST_STRANGERS; turn++)
        socket_hang_up(stranger_at(meeting, turn));
    if (meeting->result == FERRY_OK && meeting->all_came)
        heed(meeting, meeting_blame_self(meeting, meeting->all_came(meeting)));
}

static void answer(struct meeting *meeting, struct agenda agenda) {
    struct ranks guests = guests_of(meeting);
    size_t offset = 0;
    do {
        struct note note;
        note_write(&note, meeting, FERRY_OK);
        if (agenda.entries)
            memcpy(note.body, (char *)agenda.entries + offset,
                   entry_bytes_from(meeting, agenda, offset));
        FOR_EACH_RANK (rank, guests)
            if (meeting->result == FERRY_OK && !note_send(meeting->hall.sockets[rank].fd, &note,
                                                          agenda.fd && !offset ? *agenda.fd : -1))
                heed(meeting, fail(FERRY_TIMEOUT, "rank %d stopped listening during start-up",
                                   job_rank(meeting->group, rank)));
        offset += sizeof note.body;
    } while (entry_bytes_from(meeting, agenda, offset));
}

void hall_round(struct meeting *meeting, ferry_result own, struct agenda agenda) {
    heed(meeting, own);
    hear_everyone(meeting, agenda);
    if (meeting->rounds == 0)
        close_doors(meeting);
    answer(meeting, agenda);
    meeting->hall.missing = guests_of(meeting);
}
