#include "api/group.h"

#include "comm/comm.h"

#include <stdlib.h>

struct open_group {
    ferry_request request; /* first, so that freeing the request frees the group */
    ferry_comm *creations; /* oldest first */
    struct open_group *outer;
};

static _Thread_local struct open_group *innermost;

bool group_is_open(void) {
    return innermost != NULL;
}

ferry_request *group_request(void) {
    return &innermost->request;
}

static void append_creations(struct open_group *group, ferry_comm *first) {
    ferry_comm **end = &group->creations;
    while (*end)
        end = &(*end)->next_in_group;
    *end = first;
}

void group_add_creation(ferry_comm *comm, ferry_comm **destination) {
    comm->destination = destination;
    append_creations(innermost, comm);
}

ferry_result ferry_group_start(void) {
    struct open_group *group = calloc(1, sizeof *group);
    if (!group)
        return fail_system("cannot allocate a group");
    group->outer = innermost;
    innermost = group;
    return FERRY_OK;
}

/* Waits for all, even after one has failed, and returns the first failure. */
static ferry_result finish_creations(ferry_comm *comm) {
    struct saved_error first = {0};
    for (ferry_comm *next; comm; comm = next) {
        next = comm->next_in_group;
        if (comm_is_inherited(comm))
            error_save(&first, fail_inherited("group_end"));
        else if (comm_wait_until_ready(comm) == FERRY_OK)
            *comm->destination = comm;
        else
            error_save(&first, comm_destroy(comm));
    }
    return error_restore(&first);
}

ferry_result ferry_group_end(ferry_request **request) {
    struct open_group *group = innermost;
    if (request)
        *request = group ? &group->request : NULL;
    if (!group)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_group_end: this thread has no open group");
    innermost = group->outer;
    /* An inner group's ops go to the outer group, unless a request for them is wanted now. */
    if (!innermost || request)
        launch_collected();
    if (innermost)
        append_creations(innermost, group->creations);
    ferry_result created =
        !innermost && group->creations ? finish_creations(group->creations) : FERRY_OK;
    if (request && created == FERRY_OK)
        return FERRY_OK;
    if (request)
        *request = NULL;
    if (innermost)
        request_move(&innermost->request, &group->request);
    TRY(request_finish(&group->request));
    return created;
}

void ferry_group_cancel(void) {
    launch_drop_collected();
    while (innermost) {
        for (ferry_comm *comm = innermost->creations; comm; comm = comm->next_in_group)
            comm_abort(comm);
        ferry_group_end(NULL);
    }
}
