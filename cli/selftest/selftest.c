#include "selftest/selftest.h"

#include "base/numbers.h"
#include "child.h"
#include "cli.h"
#include "launch.h"
#include "list_cards.h"
#include "run/keys.h"
#include "selftest/kernel_steps.h"
#include "terminal.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: ferry selftest [--device ze|cuda|cpu] [-n N] [--json]\n"
    "\n"
    "Checks and times each route to each card with real data, and then replays on all cards the\n"
    "three kinds of job that fail under XCCL. Then it proves the kernels, replays a captured\n"
    "decoding job and times each path. Exits with 0 if Ferry works here, else with 1.\n"
    "\n"
    "  --device D  what to test (default: Intel cards, else NVIDIA cards, else the CPU)\n"
    "  -n N        ranks for the replays (default: one a card, and at least 2)\n"
    "  --json      print JSON\n"
    "\n"
    "Examples:\n"
    "  ferry selftest\n"
    "  ferry selftest --device cpu -n 4 --json\n";

#define LONGEST_WAIT (60 * SECOND)

struct selftest {
    struct report report;
    struct machine machine;
    int64_t timeout;  /* of each step */
    enum route route; /* FERRY_ROUTE's */
    bool as_json;
};

/* Compares the driver's list with sysfs, as Intel's driver silently omits a card that it cannot
 * start. */
static ferry_result check_none_is_missing(const struct machine *machine,
                                          const struct cards *cards) {
    const char *mask = getenv("ZE_AFFINITY_MASK");
    gpu_set discrete = mask && *mask ? 0 : machine_cards(machine, PCI_VENDOR_INTEL);
    int listed = 0, expected = 0;
    for (int i = 0; i < cards->count; i++)
        listed += !cards->at[i].integrated;
    for (int i = 0; i < machine->gpu_count; i++)
        expected += has_gpu(discrete, i) && machine->gpus[i].obstacle != OBSTACLE_NO_NODE &&
                    machine->gpus[i].obstacle != OBSTACLE_KERNEL_DRIVER;
    if (listed >= expected && (listed || !discrete))
        return FERRY_OK;
    return fail(FERRY_DEVICE_ERROR,
                "Level Zero lists %d of this machine's %d discrete Intel cards. `ferry doctor` may "
                "say why; ZE_AFFINITY_MASK tests the others alone",
                listed, count_gpus(discrete));
}

static void list_cards(struct selftest *test, enum driver driver) {
    struct report *report = &test->report;
    report->driver = driver;
    report->listing = (struct verdict){0};
    if (driver) {
        show_progress("listing %s cards", inspect_driver_name(driver));
        record_verdict(&report->listing,
                       list_cards_in_child(driver, MASKS_APPLY, test->timeout, &report->cards));
    }
    if (driver == DRIVER_ZE && report->listing.passed)
        record_verdict(&report->listing, check_none_is_missing(&test->machine, &report->cards));
    if (!report->listing.passed)
        report->cards.count = 0;
}

/* Chooses Intel cards, else NVIDIA cards, else the CPU. A card counts even if its driver is broken,
 * so that the test fails and does not pass on the CPU. */
static void choose_device(struct selftest *test) {
    const struct report *report = &test->report;
    list_cards(test, DRIVER_ZE);
    bool has_discrete =
        report->cards.count && !report->cards.at[card_of_rank(&report->cards, 0)].integrated;
    if (has_discrete || machine_cards(&test->machine, PCI_VENDOR_INTEL))
        return;
    list_cards(test, DRIVER_CUDA);
    if (!report->cards.count && !machine_cards(&test->machine, PCI_VENDOR_NVIDIA))
        list_cards(test, DRIVER_NONE);
}

