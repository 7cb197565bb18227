/* What the chair and the guests of a meeting say to each other, and each side's part in it. */
#pragma once

#include "bootstrap/bootstrap.h"

/* The global ranks that a rank has given for the group. */
struct member_list {
    uint32_t hash[2]; /* 64 bits, without changing the note's alignment */
    int32_t own;
    char text[MEMBERS_TEXT_BYTES];
};

struct member_list member_list_of(const struct meeting *meeting);
/* The error for a list that is not this rank's. */
ferry_result fail_other_members(const struct meeting *meeting, const struct member_list *other);

/* Keeps its layout in every version, so that builds can refuse each other by name. */
struct note {
    char token[TOKEN_BYTES];
    uint32_t build_id;
    int32_t rank, size;
    /* FERRY_PENDING from the chair means "come again", and from a guest "my time is up". */
    int32_t result;
    union {
        char body[MESSAGE_BYTES]; /* a failure's message, or entries */
        struct {
            char first_entry[MESSAGE_BYTES - sizeof(struct member_list)];
            struct member_list members; /* in a guest's first note, unless that is a failure */
        };
    };
};

/* With a failure goes the thread's latest message. */
void note_write(struct note *note, const struct meeting *meeting, ferry_result result);
/* Gives false only if the peer does not read. If it has gone, the next receive says so. */
bool note_send(int socket, const struct note *note, int fd);
/* Whether a whole note came with the token. If not, errno is 0 or the cause. */
bool note_receive(const struct meeting *meeting, int socket, struct note *note, int *fd);
ferry_result note_result(const struct note *note);
/* The error for when no note came from `rank`, by errno. */
ferry_result note_fail_without(const struct meeting *meeting, int rank);

static inline char *entry_of(struct agenda agenda, int rank) {
    return (char *)agenda.entries + (size_t)rank * agenda.entry_bytes;
}

/* Of the chair's answer, in the note that goes on from `offset`. */
static inline size_t entry_bytes_from(const struct meeting *meeting, struct agenda agenda,
                                      size_t offset) {
    return window_bytes((size_t)meeting->size * agenda.entry_bytes, offset, MESSAGE_BYTES);
}

/* Keeps the first failure, and gives whether this is it. */
bool meeting_note_failure(struct meeting *meeting, ferry_result result);

void hall_round(struct meeting *meeting, ferry_result own, struct agenda agenda);
void hall_look(struct meeting *meeting);
ferry_result guest_round(struct meeting *meeting, ferry_result own, struct agenda agenda);
ferry_result guest_look(struct meeting *meeting);
