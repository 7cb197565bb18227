#include "arena/meeting.h"

#include "arena/wait.h"
#include "base/ranks.h"
#include "base/settings.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Rank 0 knows who is missing, so a rank whose time is up tells it that, with FERRY_PENDING, and
 * gives it this long to say who. */
#define PATIENCE_WITH_HOST SECOND
/* Shorter than for other failures, so that rank 0 too reports a death within a second. */
#define LINGER_AFTER_DEATH (SECOND / 2)
/* Connections that have not yet shown the token. When there are more, the oldest goes. */
enum { MOST_STRANGERS = MOST_SOCKETS - FERRY_MAX_RANKS };

/* Keeps its layout in every version, so that versions can refuse each other by name. */
struct note {
    char token[TOKEN_BYTES];
    uint32_t version;
    int32_t rank, size;
    int32_t result;
    uint64_t slot_bytes;
    uint64_t verifies;
    char message[MESSAGE_BYTES];
};

ferry_result address_make_random(struct address *address) {
    char suffix[TOKEN_BYTES];
    *address = (struct address){0};
    TRY(random_token(suffix));
    snprintf(address->name, sizeof address->name, "ferry-%s", suffix);
    return random_token(address->token);
}

/* With a failure goes the thread's latest message. */
static void send_note(const struct meeting *meeting, int socket, ferry_result result, int fd) {
    struct note note;
    memset(&note, 0, sizeof note);
    memcpy(note.token, meeting->address.token, sizeof note.token);
    note.version = PROTOCOL_VERSION;
    note.rank = meeting->rank;
    note.size = meeting->size;
    note.result = result;
    note.slot_bytes = meeting->terms.slot_bytes;
    note.verifies = meeting->terms.verifies;
    if (result != FERRY_OK)
        snprintf(note.message, sizeof note.message, "%s", ferry_last_error());
    /* If the peer has gone, the next receive from it says so. */
    socket_send(socket, &note, sizeof note, fd);
}

static bool receive_note(const struct meeting *meeting, int socket, struct note *note, int *fd) {
    note->result = FERRY_OK;
    if (!socket_receive(socket, note, sizeof *note, fd))
        return false;
    note->message[sizeof note->message - 1] = '\0';
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof note->token; i++)
        difference |= (unsigned char)(note->token[i] ^ meeting->address.token[i]);
    return difference == 0;
}

static ferry_result result_of(const struct note *note) {
    if (note->result == FERRY_OK)
        return FERRY_OK;
    return fail(is_failure(note->result) ? note->result : FERRY_SYSTEM_ERROR, "%s", note->message);
}

static ferry_result blame_self(const struct meeting *meeting, ferry_result result) {
    if (result == FERRY_OK)
        return FERRY_OK;
    return fail(result, "rank %d cannot start: %s", job_rank(meeting->group, meeting->rank),
                ferry_last_error());
}

static ferry_result fail_late(const struct meeting *meeting, uint64_t missing) {
    struct text ranks = {0};
    text_add_ranks(&ranks, meeting->group, missing);
    return fail(FERRY_TIMEOUT, "timed out after %g s in start-up waiting for %s",
                (double)meeting->timeout / SECOND, ranks.string);
}

/* ---- Rank 0 ---- */

struct hall {
    struct meeting *meeting;
    /* The listener in rank 0's place, the ranks by number, and then the strangers. */
    struct pollfd sockets[MOST_SOCKETS];
    int socket_count;
    unsigned accepted;
    int64_t next_look;
    uint64_t missing;
    /* The first failure. Ranks that come after it are told, too. */
    ferry_result result;
    char message[MESSAGE_BYTES];
};

static void hang_up(struct pollfd *socket) {
    if (socket->fd >= 0)
        close(socket->fd);
    socket->fd = -1;
}

static void turn_away(struct hall *hall, struct pollfd *socket) {
    set_error_message("%s", hall->message);
    if (socket->fd >= 0)
        send_note(hall->meeting, socket->fd, hall->result, -1);
    hang_up(socket);
}

static void note_result(struct hall *hall, ferry_result result) {
    if (result == FERRY_OK || hall->result != FERRY_OK)
        return;
    hall->result = result;
    snprintf(hall->message, sizeof hall->message, "%s", ferry_last_error());
    if (hall->meeting->gave_up && hall->sockets[0].fd >= 0)
        hall->meeting->gave_up(hall->meeting, hall->message);
    for (int rank = 1; rank < hall->meeting->size; rank++)
        turn_away(hall, &hall->sockets[rank]);
}

