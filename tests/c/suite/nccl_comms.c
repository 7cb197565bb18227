/* The ways in which NCCL creates communicators. */
#include "devices.h"
#include "nccl.h"
#include "sim/device.h"

#include <sys/mman.h>

#define NOT_BLOCKING SIZED(ncclConfig_t, .blocking = 0)

static void expect_everyone(ncclComm_t nccl) {
    int members[FERRY_MAX_RANKS];
    for (int at = 0; at < size; at++)
        members[at] = at;
    nccl_expect_members(nccl, members, size);
}

CASE(nccl_init_from_several_ids, NCCL_CASE | NEEDS_PEERS) {
    ncclUniqueId ids[] = {nccl_shared_id(), {{0}}};
    ncclComm_t nccl;
    int card = -1;
    NCCL(ncclCommInitRankScalable(&nccl, size, rank, 2, ids, NULL));
    expect_everyone(nccl);
    NCCL(ncclCommCuDevice(nccl, &card));
    ncclTeam_t world = ncclTeamWorld(nccl);
    CHECK(card == 0 && world.nRanks == size && world.rank == rank && ncclTeamLsa(nccl).nRanks == 1);
    CHECK(ncclTeamRankToWorld(nccl, ncclTeamLsa(nccl), 0) == rank &&
          ncclTeamRankToWorld(nccl, world, 1) == 1);
    nccl_close(nccl);
}

/* Each config ends where a page that faults begins. */
CASE(nccl_reads_no_more_of_a_config_than_its_size, NCCL_CASE) {
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    static const size_t sizes[] = {16, 24, 48, 56, 400};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ncclConfig_t whole = {sizes[i], NCCL_API_MAGIC, 21400, NCCL_CONFIG_UNDEF_INT,
                              .commName = "mine"};
        ncclComm_t nccl;
        void *config = memcpy(pages + page - sizes[i], &whole, MIN(sizes[i], sizeof whole));
        NCCL(ncclCommInitRankConfig(&nccl, size, nccl_shared_id(), rank, config));
        expect_everyone(nccl);
        ncclCommProperties_t *properties = memset(pages + page - sizes[i], 0xff, sizes[i]);
        memcpy(properties, &whole, offsetof(ncclCommProperties_t, rank));
        NCCL(ncclCommQueryProperties(nccl, properties));
        CHECK(sizes[i] == 16 || (properties->rank == rank && properties->nRanks == size));
        CHECK(sizes[i] <= sizeof *properties || pages[page - 1] == 0);
        nccl_close(nccl);
    }
    munmap(pages, 2 * page);
}

/* Each rank's call returns before the next rank has made its own. */
CASE(nccl_init_and_finalize_without_blocking, NCCL_CASE | NEEDS_PEERS | OWN_QUEUES) {
    ncclUniqueId id = nccl_shared_id();
    ncclComm_t nccl = NULL;
    ncclResult_t state;
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) {
            GIVES(ncclCommInitRankConfig(&nccl, size, id, rank, NOT_BLOCKING), ncclInProgress, "");
            NCCL(ncclCommGetAsyncError(nccl, &state));
            CHECK(IS_LAST || state == ncclInProgress);
        }
        meet_all_ranks();
    }
    CHECK(nccl_await_change(nccl, ncclInProgress) == ncclSuccess);
    struct buffer sum = buffer_with_pattern(100, 0);
    bool is_early = rank == 0 && in_stream_order();
    if (!is_early)
        meet_all_ranks();
    NCCL(ncclAllReduce(sum.at, sum.at, sum.count, ncclUint32, ncclSum, nccl, stream));
    state = ncclCommFinalize(nccl);
    CHECK(state == ncclInProgress || (state == ncclSuccess && !is_early));
    if (is_early)
        meet_all_ranks();
    CHECK(nccl_await_change(nccl, ncclInProgress) == ncclSuccess);
    GIVES(ncclSend(sum.at, 1, ncclUint32, NEXT, nccl, stream), ncclInvalidUsage, "finalized");
    expect_sum(sum, 0);
    nccl_close(nccl);
}

static void *abort_when_made(void *handle) {
    ncclComm_t nccl;
    while (!(nccl = __atomic_load_n((ncclComm_t *)handle, __ATOMIC_ACQUIRE)))
        sleep_for(MILLISECOND);
    NCCL(ncclCommAbort(nccl));
    return NULL;
}

CASE(nccl_an_init_that_waits_can_be_aborted, NCCL_CASE) {
    ncclUniqueId id;
    ncclComm_t nccl;
    NCCL(ncclGetUniqueId(&id));
    GIVES(ncclCommInitRankConfig(&nccl, 2, id, 0, NOT_BLOCKING), ncclInProgress, "");
    NCCL(ncclCommAbort(nccl));

    pthread_t thread;
    NCCL(ncclGetUniqueId(&id));
    NCCL(ncclGroupStart());
    NCCL(ncclCommInitRank(&nccl, 2, id, 0));
    CHECK(pthread_create(&thread, NULL, abort_when_made, &nccl) == 0);
    GIVES(ncclGroupEnd(), ncclRemoteError, "aborted");
    pthread_join(thread, NULL);
}

