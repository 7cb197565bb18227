#include "selftest/kernel_steps.h"
#include "terminal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

/* The variables that change what is tested. The job's token must never be listed here. */
static const char *const variables[] = {"FERRY_ROUTE",
                                        "FERRY_ORDER",
                                        "FERRY_PATH",
                                        "FERRY_MAILBOX",
                                        "FERRY_THREADS",
                                        "FERRY_SLOT_BYTES",
                                        "FERRY_ISA",
                                        "FERRY_TIMEOUT",
                                        "FERRY_VERIFY",
                                        "ZE_AFFINITY_MASK",
                                        "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
                                        "NEOReadDebugKeys",
                                        "NEO_EnableRecoverablePageFaults",
                                        "EnableDeferBacking",
                                        "ForceZeDeviceCanAccessPerReturnValue",
                                        "CUDA_VISIBLE_DEVICES",
                                        NULL};

void record_verdict(struct verdict *verdict, ferry_result result) {
    clear_progress();
    *verdict = (struct verdict){.ran = true, .passed = result == FERRY_OK};
    if (result != FERRY_OK)
        snprintf(verdict->error, sizeof verdict->error, "%s", ferry_last_error());
}

bool card_is_tried(const struct report *report, int index) {
    const struct cards *cards = &report->cards;
    return !cards->at[index].integrated || cards->at[card_of_rank(cards, 0)].integrated;
}

static int count_routes(const struct report *report, int index, bool that_passed) {
    int count = 0;
    for (int i = 0; i < ROUTES_TRIED; i++) {
        const struct verdict *verdict = &report->of_card[index].verdicts[i];
        count += verdict->ran && verdict->passed == that_passed;
    }
    return count;
}

bool card_works(const struct report *report, int index) {
    return count_routes(report, index, true) > 0;
}

/* The replays run only if every card works. */
bool replays_pass(const struct report *report) {
    bool passes = true;
    for (int i = 0; i < REPLAY_COUNT; i++)
        passes = passes && report->replayed[i].passed;
    return passes;
}

/* Kernels that Ferry refuses do no harm, but those that it would use must be sound. */
bool report_passes(const struct report *report) {
    return replays_pass(report) && !kernels_are_unsound(report) &&
           (!report->has_kernel_steps || report->steps[STEP_HOST_ORDER].passed);
}

static const char *kernel_release(void) {
    static struct utsname system;
    return uname(&system) == 0 ? system.release : "unknown";
}

void put_verdict(const struct verdict *verdict) {
    if (verdict->ran)
        print_coloured(verdict->passed ? GREEN : RED, verdict->passed ? "ok" : "FAILED");
    if (verdict->ran && !verdict->passed)
        fputs(": ", stdout);
    print_safely(verdict->error);
}

static void end_line(void) {
    putchar('\n');
    fflush(stdout);
}

void print_heading(const struct report *report) {
    printf("ferry %s selftest on %s, Linux %s", ferry_version(),
           inspect_driver_name(report->driver), kernel_release());
    end_line();
    for (const char *const *name = variables; *name; name++) {
        const char *value = getenv(*name);
        if (!value)
            continue;
        printf("  %s=", *name);
        print_safely(value);
        end_line();
    }
    if (report->listing.ran && !report->listing.passed) {
        put_verdict(&report->listing);
        end_line();
    }
}

void print_card(const struct report *report, int index) {
    const struct card *card = &report->cards.at[index];
    printf("\ncard %d: ", index);
    print_safely(card->name);
    printf(", %s, %.1f GiB, %s", *card->pci ? card->pci : "address unknown",
           (double)card->memory_bytes / (1 << 30), card->driver);
    if (!card_is_tried(report, index))
        fputs("\n  integrated, so not tried", stdout);
    for (int i = 0; i < ROUTES_TRIED && card_is_tried(report, index); i++) {
        const struct route_trial *trial = &report->of_card[index].trials[i];
        printf("\n  %-16s", trial_route_name(trial));
        put_verdict(&report->of_card[index].verdicts[i]);
        if (report->of_card[index].verdicts[i].passed)
            printf("  %.1f GB/s to the host, %.1f GB/s to the card", trial->up_rate / 1e9,
                   trial->down_rate / 1e9);
    }
    end_line();
}