static ferry_result check_newcomer(const struct hall *hall, const struct note *note) {
    int size = hall->meeting->size;
    int newcomer = job_rank(hall->meeting->group, note->rank),
        host = job_rank(hall->meeting->group, 0);
    if (note->version != PROTOCOL_VERSION)
        return fail(FERRY_MISMATCH, "rank %d runs another version of Ferry than rank %d", newcomer,
                    host);
    if (note->size != size || note->rank < 1 || note->rank >= size)
        return fail(FERRY_MISMATCH, "rank %d gives the size as %d, but rank %d as %d", newcomer,
                    note->size, host, size);
    if (!has_rank(hall->missing, note->rank))
        return fail(FERRY_MISMATCH, "two processes claim to be rank %d", newcomer);
    return result_of(note);
}

static void hear_stranger(struct hall *hall, struct pollfd *socket) {
    struct note note;
    if (!receive_note(hall->meeting, socket->fd, &note, NULL)) {
        hang_up(socket);
        return;
    }
    note_result(hall, check_newcomer(hall, &note));
    if (note.rank >= 0 && note.rank < FERRY_MAX_RANKS)
        hall->missing &= ~rank_bit(note.rank);
    if (hall->result != FERRY_OK) {
        turn_away(hall, socket);
        return;
    }
    hall->meeting->terms.verifies |= note.verifies != 0;
    hall->sockets[note.rank].fd = socket->fd;
    socket->fd = -1;
}

static void hear_rank(struct hall *hall, int rank) {
    struct note note;
    if (receive_note(hall->meeting, hall->sockets[rank].fd, &note, NULL))
        note_result(hall, note.result == FERRY_PENDING ? fail_late(hall->meeting, hall->missing)
                                                       : result_of(&note));
    else
        note_result(hall, fail(FERRY_PEER_LOST, "rank %d ended during start-up",
                               job_rank(hall->meeting->group, rank)));
    hall->missing &= ~rank_bit(rank);
}

/* It may be a rank that has yet to speak, so it is told to come again. */
static bool make_room(struct pollfd *stranger) {
    static const struct note come_again = {.version = PROTOCOL_VERSION, .result = FERRY_PENDING};
    if (stranger->fd < 0)
        return false;
    socket_send(stranger->fd, &come_again, sizeof come_again, -1);
    hang_up(stranger);
    return true;
}

static struct pollfd *stranger_at(struct hall *hall, unsigned turn) {
    return &hall->sockets[hall->meeting->size + turn % MOST_STRANGERS];
}

static void free_a_descriptor(struct hall *hall) {
    for (unsigned age = 0; age < MOST_STRANGERS; age++)
        if (make_room(stranger_at(hall, hall->accepted + age)))
            return;
    note_result(hall, blame_self(hall->meeting, fail_system("cannot accept a rank")));
    hall->missing = 0;
}

