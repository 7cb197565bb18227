#include "comm/proof.h"

#include "base/thread.h"
#include "bootstrap/client.h"
#include "bootstrap/failure.h"
#include "bootstrap/root.h"
#include "comm/kernel_teardown.h"
#include "comm/proved.h"
#include "device/copy_check.h"
#include "device/kernel_trials.h"

#include <inttypes.h>
#include <stdlib.h>

/* The batches stop at whichever comes first. */
#define TIME_FOR_BATCHES (300 * MILLISECOND)
enum { ROUNDS_WANTED = 2048 };
/* Host order also waits for the peers, hands over between threads, and blocks the caller. */
enum { SLOWDOWN_ALLOWED = 4 };
enum { SLOW_STORE_RATIO = 4 };

/* What each rank tells the others after each part of the proof. */
struct verdict {
    ferry_result result;
    char reason[300];
    enum mailbox_way way;
    bool wants_more, allows_eager;
};

struct proof {
    ferry_comm *comm;
    struct bootstrap bootstrap;
    struct rendezvous rendezvous;
    struct verdict verdicts[KERNEL_MAX_RANKS];
    struct proved_kernels *kernels;
    struct kernel_trials trials;
    struct text failures;
    int64_t next_check;
};

bool proof_is_due(const ferry_comm *comm, const ferry_device *device) {
    return device->needs_proof && comm->arena.kernel_blocks &&
           !atomic_load(&comm->sched.exec.kernels.is_proof_over);
}

/* ---- Talking ---- */

static ferry_result check_peers(void *context, struct ranks ranks, struct ranks *gone) {
    struct arena *arena = &((struct proof *)context)->comm->arena;
    FOR_EACH_RANK (rank, ranks)
        if (rank != arena->rank && arena_has_departed(arena, rank)) {
            struct text process = {0};
            text_add_process(&process, arena, rank);
            add_rank(gone, rank);
            return fail(FERRY_PEER_LOST, "%s %s", process.string,
                        arena_departure_word(arena, rank));
        }
    return FERRY_OK;
}

static ferry_result check_wait(void *context, struct ranks missing) {
    const struct proof *proof = context;
    const struct bootstrap *bootstrap = &proof->bootstrap;
    int64_t waited = clock_now() - (bootstrap->deadline - bootstrap->timeout);
    (void)missing;
    TRY(arena_failure(&proof->comm->arena));
    return wait_is_interrupted(&proof->comm->config, waited)
               ? fail(FERRY_INTERRUPTED, "rank %d was interrupted",
                      arena_global_rank(&proof->comm->arena))
               : FERRY_OK;
}

static ferry_result connect_to_root(struct bootstrap *bootstrap) {
    ferry_result result;
    while ((result = client_connect(bootstrap, NULL)) == FERRY_PENDING) {
        TRY(bootstrap_poll(bootstrap, only_rank(0), &(struct ranks){0}));
        if (clock_now() >= bootstrap->deadline)
            return bootstrap_fail_timed_out(bootstrap, only_rank(0));
        sleep_for(MILLISECOND);
    }
    return result;
}

/* The ranks talk over a socket, as a descriptor must pass, and as collectives would be counted. */
static ferry_result join(struct proof *proof) {
    ferry_comm *comm = proof->comm;
    struct bootstrap *bootstrap = &proof->bootstrap;
    *bootstrap = (struct bootstrap){comm->arena.rank,
                                    comm->arena.size,
                                    &comm->rank_map,
                                    comm->arena.topology.everyone,
                                    comm->timeout,
                                    clock_now() + comm->timeout,
                                    &proof->rendezvous,
                                    {check_peers, check_wait, proof},
                                    .address = comm->shrink.address};
    snprintf(bootstrap->address.name, sizeof bootstrap->address.name, "ferry-%016" PRIx64 ".proof",
             comm->id);
    proof->rendezvous.absence_advice = "; all ranks must capture a call, or none";
    int listener;
    if (bootstrap_is_root(bootstrap)) {
        TRY(socket_listen(bootstrap->address.name, &listener));
        root_listen(bootstrap, listener, -1);
    } else {
        TRY(connect_to_root(bootstrap));
    }
    TRY(bootstrap_exchange(bootstrap, FERRY_OK, (struct payload){0}));
    bootstrap->timeout += 60 * SECOND; /* compiling the kernels takes a while */
    return FERRY_OK;
}

static struct verdict *own_verdict(struct proof *proof) {
    return &proof->verdicts[proof->bootstrap.rank];
}

/* Tells all ranks how this one has fared, and returns a failure if any has failed. A rank that
 * timed out may only have missed the one at fault, so it is named last. */
