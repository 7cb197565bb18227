/* A communicator from the caller's key-value store. Rank 0 leaves its address there, and blanks it
 * before anyone gets a communicator, so that the same keys can serve again. It opens a door to the
 * network only when a rank on another host asks for one. */
#include "base/thread.h"
#include "bootstrap/message.h"
#include "comm/create.h"
#include "net/tcp.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define ADDRESS_KEY "ferry/address"
#define CALLER_KEY "ferry/caller"
#define TROUBLE_KEY "ferry/trouble" /* of a rank that cannot reach rank 0, or is rank 0 too */
#define SPENT "spent"
#define TWO_ROOTS "two processes claim to be the group's first rank: "
/* An address at which nobody listens may be left from a start that failed. */
#define PATIENCE_WITH_STALE_ADDRESS (500 * MILLISECOND)

/* Under any of the keys. A caller gives the address that it has read, and its own IP address. */
struct record {
    uint64_t host_id;
    struct address address;
    union ip ip;
    char failure[MESSAGE_BYTES];
};

enum { RECORD_BYTES = sizeof(struct record) + 128 };

struct stored_start {
    struct start start;
    const ferry_store *store;
    union ip door;
};

static ferry_result store_result(const char *reason) {
    return reason ? fail(FERRY_SYSTEM_ERROR, "the store failed: %s", reason) : FERRY_OK;
}

static const char *write_record_for(const struct stored_start *stored,
                                    const struct address *address, const char *key,
                                    const union ip *ip, const char *failure) {
    char text[RECORD_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 " %s %s %s %d %s", start_host_id(), address->name,
             address->token, ip_text(ip).string, ip_port(ip), failure);
    return stored->store->set(stored->store->context, key, text);
}

static const char *write_record(const struct stored_start *stored, const char *key,
                                const union ip *ip, const char *failure) {
    return write_record_for(stored, &stored->start.meeting.address, key, ip, failure);
}

/* FERRY_PENDING if there is none. */
static ferry_result read_record(const ferry_store *store, const char *key, struct record *record) {
    char text[RECORD_BYTES] = "", host[24], port[8];
    struct ip_text ip;
    TRY(store_result(store->get(store->context, key, text, sizeof text)));
    text[sizeof text - 1] = '\0';
    if (!*text || strcmp(text, SPENT) == 0)
        return FERRY_PENDING;
    int end = 0;
    uint64_t port_number;
    *record = (struct record){0};
    if (sscanf(text, "%23s %95s %32s %45s %7s %n", host, record->address.name,
               record->address.token, ip.string, port, &end) != 5 ||
        !parse_number(host, &record->host_id) || !parse_number(port, &port_number))
        return fail(
            FERRY_MISMATCH,
            "the store's value for %s is unreadable; do all ranks run the same version of Ferry?",
            key);
    record->ip = ip_with_port(ip_parse(ip.string), (int)port_number);
    snprintf(record->failure, sizeof record->failure, "%s", text + end);
    return FERRY_OK;
}

/* A rank that uses another back end may take the store with it when it gives up. */
static ferry_result fail_waiting(const struct meeting *meeting, struct ranks missing,
                                 ferry_result result) {
    if (result != FERRY_SYSTEM_ERROR || !meeting->absence_advice)
        return result;
    struct text ranks = {0};
    text_add_ranks(&ranks, meeting->group, missing);
    return fail(result, "%.700s (in start-up waiting for %s%s)", ferry_last_error(), ranks.string,
                meeting->absence_advice);
}

/* ---- Rank 0 ---- */

static ferry_result spend_address(struct meeting *meeting) {
    const ferry_store *store = ((struct stored_start *)meeting)->store;
    return store_result(store->set(store->context, ADDRESS_KEY, SPENT));
}

static void leave_failure(struct meeting *meeting, const char *message) {
    struct stored_start *stored = (struct stored_start *)meeting;
    write_record(stored, ADDRESS_KEY, &stored->door, message);
}

