#include "comm/create.h"

#include "base/process_state.h"
#include "base/thread.h"
#include "bootstrap/join.h"
#include "comm/parts.h"
#include "comm/setup.h"
#include "device/device.h"
#include "diag/blame.h"
#include "diag/status_page.h"
#include "net/net.h"

#include <stdlib.h>
#include <unistd.h>

/* ---- Watching the bootstrap ---- */

/* A rank that has left the parent or died will not join. One that died is named first, as the
 * others may have left because of it. */
static ferry_result check_parent(void *context, struct ranks ranks, struct ranks *gone) {
    const struct creation *creation = context;
    ferry_comm *parent = creation->config.parent;
    ferry_result result = FERRY_OK;
    bool names_a_death = false;
    FOR_EACH_RANK (rank, ranks) {
        int in_parent = find_global_rank(&parent->rank_map, global_rank(&creation->rank_map, rank));
        if (in_parent < 0 || in_parent == parent->arena.rank ||
            !arena_has_departed(&parent->arena, in_parent))
            continue;
        add_rank(gone, rank);
        if (names_a_death)
            continue;
        struct text text = {0};
        text_add_process(&text, &parent->arena, in_parent);
        text_add(&text, " %s during start-up", arena_departure_word(&parent->arena, in_parent));
        blame_add_note(&text, &parent->arena, in_parent, "; it ");
        names_a_death = arena_rank_state(&parent->arena, in_parent) == RANK_ACTIVE;
        result = fail(FERRY_PEER_LOST, "%s", text.string);
    }
    /* A split is a collective of the parent, so it fails with the parent. */
    if (creation->wait_for_members)
        TRY(arena_failure(&parent->arena));
    return result;
}

static ferry_result check_not_aborted(const struct creation *creation, int own_global_rank) {
    return atomic_load(&creation->comm->state) == COMM_ABORTING ? comm_fail_aborted(own_global_rank)
                                                                : FERRY_OK;
}

ferry_result creation_check(const struct creation *creation) {
    TRY(error_restore(&creation->bootstrap.local_error));
    return check_not_aborted(creation, arena_global_rank(&creation->config.parent->arena));
}

static struct text name_ranks(const struct creation *creation, struct ranks ranks) {
    struct text text = {0};
    text_add_ranks(&text, &creation->rank_map, ranks);
    text_add_subgroup(&text, &creation->rank_map);
    return text;
}

/* Shows the wait to `ferry status`, and ends it after an abort or an interrupt. */
static ferry_result check_wait(void *context, struct ranks missing) {
    struct creation *creation = context;
    const struct bootstrap *bootstrap = &creation->bootstrap;
    ferry_comm *comm = creation->comm;
    int own = global_rank(&creation->rank_map, bootstrap->rank);
    int64_t now = clock_now(), waited = now - (bootstrap->deadline - bootstrap->timeout);
    if (comm->status_entry && *bootstrap->address.name)
        comm->status_entry->group_id = fingerprint(0, bootstrap->address.name);
    if (comm->status_entry)
        recorder_note_stall(&comm->sched.recorder,
                            &(struct stall){{.what.kind = KIND_START_UP}, missing, waited, now});
    TRY(check_not_aborted(creation, own));
    if (wait_is_interrupted(&creation->config, waited))
        return fail(FERRY_INTERRUPTED, "rank %d was interrupted in start-up waiting for %s", own,
                    name_ranks(creation, missing).string);
    /* A client that has reached the root leaves this to it, as only the root knows who is late. */
    if (waited >= LONG_WAIT && !creation->has_told_of_long_wait &&
        !bootstrap->client.is_connected) {
        log_line("rank %d has spent a minute in start-up waiting for %s", own,
                 name_ranks(creation, missing).string);
        creation->has_told_of_long_wait = true;
    }
    return FERRY_OK;
}

/* ---- Preparing ---- */

/* A parent only helps to see deaths, so one that cannot be used is left out. */
static void hold_parent(struct creation *creation) {
    ferry_comm *parent = creation->config.parent;
    HOLD_IF_PENDING(parent);
    if (!parent || comm_is_inherited(parent) || comm_wait_until_ready(parent) != FERRY_OK) {
        creation->config.parent = NULL;
        return;
    }
    comm_hold(parent);
    creation->bootstrap.monitor.check_peers = check_parent;
    creation->bootstrap.parent_id = parent->id;
    if (parent->net)
        creation->bootstrap.own_ip = net_ip(parent->net);
}

ferry_result creation_allocate(struct rendezvous *rendezvous, const ferry_config *config,
                               struct creation **made) {
    struct creation *creation = calloc(1, sizeof *creation);
    ferry_result result =
        creation ? comm_allocate(&creation->comm) : fail_system("cannot allocate a communicator");
    if (result != FERRY_OK) {
        rendezvous_free(rendezvous);
        free(creation);
        return result;
    }
    const char *store_host = config->store_host ? config->store_host : getenv("MASTER_ADDR");
    snprintf(creation->store_host, sizeof creation->store_host, "%s", store_host ? store_host : "");
    rank_map_init(&creation->rank_map, 0, NULL, config->name);
    creation->config = *config;
    creation->comm->card = config->device   ? config->device->card_id
                           : config->parent ? config->parent->card
                                            : 0;
    creation->bootstrap.rendezvous = rendezvous;
    creation->bootstrap.rank_map = &creation->rank_map;
    creation->bootstrap.store_host = creation->store_host;
    snprintf(creation->interface_variable, sizeof creation->interface_variable, "%s",
             config->interface_variable ? config->interface_variable : "");
    creation->bootstrap.interface_variable = creation->interface_variable;
    creation->bootstrap.monitor = (struct bootstrap_monitor){NULL, check_wait, creation};
    hold_parent(creation);
    *made = creation;
    return FERRY_OK;
}

