/* Scenarios with kernels: proper ones, those under a fault, and misuses. */
#include "ranks.h"

#include <stdatomic.h>

static struct rank ranks[2];

static void open_ranks(enum sum_protocol protocol) {
    struct sum sum = {.size = 2, .protocol = protocol};
    ZE(allocate_host(rig.context, NULL, MAILBOXES_BYTES, &sum.mailboxes));
    for (; sum.rank < 2; sum.rank++)
        ranks[sum.rank] = open_rank(sum);
}

static void close_ranks(void) {
    close_rank(&ranks[0]);
    close_rank(&ranks[1]);
    ZE(zeMemFree(rig.context, ranks[0].sum.mailboxes));
}

/* Gives whether all rounds were right, and stops at the first that is not. */
static bool sums_are_right(enum sum_protocol protocol, int rounds) {
    open_ranks(protocol);
    bool right = true;
    for (int round = 0; round < rounds && right; round++) {
        start_sum(&ranks[0], round);
        start_sum(&ranks[1], round);
        right = has_right_sum(&ranks[0], round);
        right &= has_right_sum(&ranks[1], round);
    }
    close_ranks();
    return right;
}

static void checked_sums_are_right(void) {
    CHECK(sums_are_right(SUM_CHECKED, 8));
}

static void fenced_sums_are_right(void) {
    CHECK(sums_are_right(SUM_FENCED, 8));
}

static void stepped_sums_are_right(void) {
    CHECK(sums_are_right(SUM_STEPPED, 8));
}

static void a_fenced_sum_goes_wrong(void) {
    CHECK(!sums_are_right(SUM_FENCED, 1000));
}

/* Rank 1 never comes. */
static void leave_spinning(void) {
    open_ranks(SUM_CHECKED);
    start_sum(&ranks[0], 0);
    await_stall(&ranks[0]);
}

static void a_spin_holds_up_only_the_compute_engine(void) {
    leave_spinning();
    ze_command_list_handle_t other = create_list(0);
    ZE(zeCommandListAppendBarrier(other, rig.event, 0, NULL));
    copy(rig.host, rig.device, LARGE);
    GIVES(zeEventHostSynchronize(rig.event, 20 * MILLISECOND), ZE_RESULT_NOT_READY);
    abort_sum(&ranks[0]);
    ZE(zeEventHostSynchronize(rig.event, UINT64_MAX));
    ZE(zeCommandListDestroy(other));
    close_ranks();
}

/* The pause lets the kernel read its control word before that changes. */
static void print_seconds_to_abort(void) {
    leave_spinning();
    usleep(20000);
    int64_t start = clock_now();
    abort_sum(&ranks[0]);
    printf("%f\n", (double)(clock_now() - start) / SECOND);
    close_ranks();
}

static void print_seconds_to_sum(void) {
    int64_t start = clock_now();
    CHECK(sums_are_right(SUM_CHECKED, 20));
    printf("%f\n", (double)(clock_now() - start) / SECOND);
}

static bool is_half_written(const void *address) {
    uint64_t word = atomic_load((const _Atomic uint64_t *)address);
    return !(uint32_t)word != !(word >> 32);
}

/* Watches a lone rank's first stores land in a cleared mailbox. No half of these is really 0. */
static void await_tear(bool in_words) {
    for (bool torn = false; !torn; close_ranks()) {
        open_ranks(SUM_CHECKED);
        const struct sum_mailbox *mailbox = ranks[0].sum.mailboxes;
        start_sum(&ranks[0], 0);
        for (int64_t end = clock_now() + 10 * MILLISECOND; !torn && clock_now() < end;)
            for (size_t at = 0; at < 1024 && !torn; at++)
                torn = is_half_written(in_words ? (const void *)&mailbox->start.report.begun
                                                : (const uint64_t *)mailbox->slots->data + at);
        abort_sum(&ranks[0]);
    }
}

static void a_unit_is_torn(void) {
    await_tear(false);
}

static void a_word_is_torn(void) {
    await_tear(true);
}

