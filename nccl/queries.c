/* The calls that only ask. */
#include "comm.h"

#include <stdlib.h>
#include <string.h>

static ncclResult_t check_answer(const char *name, const void *answer) {
    if (answer)
        return ncclSuccess;
    nccl_fail(name, ncclInvalidArgument, "the pointer for the answer is NULL");
    return ncclInvalidArgument;
}

static ncclResult_t check_query(const char *name, ncclComm_t comm, const void *answer) {
    NCCL_TRY(nccl_check_comm(name, comm));
    return check_answer(name, answer);
}

ncclResult_t ncclGetVersion(int *version) {
    const char *text;
    NCCL_TRY(check_answer(__func__, version));
    NCCL_TRY(nccl_result_of(__func__, ferry_setting("FERRY_NCCL_VERSION", &text)));
    *version = (int)strtol(text, NULL, 10);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    NCCL_TRY(check_query(__func__, comm, state));
    ferry_result result = ferry_comm_error(comm->ferry);
    if (result == FERRY_OK && !comm->is_blocking && atomic_load(&comm->is_finalized))
        result = ferry_comm_flush(comm->ferry, 0);
    if (atomic_load(&comm->is_revoked))
        result = FERRY_OK;
    if (result != FERRY_OK && result != FERRY_PENDING)
        atomic_store(&comm->program_knows, true);
    *state = nccl_result_of(__func__, result);
    return ncclSuccess;
}

/* Both numbers are -1 if the creation has failed. */
static ncclResult_t find_world(const char *name, ncclComm_t comm, ncclTeam_t *world) {
    NCCL_TRY(nccl_check_comm(name, comm));
    *world = (ncclTeam_t){ferry_comm_size(comm->ferry), ferry_comm_rank(comm->ferry), 1};
    return world->rank < 0 ? nccl_result_of(name, ferry_comm_error(comm->ferry)) : ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
    ncclTeam_t world;
    NCCL_TRY(check_answer(__func__, size));
    NCCL_TRY(find_world(__func__, comm, &world));
    *size = world.nRanks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    ncclTeam_t world;
    NCCL_TRY(check_answer(__func__, rank));
    NCCL_TRY(find_world(__func__, comm, &world));
    *rank = world.rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *card) {
    NCCL_TRY(check_query(__func__, comm, card));
    *card = comm->card;
    return ncclSuccess;
}

/* The members that Ferry does not declare all say what is supported, and 0 says that it is not. */
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties) {
    ncclCommProperties_t known = {0};
    ncclTeam_t world;
    NCCL_TRY(check_answer(__func__, properties));
    NCCL_TRY(find_world(__func__, comm, &world));
    NCCL_TRY(nccl_read_struct(__func__, properties, &known, sizeof known));
    known = (ncclCommProperties_t){known.size,   known.magic, known.version, world.rank,
                                   world.nRanks, comm->card,  .nvmlDev = -1};
    memset(properties, 0, known.size);
    memcpy(properties, &known, known.size < sizeof known ? known.size : sizeof known);
    return ncclSuccess;
}

/* ---- Teams ----
 *
 * No rank can reach another's memory, so each is alone in the teams that stand for that. */

static const ncclTeam_t alone = {1, 0, 1};

ncclTeam_t ncclTeamWorld(ncclComm_t comm) {
    ncclTeam_t world = {0};
    find_world(__func__, comm, &world);
    return world;
}

ncclTeam_t ncclTeamRail(ncclComm_t comm) {
    return ncclTeamWorld(comm);
}

ncclTeam_t ncclTeamLsa(ncclComm_t comm) {
    (void)comm;
    return alone;
}

ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode) {
    (void)mode;
    return ncclTeamLsa(comm);
}

ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm) {
    return ncclTeamLsa(comm);
}

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank) {
    (void)comm;
    return (rank - team.rank) * team.stride;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
    return ncclTeamWorld(comm).rank + ncclTeamRankToLsa(comm, team, rank);
}
