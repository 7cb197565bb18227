/* The root leaves its address in the store, and erases it before any rank has a communicator, so
 * that the same keys can serve again. It opens a TCP listener only when a rank on another host asks
 * for one. */
#include "bootstrap/from_store.h"

#include "base/settings.h"
#include "base/thread.h"
#include "bootstrap/failure.h"
#include "bootstrap/join.h"
#include "net/tcp.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* The root's address, and its failure if it has given up. */
#define ADDRESS_KEY "ferry/address"
/* The IP address of a rank that asks the root for a TCP listener. */
#define REQUEST_KEY "ferry/request"
/* The failure of a rank that cannot reach the root, or that is a second root. */
#define FAILURE_KEY "ferry/failure"
#define ERASED "spent"
#define TWO_ROOTS "two processes claim to be the group's first rank: "
/* A client tries an address at which nobody listens for this long, as the root may replace it. */
#define STALE_ADDRESS_WAIT (500 * MILLISECOND)

/* The value under any of the keys. Its address says which root it is from or for. */
struct record {
    uint64_t host_id, parent_id;
    struct bootstrap_address address;
    union ip ip;
    char failure[MESSAGE_BYTES];
};

enum { RECORD_TEXT_BYTES = sizeof(struct record) + 128 };

static struct store_rendezvous *store_of(const struct bootstrap *bootstrap) {
    return (struct store_rendezvous *)bootstrap->rendezvous;
}

static ferry_result write_record(struct bootstrap *bootstrap, const char *key,
                                 const struct bootstrap_address *address, union ip ip,
                                 const char *failure) {
    char text[RECORD_TEXT_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 " %" PRIu64 " %s %s %s %d %s", own_host_id(),
             bootstrap->parent_id, address->name, address->token, ip_text(&ip).string, ip_port(&ip),
             failure);
    return store_of(bootstrap)->set(bootstrap, key, text);
}

/* Reads a record. Returns FERRY_PENDING if the key has none. */
static ferry_result read_record(struct bootstrap *bootstrap, const char *key,
                                struct record *record) {
    char text[RECORD_TEXT_BYTES] = "", host[24], parent[24], port[8];
    struct ip_text ip;
    TRY(store_of(bootstrap)->get(bootstrap, key, text, sizeof text));
    text[sizeof text - 1] = '\0';
    if (!*text || strcmp(text, ERASED) == 0)
        return FERRY_PENDING;
    int end = 0;
    uint64_t port_number;
    *record = (struct record){0};
    if (sscanf(text, "%23s %23s %95s %32s %45s %7s %n", host, parent, record->address.name,
               record->address.token, ip.string, port, &end) != 6 ||
        !parse_number(parent, &record->parent_id) || !parse_number(host, &record->host_id) ||
        !parse_number(port, &port_number))
        return fail(
            FERRY_MISMATCH,
            "the store's value for %s is unreadable; do all ranks run the same version of Ferry?",
            key);
    record->ip = ip_with_port(ip_parse(ip.string), (int)port_number);
    snprintf(record->failure, sizeof record->failure, "%s", text + end);
    return FERRY_OK;
}

static bool has_current_address(const struct bootstrap *bootstrap, const struct record *record) {
    return strcmp(record->address.name, bootstrap->address.name) == 0;
}

/* Adds to a store's failure whom this rank was waiting for. A rank that uses another back end may
 * hold the store, and take it away when it gives up. */
static ferry_result add_missing_ranks(const struct bootstrap *bootstrap, struct ranks missing,
                                      ferry_result result) {
    const char *advice = bootstrap->rendezvous->absence_advice;
    if (result != FERRY_SYSTEM_ERROR || !advice)
        return result;
    struct text ranks = {0};
    text_add_ranks(&ranks, bootstrap->rank_map, missing);
    return fail(result, "%.700s (in start-up waiting for %s%s)", ferry_last_error(), ranks.string,
                advice);
}

/* ---- The root ---- */