static ferry_result open_door(struct stored_start *stored, const union ip *caller) {
    union ip ip;
    int door;
    TRY(start_choose_ip(&stored->start, caller, &ip));
    TRY(tcp_listen(&ip, &door));
    meeting_add_door(&stored->start.meeting, door);
    stored->door = ip;
    return store_result(write_record(stored, ADDRESS_KEY, &ip, stored->start.meeting.message));
}

/* FERRY_PENDING if there is none for this meeting. */
static ferry_result read_call(struct stored_start *stored, const char *key, struct record *record) {
    const struct meeting *meeting = &stored->start.meeting;
    ferry_result result = read_record(stored->store, key, record);
    if (result == FERRY_OK)
        return strcmp(record->address.name, meeting->address.name) == 0 ? FERRY_OK : FERRY_PENDING;
    return result == FERRY_PENDING ? result : meeting_blame_self(meeting, result);
}

static bool is_of_two_roots(const struct record *record) {
    return strncmp(record->failure, TWO_ROOTS, strlen(TWO_ROOTS)) == 0;
}

/* Ranks that give different members may both be first in their lists. The one whose address was
 * overwritten tells the other, which answers by failing. */
static ferry_result tell_other_root(struct stored_start *stored, struct address other) {
    struct meeting *meeting = &stored->start.meeting;
    struct member_list own = member_list_of(meeting);
    struct record answer;
    struct text words = {0};
    text_add(&words, TWO_ROOTS "rank %d gives its members as %s", own.own, own.text);
    TRY(store_result(
        write_record_for(stored, &other, TROUBLE_KEY, &(union ip){.v6 = {0}}, words.string)));
    for (int64_t until = clock_now() + FAILED_START_LINGER; clock_now() < until;
         sleep_for(5 * MILLISECOND))
        if (read_record(stored->store, ADDRESS_KEY, &answer) == FERRY_OK &&
            is_of_two_roots(&answer))
            return fail(FERRY_MISMATCH, "%s", answer.failure);
    return fail(FERRY_MISMATCH, "%s", words.string);
}

static ferry_result fail_as_told(const struct meeting *meeting, const struct record *trouble) {
    if (!is_of_two_roots(trouble))
        return fail(FERRY_PEER_LOST, "%s", trouble->failure);
    struct member_list own = member_list_of(meeting);
    return fail(FERRY_MISMATCH, "%s, and rank %d as %s", trouble->failure, own.own, own.text);
}

static ferry_result look_for_callers(struct meeting *meeting, struct ranks missing,
                                     struct ranks *gone) {
    struct stored_start *stored = (struct stored_start *)meeting;
    TRY(start_look_around(meeting, missing, gone));
    if (meeting->rounds > 0)
        return FERRY_OK;
    struct record record;
    ferry_result result = read_record(stored->store, ADDRESS_KEY, &record);
    if (is_failure(result)) {
        /* No late rank can find this one without the store, so there is nobody to stay for. */
        *gone = missing;
        return fail_waiting(meeting, missing, result);
    }
    if (result == FERRY_OK && meeting->result == FERRY_OK && !*record.failure &&
        strcmp(record.address.name, meeting->address.name) != 0)
        return tell_other_root(stored, record.address);
    result = ip_is_set(&stored->door) ? FERRY_PENDING : read_call(stored, CALLER_KEY, &record);
    if (result == FERRY_OK)
        return meeting_blame_self(meeting, open_door(stored, &record.ip));
    if (result == FERRY_PENDING && (result = read_call(stored, TROUBLE_KEY, &record)) == FERRY_OK)
        return fail_as_told(meeting, &record);
    return result == FERRY_PENDING ? FERRY_OK : fail_waiting(meeting, missing, result);
}

static ferry_result chair(struct stored_start *stored) {
    struct meeting *meeting = &stored->start.meeting;
    int listener;
    meeting->look_around = look_for_callers;
    meeting->all_came = spend_address;
    meeting->gave_up = leave_failure;
    TRY(address_make_random(&meeting->address));
    TRY(socket_listen(meeting->address.name, &listener));
    ferry_result result = store_result(write_record(stored, ADDRESS_KEY, &stored->door, ""));
    if (result == FERRY_OK)
        return start_chair(&stored->start, listener, -1);
    close(listener);
    return result;
}

/* ---- The other ranks ---- */

