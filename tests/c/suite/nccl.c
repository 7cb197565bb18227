#include "nccl.h"

#include "../../../nccl/cards.h"
#include "devices.h"

_Thread_local ferry_device *nccl_cards[8];
_Thread_local int nccl_chosen_card;

ncclResult_t nccl_current_card(const char *name, int *card) {
    (void)name;
    *card = nccl_chosen_card;
    return ncclSuccess;
}

ncclResult_t nccl_open_card(const char *name, int card, ferry_device **opened) {
    *opened = !card ? device : (size_t)card < COUNT_OF(nccl_cards) ? nccl_cards[card] : NULL;
    return *opened ? ncclSuccess : nccl_fail(name, ncclInvalidArgument, "no card %d", card);
}

ncclUniqueId nccl_shared_id(void) {
    ncclUniqueId id = {{0}};
    if (rank == 0)
        NCCL(ncclGetUniqueId(&id));
    OK(ferry_broadcast(&id, &id, sizeof id, FERRY_UINT8, 0, comm, NULL));
    return id;
}

ncclComm_t nccl_open(void) {
    ncclComm_t nccl;
    NCCL(ncclCommInitRank(&nccl, size, nccl_shared_id(), rank));
    return nccl;
}

void nccl_close(ncclComm_t nccl) {
    finish_stream();
    meet_all_ranks();
    NCCL(ncclCommDestroy(nccl));
    if (frees_must_wait())
        meet_all_ranks();
}

ncclResult_t nccl_await_change(ncclComm_t nccl, ncclResult_t state) {
    for (ncclResult_t now;; sleep_for(MILLISECOND)) {
        NCCL(ncclCommGetAsyncError(nccl, &now));
        if (now != state)
            return now;
    }
}

void nccl_expect_members(ncclComm_t nccl, const int *members, int count) {
    int its_size, its_rank;
    NCCL(ncclCommCount(nccl, &its_size));
    NCCL(ncclCommUserRank(nccl, &its_rank));
    CHECK(its_size == count && members[its_rank] == rank);
    struct buffer own = buffer_with_pattern(3, 9), all = buffer_poisoned(3 * (size_t)count);
    NCCL(ncclAllGather(own.at, all.at, 3, ncclUint32, nccl, stream));
    buffer_pull(all);
    for (int at = 0; at < count; at++)
        check_pattern(all.host + 3 * (size_t)at, 3, members[at], 9);
    buffer_free(all);
    buffer_free(own);
}
