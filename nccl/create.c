/* The calls that create a communicator. Ferry creates each in the background, so that another
 * thread can abort it and one thread can create several ranks. */
#include "cards.h"
#include "close.h"
#include "failure.h"
#include "group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INTERFACE_VARIABLE "NCCL_SOCKET_IFNAME"
#define CENTURY_MS (INT64_C(100) * 365 * 24 * 3600 * 1000)

_Static_assert(sizeof(ncclUniqueId) == sizeof(ferry_unique_id), "one id must hold the other");

struct creation {
    const char *name;
    ncclComm_t *destination;
    ncclComm_t comm;
    ferry_config config;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    return (hash ^ hash >> 29 ^ word) * UINT64_C(0x100000001b3);
}

static uint64_t hash_of(const ncclUniqueId *id) {
    uint64_t hash = 1;
    for (size_t at = 0; at < sizeof id->internal; at++)
        hash = mix(hash, (unsigned char)id->internal[at]);
    return hash;
}

/* As in NCCL, the variable outranks the program. */
static ncclResult_t read_config(const char *name, const ncclConfig_t *given, ncclConfig_t *config) {
    int inherited = config->blocking;
    if (given)
        NCCL_TRY(nccl_read_struct(name, given, config, sizeof *config));
    if (config->size < sizeof *config)
        config->commName = NULL;
    if (config->blocking == NCCL_CONFIG_UNDEF_INT)
        config->blocking = inherited;
    if (config->blocking != 0 && config->blocking != 1)
        return nccl_fail(name, ncclInvalidArgument, "config->blocking is %d; it must be 0 or 1",
                         config->blocking);
    const char *chosen = getenv("NCCL_COMM_BLOCKING");
    if (chosen && (strcmp(chosen, "0") == 0 || strcmp(chosen, "1") == 0))
        config->blocking = *chosen - '0';
    return ncclSuccess;
}

/* NCCL's calls have no deadline, and an idle server may leave one posted for days. */
static int64_t timeout_of_calls(void) {
    const char *chosen = getenv("FERRY_TIMEOUT");
    return chosen && *chosen ? 0 : CENTURY_MS;
}

static ncclResult_t clear_destination(const struct creation *creation) {
    if (!creation->destination)
        return nccl_fail(creation->name, ncclInvalidArgument,
                         "the pointer for the communicator is NULL");
    *creation->destination = NULL;
    return ncclSuccess;
}

static ncclResult_t begin(struct creation *creation, uint64_t id, int card, bool blocks_by_default,
                          const ncclConfig_t *given) {
    ncclConfig_t config = {.blocking = blocks_by_default};
    ferry_device *device;
    const char *on_error;
    NCCL_TRY(read_config(creation->name, given, &config));
    NCCL_TRY(nccl_result_of(creation->name, ferry_setting("FERRY_ON_ERROR", &on_error)));
    NCCL_TRY(nccl_open_card(creation->name, card, &device));
    ncclComm_t comm = creation->comm = nccl_comm_allocate(id);
    if (!comm) {
        nccl_fail(creation->name, ncclSystemError, "out of memory");
        return ncclSystemError;
    }
    comm->device = device;
    comm->card = card;
    comm->timeout_ms = timeout_of_calls();
    comm->is_blocking = config.blocking;
    comm->exits_on_error = strcmp(on_error, "exit") == 0;
    creation->config = (ferry_config){sizeof creation->config,
                                      .on_error = nccl_on_error,
                                      .context = comm,
                                      .name = config.commName,
                                      .flags = FERRY_NONBLOCKING,
                                      .interface_variable = INTERFACE_VARIABLE,
                                      .holds_streams = nccl_holds_streams,
                                      .device = device};
    return ncclSuccess;
}

/* A rank without a color gets no communicator from a split. */
static ncclResult_t finish(const struct creation *creation, ferry_result started) {
    if (creation->comm->ferry)
        return nccl_group_finish_creation(creation->name, creation->comm, creation->destination);
    ncclResult_t result = nccl_result_of(creation->name, started);
    nccl_comm_release(creation->comm);
    return result;
}