/* Rank 0 would otherwise wait for this rank until its time is up. */
static ferry_result tell_through_store(struct stored_start *stored, ferry_result result) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", ferry_last_error());
    write_record(stored, TROUBLE_KEY, &(union ip){.v6 = {0}}, message);
    return fail(result, "%s", message);
}

/* Again and again, as another rank may write over it with an address that is stale. */
static ferry_result ask_for_door(struct stored_start *stored, union ip *own) {
    ferry_result result = ip_is_set(own) ? FERRY_OK : start_choose_ip(&stored->start, NULL, own);
    if (result != FERRY_OK)
        return tell_through_store(stored, meeting_blame_self(&stored->start.meeting, result));
    return store_result(write_record(stored, CALLER_KEY, own, ""));
}

static ferry_result fail_unreachable(struct stored_start *stored, const struct record *record) {
    const struct start *start = &stored->start;
    if (*record->failure)
        return fail(FERRY_PEER_LOST, "rank %d gave up before this rank came: %s",
                    job_rank(&start->group, 0), record->failure);
    ferry_result result = start_fail_without_chair(start);
    return ip_is_set(&start->meeting.door) ? tell_through_store(stored, result) : result;
}

/* What this rank has found at the address that it read last. */
struct search {
    union ip own;
    int64_t refused_at;
};

static ferry_result try_address(struct stored_start *stored, const struct record *record,
                                struct search *search) {
    struct start *start = &stored->start;
    struct meeting *meeting = &start->meeting;
    if (strcmp(meeting->address.name, record->address.name) != 0)
        *search = (struct search){0};
    meeting->address = record->address;
    ferry_result result = start_join(start, NULL);
    if (result != FERRY_PENDING)
        return result;
    if (meeting->absence == EACCES)
        return fail(FERRY_UNSUPPORTED, "rank %d runs as another user", job_rank(&start->group, 0));
    bool is_elsewhere = meeting->absence == ECONNREFUSED && record->host_id != start_host_id();
    if (is_elsewhere && !ip_is_set(&record->ip)) {
        TRY(ask_for_door(stored, &search->own));
        if (!*record->failure)
            return FERRY_PENDING;
    }
    int64_t now = clock_now();
    if (is_elsewhere && ip_is_set(&record->ip) &&
        (result = start_join(start, &record->ip)) != FERRY_PENDING)
        return result;
    if (!search->refused_at || meeting->absence == EAGAIN)
        search->refused_at = now;
    return now - search->refused_at > PATIENCE_WITH_STALE_ADDRESS ? fail_unreachable(stored, record)
                                                                  : FERRY_PENDING;
}

static ferry_result join(struct stored_start *stored) {
    for (struct search search = {0};;) {
        struct record record;
        ferry_result result = fail_waiting(&stored->start.meeting, only_rank(0),
                                           read_record(stored->store, ADDRESS_KEY, &record));
        if (result == FERRY_OK)
            result = try_address(stored, &record, &search);
        if (result != FERRY_PENDING)
            return result;
        TRY(start_pause(&stored->start));
    }
}

ferry_result ferry_comm_create(ferry_comm **comm, int size, const ferry_store *store, int rank,
                               const ferry_config *config) {
    const struct call call = {.name = "comm_create"};
    if (!comm)
        return refuse(&call, "%s is NULL", "comm");
    *comm = NULL;
    if (!store || !store->set || !store->get)
        return refuse(&call, "%s is NULL", store ? "a function of store" : "store");
    if (size < 1 || size > FERRY_MAX_RANKS)
        return refuse(&call, "size is %d; it must be from 1 to %d", size, FERRY_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return refuse(&call, "rank is %d; it must be from 0 to %d", rank, size - 1);
    TRY(check_config(call.name, config));
    struct stored_start stored = {.store = store};
    start_begin(&stored.start, rank, size, config);
    /* The ranks of a parent have shown that they use Ferry. */
    if (!stored.start.config.parent)
        stored.start.meeting.absence_advice =
            "; a rank that is running may be using another back end, so start every rank under "
            "`ferry run`, or give them all the same back end";
    return start_end(&stored.start, rank ? join(&stored) : chair(&stored), comm);
}
