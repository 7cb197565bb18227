#include "net/fabric.h"

#include "base/numbers.h"
#include "net/ports.h"
#include "net/tcp.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FINAL_POLLS = 64 };

/* A connection event, with room for as much data as any provider lets an unknown peer append. */
struct connection_event {
    struct lf_eq_cm_entry entry;
    unsigned char hello[512];
};

static ferry_result check(ssize_t status, const char *action) {
    if (status >= 0)
        return FERRY_OK;
    return fail(FERRY_SYSTEM_ERROR, "libfabric cannot %s: %s", action,
                lf.fi_strerror((int)-status));
}

/* Closes any libfabric object, as each starts with its fid. `object` may be NULL. */
static void close_object(void *object) {
    struct lf_fid *fid = object;
    if (fid)
        fid->ops->close(fid);
}

static ferry_result bind_object(struct lf_fid *fid, struct lf_fid *queue, uint64_t flags) {
    return check(fid->ops->bind(fid, queue, flags), "bind a queue");
}

/* ---- Providers ---- */

/* Finds a provider with the features that Ferry needs. A NULL `provider` accepts any name. */
static ferry_result find_provider(const union ip *ip, const char *provider, struct lf_info **info) {
    TRY(libfabric_load());
    struct lf_info *wanted = lf.fi_dupinfo(NULL);
    if (!wanted)
        return fail_system("cannot ask libfabric for a provider");
    wanted->caps = LF_MSG;
    wanted->mode = LF_RX_CQ_DATA;
    wanted->ep_attr->type = LF_EP_MSG;
    wanted->tx_attr->msg_order = wanted->rx_attr->msg_order = LF_ORDER_SAS;
    /* Ask for small queues: verbs reserves this many completions for each endpoint. */
    wanted->rx_attr->size = FABRIC_MAX_RECEIVES;
    wanted->tx_attr->size = FABRIC_MAX_SENDS;
    wanted->domain_attr->resource_mgmt = LF_RM_ENABLED;
    wanted->domain_attr->mr_mode = LF_MR_LOCAL | LF_MR_VIRT_ADDR | LF_MR_ALLOCATED | LF_MR_PROV_KEY;
    wanted->fabric_attr->prov_name = (char *)provider;
    int status = lf.fi_getinfo(LF_API_VERSION, ip_text(ip).string, "0", LF_SOURCE, wanted, info);
    wanted->fabric_attr->prov_name = NULL;
    lf.fi_freeinfo(wanted);
    if (status == 0)
        return FERRY_OK;
    *info = NULL;
    const char *chosen = getenv("FI_PROVIDER");
    return fail(FERRY_UNSUPPORTED,
                "libfabric has no %s%sprovider with connected endpoints at %s (%s); it needs "
                "version 1.9 or later, and FI_PROVIDER is \"%.100s\"",
                provider ? provider : "", provider ? " " : "", ip_text(ip).string,
                lf.fi_strerror(-status), chosen ? chosen : "");
}

/* Finds verbs, unless it runs on iWARP. iWARP drops a connection whose receiver is not ready, where
 * InfiniBand and RoCE retry. */
static bool find_verbs(const union ip *ip, struct lf_info **info) {
    if (find_provider(ip, "verbs", info) != FERRY_OK)
        return false;
    if ((*info)->ep_attr->protocol != LF_PROTO_IWARP)
        return true;
    lf.fi_freeinfo(*info);
    return false;
}

ferry_result fabric_best_provider(const union ip *ip, char provider[PROVIDER_BYTES]) {
    struct lf_info *info;
    /* libfabric itself hides the providers that FI_PROVIDER leaves out. */
    if (!find_verbs(ip, &info) && find_provider(ip, "tcp", &info) != FERRY_OK)
        TRY(find_provider(ip, NULL, &info));
    snprintf(provider, PROVIDER_BYTES, "%s", info->fabric_attr->prov_name);
    lf.fi_freeinfo(info);
    return FERRY_OK;
}

static ferry_result open_event_queue(struct fabric *fabric, struct lf_fid_eq **queue) {
    struct lf_eq_attr wanted = {.size = (size_t)4 * FERRY_MAX_RANKS, .wait_obj = LF_WAIT_NONE};
    return check(fabric->fabric->ops->eq_open(fabric->fabric, &wanted, queue, NULL),
                 "open an event queue");
}

/* The provider takes its listener's address from the info, and later its endpoints' too. */
static bool listen_at_port(void *context, int port) {
    struct fabric *fabric = context;
    struct lf_info *info = fabric->info;
    void *any_port = info->src_addr;
    union ip ip = IP_NONE;
    if (port && any_port && info->src_addrlen <= sizeof ip) {
        memcpy(&ip, any_port, info->src_addrlen);
        ip = ip_with_port(ip, port);
        info->src_addr = &ip;
    }
    int status = fabric->fabric->ops->passive_ep(fabric->fabric, info, &fabric->listener, NULL);
    info->src_addr = any_port;
    struct lf_fid_pep *listener = fabric->listener = status ? NULL : fabric->listener;
    if (!status)
        status = listener->fid.ops->bind(&listener->fid, &fabric->requests->fid, 0);
    if (!status)
        status = listener->cm->listen(listener);
    if (!status)
        return true;
    close_object(listener);
    fabric->listener = NULL;
    errno = -status;
    return false;
}

