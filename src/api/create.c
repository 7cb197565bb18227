/* The public calls that create a communicator. */
#include "api/call.h"
#include "api/group.h"
#include "base/sized.h"
#include "bootstrap/from_env.h"
#include "bootstrap/from_store.h"
#include "bootstrap/join.h"
#include "bootstrap/unique_id.h"
#include "comm/shrink.h"
#include "comm/split.h"

#include <stdlib.h>

#define CONFIG_0_1_SIZE offsetof(ferry_config, flags)

/* ---- What they share ---- */

/* Leaves `config` as it is if none is given. */
static ferry_result read_config(const struct call *call, const ferry_config *given,
                                ferry_config *config) {
    if (!given)
        return FERRY_OK;
    TRY(sized_copy(config, sizeof *config, CONFIG_0_1_SIZE, given, call->name, "config"));
    if (config->timeout_ms < 0)
        return refuse(call, "%s is negative", "config->timeout_ms");
    if (config->flags & ~FERRY_NONBLOCKING)
        return fail(FERRY_UNSUPPORTED,
                    "ferry_%s: config->flags has a flag that Ferry " FERRY_VERSION " does not know",
                    call->name);
    return FERRY_OK;
}

static ferry_result clear_result(const struct call *call, const char *argument, ferry_comm **comm) {
    if (!comm)
        return refuse(call, "%s is NULL", argument);
    *comm = NULL;
    return FERRY_OK;
}