static ferry_result publish_address(struct bootstrap *bootstrap) {
    return write_record(bootstrap, ADDRESS_KEY, &bootstrap->address,
                        store_of(bootstrap)->tcp_address, bootstrap->error.message);
}

static void publish_failure(struct bootstrap *bootstrap) {
    publish_address(bootstrap);
}

static ferry_result erase_address(struct bootstrap *bootstrap) {
    return store_of(bootstrap)->set(bootstrap, ADDRESS_KEY, ERASED);
}

static ferry_result open_tcp_listener(struct bootstrap *bootstrap, union ip client) {
    union ip ip;
    int listener;
    TRY(bootstrap_choose_ip(bootstrap, client, &ip));
    TRY(tcp_listen(&ip, &listener));
    acceptor_add_tcp_listener(&bootstrap->root.acceptor, listener);
    store_of(bootstrap)->tcp_address = ip;
    return publish_address(bootstrap);
}

/* Reads a client's record. Returns FERRY_PENDING if the key has none for this root. */
static ferry_result read_from_client(struct bootstrap *bootstrap, const char *key,
                                     struct record *record) {
    ferry_result result = read_record(bootstrap, key, record);
    if (result == FERRY_OK)
        return has_current_address(bootstrap, record) ? FERRY_OK : FERRY_PENDING;
    return result == FERRY_PENDING ? result : bootstrap_blame_self(bootstrap, result);
}

static bool reports_two_roots(const struct record *record) {
    return strncmp(record->failure, TWO_ROOTS, strlen(TWO_ROOTS)) == 0;
}

/* Two ranks that give different members may each be first in its own list. The root whose address
 * was overwritten tells the other one, which then publishes a failure with both lists. */
static ferry_result tell_other_root(struct bootstrap *bootstrap, struct bootstrap_address other) {
    struct member_list own = member_list_of(bootstrap->rank_map, bootstrap->rank);
    struct record reply;
    struct text text = {0};
    text_add(&text, TWO_ROOTS "rank %d gives its members as %s", own.own, own.text);
    TRY(write_record(bootstrap, FAILURE_KEY, &other, IP_NONE, text.string));
    for (int64_t until = clock_now() + FAILURE_LINGER; clock_now() < until;
         sleep_for(5 * MILLISECOND))
        if (read_record(bootstrap, ADDRESS_KEY, &reply) == FERRY_OK && reports_two_roots(&reply))
            return fail(FERRY_MISMATCH, "%s", reply.failure);
    return fail(FERRY_MISMATCH, "%s", text.string);
}

static ferry_result fail_as_reported(const struct bootstrap *bootstrap,
                                     const struct record *record) {
    if (!reports_two_roots(record))
        return fail(FERRY_PEER_LOST, "%s", record->failure);
    struct member_list own = member_list_of(bootstrap->rank_map, bootstrap->rank);
    return fail(FERRY_MISMATCH, "%s, and rank %d as %s", record->failure, own.own, own.text);
}

static ferry_result poll_store(struct bootstrap *bootstrap, struct ranks missing,
                               struct ranks *gone) {
    struct record record;
    ferry_result result = read_record(bootstrap, ADDRESS_KEY, &record);
    if (is_failure(result)) {
        /* Without the store no late rank can find the root, so there is nobody to stay for. */
        *gone = missing;
        return add_missing_ranks(bootstrap, missing, result);
    }
    if (result == FERRY_OK && bootstrap->error.result == FERRY_OK && !*record.failure &&
        !has_current_address(bootstrap, &record))
        return tell_other_root(bootstrap, record.address);
    result = ip_is_set(&store_of(bootstrap)->tcp_address)
                 ? FERRY_PENDING
                 : read_from_client(bootstrap, REQUEST_KEY, &record);
    if (result == FERRY_OK)
        return bootstrap_blame_self(bootstrap, open_tcp_listener(bootstrap, record.ip));
    if (result == FERRY_PENDING)
        result = read_from_client(bootstrap, FAILURE_KEY, &record);
    if (result == FERRY_OK)
        return fail_as_reported(bootstrap, &record);
    return result == FERRY_PENDING ? FERRY_OK : add_missing_ranks(bootstrap, missing, result);
}

