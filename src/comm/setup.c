#include "comm/setup.h"

#include "base/thread.h"
#include "net/net.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_WITH_CAUSE (300 * MILLISECOND)

/* What a rank says of itself first. */
struct profile {
    uint64_t host_id;
    uint64_t slot_bytes;
    uint32_t verifies;
    int32_t pid;
    union ip came_from; /* none if it came to the chair's Unix socket */
};

/* And then, if any came over the network. */
struct whereabouts {
    uint64_t machine_id;
    char host[HOST_NAME_BYTES];
    char provider[PROVIDER_BYTES];
    char meeting_place[SOCKET_NAME_BYTES]; /* of its host's ranks, if it is their lowest */
};

struct assembly {
    struct start *start;
    struct meeting *meeting;
    struct spread spread;
    struct terms terms;
    union ip ip;
    int listener;
    struct profile profiles[FERRY_MAX_RANKS];
    struct whereabouts whereabouts[FERRY_MAX_RANKS];
    struct net_door doors[FERRY_MAX_RANKS];
};

#define TABLE(array) ((struct agenda){array, sizeof *(array), NULL})

/* `own` is how this rank's work since the last round went. */
static ferry_result take_turn(struct meeting *meeting, ferry_result own, struct agenda agenda) {
    return meeting_round(meeting, meeting_blame_self(meeting, own), agenda);
}

/* ---- Who is where ---- */

static ferry_result exchange_profiles(struct assembly *assembly) {
    struct meeting *meeting = assembly->meeting;
    struct terms wishes = assembly->start->endpoint->wishes;
    struct profile *own = &assembly->profiles[meeting->rank];
    *own = (struct profile){start_host_id(), wishes.slot_bytes, wishes.verifies, .pid = getpid()};
    if (ip_is_set(&meeting->door))
        getsockname(meeting->socket, &own->came_from.any, &(socklen_t){sizeof own->came_from});
    return take_turn(meeting, FERRY_OK, TABLE(assembly->profiles));
}

/* Every rank comes to the same result. */
static ferry_result read_profiles(struct assembly *assembly, bool *all_came_here) {
    const struct profile *profiles = assembly->profiles;
    uint64_t host_ids[FERRY_MAX_RANKS];
    *all_came_here = true;
    assembly->terms.slot_bytes = profiles[0].slot_bytes;
    for (int rank = 0; rank < assembly->meeting->size; rank++) {
        bool came_here = !ip_is_set(&profiles[rank].came_from);
        *all_came_here &= came_here;
        host_ids[rank] = profiles[came_here ? 0 : rank].host_id;
        assembly->terms.verifies |= profiles[rank].verifies != 0;
    }
    if (profiles[0].slot_bytes - 1 >= MOST_SLOT_BYTES || profiles[0].slot_bytes % LEAST_SLOT_BYTES)
        return fail(FERRY_MISMATCH, "rank %d asks for impossible slots",
                    job_rank(assembly->meeting->group, 0));
    return spread_init(&assembly->spread, assembly->meeting->rank, assembly->meeting->size,
                       host_ids);
}

/* ---- The arena ---- */

/* Among the meeting's members. Its own failures name this rank. */
static ferry_result share_arena(struct assembly *assembly, struct meeting *meeting) {
    int fd = -1;
    ferry_result result = FERRY_OK;
    if (meeting->rank == meeting_chair(meeting))
        result = arena_create_file(&assembly->spread, assembly->terms, &fd);
    result = take_turn(meeting, result, (struct agenda){.fd = &fd});
    if (result != FERRY_OK) {
        if (fd >= 0)
            close(fd);
        return result;
    }
    return meeting_blame_self(
        meeting, fd < 0 ? fail(FERRY_SYSTEM_ERROR, "cannot take the arena: too many open files")
                        : arena_open(&assembly->start->endpoint->arena, fd, meeting->rank,
                                     &assembly->spread, assembly->terms));
}

/* While a rank is busy away from the meeting of all. */
static ferry_result look_up(void *context, struct ranks missing) {
    struct meeting *meeting = ((struct assembly *)context)->meeting;
    TRY(meeting_look(meeting));
    return meeting->look_around(meeting, missing, &(struct ranks){0});
}

static ferry_result look_up_from_host(struct meeting *meeting, struct ranks missing,
                                      struct ranks *gone) {
    ferry_result result = look_up(meeting->context, missing);
    if (result != FERRY_OK)
        *gone = missing;
    return result;
}

static ferry_result attend_host_meeting(struct assembly *assembly, struct meeting *meeting) {
    if (assembly->listener >= 0)
        meeting_open(meeting, assembly->listener);
    else
        TRY(meeting_knock(meeting, NULL));
    assembly->listener = -1;
    ferry_result result = share_arena(assembly, meeting);
    meeting_close(meeting);
    return result;
}

static ferry_result share_arena_on_host(struct assembly *assembly) {
    const struct meeting *all = assembly->meeting;
    struct meeting meeting = {all->rank,          all->size,
                              all->group,         assembly->spread.here,
                              all->address,       .timeout = all->timeout,
                              all->deadline,      look_up_from_host,
                              .context = assembly};
    struct ranks chair = only_rank(meeting_chair(&meeting));
    snprintf(meeting.address.name, sizeof meeting.address.name, "%.*s", SOCKET_NAME_BYTES - 1,
             assembly->whereabouts[meeting_chair(&meeting)].meeting_place);
    ferry_result result;
    while ((result = attend_host_meeting(assembly, &meeting)) == FERRY_PENDING) {
        TRY(look_up(assembly, chair));
        if (clock_now() >= meeting.deadline)
            return meeting_fail_late(&meeting, chair);
        sleep_for(MILLISECOND);
    }
    /* A rank leaves this meeting when the other fails, which then knows why. */
    for (int64_t until = clock_now() + PATIENCE_WITH_CAUSE;
         result == FERRY_PEER_LOST && clock_now() < until; sleep_for(MILLISECOND))
        TRY(meeting_look(assembly->meeting));
    return result;
}