/* The listener has its own event queue, so that closing it discards unknown peers' requests. */
ferry_result fabric_listen(struct fabric *fabric, struct fabric_name *name) {
    TRY(open_event_queue(fabric, &fabric->requests));
    TRY(ports_find_free(listen_at_port, fabric));
    size_t length = sizeof name->bytes;
    struct lf_fid_pep *listener = fabric->listener;
    TRY(check(listener->cm->getname(&listener->fid, name->bytes, &length), "name its listener"));
    name->length = (uint32_t)length;
    /* The tcp provider of 1.17 waits without limit for the rest of a request that has begun. */
    union ip ip;
    memcpy(&ip, name->bytes, sizeof ip);
    tcp_guard_listener(&ip);
    return FERRY_OK;
}

ferry_result fabric_open(struct fabric *fabric, const union ip *ip, const char *provider) {
    TRY(find_provider(ip, provider, &fabric->info));
    TRY(check(lf.fi_fabric(fabric->info->fabric_attr, &fabric->fabric, NULL), "open the fabric"));
    TRY(open_event_queue(fabric, &fabric->events));
    TRY(check(fabric->fabric->ops->domain(fabric->fabric, fabric->info, &fabric->domain, NULL),
              "open the domain"));
    struct lf_cq_attr wanted = {(size_t)FERRY_MAX_RANKS * (FABRIC_MAX_RECEIVES + FABRIC_MAX_SENDS),
                                .format = LF_CQ_FORMAT_MSG, .wait_obj = LF_WAIT_FD};
    TRY(check(fabric->domain->ops->cq_open(fabric->domain, &wanted, &fabric->completions, NULL),
              "open a completion queue"));
    struct lf_fid *queue = &fabric->completions->fid;
    return check(queue->ops->control(queue, LF_GETWAIT, &fabric->wait_fd), "wait on a queue");
}

void fabric_stop_listening(struct fabric *fabric) {
    /* Reject the remaining requests, as a provider may keep an unanswered one's socket open. */
    struct fabric_request request;
    for (int polls = 0; fabric->listener && polls < FINAL_POLLS; polls++)
        if (fabric_next_request(fabric, &request))
            fabric_reject(fabric, &request);
    close_object(fabric->listener);
    close_object(fabric->requests);
    fabric->listener = NULL;
    fabric->requests = NULL;
}

void fabric_close(struct fabric *fabric) {
    fabric_stop_listening(fabric);
    close_object(fabric->completions);
    close_object(fabric->domain);
    close_object(fabric->events);
    close_object(fabric->fabric);
    if (fabric->info)
        lf.fi_freeinfo(fabric->info);
    *fabric = (struct fabric){0};
}

/* ---- Connections ---- */

static ferry_result open_endpoint(struct fabric *fabric, struct lf_info *info, void *owner,
                                  struct lf_fid_ep **endpoint) {
    TRY(check(fabric->domain->ops->endpoint(fabric->domain, info, endpoint, owner),
              "open an endpoint"));
    struct lf_fid *fid = &(*endpoint)->fid;
    TRY(bind_object(fid, &fabric->events->fid, 0));
    TRY(bind_object(fid, &fabric->completions->fid, LF_SEND | LF_RECV));
    return check(fid->ops->control(fid, LF_ENABLE, NULL), "enable an endpoint");
}

ferry_result fabric_connect(struct fabric *fabric, const struct fabric_name *name,
                            const void *hello, void *owner, struct lf_fid_ep **endpoint) {
    struct sockaddr_storage address = {0};
    /* Some providers need the peer's address already when the endpoint is created. */
    struct lf_info *info = fabric->info;
    info->dest_addrlen = MIN(name->length, sizeof name->bytes);
    info->dest_addr = memcpy(&address, name->bytes, info->dest_addrlen);
    ferry_result result = open_endpoint(fabric, info, owner, endpoint);
    info->dest_addr = NULL;
    info->dest_addrlen = 0;
    TRY(result);
    return check((*endpoint)->cm->connect(*endpoint, &address, hello, FABRIC_HELLO_BYTES),
                 "connect");
}

/* Reads one event. Returns its length, 0 if there is none, or -1 after filling in `error`. */
static ssize_t read_event(struct lf_fid_eq *queue, uint32_t *kind, struct connection_event *event,
                          struct lf_eq_err_entry *error) {
    *error = (struct lf_eq_err_entry){0};
    /* With a stale errno, the tcp provider takes a short read for one that it should retry. */
    errno = 0;
    ssize_t length = queue->ops->read(queue, kind, event, sizeof *event, 0);
    if (length == -LF_EAVAIL && queue->ops->readerr(queue, error, 0) >= 0)
        return -1;
    return MAX(length, 0);
}

