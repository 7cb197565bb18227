/* libfabric on one network interface: connected endpoints, memory and completions. One thread at a
 * time may call these, and none of them blocks. */
#pragma once

#include "net/ip.h"
#include "net/libfabric.h"

enum { PROVIDER_BYTES = 32, FABRIC_HELLO_BYTES = 32 };
/* The most operations that one endpoint may have in flight. */
enum { FABRIC_MAX_RECEIVES = 16, FABRIC_MAX_SENDS = 16 };

struct fabric_name {
    uint32_t length;
    unsigned char bytes[60];
};

struct fabric {
    struct lf_info *info;
    struct lf_fid_fabric *fabric;
    struct lf_fid_domain *domain;
    struct lf_fid_eq *events, *requests;
    struct lf_fid_pep *listener;
    struct lf_fid_cq *completions;
    int wait_fd;
    uint64_t regions_made;
};

/* Names the provider that FI_PROVIDER picks, else verbs if `ip` supports it, else tcp. */
ferry_result fabric_best_provider(const union ip *ip, char provider[PROVIDER_BYTES]);

/* `fabric` must be zeroed before, and must be closed even if this fails. */
ferry_result fabric_open(struct fabric *fabric, const union ip *ip, const char *provider);
/* Opens a listener, whose address goes to `name`. A failure too needs fabric_stop_listening. */
ferry_result fabric_listen(struct fabric *fabric, struct fabric_name *name);
void fabric_stop_listening(struct fabric *fabric);
/* The caller must have disconnected all endpoints, and freed all regions. */
void fabric_close(struct fabric *fabric);

/* ---- Connections. Events carry the endpoint's `owner`. ---- */

ferry_result fabric_connect(struct fabric *fabric, const struct fabric_name *name,
                            const void *hello, void *owner, struct lf_fid_ep **endpoint);

struct fabric_request {
    struct lf_info *info;
    unsigned char hello[FABRIC_HELLO_BYTES]; /* zeros if it came with none */
};

/* Takes the next connection request, if any. The caller must accept or reject it. */
bool fabric_next_request(struct fabric *fabric, struct fabric_request *request);
ferry_result fabric_accept(struct fabric *fabric, const struct fabric_request *request, void *owner,
                           struct lf_fid_ep **endpoint);
void fabric_reject(struct fabric *fabric, const struct fabric_request *request);
/* Completions of the endpoint's operations may still be in the queue afterwards. */
void fabric_disconnect(struct lf_fid_ep **endpoint);
/* Returns the TCP socket beneath a connected endpoint, or -1 if the provider uses none. */
int fabric_socket_of(struct lf_fid_ep *endpoint);

/* Reports a new connection or a completed operation, unless `failure` is set. */
struct fabric_event {
    void *owner;
    size_t bytes; /* received */
    const char *failure;
};

bool fabric_next_event(struct fabric *fabric, struct fabric_event *event);

/* ---- Data. Completions carry the operation's `owner`. ---- */

/* Registers memory for sends and receives. A provider may pin its pages. */
ferry_result fabric_register(struct fabric *fabric, const void *base, size_t bytes,
                             struct lf_fid_mr **region);
void fabric_unregister(struct lf_fid_mr **region);

/* These two post an operation, and return FERRY_PENDING if the provider has no room for it now.
 * Messages arrive in order. */
ferry_result fabric_receive(struct lf_fid_ep *endpoint, const struct lf_fid_mr *region, void *to,
                            size_t bytes, void *owner);
ferry_result fabric_send(struct lf_fid_ep *endpoint, const struct lf_fid_mr *region,
                         const void *from, size_t bytes, void *owner);

enum { COMPLETIONS_AT_ONCE = 16 };
/* Reads completions, and returns their number, or -1 if the queue has failed. Some providers move
 * data only during this call. */
int fabric_completions(struct fabric *fabric, struct fabric_event events[COMPLETIONS_AT_ONCE]);
/* Returns true if `wait_fd` will become readable when there is more to do. */
bool fabric_may_sleep(struct fabric *fabric);