/* ---- From an id ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    ferry_config config = {sizeof config, .interface_variable = INTERFACE_VARIABLE};
    return nccl_result_of(__func__, ferry_unique_id_create((ferry_unique_id *)id, &config));
}

static void announce(int rank) {
    static atomic_bool has_created;
    if (!atomic_exchange(&has_created, true) && rank == 0)
        fputs("ferry: active, in place of libnccl.so.2\n", stderr);
}

static ncclResult_t join(struct creation creation, int size, const ncclUniqueId *id, int rank,
                         int card, const ncclConfig_t *config) {
    NCCL_TRY(begin(&creation, hash_of(id), card, true, config));
    announce(rank);
    return finish(&creation,
                  ferry_comm_create_from_id(&creation.comm->ferry, size,
                                            (const ferry_unique_id *)id, rank, &creation.config));
}

static ncclResult_t init_rank(struct creation creation, int size, const ncclUniqueId *id, int rank,
                              const ncclConfig_t *config) {
    int card;
    NCCL_TRY(clear_destination(&creation));
    if (!id)
        return nccl_fail(creation.name, ncclInvalidArgument, "there must be from 1 to %d ids",
                         size);
    NCCL_TRY(nccl_current_card(creation.name, &card));
    return join(creation, size, id, rank, card, config);
}

#define CREATION(handle) ((struct creation){__func__, .destination = (handle)})

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    return nccl_group_note(init_rank(CREATION(comm), size, &id, rank, NULL));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    return nccl_group_note(init_rank(CREATION(comm), size, &id, rank, config));
}

/* One id serves as many ranks as Ferry takes. The others expire. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config) {
    return nccl_group_note(init_rank(CREATION(comm), size,
                                     id_count > 0 && id_count <= size ? ids : NULL, rank, config));
}

/* All cards are opened first, as ranks that had started would wait for one whose card fails. */
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *cards) {
    ncclUniqueId id;
    if (!comms || size < 1)
        return nccl_fail(__func__, ncclInvalidArgument, "%s",
                         comms ? "there must be at least one card" : "comms is NULL");
    for (int rank = 0; rank < size; rank++)
        comms[rank] = NULL;
    for (int rank = 0; rank < size; rank++)
        NCCL_TRY(nccl_open_card(__func__, cards ? cards[rank] : rank, &(ferry_device *){NULL}));
    NCCL_TRY(ncclGetUniqueId(&id));
    NCCL_TRY(ncclGroupStart());
    ncclResult_t result = ncclSuccess;
    for (int rank = 0; rank < size && result == ncclSuccess; rank++)
        result = nccl_group_note(
            join(CREATION(&comms[rank]), size, &id, rank, cards ? cards[rank] : rank, NULL));
    return ncclGroupEnd();
}

/* ---- From a parent ---- */

static ncclResult_t split(struct creation creation, ncclComm_t parent, int color, int key,
                          const ncclConfig_t *config) {
    NCCL_TRY(nccl_check_comm(creation.name, parent));
    uint64_t id = mix(mix(parent->id, parent->splits++), (uint64_t)color);
    ncclResult_t result = clear_destination(&creation);
    if (result == ncclSuccess)
        result = begin(&creation, id, parent->card, config || parent->is_blocking, config);
    if (result != ncclSuccess) {
        ferry_comm_refuse(parent->ferry, nccl_thread_error());
        return result;
    }
    return finish(&creation, ferry_comm_split(parent->ferry, color, key, &creation.comm->ferry,
                                              &creation.config));
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
                           ncclConfig_t *config) {
    return nccl_group_note(split(CREATION(child), comm, color, key, config));
}

/* The parent's calls are aborted only once the arguments have passed. */
static ncclResult_t shrink(struct creation creation, ncclComm_t parent, const int *excluded,
                           int count, const ncclConfig_t *config, int flags) {
    NCCL_TRY(clear_destination(&creation));
    NCCL_TRY(nccl_check_comm(creation.name, parent));
    if (flags & ~NCCL_SHRINK_ABORT)
        return nccl_fail(creation.name, ncclInvalidArgument, "the flags are %d", flags);
    uint64_t id = mix(parent->id, ~parent->shrinks++);
    NCCL_TRY(begin(&creation, id, parent->card, config || parent->is_blocking, config));
    ferry_result started =
        ferry_comm_shrink(parent->ferry, excluded, count, &creation.comm->ferry, &creation.config);
    if (started == FERRY_OK && flags)
        nccl_revoke(parent);
    return finish(&creation, started);
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *child,
                            ncclConfig_t *config, int flags) {
    return nccl_group_note(shrink(CREATION(child), comm, excluded, count, config, flags));
}
