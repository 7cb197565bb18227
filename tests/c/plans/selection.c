#include "selection.h"

#include "plan/algorithm.h"
#include "undo.h"

enum { ONE_HOST = 1, SEVERAL_HOSTS = 2, ANY_HOSTS = ONE_HOST | SEVERAL_HOSTS };

/* kernel_algorithm is left out. It has no steps but those of the headers, which all of these share,
 * and no descriptor here asks for it. */
static struct known_algorithm {
    const struct algorithm *algorithm;
    unsigned hosts;
    bool was_used;
} known[] = {
    {&send_algorithm, .hosts = ANY_HOSTS},           {&recv_algorithm, .hosts = ANY_HOSTS},
    {&inline_algorithm, .hosts = ANY_HOSTS},         {&direct_algorithm, .hosts = ONE_HOST},
    {&sharded_algorithm, .hosts = ONE_HOST},         {&multi_host_reduce, .hosts = SEVERAL_HOSTS},
    {&multi_host_broadcast, .hosts = SEVERAL_HOSTS}, {&multi_host_exchange, .hosts = SEVERAL_HOSTS},
};

static struct known_algorithm *entry_of(const struct plan *plan) {
    size_t i = 0;
    while (i < COUNT_OF(known) && known[i].algorithm != plan->algorithm)
        i++;
    bool algorithm_is_known = i < COUNT_OF(known);
    REQUIRE(algorithm_is_known);
    return &known[i];
}

static void check_chunks(const struct plan *plan, uint64_t longest) {
    if (plan->algorithm == &inline_algorithm) {
        REQUIRE(!plan->chunks && plan->slice_bytes == longest && !plan->descriptor.on_device);
        return;
    }
    REQUIRE(plan->slice_bytes && plan->chunks >= 1);
    /* The chunks cover the longest block, and only the one chunk of an empty op is empty. */
    REQUIRE((uint64_t)plan->chunks * plan->slice_bytes >= longest);
    REQUIRE((uint64_t)(plan->chunks - 1) * plan->slice_bytes < MAX(longest, 1));
}

void selection_cut(struct plan *plan, uint64_t longest) {
    /* plan_cut would read past the end of its table if no algorithm supported the op. */
    bool is_supported = false;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        is_supported |= algorithm_supports(known[i].algorithm, plan, longest);
    REQUIRE(is_supported);
    if (undo.is_on)
        undo_note(&plan->algorithm, sizeof(const struct algorithm *));
    REMEMBER(plan->slice_bytes);
    REMEMBER(plan->chunks);
    plan_cut(plan, longest);
    REQUIRE(entry_of(plan)->hosts & (world.hosts > 1 ? SEVERAL_HOSTS : ONE_HOST));
    REQUIRE((plan->algorithm == &send_algorithm) == (plan->descriptor.kind == KIND_SEND));
    REQUIRE((plan->algorithm == &recv_algorithm) == (plan->descriptor.kind == KIND_RECV));
    check_chunks(plan, longest);
}

void selection_check_agreement(const struct op *op) {
    const struct plan *first = &op->runs->plan;
    for (const struct run *run = op->runs; run < op->runs + op->run_count; run++) {
        /* A message's two ends have an algorithm each, which selection_cut has checked. */
        REQUIRE(op->is_message || run->plan.algorithm == first->algorithm);
        REQUIRE(run->plan.slice_bytes == first->slice_bytes && run->plan.chunks == first->chunks);
        entry_of(&run->plan)->was_used = true;
    }
}

void selection_check_coverage(void) {
    for (size_t i = 0; i < COUNT_OF(known); i++)
        CHECK_THAT(known[i].was_used, "no op has used algorithm %zu", i);
}
