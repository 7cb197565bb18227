#include "comm/setup.h"

#include "base/thread.h"
#include "bootstrap/client.h"
#include "bootstrap/failure.h"
#include "bootstrap/join.h"
#include "bootstrap/root.h"
#include "comm/setup_net.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a rank that has lost a peer on its host waits for the root to say why. */
#define CAUSE_WAIT (300 * MILLISECOND)

/* What each rank tells the others if any has joined over TCP. */
struct host_info {
    uint64_t machine_id;
    char host[HOST_NAME_BYTES];
    char provider[PROVIDER_BYTES];
    uint64_t has_chosen_provider;
    char socket_name[SOCKET_NAME_BYTES]; /* where a host's lowest rank hands out the arena */
};

struct setup {
    ferry_comm *comm;
    struct bootstrap *bootstrap;
    struct topology topology;
    struct agreed_config agreed_config;
    int host_listener;
    struct host_info *hosts; /* by rank */
    struct net_setup net;
};

/* Every rank comes to the same result. A rank that has reached the root's Unix socket is on the
 * root's host, whatever its host id. */
static ferry_result read_peer_info(struct setup *setup, bool *any_used_tcp) {
    const struct bootstrap *bootstrap = setup->bootstrap;
    const struct peer_info *peers = bootstrap->peers;
    uint64_t host_ids[FERRY_MAX_RANKS];
    setup->agreed_config.slot_bytes = peers[0].slot_bytes;
    setup->agreed_config.path = peers[0].path;
    for (int rank = 0; rank < bootstrap->size; rank++) {
        bool used_tcp = ip_is_set(&peers[rank].source);
        *any_used_tcp |= used_tcp;
        host_ids[rank] = peers[used_tcp ? rank : 0].host_id;
        setup->agreed_config.verifies |= peers[rank].verifies != 0;
    }
    if (peers[0].slot_bytes - 1 >= MAX_SLOT_BYTES || peers[0].slot_bytes % MIN_SLOT_BYTES)
        return fail(FERRY_MISMATCH, "rank %d asks for impossible slots",
                    global_rank(bootstrap->rank_map, 0));
    TRY(topology_init(&setup->topology, bootstrap->rank, bootstrap->size, host_ids));
    for (int rank = 0; rank < bootstrap->size && setup->topology.hosts > 1; rank++)
        if (peers[rank].encrypts != peers[0].encrypts)
            return fail(FERRY_MISMATCH,
                        "%s is %d on rank %d but %d on rank %d; all ranks must agree",
                        setting_name(SETTING_ENCRYPT), peers[0].encrypts,
                        global_rank(bootstrap->rank_map, 0), peers[rank].encrypts,
                        global_rank(bootstrap->rank_map, rank));
    return FERRY_OK;
}

/* A rank that has named no card may have any. */
static bool may_share_process_and_card(const struct bootstrap *bootstrap) {
    const struct peer_info *peers = bootstrap->peers, *own = &peers[bootstrap->rank];
    for (const struct peer_info *peer = peers; peer < peers + bootstrap->size; peer++)
        if (peer != own && peer->process == own->process &&
            (!own->card || !peer->card || peer->card == own->card))
            return true;
    return false;
}

/* ---- The arena ---- */

/* The root of `bootstrap` makes the arena's file, and passes it to the other members. */
static ferry_result share_arena(struct setup *setup, struct bootstrap *bootstrap) {
    int fd = -1;
    ferry_result result = FERRY_OK;
    if (bootstrap_is_root(bootstrap))
        result = arena_create_file(&setup->topology, setup->agreed_config, &fd);
    result = bootstrap_report(bootstrap, result, (struct payload){.fd = &fd});
    if (result != FERRY_OK) {
        socket_close(&fd);
        return result;
    }
    ferry_comm *comm = setup->comm;
    result = fd < 0 ? fail(FERRY_SYSTEM_ERROR, "cannot take the arena: too many open files")
                    : arena_open(&comm->arena, fd, bootstrap->rank, &setup->topology,
                                 setup->agreed_config);
    comm->arena.rank_map = &comm->rank_map;
    comm->arena.status_entry = comm->status_entry;
    return bootstrap_blame_self(bootstrap, result);
}

static ferry_result try_sharing_arena(struct setup *setup, struct bootstrap *local) {
    if (bootstrap_is_root(local))
        root_listen(local, setup->host_listener, -1);
    else
        TRY(client_connect(local, NULL));
    setup->host_listener = -1;
    ferry_result result = share_arena(setup, local);
    bootstrap_close(local);
    return result;
}

/* A descriptor cannot cross TCP, so each host's ranks hold a bootstrap of their own. */
static ferry_result share_arena_on_host(struct setup *setup) {
    struct bootstrap *all = setup->bootstrap;
    struct bootstrap local = {all->rank,
                              all->size,
                              all->rank_map,
                              setup->topology.here,
                              all->timeout,
                              all->deadline,
                              &(struct rendezvous){0},
                              {NULL, bootstrap_poll_aside, all},
                              .address = all->address};
    int root = bootstrap_root_rank(&local);
    snprintf(local.address.name, sizeof local.address.name, "%.*s", SOCKET_NAME_BYTES - 1,
             setup->hosts[root].socket_name);
    ferry_result result;
    while ((result = try_sharing_arena(setup, &local)) == FERRY_PENDING) {
        TRY(bootstrap_poll_aside(all, only_rank(root)));
        if (clock_now() >= local.deadline)
            return bootstrap_fail_timed_out(&local, only_rank(root));
        sleep_for(MILLISECOND);
    }
    /* A peer also leaves when the bootstrap of all ranks fails, which then has the real cause. */
    for (int64_t until = clock_now() + CAUSE_WAIT; result == FERRY_PEER_LOST && clock_now() < until;
         sleep_for(MILLISECOND))
        TRY(bootstrap_check(all));
    return result;
}