/* Gives whether every card has a route that works. */
static bool try_cards(struct selftest *test) {
    struct report *report = &test->report;
    bool all_work = !report->driver || report->listing.passed;
    for (int index = 0; index < report->cards.count; index++) {
        struct card_report *card = &report->of_card[index];
        for (int i = 0; i < ROUTES_TRIED && card_is_tried(report, index); i++) {
            card->trials[i] =
                (struct route_trial){report->driver, index, .route = ROUTE_IMPORT + i};
            const char *obstacle = inspect_route_obstacle(&report->cards.at[index],
                                                          card->trials[i].route, test->route);
            if (obstacle) {
                snprintf(card->verdicts[i].error, sizeof card->verdicts[i].error,
                         "not tried, as %s", obstacle);
                continue;
            }
            show_progress("card %d: trying the %s route", index,
                          trial_route_name(&card->trials[i]));
            record_verdict(&card->verdicts[i], children_run(1, route_trial_run, &card->trials[i],
                                                            sizeof card->trials[i], test->timeout));
        }
        all_work &= !card_is_tried(report, index) || card_works(report, index);
        if (!test->as_json)
            print_card(report, index);
    }
    return all_work;
}

struct replay_job {
    const struct selftest *test;
    int number;
};

static ferry_result run_replay(struct worker *worker, const struct replay *replay) {
    TRY(worker_join(worker));
    TRY(replay->run(worker));
    return worker_leave(worker);
}

static ferry_result replay_in_child(int rank, void *data) {
    const struct replay_job *job = data;
    struct worker worker = worker_plan(&job->test->report, rank, job->test->timeout);
    worker.group = job->number;
    ferry_result result = run_replay(&worker, &replays[job->number]);
    if (result == FERRY_OK)
        return FERRY_OK;
    return fail(result, "rank %d: %s", rank, ferry_last_error());
}

static void run_replays(struct selftest *test) {
    struct report *report = &test->report;
    for (int number = 0; number < REPLAY_COUNT; number++) {
        struct replay_job job = {test, number};
        show_progress("replay %d of %d: %s", number + 1, REPLAY_COUNT, replays[number].name);
        int64_t start = clock_now();
        ferry_result result = launch_set_token(true);
        if (result == FERRY_OK)
            result = children_run(report->ranks, replay_in_child, &job, sizeof job, test->timeout);
        record_verdict(&report->replayed[number], result);
        report->replay_seconds[number] = (double)(clock_now() - start) / SECOND;
        if (!test->as_json)
            print_replay(report, number);
    }
}

static int run_selftest(struct selftest *test, bool has_device) {
    struct report *report = &test->report;
    if (has_device)
        list_cards(test, report->driver);
    else
        choose_device(test);
    if (!report->ranks)
        report->ranks = MAX(cards_for_ranks(&report->cards), 2);
    if (!test->as_json)
        print_heading(report);
    if (try_cards(test))
        run_replays(test);
    if (report->driver && replays_pass(report))
        run_kernel_steps(report, &test->machine.root, test->timeout, !test->as_json);
    (test->as_json ? print_json : print_conclusion)(report);
    return report_passes(report) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int selftest_command(int count, char **arguments) {
    static const struct option options[] = {{"device", required_argument, NULL, 'd'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static struct selftest test;
    const char *device = NULL;
    for (int option; (option = getopt_long(count, arguments, ":n:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option == 'd')
            device = optarg;
        else if (option == 'j')
            test.as_json = true;
        else if (option != 'n')
            return option_error("selftest", options, option, arguments);
        else if (!parse_rank_count("selftest", optarg, &test.report.ranks))
            return EXIT_USAGE;
    }
    if (device && !inspect_find_driver(device, &test.report.driver))
        return usage_error("selftest", "--device is \"%s\"; it must be ze, cuda or cpu", device);
    if (optind != count)
        return usage_error("selftest", "unexpected argument \"%s\"", arguments[optind]);
    if (test.report.ranks == 1)
        return usage_error("selftest", "-n is 1, but nothing travels between fewer than 2 ranks");
    struct settings settings;
    if (settings_read(&settings) != FERRY_OK)
        return usage_error("selftest", "%s", ferry_last_error());
    if (machine_read(&test.machine, &settings) != FERRY_OK)
        return usage_error("selftest", "%s", ferry_last_error());
    if (!device || test.report.driver == DRIVER_ZE)
        keys_set(&test.machine, &settings);
    test.route = settings.number[SETTING_ROUTE];
    test.timeout =
        WAITS_A_STEP * MIN((int64_t)settings.number[SETTING_TIMEOUT] * SECOND, LONGEST_WAIT);
    return run_selftest(&test, device != NULL);
}
