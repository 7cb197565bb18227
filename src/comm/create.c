#include "comm/create.h"

#include "base/kernel_file.h"
#include "base/thread.h"
#include "comm/setup.h"
#include "engine/aside.h"
#include "net/net.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct endpoint *parent_of(const struct start *start) {
    const struct endpoint *parent = endpoint_of(start->config.parent);
    return parent && !endpoint_is_inherited(parent) ? parent : NULL;
}

static ferry_result check_parent(const struct start *start, struct ranks missing,
                                 struct ranks *gone) {
    const struct endpoint *parent = parent_of(start);
    if (!parent)
        return FERRY_OK;
    ferry_result result = FERRY_OK;
    bool names_a_death = false;
    FOR_EACH_RANK (here, missing) {
        int there = find_job_rank(&parent->group, job_rank(&start->group, here));
        if (there < 0 || there == parent->arena.rank || !arena_has_departed(&parent->arena, there))
            continue;
        add_rank(gone, here);
        if (names_a_death)
            continue;
        struct text process = {0};
        text_add_process(&process, &parent->arena, there);
        names_a_death = arena_standing(&parent->arena, there) == STANDING_PRESENT;
        result = fail(FERRY_PEER_LOST, "%s %s during start-up", process.string,
                      arena_departure_word(&parent->arena, there));
    }
    if (start->fails_with_parent)
        TRY(arena_failure(&endpoint_of(start->config.parent)->arena));
    return result;
}

/* Shows the wait to `ferry status`, and gives up if the user has interrupted it. */
static ferry_result attend(const struct start *start, struct ranks missing) {
    const struct meeting *meeting = &start->meeting;
    int64_t now = clock_now(), waited = now - (meeting->deadline - meeting->timeout);
    if (start->endpoint)
        journal_note_stall(&start->endpoint->watch.scribe,
                           &(struct stall){{.what.kind = KIND_START_UP}, missing, waited, now});
    if (!wait_is_interrupted(&start->config, waited))
        return FERRY_OK;
    struct text ranks = {0};
    text_add_ranks(&ranks, &start->group, missing);
    return fail(FERRY_INTERRUPTED, "rank %d was interrupted in start-up waiting for %s",
                job_rank(&start->group, meeting->rank), ranks.string);
}

ferry_result start_look_around(struct meeting *meeting, struct ranks missing, struct ranks *gone) {
    const struct start *start = (const struct start *)meeting;
    TRY(check_parent(start, missing, gone));
    ferry_result result = attend(start, missing);
    if (result != FERRY_OK)
        *gone = missing;
    return result;
}

void start_begin(struct start *start, int rank, int size, const ferry_config *config) {
    *start = (struct start){
        .meeting = {rank, size, &start->group, all_ranks(size), .look_around = start_look_around}};
    if (config)
        start->config = *config;
    group_init(&start->group, size, start->config.job_ranks, start->config.name);
    struct meeting *meeting = &start->meeting;
    start->failure = endpoint_create(&start->config, &start->group, rank, &start->endpoint);
    if (start->failure == FERRY_OK) {
        meeting->timeout = start->endpoint->timeout;
    } else {
        meeting->timeout = FAILED_START_LINGER;
        snprintf(start->failure_message, sizeof start->failure_message, "%s", ferry_last_error());
    }
    meeting->deadline = clock_now() + meeting->timeout;
}

uint64_t start_machine_id(void) {
    char boot[64] = "";
    kernel_file_read(boot, sizeof boot, "/proc/sys/kernel/random/boot_id");
    return fingerprint(0, boot);
}

/* Machines that were cloned while running have the same boot, so the name counts too. */
uint64_t start_host_id(void) {
    char name[256] = "";
    struct stat network = {0};
    gethostname(name, sizeof name - 1);
    stat("/proc/self/ns/net", &network);
    return fingerprint(start_machine_id() ^ (uint64_t)geteuid() << 32 ^ network.st_ino, name);
}

ferry_result start_choose_ip(const struct start *start, const union ip *peer, union ip *own) {
    const struct endpoint *parent = parent_of(start);
    if (parent && parent->net) {
        *own = net_ip(parent->net);
        return FERRY_OK;
    }
    const char *store = start->config.store_host ? start->config.store_host : getenv("MASTER_ADDR");
    union ip hints[] = {ip_resolve(store), peer ? *peer : ip_resolve(NULL)};
    return ip_choose(hints, COUNT_OF(hints), own);
}

static void show_group(const struct start *start) {
    if (start->endpoint)
        start->endpoint->notice->group_id = fingerprint(0, start->meeting.address.name);
}

static ferry_result attend_to_end(struct start *start) {
    ferry_result result = assemble(start);
    meeting_close(&start->meeting);
    return result;
}

ferry_result start_chair(struct start *start, int listener, int door) {
    show_group(start);
    meeting_open(&start->meeting, listener);
    meeting_add_door(&start->meeting, door);
    return attend_to_end(start);
}

ferry_result start_join(struct start *start, const union ip *door) {
    show_group(start);
    TRY(meeting_knock(&start->meeting, door));
    return attend_to_end(start);
}

ferry_result start_pause(const struct start *start) {
    const struct meeting *meeting = &start->meeting;
    int64_t left = meeting->deadline - clock_now();
    if (left <= 0)
        return meeting_fail_late(meeting, only_rank(0));
    TRY(check_parent(start, meeting->members, &(struct ranks){0}));
    TRY(attend(start, only_rank(0)));
    sleep_for(CLAMP((meeting->timeout - left) / 8, 100 * MICROSECOND, 20 * MILLISECOND));
    return FERRY_OK;
}

ferry_result start_fail_without_chair(const struct start *start) {
    const struct meeting *meeting = &start->meeting;
    TRY(check_parent(start, meeting->members, &(struct ranks){0}));
    if (!ip_is_set(&meeting->door))
        return fail(FERRY_PEER_LOST, "rank %d ended or gave up during start-up",
                    job_rank(&start->group, 0));
    return fail(
        FERRY_PEER_LOST,
        "rank %d ended or gave up during start-up, or rank %d cannot reach it at %s, port %d (%s); "
        "look for a firewall, or set %s",
        job_rank(&start->group, 0), job_rank(&start->group, meeting->rank),
        ip_text(&meeting->door).string, ip_port(&meeting->door), strerror(meeting->absence),
        setting_name(SETTING_INTERFACE));
}

ferry_result start_end(struct start *start, ferry_result result, ferry_comm **comm) {
    if (!start->endpoint)
        return fail(start->failure, "%s", start->failure_message);
    if (result != FERRY_OK) {
        aside_about_failed_start();
        endpoint_release(start->endpoint);
        return result;
    }
    endpoint_open(start->endpoint);
    *comm = (ferry_comm *)start->endpoint;
    return FERRY_OK;
}