static ferry_result serve(struct bootstrap *bootstrap) {
    int listener;
    TRY(listen_at_random_address(&bootstrap->address, &listener));
    ferry_result result = publish_address(bootstrap);
    if (result == FERRY_OK)
        return join_as_root(bootstrap, listener, -1);
    close(listener);
    return result;
}

/* ---- The clients ---- */

/* A client that cannot reach the root reports that through the store. Otherwise the root would wait
 * for it until the deadline. */
static ferry_result report_failure(struct bootstrap *bootstrap, ferry_result result) {
    struct saved_error failure = {0};
    error_save(&failure, result);
    write_record(bootstrap, FAILURE_KEY, &bootstrap->address, IP_NONE, failure.message);
    return error_restore(&failure);
}

/* A client repeats its request, as one that has read a stale address may overwrite it. */
static ferry_result request_tcp_listener(struct bootstrap *bootstrap, union ip *own_ip) {
    ferry_result result =
        ip_is_set(own_ip) ? FERRY_OK : bootstrap_choose_ip(bootstrap, IP_NONE, own_ip);
    if (result != FERRY_OK)
        return report_failure(bootstrap, bootstrap_blame_self(bootstrap, result));
    return write_record(bootstrap, REQUEST_KEY, &bootstrap->address, *own_ip, "");
}

/* What a client remembers between its attempts. */
struct attempts {
    bool has_looked;
    struct record first; /* that it found in the store; all zeros if there was none */
    union ip own_ip;
    /* These are for the current address. */
    int64_t refused_since;
    struct saved_error failure;
};

/* A record that was there before this rank came, and has not changed, may be left from a start that
 * failed. A launcher that restarts the job keeps the store. */
static bool may_be_stale(const struct bootstrap *bootstrap, const struct record *root,
                         const struct record *first) {
    return strcmp(root->address.name, first->address.name) == 0 &&
           ip_is_set(&root->ip) == ip_is_set(&first->ip) && !*root->failure == !*first->failure &&
           !(root->parent_id && root->parent_id == bootstrap->parent_id);
}

static ferry_result fail_unreachable(struct bootstrap *bootstrap, const struct record *root) {
    if (*root->failure)
        return fail(FERRY_PEER_LOST, "rank %d gave up before this rank came: %s",
                    global_rank(bootstrap->rank_map, 0), root->failure);
    ferry_result result = join_fail_without_root(bootstrap);
    return ip_is_set(&bootstrap->client.root_ip) ? report_failure(bootstrap, result) : result;
}

/* A root that lives answers this rank's report with a failure, which changes its record. */
static ferry_result give_up_address(struct bootstrap *bootstrap, const struct record *root,
                                    struct attempts *attempts) {
    bool is_first_time = attempts->failure.result == FERRY_OK;
    if (is_first_time)
        error_save(&attempts->failure, fail_unreachable(bootstrap, root));
    if (!may_be_stale(bootstrap, root, &attempts->first))
        return error_restore(&attempts->failure);
    if (is_first_time)
        log_line("rank %d waits for a new start, as the one that it found in the store is over: %s",
                 global_rank(bootstrap->rank_map, bootstrap->rank), attempts->failure.message);
    return FERRY_PENDING;
}