static void loss_stops_a_kernel(void) {
    leave_spinning();
    rig.inject("lost");
    GIVES(zeCommandListHostSynchronize(ranks[0].list, UINT64_MAX), ZE_RESULT_ERROR_DEVICE_LOST);
    GIVES(zeMemFree(rig.context, ranks[0].sum.mailboxes), ZE_RESULT_ERROR_DEVICE_LOST);
}

static void a_trap_loses_the_card(void) {
    open_ranks(SUM_CHECKED);
    memset(rig.host, 1, sizeof(uint64_t));
    copy(ranks[0].sum.state, rig.host, sizeof(uint64_t)); /* another owner */
    append_sum(&ranks[0], ranks[0].list);
    GIVES(zeCommandListHostSynchronize(ranks[0].list, UINT64_MAX), ZE_RESULT_ERROR_DEVICE_LOST);
}

static void bad_modules_and_arguments_are_refused(void) {
    ze_module_handle_t module;
    GIVES(create_module(0, &(uint32_t){1}, &module), ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
    open_ranks(SUM_CHECKED);
    ze_kernel_desc_t named = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = "other"};
    ze_kernel_handle_t kernel;
    GIVES(zeKernelCreate(ranks[0].module, &named, &kernel), ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
    GIVES(zeKernelSetArgumentValue(ranks[0].kernel, 0, 2049, rig.host),
          ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
    close_ranks();
    rig.inject("no-module");
    GIVES(create_module(0, &spirv_magic, &module), ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
}

/* ---- Misuses ---- */

static void no_indirect_access(void) {
    struct rank rank = open_rank_with((struct sum){.size = 1}, ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST);
    append_sum(&rank, rank.list);
}

static void short_argument(void) {
    open_ranks(SUM_CHECKED);
    zeKernelSetArgumentValue(ranks[0].kernel, 0, sizeof(void *), &rig.host);
}

static void launch_on_copy_engine(void) {
    open_ranks(SUM_CHECKED);
    append_sum(&ranks[0], rig.list);
}

static void kernel_on_import(void) {
    struct rank rank = open_rank((struct sum){.size = 1, .mailboxes = (void *)rig.imported});
    start_sum(&rank, 0);
    has_right_sum(&rank, 0);
}

static void free_under_kernel(void) {
    leave_spinning();
    zeMemFree(rig.context, ranks[0].sum.mailboxes);
}

static void destroy_busy_kernel(void) {
    leave_spinning();
    zeKernelDestroy(ranks[0].kernel);
}

static void exit_under_kernel(void) {
    open_ranks(SUM_CHECKED);
    append_sum(&ranks[0], ranks[0].list);
    await_stall(&ranks[0]);
    rig.allow("leaks");
    exit(EXIT_SUCCESS);
}

const struct scenario kernel_scenarios[] = {
    {"checked_sums_are_right", checked_sums_are_right},
    {"fenced_sums_are_right", fenced_sums_are_right},
    {"stepped_sums_are_right", stepped_sums_are_right},
    {"a_fenced_sum_goes_wrong", a_fenced_sum_goes_wrong},
    {"a_spin_holds_up_only_the_compute_engine", a_spin_holds_up_only_the_compute_engine},
    {"print_seconds_to_abort", print_seconds_to_abort},
    {"print_seconds_to_sum", print_seconds_to_sum},
    {"a_unit_is_torn", a_unit_is_torn},
    {"a_word_is_torn", a_word_is_torn},
    {"loss_stops_a_kernel", loss_stops_a_kernel},
    {"a_trap_loses_the_card", a_trap_loses_the_card},
    {"bad_modules_and_arguments_are_refused", bad_modules_and_arguments_are_refused},
    {"no_indirect_access", no_indirect_access},
    {"short_argument", short_argument},
    {"launch_on_copy_engine", launch_on_copy_engine},
    {"kernel_on_import", kernel_on_import},
    {"free_under_kernel", free_under_kernel},
    {"destroy_busy_kernel", destroy_busy_kernel},
    {"exit_under_kernel", exit_under_kernel},
    {0},
};
