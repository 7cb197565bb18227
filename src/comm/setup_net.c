#include "comm/setup_net.h"

#include "bootstrap/failure.h"

/* Where the network does not carry a provider's packets, its attempts may never end. */
#define TRIAL_DURATION (5 * SECOND)

static bool is_trial(const struct net_setup *setup) {
    return strcmp(setup->plan.provider, "tcp") != 0 && !setup->is_chosen_by_user;
}

/* Returns FERRY_PENDING if any rank has failed its trial, and all ranks are to try tcp. */
static ferry_result compare_outcomes(struct net_setup *setup, ferry_result own) {
    struct bootstrap *bootstrap = setup->bootstrap;
    struct net_entry *entries = setup->entries, *failed = entries;
    bool is_spared = own != FERRY_OK && is_trial(setup);
    snprintf(entries[bootstrap->rank].failure, sizeof entries->failure, "%.*s",
             (int)sizeof entries->failure - 1, is_spared ? ferry_last_error() : "");
    TRY(bootstrap_report(bootstrap, is_spared ? FERRY_OK : own, PAYLOAD_TABLE(entries)));
    while (failed < entries + bootstrap->size && !*failed->failure)
        failed++;
    if (failed == entries + bootstrap->size)
        return FERRY_OK;
    if (bootstrap_is_root(bootstrap))
        log_line("libfabric's %s provider failed on rank %d (%.*s); using tcp",
                 setup->plan.provider, global_rank(bootstrap->rank_map, (int)(failed - entries)),
                 (int)sizeof failed->failure, failed->failure);
    net_free(setup->comm->net);
    setup->comm->net = NULL;
    setup->plan.provider = "tcp";
    return FERRY_PENDING;
}

ferry_result net_setup_listen(struct net_setup *setup) {
    struct net_address *own = &setup->entries[setup->plan.rank].address;
    ferry_result result;
    do
        result = compare_outcomes(setup, net_listen(&setup->comm->net, &setup->plan, own));
    while (result == FERRY_PENDING);
    TRY(result);
    for (int rank = 0; rank < setup->bootstrap->size; rank++) {
        setup->addresses[rank] = setup->entries[rank].address;
        setup->comm->shrink.tcp_addresses[rank] = setup->addresses[rank].interface.reserved;
    }
    return FERRY_OK;
}

static ferry_result try_connecting(struct net_setup *setup) {
    struct bootstrap *bootstrap = setup->bootstrap;
    struct net_peers peers = {setup->addresses,    bootstrap->rank_map,  bootstrap->timeout,
                              bootstrap->deadline, bootstrap_poll_aside, bootstrap};
    if (is_trial(setup))
        peers.deadline = clock_now() + MIN(TRIAL_DURATION, (peers.deadline - clock_now()) / 2);
    ferry_result result = net_connect(setup->comm->net, &setup->comm->arena, &peers);
    if (result == FERRY_PEER_LOST || result == FERRY_INTERRUPTED || result == FERRY_ABORTED)
        return result;
    if (!is_trial(setup))
        return bootstrap_blame_self(bootstrap, result);
    /* The root may have taken a client's next message already, so that one must carry nothing. */
    struct saved_error outcome = {0};
    error_save(&outcome, result);
    TRY(bootstrap_exchange(bootstrap, FERRY_OK, (struct payload){0}));
    return compare_outcomes(setup, error_restore(&outcome));
}

ferry_result net_setup_connect(struct net_setup *setup) {
    ferry_result result = try_connecting(setup);
    if (result != FERRY_PENDING)
        return result;
    TRY(net_setup_listen(setup));
    return try_connecting(setup);
}