static ferry_result try_address(struct bootstrap *bootstrap, const struct record *root,
                                struct attempts *attempts) {
    if (!has_current_address(bootstrap, root)) {
        attempts->refused_since = 0;
        attempts->failure.result = FERRY_OK;
    }
    if (attempts->failure.result != FERRY_OK)
        return give_up_address(bootstrap, root, attempts);
    bootstrap->address = root->address;
    ferry_result result = join_as_client(bootstrap, NULL);
    if (result != FERRY_PENDING)
        return result;
    bool is_remote = bootstrap->client.error != EAGAIN && root->host_id != own_host_id();
    if (is_remote && !ip_is_set(&root->ip)) {
        TRY(request_tcp_listener(bootstrap, &attempts->own_ip));
        if (!*root->failure)
            return FERRY_PENDING;
    }
    int64_t now = clock_now();
    if (is_remote && ip_is_set(&root->ip) &&
        (result = join_as_client(bootstrap, &root->ip)) != FERRY_PENDING)
        /* The root has no other way to hear that this rank lacks OpenSSL. */
        return result == FERRY_UNSUPPORTED && !bootstrap->client.is_connected
                   ? report_failure(bootstrap, result)
                   : result;
    if (!attempts->refused_since || bootstrap->client.error == EAGAIN)
        attempts->refused_since = now;
    return now - attempts->refused_since > STALE_ADDRESS_WAIT
               ? give_up_address(bootstrap, root, attempts)
               : FERRY_PENDING;
}

static ferry_result join(struct bootstrap *bootstrap) {
    if (bootstrap_is_root(bootstrap))
        return serve(bootstrap);
    for (struct attempts attempts = {0};;) {
        struct record root;
        ferry_result result =
            add_missing_ranks(bootstrap, only_rank(0), read_record(bootstrap, ADDRESS_KEY, &root));
        if (result == FERRY_OK && !attempts.has_looked)
            attempts.first = root;
        attempts.has_looked = true;
        if (result == FERRY_OK)
            result = try_address(bootstrap, &root, &attempts);
        if (result != FERRY_PENDING)
            return result;
        result = join_pause(bootstrap);
        if (result == FERRY_TIMEOUT && attempts.failure.result != FERRY_OK)
            return error_restore(&attempts.failure);
        TRY(result);
    }
}

struct rendezvous store_rendezvous_base(void) {
    return (struct rendezvous){join, poll_store, .all_joined = erase_address,
                               .root_failed = publish_failure};
}

/* ---- The caller's store ---- */

struct caller_store {
    struct store_rendezvous base;
    ferry_store store;
};

static ferry_result store_result(const char *reason) {
    return reason ? fail(FERRY_SYSTEM_ERROR, "the store failed: %s", reason) : FERRY_OK;
}

static ferry_result caller_set(struct bootstrap *bootstrap, const char *key, const char *value) {
    const ferry_store *store = &((struct caller_store *)bootstrap->rendezvous)->store;
    return store_result(store->set(store->context, key, value));
}

static ferry_result caller_get(struct bootstrap *bootstrap, const char *key, char *value,
                               size_t capacity) {
    const ferry_store *store = &((struct caller_store *)bootstrap->rendezvous)->store;
    return store_result(store->get(store->context, key, value, capacity));
}

/* Whoever can read the caller's store learns the root's token, but not the user's. */
static ferry_result join_with_job_token(struct bootstrap *bootstrap) {
    const char *token;
    if (ferry_setting(setting_name(SETTING_JOB_TOKEN), &token) == FERRY_OK &&
        strncmp(token, LOCAL_TOKEN_PREFIX, strlen(LOCAL_TOKEN_PREFIX)) != 0)
        memcpy(bootstrap->second_token, token, strlen(token));
    return join(bootstrap);
}

ferry_result rendezvous_from_store(const ferry_store *store, bool is_first,
                                   struct rendezvous **rendezvous) {
    struct caller_store *made = rendezvous_allocate(sizeof *made, store_rendezvous_base());
    if (!made)
        return FERRY_SYSTEM_ERROR;
    made->base.base.join = join_with_job_token;
    made->base.set = caller_set;
    made->base.get = caller_get;
    made->store = *store;
    *rendezvous = &made->base.base;
    if (is_first)
        (*rendezvous)->absence_advice =
            "; a rank that is running may be using another back end, so start every rank under "
            "`ferry run`, or give them all the same back end";
    return FERRY_OK;
}