/* ---- The network ---- */

static ferry_result choose_network(struct setup *setup, struct host_info *own) {
    union ip remote = setup->bootstrap->client.root_ip;
    for (int rank = 0; rank < setup->topology.size && !ip_is_set(&remote); rank++)
        if (!topology_is_here(&setup->topology, rank))
            remote = setup->bootstrap->peers[rank].source;
    TRY(bootstrap_choose_ip(setup->bootstrap, remote, &setup->net.plan.ip));
    own->machine_id = own_machine_id();
    const char *chosen = getenv("FI_PROVIDER");
    own->has_chosen_provider = chosen && *chosen;
    char name[sizeof own->host - sizeof " at " - sizeof(struct ip_text)] = "";
    gethostname(name, sizeof name - 1);
    snprintf(own->host, sizeof own->host, "%s at %s", name, ip_text(&setup->net.plan.ip).string);
    return net_best_provider(&setup->net.plan.ip, own->provider);
}

static ferry_result describe_host(struct setup *setup) {
    size_t size = (size_t)setup->topology.size;
    setup->hosts = calloc(size, sizeof *setup->hosts);
    setup->net.addresses = calloc(size, sizeof *setup->net.addresses);
    setup->net.entries = calloc(size, sizeof *setup->net.entries);
    setup->comm->shrink.tcp_addresses = calloc(size, sizeof(union ip));
    if (!setup->hosts || !setup->net.addresses || !setup->net.entries ||
        !setup->comm->shrink.tcp_addresses)
        return fail_system("cannot allocate the list of ranks");
    int rank = setup->bootstrap->rank;
    struct host_info *own = &setup->hosts[rank];
    if (setup->topology.local_rank_of[rank] == 0) {
        struct bootstrap_address address;
        TRY(listen_at_random_address(&address, &setup->host_listener));
        memcpy(own->socket_name, address.name, sizeof own->socket_name);
    }
    return setup->topology.hosts > 1 ? choose_network(setup, own) : FERRY_OK;
}

/* The provider that all ranks prefer, or else the one that all are likely to have. */
static const char *common_provider(const struct setup *setup) {
    const char *own = setup->hosts[setup->bootstrap->rank].provider;
    for (int rank = 0; rank < setup->topology.size; rank++)
        if (strncmp(setup->hosts[rank].provider, own, PROVIDER_BYTES) != 0)
            return "tcp";
    return own;
}

/* Each rank has a relay rank on this host, which writes its process and host into the arena. */
static void record_peers(const struct setup *setup, struct arena *arena) {
    const struct topology *topology = &setup->topology;
    for (int rank = 0; rank < topology->size; rank++) {
        const struct host_info *host = &setup->hosts[rank];
        struct rank_block *block = &arena->blocks[rank];
        arena->neighbours += !topology_is_here(topology, rank) &&
                             host->machine_id == setup->hosts[arena->rank].machine_id;
        if (topology_relay(topology, topology->host, rank) != arena->rank)
            continue;
        block->pid = setup->bootstrap->peers[rank].pid;
        memcpy(block->host, host->host, sizeof block->host - 1);
        atomic_store(&block->heard_at, clock_now());
    }
}

static ferry_result set_up_each_host(struct setup *setup) {
    bool has_network = setup->topology.hosts > 1;
    ferry_result described = describe_host(setup);
    TRY(bootstrap_report(setup->bootstrap, described,
                         described == FERRY_OK ? PAYLOAD_TABLE(setup->hosts)
                                               : (struct payload){0}));
    if (!has_network)
        return share_arena_on_host(setup);
    struct net_setup *net = &setup->net;
    net->comm = setup->comm;
    net->bootstrap = setup->bootstrap;
    net->plan = (struct net_plan){&setup->topology, setup->bootstrap->rank, net->plan.ip,
                                  common_provider(setup), setup->comm->encrypts};
    for (int rank = 0; rank < setup->topology.size; rank++)
        net->is_chosen_by_user |= setup->hosts[rank].has_chosen_provider != 0;
    TRY(net_setup_listen(net));
    TRY(share_arena_on_host(setup));
    record_peers(setup, &setup->comm->arena);
    return net_setup_connect(net);
}

/* ---- All of it ---- */

ferry_result comm_set_up(ferry_comm *comm, struct bootstrap *bootstrap) {
    struct setup setup = {comm, bootstrap, .host_listener = -1};
    comm->id = bootstrap->peers[0].nonce;
    struct bootstrap_address *shrink = &comm->shrink.address;
    snprintf(shrink->name, sizeof shrink->name, "ferry-%016" PRIx64, comm->id);
    memcpy(shrink->token, bootstrap->peers[0].secret, sizeof shrink->token);

    comm->submitter.shares_queues = may_share_process_and_card(bootstrap);

    bool any_used_tcp = false;
    TRY(read_peer_info(&setup, &any_used_tcp));
    ferry_result result = any_used_tcp ? set_up_each_host(&setup) : share_arena(&setup, bootstrap);
    socket_close(&setup.host_listener);
    free(setup.hosts);
    free(setup.net.addresses);
    free(setup.net.entries);
    return result;
}
