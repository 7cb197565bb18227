/* The table of cases, and which of them apply to a setup. */
#pragma once

#include "suite.h"

enum { MAX_CASES = 512 };

struct test_case {
    const char *name;
    void (*run)(void);
    int flags;
};

struct case_list {
    int count;
    const struct test_case *at[MAX_CASES];
};

/* Both of these add to the list. */
void cases_add_all_that_apply(struct case_list *list, const char *kind);
void cases_add_named(struct case_list *list, const char *name);

/* Returns whether other cases may run before and after this one, in the same processes. */
bool case_can_share(const struct test_case *test);
