#include "sched/path.h"

#include "base/process_state.h"
#include "exec/kernel.h"

enum offer_state { NO_OFFER, DECLINED, OFFERED, READY };

static bool has_kernels(const struct run *run) {
    return run->op.device->capabilities & CAPABILITY_KERNELS;
}

static const struct kernel_offer *offer_of(const struct arena *arena, int rank) {
    return &arena->blocks[rank].kernel_offer;
}

enum sharing { SHARES_CARD = 1, SHARES_PROCESS = 2, SHARES_CARD_ACROSS_PROCESSES = 4 };

/* Returns what any two ranks share. It comes once all ranks have offered. */
static unsigned find_sharing(const struct arena *arena) {
    unsigned sharing = 0;
    for (int rank = 0; rank < arena->size; rank++)
        for (int other = 0; other < rank; other++) {
            const struct kernel_offer *a = offer_of(arena, rank), *b = offer_of(arena, other);
            if (a->process == b->process)
                sharing |= SHARES_PROCESS;
            if (a->card == b->card)
                sharing |=
                    SHARES_CARD | (a->process != b->process ? SHARES_CARD_ACROSS_PROCESSES : 0);
        }
    return sharing;
}

/* Returns the state that all ranks have reached. A kernel that waits for another process on its own
 * card would use up its turn there, so that counts as a refusal. */
static enum offer_state common_state(const struct arena *arena) {
    enum offer_state common = READY;
    for (int rank = 0; rank < arena->size; rank++) {
        uint32_t state = atomic_load(&offer_of(arena, rank)->state);
        if (state == DECLINED)
            return DECLINED;
        common = MIN(common, state);
    }
    return common != NO_OFFER && find_sharing(arena) & SHARES_CARD_ACROSS_PROCESSES ? DECLINED
                                                                                    : common;
}

static void offer(const struct arena *arena, const ferry_device *device, enum offer_state state) {
    struct kernel_offer *own = &arena_own_block(arena)->kernel_offer;
    if (atomic_load(&own->state) != NO_OFFER)
        return;
    own->process = process_unique_id();
    own->card = device->card_id;
    atomic_store(&own->state, state);
}

static enum offer_state negotiate(struct run *run, bool may_offer) {
    const struct arena *arena = run->context->arena;
    struct kernel_offer *own = &arena_own_block(arena)->kernel_offer;
    offer(arena, run->op.device, may_offer ? OFFERED : DECLINED);
    if (atomic_load(&own->state) != OFFERED)
        return common_state(arena);
    if (!has_kernels(run))
        atomic_store(&own->state, DECLINED);
    else if (common_state(arena) == OFFERED && kernel_is_faster(&run->op.plan, false))
        atomic_store(&own->state, device_context_attach_kernels(run, KERNEL_EAGER) == FERRY_OK
                                      ? READY
                                      : DECLINED);
    return common_state(arena);
}

/* Returns the first collective that takes the kernel path, or INT64_MAX while there is none. */
static int64_t decide(const struct arena *arena, int64_t sequence, bool all_are_ready) {
    _Atomic int64_t *word = &arena->globals->path_switch;
    int64_t seen = atomic_load(word);
    while (seen >= 0 && seen < sequence &&
           !atomic_compare_exchange_weak(word, &seen, all_are_ready ? -sequence : sequence))
        continue;
    seen = atomic_load(word);
    return seen < 0 ? -seen : INT64_MAX;
}

/* ---- Kernels that need a proof ---- */

void path_make_offer(const struct arena *arena, const ferry_device *device) {
    offer(arena, device, DECLINED);
}

bool path_ranks_have_own_cards(const struct arena *arena) {
    return !(find_sharing(arena) & SHARES_CARD);
}

/* A rank's word moves on only if some rank's never had this number, so all see the same. */
bool path_all_await_proof(const struct arena *arena, int64_t sequence) {
    for (int rank = 0; rank < arena->size; rank++)
        if (atomic_load(&offer_of(arena, rank)->waits_in) != sequence)
            return false;
    return arena->path != PATH_AUTO || path_ranks_have_own_cards(arena);
}

static void offer_proof(struct run *run, int64_t sequence, bool may_offer) {
    const struct arena *arena = run->context->arena;
    const struct kernel_context *kernels = &run->context->kernels;
    const ferry_device *device = run->op.device;
    bool is_forced = arena->path != PATH_AUTO;
    path_make_offer(arena, device);
    run->device.awaits_proof = run->device.is_waited_for && device->kernels &&
                               !atomic_load(&kernels->is_proof_over) &&
                               (is_forced || (may_offer && !arena->checksums));
    if (run->device.awaits_proof)
        atomic_store(&arena_own_block(arena)->kernel_offer.waits_in, sequence);
}

/* ---- Both ---- */

ferry_result path_choose(struct path_choice *choice, struct run *run, int64_t sequence,
                         bool may_offer) {
    struct plan *plan = &run->op.plan;
    const struct arena *arena = run->context->arena;
    if (!arena->kernel_blocks || !plan->descriptor.on_device)
        return FERRY_OK;
    if (run->op.device->needs_proof) {
        offer_proof(run, sequence, may_offer);
        return FERRY_OK;
    }
    bool is_forced = arena->path != PATH_AUTO;
    if (!is_forced && !choice->is_settled) {
        enum offer_state state = negotiate(run, may_offer);
        choice->first_kernel = decide(arena, sequence, state == READY);
        choice->is_settled = state == DECLINED || choice->first_kernel != INT64_MAX;
        choice->shares_process =
            choice->first_kernel != INT64_MAX && find_sharing(arena) & SHARES_PROCESS;
    }
    plan->descriptor.by_kernel = is_forced || (sequence >= choice->first_kernel &&
                                               kernel_is_faster(plan, choice->shares_process));
    if (plan->descriptor.by_kernel && !has_kernels(run))
        return fail(FERRY_DEVICE_ERROR,
                    "the group takes the kernel path, but this call's device has no kernels that "
                    "have passed their check; set FERRY_PATH=copy");
    return FERRY_OK;
}

/* ---- Messages ---- */

enum message_path { UNDECIDED, BY_KERNEL, BY_PROXY };

ferry_result path_choose_for_message(const struct exec_context *context, const ferry_device *device,
                                     bool may_offer, bool *by_kernel) {
    const struct arena *arena = context->arena;
    const struct device_context *earlier = context->kernels.captured_on;
    bool is_able = arena->kernel_blocks && !device->needs_proof &&
                   device->capabilities & CAPABILITY_KERNELS &&
                   (!earlier || earlier->device == device);
    uint32_t chosen = atomic_load(&arena->globals->message_path),
             wanted = is_able && may_offer ? BY_KERNEL : BY_PROXY;
    if (chosen == UNDECIDED &&
        atomic_compare_exchange_strong(&arena->globals->message_path, &chosen, wanted))
        chosen = wanted;
    *by_kernel = chosen == BY_KERNEL;
    if (*by_kernel && !is_able)
        return fail(FERRY_DEVICE_ERROR, "the group's sends and receives take the kernel path, but "
                                        "this call's device cannot; set FERRY_PATH=copy");
    return FERRY_OK;
}

bool path_messages_take_proxy(const struct arena *arena) {
    return atomic_load(&arena->globals->message_path) == BY_PROXY;
}
