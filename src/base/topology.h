/* How a communicator's ranks are spread over hosts. Hosts are numbered in the order of their lowest
 * ranks. A rank's local rank is its number on its host. Its position is its index when all ranks
 * are sorted by host. */
#pragma once

#include "base/error.h"
#include "base/ranks.h"

struct topology {
    int size, hosts;
    int host; /* this rank's host */
    struct ranks everyone, others, here, elsewhere;
    uint8_t host_of[FERRY_MAX_RANKS], local_rank_of[FERRY_MAX_RANKS];
    int16_t first[FERRY_MAX_HOSTS + 1]; /* each host's first position */
    int16_t at_position[FERRY_MAX_RANKS];
};

/* Ranks with equal `host_ids` share a host, and with NULL all do. Fails if there are too many
 * hosts, or too many ranks on one. */
ferry_result topology_init(struct topology *topology, int rank, int size, const uint64_t *host_ids);

static inline int topology_host_size(const struct topology *topology, int host) {
    return topology->first[host + 1] - topology->first[host];
}

static inline int topology_member(const struct topology *topology, int host, int local_rank) {
    return topology->at_position[topology->first[host] + local_rank];
}

static inline int topology_position(const struct topology *topology, int rank) {
    return topology->first[topology->host_of[rank]] + topology->local_rank_of[rank];
}

static inline bool topology_is_here(const struct topology *topology, int rank) {
    return topology->host_of[rank] == topology->host;
}

/* Returns the relay rank that stands in for `rank` on `host`. It receives that rank's part in
 * collectives, and sums the host's inputs for it. On its own host, a rank is its own relay rank. */
static inline int topology_relay(const struct topology *topology, int host, int rank) {
    return topology_member(topology, host,
                           topology->local_rank_of[rank] % topology_host_size(topology, host));
}
