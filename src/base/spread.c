#include "base/spread.h"

static ferry_result assign_seats(struct spread *spread, const uint64_t *host_ids, int *seats) {
    uint64_t known[FERRY_MAX_HOSTS] = {0};
    for (int rank = 0; rank < spread->size; rank++) {
        uint64_t id = host_ids ? host_ids[rank] : 0;
        int host = 0;
        while (host < spread->hosts && known[host] != id)
            host++;
        if (host == FERRY_MAX_HOSTS)
            return fail(FERRY_UNSUPPORTED, "the ranks are on more than %d hosts", FERRY_MAX_HOSTS);
        if (seats[host] == FERRY_MAX_HOST_RANKS)
            return fail(FERRY_UNSUPPORTED, "more than %d ranks are on one host",
                        FERRY_MAX_HOST_RANKS);
        known[host] = id;
        spread->hosts += host == spread->hosts;
        spread->host_of[rank] = (uint8_t)host;
        spread->seat_of[rank] = (uint8_t)seats[host]++;
    }
    return FERRY_OK;
}

ferry_result spread_init(struct spread *spread, int rank, int size, const uint64_t *host_ids) {
    int seats[FERRY_MAX_HOSTS] = {0};
    *spread = (struct spread){.size = size, .everyone = all_ranks(size)};
    TRY(assign_seats(spread, host_ids, seats));
    spread->host = spread->host_of[rank];
    for (int host = 0; host < spread->hosts; host++)
        spread->first[host + 1] = (int16_t)(spread->first[host] + seats[host]);
    for (int each = 0; each < size; each++) {
        spread->at_position[spread_position(spread, each)] = (int16_t)each;
        add_rank(spread_is_here(spread, each) ? &spread->here : &spread->elsewhere, each);
    }
    return FERRY_OK;
}
