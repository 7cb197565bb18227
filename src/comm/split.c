/* A communicator from some of another's ranks, which carries the addresses. */
#include "comm/start.h"

#include <errno.h>
#include <unistd.h>

struct wish {
    int32_t color, key;
};

struct place_in_child {
    int rank, size;
    int leader; /* the parent's rank that becomes rank 0 */
    int job_ranks[FERRY_MAX_RANKS];
};

static bool goes_before(const struct wish *wishes, int a, int b) {
    return wishes[a].key != wishes[b].key ? wishes[a].key < wishes[b].key : a < b;
}

static int rank_in_child(const struct wish *wishes, int size, int rank) {
    int before = 0;
    for (int other = 0; other < size; other++)
        before += wishes[other].color == wishes[rank].color && goes_before(wishes, other, rank);
    return before;
}

static struct place_in_child find_place(const struct wish *wishes, const struct arena *parent) {
    struct place_in_child place = {.rank = rank_in_child(wishes, parent->size, parent->rank)};
    for (int other = 0; other < parent->size; other++) {
        if (wishes[other].color != wishes[parent->rank].color)
            continue;
        int its_rank = rank_in_child(wishes, parent->size, other);
        place.size++;
        place.job_ranks[its_rank] = job_rank(parent->group, other);
        if (its_rank == 0)
            place.leader = other;
    }
    return place;
}

static ferry_result open_address(struct address *address, int *listener) {
    TRY(address_make_random(address));
    return socket_listen(address->name, listener);
}

static ferry_result meet(struct start *start, int listener) {
    if (start->meeting.rank == 0)
        return start_host(start, listener);
    ferry_result result;
    while ((result = start_join(start)) == FERRY_PENDING)
        TRY(start->absence == EAGAIN ? start_pause(start) : start_fail_without_host(start));
    return result;
}

ferry_result ferry_comm_split(ferry_comm *comm, int color, int key, ferry_comm **child,
                              const ferry_config *config) {
    const struct call call = {.name = "comm_split"};
    if (!child)
        return refuse(&call, "%s is NULL", "child");
    *child = NULL;
    TRY(check_comm(call.name, comm));
    TRY(check_config(call.name, config));
    if (color < FERRY_NO_COLOR)
        return refuse(&call, "color is %d; it must be FERRY_NO_COLOR or from 0 up", color);
    if (group_is_open())
        return refuse(&call, "%s", "it cannot be part of a group");

    struct wish wishes[FERRY_MAX_RANKS];
    TRY(ferry_all_gather(&(struct wish){color, key}, wishes, 2, FERRY_INT32, comm, NULL));
    struct place_in_child place = find_place(wishes, &endpoint_of(comm)->arena);

    /* A leader listens before it gives out its address. If it cannot, its ranks find nobody. */
    struct address own = {0}, addresses[FERRY_MAX_RANKS];
    int listener = -1;
    ferry_result opened = FERRY_OK;
    if (color != FERRY_NO_COLOR && place.rank == 0)
        opened = open_address(&own, &listener);
    ferry_result gathered = ferry_all_gather(&own, addresses, sizeof own, FERRY_UINT8, comm, NULL);
    if (gathered != FERRY_OK && listener >= 0)
        close(listener);
    TRY(gathered);
    TRY(opened);
    if (color == FERRY_NO_COLOR)
        return FERRY_OK;

    ferry_config own_config = config ? *config : endpoint_of(comm)->config;
    own_config.job_ranks = place.job_ranks;
    own_config.parent = comm;
    struct start start;
    start_begin(&start, place.rank, place.size, &own_config);
    start.fails_with_parent = true;
    start.meeting.address = addresses[place.leader];
    return start_end(&start, meet(&start, listener), child);
}
