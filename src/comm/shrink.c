#include "comm/shrink.h"

#include "bootstrap/join.h"
#include "bootstrap/known_address.h"
#include "bootstrap/root.h"
#include "net/tcp.h"

#include <unistd.h>

/* Ranks see a death at slightly different times, so one may still count the dead rank when another
 * has given up that attempt and started the next. Lists that differ for longer are an error. */
#define DISAGREEMENT_WAIT (2 * SECOND)

struct shrink {
    struct rendezvous base;
    struct shrink_plan *plan;
    int root;         /* its rank in the parent */
    union ip root_ip; /* none unless this rank needs TCP, to listen or to connect */
    int64_t disagrees_since[FERRY_MAX_RANKS]; /* on the root, by rank in the child */
};

/* A rank that is left out of this shrink, or that has already failed in it, may be here for the
 * next one. */
static bool is_early(struct bootstrap *bootstrap, const struct bootstrap_message *hello) {
    if (member_list_matches(&hello->members, bootstrap->rank_map))
        return !root_awaits(bootstrap, hello->rank);
    int rank = find_global_rank(bootstrap->rank_map, hello->members.own);
    if (!root_awaits(bootstrap, rank))
        return true;
    if (hello->result != FERRY_OK)
        return false; /* a member that cannot start does not retry */
    if (bootstrap->error.result != FERRY_OK)
        return bootstrap->error.result != FERRY_MISMATCH;
    int64_t *since = &((struct shrink *)bootstrap->rendezvous)->disagrees_since[rank];
    if (!*since)
        *since = clock_now();
    return clock_now() - *since < DISAGREEMENT_WAIT;
}

static ferry_result join(struct bootstrap *bootstrap) {
    const struct shrink *shrink = (struct shrink *)bootstrap->rendezvous;
    bootstrap->address = shrink->plan->address;
    snprintf(bootstrap->address.name, sizeof bootstrap->address.name, "%.40s.%d",
             shrink->plan->address.name, shrink->root);
    if (!bootstrap_is_root(bootstrap))
        return join_at_known_address(bootstrap, shrink->root_ip);
    int unix_listener, tcp_listener = -1;
    ferry_result result = listen_at_known_name(bootstrap->address.name, &unix_listener);
    if (result == FERRY_PENDING)
        return fail(FERRY_SYSTEM_ERROR, "another process listens at the address of the shrink");
    TRY(result);
    if (ip_is_set(&shrink->root_ip))
        result = tcp_listen_at_reserved_port(shrink->root_ip, &tcp_listener);
    if (result == FERRY_OK)
        return join_as_root(bootstrap, unix_listener, tcp_listener);
    close(unix_listener);
    return result;
}

static void release_plan(struct rendezvous *rendezvous) {
    atomic_store(&((struct shrink *)rendezvous)->plan->is_in_use, false);
}

ferry_result shrink_prepare(struct ranks remaining, const ferry_config *config,
                            struct creation **creation) {
    const struct arena *parent = &config->parent->arena;
    struct shrink_plan *plan = &config->parent->shrink;
    if (atomic_exchange(&plan->is_in_use, true))
        return fail(FERRY_INVALID_ARGUMENT,
                    "ferry_comm_shrink: an earlier shrink of this communicator has not finished");
    struct shrink *shrink = rendezvous_allocate(
        sizeof *shrink, (struct rendezvous){
                            join,
                            .is_early = is_early,
                            .close = release_plan,
                            .absence_advice = "; all ranks that remain must exclude the same ranks",
                        });
    if (!shrink) {
        atomic_store(&plan->is_in_use, false);
        return FERRY_SYSTEM_ERROR;
    }
    shrink->plan = plan;
    shrink->root = lowest_rank(remaining);
    struct ranks peers = shrink->root == parent->rank ? remaining : only_rank(shrink->root);
    if (any_rank(ranks_and(peers, parent->topology.elsewhere)))
        shrink->root_ip = plan->tcp_addresses[shrink->root];
    TRY(creation_allocate(&shrink->base, config, creation));

    int global_ranks[FERRY_MAX_RANKS], size = 0, own = 0;
    FOR_EACH_RANK (rank, remaining) {
        own += rank < parent->rank;
        global_ranks[size++] = global_rank(parent->rank_map, rank);
    }
    creation_set_members(*creation, own, size, global_ranks);
    return FERRY_OK;
}
