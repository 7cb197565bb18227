#include "cases.h"

#include "devices.h"
#include "plan/kernel_protocol.h"

static struct test_case cases[MAX_CASES];
static int case_count;

void register_case(const char *name, void (*run)(void), int flags) {
    CHECK(case_count < MAX_CASES);
    cases[case_count++] = (struct test_case){name, run, flags};
}

static bool has_kernels(const char *kind) {
    if (!strcmp(kind, "ze-kernels"))
        return true;
    return (!strcmp(kind, "sim") || !strcmp(kind, "sim-ring") || !strcmp(kind, "cuda")) &&
           !getenv("SUITE_HOSTS") && size <= KERNEL_MAX_RANKS &&
           !setting_is("FERRY_PATH", "copy") && !setting_is("FERRY_ROUTE", "bounce");
}

static bool applies(const struct test_case *test, const char *kind) {
    return !(test->flags & RACES_ON_PURPOSE && getenv("SUITE_NO_RACES")) &&
           !(test->flags & (getenv("SUITE_HOSTS") ? ONE_HOST : SEVERAL_HOSTS)) &&
           !(test->flags & THREE_OR_MORE && size < 3) &&
           !(ranks_are_threads &&
             test->flags & (OWN_PROCESS | NO_COMM | KILLS_A_RANK | NO_HARDWARE)) &&
           !(test->flags & HOST_ONLY && strcmp(kind, "cpu") != 0) &&
           !(test->flags & DEVICE_ONLY && strcmp(kind, "cpu") == 0) &&
           !(test->flags & SIM_ONLY && strncmp(kind, "sim", 3) != 0) &&
           !(test->flags & NO_HARDWARE && (!strcmp(kind, "cpu") || !strcmp(kind, "cuda"))) &&
           !(test->flags & (COPY_PATH | AUTO_PATH) && kernels_are_forced()) &&
           !(test->flags & (NEEDS_KERNELS | AUTO_PATH) && !has_kernels(kind)) &&
           !(test->flags & (strcmp(kind, "ze-kernels") ? ARC_ONLY : NEEDS_BRANCHES)) &&
           !(test->flags & OWN_QUEUES && threads_share_card(kind) && !kernels_are_forced()) &&
           !(test->flags & SHARED_CARD && !threads_share_card(kind)) &&
           !(test->flags & LIKE_CARDS && strcmp(kind, "mixed") == 0) && !(test->flags & BY_NAME) &&
           !(test->flags & NEEDS_PEERS && size < 2);
}

void cases_add_all_that_apply(struct case_list *list, const char *kind) {
    for (const struct test_case *test = cases; test < cases + case_count; test++)
        if (applies(test, kind))
            list->at[list->count++] = test;
}

void cases_add_named(struct case_list *list, const char *name) {
    const struct test_case *test = cases;
    while (test < cases + case_count && strcmp(test->name, name) != 0)
        test++;
    CHECK_THAT(test < cases + case_count, "no case is called %s", name);
    CHECK(list->count < MAX_CASES);
    list->at[list->count++] = test;
}

/* Cases that need no hardware start quickly, so they need not declare what they change. */
bool case_can_share(const struct test_case *test) {
    return !(test->flags &
             (OWN_PROCESS | KILLS_A_RANK | BY_NAME | HOST_ONLY | SIM_ONLY | NO_HARDWARE));
}