bool fabric_next_request(struct fabric *fabric, struct fabric_request *request) {
    struct connection_event event = {0};
    struct lf_eq_err_entry error;
    uint32_t kind;
    if (read_event(fabric->requests, &kind, &event, &error) <= 0 || kind != LF_CONNREQ)
        return false;
    request->info = event.entry.info;
    memcpy(request->hello, event.hello, sizeof request->hello);
    return true;
}

ferry_result fabric_accept(struct fabric *fabric, const struct fabric_request *request, void *owner,
                           struct lf_fid_ep **endpoint) {
    ferry_result result = open_endpoint(fabric, request->info, owner, endpoint);
    lf.fi_freeinfo(request->info);
    TRY(result);
    return check((*endpoint)->cm->accept(*endpoint, NULL, 0), "accept a connection");
}

void fabric_reject(struct fabric *fabric, const struct fabric_request *request) {
    fabric->listener->cm->reject(fabric->listener, request->info->handle, NULL, 0);
    lf.fi_freeinfo(request->info);
}

void fabric_disconnect(struct lf_fid_ep **endpoint) {
    close_object(*endpoint);
    *endpoint = NULL;
}

int fabric_socket_of(struct lf_fid_ep *endpoint) {
    union ip own = IP_NONE, peer = IP_NONE;
    if (endpoint->cm->getname(&endpoint->fid, &own, &(size_t){sizeof own}) != 0 ||
        endpoint->cm->getpeer(endpoint, &peer, &(size_t){sizeof peer}) != 0)
        return -1;
    return tcp_find_socket(&own, &peer);
}

bool fabric_next_event(struct fabric *fabric, struct fabric_event *event) {
    struct connection_event read;
    struct lf_eq_err_entry error;
    uint32_t kind;
    ssize_t length = read_event(fabric->events, &kind, &read, &error);
    if (length < 0 && error.fid)
        *event = (struct fabric_event){error.fid->context, .failure = lf.fi_strerror(error.err)};
    else if (length > 0 && (kind == LF_CONNECTED || kind == LF_SHUTDOWN))
        *event = (struct fabric_event){read.entry.fid->context,
                                       .failure = kind == LF_SHUTDOWN ? "it was closed" : NULL};
    else
        return false;
    return true;
}

/* ---- Data ---- */

ferry_result fabric_register(struct fabric *fabric, const void *base, size_t bytes,
                             struct lf_fid_mr **region) {
    int status = fabric->domain->mr->reg(&fabric->domain->fid, base, bytes, LF_SEND | LF_RECV, 0,
                                         ++fabric->regions_made, 0, region, NULL);
    if (status)
        *region = NULL;
    return check(status, "register memory, which `ulimit -l` may limit");
}

void fabric_unregister(struct lf_fid_mr **region) {
    close_object(*region);
    *region = NULL;
}

static ferry_result check_posted(ssize_t status, const char *action) {
    return status == -EAGAIN ? FERRY_PENDING : check(status, action);
}

ferry_result fabric_receive(struct lf_fid_ep *endpoint, const struct lf_fid_mr *region, void *to,
                            size_t bytes, void *owner) {
    return check_posted(endpoint->msg->recv(endpoint, to, bytes, region->mem_desc, 0, owner),
                        "receive");
}

ferry_result fabric_send(struct lf_fid_ep *endpoint, const struct lf_fid_mr *region,
                         const void *from, size_t bytes, void *owner) {
    return check_posted(endpoint->msg->send(endpoint, from, bytes, region->mem_desc, 0, owner),
                        "send");
}

int fabric_completions(struct fabric *fabric, struct fabric_event events[COMPLETIONS_AT_ONCE]) {
    struct lf_fid_cq *queue = fabric->completions;
    struct lf_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
    struct lf_cq_err_entry error = {0};
    ssize_t count = queue->ops->read(queue, entries, COMPLETIONS_AT_ONCE);
    if (count == -LF_EAVAIL && (count = queue->ops->readerr(queue, &error, 0)) > 0) {
        *events = (struct fabric_event){error.op_context, .failure = lf.fi_strerror(error.err)};
        return 1;
    }
    for (ssize_t i = 0; i < count; i++)
        events[i] = (struct fabric_event){entries[i].op_context, entries[i].len, NULL};
    if (count == -EAGAIN || count == -EINTR)
        return 0;
    return check(count, "read its completions") == FERRY_OK ? (int)count : -1;
}

bool fabric_may_sleep(struct fabric *fabric) {
    struct lf_fid *queue = &fabric->completions->fid;
    return fabric->fabric->ops->trywait(fabric->fabric, &queue, 1) == 0;
}
