/* `ferry selftest`: selftest.c runs the steps, each in child processes; routes.c checks and times
 * one route; replays.c has the collectives; report.c prints. kernel_steps.h has the rest. */
#pragma once

#include "inspect/inspect.h"
#include "json.h"
#include "selftest/findings.h"

/* A step's timeout is several times that of one wait, so that the step can report what it waited
 * for. */
enum { WAITS_A_STEP = 4 };

struct verdict {
    bool ran, passed;
    char error[MESSAGE_BYTES]; /* why it failed, or why it was left out */
};

/* Ends a step, and records its result. */
void record_verdict(struct verdict *verdict, ferry_result result);
void put_verdict(const struct verdict *verdict);
void write_verdict(struct json *json, const struct verdict *verdict);

struct route_trial {
    enum driver driver;
    int index;
    enum route route;
    double up_rate, down_rate; /* bytes a second */
};

const char *trial_route_name(const struct route_trial *trial);
ferry_result route_trial_run(int child, void *trial);

/* One rank of a replay. Its buffers lie on the card, or with DRIVER_NONE in host memory. */
struct worker {
    enum driver driver;
    int index;
    uint64_t memory_share; /* of its card's bytes; 0 if unknown */
    int rank, size;
    int group; /* tells the communicators of one self-test apart */
    int64_t timeout;
    ferry_comm *comm;
    ferry_device *device;
    void *stream, *compute; /* for copies, and for calls and graphs */
    char *host;             /* pinned, for filling and checking */
};

struct replay {
    const char *name, *description;
    ferry_result (*run)(const struct worker *worker);
};

enum { REPLAY_COUNT = 3, ROUTES_TRIED = 2 };
extern const struct replay replays[REPLAY_COUNT];

struct report {
    enum driver driver;
    int ranks;
    struct verdict listing;
    struct cards cards;
    struct card_report {
        struct route_trial trials[ROUTES_TRIED];
        struct verdict verdicts[ROUTES_TRIED];
    } of_card[MAX_CARDS];
    struct verdict replayed[REPLAY_COUNT];
    double replay_seconds[REPLAY_COUNT];
    bool has_kernel_steps;
    struct verdict steps[STEP_COUNT];
    struct findings findings;
    enum crash_dump dump;
    char torch_job[128];
};

/* Only Intel cards have kinds of mailbox. */
static inline enum kernel_step first_kernel_step(const struct report *report) {
    return report->driver == DRIVER_ZE ? STEP_DMA_BUF : STEP_DECODING;
}

/* Integrated graphics are always listed, but are tried only if there is no discrete card. */
bool card_is_tried(const struct report *report, int index);
bool card_works(const struct report *report, int index);
bool replays_pass(const struct report *report);
bool report_passes(const struct report *report);

/* The text report is printed step by step, so that a machine that freezes leaves part of it. */
void print_heading(const struct report *report);
void print_card(const struct report *report, int index);
void print_replay(const struct report *report, int number);
void print_conclusion(const struct report *report);
void print_json(const struct report *report);