/* The even ranks, in reverse. The odd ones have no color. */
CASE(nccl_split, NCCL_CASE) {
    ncclComm_t nccl = nccl_open(), child = nccl;
    int members[FERRY_MAX_RANKS], count = 0;
    for (int peer = (size - 1) / 2 * 2; peer >= 0; peer -= 2)
        members[count++] = peer;
    for (int blocking = 0; blocking < 2; blocking++) {
        ncclResult_t result = ncclCommSplit(nccl, rank % 2 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &child,
                                            blocking ? NULL : NOT_BLOCKING);
        CHECK(result == (blocking || rank % 2 ? ncclSuccess : ncclInProgress) &&
              (child == NULL) == rank % 2);
        if (child) {
            CHECK(nccl_await_change(child, ncclInProgress) == ncclSuccess);
            nccl_expect_members(child, members, count);
        }
        nccl_close(child);
    }
    expect_everyone(nccl);
    nccl_close(nccl);
}

/* The survivors are stuck in a call that the last rank never makes. */
CASE(nccl_shrink_aborts_the_parents_calls, NCCL_CASE | NEEDS_PEERS | MEETS_AN_ERROR | OWN_QUEUES) {
    ncclComm_t nccl = nccl_open(), child = NULL;
    struct buffer stuck = buffer_with_pattern(10, 0);
    int members[FERRY_MAX_RANKS], last = size - 1;
    for (int at = 0; at < size; at++)
        members[at] = at;
    finish_stream();
    meet_all_ranks();
    if (!IS_LAST && in_stream_order())
        NCCL(ncclAllReduce(stuck.at, stuck.at, stuck.count, ncclUint32, ncclSum, nccl, stream));
    meet_all_ranks();
    if (!IS_LAST) {
        NCCL(ncclCommShrink(nccl, &last, 1, &child, NULL, NCCL_SHRINK_ABORT));
        nccl_expect_members(child, members, last);
    }
    nccl_close(child);
    nccl_close(nccl);
    buffer_free(stuck);
}

/* ---- One thread, several ranks ---- */

enum { CARDS = 3, WORDS = 40001 };

struct card_state {
    ferry_device *device;
    void *stream;
    struct buffer sum, got;
};

static void use_card(const struct card_state *card) {
    device = owner = card->device;
    stream = card->stream;
}

static void drive_all(ncclComm_t *comms, struct card_state *cards, int salt) {
    for (rank = 0; rank < CARDS; rank++) {
        use_card(&cards[rank]);
        cards[rank].sum = buffer_with_pattern(WORDS, salt);
        cards[rank].got = buffer_poisoned(WORDS);
    }
    for (int passes_on = 0; passes_on < 2; passes_on++) {
        NCCL(ncclGroupStart());
        for (int at = 0; at < CARDS; at++) {
            const struct card_state *card = &cards[at];
            if (passes_on) {
                NCCL(ncclSend(card->sum.at, WORDS, ncclUint32, (at + 1) % CARDS, comms[at],
                              card->stream));
                NCCL(ncclRecv(card->got.at, WORDS, ncclUint32, (at + CARDS - 1) % CARDS, comms[at],
                              card->stream));
            } else {
                NCCL(ncclAllReduce(card->sum.at, card->sum.at, WORDS, ncclUint32, ncclSum,
                                   comms[at], card->stream));
            }
        }
        NCCL(ncclGroupEnd());
    }
    for (rank = 0; rank < CARDS; rank++) {
        use_card(&cards[rank]);
        expect_sum(cards[rank].got, salt);
        expect_sum(cards[rank].sum, salt);
    }
}

CASE(nccl_one_thread_drives_several_ranks, NCCL_CASE | SIM_ONLY | OWN_PROCESS | MEETS_AN_ERROR) {
    if (rank > 0 || device != owner)
        return;
    struct card_state cards[CARDS] = {{device, .stream = stream}};
    ncclComm_t comms[CARDS], children[CARDS];
    int job_size = size;
    size = CARDS;
    for (int at = 1; at < CARDS; at++) {
        nccl_cards[at] = device = owner = sim_device_create(false, (uint64_t)at + 100);
        cards[at] = (struct card_state){device, .stream = stream_create()};
    }
    use_card(&cards[0]);
    GIVES(ncclCommInitAll(comms, 2, (int[]){0, 5}), ncclInvalidArgument, "no card 5");
    CHECK(!comms[0] && !comms[1]);
    NCCL(ncclCommInitAll(comms, CARDS, NULL));
    NCCL(ncclGroupStart());
    for (int at = 0; at < CARDS; at++)
        NCCL(ncclCommSplit(comms[at], 0, at, &children[at], NULL));
    NCCL(ncclGroupEnd());
    drive_all(comms, cards, 0);
    drive_all(children, cards, 1);

    /* Aborting the ranks one by one does not end the process, although the later ones are stuck. */
    use_card(&cards[CARDS - 1]);
    struct buffer stuck = buffer_poisoned(1);
    if (in_stream_order())
        NCCL(ncclAllReduce(stuck.at, stuck.at, 1, ncclUint32, ncclSum, comms[CARDS - 1], stream));
    for (int at = 0; at < CARDS; at++) {
        NCCL(ncclCommAbort(comms[at]));
        NCCL(ncclCommDestroy(children[at]));
    }
    finish_stream();
    buffer_free(stuck);
    for (int at = 1; at < CARDS; at++) {
        DEVICE_OP(cards[at].device, queue_destroy, cards[at].stream);
        ferry_device_release(cards[at].device);
    }
    use_card(&cards[0]);
    rank = 0;
    size = job_size;
}
