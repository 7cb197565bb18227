/* A communicator from some of another's ranks, which carries the addresses. */
#include "comm/create.h"
#include "net/net.h"
#include "net/tcp.h"

#include <errno.h>

struct wish {
    int32_t color, key;
};

struct place_in_child {
    int rank, size;
    int leader; /* the parent's rank that becomes rank 0 */
    bool spans_hosts;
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
        place.spans_hosts |= !spread_is_here(&parent->spread, other);
        place.job_ranks[its_rank] = job_rank(parent->group, other);
        if (its_rank == 0)
            place.leader = other;
    }
    return place;
}

/* Where a leader waits for its ranks. */
struct invitation {
    struct address address;
    union ip door;
};

static ferry_result open_up(const struct net *net, struct invitation *invitation, int *listener,
                            int *door) {
    TRY(address_make_random(&invitation->address));
    TRY(socket_listen(invitation->address.name, listener));
    if (!net)
        return FERRY_OK;
    invitation->door = net_ip(net);
    return tcp_listen(&invitation->door, door);
}

static ferry_result join(struct start *start, const union ip *door) {
    ferry_result result;
    while ((result = start_join(start, door)) == FERRY_PENDING)
        TRY(start->meeting.absence == EAGAIN ? start_pause(start)
                                             : start_fail_without_chair(start));
    return result;
}

static ferry_result check_arguments(ferry_comm *comm, int color, ferry_comm **child,
                                    const ferry_config *config) {
    const struct call call = {.name = "comm_split"};
    if (!child)
        return refuse(&call, "%s is NULL", "child");
    *child = NULL;
    TRY(check_comm(call.name, comm));
    TRY(check_config(call.name, config));
    if (color < FERRY_NO_COLOR)
        return refuse(&call, "color is %d; it must be FERRY_NO_COLOR or from 0 up", color);
    return group_is_open() ? refuse(&call, "%s", "it cannot be part of a group") : FERRY_OK;
}

ferry_result ferry_comm_split(ferry_comm *comm, int color, int key, ferry_comm **child,
                              const ferry_config *config) {
    TRY(count_if_refused(comm, check_arguments(comm, color, child, config)));
    struct wish wishes[FERRY_MAX_RANKS];
    TRY(ferry_all_gather(&(struct wish){color, key}, wishes, 2, FERRY_INT32, comm, NULL));
    const struct endpoint *parent = endpoint_of(comm);
    struct place_in_child place = find_place(wishes, &parent->arena);

    /* A leader listens before it gives out its address. If it cannot, its ranks find nobody. */
    struct invitation own = {0}, invitations[FERRY_MAX_RANKS];
    int listener = -1, door = -1;
    ferry_result opened = FERRY_OK;
    if (color != FERRY_NO_COLOR && place.rank == 0)
        opened = open_up(place.spans_hosts ? parent->net : NULL, &own, &listener, &door);
    if (opened != FERRY_OK)
        socket_hang_up(&listener);
    ferry_result gathered =
        ferry_all_gather(&own, invitations, sizeof own, FERRY_UINT8, comm, NULL);
    if (gathered != FERRY_OK) {
        socket_hang_up(&listener);
        socket_hang_up(&door);
    }
    TRY(gathered);
    TRY(opened);
    if (color == FERRY_NO_COLOR)
        return FERRY_OK;

    ferry_config own_config = config ? *config : parent->config;
    own_config.job_ranks = place.job_ranks;
    own_config.parent = comm;
    struct start start;
    start_begin(&start, place.rank, place.size, &own_config);
    start.fails_with_parent = true;
    const struct invitation *invitation = &invitations[place.leader];
    bool is_near = spread_is_here(&parent->arena.spread, place.leader);
    start.meeting.address = invitation->address;
    return start_end(&start,
                     place.rank ? join(&start, is_near ? NULL : &invitation->door)
                                : start_chair(&start, listener, door),
                     child);
}