void print_replay(const struct report *report, int number) {
    const struct verdict *verdict = &report->replayed[number];
    if (number == 0)
        printf("\n%d ranks\n", report->ranks);
    printf("  %-16s", replays[number].name);
    put_verdict(verdict);
    if (verdict->passed)
        printf("  %s (%.1f s)", replays[number].description, report->replay_seconds[number]);
    end_line();
}

void print_conclusion(const struct report *report) {
    bool all_routes_work = true;
    for (int i = 0; i < report->cards.count; i++)
        all_routes_work &= count_routes(report, i, false) == 0;
    bool passes = report_passes(report);
    putchar('\n');
    print_kernel_conclusion(report);
    print_coloured(passes ? GREEN : RED, passes ? "PASSED" : "FAILED");
    if (!passes)
        puts(". Do not rely on Ferry on this machine. `ferry doctor` may say why.");
    else if (!all_routes_work)
        puts(", though a route failed. Ferry takes the one that works.");
    else
        putchar('\n');
}

void write_verdict(struct json *json, const struct verdict *verdict) {
    json_bool(json, "ok", verdict->passed);
    json_string(json, "error",
                verdict->passed   ? NULL
                : *verdict->error ? verdict->error
                                  : "not run");
}

static void write_card(struct json *json, const struct report *report, int index) {
    const struct card *card = &report->cards.at[index];
    json_begin_object(json, NULL);
    json_string(json, "name", card->name);
    json_string(json, "pci", *card->pci ? card->pci : NULL);
    json_integer(json, "memory_bytes", (int64_t)card->memory_bytes);
    json_bool(json, "integrated", card->integrated);
    json_string(json, "driver", card->driver);
    json_begin_array(json, "routes");
    for (int i = 0; i < ROUTES_TRIED && card_is_tried(report, index); i++) {
        const struct route_trial *trial = &report->of_card[index].trials[i];
        const struct verdict *verdict = &report->of_card[index].verdicts[i];
        json_begin_object(json, NULL);
        json_string(json, "name", trial_route_name(trial));
        write_verdict(json, verdict);
        json_number(json, "up_gbps", verdict->passed ? trial->up_rate / 1e9 : NAN);
        json_number(json, "down_gbps", verdict->passed ? trial->down_rate / 1e9 : NAN);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

void print_json(const struct report *report) {
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_bool(&json, "ok", report_passes(report));
    json_string(&json, "error",
                report->listing.ran && !report->listing.passed ? report->listing.error : NULL);
    json_string(&json, "version", ferry_version());
    json_string(&json, "kernel", kernel_release());
    json_string(&json, "device", inspect_driver_name(report->driver));
    json_integer(&json, "ranks", report->ranks);
    json_begin_object(&json, "environment");
    for (const char *const *name = variables; *name; name++)
        if (getenv(*name))
            json_string(&json, *name, getenv(*name));
    json_end_object(&json);
    json_begin_array(&json, "cards");
    for (int i = 0; i < report->cards.count; i++)
        write_card(&json, report, i);
    json_end_array(&json);
    json_begin_array(&json, "replays");
    for (int i = 0; i < REPLAY_COUNT; i++) {
        json_begin_object(&json, NULL);
        json_string(&json, "name", replays[i].name);
        write_verdict(&json, &report->replayed[i]);
        json_number(&json, "seconds", report->replayed[i].ran ? report->replay_seconds[i] : NAN);
        json_end_object(&json);
    }
    json_end_array(&json);
    write_kernel_steps(&json, report);
    json_end_object(&json);
}
