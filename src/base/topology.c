#include "base/topology.h"

static ferry_result assign_hosts(struct topology *topology, const uint64_t *host_ids,
                                 int *local_ranks) {
    uint64_t known[FERRY_MAX_HOSTS] = {0};
    for (int rank = 0; rank < topology->size; rank++) {
        uint64_t id = host_ids ? host_ids[rank] : 0;
        int host = 0;
        while (host < topology->hosts && known[host] != id)
            host++;
        if (host == FERRY_MAX_HOSTS)
            return fail(FERRY_UNSUPPORTED, "the ranks are on more than %d hosts", FERRY_MAX_HOSTS);
        if (local_ranks[host] == FERRY_MAX_HOST_RANKS)
            return fail(FERRY_UNSUPPORTED, "more than %d ranks are on one host",
                        FERRY_MAX_HOST_RANKS);
        known[host] = id;
        topology->hosts += host == topology->hosts;
        topology->host_of[rank] = (uint8_t)host;
        topology->local_rank_of[rank] = (uint8_t)local_ranks[host]++;
    }
    return FERRY_OK;
}

ferry_result topology_init(struct topology *topology, int rank, int size,
                           const uint64_t *host_ids) {
    int local_ranks[FERRY_MAX_HOSTS] = {0};
    *topology = (struct topology){.size = size, .everyone = all_ranks(size)};
    topology->others = without_rank(topology->everyone, rank);
    TRY(assign_hosts(topology, host_ids, local_ranks));
    topology->host = topology->host_of[rank];
    for (int host = 0; host < topology->hosts; host++)
        topology->first[host + 1] = (int16_t)(topology->first[host] + local_ranks[host]);
    for (int each = 0; each < size; each++) {
        topology->at_position[topology_position(topology, each)] = (int16_t)each;
        add_rank(topology_is_here(topology, each) ? &topology->here : &topology->elsewhere, each);
    }
    return FERRY_OK;
}