static ferry_result agree_with_fd(struct proof *proof, ferry_result own, int *fd) {
    struct verdict *verdicts = proof->verdicts, *named = NULL;
    own_verdict(proof)->result = own;
    snprintf(own_verdict(proof)->reason, sizeof verdicts->reason, "%.*s",
             (int)sizeof verdicts->reason - 1, own ? ferry_last_error() : "");
    proof->bootstrap.deadline = clock_now() + proof->bootstrap.timeout;
    TRY(bootstrap_exchange(&proof->bootstrap, arena_failure(&proof->comm->arena),
                           (struct payload){verdicts, sizeof *verdicts, fd}));
    for (struct verdict *each = verdicts + proof->bootstrap.size; each-- > verdicts;)
        if (each->result &&
            (!named || each->result != FERRY_TIMEOUT || named->result == FERRY_TIMEOUT))
            named = each;
    return !named ? FERRY_OK
                  : fail(FERRY_DEVICE_ERROR, "on rank %d, %.*s",
                         global_rank(&proof->comm->rank_map, (int)(named - verdicts)),
                         (int)sizeof named->reason - 1, named->reason);
}

static ferry_result agree(struct proof *proof, ferry_result own) {
    return agree_with_fd(proof, own, NULL);
}

/* ---- The parts of the proof ---- */

static ferry_result check_trial(void *context) {
    struct proof *proof = context;
    struct arena *arena = &proof->comm->arena;
    if (clock_now() < proof->next_check)
        return arena_failure(arena);
    proof->next_check = clock_now() + WATCHDOG_INTERVAL;
    return check_peers(proof, arena->topology.everyone, &(struct ranks){0});
}

/* Lets the end of the process abort the trials' kernels, for as long as their mailboxes exist. */
static void show_control_word(struct proof *proof, char *mailboxes) {
    ferry_comm *comm = proof->comm;
    size_t offset = (size_t)comm->arena.rank * comm->arena.kernel_mailbox_bytes;
    struct kernel_report *report = mailboxes ? (void *)(mailboxes + offset) : NULL;
    atomic_store(&comm->sched.exec.kernels.trial_control, report ? &report->control.word : NULL);
    teardown_await_visits();
}

static ferry_result prepare(struct proof *proof, ferry_device *device) {
    ferry_comm *comm = proof->comm;
    struct kernel_trials *trials = &proof->trials;
    struct settings settings;
    int64_t timeout;
    TRY(settings_read(&settings));
    TRY(check_timeout(&timeout));
    own_verdict(proof)->way = settings.number[SETTING_MAILBOX];
    TRY(proved_create(comm, device, &proof->kernels));
    *trials = (struct kernel_trials){device,
                                     comm->arena.rank,
                                     comm->arena.size,
                                     comm->sched.limits,
                                     comm->sched.exec.isa,
                                     comm->arena.kernel_mailbox_bytes,
                                     .state = proof->kernels->state,
                                     .owner = proof->kernels->owner,
                                     .seed = comm->id,
                                     .check = check_trial,
                                     .context = proof};
    trials->limits.steps_large_ops = true;
    trials->limits.verifies = false;
    return trials_begin(trials, timeout);
}

static ferry_result open_mailboxes(struct proof *proof, struct mailboxes *mailboxes) {
    if (proof->trials.is_stuck)
        return fail(FERRY_DEVICE_ERROR, "a kernel has not ended");
    return KERNEL_CALL(proof->trials.device, mailboxes_open, mailboxes);
}

/* Rank 0 makes the memory and clears it. */
static ferry_result share_mailboxes(struct proof *proof, enum mailbox_way way) {
    const struct arena *arena = &proof->comm->arena;
    struct mailboxes *mailboxes = &proof->kernels->mailboxes;
    *mailboxes =
        (struct mailboxes){way, (size_t)(arena->base + arena->bytes - arena->kernel_mailboxes),
                           arena->kernel_mailboxes, .fd = -1};
    bool is_root = bootstrap_is_root(&proof->bootstrap);
    ferry_result result = is_root ? open_mailboxes(proof, mailboxes) : FERRY_OK;
    if (is_root && result == FERRY_OK)
        memset(mailboxes->base, 0, mailboxes->bytes);
    result = agree_with_fd(proof, result, &mailboxes->fd);
    if (result == FERRY_OK && !is_root)
        result = agree(proof, way == MAILBOX_DMA_BUF && mailboxes->fd < 0
                                  ? fail(FERRY_SYSTEM_ERROR, "there are too many open files")
                                  : open_mailboxes(proof, mailboxes));
    else if (result == FERRY_OK)
        result = agree(proof, FERRY_OK);
    if (!is_root)
        socket_close(&mailboxes->fd);
    proof->trials.mailboxes = mailboxes->base;
    proof->trials.figures = (struct proof_figures){.way = way};
    return result;
}

static ferry_result run_batches(struct proof *proof) {
    struct kernel_trials *trials = &proof->trials;
    int64_t start = clock_now();
    do {
        TRY(agree(proof, trials_run(trials, BATCH_SMALL)));
        ferry_result result = trials_run(trials, BATCH_MIXED);
        own_verdict(proof)->wants_more =
            trials->figures.rounds < ROUNDS_WANTED && clock_now() - start < TIME_FOR_BATCHES;
        TRY(agree(proof, result));
    } while (proof->verdicts[0].wants_more);
    return agree(proof, trials_run(trials, BATCH_LARGE));
}

