/* A libfabric.so.1 that passes all calls on to the real one, at REAL_LIBFABRIC, and offers its tcp
 * provider under the name verbs as well. FABRIC_FAULT lists what goes wrong:
 *
 *   open, register, refuse, silent   verbs cannot open, register memory, or connect, or its
 *                                    attempts to connect never end
 *   flip, repeat, drop               on any provider, that happens to the tenth large message */
#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE = 4096, HARMED = 10 };

static void *real(const char *name) {
    return dlsym(dlopen(getenv("REAL_LIBFABRIC"), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND), name);
}

#define REAL(name) ((__typeof__(&(name)))real(#name))

static bool has_fault(const char *fault) {
    const char *faults = getenv("FABRIC_FAULT");
    return faults && strstr(faults, fault);
}

/* Ferry has one fabric at a time in these tests. */
static bool is_verbs;
static struct fi_ops_fabric fabric_ops, real_fabric_ops;
static struct fi_ops_domain domain_ops, real_domain_ops;
static struct fi_ops_mr mr_ops;
static struct fi_ops_cm cm_ops;
static struct fi_ops_msg msg_ops, real_msg_ops;

static ssize_t faulty_send(struct fid_ep *endpoint, const void *from, size_t bytes,
                           void *descriptor, fi_addr_t to, void *context) {
    static int count;
    bool is_harmed = bytes >= LARGE && ++count == HARMED;
    if (is_harmed && has_fault("flip"))
        ((char *)from)[bytes / 2] ^= 1;
    if (is_harmed && has_fault("drop"))
        return 0;
    if (is_harmed && has_fault("repeat"))
        real_msg_ops.send(endpoint, from, bytes, descriptor, to, NULL);
    return real_msg_ops.send(endpoint, from, bytes, descriptor, to, context);
}

static int faulty_connect(struct fid_ep *endpoint, const void *to, const void *data, size_t bytes) {
    (void)endpoint, (void)to, (void)data, (void)bytes;
    return has_fault("silent") ? 0 : -FI_EHOSTUNREACH;
}

static int faulty_register(struct fid *domain, const void *base, size_t bytes, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **region,
                           void *context) {
    (void)domain, (void)base, (void)bytes, (void)access, (void)offset, (void)key, (void)flags;
    (void)region, (void)context;
    return -FI_ENOMEM;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context) {
    int status = real_domain_ops.endpoint(domain, info, endpoint, context);
    if (status)
        return status;
    msg_ops = real_msg_ops = *(*endpoint)->msg;
    msg_ops.send = faulty_send;
    (*endpoint)->msg = &msg_ops;
    if (is_verbs && (has_fault("refuse") || has_fault("silent"))) {
        cm_ops = *(*endpoint)->cm;
        cm_ops.connect = faulty_connect;
        (*endpoint)->cm = &cm_ops;
    }
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    int status = is_verbs && has_fault("open")
                     ? -FI_ENODEV
                     : real_fabric_ops.domain(fabric, info, domain, context);
    if (status)
        return status;
    domain_ops = real_domain_ops = *(*domain)->ops;
    domain_ops.endpoint = open_endpoint;
    (*domain)->ops = &domain_ops;
    if (is_verbs && has_fault("register")) {
        mr_ops = *(*domain)->mr;
        mr_ops.reg = faulty_register;
        (*domain)->mr = &mr_ops;
    }
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    is_verbs = strcmp(attr->prov_name, "verbs") == 0;
    if (is_verbs)
        memcpy(attr->prov_name, "tcp", sizeof "tcp");
    int status = REAL(fi_fabric)(attr, fabric, context);
    if (status)
        return status;
    fabric_ops = real_fabric_ops = *(*fabric)->ops;
    fabric_ops.domain = open_domain;
    (*fabric)->ops = &fabric_ops;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info) {
    char **name = &hints->fabric_attr->prov_name, *wanted = *name;
    bool wants_verbs = wanted && strcmp(wanted, "verbs") == 0;
    if (wants_verbs)
        *name = "tcp";
    int status = REAL(fi_getinfo)(version, node, service, flags, hints, info);
    *name = wanted;
    if (wants_verbs && !status) {
        free((*info)->fabric_attr->prov_name);
        (*info)->fabric_attr->prov_name = strdup("verbs");
    }
    return status;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) {
    return REAL(fi_dupinfo)(info);
}

void fi_freeinfo(struct fi_info *info) {
    REAL(fi_freeinfo)(info);
}

const char *fi_strerror(int errnum) {
    return REAL(fi_strerror)(errnum);
}
