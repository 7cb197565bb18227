/* suite --list DEVICE RANKS             names the cases that apply; devices.h lists the devices
 * suite CASE DEVICE RANKS               runs one
 * suite --many DEVICE RANKS [CASE...]   runs those, or all that apply, and prints a line for each
 *
 * With --many, cases share their ranks' processes where they can, as CUDA starts slowly.
 *
 * With SUITE_THREADS set, the ranks are threads. SUITE_NO_RACES lists no case that has a data race
 * on purpose. SUITE_ONE_CARD makes the threads' software cards count as one. SUITE_HOSTS has the
 * file of a network namespace for each rank, with spaces between.
 */
#include "job.h"

/* Returns the number of failures. Each failure ends a job, and fresh ranks take the rest. */
static int run_many(const struct case_list *list, const char *kind) {
    static struct case_list sharing;
    int failures = 0;
    for (int i = 0; i < list->count; i++)
        if (case_can_share(list->at[i]))
            sharing.at[sharing.count++] = list->at[i];
    for (int done = 0; done < sharing.count; done++) {
        done += job_run(&sharing.at[done], sharing.count - done, kind, true);
        failures += done < sharing.count;
    }
    for (int i = 0; i < list->count; i++)
        if (!case_can_share(list->at[i]))
            failures += !job_run(&list->at[i], 1, kind, true);
    printf("%d passed, %d failed\n", list->count - failures, failures);
    return failures;
}

int main(int count, char **arguments) {
    static struct case_list list;
    CHECK(count >= 4);
    const char *what = arguments[1], *kind = arguments[2];
    bool lists = strcmp(what, "--list") == 0, runs_many = strcmp(what, "--many") == 0;
    CHECK(count == 4 || runs_many);
    size = (int)strtol(arguments[3], NULL, 10);
    ranks_are_threads = getenv("SUITE_THREADS") != NULL;
    /* Outside the tests' own network namespaces, a unique id must listen only on loopback. */
    if (!getenv("SUITE_HOSTS"))
        setenv("FERRY_INTERFACE", "lo", true);
    if (!lists && !runs_many) {
        cases_add_named(&list, what);
        return job_run(list.at, 1, kind, false) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    for (int i = 4; i < count; i++)
        cases_add_named(&list, arguments[i]);
    if (count == 4)
        cases_add_all_that_apply(&list, kind);
    if (runs_many)
        return run_many(&list, kind) ? EXIT_FAILURE : EXIT_SUCCESS;
    for (int i = 0; i < list.count; i++)
        puts(list.at[i]->name);
    return EXIT_SUCCESS;
}