static void admit_stranger(struct hall *hall) {
    int socket = socket_accept(hall->sockets[0].fd);
    if (socket < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        free_a_descriptor(hall);
    if (socket < 0)
        return;
    struct pollfd *place = stranger_at(hall, hall->accepted++);
    make_room(place);
    place->fd = socket;
    hall->socket_count = hall->meeting->size + (int)MIN(hall->accepted, MOST_STRANGERS);
}

static void look_around(struct hall *hall) {
    uint64_t gone = 0;
    note_result(hall, hall->meeting->look_around(hall->meeting, hall->missing, &gone));
    hall->missing &= ~gone;
    hall->next_look = clock_now() + PROBE_INTERVAL;
}

/* Until each of the other ranks has sent one note. */
static void hear_everyone(struct hall *hall) {
    const struct meeting *meeting = hall->meeting;
    int64_t deadline = meeting->deadline;
    for (hall->missing = all_ranks(meeting->size) & ~rank_bit(0); hall->missing;) {
        if (hall->result != FERRY_OK && hall->sockets[0].fd < 0)
            return;
        if (hall->result != FERRY_OK)
            deadline = MIN(deadline,
                           clock_now() + (hall->result == FERRY_PEER_LOST ? LINGER_AFTER_DEATH
                                                                          : FAILED_START_LINGER));
        if (clock_now() >= deadline) {
            note_result(hall, fail_late(meeting, hall->missing));
            return;
        }
        if (!socket_wait(hall->sockets, hall->socket_count, MIN(deadline, hall->next_look))) {
            look_around(hall);
            continue;
        }
        for (int i = hall->socket_count - 1; i >= 0; i--) {
            if (!hall->sockets[i].revents || hall->sockets[i].fd < 0)
                continue;
            if (i >= meeting->size)
                hear_stranger(hall, &hall->sockets[i]);
            else if (i > 0)
                hear_rank(hall, i);
            else
                admit_stranger(hall);
        }
    }
}

static ferry_result make_arena(const struct meeting *meeting, struct arena *arena) {
    if (meeting->all_came)
        TRY(meeting->all_came(meeting->store));
    int fd;
    TRY(arena_create_file(meeting->size, meeting->terms, &fd));
    return arena_open(arena, fd, 0, meeting->size, meeting->terms);
}

static void tell_everyone(const struct hall *hall, int fd) {
    for (int rank = 1; rank < hall->meeting->size && hall->result == FERRY_OK; rank++)
        send_note(hall->meeting, hall->sockets[rank].fd, FERRY_OK, fd);
}

ferry_result meeting_host(struct meeting *meeting, int listener, struct arena *arena) {
    struct hall hall = {.meeting = meeting,
                        .socket_count = meeting->size,
                        .next_look = clock_now() + PROBE_INTERVAL};
    for (size_t i = 0; i < COUNT_OF(hall.sockets); i++)
        hall.sockets[i] = (struct pollfd){.fd = i ? -1 : listener, .events = POLLIN};
    note_result(&hall, blame_self(meeting, meeting->failure));
    hear_everyone(&hall);
    hang_up(&hall.sockets[0]);

    if (hall.result == FERRY_OK)
        note_result(&hall, blame_self(meeting, make_arena(meeting, arena)));
    tell_everyone(&hall, arena->fd);
    hear_everyone(&hall);
    tell_everyone(&hall, -1);

    for (int i = 0; i < hall.socket_count; i++)
        hang_up(&hall.sockets[i]);
    if (hall.result == FERRY_OK)
        return FERRY_OK;
    arena_close(arena);
    return fail(hall.result, "%s", hall.message);
}

/* ---- The other ranks ---- */

static ferry_result await_host(const struct meeting *meeting, int socket) {
    struct pollfd host = {.fd = socket, .events = POLLIN};
    while (!socket_wait(&host, 1, clock_now() + PROBE_INTERVAL)) {
        if (clock_now() >= meeting->deadline) {
            send_note(meeting, socket, FERRY_PENDING, -1);
            return socket_wait(&host, 1, clock_now() + PATIENCE_WITH_HOST)
                       ? FERRY_OK
                       : fail_late(meeting, rank_bit(0));
        }
        uint64_t gone;
        ferry_result result = meeting->look_around(meeting, rank_bit(0), &gone);
        if (result == FERRY_OK)
            continue;
        /* Rank 0 may have answered and left since the wait ended. */
        if (socket_wait(&host, 1, clock_now() + MILLISECOND))
            break;
        send_note(meeting, socket, result, -1);
        return result;
    }
    return FERRY_OK;
}

static ferry_result hear_host(const struct meeting *meeting, int socket, struct note *note,
                              int *fd) {
    TRY(await_host(meeting, socket));
    bool has_token = receive_note(meeting, socket, note, fd);
    if (note->result == FERRY_PENDING && fd)
        return FERRY_PENDING;
    if (has_token)
        return result_of(note);
    return fail(FERRY_PEER_LOST, "rank %d ended during start-up%s", job_rank(meeting->group, 0),
                fd ? ", or refused this rank's token" : "");
}

static ferry_result take_arena(const struct meeting *meeting, const struct note *note, int fd,
                               struct arena *arena) {
    if (fd < 0)
        return fail(FERRY_SYSTEM_ERROR, "cannot take the arena: too many open files");
    if (note->slot_bytes - 1 < MOST_SLOT_BYTES && note->slot_bytes % LEAST_SLOT_BYTES == 0)
        return arena_open(arena, fd, meeting->rank, meeting->size,
                          (struct terms){note->slot_bytes, note->verifies != 0});
    close(fd);
    return fail(FERRY_MISMATCH, "the arena that it was sent has impossible slots");
}

static ferry_result attend(const struct meeting *meeting, int socket, struct arena *arena) {
    send_note(meeting, socket, blame_self(meeting, meeting->failure), -1);
    TRY(meeting->failure);
    struct note note;
    int fd = -1;
    ferry_result result = hear_host(meeting, socket, &note, &fd);
    if (result != FERRY_OK) {
        if (fd >= 0)
            close(fd);
        return result;
    }
    result = take_arena(meeting, &note, fd, arena);
    send_note(meeting, socket, blame_self(meeting, result), -1);
    TRY(result);
    return hear_host(meeting, socket, &note, NULL);
}

ferry_result meeting_join(const struct meeting *meeting, struct arena *arena, int *absence) {
    int socket = socket_connect(meeting->address.name, !meeting->address_is_a_guess);
    *absence = socket < 0 ? errno : EAGAIN;
    if (socket < 0 && (errno == ECONNREFUSED || errno == EACCES || errno == EAGAIN))
        return FERRY_PENDING;
    if (socket < 0)
        return meeting->failure ? meeting->failure : fail_system("cannot connect to rank 0");
    ferry_result result = attend(meeting, socket, arena);
    close(socket);
    if (result != FERRY_OK)
        arena_close(arena);
    return result;
}
