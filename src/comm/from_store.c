/* A communicator from the caller's key-value store. Rank 0 leaves its address there, and blanks it
 * before anyone gets a communicator, so that the same keys can serve again. */
#include "comm/start.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ADDRESS_KEY "ferry/address"
#define SPENT "spent"
/* An address at which nobody listens may be left from a start that failed. */
#define PATIENCE_WITH_STALE_ADDRESS (500 * MILLISECOND)

enum {
    HOST_BYTES = 64,
    RECORD_BYTES = HOST_BYTES + SOCKET_NAME_BYTES + TOKEN_BYTES + MESSAGE_BYTES
};

/* The same for processes that can reach each other's sockets: one boot, one network namespace. */
static void identify_host(char host[HOST_BYTES]) {
    char boot[37] = "unknown";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (fscanf(file, "%36s", boot) != 1)
            boot[0] = '?';
        fclose(file);
    }
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    snprintf(host, HOST_BYTES, "%s/%llu", boot, (unsigned long long)network.st_ino);
}

static ferry_result store_result(const char *reason) {
    return reason ? fail(FERRY_SYSTEM_ERROR, "the store failed: %s", reason) : FERRY_OK;
}

static ferry_result spend_address(void *context) {
    const ferry_store *store = context;
    return store_result(store->set(store->context, ADDRESS_KEY, SPENT));
}

static const char *leave_address(const struct meeting *meeting, const char *failure) {
    const ferry_store *store = meeting->store;
    char host[HOST_BYTES], record[RECORD_BYTES];
    identify_host(host);
    snprintf(record, sizeof record, "%s %s %s %s", host, meeting->address.name,
             meeting->address.token, failure);
    return store->set(store->context, ADDRESS_KEY, record);
}

static void leave_failure(const struct meeting *meeting, const char *message) {
    leave_address(meeting, message);
}

static ferry_result host(struct start *start, const ferry_store *store) {
    struct meeting *meeting = &start->meeting;
    int listener;
    meeting->all_came = spend_address;
    meeting->gave_up = leave_failure;
    meeting->store = (void *)store;
    TRY(address_make_random(&meeting->address));
    TRY(socket_listen(meeting->address.name, &listener));
    ferry_result result = store_result(leave_address(meeting, ""));
    if (result == FERRY_OK)
        return start_host(start, listener);
    close(listener);
    return result;
}

static ferry_result fail_unreachable(const struct start *start, const char *its_host,
                                     const char *its_failure) {
    char host[HOST_BYTES];
    if (*its_failure)
        return fail(FERRY_PEER_LOST, "rank %d gave up before this rank came: %s",
                    job_rank(&start->group, 0), its_failure);
    identify_host(host);
    if (strcmp(host, its_host) == 0)
        return start_fail_without_host(start);
    return fail(FERRY_UNSUPPORTED,
                "rank %d is on another host than rank %d, or in another network namespace; "
                "Ferry needs all ranks on one host",
                job_rank(&start->group, start->meeting.rank), job_rank(&start->group, 0));
}

static ferry_result join(struct start *start, const ferry_store *store) {
    struct address *address = &start->meeting.address;
    int64_t refused_at = 0;
    for (;;) {
        char host[HOST_BYTES], record[RECORD_BYTES] = "";
        TRY(store_result(store->get(store->context, ADDRESS_KEY, record, sizeof record)));
        record[sizeof record - 1] = '\0';
        if (*record && strcmp(record, SPENT) != 0) {
            int end = 0;
            if (sscanf(record, "%63s %95s %32s %n", host, address->name, address->token, &end) != 3)
                return fail(FERRY_MISMATCH, "the store's value for " ADDRESS_KEY " is unreadable");
            ferry_result result = start_join(start);
            if (result != FERRY_PENDING)
                return result;
            if (start->absence == EACCES)
                return fail(FERRY_UNSUPPORTED, "rank %d runs as another user",
                            job_rank(&start->group, 0));
            if (!refused_at || start->absence == EAGAIN)
                refused_at = clock_now();
            if (clock_now() - refused_at > PATIENCE_WITH_STALE_ADDRESS)
                return fail_unreachable(start, host, record + end);
        }
        TRY(start_pause(start));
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
    struct start start;
    start_begin(&start, rank, size, config);
    return start_end(&start, rank ? join(&start, store) : host(&start, store), comm);
}