/* ---- The network ---- */

static ferry_result find_way_out(struct assembly *assembly, struct whereabouts *own) {
    union ip hint = assembly->meeting->door;
    for (int rank = 0; rank < assembly->spread.size && !ip_is_set(&hint); rank++)
        if (!spread_is_here(&assembly->spread, rank))
            hint = assembly->profiles[rank].came_from;
    TRY(start_choose_ip(assembly->start, &hint, &assembly->ip));
    own->machine_id = start_machine_id();
    char name[sizeof own->host - sizeof " at " - sizeof(struct ip_text)] = "";
    gethostname(name, sizeof name - 1);
    snprintf(own->host, sizeof own->host, "%s at %s", name, ip_text(&assembly->ip).string);
    return fabric_best_provider(&assembly->ip, own->provider);
}

static ferry_result find_whereabouts(struct assembly *assembly) {
    int rank = assembly->meeting->rank;
    struct whereabouts *own = &assembly->whereabouts[rank];
    if (assembly->spread.seat_of[rank] == 0) {
        struct address address;
        TRY(address_make_random(&address));
        TRY(socket_listen(address.name, &assembly->listener));
        memcpy(own->meeting_place, address.name, sizeof own->meeting_place);
    }
    return assembly->spread.hosts > 1 ? find_way_out(assembly, own) : FERRY_OK;
}

/* The one that all ranks like best, or else the one that all are likely to have. */
static const char *common_provider(const struct assembly *assembly) {
    const char *own = assembly->whereabouts[assembly->meeting->rank].provider;
    for (int rank = 0; rank < assembly->spread.size; rank++)
        if (strncmp(assembly->whereabouts[rank].provider, own, PROVIDER_BYTES) != 0)
            return "tcp";
    return own;
}

static ferry_result exchange_doors(struct assembly *assembly) {
    char provider[PROVIDER_BYTES];
    snprintf(provider, sizeof provider, "%.*s", PROVIDER_BYTES - 1, common_provider(assembly));
    ferry_result result = net_listen(&assembly->start->endpoint->net, &assembly->ip, provider,
                                     &assembly->spread, &assembly->doors[assembly->meeting->rank]);
    return take_turn(assembly->meeting, result, TABLE(assembly->doors));
}

static void introduce_ranks(const struct assembly *assembly, struct arena *arena) {
    const struct spread *spread = &assembly->spread;
    for (int rank = 0; rank < spread->size; rank++) {
        struct rank_block *block = &arena->blocks[rank];
        arena->neighbours +=
            !spread_is_here(spread, rank) &&
            assembly->whereabouts[rank].machine_id == assembly->whereabouts[arena->rank].machine_id;
        if (spread_agent(spread, spread->host, rank) != arena->rank)
            continue;
        block->pid = assembly->profiles[rank].pid;
        memcpy(block->host, assembly->whereabouts[rank].host, sizeof block->host - 1);
        atomic_store(&block->heard_at, clock_now());
    }
}

static ferry_result connect_hosts(struct assembly *assembly) {
    struct meeting *meeting = assembly->meeting;
    struct endpoint *endpoint = assembly->start->endpoint;
    introduce_ranks(assembly, &endpoint->arena);
    struct net_introductions introductions = {assembly->doors, meeting->address.token,
                                              meeting->group,  meeting->deadline,
                                              look_up,         assembly};
    ferry_result result = net_connect(endpoint->net, &endpoint->arena, &introductions);
    bool names_its_rank = result == FERRY_PEER_LOST || result == FERRY_INTERRUPTED;
    return names_its_rank ? result : meeting_blame_self(meeting, result);
}

static ferry_result meet_by_host(struct assembly *assembly) {
    bool has_network = assembly->spread.hosts > 1;
    TRY(take_turn(assembly->meeting, find_whereabouts(assembly), TABLE(assembly->whereabouts)));
    if (has_network)
        TRY(exchange_doors(assembly));
    TRY(share_arena_on_host(assembly));
    return has_network ? connect_hosts(assembly) : FERRY_OK;
}

/* ---- All of it ---- */

static ferry_result hold_rounds(struct assembly *assembly) {
    bool all_came_here;
    TRY(exchange_profiles(assembly));
    ferry_result result = read_profiles(assembly, &all_came_here);
    if (result == FERRY_OK)
        result = all_came_here ? share_arena(assembly, assembly->meeting) : meet_by_host(assembly);
    if (result == FERRY_OK && assembly->start->last_check)
        result = assembly->start->last_check(assembly->start);
    return meeting_round(assembly->meeting, result, (struct agenda){0});
}

ferry_result assemble(struct start *start) {
    struct meeting *meeting = &start->meeting;
    if (!start->endpoint)
        return take_turn(meeting, fail(start->failure, "%s", start->failure_message),
                         (struct agenda){0});
    struct assembly *assembly = calloc(1, sizeof *assembly);
    if (!assembly)
        return take_turn(meeting, fail_system("cannot allocate the list of ranks"),
                         (struct agenda){0});
    assembly->start = start;
    assembly->meeting = meeting;
    assembly->listener = -1;
    ferry_result result = hold_rounds(assembly);
    socket_hang_up(&assembly->listener);
    free(assembly);
    return result;
}
