#include "child.h"
#include "doctor/probes.h"
#include "doctor/words.h"
#include "list_cards.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Builds of Intel's runtime that know Arc cards have five digits. */
enum { LOWEST_BUILD = 10000 };

static bool is_taken(const struct listing *listing, pci_address address) {
    for (int i = 0; i < listing->count; i++)
        if (listing->cards[i].address == address)
            return true;
    return false;
}

/* Asks a driver for its cards, and gives the driver's build number. */
static int64_t list_cards(struct listing *listing, enum driver driver, int64_t timeout) {
    static struct cards cards;
    /* Ignore Intel's mask here. The survey applies it later, as it must for a snapshot too. */
    enum masks masks = driver == DRIVER_ZE ? MASKS_IGNORED : MASKS_APPLY;
    if (list_cards_in_child(driver, masks, timeout, &cards) != FERRY_OK) {
        copy_line(listing->failure, sizeof listing->failure, ferry_last_error());
        return UNKNOWN;
    }
    int64_t build = UNKNOWN;
    for (int i = 0; i < MIN(cards.count, MAX_GPUS); i++) {
        const struct card *card = &cards.at[i];
        pci_address address = parse_pci_address(card->pci);
        if (address <= 0 || is_taken(listing, address))
            address = FIRST_NON_ADDRESS + ((driver == DRIVER_CUDA ? MAX_GPUS + i : i) << 8);
        struct listed_card *listed = &listing->cards[listing->count++];
        *listed = (struct listed_card){
            .address = address,
            .memory_bytes = card->memory_bytes ? (int64_t)card->memory_bytes : UNKNOWN,
            .is_integrated = card->integrated};
        copy_line(listed->name, sizeof listed->name, card->name);
        if (card->integrated && *listing->version)
            continue;
        copy_line(listing->version, sizeof listing->version, card->driver);
        build = card->driver_build >= LOWEST_BUILD ? (int64_t)card->driver_build : UNKNOWN;
    }
    return build;
}

static int64_t oldest_guc_in_kernel_log(void) {
    enum { READ_ALL = 3, LOG_BYTES = 4 * MIB };
    static const char marker[] = "bmg_guc_70.bin version ";
    char *log = calloc(1, LOG_BYTES + 1);
    int64_t oldest = UNKNOWN;
    if (log && klogctl(READ_ALL, log, LOG_BYTES) > 0)
        for (const char *at = log; (at = strstr(at, marker));) {
            at += strlen(marker);
            int64_t version = parse_version(at);
            if (version != UNKNOWN && (oldest == UNKNOWN || version < oldest))
                oldest = version;
        }
    free(log);
    return oldest;
}

static int64_t count_denied_nodes(const struct machine *machine) {
    int count = 0;
    for (int i = 0; i < machine->gpu_count; i++) {
        char path[64];
        snprintf(path, sizeof path, "/dev/dri/renderD%d", machine->gpus[i].render_node);
        count += has_gpu(machine_cards(machine, PCI_VENDOR_INTEL), i) &&
                 access(path, R_OK | W_OK) != 0 && errno != ENOENT;
    }
    return count;
}

/* Runs in a child process, as a seccomp filter may kill the caller of pidfd_getfd. */
static ferry_result try_pidfd_getfd(int child, void *data) {
    (void)child;
#ifdef SYS_pidfd_getfd
    long process = syscall(SYS_pidfd_open, getpid(), 0);
    *(int64_t *)data = process >= 0 && syscall(SYS_pidfd_getfd, process, process, 0) >= 0;
#else
    *(int64_t *)data = UNKNOWN;
#endif
    return FERRY_OK;
}

void probe_machine(struct probes *probes, const struct machine *machine, int64_t timeout) {
    probes_clear(probes);
    probes->runtime_build = list_cards(&probes->ze, DRIVER_ZE, timeout);
    list_cards(&probes->cuda, DRIVER_CUDA, timeout);
    probe_python(probes);
    struct statvfs shm;
    if (statvfs("/dev/shm", &shm) == 0 && shm.f_blocks && shm.f_frsize &&
        shm.f_blocks < INT64_MAX / shm.f_frsize) {
        probes->shm_bytes = (int64_t)(shm.f_blocks * shm.f_frsize);
        probes->shm_free_bytes = (int64_t)(shm.f_bavail * shm.f_frsize);
    }
    if (!probes->ze.count && !machine_cards(machine, PCI_VENDOR_INTEL))
        return;
    probes->logged_guc_version = oldest_guc_in_kernel_log();
    probes->denied_nodes = count_denied_nodes(machine);
    probes->has_pidfd_getfd = 0;
    children_run(1, try_pidfd_getfd, &probes->has_pidfd_getfd, sizeof(int64_t), timeout);
}
