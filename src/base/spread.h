/* How a communicator's ranks are spread over hosts. Hosts are numbered by their lowest ranks. A
 * rank's seat is its number on its host, and its position its number when ranks are sorted by host.
 */
#pragma once

#include "base/error.h"
#include "base/ranks.h"

struct spread {
    int size, hosts;
    int host; /* of the rank that this is for */
    struct ranks everyone, here, elsewhere;
    uint8_t host_of[FERRY_MAX_RANKS], seat_of[FERRY_MAX_RANKS];
    int16_t first[FERRY_MAX_HOSTS + 1]; /* each host's first position */
    int16_t at_position[FERRY_MAX_RANKS];
};

/* Ranks with equal `host_ids` share a host. With NULL, all do. Fails beyond the limits. */
ferry_result spread_init(struct spread *spread, int rank, int size, const uint64_t *host_ids);

static inline int spread_seats(const struct spread *spread, int host) {
    return spread->first[host + 1] - spread->first[host];
}

static inline int spread_member(const struct spread *spread, int host, int seat) {
    return spread->at_position[spread->first[host] + seat];
}

static inline int spread_position(const struct spread *spread, int rank) {
    return spread->first[spread->host_of[rank]] + spread->seat_of[rank];
}

static inline bool spread_is_here(const struct spread *spread, int rank) {
    return spread->host_of[rank] == spread->host;
}

/* Who stands in for `rank` on `host`: it receives that rank's part in collectives, and sums the
 * host's inputs for it. On its own host, a rank is its own agent. */
static inline int spread_agent(const struct spread *spread, int host, int rank) {
    return spread_member(spread, host, spread->seat_of[rank] % spread_seats(spread, host));
}