static ferry_result check_rank_and_size(const struct call *call, int rank, int size) {
    if (size < 1 || size > FERRY_MAX_RANKS)
        return refuse(call, "size is %d; it must be from 1 to %d", size, FERRY_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return refuse(call, "rank is %d; it must be from 0 to %d", rank, size - 1);
    return FERRY_OK;
}

/* Creations in a group run side by side, so that one thread can create several ranks. */
static ferry_result run(struct creation *creation, ferry_comm **comm) {
    if (creation->config.flags & FERRY_NONBLOCKING)
        return creation_start(creation, comm);
    if (!group_is_open())
        return creation_run(creation, comm);
    ferry_comm *started;
    TRY(creation_start(creation, &started));
    group_add_creation(started, comm);
    return FERRY_OK;
}

/* ---- Without a parent ---- */

/* Shrinks and parents know a rank by this number, so no two ranks may share it. */
static ferry_result check_job_ranks(const struct call *call, const int *job_ranks, int size) {
    for (int rank = 0; job_ranks && rank < size; rank++) {
        if (job_ranks[rank] < 0)
            return refuse(call, "config->job_ranks[%d] is negative", rank);
        for (int earlier = 0; earlier < rank; earlier++)
            if (job_ranks[earlier] == job_ranks[rank])
                return refuse(call, "config->job_ranks has %d twice", job_ranks[rank]);
    }
    return FERRY_OK;
}

static ferry_result create(const struct call *call, ferry_comm **comm,
                           struct rendezvous *rendezvous, int rank, int size,
                           const ferry_config *config) {
    ferry_result result = check_job_ranks(call, config->job_ranks, size);
    if (result != FERRY_OK) {
        rendezvous_free(rendezvous);
        return result;
    }
    struct creation *creation;
    TRY(creation_allocate(rendezvous, config, &creation));
    creation_set_members(creation, rank, size, config->job_ranks);
    return run(creation, comm);
}

ferry_result ferry_comm_create(ferry_comm **comm, int size, const ferry_store *store, int rank,
                               const ferry_config *given) {
    const struct call call = {.name = "comm_create"};
    ferry_config config = {0};
    struct rendezvous *rendezvous;
    TRY(clear_result(&call, "comm", comm));
    if (!store || !store->set || !store->get)
        return refuse(&call, "%s is NULL", store ? "a function of store" : "store");
    TRY(check_rank_and_size(&call, rank, size));
    TRY(read_config(&call, given, &config));
    TRY(rendezvous_from_store(store, !config.parent, &rendezvous));
    return create(&call, comm, rendezvous, rank, size, &config);
}

ferry_result ferry_comm_create_from_env(ferry_comm **comm, const ferry_config *given) {
    const struct call call = {.name = "comm_create_from_env"};
    ferry_config config = {0};
    struct rendezvous *rendezvous;
    int rank, size;
    TRY(clear_result(&call, "comm", comm));
    TRY(read_config(&call, given, &config));
    TRY(rendezvous_from_env(&rendezvous, &rank, &size));
    return create(&call, comm, rendezvous, rank, size, &config);
}

ferry_result ferry_unique_id_create(ferry_unique_id *id, const ferry_config *given) {
    const struct call call = {.name = "unique_id_create"};
    ferry_config config = {0};
    if (!id)
        return refuse(&call, "%s is NULL", "id");
    TRY(read_config(&call, given, &config));
    return unique_id_create(id, config.interface_variable);
}

ferry_result ferry_comm_create_from_id(ferry_comm **comm, int size, const ferry_unique_id *id,
                                       int rank, const ferry_config *given) {
    const struct call call = {.name = "comm_create_from_id"};
    ferry_config config = {0};
    struct rendezvous *rendezvous;
    TRY(clear_result(&call, "comm", comm));
    if (!id)
        return refuse(&call, "%s is NULL", "id");
    TRY(check_rank_and_size(&call, rank, size));
    TRY(read_config(&call, given, &config));
    TRY(rendezvous_from_id(id, &rendezvous));
    return create(&call, comm, rendezvous, rank, size, &config);
}

/* ---- From a parent ---- */

/* Without a config of its own, a child inherits its parent's timeout and functions. */
static ferry_result begin_child(struct call *call, ferry_comm *parent, ferry_comm **child,
                                const ferry_config *given, ferry_config *config) {
    TRY(clear_result(call, "child", child));
    TRY(check_comm(call->name, parent));
    TRY(wait_until_ready(parent));
    call->comm = parent;
    *config = parent->config;
    TRY(read_config(call, given, config));
    config->parent = parent;
    return FERRY_OK;
}

/* A rank that cannot make a collective must fail the communicator, or its next collective would be
 * paired with this one of its peers. */
static ferry_result fail_parent(ferry_comm *parent, ferry_result result) {
    return arena_fail_here(&parent->arena, result);
}

/* The all-gather has a group to itself, as only so can it take a request inside the caller's. */
static ferry_result gather_entries(ferry_comm *parent, struct split_entry *entries,
                                   const ferry_options *options, ferry_request **request) {
    if (ferry_group_start() != FERRY_OK) {
        fail_parent(parent, FERRY_SYSTEM_ERROR);
        return FERRY_SYSTEM_ERROR;
    }
    ferry_result result = ferry_all_gather(&entries[ferry_comm_rank(parent)], entries,
                                           sizeof *entries, FERRY_UINT8, parent, options);
    ferry_group_end(request);
    if (result != FERRY_OK)
        ferry_request_free(*request);
    return result;
}

/* This rank gets no communicator, and only takes part in the all-gather. */
static ferry_result split_without_color(const ferry_config *config) {
    ferry_comm *parent = config->parent;
    struct split_entry *entries = calloc((size_t)ferry_comm_size(parent), sizeof *entries);
    if (!entries)
        return fail_parent(parent, fail_system("cannot allocate the list of ranks"));
    entries[ferry_comm_rank(parent)].color = FERRY_NO_COLOR;
    ferry_request *request;
    ferry_result result =
        gather_entries(parent, entries,
                       FERRY_OPTIONS(.timeout_ms = config->timeout_ms, .on_finish = free,
                                     .on_finish_context = entries),
                       &request);
    if (result != FERRY_OK) {
        free(entries);
        return result;
    }
    bool blocks = !(config->flags & FERRY_NONBLOCKING);
    if (blocks && !group_is_open())
        return request_finish(request);
    if (blocks)
        request_move(group_request(), request);
    ferry_request_free(request);
    return FERRY_OK;
}

ferry_result ferry_comm_split(ferry_comm *comm, int color, int key, ferry_comm **child,
                              const ferry_config *given) {
    struct call call = {.name = "comm_split"};
    ferry_config config;
    HOLD_IF_PENDING(comm);
    ferry_result result = begin_child(&call, comm, child, given, &config);
    if (result == FERRY_OK && color < FERRY_NO_COLOR)
        result = refuse(&call, "color is %d; it must be FERRY_NO_COLOR or from 0 up", color);
    if (result != FERRY_OK)
        return count_if_refused(comm, result);
    if (color == FERRY_NO_COLOR)
        return split_without_color(&config);

    struct creation *creation;
    struct split_entry *entries;
    ferry_request *request;
    if (split_prepare(color, key, &config, &creation, &entries) != FERRY_OK)
        return fail_parent(comm, FERRY_SYSTEM_ERROR);
    result =
        gather_entries(comm, entries, FERRY_OPTIONS(.timeout_ms = config.timeout_ms), &request);
    if (result != FERRY_OK) {
        creation_cancel(creation);
        return result;
    }
    split_set_all_gather(creation, &request->first->run);
    ferry_request_free(request);
    return run(creation, child);
}

ferry_result ferry_comm_shrink(ferry_comm *comm, const int excluded[], int count,
                               ferry_comm **child, const ferry_config *given) {
    struct call call = {.name = "comm_shrink"};
    ferry_config config;
    HOLD_IF_PENDING(comm);
    TRY(begin_child(&call, comm, child, given, &config));
    if (count < 0 || (count && !excluded))
        return refuse(&call, "%s", count < 0 ? "count is negative" : "excluded is NULL");
    struct ranks remaining = all_ranks(ferry_comm_size(comm));
    for (int i = 0; i < count; i++) {
        TRY(call_check_rank(&call, "an excluded rank", excluded[i]));
        remove_rank(&remaining, excluded[i]);
    }
    if (!has_rank(&remaining, ferry_comm_rank(comm)))
        return refuse(&call, "rank %d is excluded, so it must not make the call",
                      ferry_comm_rank(comm));
    struct creation *creation;
    TRY(shrink_prepare(remaining, &config, &creation));
    return run(creation, child);
}