static bool allows_eager_kernels(const ferry_comm *comm, const struct proof_figures *figures) {
    static atomic_bool has_told;
    if (comm->arena.path != PATH_AUTO)
        return true;
    if (!comm->submitter.may_use_streams || !path_ranks_have_own_cards(&comm->arena))
        return false;
    bool is_slow = figures->small_us > SLOWDOWN_ALLOWED * figures->copies_us;
    if (is_slow && !atomic_exchange(&has_told, true))
        log_line(
            "on rank %d a small call takes %.0f us in a kernel, and its copies only %.0f us, so "
            "eager calls stay host-ordered",
            arena_global_rank(&comm->arena), figures->small_us, figures->copies_us);
    return !is_slow;
}

static ferry_result try_way(struct proof *proof, enum mailbox_way way) {
    struct kernel_trials *trials = &proof->trials;
    TRY(share_mailboxes(proof, way));
    show_control_word(proof, trials->mailboxes);
    TRY(agree(proof, trials_reset(trials)));
    TRY(agree(proof, trials_abort_a_wait(trials)));
    TRY(agree(proof, trials_reset(trials)));
    TRY(run_batches(proof));
    TRY(agree(proof, trials_measure(trials)));
    own_verdict(proof)->allows_eager = allows_eager_kernels(proof->comm, &trials->figures);
    return agree(proof, trials_reset(trials));
}

static bool has_lost_touch(const struct proof *proof) {
    return proof->bootstrap.error.result != FERRY_OK;
}

/* Returns whether the kernels have passed. */
static bool try_ways(struct proof *proof, ferry_device *device) {
    if (agree(proof, prepare(proof, device)) != FERRY_OK) {
        text_add(&proof->failures, "%s", ferry_last_error());
        return false;
    }
    enum mailbox_way wanted = proof->verdicts[0].way;
    for (enum mailbox_way way = MAILBOX_DMA_BUF; way <= MAILBOX_MEMMAP && !has_lost_touch(proof);
         way++) {
        if (wanted != MAILBOX_AUTO && wanted != way)
            continue;
        ferry_result result = try_way(proof, way);
        show_control_word(proof, NULL);
        if (result == FERRY_OK)
            return true;
        text_add(&proof->failures, "%swith %s mailboxes, %s", proof->failures.length ? "; " : "",
                 setting_choice(SETTING_MAILBOX, way), ferry_last_error());
        if (!proof->trials.is_stuck)
            device->kernels->mailboxes_close(device->kernel_context, &proof->kernels->mailboxes);
    }
    return false;
}

/* ---- The outcome ---- */

static void adopt(struct proof *proof) {
    static atomic_bool has_warned;
    const struct proof_figures *figures = &proof->trials.figures;
    ferry_comm *comm = proof->comm;
    bool all_allow_eager = true;
    for (int rank = 0; rank < comm->arena.size; rank++)
        all_allow_eager &= proof->verdicts[rank].allows_eager;
    if (comm->arena.rank == 0 && proof->failures.length)
        log_line("Ferry's kernels failed their proof (%s); using %s mailboxes",
                 proof->failures.string, setting_choice(SETTING_MAILBOX, figures->way));
    if (figures->store_rate && figures->store_rate < figures->load_rate / SLOW_STORE_RATIO &&
        !atomic_exchange(&has_warned, true))
        log_line(
            "rank %d's kernels store to the host at only %.1f GB/s, and load at %.1f, so large "
            "calls in graphs will be slow",
            arena_global_rank(&comm->arena), figures->store_rate, figures->load_rate);
    proof->kernels->figures = *figures;
    proved_adopt(comm, proof->kernels, all_allow_eager);
}

static ferry_result prove(struct proof *proof, ferry_device *device) {
    ferry_comm *comm = proof->comm;
    TRY(join(proof));
    teardown_watch(comm);
    bool has_passed = try_ways(proof, device);
    trials_end(&proof->trials);
    if (has_passed) {
        adopt(proof);
        return FERRY_OK;
    }
    teardown_forget(comm);
    if (!proof->trials.is_stuck)
        proved_free(proof->kernels);
    TRY(error_restore(&proof->bootstrap.error));
    if (comm->arena.rank == 0)
        log_line(
            "Ferry's kernels failed their proof (%s); using copies, which graphs cannot capture",
            proof->failures.string);
    snprintf(comm->sched.exec.kernels.refusal, sizeof comm->sched.exec.kernels.refusal,
             "Ferry's kernels failed their proof (%.600s)", proof->failures.string);
    return FERRY_OK;
}

ferry_result proof_run(ferry_comm *comm, ferry_device *device) {
    struct proof *proof = calloc(1, sizeof *proof);
    if (!proof)
        return arena_fail_here(&comm->arena, fail_system("cannot allocate the kernels' proof"));
    proof->comm = comm;
    path_make_offer(&comm->arena, device);
    ferry_result result = prove(proof, device);
    if (result != FERRY_OK)
        arena_fail(&comm->arena,
                   fail(result, "as the ranks proved their kernels, %s", ferry_last_error()));
    bootstrap_close(&proof->bootstrap);
    free(proof);
    atomic_store(&comm->sched.exec.kernels.is_proof_over, true);
    return arena_failure(&comm->arena);
}
