/* The part of libfabric's ABI that Ferry uses, so that building needs none of it. Its calls go
 * through tables of functions. Structs that libfabric allocates end after the last field that Ferry
 * uses, and `unused` stands for fields that it skips. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define LF_API_VERSION (1U << 16 | 9)

#define LF_MSG (UINT64_C(1) << 1)
#define LF_RECV (UINT64_C(1) << 10)
#define LF_SEND (UINT64_C(1) << 11)
#define LF_RX_CQ_DATA (UINT64_C(1) << 56)
#define LF_SOURCE (UINT64_C(1) << 57)

enum {
    LF_ORDER_SAS = 1 << 8,
    LF_MR_LOCAL = 1 << 2,
    LF_MR_VIRT_ADDR = 1 << 4,
    LF_MR_ALLOCATED = 1 << 5,
    LF_MR_PROV_KEY = 1 << 6,
    LF_EP_MSG = 1,
    LF_PROTO_IWARP = 2,
    LF_RM_ENABLED = 2,
    LF_WAIT_NONE = 0,
    LF_WAIT_FD = 3,
    LF_CQ_FORMAT_MSG = 2,
    LF_GETWAIT = 5,
    LF_ENABLE = 6,
    LF_CONNREQ = 1,
    LF_CONNECTED = 2,
    LF_SHUTDOWN = 3,
    LF_EAVAIL = 259,
};

struct lf_fid {
    size_t fclass;
    void *context;
    struct lf_ops *ops;
};

struct lf_ops {
    size_t size;
    int (*close)(struct lf_fid *);
    int (*bind)(struct lf_fid *, struct lf_fid *, uint64_t);
    int (*control)(struct lf_fid *, int, void *);
};

struct lf_tx_attr {
    uint64_t unused[3];
    uint64_t msg_order;
    uint64_t unused2[2];
    size_t size;
};

struct lf_rx_attr {
    uint64_t unused[3];
    uint64_t msg_order;
    uint64_t unused2[2];
    size_t size;
};

struct lf_ep_attr {
    int type;
    uint32_t protocol;
};

struct lf_domain_attr {
    void *unused[2];
    int unused2[3];
    int resource_mgmt;
    int unused3;
    int mr_mode;
};

struct lf_fabric_attr {
    void *unused[2];
    char *prov_name;
};

struct lf_info {
    struct lf_info *next;
    uint64_t caps;
    uint64_t mode;
    uint32_t addr_format;
    size_t src_addrlen;
    size_t dest_addrlen;
    void *src_addr;
    void *dest_addr;
    struct lf_fid *handle;
    struct lf_tx_attr *tx_attr;
    struct lf_rx_attr *rx_attr;
    struct lf_ep_attr *ep_attr;
    struct lf_domain_attr *domain_attr;
    struct lf_fabric_attr *fabric_attr;
};

struct lf_eq_attr {
    size_t size;
    uint64_t flags;
    int wait_obj;
    int signaling_vector;
    void *wait_set;
};

struct lf_eq_cm_entry {
    struct lf_fid *fid;
    struct lf_info *info;
};

struct lf_eq_err_entry {
    struct lf_fid *fid;
    void *context;
    uint64_t data;
    int err;
    int prov_errno;
    void *err_data;
    size_t err_data_size;
};

struct lf_cq_attr {
    size_t size;
    uint64_t flags;
    int format;
    int wait_obj;
    int signaling_vector;
    int wait_cond;
    void *wait_set;
};

struct lf_cq_msg_entry {
    void *op_context;
    uint64_t flags;
    size_t len;
};

struct lf_cq_err_entry {
    void *op_context;
    uint64_t unused[6];
    int err;
    uint64_t unused2[8];
};

struct lf_fid_fabric {
    struct lf_fid fid;
    struct lf_ops_fabric *ops;
};

struct lf_fid_domain {
    struct lf_fid fid;
    struct lf_ops_domain *ops;
    struct lf_ops_mr *mr;
};

struct lf_fid_mr {
    struct lf_fid fid;
    void *mem_desc;
};

struct lf_fid_eq {
    struct lf_fid fid;
    struct lf_ops_eq *ops;
};

struct lf_fid_cq {
    struct lf_fid fid;
    struct lf_ops_cq *ops;
};

struct lf_fid_pep {
    struct lf_fid fid;
    void *unused;
    struct lf_ops_cm *cm;
};

struct lf_fid_ep {
    struct lf_fid fid;
    void *unused;
    struct lf_ops_cm *cm;
    struct lf_ops_msg *msg;
};

struct lf_ops_fabric {
    size_t size;
    int (*domain)(struct lf_fid_fabric *, struct lf_info *, struct lf_fid_domain **, void *);
    int (*passive_ep)(struct lf_fid_fabric *, struct lf_info *, struct lf_fid_pep **, void *);
    int (*eq_open)(struct lf_fid_fabric *, struct lf_eq_attr *, struct lf_fid_eq **, void *);
    void *unused;
    int (*trywait)(struct lf_fid_fabric *, struct lf_fid **, int);
};

struct lf_ops_domain {
    size_t size;
    void *unused;
    int (*cq_open)(struct lf_fid_domain *, struct lf_cq_attr *, struct lf_fid_cq **, void *);
    int (*endpoint)(struct lf_fid_domain *, struct lf_info *, struct lf_fid_ep **, void *);
};

struct lf_ops_mr {
    size_t size;
    int (*reg)(struct lf_fid *, const void *, size_t, uint64_t, uint64_t, uint64_t, uint64_t,
               struct lf_fid_mr **, void *);
};

struct lf_ops_eq {
    size_t size;
    ssize_t (*read)(struct lf_fid_eq *, uint32_t *, void *, size_t, uint64_t);
    ssize_t (*readerr)(struct lf_fid_eq *, struct lf_eq_err_entry *, uint64_t);
};

struct lf_ops_cq {
    size_t size;
    ssize_t (*read)(struct lf_fid_cq *, void *, size_t);
    void *unused;
    ssize_t (*readerr)(struct lf_fid_cq *, struct lf_cq_err_entry *, uint64_t);
};

struct lf_ops_cm {
    size_t size;
    void *unused;
    int (*getname)(struct lf_fid *, void *, size_t *);
    int (*getpeer)(struct lf_fid_ep *, void *, size_t *);
    int (*connect)(struct lf_fid_ep *, const void *, const void *, size_t);
    int (*listen)(struct lf_fid_pep *);
    int (*accept)(struct lf_fid_ep *, const void *, size_t);
    int (*reject)(struct lf_fid_pep *, struct lf_fid *, const void *, size_t);
};

struct lf_ops_msg {
    size_t size;
    ssize_t (*recv)(struct lf_fid_ep *, void *, size_t, void *, uint64_t, void *);
    void *unused[2];
    ssize_t (*send)(struct lf_fid_ep *, const void *, size_t, void *, uint64_t, void *);
};

struct libfabric {
    int (*fi_getinfo)(uint32_t, const char *, const char *, uint64_t, const struct lf_info *,
                      struct lf_info **);
    struct lf_info *(*fi_dupinfo)(const struct lf_info *);
    void (*fi_freeinfo)(struct lf_info *);
    int (*fi_fabric)(struct lf_fabric_attr *, struct lf_fid_fabric **, void *);
    const char *(*fi_strerror)(int);
};

extern struct libfabric lf;

/* Loads libfabric and fills in `lf`. Only the first call does the work; all return its result. */
ferry_result libfabric_load(void);
