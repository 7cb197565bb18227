#include "bootstrap/join.h"

#include "base/settings.h"
#include "base/thread.h"
#include "bootstrap/client.h"
#include "bootstrap/failure.h"
#include "bootstrap/root.h"

#include <errno.h>
#include <stdlib.h>

static ferry_result exchange_peer_info(struct bootstrap *bootstrap) {
    ferry_result own = bootstrap_blame_self(bootstrap, error_restore(&bootstrap->local_error));
    if (own != FERRY_OK)
        return bootstrap_exchange(bootstrap, own, (struct payload){0});
    union ip *source = &bootstrap->peers[bootstrap->rank].source;
    *source = IP_NONE;
    if (ip_is_set(&bootstrap->client.root_ip))
        getsockname(bootstrap->client.conn.socket, &source->any, &(socklen_t){sizeof *source});
    return bootstrap_exchange(bootstrap, FERRY_OK, PAYLOAD_TABLE(bootstrap->peers));
}

ferry_result join_as_root(struct bootstrap *bootstrap, int unix_listener, int tcp_listener) {
    root_listen(bootstrap, unix_listener, tcp_listener);
    return exchange_peer_info(bootstrap);
}

ferry_result join_as_client(struct bootstrap *bootstrap, const union ip *root_ip) {
    TRY(client_connect(bootstrap, root_ip));
    ferry_result result = exchange_peer_info(bootstrap);
    if (result == FERRY_PENDING)
        client_close(bootstrap);
    return result;
}

ferry_result join_pause(const struct bootstrap *bootstrap) {
    int64_t left = bootstrap->deadline - clock_now();
    if (left <= 0)
        return bootstrap_fail_timed_out(bootstrap, only_rank(0));
    /* Any member counts: the root may have given up already because that member has died. */
    TRY(bootstrap_check_peers(bootstrap, bootstrap->members));
    TRY(bootstrap->monitor.check_wait(bootstrap->monitor.context, only_rank(0)));
    sleep_for(CLAMP((bootstrap->timeout - left) / 8, 100 * MICROSECOND, 20 * MILLISECOND));
    return FERRY_OK;
}

ferry_result join_fail_without_root(const struct bootstrap *bootstrap) {
    const union ip *root_ip = &bootstrap->client.root_ip;
    int root = global_rank(bootstrap->rank_map, 0);
    TRY(bootstrap_check_peers(bootstrap, bootstrap->members));
    if (!ip_is_set(root_ip))
        return fail(FERRY_PEER_LOST, "rank %d ended or gave up during start-up", root);
    if (bootstrap->client.error == EKEYREJECTED)
        return fail(FERRY_PEER_LOST,
                    "rank %d has refused rank %d's token; %s must be the same for all ranks", root,
                    global_rank(bootstrap->rank_map, bootstrap->rank),
                    setting_name(SETTING_JOB_TOKEN));
    return fail(
        FERRY_PEER_LOST,
        "rank %d ended or gave up during start-up, or rank %d cannot reach it at %s, port %d (%s); "
        "look for a firewall, or set %s",
        root, global_rank(bootstrap->rank_map, bootstrap->rank), ip_text(root_ip).string,
        ip_port(root_ip), strerror(bootstrap->client.error), setting_name(SETTING_INTERFACE));
}

ferry_result bootstrap_choose_ip(const struct bootstrap *bootstrap, union ip peer, union ip *own) {
    if (ip_is_set(&bootstrap->own_ip)) {
        *own = bootstrap->own_ip;
        return FERRY_OK;
    }
    union ip hints[] = {ip_resolve(bootstrap->store_host), peer};
    return ip_choose(bootstrap->interface_variable, hints, COUNT_OF(hints), own);
}

void *rendezvous_allocate(size_t bytes, struct rendezvous base) {
    struct rendezvous *rendezvous = calloc(1, bytes);
    if (rendezvous)
        *rendezvous = base;
    else
        set_system_message("cannot allocate a communicator");
    return rendezvous;
}

void rendezvous_free(struct rendezvous *rendezvous) {
    if (rendezvous->close)
        rendezvous->close(rendezvous);
    free(rendezvous);
}