static ferry_result create_local_parts(struct creation *creation) {
    struct bootstrap *bootstrap = &creation->bootstrap;
    uint64_t nonce;
    TRY(comm_create_parts(creation->comm, &creation->config, &creation->rank_map, bootstrap->rank));
    TRY(random_id(&nonce));
    bootstrap->peers = calloc((size_t)bootstrap->size, sizeof *bootstrap->peers);
    if (!bootstrap->peers)
        return fail_system("cannot allocate the list of ranks");
    struct agreed_config local_config = creation->comm->local_config;
    struct peer_info *own = &bootstrap->peers[bootstrap->rank];
    *own = (struct peer_info){own_host_id(),           nonce,
                              process_unique_id(),     creation->comm->card,
                              local_config.slot_bytes, local_config.verifies,
                              local_config.path,       creation->comm->encrypts,
                              .pid = getpid()};
    return random_token(own->secret);
}

/* A rank that cannot start still joins, briefly, so that the others learn why. */
static void start_timeout(struct creation *creation) {
    struct bootstrap *bootstrap = &creation->bootstrap;
    bootstrap->timeout = bootstrap->local_error.result ? FAILURE_LINGER : creation->comm->timeout;
    bootstrap->deadline = clock_now() + bootstrap->timeout;
}

void creation_set_members(struct creation *creation, int rank, int size, const int *global_ranks) {
    struct bootstrap *bootstrap = &creation->bootstrap;
    char name[COMM_NAME_BYTES];
    memcpy(name, creation->rank_map.name, sizeof name);
    rank_map_init(&creation->rank_map, size, global_ranks, name);
    bootstrap->rank = rank;
    bootstrap->size = size;
    bootstrap->members = all_ranks(size);
    error_save(&bootstrap->local_error, create_local_parts(creation));
    start_timeout(creation);
}

/* ---- Running ---- */

static void free_creation(struct creation *creation) {
    bootstrap_close(&creation->bootstrap);
    rendezvous_free(creation->bootstrap.rendezvous);
    comm_drop(&creation->config.parent);
    free(creation->bootstrap.peers);
    free(creation);
}

void creation_cancel(struct creation *creation) {
    free(creation->comm);
    free_creation(creation);
}

/* A rank that gives up during the last exchange has already reported success, so the others may
 * have their communicators. The arena tells them. */
static void fail_arena(ferry_comm *comm, ferry_result result) {
    struct saved_error cause = {0};
    error_save(&cause, result);
    if (result != FERRY_ABORTED)
        set_error_message("rank %d gave up at the end of start-up: %s",
                          arena_global_rank(&comm->arena), cause.message);
    arena_fail(&comm->arena, FERRY_ABORTED);
    error_restore(&cause);
}

static ferry_result set_up(struct creation *creation) {
    ferry_result own = comm_set_up(creation->comm, &creation->bootstrap);
    ferry_result result = bootstrap_finish(&creation->bootstrap, own);
    if (own == FERRY_OK && result != FERRY_OK)
        fail_arena(creation->comm, result);
    return result;
}

static ferry_result connect_ranks(struct creation *creation) {
    struct bootstrap *bootstrap = &creation->bootstrap;
    if (creation->wait_for_members)
        TRY(creation->wait_for_members(creation));
    ferry_result result = bootstrap->rendezvous->join(bootstrap);
    TRY(error_restore(&bootstrap->local_error));
    if (result == FERRY_OK)
        result = set_up(creation);
    if (is_failure(result) && result != FERRY_ABORTED)
        notes_tell_failed_start();
    return result;
}

static void *create(void *context) {
    struct creation *creation = context;
    ferry_comm *comm = creation->comm;
    if (error_save(&comm->creation_error, connect_ranks(creation)))
        comm_free_parts(comm);
    else
        comm_open_parts(comm);
    free_creation(creation);
    comm_end_creation(comm);
    return NULL;
}

ferry_result creation_run(struct creation *creation, ferry_comm **made) {
    ferry_comm *comm = creation->comm;
    create(creation);
    if (!comm_is_ready(comm))
        return comm_destroy(comm);
    *made = comm;
    return FERRY_OK;
}

ferry_result creation_start(struct creation *creation, ferry_comm **made) {
    ferry_comm *comm = creation->comm;
    ferry_result result = thread_start_joinable("ferry-create", create, creation, &comm->thread);
    if (result != FERRY_OK) {
        error_save(&creation->bootstrap.local_error, result);
        start_timeout(creation);
        return creation_run(creation, made);
    }
    comm->has_thread = true;
    *made = comm;
    return FERRY_OK;
}
