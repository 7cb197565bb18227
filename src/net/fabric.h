/* One communicator's use of libfabric: connected endpoints, memory and completions. One thread at a
 * time may call these, and none of them blocks. */
#pragma once

#include "net/ip.h"
#include "net/libfabric.h"

enum { PROVIDER_BYTES = 32, FABRIC_HELLO_BYTES = 40 };
/* That an endpoint may have under way. */
enum { FABRIC_MAX_RECEIVES = 16, FABRIC_MAX_SENDS = 64 };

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
    struct fabric_mr *regions;
};

/* The one that FI_PROVIDER picks, else verbs if that address has it, else tcp. */
ferry_result fabric_best_provider(const union ip *ip, char provider[PROVIDER_BYTES]);

/* Listens, too. `fabric` is zeroed before, and must be closed also if this fails. */
ferry_result fabric_open(struct fabric *fabric, const union ip *ip, const char *provider,
                         size_t endpoints, struct fabric_name *name);
void fabric_stop_listening(struct fabric *fabric);
/* After its endpoints. */
void fabric_close(struct fabric *fabric);

/* ---- Connections. Events carry the endpoint's `owner`. ---- */

ferry_result fabric_connect(struct fabric *fabric, const struct fabric_name *name,
                            const void *hello, void *owner, struct lf_fid_ep **endpoint);

struct fabric_request {
    struct lf_info *info;
    unsigned char hello[FABRIC_HELLO_BYTES]; /* zeros if it came with none */
};

/* A request must be accepted or rejected. */
bool fabric_next_request(struct fabric *fabric, struct fabric_request *request);
ferry_result fabric_accept(struct fabric *fabric, const struct fabric_request *request, void *owner,
                           struct lf_fid_ep **endpoint);
void fabric_reject(struct fabric *fabric, const struct fabric_request *request);
void fabric_disconnect(struct lf_fid_ep **endpoint);

/* A connection that has come about, or an operation that is done, unless there is a `failure`. */
struct fabric_event {
    void *owner;
    size_t bytes; /* received */
    const char *failure;
};

bool fabric_next_event(struct fabric *fabric, struct fabric_event *event);

/* ---- Data. Completions carry the operation's `owner`. ---- */

struct fabric_mr {
    struct fabric_mr *next;
    const void *base;
    struct lf_fid_mr *handle;
    void *descriptor;
    uint64_t address, key; /* by which peers write to it */
};

/* Finds the region that starts there, or registers it. A provider may pin its pages. */
ferry_result fabric_region(struct fabric *fabric, const void *base, size_t bytes, bool is_target,
                           const struct fabric_mr **region);

/* These give FERRY_PENDING if the provider has no room just now. A message arrives after the
 * messages and writes before it. */
ferry_result fabric_receive(struct lf_fid_ep *endpoint, const struct fabric_mr *region, void *to,
                            size_t bytes, void *owner);
ferry_result fabric_send(struct lf_fid_ep *endpoint, const struct fabric_mr *region,
                         const void *from, size_t bytes, void *owner);
ferry_result fabric_write(struct lf_fid_ep *endpoint, const struct fabric_mr *region,
                          const void *from, size_t bytes, uint64_t address, uint64_t key,
                          void *owner);

enum { COMPLETIONS_AT_ONCE = 16 };
/* Also moves data, with some providers. Gives how many there are, or -1 if the queue has failed. */
int fabric_completions(struct fabric *fabric, struct fabric_event events[COMPLETIONS_AT_ONCE]);
/* Whether `wait_fd` will become readable when there is more to do. */
bool fabric_may_sleep(struct fabric *fabric);
